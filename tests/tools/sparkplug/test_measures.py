"""`sparkplug bench`, `perplexity`, `tokenize` and `verify`."""

import collections
import json
import math
import re

import pytest
from models import trained
from support import tiny


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    hybrid = tiny.build("qwen35moe-wide", num_hidden_layers=2, full_attention_interval=2)
    built = {"qwen3": tiny.build("qwen3"), "qwen35moe": hybrid, "touchy": tiny.build("qwen35moe")}
    return {
        name: tiny.write_gguf(built[name], folder / name, tiny.quantized("Q8_0")) for name in built
    }


def test_bench_measures_every_combination(cli, rhymer):
    flags = ("bench", "-m", rhymer, "-p", "8,0", "-n", 4, "-d", "0,70", "-np", "1,2", "-r", 2)
    lines = [json.loads(each) for each in cli(*flags, "-t", 1, "--json").stdout.splitlines()]
    assert [(each["depth"], each["parallel"], each["prompt"]) for each in lines] == [
        (depth, streams, prompt) for depth in (0, 70) for streams in (1, 2) for prompt in (8, 0)
    ]
    for each in lines:
        assert each["decode_tps"] > 0
        assert each["prefill_tps"] > 0 if each["prompt"] else each["prefill_tps"] is None
    table = cli("bench", "-m", rhymer, "-p", 8, "-n", 4, "-t", "1,2", "-r", 1).stdout
    assert [each.split()[:5] for each in table.splitlines()[1:]] == [
        [test, tokens, "0", "1", threads]
        for threads in "12"
        for test, tokens in (("prefill", "8"), ("decode", "4"))
    ]


def test_bench_runs_the_steps_that_it_reports(cli, models):
    flags = ("bench", "-m", models["qwen3"], "-t", 1, "-p", 20, "-n", 5, "-r", 3, "--no-warmup")
    done = cli(*flags, "-np", 2, flaw="telltale")
    steps = collections.Counter(re.findall(r"^(prompt 20|generation 2) [1-9]", done.stderr, re.M))
    assert steps["prompt 20"] == 3 * 2 and steps["generation 2"] in (3 * 5, 3 * 5 + 1)


@pytest.mark.parametrize("depth", [63, 64])
def test_bench_times_the_whole_prompt_at_any_depth(cli, models, depth):
    """The plugin sleeps for 0.15 s in each chunk, so no machine can be faster."""
    flags = ("bench", "-m", models["qwen3"], "-t", 1, "-p", 15, "-n", 0, "-r", 1, "--no-warmup")
    assert cli.json(*flags, "-d", depth, flaw="slow")["prefill_tps"] < 100


def test_bench_refuses_what_it_cannot_measure(cli, rhymer):
    flags = ("bench", "-m", rhymer, "-t", 1, "-r", 1, "--json")
    assert "commas" in cli.refusal(*flags, "-p", "8,,16", status=2)
    assert "both 0" in cli.refusal(*flags, "-p", 0, "-n", 0, status=2)
    assert "context" in cli.refusal(*flags, "-p", 100, "-c", 64)
    assert "context" in cli.refusal(*flags, "-p", 0, "-n", 100, "-c", 64)
    assert "context" in cli.refusal(*flags, "-p", 0, "-n", 200, "-c", 256, "-np", 2)


def test_perplexity_scores_the_second_half_of_each_chunk(cli, rhymer, tmp_path):
    text = trained.rhyme(0, 2)[:45]
    (tmp_path / "text").write_text(text)
    flags = ("perplexity", "-m", rhymer, "-f", tmp_path / "text", "-t", 1)
    losses = []
    for chunk in (text[:16], text[16:32]):
        for at in range(9, 16):
            run = cli.greedy(rhymer, "--raw", "-p", chunk[:at], "-n", 1, "--logprobs", 64)
            losses.append(-dict(run["logprobs"][0])[ord(chunk[at])])
    found = cli.json(*flags, "-c", 16)
    assert (found["chunks"], found["scored_tokens"]) == (2, 14)
    assert math.log(found["perplexity"]) == pytest.approx(sum(losses) / 14, rel=0.01)
    assert "7 tokens in 1 chunk" in cli(*flags, "-c", 16, "--chunks", 1).stdout
    assert "one chunk takes 512" in cli.refusal(*flags)
    assert "at least 4" in cli.refusal(*flags, "-c", 3, status=2)


def test_tokenize_takes_the_exact_bytes(cli, rhymer, tmp_path):
    data = b"\xef\xbb\xbfa\r\n\0\xff\n"
    (tmp_path / "text").write_bytes(data + b"<|im_end|>")
    assert cli.json("tokenize", "-m", rhymer, "-f", tmp_path / "text") == {"tokens": [*data, 259]}
    assert cli("tokenize", "-m", rhymer, typed=b"a\n").stdout == "97 10\n"
    assert cli.json("tokenize", "-m", rhymer, "-p", "") == {"tokens": []}


def test_verify_passes_a_sound_setup(cli, rhymer):
    result = cli.json("verify", "-m", rhymer, "-t", 1, "-np", 3, "-p", trained.PROMPT, "-n", 40)
    checks = {each["name"]: each for each in result["checks"]}
    assert result["ok"] and all(each["ok"] for each in checks.values())
    assert {"prefill against decode", "streams side by side"} < checks.keys()
    assert {"prefill against cpu-generic", "decode against cpu-generic"} < checks.keys()
    for drafts in range(1, 9):
        check = checks[f"speculation at K = {drafts}"]
        assert check["source"] == "mtp" and 0 < check["accepted"] <= check["drafted"]


@pytest.mark.parametrize("name", ["qwen3", "touchy"])
def test_verify_does_not_take_rounding_for_a_fault(cli, models, name):
    assert "FAILED" not in cli("verify", "-m", models[name], "-t", 1, "-n", 2).stdout


@pytest.mark.unsanitized("a real model would take too long")
def test_verify_passes_the_real_model(cli, real_model):
    """Its log-probabilities feel 8-bit activations far more than those of random weights do."""
    flags = ("--quant", "q8_0", "-n", 2, "-p", "Monday, Tuesday, Wednesday")
    assert cli.json("verify", "-m", real_model, "-t", 1, *flags)["ok"]


@pytest.mark.parametrize(
    ("name", "op", "layer"),
    [("qwen3", "attention", 0), ("touchy", "gate", 0), ("qwen35moe", "rope", 1)],
)
def test_verify_names_a_wrong_kernel(cli, models, name, op, layer):
    result = cli.json("verify", "-m", models[name], "-t", 1, "-n", 2, flaw=op, status=1)
    last = result["checks"][-1]
    assert not result["ok"] and (last["op"], last["layer"]) == (op, layer)
    assert result["checks"][-2]["ok"] == (name == "qwen35moe"), "its answers hardly change"


def test_verify_finds_a_device_that_rounds_by_the_count_of_rows(cli, models):
    done = cli("verify", "-m", models["qwen3"], "-t", 1, "-n", 6, flaw="variance", status=1)
    assert re.findall(r"FAILED (.*?):", done.stdout) == [
        f"speculation at K = {drafts}" for drafts in range(1, 9)
    ]
