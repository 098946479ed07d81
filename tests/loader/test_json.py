"""The JSON parser and writer, against Python's."""

import json
import random
import re
import subprocess

import pytest

ODD_NUMBERS = (
    "-0 1e999 -1E+400 1e-999 NaN Infinity -Infinity 0.1 3.10 5e-324 1.7976931348623157e308"
)
INTEGERS = [2**63 - 1, 2**63, -(2**63), -(2**63) - 1, int(1e30), 10**400]
PIECES = ["a", "é", "世", "\U0001f600", "\ud83d", "\ude00", "\0", '"', "\\", "\n", "/", "\xff", "1"]


@pytest.fixture(scope="module")
def parse(build):
    def run(texts):
        lines = "".join(text.hex() + "\n" for text in texts).encode()
        out = subprocess.check_output(build / "tests/bin/json_tool", input=lines)
        rows = [line.split(b" ", 2) for line in out.split(b"\n")[:-1]]
        return [(int(estimate), int(taken), text.decode()) for estimate, taken, text in rows]

    return run


def expected(text):
    """What Python reads, with U+FFFD for a lone surrogate; None if it refuses."""
    try:
        written = json.dumps(json.loads(text.decode()), ensure_ascii=False)
    except ValueError:
        return None
    return json.dumps(json.loads(re.sub("[\ud800-\udfff]", "\ufffd", written)))


def random_text(rng, depth=0):
    def string():
        return json.dumps("".join(rng.choices(PIECES, k=rng.randrange(5))))

    kind, count = rng.randrange(7 if depth < 4 else 4), rng.randrange(4)
    if kind < 4:
        scalars = [*ODD_NUMBERS.split(), *map(str, INTEGERS), "true", "false", "null", '"é世"']
        return [string(), rng.choice(scalars), repr(rng.uniform(-9, 9)), str(count)][kind]
    items = [random_text(rng, depth + 1) for _ in range(count)]
    if kind == 4:
        return "[" + " ,".join(items) + "\r\n]"
    return "{" + ",\t".join(f'"{n}{string()[1:]}: {item}' for n, item in enumerate(items)) + "}"


def test_it_takes_and_refuses_what_python_does(parse):
    rng, texts = random.Random(1), []
    for _ in range(1500):
        text = random_text(rng).encode()
        at = rng.randrange(len(text))
        other = bytes([rng.choice(b'{}[],:"\\-+.eEu0 \n\0\xff\xc3')])
        texts += [text, text[:at], text[:at] + other + text[at + rng.randrange(2) :]]
    refused = 0
    for text, (_, _, got) in zip(texts, parse(texts), strict=True):
        refused += got[0] == "!"
        assert (None if got[0] == "!" else expected(got.encode())) == expected(text), text
    assert 1000 < refused < 3000


def test_numbers_keep_their_digits_and_strings_stay_strings(parse):
    imitations = [{"\xff": "12"}, {"\0": "12"}, {"\ufffd": "12"}, "\xff12", str(2**64)]
    text = json.dumps([*INTEGERS, *imitations, *range(3000), *range(3000)], ensure_ascii=False)
    assert parse([text.encode()])[0][2] == text
    assert parse([b'{"\xff": "12"}'])[0][2] == "!line 1, byte 2: a string is not UTF-8"


def test_a_fault_has_its_place(parse):
    texts = [b'{\n"a" 1}', b'{"a": ', b"[" * 2049, b"[" * 2048 + b"]" * 2048]
    assert [text[:60] for _, _, text in parse(texts)] == [
        "!line 2, byte 6: ':' is expected",
        "!line 1, byte 6: the text ends too soon",
        "!line 1, byte 2049: the text ends too soon",
        "[" * 60,
    ]


@pytest.mark.unsanitized("it measures glibc's allocator")
def test_the_cost_is_known_before_parsing(parse):
    items = [
        "{}",
        "[]",
        '""',
        "1",
        "-1",
        "1.5",
        "1e999",
        "NaN",
        "9" * 20,
        "true",
        '"!A","\\u0022\\u0022"',  # strings that take each other's place among the shared ones
        '{"a":{"b":[0]}}',
    ]
    items.append(json.dumps({"role": "user", "content": "word " * 40}))
    texts = [f"[{','.join([item] * 20000)}]".encode() for item in items]
    texts.append(json.dumps([f"{n}" for n in range(20000)]).encode())
    texts.append(json.dumps({f"{n}": n for n in range(20000)}).encode())
    for text, (estimate, taken, _) in zip(texts, parse(texts), strict=True):
        assert 0.85 * taken < estimate < 1.5 * taken, text[:40]
