"""A custom tool's input follows its grammar, in each output format."""

import json
import random
import re

import pytest
from chat_rig import FORMATS, PUBLISHED, USER, calling
from support.grammar_rig import Grammars
from test_formats import written_by_model

PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
TOOLS = [{"type": "function", "function": {"name": "save", "parameters": PARAMETERS}}]
EDITS = r"""
start: "BEGIN" LF edit+ "END" LF?  // as an agent's patches
edit: ("+" | "-") /(.*)/ LF -> line
    | "\"\\" LF
%import common.LF
"""
EDITS_PATTERN = r'BEGIN\n(([+-].*|"\\)\n)+END\n?'


def request(definition, syntax="lark", **more):
    grammars = {"save": {"syntax": syntax, "definition": definition}}
    return {"messages": [USER], "tools": TOOLS, "tool_grammars": grammars} | more


@pytest.fixture
def hermes(build, chat_of):
    return Grammars(build, chat_of("hermes").folder)


def matching(grammars, texts, definition, syntax="lark", ensure_ascii=False):
    calls = [{"name": "save", "arguments": {"input": text}} for text in texts]
    calls = [f"<tool_call>{json.dumps(c, ensure_ascii=ensure_ascii)}</tool_call>" for c in calls]
    matches = grammars.ask(texts=calls, **request(definition, syntax))["matches"]
    return [text for text, matched in zip(texts, matches, strict=True) if matched]


@pytest.mark.parametrize("name", [*FORMATS, *PUBLISHED])
def test_each_format_allows_a_valid_input_and_no_other(build, chat_of, name):
    chat = chat_of(name)
    grammars = Grammars(build, chat.folder)
    inputs = [
        'BEGIN\n+ "é" \\n\t<a>/\r\n"\\\nEND\n',
        "BEGIN\n-\nEND",
        "BEGIN\n*\nEND",
        "BEGIN\n+\n",
    ]
    texts = [written_by_model(chat, calling(json.dumps({"input": each}))[0]) for each in inputs]
    assert grammars.ask(texts=texts, **request(EDITS))["matches"] == [True, True, False, False]
    for walk in grammars.walks(4, **request(EDITS, tool_choice="required")):
        given = [json.loads(call["arguments"])["input"] for call in walk["calls"]]
        assert given and all(re.fullmatch(EDITS_PATTERN, each) for each in given)


@pytest.mark.parametrize(
    "definition, valid, invalid",
    [
        ('?start: start "+" x | x\n!x.2: "1" | "(" start ")"', ["1", "(1+1)+1"], ["1+", "(1", ""]),
        ('start: "a"~2 "b" ~ 1..2 ["c"] "d"{,1}', ["aab", "aabbcd"], ["ab", "aabbb", "aabdd"]),
        ('start: "if"i /x./is "a".."c"', ["IfX\nb"], ["ifx\nd"]),
        ('start: A A\nA: "a" _B\n_B: "b"\n%ignore " "', [" ab  ab ", "abab"], ["a bab"]),
        ('start: "a" # one\r\n  // two\r\n  | "\\u00e9\\n"\r\n', ["a", "é\n"], ["a\r"]),
        ("start: N\n%import common.SIGNED_NUMBER -> N", ["-1.e3", ".5", "+2"], ["1e", "."]),
        ("start: ESCAPED_STRING WS\n%import common (ESCAPED_STRING, WS)", ['"\\""\n'], ['"\\" ']),
        (r"start: /\w\d\W\/[]a]/", ["é٣ /]"], ["a1é/a", "a1٣/a"]),
    ],
)
def test_larks_syntax(hermes, definition, valid, invalid):
    assert matching(hermes, valid + invalid, definition) == valid


def test_an_escape_is_allowed_exactly_where_its_character_is(hermes):
    rng = random.Random(1)
    for most in [0x200, 0xD7F0, 0x11000, 0x10FFF0] * 3:
        first, last = sorted(rng.choices(range(0x80, most), k=2))
        near = [end + step for end in (first, last, 0x10000) for step in (-1, 0, 1)]
        points = near + rng.choices(range(0x80, most), k=20)
        texts = [chr(point) for point in points if not 0xD800 <= point <= 0xDFFF]
        pattern = f"[\\U{first:08x}-\\U{last:08x}]"
        expected = [text for text in texts if re.fullmatch(pattern, text)]
        assert matching(hermes, texts, pattern, "regex", ensure_ascii=True) == expected


@pytest.mark.parametrize(
    "definition, words",
    [
        ('a: "a"', 'lacks the rule "start"'),
        ('start: "a"\nstart: "b"', "line 2 of the grammar has a second definition of start"),
        ('start: b "a" | "a"\nb: start "b"', "left-recursive"),
        ('start: "a" start', "no text"),
        ('start: A\nA: b\nb: "b"', "uses the rule b"),
        ('start: "a', 'no closing "'),
        ('start: "a")', "more text"),
        ("start: " + "(" * 200, "100 deep"),
        ('start: list{"a"}', "template"),
        ("start: %json {}", "%json"),
        ("start: <|end|>", "angle brackets"),
        ("start[lazy]: /a/", "attribute lazy"),
        ("%import python.NAME", "elsewhere"),
        ("%import common.EMOJI", "common.EMOJI"),
        ("start: /a/x", "flag x"),
        ("start: /a*?/", "lazy"),
        ("\nstart: /a(?=b)/", "line 2 of the grammar, the regular expression has a lookahead"),
        ("start: /[a-z&&b]/", "operation on classes"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(hermes, definition, words):
    refusal = hermes.refusal(**request(definition))
    assert words in refusal and refusal.startswith('tools: "save": ')
