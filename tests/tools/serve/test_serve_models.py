"""What a server does with sliding windows, and with a mapped file that changes under it."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

# On the reference, a prefix is the same bits whichever phase computed it.
EXACT = ("--plugin", "cpu-generic", "--chunk", 128)


def complete(server, ids, count=4):
    request = {
        "prompt": ids,
        "max_tokens": count,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": 1,
    }
    status, reply = server.call("/v1/completions", request)
    assert status == 200, reply
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["logprobs"]["token_logprobs"], cached


def text(seed, length):
    return random.Random(seed).choices(range(256), k=length)


@pytest.fixture(scope="module")
def windowed(written_model):
    return written_model("gpt-oss")["gguf"]


def test_sliding_layers_hold_only_their_windows(cli, windowed):
    short, long = (
        cli.json("plan", "-m", windowed, "-c", c, *EXACT)["devices"][0] for c in (4096, 65536)
    )
    assert long["kv_bytes"] == 16 * short["kv_bytes"]
    # It has one layer of each kind.
    assert 0 < long["state_bytes"] == short["state_bytes"] < short["kv_bytes"] / 2


def test_a_prefix_is_reused_after_a_long_prompt_has_gone_through_the_windows(serve, windowed):
    server = serve(windowed, "-c", 4096, "--parallel", 1, *EXACT)
    first = text(1, 400)
    complete(server, first)
    complete(server, text(2, 1800))
    assert complete(server, first + text(3, 50))[1] == 384


def test_a_fork_is_reused_once_it_has_been_seen(serve, windowed):
    server = serve(windowed, "-c", 4096, "--parallel", 1, *EXACT)
    system = text(1, 200)
    cached = [complete(server, system + text(seed, 1600))[1] for seed in (2, 3)]
    assert cached == [0, 0]  # the first prompt's own windows had pushed the fork's out
    assert complete(server, system + text(4, 30))[1] == 192


def test_conversations_that_crowd_the_pools_get_the_replies_that_they_would_alone(serve, windowed):
    crowded = serve(windowed, "-c", 2048, "--parallel", 2, "--draft", 3, *EXACT)
    alone = serve(windowed, "-c", 2048, "--set", "model.prefix_cache=off", *EXACT)

    def converse(server, seed):
        chance, ids, turns = random.Random(seed), text(0, 150), []
        for _ in range(4):
            ids = ids[: len(ids) - chance.choice([0, 0, 10, 100])] + text(chance.random(), 130)
            turns.append(complete(server, ids, chance.choice([2, 90])))
        return turns

    with ThreadPoolExecutor(3) as pool:
        found = [turn for turns in pool.map(converse, [crowded] * 4, range(4)) for turn in turns]
    expected = [turn for seed in range(4) for turn in converse(alone, seed)]
    assert [scores for scores, _ in found] == [scores for scores, _ in expected]
    assert sum(cached > 0 for _, cached in found) >= len(found) // 2


def test_a_mapped_file_that_is_cut_short_is_an_error_that_names_it(serve, written_model, tmp_path):
    path = shutil.copy(written_model("mixtral")["gguf"], tmp_path / "mapped.gguf")
    server = serve(path, "--mmap-experts", "-c", 256)
    complete(server, text(1, 20))
    os.truncate(path, 100)
    status, reply = server.call("/v1/completions", {"prompt": text(2, 20), "max_tokens": 2})
    assert status >= 500 and "mapped.gguf" in reply["error"]["message"], reply
    assert server.process.poll() is None
