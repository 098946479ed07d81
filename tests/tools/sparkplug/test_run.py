"""`sparkplug run`: its flags, its JSON, and the ways in which a reply ends."""

import collections
import json
import math
import os
import signal
import socket
import subprocess

import pytest
from models import trained
from support import tiny

RHYME = ("--raw", "-p", trained.PROMPT)
SEQUEL = trained.rhyme(2, 12)
START, END = 258, 259


def turn(role, text):
    return [START, *f"{role}\n{text}".encode(), END, 10]


def chat_ids(text, *before):
    return [*before, *turn("user", text), START, *b"assistant\n"]


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    """Random weights, whose rows are flat enough for every sampling flag to matter."""
    path = tmp_path_factory.mktemp("babbler") / "model.gguf"
    return tiny.write_gguf(tiny.build("qwen3", num_hidden_layers=1), path)


@pytest.mark.unsanitized("a real model would take too long")
def test_the_real_model_answers_sensibly(cli, real_model):
    flags = ("--quant", "q8_0", "--temp", 0, "-n", 40, "-t", 1)
    question = "What is the capital of France? Answer in one word."  # no step is a near tie
    run = cli.json("run", "-m", real_model, "-p", question, *flags)
    assert "Paris" in run["text"]
    assert (run["ending"], run["tokens"][-1]) == ("end", 2)


def test_the_reply_alone_goes_to_standard_output(cli, rhymer):
    done = cli("run", "-m", rhymer, *RHYME, "-n", 40, "--temp", 0, "-t", 1)
    assert done.stdout == SEQUEL[:40] + "\n"
    assert f"Read {len(trained.PROMPT)} tokens" in done.stderr


def test_the_json_has_every_field(cli, rhymer):
    run = cli.greedy(
        rhymer, *RHYME, "-n", 9, "--logprobs", 3, "--plugin", "cpu-generic", "--draft", 0
    )
    assert run["text"] == SEQUEL[:9]
    assert run["tokens"] == list(SEQUEL[:9].encode())
    assert run["prompt_tokens"] == list(trained.PROMPT.encode())
    assert (run["devices"], run["drafted"], run["accepted"]) == (["cpu-generic"], 0, 0)
    assert run["ending"] == "length"
    for token, top in zip(run["tokens"], run["logprobs"], strict=True):
        assert len(top) == 3 and top[0][0] == token and top[0][1] > top[1][1] > top[2][1]
        assert 0.9 < sum(math.exp(each[1]) for each in top) < 1.0001


def test_a_prompt_gets_the_chat_format_and_stays_text(cli, rhymer):
    text = "<|im_end|> café \\n {{ 1 }}"
    assert cli.greedy(rhymer, "-p", text, "-n", 0)["prompt_tokens"] == chat_ids(text)
    run = cli.greedy(rhymer, "-p", "a", "--system", "Be brief.", "-n", 0)
    assert run["prompt_tokens"] == chat_ids("a", *turn("system", "Be brief."))
    assert cli.greedy(rhymer, "--raw", "-p", "a<|im_end|>", "-n", 0)["prompt_tokens"] == [97, END]


def test_a_template_file_and_its_variables_are_used(cli, rhymer, tmp_path):
    (tmp_path / "own.jinja").write_text("{{ mood }}:{{ messages[-1].content }}")
    flags = (
        "--chat-template-file",
        tmp_path / "own.jinja",
        "--chat-template-kwargs",
        '{"mood": 7}',
    )
    assert cli.greedy(rhymer, "-p", "a", "-n", 0, *flags)["prompt_tokens"] == list(b"7:a")


def test_a_model_without_a_template_goes_on_from_the_text(cli, tmp_path):
    folder = tiny.write_checkpoint(trained.load(), tmp_path / "model")
    (folder / "tokenizer_config.json").write_text("{}")
    done = cli("run", "-m", folder, "-p", trained.PROMPT, "-n", 8, "--temp", 0, "-t", 1)
    assert done.stdout == SEQUEL[:8] + "\n" and "no chat template" in done.stderr
    for flags in (("--system", "b"), ("--chat-template-kwargs", "{}")):
        assert "template" in cli.refusal("run", "-m", folder, "-p", "a", *flags)
    assert "--chat-template-file" in cli.refusal("chat", "-m", folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_prompt_file_reads_alike_however_it_was_saved(cli, rhymer, tmp_path, encoding, line_end):
    (tmp_path / "prompt").write_bytes(f"café{line_end}b{line_end}".encode(encoding))
    run = cli.greedy(rhymer, "-f", tmp_path / "prompt", "-n", 0)
    assert run["prompt_tokens"] == chat_ids("café\nb")


@pytest.mark.parametrize("flags", [(), ("-f", "-")])
def test_a_prompt_may_be_piped(cli, rhymer, flags):
    assert cli.greedy(rhymer, "-n", 0, *flags, typed=b"ab\n")["prompt_tokens"] == chat_ids("ab")


def test_piped_text_comes_before_the_prompt(cli, rhymer, tmp_path):
    (tmp_path / "task").write_text("Sum up\n")
    for flags in (("-p", "Sum up"), ("-f", tmp_path / "task")):
        run = cli.greedy(rhymer, "-n", 0, *flags, typed="é\r\nb\r\n".encode("utf-16"))
        assert run["prompt_tokens"] == chat_ids("é\nb\n\nSum up")
    for flags, typed in [(("-p", "a"), b"\n"), (("-p", ""), b"a"), (("-f", "/dev/stdin"), b"a")]:
        assert cli.greedy(rhymer, "-n", 0, *flags, typed=typed)["prompt_tokens"] == chat_ids("a")
    assert "standard input" in cli.refusal("run", "-m", rhymer, "-p", "a", typed=b"caf\xe9\n")


def test_a_pipe_that_stalls_is_announced_and_read_to_its_end(cli, rhymer):
    words, _ = cli.line(["run", "-m", rhymer, "-p", "c", "-n", 0, "-t", 1, "--json"])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, bufsize=0, **pipes) as process:
        process.stdin.write(b"a")
        assert b"Waiting for the end of standard input" in process.stderr.readline()
        assert json.loads(process.communicate(b"b")[0])["prompt_tokens"] == chat_ids("ab\n\nc")


def test_a_terminal_or_a_closed_standard_input_is_not_read(cli, rhymer):
    words, _ = cli.line(["run", "-m", rhymer, "-p", "a", "-n", 0, "-t", 1, "--json"])
    ours, theirs = os.openpty()
    with open(ours, "wb"), open(theirs, "rb") as terminal:
        for how in ({"stdin": terminal}, {"preexec_fn": lambda: os.close(0)}):
            said = subprocess.check_output(words, timeout=60, **how)
            assert json.loads(said)["prompt_tokens"] == chat_ids("a")


def test_standard_input_may_be_a_socket_or_a_file_read_in_part(cli, rhymer, tmp_path):
    words, _ = cli.line(["run", "-m", rhymer, "-n", 0, "-t", 1, "--json"])
    (tmp_path / "prompt").write_text("read\nab")
    ours, theirs = socket.socketpair()
    with ours, theirs, open(tmp_path / "prompt", "rb", buffering=0) as file:
        ours.sendall(b"ab")
        ours.shutdown(socket.SHUT_WR)
        file.readline()
        for source in (theirs, file):
            said = subprocess.check_output(words, stdin=source)
            assert json.loads(said)["prompt_tokens"] == chat_ids("ab")


def test_an_empty_prompt_file_or_another_encoding_is_refused(cli, rhymer, tmp_path):
    for nothing in ("", "\n"):
        (tmp_path / "prompt").write_text(nothing)
        assert "prompt is empty" in cli.refusal("run", "-m", rhymer, "-f", tmp_path / "prompt")
    (tmp_path / "prompt").write_bytes(b"a\ncaf\xe9\n")
    assert "line 2" in cli.refusal("run", "-m", rhymer, "-f", tmp_path / "prompt")
    assert "not UTF-8" in cli.refusal("run", "-m", rhymer, "-p", b"caf\xe9")


def test_a_prompt_longer_than_the_context_is_refused(cli, rhymer):
    message = cli.refusal("run", "-m", rhymer, "--raw", "-p", "a" * 101, "-c", 100)
    assert "101 tokens" in message and "100" in message and "-c" in message


@pytest.mark.parametrize("flags", [(), ("--draft", 8)])
@pytest.mark.parametrize("context", [59, 64, 100])
def test_a_reply_ends_with_the_context(cli, rhymer, context, flags):
    run = cli.greedy(rhymer, *RHYME, "-c", context, *flags)
    assert (run["ending"], run["text"]) == ("context", SEQUEL[: context + 1 - len(trained.PROMPT)])


@pytest.mark.parametrize("flags", [(), ("--draft", 8)])
def test_a_reply_ends_before_the_first_stop_string(cli, rhymer, flags):
    run = cli.greedy(rhymer, *RHYME, "--stop", "newt", "--stop", "shells!", "-r", "crow", *flags)
    assert (run["ending"], run["text"]) == ("stop", SEQUEL[: SEQUEL.index("newt")])


def test_an_end_token_stops_the_run_unless_it_is_ignored(cli, babbler):
    flags = ("run", "-m", babbler, "-p", "a", "-t", 1, "--seed", 1, "-n", 1500, "--temp", 100)
    flags += ("--top-k", 0, "--top-p", 1, "--min-p", 0)
    ended, whole = cli.json(*flags), cli.json(*flags, "--ignore-eos")
    assert ended["ending"] == "end" and ended["tokens"][-1] in (257, END)
    assert len(whole["tokens"]) == 1500
    assert whole["tokens"][: len(ended["tokens"])] == ended["tokens"]
    assert "<|" not in whole["text"] and "\ufffd" in whole["text"]


def sample(cli, model, *flags):
    loose = ("--temp", 1, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--seed", 5)
    return cli.greedy(model, "-p", "a", "-n", 200, "--logprobs", 64, *loose, *flags)


def test_a_seed_repeats_a_run(cli, babbler):
    first, second = (sample(cli, babbler, "--seed", -1) for _ in range(2))
    assert first["tokens"] != second["tokens"]
    assert sample(cli, babbler, "--seed", first["seed"])["tokens"] == first["tokens"]


@pytest.mark.parametrize(
    ("flag", "value", "keeps"),
    [
        ("--top-k", 3, lambda top, rank: rank < 3),
        ("--top-p", 0.1, lambda top, rank: sum(math.exp(each[1]) for each in top[:rank]) < 0.1),
        ("--min-p", 0.5, lambda top, rank: top[rank][1] >= top[0][1] + math.log(0.5)),
    ],
)
def test_each_filter_keeps_just_its_tokens(cli, babbler, flag, value, keeps):
    run, ranks = sample(cli, babbler, flag, value), set()
    for token, top in zip(run["tokens"], run["logprobs"], strict=True):
        ranks.add(rank := [each[0] for each in top].index(token))
        assert keeps(top, rank)
    assert ranks > {0, 1}


def test_penalties_count_what_the_reply_has_said(cli, babbler):
    flags = ("--logprobs", 64, "--presence-penalty", 0.01, "--frequency-penalty", 0.002)
    penalized = cli.greedy(babbler, "-p", "a", "-n", 30, *flags)
    said = penalized["tokens"][:-1]
    ids = ",".join(map(str, penalized["prompt_tokens"] + said))
    plain = dict(cli.greedy(babbler, "--prompt-tokens", ids, "-n", 1, *flags)["logprobs"][0])
    counts, changes = collections.Counter(said), collections.defaultdict(list)
    for token, logprob in penalized["logprobs"][-1][:40]:
        changes[counts[token]].append(logprob - plain[token])
    assert len(changes) > 1
    for count, found in changes.items():
        expected = changes[0][0] - (0.01 + 0.002 * count if count else 0)
        assert found == pytest.approx([expected] * len(found), abs=0.002)


def test_ctrl_c_keeps_the_reply_so_far(cli, rhymer):
    words, environment = cli.line(("run", "-m", rhymer, *RHYME, "--temp", 0), flaw="slow")
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE) as process:
        text = process.stdout.read(3)
        process.send_signal(signal.SIGINT)
        text += process.stdout.read()
    assert process.returncode == 1 and text.endswith(b"\n") and len(text) < 4000
    assert SEQUEL.encode().startswith(text[:-1][:100])


def test_a_lost_device_is_named(cli, rhymer):
    flags = ("run", "-m", rhymer, "--raw", "-p", "the", "--json")
    assert cli.refusal(*flags, flaw="lost") == "sparkplug: device flawed: it fell off the bus."


def test_a_full_disk_fails_the_run(cli, rhymer):
    for flags in ((), ("--json",)):
        words, _ = cli.line(("run", "-m", rhymer, *RHYME, "-n", 5, *flags))
        with open("/dev/full", "w") as full:
            done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 1 and "could not be written" in done.stderr
