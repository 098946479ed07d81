"""Regular expressions, held to Python's, and choices and GBNF."""

import itertools
import json
import random
import re

import pytest
from support.grammar_rig import ended

TEXTS = ["".join(text) for size in range(5) for text in itertools.product('ab"é', repeat=size)]


def random_pattern(rng, depth, asserts):
    kind = rng.randrange(8) if depth else 0
    if kind < 2:
        atoms = ["a", "b", '"', "é", ".", "[ab]", "[^a]", r"\w", r"\W", r"[b-\u0100]", ""]
        return rng.choice(atoms + ["^", "$"] * asserts)
    repeat = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])
    bounded = kind != 5 or repeat in ("?", "{2}", "{1,2}")
    left, right = (random_pattern(rng, depth - 1, asserts and bounded) for _ in range(2))
    if kind == 5:
        return f"(?:{left}){repeat}"
    if kind == 6 and asserts:
        return f"(?{rng.choice('=!')}{left}){right}"
    return f"({left}|{right})" if kind == 4 else left + right


def test_random_patterns_match_what_pythons_do(grammars):
    rng = random.Random(1)
    patterns = [random_pattern(rng, 4, True) for _ in range(80)]
    quoted = [json.dumps(text, ensure_ascii=False) for text in TEXTS]
    whole = grammars.ask_all({"regex": each, "texts": TEXTS, "walks": 2} for each in patterns)
    inside = grammars.ask_all({"json_schema": {"pattern": p}, "texts": quoted} for p in patterns)
    sizes = set()
    for pattern, one, other in zip(patterns, whole, inside, strict=True):
        regex = re.compile(pattern, re.ASCII)
        expected = [bool(regex.fullmatch(text)) for text in TEXTS]
        assert one.get("matches", [False] * len(TEXTS)) == expected, pattern
        assert other["matches"] == [bool(regex.search(text)) for text in TEXTS], pattern
        for walk in ended(one) if "walks" in one else []:
            assert regex.fullmatch(walk["content"]), pattern
        sizes.add(sum(expected))
    assert len(sizes) > 15


@pytest.mark.parametrize(
    ("pattern", "matched", "others"),
    [
        (r"(?i)é[a-c]", ["ÉB", "éb"], ["eb"]),
        (r"(?i:a)b(?s).", ["Ab\n"], ["AB\n"]),
        (r"\p{Lu}\P{L}\d\s", ["Ω!7\t"], ["ω!7 ", "ΩA7 ", "Ω!٣ "]),
        (r"\x41\u00e9\u{1F525}\ud83d\udd25", ["Aé🔥🔥"], []),
        (r"(?P<n>[\w-.]){,2}a{b", ["-.a{b", "a{b"], [",a{b"]),
        (r"[\u07ff-\u0801\ud7ff-\ue000]", ["\u07ff", "\u0800", "\ud7ff", "\ue000"], ["\u0802"]),
    ],
)
def test_syntax_that_random_patterns_lack(grammars, pattern, matched, others):
    assert grammars.matching(matched + others, regex=pattern) == matched


def test_a_choice_is_literal_and_may_begin_another(grammars):
    choices = ["yes", "yes.*", "nö"]
    assert {walk["content"] for walk in grammars.walks(30, choice=choices)} == set(choices)


ARITHMETIC = r"""
# Rules may span lines.
root   ::= sum
sum    ::= product (("+" | "\x2D") product)*   # a comment
product ::= atom
            ( [*] atom ){0, 2}
atom   ::= [1-9] [0-9]? | "(" sum ")"
"""


def test_gbnf_nests_as_deep_as_a_reply_does(grammars):
    valid = ["1", "12+(3-4)*5", "(" * 3000 + "7" + ")" * 3000]
    assert grammars.matching([*valid, "", "(1", "1)", "1*2*3*4"], grammar=ARITHMETIC) == valid
    texts = [walk["content"] for walk in grammars.walks(20, grammar=ARITHMETIC)]
    assert all(compile(text, "", "eval") for text in texts) and any("((" in t for t in texts)


def test_gbnf_may_be_ambiguous_or_have_rules_that_never_end(grammars):
    mirror = 'root ::= "a" root "a" | "b" root "b" | [ab]? | "c" never\nnever ::= "c" never'
    assert grammars.matching(TEXTS, grammar=mirror) == [
        text for text in TEXTS if text == text[::-1] and set(text) <= set("ab")
    ]
    dead_end = 'root ::= "ab" | "c" never\nnever ::= "c" never'
    assert grammars.ask(grammar=dead_end, texts=[""], forced=True)["forced"] == ["ab"]


def test_text_that_must_come_is_forced(grammars):
    result = grammars.ask(regex="(abc|x)été[12]!?", texts=["", "a", "xété1"], forced=True)
    assert result["forced"] == ["", "bcété", ""]


def test_a_long_reply_outlasts_the_states_that_it_has_left_behind(grammars):
    """Each character makes a state, and they are dropped several times on the way."""
    schema = {"items": {"maxLength": 30000, "pattern": "^[^b]*$"}, "maxItems": 2}
    texts = [json.dumps(["a" * size, "c"]) for size in (30000, 30001)]
    assert grammars.matching(texts, json_schema=schema) == texts[:1]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"regex": r"(a)\1"}, "backreference"),
        ({"regex": r"\bword"}, "word boundary"),
        ({"regex": "(?<=a)b"}, "lookbehind"),
        ({"regex": "((?!a).)*"}, "lookahead inside"),
        ({"regex": r"\p{Han}"}, "general category"),
        ({"regex": "[[:alpha:]]"}, "POSIX"),
        ({"regex": "a(b"}, "( that is not closed"),
        ({"regex": "(" * 5000}, "100 deep"),
        ({"regex": "a$b"}, "no text matches"),
        ({"regex": r"(?=[ab]*a[ab]{40}$)[ab]*b[ab]{40}"}, "too large"),
        ({"choice": []}, "one string or more"),
        ({"grammar": 'start ::= "a"'}, 'lacks the rule "root"'),
        ({"grammar": 'root ::= "a"\n\nb ::= "c'}, "line 3"),
        ({"grammar": 'root ::= list\nlist ::= " "? list "a" | "a"'}, '"list" is left-recursive'),
        ({"grammar": "root ::= <think>"}, "token in angle brackets"),
        ({"grammar": 'root ::= "a" root'}, "no text matches"),
        ({"regex": "a", "guided_choice": ["a"]}, "regex and guided_choice both"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "may have only"),
        ({"response_format": {"type": "yaml"}}, "must be text, json_object or json_schema"),
    ],
)
def test_what_cannot_be_enforced_is_refused(grammars, fields, words):
    assert words in grammars.refusal(**fields)
