"""Replies in Qwen's two formats, which come out the same wherever they are cut."""

import itertools

import pytest

CALL = '<tool_call>\n{"name": "save", "arguments": {}}\n</tool_call>'
SAVED = [("save", "{}")]


def tagged(**arguments):
    parameters = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function=save>\n{parameters}</function>\n</tool_call>"


EXAMPLE = tagged(path="example", body="quoted")
BARE = EXAMPLE.removeprefix("<tool_call>\n").removesuffix("\n</tool_call>")


@pytest.fixture
def chat(chat_of):
    return chat_of("qwen_xml")


@pytest.mark.parametrize(
    "text, thinking, reasoning, content",
    [
        ("<think>\na\n\nb\n</think>\n\nc\n", False, "a\n\nb", "c\n"),
        ("\n<think>\n\n</think>\n\nc", False, "", "c"),
        ("a < b </think", True, "a < b </think", ""),
        ("a</think>b</think>", True, "a", "b</think>"),
        (f"maybe {CALL}</think>no", True, f"maybe {CALL}", "no"),
        (f"maybe\n{EXAMPLE}\n</think>no", True, f"maybe\n{EXAMPLE}", "no"),
        (f"maybe {EXAMPLE} or not", True, f"maybe {EXAMPLE} or not", ""),
        (f"so:\n```\n{EXAMPLE}", True, f"so:\n```\n{EXAMPLE}", ""),
    ],
)
def test_reasoning_is_set_apart(chat, text, thinking, reasoning, content):
    assert chat.parse(text, thinking=thinking) == (reasoning, content, [])


@pytest.mark.parametrize("call", [CALL, tagged()])
def test_calls_that_end_a_reply_inside_its_reasoning_count(chat, call):
    assert chat.parse(f"Hm.\n{call}\n{call}\n", thinking=True) == ("Hm.", "", SAVED * 2)
    weighed = f"Not {EXAMPLE}, but this."
    assert chat.parse(f"{weighed}\n{call}", thinking=True) == (weighed, "", SAVED)
    assert chat.parse(f"Hm.\n{call}", thinking=True, cut=True) == (f"Hm.\n{call}", "", [])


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
        '<tool_call>{"name": "save", "arguments": {"a": ',
        '<tool_call>{"name": "save", "arguments": {oops}}</tool_call> after',
        '<tool_call>{"name": "save", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "save", "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": "save", "arguments": {"a": 1}}, "b": 2}}</tool_call>',
        '<tool_call>{"name": "save", "arguments": {"a": 1}, "arguments": {}}</tool_call>',
        '<tool_call>{"name": "save", "path": "a"}</tool_call>',
        '<tool_call>{"arguments": {}}</tool_call>',
        f'<tool_call>{{"name": "save", "arguments": {{"body": "a"b {EXAMPLE}"}}}}</tool_call>',
        "<tool_call>\n<function=save>\n<parameter=body>\nunfinished",
        "<tool_call>\n<function=save>\n<parameter=body>\nit has </function> in it",
        f"<tool_call>\n<function=save>\n<parameter=body>\nunfinished, after\n{EXAMPLE}",
        "<tool_call>\n<function=save>\nwords</function>",
        tagged(path="a").replace("</function>", "<parameter=path>\nb\n</parameter>\n</function>"),
        "In C++, <function=other></function> is no call.",
        f"It goes {BARE}",
        f"It goes so:\n{BARE}\nThat is all.",
    ],
)
def test_what_is_no_call_is_content_byte_for_byte(chat, text):
    assert chat.parse(text) == ("", text, [])


@pytest.mark.parametrize("call", [CALL, EXAMPLE, BARE])
@pytest.mark.parametrize(
    "frame",
    ["```\n{}\n```", "So: ```xml\n{}```", "- a\n  ~~~\n{}\n  ~~~", "````\n```\n{}\n```\n````"],
)
def test_a_call_in_a_code_fence_is_content(chat, frame, call):
    quoted = frame.format(call)
    assert chat.parse(quoted) == ("", quoted, [])
    assert chat.parse(f"{quoted}\n{CALL}") == ("", quoted, SAVED)


@pytest.mark.parametrize("frame", ["Write `{}`.", "``a ` {}``", "> {}"])
def test_a_call_that_is_quoted_in_a_line_is_content(chat, frame):
    quoted = frame.format(EXAMPLE.replace("\n", ""))
    assert chat.parse(f"{quoted}\n`a` {CALL}") == ("", f"{quoted}\n`a`", SAVED)


@pytest.mark.parametrize(
    "body, arguments",
    [
        ('{"arguments": {"a":0.10}, "name": "save"}', '{"a":0.10}'),
        (
            '{"name": "save", "arguments": {"a": 12345678901234567890}}',
            '{"a": 12345678901234567890}',
        ),
        ('{"name": "save", "arguments": {"a": "</tool_call>é"}}', '{"a": "</tool_call>é"}'),
        ('{"name": "save", "arguments": "{\\"a\\": 1}"}', '{"a": 1}'),
        ('{"n": 1, "name": "save", "parameters": {"a": null}}', '{"a": null}'),
        ('{"name": "save"}', "{}"),
        ('[{"name": "save", "arguments": null}]', "{}"),
        ('{"name": "save", "arguments": {"a": 1}', '{"a": 1}'),
        ('{"name": "save", "arguments": {"a": 1}}}', '{"a": 1}'),
        ('{"name": "save", "arguments": {"a": "x\ny",},}', '{"a": "x\\ny"}'),
        ("{'name': 'save', 'arguments': {'a': [True, 'it\\'s']}}", '{"a": [true, "it\'s"]}'),
    ],
)
@pytest.mark.parametrize("end", ["\n</tool_call>\n", ""])
def test_json_arguments_keep_their_spelling_unless_it_needs_mending(chat, body, arguments, end):
    assert chat.parse(f"So.\n<tool_call>\n{body}{end}") == ("", "So.", [("save", arguments)])


@pytest.mark.parametrize(
    "key, written, value",
    [
        ("body", "007", "007"),
        ("body", "True", "True"),
        ("body", '{"a": 1}', '{"a": 1}'),
        ("body", '  if "é":\n\tx\\y\n', '  if "é":\n\tx\\y\n'),
        ("body", "", ""),
        ("count", "12345678901234567890", 12345678901234567890),
        ("count", "twelve", "twelve"),
        ("count", "NaN", "NaN"),
        ("flag", "True", True),
        ("flag", "false", False),
        ("list", '[1, {"a": "b"}]', [1, {"a": "b"}]),
        ("list", "['a', None]", ["a", None]),
        ("maybe", "None", None),
        ("maybe", "5", "5"),
        ("word", "1", "1"),
        ("version", "3.10", "3.10"),
        ("wrapped", "3.10", "3.10"),
        ("circle", "3.5", 3.5),
        ("unknown", "1.5", 1.5),
    ],
)
def test_tagged_arguments_take_their_types_from_the_schema(chat, key, written, value):
    call = tagged(**{key: written, "z": "z"})
    for text in (call, call.removeprefix("<tool_call>\n")):
        assert chat.read(text) == ("", "", [("save", {key: value, "z": "z"})])


@pytest.mark.parametrize(
    "body",
    [
        "a </parameter> b </function> c",
        "Open with <function=save> and <parameter=path>.",
        "<parameter=path>\nalone",
        "<parameter=count>\n1\n</parameter>\n<parameter=flag>\n2\n</parameter>",
        "</tool_call>\n<tool_call>\n</function>",
        "</parameter>\n</function>\n</tool_call>\nare the three",
        "</function>\n</tool_call>\nend a call",
        "</parameter></function><tool_call> or </tool_call><function=save> are wrong",
        "</parameter></function><parameter=other>",
        f"Like this:\n{EXAMPLE}\nor this:\n{CALL}\n{CALL}\n```",
        f"{EXAMPLE}\n{EXAMPLE}",
    ],
)
def test_tags_inside_a_value_stay_text(chat, body):
    calls = [{"path": "a", "body": body}, {"body": body, "path": "b"}]
    text = "\n".join(tagged(**call) for call in calls)
    assert chat.read(text) == ("", "", [("save", call) for call in calls])


@pytest.mark.parametrize("between", ["\n", "\nAnd now the second.\n"])
def test_a_dropped_tag_never_gives_one_call_anothers_arguments(chat, between):
    calls = [{"path": "a", "body": "first"}, {"path": "b", "body": "second"}]
    lines = between.join(tagged(**call) for call in calls).split("\n")
    tags = [n for n, line in enumerate(lines) if line.startswith(("</", "<tool_call>"))]
    drops = [*itertools.combinations(tags, 1), *itertools.combinations(tags, 2)]
    texts = ["\n".join(line for n, line in enumerate(lines) if n not in drop) for drop in drops]
    right = [("save", str(call).replace("'", '"')) for call in calls]
    for drop, text, (_, _, found) in zip(
        drops, texts, chat.parse_all([{"reply": [text]} for text in texts]), strict=True
    ):
        assert found == right if len(drop) == 1 else set(found) <= set(right), text


def test_text_around_calls_is_kept(chat):
    for call in (CALL, tagged()):
        assert chat.parse(f"a\n{call}\nb\n{call}\n") == ("", "a\nb", SAVED * 2)
        assert chat.parse(f"{call}\n\nb") == ("", "b", SAVED)
        assert chat.parse(f"a{call}b{call}", single=True) == ("", "a", SAVED)


def test_a_stop_string_applies_only_to_the_answer(chat):
    def parse(text):
        return chat.read(text, thinking=True, stop="Observation:")

    assert parse("Observation: hm</think>So. Observation: no") == ("Observation: hm", "So. ", [])
    assert parse(f"</think>{tagged(body='Observation:')}")[2] == [
        ("save", {"body": "Observation:"})
    ]
    assert parse(f"</think>a Observation: {CALL}") == ("", "a ", [])
