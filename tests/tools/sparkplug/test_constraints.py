"""`run` with --json-schema, --regex, --choice and --grammar."""

import json
import re

import pytest
from jsonschema import validate
from support import tiny

SCHEMA = {"type": "array", "items": {"enum": ["né", 7]}, "minItems": 2, "maxItems": 3}


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    model = tiny.write_gguf(tiny.build("qwen3"), tmp_path_factory.mktemp("model") / "model.gguf")
    return lambda *flags, **more: cli("run", "-m", model, "-p", "a", "-t", 1, *flags, **more)


def test_a_schema_from_a_file_as_windows_saves_it_or_given_itself(run, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(SCHEMA, indent=1, ensure_ascii=False), "utf-16", newline="\r\n")
    reply = run("--json-schema", path, "--seed", 1).stdout
    validate(json.loads(reply), SCHEMA)
    assert run("-j", json.dumps(SCHEMA), "--seed", 1).stdout == reply


def test_text_constraints(run, tmp_path):
    (tmp_path / "pair.gbnf").write_text('root ::= "<" [a-c] ">"\n')
    assert re.fullmatch(r"\d{3}-\d\n", run("--regex", r"\d{3}-\d", "--raw").stdout)
    assert run("--choice", "yes, no").stdout in ("yes\n", "no\n")
    assert re.fullmatch("<[a-c]>\n", run("--grammar-file", tmp_path / "pair.gbnf").stdout)
    assert run("--grammar", 'root ::= "a, b"').stdout == "a, b\n"


def test_forced_text_is_drafted(run):
    flags = ("--regex", "[ab] is the whole of the answer", "--json", "--seed", 1)
    plain, drafted = (json.loads(run(*flags, "--draft", most).stdout) for most in (0, 4))
    assert drafted["tokens"] == plain["tokens"] and drafted["accepted"] == drafted["drafted"] >= 20


def test_the_likeliest_allowed_token_is_taken_wherever_it_ranks(run):
    """Few of these letters are among the 64 candidates that a step brings back."""
    for letters in ("[q-s]", "[!-~]", "[XY]"):
        flags = ("--regex", letters + "{12}", "--json")
        greedy = json.loads(run(*flags, "--temp", 0).stdout)["text"]
        assert json.loads(run(*flags, "--temp", 1, "--top-k", 1).stdout)["text"] == greedy
        top = json.loads(run("--json", "--temp", 0, "-n", 1, "--logprobs", 64).stdout)["logprobs"]
        allowed = [chr(id) for id, _ in top[0] if re.fullmatch(letters, chr(id))]
        assert greedy[0] == allowed[0] if allowed else re.match(letters, greedy)


def test_a_reply_that_is_cut_short_fails(run):
    done = run("--regex", "a{9}", "-n", 4, status=1)
    assert done.stdout == "aaaa\n" and "cut short" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("-j", '{"contains": {}}'), '"contains"'),
        (("-j", '{"type":'), "not JSON"),
        (("--regex", "a", "--choice", "a"), "--regex and --choice both"),
        (("--grammar", ""), "empty"),
    ],
)
def test_a_faulty_constraint_is_refused_before_the_model_is_opened(cli, flags, words):
    assert words in cli.refusal("run", "-m", "absent.gguf", "-p", "a", *flags, status=2)
