"""A request's sampling stands over the server's and the model's; and the choices of one request."""

import json

import pytest
from server_client import CHAT, TEXT, wait_for
from support import tiny


def reply(server, **parameters):
    request = {"prompt": "a", "max_tokens": 100, "seed": 1, "ignore_eos": True, "logprobs": 0}
    status, answer = server.call(TEXT, request | parameters)
    assert status == 200, answer
    return [choice["logprobs"]["tokens"] for choice in answer["choices"]]


@pytest.fixture(scope="module")
def babbler():
    return tiny.build("qwen3", num_hidden_layers=1)


@pytest.fixture(scope="module")
def plain(serve_module, babbler, tmp_path_factory):
    return serve_module(tiny.write_checkpoint(babbler, tmp_path_factory.mktemp("plain")))


@pytest.mark.parametrize("given", [{"temperature": 1.5}, {"top_p": 1}])
def test_a_temperature_or_top_p_gets_no_filter_that_nobody_asked_for(plain, given):
    assert reply(plain) == reply(plain, temperature=None, top_k=40, min_p=0.05)
    assert reply(plain, **given) == reply(plain, **given, top_k=0, min_p=0)
    assert reply(plain, **given) != reply(plain, **given, top_k=40, min_p=0.05)


def test_what_the_model_and_the_server_ask_for_stays(plain, serve, babbler, tmp_path):
    own = {"temperature": 0.5, "top_k": 7, "repetition_penalty": 1.2}
    folder = tiny.write_checkpoint(babbler, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps(own))
    server = serve(folder, "--min-p", 0.8)
    for given in ({}, {"temperature": 2}, {"top_k": 0, "repetition_penalty": 1}):
        assert reply(server, **given) == reply(plain, **(own | given), min_p=0.8)


def test_repeat_penalty_has_llama_cpps_window(plain):
    whole = reply(plain, repetition_penalty=9)
    assert whole != reply(plain, repeat_penalty=9, repeat_last_n=0) == reply(plain)
    assert whole == reply(plain, repeat_penalty=9, repeat_last_n=-1)
    windowed = reply(plain, repeat_penalty=9)
    assert whole != windowed == reply(plain, repetition_penalty=9, repeat_last_n=64)


def test_choices_beyond_the_slots_wait_and_get_their_own_replies(plain):
    expected = [reply(plain, seed=seed, max_tokens=5)[0] for seed in range(1, 10)]
    assert reply(plain, n=9, max_tokens=5) == expected
    assert reply(plain, n=9, max_tokens=0) == [[]] * 9
    with plain.open(TEXT, {"prompt": "a", "n": 64, "ignore_eos": True, "stream": True}):
        wait_for(lambda: plain.metrics()["streams_running"] == 4, "the slots to fill")
        assert plain.metrics()["streams_waiting"] > 50
    wait_for(lambda: plain.metrics()["streams_waiting"] == 0, "the choices to leave")


def test_biases_may_be_pairs_and_may_name_text(plain):
    by_id = reply(plain, logit_bias={"120": 50, "121": 50, "122": 50})
    assert {*by_id[0]} == {*"xyz"}
    assert reply(plain, logit_bias=[[120, 50], ["yz", 50]]) == by_id
    assert reply(plain, logit_bias={"xyz": 50}) == by_id
    assert {*reply(plain, logit_bias=[["xyz", 50], ["y", False]])[0]} == {*"xz"}


def test_n_probs_asks_for_log_probabilities(plain):
    def scores(path, **more):
        return plain.call(path, {"max_tokens": 3, "seed": 1} | more)[1]["choices"][0]["logprobs"]

    assert scores(TEXT, prompt="a", n_probs=0) is None
    assert scores(TEXT, prompt="a", n_probs=4) == scores(TEXT, prompt="a", logprobs=4)
    chat = {"messages": [{"role": "user", "content": "a"}]}
    assert scores(CHAT, **chat, n_probs=4) == scores(CHAT, **chat, logprobs=True, top_logprobs=4)
