"""JSON Schemas, held to the `jsonschema` package and to pydantic."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import Draft4Validator, Draft202012Validator
from support.grammar_rig import ended

KEYS = ["a", "b", "cd"]
SCALARS = [None, True, False, 0, 1, -2, 6, 15, 0.5, -1.25, "", "a", "ab", 'é"\n', "cdcd"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        return {key: random_value(rng, depth - 1) for key in KEYS if rng.random() < 0.5}
    return rng.choice(SCALARS)


def random_schema(rng, depth, negates):
    """Without `negates` it lists all of KEYS, so that random values have them in its order."""

    def inner():
        return random_schema(rng, depth - 1, negates) if depth else rng.random() < 0.8

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    keywords = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 4)),
        "enum": lambda: [random_value(rng, negates) for _ in range(5)],
        "pattern": lambda: rng.choice(["^a", "b$", "cd", "^.$"]),
        "multipleOf": lambda: rng.choice([2, 3, 0.25]),
        "required": lambda: rng.sample(KEYS, rng.randint(1, 2)),
        "properties": lambda: {key: inner() for key in KEYS if not negates or rng.random() < 0.6},
        "patternProperties": lambda: {rng.choice(["^c", "[ab]", "d"]): inner() for _ in range(2)},
        "maxProperties": lambda: rng.randrange(3),
        "minProperties": lambda: rng.randrange(3),
    }
    for key in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        keywords[key] = lambda: rng.choice([0, 1, -2, 6, 0.5, -1.25, 14.99])
    for key in ["minLength", "maxLength", "minItems", "maxItems"]:
        keywords[key] = lambda: rng.randrange(4)
    keywords |= dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner)
    keywords |= dict.fromkeys(["prefixItems", "anyOf", "allOf"], several)
    chosen = rng.sample(sorted(keywords), rng.randint(1, 4))
    schema = {} if negates else {"properties": dict.fromkeys(KEYS, True)}
    schema |= {key: keywords[key]() for key in chosen}
    if negates and depth:
        schema |= rng.choice(
            [
                lambda: {"not": inner()},
                lambda: {"oneOf": several()},
                lambda: {"if": inner(), "then": inner(), "else": inner()},
                lambda: {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": inner()}},
                lambda: {},
            ]
        )()
    return schema


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def judge(grammars, schemas, values, walks):
    """Gives the valid values that were matched, those that were not, and the invalid replies."""
    texts = [dumps(value) for value in values]
    results = grammars.ask_all(
        {"json_schema": s, "texts": texts, "walks": walks} for s, _ in schemas
    )
    matched, missed, invalid = [], [], []
    for (schema, judged), result in zip(schemas, results, strict=True):
        is_valid = Draft202012Validator(judged).is_valid
        replies = (
            [json.loads(walk["content"]) for walk in ended(result)] if "walks" in result else []
        )
        invalid += [(schema, reply) for reply in replies if not is_valid(reply)]
        for value, match in zip(values, result.get("matches", [False] * len(values)), strict=True):
            if is_valid(value):
                (matched if match else missed).append((schema, value))
            elif match:
                invalid.append((schema, value))
    return matched, missed, invalid


@pytest.mark.parametrize("negates", [False, True])
def test_random_schemas_admit_no_invalid_value(grammars, negates):
    rng = random.Random(7)
    values = SCALARS + [random_value(rng) for _ in range(25)]
    schemas = [random_schema(rng, 2, negates) for _ in range(120)]
    matched, missed, invalid = judge(grammars, [(each, each) for each in schemas], values, 3)
    assert invalid == []
    assert len(matched) > 1000 and len(missed) <= negates * len(matched) // 5, missed[0]


def test_a_looser_grammar_would_be_noticed(grammars):
    planted = [({"type": "integer", "maximum": 7}, {"exclusiveMaximum": 7})]
    assert judge(grammars, planted, [], 40)[2]


def test_bounds_are_exact_to_the_last_digit(grammars):
    bounds = [0, -0.0, 1, -1, 0.1, -0.001, 99.95, 100, 1e-7, 2**53, -(2**63), 10**30, 1e21]
    values = [b + d for b in bounds for d in (0, 1, -1, 1e-4, -1e-4) if "e" not in str(b + d)]
    keywords = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    schemas = [{"type": "number", keyword: bound} for keyword in keywords for bound in bounds]
    matched, missed, invalid = judge(grammars, [(each, each) for each in schemas], values, 3)
    assert (missed, invalid) == ([], []) and matched
    open_unit = {"exclusiveMinimum": 0, "exclusiveMaximum": 1}
    assert grammars.matching(["0.5", "0." + "9" * 20, "-0", "0.0"], json_schema=open_unit) == [
        "0.5"
    ]
    texts = ["1e-05", "2.5E-3", "1e5", "-1e-5"]
    assert grammars.matching(texts, json_schema={"minimum": 0, "maximum": 1}) == texts[:2]
    cents = {"multipleOf": 0.05}
    assert grammars.matching(["0.15", "3", "0.1500", "0.16", "0.151"], json_schema=cents) == [
        "0.15",
        "3",
        "0.1500",
    ]


def test_a_large_divisor_between_bounds(grammars):
    schema = {"type": "integer", "multipleOf": 999983, "minimum": 1, "maximum": 10**9}
    numbers = {int(walk["content"]) for walk in grammars.walks(6, json_schema=schema)}
    assert len(numbers) > 2 and all(0 < n <= 10**9 and n % 999983 == 0 for n in numbers)


def test_a_length_counts_characters_however_they_are_spelled(grammars):
    one = ['"🔥"', r'"\ud83d\udd25"', r'"\u00E9"', r'"\/"', r'"\n"']
    others = [r'"\ud83d"', r'"\udd25"', '"\n"', r'"\x"', '"ab"', '""']
    assert grammars.matching(one + others, json_schema={"minLength": 1, "maxLength": 1}) == one


def test_blanks_are_free_but_bounded(grammars):
    value = {"a": [1, {"b": []}], "c": "d"}
    texts = [json.dumps(value, indent=i) for i in (None, 2, "\t")] + ['{"a":[ ]}']
    endless = ['{"a":' + " " * 3 + "1}", '{"a":\n\n1}', "[]", "{} "]
    assert grammars.matching(texts + endless, response_format={"type": "json_object"}) == texts


def set_of(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True} | more


def test_unique_items_are_compared_by_value(grammars):
    rng = random.Random(3)
    pool = SCALARS + [1.0, -0.0, 150, 1.5, "a,]", "\\", [], {}, [1, [2]], [1.0, [2]], {"b": [0]}]
    lists = [rng.choices(pool, k=rng.randrange(7)) for _ in range(300)]
    schema = set_of({})
    matched, missed, invalid = judge(grammars, [(schema, schema)], lists, 6)
    assert (missed, invalid) == ([], []) and 150 < len(matched) < 280
    pair = {"properties": {"a": {}, "b": {}}}
    either_order = set_of({"anyOf": [pair, {"properties": {"b": {}, "a": {}}}]})
    differ = [
        '[{"a": 1, "b": 2}, {"b": 1, "a": 2}]',
        '[{"a": 1}, {"a": 1, "b": 2}]',
        "[1.5, 1.501]",
    ]
    repeat = ['[{"a": 1, "b": [2]},{ "b":[\n 2.0 ],"a":1}]', '[{"c": 1}, {"c": 2, "c": 1}]']
    repeat += ["[1.50, 1.5]", "[100, 1e2]", "[0, -0]", r'["a", "\u0061"]', f"[0.1, 0.1{'0' * 20}1]"]
    assert grammars.matching(differ + repeat, json_schema=either_order) == differ


def test_unique_items_never_run_out_of_values(grammars):
    """Walks would often repeat so few values, and must close the list when none is left."""
    digits = {"type": "integer", "minimum": 0, "maximum": 4}
    point = {"type": "object", "properties": {"x": digits}, "additionalProperties": False}
    schemas = [set_of(digits, minItems=4), set_of({"enum": [0, 10, "a", "ab"]}, minItems=4)]
    schemas += [set_of(point, minItems=3, maxItems=4), set_of(set_of(digits), minItems=3)]
    schemas += [{"anyOf": [set_of({"type": "boolean"}, minItems=2), {"const": [True] * 3}]}]
    assert judge(grammars, [(each, each) for each in schemas], [], 9)[2] == []
    planted = [(each | {"uniqueItems": False}, each) for each in schemas[:1]]
    assert judge(grammars, planted, [], 9)[2]


def test_a_long_set_fits_the_limits(grammars):
    words = [f"word {n * 7919 % 1000} of {n}" for n in range(600)]
    texts = [dumps(words), dumps([*words, words[3]])]
    assert grammars.matching(texts, json_schema=set_of({"type": "string"})) == texts[:1]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: float = pydantic.Field(gt=0, lt=90.5)


class Tree(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")] | None
    name: str = pydantic.Field(pattern=r"^[A-Z][a-z]+$", min_length=3, max_length=6)
    children: list["Tree"] = pydantic.Field(default=[], max_length=2)


@pytest.mark.parametrize(
    "kind",
    [
        Tree,
        tuple[int, str, Colour | None],
        dict[Colour, Annotated[int, pydantic.Field(multiple_of=7, gt=-50, lt=1000)]],
        Annotated[set[Colour], pydantic.Field(min_length=2)],
        tuple[set[str], set[int], frozenset[float], set[uuid.UUID]],
        set[tuple[bool, Colour]] | set[frozenset[int]],
        tuple[datetime.date, datetime.datetime, datetime.time],
        tuple[uuid.UUID, pydantic.UUID4, ipaddress.IPv4Address, ipaddress.IPv6Address],
        Annotated[decimal.Decimal, pydantic.Field(ge=0)] | bool,
    ],
)
def test_pydantic_takes_every_reply_to_its_own_schema(grammars, kind):
    adapter = pydantic.TypeAdapter(kind)
    schema = adapter.json_schema()
    replies = {walk["content"] for walk in grammars.walks(18, json_schema=schema)}
    assert len(replies) > 5
    for reply in replies:
        Draft202012Validator(schema).validate(json.loads(reply))
        if "Decimal" not in repr(kind):  # its schema puts no bound on a string
            adapter.validate_json(reply)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date", ["2024-02-29", "2000-02-29"], ["1900-02-29", "2023-04-31", "0000-01-01"]),
        ("duration", ["P1Y2M3DT4H", "PT5S", "P2W"], ["P", "PT", "P1H"]),
        ("email", ["a.b+c@example.org"], ["a..b@c.de", "a@b", "a b@c.de"]),
        ("hostname", ["a-b.example"], ["-a.b", "a" * 64, "a." * 127 + "b"]),
        ("uri", ["https://u@[::1]:80/a%20b?c#d", "urn:a:b"], ["/a", "http://a b", "a:%2"]),
        ("uri-reference", ["../a", "#b", "//c/d"], ["\\a", ":a"]),
        ("int32", ["any string, as this is no format of JSON Schema's"], []),
    ],
)
def test_formats(grammars, name, valid, invalid):
    texts = [dumps(text) for text in valid + invalid]
    assert grammars.matching(texts, json_schema={"format": name}) == texts[: len(valid)]


def test_references_by_pointer_anchor_and_id(grammars):
    schema = {
        "$id": "https://example.com/root",
        "prefixItems": [{"$ref": to} for to in ("#/$defs/a~1b%25", "#two", "inner", "#")],
        "$defs": {
            "a/b%": {"const": 1},
            "x": {"$anchor": "two", "const": 2},
            "y": {"$id": "inner", "$ref": "#/$defs/x", "$defs": {"x": {"const": 3}}},
            "unused": {"contains": 1},
        },
    }
    texts = ["[1, 2, 3, [1, 2]]", "[1, 2, 2]", "[1, 2, 3, [2]]", "[2]"]
    assert grammars.matching(texts, json_schema=schema) == texts[:1]


def test_draft_4(grammars):
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "items": [{"minimum": 1, "exclusiveMinimum": True}, {"$ref": "#/items/0", "maximum": 2}],
        "additionalItems": {"not": {"maximum": 5, "exclusiveMaximum": True}},
    }
    values = [[1], [2], [2, 3], [2, 1], [2, 2, 5], [2, 2, 4]]
    valid = [dumps(value) for value in values if Draft4Validator(schema).is_valid(value)]
    assert grammars.matching(list(map(dumps, values)), json_schema=schema) == valid
    assert len(valid) == 3


def test_many_tagged_alternatives_and_optional_members_fit_the_limits(grammars):
    tagged = [{"properties": {"is": {"const": n}}, "required": ["is"]} for n in range(60)]
    members = {"key0": {"type": "object", "oneOf": tagged}}
    members |= {f"key{n}": {"type": "integer"} for n in range(1, 2000)}
    texts = ['{"key0": {"is": 59}, "key1999": 1}', '{"key0": {"is": 60}}']
    assert grammars.matching(texts, json_schema={"properties": members}) == texts[:1]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (
            {"properties": {"tags": {"uniqueItems": True, "prefixItems": [{}]}}},
            '"uniqueItems", in the property "tags"',
        ),
        (set_of({"type": "boolean"}, minItems=3), '"uniqueItems" leaves fewer items'),
        (set_of({"type": "integer", "minimum": 0, "maximum": 8}, minItems=10), "fewer items"),
        ({"contains": {}}, '"contains" cannot be enforced'),
        ({"unevaluatedProperties": False}, '"unevaluatedProperties"'),
        ({"unevaluatedItems": False}, '"unevaluatedItems"'),
        ({"$dynamicRef": "#a"}, '"$dynamicRef"'),
        ({"format": "regex"}, '"format"'),
        ({"multipleOf": 1234567}, '"multipleOf"'),
        ({"type": "object", "minProperties": 2}, '"minProperties"'),
        ({"type": "array", "not": {"uniqueItems": True}}, '"not" or "oneOf"'),
        ({"pattern": r"(.)\1"}, '"pattern" is refused: the regular expression has a backreference'),
        ({"$ref": "https://example.com/schema"}, "https://example.com/schema, which is not in"),
        ({"$ref": "#"}, "leads back to itself"),
        ({"type": "str"}, '"type" must be'),
        ({"required": True}, '"required" must be a list'),
        ({"properties": {"a": "string"}}, "where a schema belongs"),
        ({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}, "no value"),
        ({"type": "string", "pattern": "^a{5}", "maxLength": 4}, "no value"),
        ({"allOf": [{"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}] * 40}, "too large"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(grammars, schema, words):
    assert words in grammars.refusal(json_schema=schema)
