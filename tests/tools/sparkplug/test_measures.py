"""`sparkplug bench`, `perplexity` and `tokenize`."""

import collections
import json
import math
import re

import pytest
from models import trained
from support import tiny


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "qwen3"
    return tiny.write_gguf(tiny.build("qwen3"), path, tiny.quantized("Q8_0"))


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


def test_bench_runs_the_steps_that_it_reports(cli, model):
    flags = ("bench", "-m", model, "-t", 1, "-p", 20, "-n", 5, "-r", 3, "--no-warmup")
    done = cli(*flags, "-np", 2, flaw="telltale")
    steps = collections.Counter(re.findall(r"^(prompt 20|generation 2) [1-9]", done.stderr, re.M))
    assert steps["prompt 20"] == 3 * 2 and steps["generation 2"] in (3 * 5, 3 * 5 + 1)


@pytest.mark.parametrize("depth", [63, 64])
def test_bench_times_the_whole_prompt_at_any_depth(cli, model, depth):
    """The plugin sleeps for 0.15 s in each chunk, so no machine can be faster."""
    flags = ("bench", "-m", model, "-t", 1, "-p", 15, "-n", 0, "-r", 1, "--no-warmup")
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
