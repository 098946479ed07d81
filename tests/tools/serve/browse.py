"""The page in a real browser. It needs Chromium and the `playwright` package, so it is run by name:

cd tests && ../build/venv/bin/python -m pytest tools/serve/browse.py
"""

import base64
import shutil

import agent_rig
import pytest
import scripted_model
from models import towers
from playwright.sync_api import expect, sync_playwright
from server_client import CHAT, wait_for
from support import tiny

MARKDOWN = """\
# Plan
Some **bold *and* more**, `a < b`, snake_case_name, 2 * 3 * 4 and [a link](https://a.example/x).

1. one
   - inner
2. two

| k | v |
|---|---|
| x | 1 |

> quoted

```c
if (a && *b*) {}
```"""
HTML = (
    '<script>document.title="run"</script><img src=x onerror="document.title=1"> '
    "[click](javascript:alert(1)) ![picture](https://b.example/p.png)"
)
SCRIPTS = {
    "#markdown": MARKDOWN,
    "#html": HTML,
    "#think": ["<think>", "<b>Hm.</b>", "</think>", "It is four."],
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def actor(serve_module, tmp_path_factory):
    model = scripted_model.build(SCRIPTS, {}, ["<think>", "</think>"], agent_rig.TEMPLATE)
    path = tiny.write_checkpoint(model, tmp_path_factory.mktemp("page") / "actor", dtype="F32")
    return serve_module(path, "--temp", 0, "-c", 1024)


@pytest.fixture
def visit(browser):
    """The page must throw nothing, and ask for nothing but its own server's."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)

    def visit(server):
        def check(route):
            if route.request.url.startswith(f"{server.url}/"):
                return route.continue_()
            faults.append(route.request.url)
            return route.abort()

        page.route("**", check)
        page.goto(server.url)
        return page

    yield visit
    page.close()
    assert faults == []


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    return page.locator("article.assistant").last


def test_markdown_is_drawn(visit, actor):
    reply = say(visit(actor), "#markdown")
    expect(reply.locator(".note")).to_contain_text("tokens/s")
    for selector, text in {
        "h1": "Plan",
        "strong": "bold and more",
        "em": "and",
        "p > code": "a < b",
        "a[href='https://a.example/x']": "a link",
        "ol > li > ul > li": "inner",
        "ol > li:nth-child(2)": "two",
        "tr:nth-child(2) > td:nth-child(2)": "1",
        "blockquote": "quoted",
        "pre": "if (a && *b*) {}",
    }.items():
        expect(reply.locator(selector)).to_have_text(text)
    expect(reply).to_contain_text("snake_case_name, 2 * 3 * 4")


def test_html_stays_text_and_no_picture_is_loaded(visit, actor):
    page = visit(actor)
    reply = say(page, "<i>#html</i>")
    expect(reply).to_contain_text(HTML.split(" ![")[0])
    expect(page.locator("#messages :is(script, img, i)")).to_have_count(0)
    expect(reply.locator("a")).to_have_text(["picture"])
    expect(page).to_have_title("Sparkplug")


def test_reasoning_is_folded_and_the_figures_follow(visit, actor):
    page = visit(actor)
    reply = say(page, "#think" + "." * 200)
    expect(reply.locator(".content")).to_have_text("It is four.")
    expect(reply.get_by_text("<b>Hm.</b>")).to_be_hidden()
    reply.get_by_text("Reasoning").click()
    expect(reply.get_by_text("<b>Hm.</b>")).to_be_visible()
    expect(say(page, "Again").locator(".note")).to_contain_text("192 of")
    expect(page.locator("dt:text('Prefix cache hits') + dd")).not_to_have_text(["0%"])
    expect(page.locator("#devices")).to_contain_text("Weights")
    page.get_by_text("New chat").click()
    expect(page.locator("article")).to_have_count(0)


def test_a_message_that_is_refused_is_told_why_and_kept(visit, actor):
    page = visit(actor)
    expect(say(page, "x" * 2000)).to_contain_text("exceeds the available context size")
    expect(page.locator("#prompt")).to_have_value("x" * 2000)


def test_it_asks_for_the_key_and_a_reply_streams_until_it_is_stopped(visit, serve, dense):
    server = serve(dense, "-c", 131072, "--api-key", "clé", "--temp", 0)
    page = visit(server)
    for key, state in [("wrong", "That API key is wrong."), ("clé", "Ready")]:
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#state")).to_have_text(state)
    page.route(
        f"{server.url}/v1/chat/completions",
        lambda route: route.continue_(
            post_data=route.request.post_data_json | {"ignore_eos": True}
        ),
    )
    reply = say(page, "Go")
    expect(page.locator("#speed")).not_to_have_text("0")
    expect(reply.locator(".content")).not_to_have_text("…")
    page.get_by_role("button", name="Stop").click()
    expect(reply).to_contain_text("Stopped.")
    expect(page.locator("dt:text('Streams') + dd")).to_have_text("0 of 4, 0 waiting")


PASTE = """(data) => {
    const transfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (each) => each.charCodeAt(0));
    transfer.items.add(new File([bytes], "image.png", { type: "image/png" }));
    const event = new ClipboardEvent("paste", { clipboardData: transfer, bubbles: true });
    document.getElementById("prompt").dispatchEvent(event);
}"""


def test_pictures_are_pasted_or_chosen_for_the_model_of_the_menu(visit, serve, dense, tmp_path):
    seer = towers.unpack(tmp_path) / "qwen35/checkpoint"
    server = serve(dense, "--set", f"model.seer.path={seer}", "-n", 4, "--temp", 0)
    wait_for(server.is_healthy, "both models")
    first, second = (towers.write_picture(tmp_path, 92, 60, seed) for seed in (0, 1))
    page = visit(server)
    expect(page.get_by_label("Model").locator("option")).to_have_text(["dense.gguf", "seer"])
    expect(page.locator("#attach")).to_be_hidden()
    for path in first, second:
        page.evaluate(PASTE, base64.b64encode(path.read_bytes()).decode())
    expect(page.locator("#attached img")).to_have_count(2)
    page.locator("#attached button").last.click()
    expect(say(page, "What is here?").locator(".fault")).to_contain_text("picture")
    expect(page.locator("#attached img")).to_have_count(1)  # it is kept, to be sent again
    page.get_by_label("Model").select_option("seer")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Picture", exact=True).click()
    chooser.value.set_files(second)
    expect(page.locator("#attached img")).to_have_count(2)
    with page.expect_request(f"**{CHAT}") as sent:
        expect(say(page, "What is here?").locator(".note").last).to_contain_text("tokens/s")
    *parts, text = sent.value.post_data_json["messages"][0]["content"]
    files = [base64.b64decode(part["image_url"]["url"].split(",")[1]) for part in parts]
    assert files == [first.read_bytes(), second.read_bytes()] and text["text"] == "What is here?"
    shown = page.locator("article.user").last.locator("img")
    assert [each.evaluate("(img) => img.naturalWidth") for each in shown.all()] == [92, 92]
    expect(page.locator("#attached img")).to_have_count(0)
