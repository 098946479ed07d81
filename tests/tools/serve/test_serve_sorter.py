"""Reasoning, content and tool calls come out the same wherever a reply is cut."""

import json
import random
import subprocess

import pytest

SCHEMAS = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "list": {"type": "array"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "word": {"enum": ["1", "2"]},
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"properties": SCHEMAS}}}]
CALL = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'


def results_of(build, replies):
    command = [build / "tests" / "bin" / "sort_reply"]
    given = json.dumps([{"tools": TOOLS} | reply for reply in replies])
    output = subprocess.run(command, input=given, text=True, capture_output=True, check=True)
    return json.loads(output.stdout)


@pytest.fixture
def sort_all(build):
    def sort_all(replies):
        for reply, results in zip(replies, results_of(build, replies), strict=True):
            assert len(results) == 1, (reply, results)
            reasoning, content, calls = results[0]
            yield reasoning, content, [(call["name"], call["arguments"]) for call in calls or []]

    return sort_all


@pytest.fixture
def sort(sort_all):
    return lambda text, **more: next(sort_all([{"text": text} | more]))


@pytest.mark.parametrize(
    "text, thinking, reasoning, content",
    [
        ("<think>\na\n\nb\n</think>\n\nc\n", False, "a\n\nb", "c\n"),
        ("\n<think>\n\n</think>\n\nc", False, "", "c"),
        ("a < b </think", True, "a < b </think", ""),
        ("a</think>b</think>", True, "a", "b</think>"),
        (f"maybe {CALL}</think>no", True, f"maybe {CALL}", "no"),
    ],
)
def test_reasoning_is_set_apart(sort, text, thinking, reasoning, content):
    assert sort(text, thinking=thinking) == (reasoning, content, [])


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n plain \0 text é \n",
        "<thin",
        "Write <think> to think.",
        "a <tool_cal",
        "Use the <tool_call> tag.",
        "a\n<tool_call>\n",
        '<tool_call>{"name": "f", "arguments": {"a": ',
        '<tool_call>{"name": "f", "arguments": {oops}}</tool_call> after',
        '<tool_call>{"name": "f", "arguments": [1]}</tool_call>',
        '<tool_call>{"arguments": {}}</tool_call>',
        "<tool_call>\n<function=f>\n<parameter=text>\nunfinished",
        "<tool_call>\n<function=f>\nwords</function>",
        "In C++, <function=other></function> is no call.",
    ],
)
def test_what_is_no_call_is_content_byte_for_byte(sort, text):
    assert sort(text) == ("", text, [])


@pytest.mark.parametrize(
    "body, arguments",
    [
        ('{"arguments": {"a":0.1}, "name": "f"}', '{"a":0.1}'),
        (
            '{"name": "f", "arguments": {"a": 123456789012345678901}}',
            '{"a": 123456789012345678901}',
        ),
        ('{"name": "f", "arguments": {"a": "</tool_call>é"}}', '{"a": "</tool_call>é"}'),
        ('{"name": "f", "arguments": "{\\"a\\": 1}"}', '{"a": 1}'),
        ('{"n": 1, "name": "f", "parameters": {"a": null}}', '{"a": null}'),
        ('{"name": "f"}', "{}"),
    ],
)
@pytest.mark.parametrize("end", ["\n</tool_call>\n", ""])
def test_json_arguments_keep_their_spelling(sort, body, arguments, end):
    assert sort(f"So.\n<tool_call>\n{body}{end}") == ("", "So.", [("f", arguments)])


@pytest.mark.parametrize(
    "key, written, value",
    [
        ("text", "007", "007"),
        ("text", "True", "True"),
        ("text", '{"a": 1}', '{"a": 1}'),
        ("text", '  if "é":\n\tx\\y\n', '  if "é":\n\tx\\y\n'),
        ("text", "a </parameter> b </function> c", "a </parameter> b </function> c"),
        ("text", "", ""),
        ("count", "12", 12),
        ("count", "twelve", "twelve"),
        ("flag", "True", True),
        ("flag", "false", False),
        ("list", '[1, {"a": "b"}]', [1, {"a": "b"}]),
        ("maybe", "None", None),
        ("maybe", "5", "5"),
        ("word", "1", "1"),
        ("unknown", "1.5", 1.5),
    ],
)
@pytest.mark.parametrize("opening", ["<tool_call>\n", ""])
def test_tagged_arguments_take_their_types_from_the_schema(sort, key, written, value, opening):
    parameters = f"<parameter={key}>\n{written}\n</parameter>\n<parameter=z>\nz\n</parameter>"
    _, content, [(name, arguments)] = sort(
        f"{opening}<function=f>\n{parameters}\n</function>\n</tool_call>"
    )
    assert (content, name, json.loads(arguments)) == ("", "f", {key: value, "z": "z"})


def test_text_around_calls_is_kept(sort):
    assert sort(f"a\n{CALL}\nb\n{CALL}\n") == ("", "a\nb", [("f", "{}")] * 2)
    assert sort(f"{CALL}\n\nb") == ("", "b", [("f", "{}")])
    assert sort(f"a{CALL}b{CALL}", single=True) == ("", "a", [("f", "{}")])


def test_no_jumble_of_tags_depends_on_its_cuts(sort_all):
    parts = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<function=f>", "</function>"]
    parts += [
        "<parameter=text>",
        "</parameter>",
        '{"name": "f"',
        "}",
        '"',
        "\n",
        " ",
        "a",
        "<",
        CALL,
    ]
    draw = random.Random(1)
    replies = [
        {"text": "".join(draw.choices(parts, k=draw.randint(1, 12))), "single": draw.random() < 0.2}
        for _ in range(1500)
    ]
    calls = [call for _, _, calls in sort_all(replies) for call in calls]
    assert len(calls) > 300
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in calls)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "f", "arguments": {"list": [1, "a"]}}</tool_call>',
        "<function=f><parameter=count>3</parameter><parameter=list>[1]</parameter></function>",
    ],
)
def test_a_lack_of_memory_is_an_error_and_never_another_call(build, text):
    """The tokens are short, as jansson does not survive failing to grow its buffer for one."""
    (right, *others), *_ = results_of(build, [{"text": text, "starved": True}])
    assert right[:2] == ["", ""] and len(right[2]) == 1
    assert len(others) == 1 and "memory" in others[0], others
