"""Constrained chats in each output format: whatever the grammar allows, the parser reads back as a
valid answer or as valid calls."""

import json

import pytest
from chat_rig import FORMATS, PUBLISHED, USER, calling
from jsonschema import validate
from support.grammar_rig import Grammars
from test_formats import written_by_model

MEMBERS = {
    "count": {"type": "integer", "minimum": 1, "maximum": 20},
    "anything": {},
    "flag": {"type": "boolean"},
    "list": {"type": "array", "items": {"$ref": "#/$defs/point"}, "maxItems": 2},
    "maybe": {"anyOf": [{"type": "string", "pattern": "^(null|n)$"}, {"type": "null"}]},
    "mixed": {"anyOf": [{"type": "integer"}, {"enum": ["all", "[1]"]}, {"type": "array"}]},
    "set": {"type": "array", "items": {"enum": [1, "a", 'b",', {"c": [2]}]}, "uniqueItems": True},
    "text": {"type": "string", "minLength": 1},
    "word": {"enum": ["1", "true", ' a"\n']},
}
POINT = {"type": "object", "properties": {"x y": {"type": "number"}, "z:": {"type": "string"}}}
SCHEMA = {
    "type": "object",
    "properties": MEMBERS,
    "required": ["count", "word"],
    "additionalProperties": False,
    "$defs": {"point": POINT},
}
NOTHING = {"type": "object", "additionalProperties": False}
ARGUMENTS = {"count": 3, "flag": True, "list": [{"x y": 1.5}], "text": "a\nb <c>", "word": "1"}
ANSWER = {"type": "json_schema", "json_schema": {"schema": POINT | {"required": ["z:"]}}}


def tool(name, parameters=None, strict=True):
    function = {"name": name, "strict": strict} | ({"parameters": parameters} if parameters else {})
    return {"type": "function", "function": function}


def named(name):
    return {"type": "function", "function": {"name": name}}


TOOLS = [tool("save", SCHEMA), tool("save_all")]


class Constrained:
    def __init__(self, build, chat):
        self.chat, self.grammars = chat, Grammars(build, chat.folder)

    def walks(self, count=6, thinking=False, **fields):
        fields = {"messages": [USER], "tools": TOOLS} | fields
        return self.grammars.walks(
            count, chat_template_kwargs={"enable_thinking": thinking}, **fields
        )

    def allows(self, *texts, **fields):
        fields = {"messages": [USER], "tools": TOOLS} | fields
        return self.grammars.ask(texts=texts, **fields)["matches"]


@pytest.fixture(params=[*FORMATS, *PUBLISHED])
def family(request, build, chat_of):
    return Constrained(build, chat_of(request.param))


@pytest.fixture
def qwen(build, chat_of):
    return Constrained(build, chat_of("hermes"))


def valid_calls(walk):
    for call in walk["calls"] or []:
        validate(json.loads(call["arguments"]), {"save": SCHEMA, "save_all": NOTHING}[call["name"]])
    return [call["name"] for call in walk["calls"] or []]


def test_a_required_call_is_valid_and_stands_alone(family):
    walks = family.walks(15, tool_choice="required") + family.walks(3, True, tool_choice="required")
    assert all(valid_calls(walk) and not walk["content"] for walk in walks)
    assert {name for walk in walks for name in valid_calls(walk)} == {"save", "save_all"}
    assert any(len(walk["calls"]) > 1 for walk in walks) == (family.chat.format != "harmony")


def test_a_choice_of_tools_leaves_no_other(family):
    allowed = {"mode": "required", "tools": [named("save")]}
    for fields in (
        {"tool_choice": named("save")},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}},
    ):
        walks = family.walks(parallel_tool_calls=False, **fields)
        assert all(valid_calls(walk) == ["save"] for walk in walks)


def test_an_answer_or_calls_follow_free_reasoning(family):
    walks = family.walks(15, response_format=ANSWER) + family.walks(3, True, response_format=ANSWER)
    for walk in walks:
        if not valid_calls(walk):
            validate(json.loads(walk["content"]), ANSWER["json_schema"]["schema"])
    assert {bool(walk["calls"]) for walk in walks} == {False, True}
    assert {w["content"] for w in family.walks(6, True, tools=[], choice=["a b"])} == {"a b"}


def test_the_templates_own_call_is_allowed_and_an_invalid_one_is_not(family):
    good, bad = (
        written_by_model(family.chat, calling(json.dumps(ARGUMENTS | {"count": count}))[0])
        for count in (3, 30)
    )
    assert family.allows(good, bad) == [True, False]
    loose = [tool("save", SCHEMA, strict=False), tool("save_all")]
    assert family.allows(good, bad, tools=loose) == [True, True]
    assert family.allows(good, bad, tools=loose, tool_choice="required") == [True, False]
    only = {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [named("save_all")]},
    }
    assert family.allows(good, tool_choice=only) == [False]


def test_text_around_strict_tools_is_free_but_opens_no_invalid_call(qwen):
    call = '<tool_call>\n{"name": "save_all", "arguments": {}}\n</tool_call>'
    texts = ["", "Any <b>text</b> {", f"<think>\n<tool_call>?\n</think>\n\nSo:\n{call}\n{call}"]
    others = [
        "<think>never closed",
        "<tool_call>text",
        call.replace("{}", '{"a": 1}'),
        "<function=",
    ]
    assert qwen.allows(*texts, *others) == [True] * 3 + [False] * 4


def test_only_the_prompt_or_a_token_opens_reasoning(build, chat_of):
    texts = ("yes", "<think>Hm.</think>yes", "Hm.</think>\n\nyes", "<think")
    fields = {"tools": [], "regex": "yes"}
    template = chat_of("hermes").template
    for ending, expected in (("", [0, 1]), ("<think>", [1, 2]), ("<think></think>\n", [0])):
        family = Constrained(build, chat_of("hermes", template + ending))
        assert [i for i, is_so in enumerate(family.allows(*texts, **fields)) if is_so] == expected
    llama = Constrained(build, chat_of("llama3"))
    assert llama.allows(*texts, **fields) == [True, False, False, False]


def test_a_tool_that_is_not_strict_is_never_refused_for_its_schema(qwen):
    schema = {"properties": {"a": {"contains": {}}}}
    request = {"messages": [USER], "tools": [tool("f", schema, strict=False)]}
    assert qwen.grammars.ask(**request) == {"free": True}
    assert all(walk["calls"] for walk in qwen.walks(3, tool_choice="required", **request))
    refusal = qwen.grammars.refusal(messages=[USER], tools=[tool("f", schema)])
    assert '"f"' in refusal and '"contains"' in refusal


def test_too_many_allowed_tools_are_refused_before_each_is_looked_for(qwen):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [named("missing")] * 30001}
    refusal = qwen.grammars.refusal(messages=[USER], tools=[tool("f")] * 100, tool_choice=choice)
    assert "too many tools" in refusal


def test_a_continued_message_takes_strict_tools_but_no_constraint(qwen):
    request = {"messages": [USER, {"role": "assistant", "content": "So"}]}
    request["continue_final_message"] = True
    assert qwen.allows(" it is.", "<tool_call>x", **request) == [True, False]
    assert "cannot be continued" in qwen.grammars.refusal(regex="a", **request)
