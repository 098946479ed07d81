"""On a GPU, a step's tokens are handed over while the next runs. No client can tell."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from server_client import CHAT, TEXT, events, text_of, wait_for
from support import tiny

SIZES = ("--parallel", 4, "-c", 32768, "--chunk", 256)
COMMON = {"max_tokens": 20, "seed": 1, "stream": True, "cache_prompt": False, "top_k": 20}
LETTERS = {"logit_bias": {str(token): 9 for token in b"abc"}}
REQUESTS = [
    {"prompt": "a", "logprobs": 2},
    {"prompt": "one token", "max_tokens": 1},
    {"prompt": "no token", "max_tokens": 0, "echo": True, "logprobs": 1},
    {"prompt": "a stop", "stop": ["cab", "bba"], "max_tokens": 200} | LETTERS,
    {"prompt": "more choices than slots", "n": 6},
    {"prompt": "slices, " * 45, "logprobs": 0} | LETTERS,
    {"prompt": "a piece, " * 12},
    {"prompt": "another piece, " * 7},
    {"prompt": "masks", "regex": "[xyz]{12}é", "logprobs": 0},
    {"messages": [{"role": "user", "content": "a chat"}], "logprobs": True},
]


def reply(server, request):
    """Each choice's text, log-probabilities and end, however they were cut into chunks."""
    choices = {}
    with server.open(CHAT if "messages" in request else TEXT, COMMON | request) as response:
        *chunks, last = events(response)
    assert last == "[DONE]"
    for choice in (each for chunk in chunks for each in chunk["choices"]):
        text, scores, _ = choices.get(choice["index"], ("", [], None))
        told = choice.get("logprobs") or {}
        scores += told.get("token_logprobs") or told.get("content") or []
        text += text_of({"choices": [choice]})
        choices[choice["index"]] = (text, scores, choice["finish_reason"])
    return choices


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return tiny.write_gguf(tiny.smallest("qwen35"), tmp_path_factory.mktemp("small") / "small.gguf")


@pytest.fixture(scope="module")
def gpu(serve_module, build, hybrid):
    return serve_module(hybrid, *SIZES, "--plugin", build / "tests/lib/behind.so", "--draft", 2)


def test_replies_side_by_side_are_those_of_a_cpu_alone(gpu, serve, hybrid):
    cpu = serve(hybrid, *SIZES, "--plugin", "cpu-generic", "--draft", "off")
    expected = [reply(cpu, request) for request in REQUESTS]
    assert expected[3][0][2] == "stop" and expected[8][0][0].endswith("é")
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        assert list(pool.map(lambda request: reply(gpu, request), REQUESTS)) == expected


def test_a_failure_and_a_hang_up_end_only_their_own_requests(gpu):
    alone = reply(gpu, REQUESTS[0])
    hang_ups = gpu.metrics()["hang_ups_total"]
    # After "x" no text matches, which only a search through 2^40 states could show.
    hard = "aaa(?=c|x[ab]*a[ab]{40}$)(c|x[ab]*b[ab]{40})"
    with closing(gpu.send(TEXT, {"prompt": "a", "ignore_eos": True, "stream": True})):
        wait_for(lambda: gpu.metrics()["streams_running"] == 1, "the stream")
        status, told = gpu.call(TEXT, {"prompt": "a", "regex": hard, "n": 2})
        assert status == 400 and "too ambiguous" in told["error"]["message"]
        assert reply(gpu, REQUESTS[0]) == alone
    wait_for(lambda: gpu.metrics()["streams_running"] == 0, "its end")
    metrics = gpu.metrics()
    assert (metrics["hang_ups_total"], metrics["kv_cache_usage_ratio"]) == (hang_ups + 1, 0)
