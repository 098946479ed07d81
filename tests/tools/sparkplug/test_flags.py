"""The command line and the settings file: what is wrong exits with 2, and says what is right."""

import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[3] / "docs/commands.md"
COMMANDS = ["run", "chat", "bench", "verify", "report", "perplexity", "tokenize"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tempp", "1"], "The nearest is --temp"),
        (["--chunks", "1"], "does not apply to this command"),
        (["and", "more"], "put a prompt in quotes"),
        (["-n"], "-n needs a value"),
        (["-n", "ten"], "-n ten: give a whole number"),
        (["-n", "99999999999999999999"], "give a whole number"),
        (["--raw=yes"], "takes no value"),
        (["--temp", "-1"], "--temp: "),
        (["--temp", "nan"], "--temp: "),
        (["--top-p", "95"], "from 0 to 1"),
        (["-c", "-5"], "-c: "),
        (["--parallel", "257"], "from 1 to 256"),
        (["-ctk", "q4_0"], "f16 or int8"),
        (["--quant", "q3_k_m"], "q4_k_m"),
        (["--draft", "16"], "--draft: "),
        (["--draft-source", "model"], "--draft-model"),
        (["--draft-source", "ngram", "-md", "other.gguf"], "--draft-model"),
        (["--logprobs", "3"], "Add --json"),
        (["--logprobs", "65", "--json"], "from 0 to 64"),
        (["-f", "file"], "given twice"),
        (["--raw", "--system", "b"], "no chat format"),
        (["--chat-template-kwargs", "[]"], "a JSON object"),
        (["--set", "model.kv"], "section.key=value"),
        (["--set", "model.contxt=5"], "context"),
        (["--config", "absent.ini"], "absent.ini"),
        (["-ts", "1,1"], "more numbers than"),
        (["--repeat-penalty", "0"], "from 0.01 to 100"),
        (["--rpc", "127.0.0.1:1", "--key-file", ""], "key_file is empty"),
    ],
)
def test_a_wrong_flag_is_named(cli, rhymer, flags, words):
    assert words in cli.refusal("run", "-m", rhymer, "-p", "a", *flags, status=2)


def test_what_is_missing_is_named(cli, rhymer):
    assert "-m MODEL" in cli.refusal("run", "-p", "a", status=2)
    assert "-p TEXT" in cli.refusal("run", "-m", rhymer, status=2)
    assert "The nearest is bench" in cli.refusal("bnech", status=2)
    assert "Usage" in cli(status=2).stderr
    assert "absent.txt" in cli.refusal("run", "-m", rhymer, "-f", "absent.txt")
    assert "no plugin named abacus" in cli.refusal("bench", "-m", rhymer, "--plugin", "abacus")
    assert "token 288" in cli.refusal("run", "-m", rhymer, "--prompt-tokens", "1,288")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("contxt = 64", "context"),
        ("context = lots", "lots"),
        ("context 64", ""),
        ("[modle]", "model"),
    ],
)
def test_a_wrong_line_of_the_settings_file_is_named(cli, rhymer, tmp_path, line, words):
    (tmp_path / "own.ini").write_text(f"[model]\npath = {rhymer}\n{line}\nkv = f16\n")
    message = cli.refusal("run", "-p", "a", "--config", tmp_path / "own.ini", status=2)
    assert re.search(r"own\.ini(:|, line )[34]", message) and words in message


def test_flags_override_the_users_settings_file(cli, rhymer, tmp_path):
    (tmp_path / "config/sparkplug").mkdir(parents=True)
    (tmp_path / "config/sparkplug/sparkplug.ini").write_text(
        f"[model]\npath = {rhymer}\ncontext = 10\n[device.mine]\nplugin = cpu-generic\n"
    )
    flags = ("run", "--raw", "-p", "the", "--ignore-eos", "-t", 1)
    run = cli.json(*flags)
    assert (len(run["tokens"]), run["devices"]) == (8, ["mine"])
    assert len(cli.json(*flags, "-c", 12)["tokens"]) == 10
    assert len(cli.json(*flags, "--set", "model.context=14")["tokens"]) == 12


def test_llama_cpps_spellings_mean_the_same(cli, rhymer):
    ours = ["-m", rhymer, "--raw", "-p", "the", "-n", 30, "-c", 99, "--kv", "int8", "--seed", 3]
    ours += ["--parallel", 2, "--draft-model", rhymer, "--draft", 2, "--top-k", 0]
    theirs = ["--model", rhymer, "-no-cnv", "--prompt=the", "--n-predict", 30, "--ctx-size", 99]
    theirs += ["-ctk", "q8_0", "-ctv", "q8_0", "-s", 3, "-np", 2, "-md", rhymer, "--draft-max", 2]
    theirs += ["--top-k", -1, "-sm", "layer", "--threads", 1]
    runs = [cli.json("run", "-t", 1, "--logprobs", 2, *flags) for flags in (ours, theirs)]
    for field in ("tokens", "logprobs", "drafts"):
        assert runs[0][field] == runs[1][field]


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_only_a_flag_above_0_beats_a_sections_threads(cli, rhymer, tmp_path, isolate):
    section = f"[device.a]\nplugin = cpu-generic\nisolate = {isolate}\nthreads = many\n"
    (tmp_path / "s.ini").write_text("[plugins]\nthreads = 1\n" + section)
    flags = ("bench", "-m", rhymer, "-p", 1, "-n", 0, "-r", 1, "--config", tmp_path / "s.ini")
    cli(*flags, "-t", 1)
    assert "many" in cli.refusal(*flags, status=None)
    assert "many" in cli.refusal(*flags, "-t", 0, status=None)


def test_bare_shares_go_to_the_devices_in_order(cli, rhymer, tmp_path):
    sections = "".join(f"[device.{name}]\nplugin = cpu-generic\n" for name in "ab")
    (tmp_path / "two.ini").write_text(sections + "[placement]\ndevices = b, a\nsplit = layer\n")

    def plan(*flags):
        flags = ("run", "-m", rhymer, "-p", "a", "-n", 1, "-v", "-t", 1, "-c", 64, *flags)
        return re.findall(r".* holds .*", cli(*flags, "--config", tmp_path / "two.ini").stderr)

    assert plan("-ts", "2,1") == plan("--shares", "b:2,a:1") != plan("-ts", "1,2")


@pytest.mark.parametrize("name", ["nobody/nothing", "hf:nobody/nothing"])
def test_hf_names_a_repository(cli, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    flags = ("run", "-p", "a", "--offline")
    assert cli.refusal(*flags, "-hf", name) == cli.refusal(*flags, "-m", "hf:nobody/nothing")


def test_flags_that_mean_nothing_here_are_taken_with_a_notice(cli, rhymer):
    flags = ["-ngl", 99, "-fa", "--jinja", "--no-mmap", "--flash-attn", "on"]
    flags += ["--color", "--no-context-shift"]
    done = cli("run", "-m", rhymer, *flags, "-p", "a", "-n", 1, "-t", -1)
    ignored = re.findall(r"^(\S+) is ignored: ", done.stderr, re.MULTILINE)
    assert ignored == [each for each in flags if str(each).startswith("-")]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def test_the_manual_names_only_flags_that_the_help_has(cli):
    known = {name: cli(name, "--help").stdout for name in COMMANDS}
    assert cli("help", "run").stdout == known["run"]
    for section in MANUAL.read_text().split("\n## ")[1:]:
        title = section.split("\n")[0]
        if title != "Coming from llama.cpp":
            named = flags_in(" ".join(re.findall(r"`+([^`]+)`+", section)))
            assert named <= flags_in(known.get(title, " ".join(known.values()))), title
