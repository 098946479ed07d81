"""Pictures through the three APIs."""

import base64
import io
import select
import socket
import struct

import anthropic
import openai
import pytest
from core.image.pictures import chunk
from models import towers, vectors
from server_client import CHAT

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
PATHS = [CHAT, RESPONSES, MESSAGES]
# Qwen's marks for a picture, in a template that has tools.
TEMPLATE = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content or [] %}\
{% if part.type == 'text' %}{{ part.text }}\
{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}\
{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}\
<|im_end|>
{% endfor %}<|im_start|>assistant
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return towers.unpack(tmp_path_factory.mktemp("towers"))


@pytest.fixture(scope="module")
def seer(serve_module, folder):
    return serve_module(folder / "qwen35/checkpoint", "-c", 2048, "--chunk", 128, "--temp", 0)


def file_of(width, height, seed=0, kind="png"):
    file = io.BytesIO()
    towers.picture(width, height, seed).save(file, kind)
    return file.getvalue()


def url_of(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def part(path, item):
    """Of a file's bytes, of a URL in a list, or of a text."""
    if isinstance(item, str):
        return {"type": "input_text" if path == RESPONSES else "text", "text": item}
    url = item[0] if isinstance(item, list) else url_of(item)
    if path == MESSAGES:
        inline = {"type": "base64", "media_type": "image/png", "data": url.split(",")[-1]}
        source = {"type": "url", "url": url} if isinstance(item, list) else inline
        return {"type": "image", "source": source}
    if path == RESPONSES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "image_url", "image_url": {"url": url}}


def asking(path, *items):
    turn = [{"role": "user", "content": [part(path, each) for each in items]}]
    if path == RESPONSES:
        return {"model": "any", "input": turn, "max_output_tokens": 16}
    return {"model": "any", "messages": turn, "max_tokens": 16}


def after_a_call(path, *items):
    parts, body = [part(path, each) for each in items], asking(path, "Look.")
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
        body["input"] += [call, {"type": "function_call_output", "call_id": "a", "output": parts}]
    elif path == MESSAGES:
        call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": parts}
        body["messages"] += [{"role": "assistant", "content": [call]}]
        body["messages"] += [{"role": "user", "content": [result]}]
    else:
        call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        body["messages"] += [{"role": "assistant", "tool_calls": [call]}]
        body["messages"] += [{"role": "tool", "tool_call_id": "a", "content": parts}]
    return body


def answer(server, path, body):
    """The reply's text and the prompt's length, through the API's maker's client."""
    more = {"extra_body": {"cache_prompt": False, "ignore_eos": True}}
    strict = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    if path == MESSAGES:
        reply = anthropic.Anthropic(base_url=server.url, **strict).messages.create(**body, **more)
        return reply.content[0].text, reply.usage.input_tokens
    client = openai.OpenAI(base_url=f"{server.url}/v1", **strict)
    if path == RESPONSES:
        reply = client.responses.create(**body, **more)
        return reply.output_text, reply.usage.input_tokens
    reply = client.chat.completions.create(**body, **more)
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def test_every_api_gives_the_prompt_and_the_reply_of_transformers(seer):
    items = [*(file_of(*size) for size in towers.QUESTIONS[1]), towers.TEXT]
    expected = vectors.load("towers")["qwen35"][1]
    ids = seer.call("/tokenize", {"messages": asking(CHAT, *items)["messages"]})[1]["tokens"]
    assert towers.digest(ids) == expected["prompt"]
    opening = seer.call("/detokenize", {"tokens": expected["tokens"]})[1]["content"]
    ((text, count),) = {answer(seer, path, asking(path, *items)) for path in PATHS}
    assert text.startswith(opening.rstrip("\ufffd")) and count == len(ids)
    counted = seer.call(f"{MESSAGES}/count_tokens", asking(MESSAGES, *items))[1]
    assert counted["input_tokens"] == len(ids)
    other = [file_of(*towers.QUESTIONS[1][0]), file_of(*towers.QUESTIONS[1][1], 1), towers.TEXT]
    assert answer(seer, CHAT, asking(CHAT, *other))[0] != text


def test_a_tool_result_may_hold_a_picture(serve, folder):
    flags = ("-c", 1024, "--temp", 0, "--chat-template", TEMPLATE)
    server = serve(folder / "qwen35/checkpoint", *flags)
    replies = [
        {answer(server, path, after_a_call(path, "Here:", file_of(92, 60, seed))) for path in PATHS}
        for seed in (0, 1)
    ]
    assert len(replies[0]) == len(replies[1]) == 1 and replies[0] != replies[1]


def test_a_picture_in_the_history_is_cached_by_its_content(seer):
    def cached(seed, **more):
        body = asking(CHAT, file_of(200, 131, seed), "x" * 100) | {"n": 2, **more}
        return seer.call(CHAT, body)[1]["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(5), cached(6), cached(5, cache_salt="other")] == [0, 0, 0]
    assert cached(5) >= 128


def test_a_stored_response_keeps_its_picture(seer):
    question = asking(RESPONSES, file_of(92, 60), "?")
    first, more = seer.call(RESPONSES, question)[1], asking(RESPONSES, "And?")
    whole = more | {"input": question["input"] + first["output"] + more["input"]}
    stored = more | {"previous_response_id": first["id"]}
    assert answer(seer, RESPONSES, stored) == answer(seer, RESPONSES, whole)


@pytest.mark.parametrize("path", PATHS)
def test_bad_pictures_get_400_and_nothing_is_fetched(seer, tmp_path, path):
    good = file_of(92, 60)
    (tmp_path / "good.png").write_bytes(good)
    # Its pixels are missing, so only a refusal that comes before decoding can name their count.
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 30000, 30000, 8, 2, 0, 0, 0))
    huge = good[:8] + head + chunk(b"IDAT", b"") + chunk(b"IEND", b"")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for item, words in [
            ([f"http://127.0.0.1:{listener.getsockname()[1]}/good.png"], "data:"),
            ([(tmp_path / "good.png").as_uri()], "data:"),
            ([str(tmp_path / "good.png")], "data:"),
            (["data:image/png;base64,@@@@"], "base64"),
            (good[: len(good) // 2], "damaged"),
            (file_of(92, 60, kind="jpeg")[:-400], "damaged"),
            (file_of(92, 60, kind="gif"), "PNG, JPEG"),
            (huge, "30000"),
        ]:
            status, reply = seer.call(path, asking(path, "What is here?", item))
            message = reply["error"]["message"]
            assert status == 400 and "content[1]" in message and words in message, message
        assert select.select([listener], [], [], 0)[0] == []


def test_a_files_id_gets_400(seer):
    image = {"type": "image", "source": {"type": "file", "file_id": "f"}}
    bodies = {
        MESSAGES: {"messages": [{"role": "user", "content": [image]}], "max_tokens": 1},
        RESPONSES: {
            "input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]
        },
    }
    for path, body in bodies.items():
        status, reply = seer.call(path, body)
        assert status == 400 and "keeps no files" in reply["error"]["message"]


def test_only_a_model_that_sees_takes_pictures_and_larger_requests(seer, serve, dense):
    blind = serve(dense, "-c", 256)
    large = asking(CHAT, file_of(92, 60) + bytes(13 << 20), "?")
    assert (seer.call(CHAT, large)[0], blind.call(CHAT, large)[0]) == (200, 413)
    for path in PATHS:
        status, reply = blind.call(path, asking(path, file_of(92, 60), "?"))
        assert status == 400 and "picture" in reply["error"]["message"], reply
    flags = [each.call("/v1/models")[1]["data"][0]["takes_pictures"] for each in (seer, blind)]
    assert flags == [True, False]
