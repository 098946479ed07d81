"""Long calls stream before they are whole, and a final message is continued."""

import json
import random

import pytest
from chat_rig import (
    ARGUMENTS,
    CALL,
    CALL_BROKEN,
    FORMATS,
    LAST_TOKEN,
    PUBLISHED,
    USER,
    calling,
)
from test_formats import written_by_model

BODY = 'def f(a):\n\treturn "<b>" + a\\n  # é 世界 🔥, {True: None}\n' * 6
LONG = {"path": "a.py", "count": 12345678901234567890, "list": [1, {"k": None}], "body": BODY}
PIECES = ["\n", " ", '"', "'", "\\", ",", "}", "{", "<", "</parameter>", "<parameter=path>", "null"]


@pytest.fixture(params=[*FORMATS, *PUBLISHED])
def chat(request, chat_of):
    return chat_of(request.param)


def call_text(chat, arguments):
    return written_by_model(chat, calling(json.dumps(arguments, ensure_ascii=False))[0])


def events_of(chat, text, **more):
    return chat.answer([{"reply": [text]} | more])[0]["events"]


def early_arguments(events):
    early = events[: events.index([LAST_TOKEN, ""])]
    return "".join(text for kind, text in early if kind == ARGUMENTS)


def test_a_long_call_streams_while_it_is_written_and_breaks_off_if_it_is_cut(chat):
    text = call_text(chat, LONG)
    assert chat.read(text)[2] == [("save", LONG)]
    start = text[: text.rindex("def f")]
    events = events_of(chat, start, cut=True)
    assert [CALL, "save"] in events and [CALL_BROKEN, ""] in events
    assert early_arguments(events).count("return") == 5
    assert chat.parse(start, cut=True)[2] == []


def test_a_short_call_waits_until_it_is_whole(chat):
    text = call_text(chat, {"path": "a.py", "body": "short"})
    assert CALL not in [kind for kind, _ in events_of(chat, text[: text.index("ort")], cut=True)]


def test_a_call_that_needs_mending_streams_as_one(chat_of):
    chat = chat_of("hermes")
    text = f"""<tool_call>{{"name": "save", "arguments": {{'flag':True,"list":[None,],
        'body':'{"a" * 64}"it\\'s"\n\t',}}}}</tool_call>"""
    expected = {"flag": True, "list": [None], "body": "a" * 64 + '"it\'s"\n\t'}
    assert chat.read(text)[2] == [("save", expected)]
    assert CALL_BROKEN not in [kind for kind, _ in events_of(chat, text)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_preview_breaks_off_only_where_there_is_no_call(chat_of, name):
    chat, generator = chat_of(name), random.Random(name)
    whole = call_text(chat, {"path": "p" * 64, "maybe": "null or not", "count": 1, "body": "b\n"})
    requests = []
    for _ in range(40):
        at = generator.randrange(whole.rindex("ppp"), len(whole))
        cut = generator.choice([0, 0, 1])
        requests.append({"reply": [whole[:at] + generator.choice(PIECES) + whole[at + cut :]]})
    calls = [parsed[2] for parsed in chat.parse_all(requests)]
    assert sum(map(bool, calls)) >= 5
    for request, found, result in zip(requests, calls, chat.answer(requests), strict=True):
        assert not found or [CALL_BROKEN, ""] not in result["events"], request


def test_a_final_message_is_continued_where_its_text_ends(chat):
    last = {"role": "assistant", "content": "It is <|im_end|>"}
    closed = chat.render([USER, last], add_generation_prompt=False)
    more = {"continue_final_message": True}
    assert chat.render([USER, last], **more) == closed[: closed.index("It is ")] + last["content"]
    assert chat.parse(" <think> four.", messages=[USER, last], **more) == ("", " <think> four.", [])


def test_reasoning_is_continued_too_and_blanks_that_a_template_trims_are_left_out(chat_of):
    template = """{% for m in messages %}{{ m.role }}:
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content | trim }};{% endfor %}"""
    chat, more = chat_of("hermes", template), {"continue_final_message": True, "tools": None}
    for last, ending in [({"content": "a "}, ":\na"), ({"content": ""}, ":\n")]:
        assert chat.render([USER, {"role": "assistant"} | last], **more).endswith(ending)
    talk = [USER, {"role": "assistant", "reasoning_content": "Let "}]
    assert chat.render(talk, **more).endswith("<think>Let ")
    assert chat.parse("me.</think>Yes", messages=talk, **more) == ("me.", "Yes", [])


@pytest.mark.parametrize(
    "messages, more",
    [
        ([USER], {}),
        ([USER, calling("{}")[0]], {}),
        ([USER, {"role": "assistant", "content": "a"}], {"add_generation_prompt": True}),
    ],
)
def test_what_cannot_be_continued_is_refused(chat_of, messages, more):
    request = {"messages": messages, "continue_final_message": True} | more
    assert "continue_final_message" in chat_of("hermes").answer([request])[0]["message"]
