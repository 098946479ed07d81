"""Drafts among several requests: what one may learn of another, and what it must not."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from models import drafters, trained
from server_client import TEXT

# So hot that the reply repeats nothing of its own.
NOISE = {
    "max_tokens": 100,
    "temperature": 20,
    "top_k": 0,
    "top_p": 1,
    "seed": 1,
    "ignore_eos": True,
}


def test_lookups_search_earlier_requests_of_the_same_key_and_salt_alone(serve, dense):
    server = serve(dense, "--draft", 8, "--api-key", "one,two")

    def ask(key="one", **fields):
        headers = {"Authorization": f"Bearer {key}"}
        status, reply = server.call(TEXT, NOISE | {"prompt": "a b c"} | fields, headers=headers)
        assert status == 200, reply
        return reply["choices"][0]["text"], reply["timings"]["draft_n_accepted"]

    text, accepted = ask(cache_prompt=False)
    assert accepted < 5
    for fields in ({}, {"key": "two"}, {"cache_salt": "x"}, {"cache_prompt": False}):
        assert ask(**fields) == (text, accepted), fields
    again = ask()
    assert again[0] == text and again[1] > 70


@pytest.mark.parametrize("source", ["mtp", "eagle3", "dflash"])
def test_a_stream_gets_the_same_drafts_alone_and_beside_others(
    serve, rhymer, written_model, tmp_path, source
):
    """Prompts come between the steps, so hidden states both stay in place and have to wait."""
    model, flags = rhymer, ("--draft", 3, "--parallel", 3, "--draft-vocabulary", 0)
    if source != "mtp":
        model = written_model("qwen35")["gguf"]
        flags += ("--draft-model", drafters.unpack(tmp_path)[source]["gguf"])
    server = serve(model, *flags)

    def ask(index):
        request = NOISE | {"prompt": trained.PROMPT * (1 + index), "max_tokens": 150 + 20 * index}
        status, reply = server.call(TEXT, request | {"seed": index, "cache_prompt": False})
        assert status == 200, reply
        return reply["choices"][0]["text"], reply["timings"]["draft_n_accepted"]

    alone = [ask(index) for index in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == alone
    assert sum(accepted for _, accepted in alone) > 20
