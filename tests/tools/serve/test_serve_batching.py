"""Streams side by side, long prompts, and the prefix cache."""

import json
import random
from contextlib import ExitStack, closing

import pytest
from server_client import CHAT, TEXT, events, text_of, wait_for

ENDLESS = {"prompt": "a", "ignore_eos": True, "stream": True}
PAGE = 64
LEAST_CHUNK = 128


def words(seed, length):
    return "".join(random.Random(seed).choices("abcdefgh ", k=length))


def greedy(index):
    """Biases keep every other one to a few tokens, so that n-gram drafts are often right."""
    return {
        "prompt": words(index, 5 + 37 * index),
        "max_tokens": 70 + 5 * index,
        "temperature": 0,
        "logit_bias": {str(97 + token): 8 for token in range(3 * (index % 2))},
        "logprobs": 1,
        "cache_prompt": False,
    }


def answer(server, request, path=TEXT):
    status, reply = server.call(path, request)
    assert status == 200, reply
    return reply


@pytest.fixture(scope="module")
def alone(serve_module, dense, hybrid):
    servers = {model: serve_module(model, "--parallel", 1) for model in (dense, hybrid)}
    return {
        model: [answer(server, greedy(index))["choices"] for index in range(8)]
        for model, server in servers.items()
    }


@pytest.mark.parametrize(
    "kind, flags",
    [
        ("dense", "--draft off"),
        ("dense", "--draft 4"),
        ("dense", "--draft 3 --draft-model"),
        ("dense", "--draft 2 -c 512"),
        ("hybrid", "--draft 1"),
        ("hybrid", "--draft 8"),
        ("hybrid", "--draft auto --draft-source ngram"),
        ("hybrid", "--draft 3 --draft-source ngram -c 512"),
    ],
)
def test_greedy_replies_are_identical_alone_and_beside_seven(request, serve, alone, kind, flags):
    model = request.getfixturevalue(kind)
    server = serve(model, "--parallel", 8, *flags.split(), *[model] * flags.endswith("model"))
    # One request with eight prompts would be sure to overlap, but these are eight clients.
    with ExitStack() as stack:
        links = [stack.enter_context(closing(server.send(TEXT, greedy(i)))) for i in range(8)]
        beside = [json.load(link.getresponse())["choices"] for link in links]
    assert beside == alone[model]
    metrics = server.metrics()
    assert (metrics["drafted_tokens_total"] > 0) == ("off" not in flags)
    assert metrics["accepted_tokens_total"] > 0 or "off" in flags or kind == "hybrid"


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_reply_is_identical_while_seven_others_are_known_to_run(request, serve, alone, kind):
    model = request.getfixturevalue(kind)
    server = serve(model, "--parallel", 8, "--draft", 3, "--draft-source", "ngram", "-c", 65536)
    with server.open(TEXT, ENDLESS | {"n": 7}):
        wait_for(lambda: server.metrics()["streams_running"] == 7, "seven streams")
        reply = answer(server, greedy(3))
        assert server.metrics()["streams_running"] == 7
    assert reply["choices"] == alone[model][3]
    assert reply["timings"]["draft_n_accepted"] > 0


def test_the_prompts_of_one_request_share_a_step(serve, hybrid):
    server = serve(hybrid, "--parallel", 4)
    prompts = [words(index, 70 + 19 * index) for index in range(4)]
    request = greedy(0) | {"max_tokens": 3}
    apart = [answer(server, request | {"prompt": each})["choices"][0] for each in prompts]
    assert server.metrics()["batched_prompts_total"] == 0
    together = answer(server, request | {"prompt": prompts})["choices"]
    assert [each["logprobs"] for each in together] == [each["logprobs"] for each in apart]
    assert server.metrics()["batched_prompts_total"] == 4


def test_256_streams_run_at_once_and_change_no_reply(serve, alone, hybrid):
    server = serve(hybrid, "--parallel", 256, "-c", 65536)
    with ExitStack() as stack:
        for count in (64, 64, 64, 63):
            stack.enter_context(closing(server.send(TEXT, ENDLESS | {"n": count})))
        wait_for(lambda: server.metrics()["streams_running"] == 255, "255 streams")
        reply = answer(server, greedy(2) | {"max_tokens": 3})["choices"][0]["logprobs"]
        assert server.metrics()["streams_running"] == 255
    assert reply["token_logprobs"] == alone[hybrid][2][0]["logprobs"]["token_logprobs"][:3]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_hangs_up_frees_its_slot(serve, dense, streamed):
    server = serve(dense, "--parallel", 1, "-c", 131072)
    with closing(server.send(TEXT, ENDLESS | {"stream": streamed})):
        wait_for(lambda: server.metrics()["streams_running"] == 1, "the stream")
        with closing(server.send(TEXT, ENDLESS | {"stream": streamed})):
            wait_for(lambda: server.metrics()["streams_waiting"] == 1, "the second")
        wait_for(lambda: server.metrics()["streams_waiting"] == 0, "the second to leave")
    answer(server, {"prompt": "b", "max_tokens": 1})
    metrics = server.metrics()
    assert (metrics["hang_ups_total"], metrics["kv_cache_usage_ratio"]) == (2, 0)
    assert metrics["generated_tokens_total"] < 65536


def test_chunks_shrink_along_a_prompt_on_a_cpu_and_change_no_bit(serve, hybrid):
    request = greedy(0) | {"prompt": words(0, 2048), "max_tokens": 1}
    servers = [serve(hybrid, *flags) for flags in ((), ("--chunk", 512), ("--parallel", 1))]
    shrunk, fixed, whole = (answer(server, request)["choices"] for server in servers)
    assert shrunk == fixed == whole
    steps = [server.metrics()["steps_total"] for server in servers]
    assert steps[0] > 4 * steps[1] and steps[1:] == [4 * 4, 4], "four chunks, of four layers"


def test_metrics_tell_the_wait_for_a_slot_from_the_time_between_tokens(serve, dense):
    server = serve(dense, "--parallel", 1)
    answer(server, {"prompt": "a", "max_tokens": 300, "ignore_eos": True, "n": 2})
    metrics = server.metrics()
    assert (metrics["queue_seconds_count"], metrics["between_tokens_seconds_count"]) == (2, 2 * 299)
    assert metrics["queue_seconds_sum"] < metrics["first_token_seconds_sum"]
    # The second choice waits while the first generates.
    assert metrics["queue_seconds_sum"] > metrics["between_tokens_seconds_sum"] / 100
    assert 0 < metrics["between_tokens_seconds_sum"] < metrics["request_seconds_sum"]


def test_a_client_that_never_reads_holds_nobody_up(serve, dense):
    server = serve(dense, "--parallel", 2, "-c", 4096)
    request = ENDLESS | {"max_tokens": 3000, "logprobs": True, "top_logprobs": 64}
    del request["prompt"]
    with closing(server.send(CHAT, request | {"messages": [{"role": "user", "content": ""}]})):
        # Over 10 MB of events: more than the sockets' buffers hold.
        wait_for(lambda: server.metrics()["generated_tokens_total"] == 3000, "all its tokens")
        answer(server, {"prompt": "b", "max_tokens": 1})
        assert server.metrics()["requests_in_flight"] >= 1


def test_a_long_prompt_gets_keep_alives_and_other_requests_go_on(serve, dense):
    server = serve(dense, "-c", 262144, "--set", "server.keep_alive=1")
    with server.open(TEXT, ENDLESS | {"logit_bias": {"97": 100}}) as running:
        with server.open(TEXT, {"prompt": words(0, 250000), "stream": True}) as long:
            assert (long.status, long.readline()) == (200, b": keep-alive\n")
            wanted, read = server.metrics()["generated_tokens_total"] + 2, 0
            for chunk in events(running):
                if (read := read + len(text_of(chunk))) >= wanted:
                    break
            assert read >= wanted
            answer(server, {"prompt": "short", "max_tokens": 5})
            metrics = server.metrics()
            assert (metrics["streams_running"], metrics["prompt_tokens_total"]) == (2, 1 + 5)
        wait_for(lambda: server.metrics()["streams_running"] == 1, "the hang-up in mid-prompt")


class Conversation:
    def __init__(self, server, seed, system):
        self.server, self.seed = server, seed
        self.messages, self.known = [{"role": "system", "content": system}], 0

    def turn(self, length=150, **more):
        """Gives the tokens that were read again although an earlier prompt had them."""
        text = words(f"{self.seed} {len(self.messages)}", length)
        self.messages.append({"role": "user", "content": text})
        self.request = {"messages": list(self.messages), "max_tokens": 30, "temperature": 0} | more
        self.reply = answer(self.server, self.request, CHAT)
        self.messages.append(self.reply["choices"][0]["message"])
        usage = self.reply["usage"]
        self.cached = usage["prompt_tokens_details"]["cached_tokens"]
        again, self.known = self.known - self.cached, usage["prompt_tokens"]
        return again


@pytest.fixture(params=["dense", "hybrid --parallel 1", "hybrid --draft 2"])
def cached(request, serve):
    kind, *flags = request.param.split()
    return serve(request.getfixturevalue(kind), "-c", 8192, *flags)


def test_a_turn_costs_its_new_tokens_the_last_reply_and_at_most_a_chunk(cached):
    conversation = Conversation(cached, 0, words(0, 400))
    conversation.turn()
    assert conversation.cached == 0
    for length in (1, 150, 40, 333):
        assert conversation.turn(length) <= LEAST_CHUNK + 16
    bypassed = answer(cached, conversation.request | {"cache_prompt": False}, CHAT)
    assert bypassed["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert bypassed["choices"] == conversation.reply["choices"]


def test_a_snapshot_that_was_taken_among_drafts_has_the_same_bits(serve, hybrid):
    """Drafts of its own are all accepted, so the prompts' lengths put each row at a page's end."""
    found = []
    for flags in (("--draft", "off"), ("--draft", 3, "--draft-model", hybrid)):
        server = serve(hybrid, "--parallel", 2, *flags)
        found.append([])
        for length in range(20, 24):
            request = greedy(1) | {"prompt": words(length, length), "cache_prompt": True}
            request["logit_bias"] = {"97": 100, "98": 100}
            (reply,) = answer(server, request | {"max_tokens": 2 * PAGE})["choices"]
            more = {"prompt": request["prompt"] + reply["text"], "max_tokens": 3}
            again = answer(server, request | more)
            assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == 2 * PAGE
            found[-1] += [reply, *again["choices"]]
    assert found[0] == found[1] and server.metrics()["accepted_tokens_total"] > 0


def test_a_bypassing_request_leaves_nothing_in_the_cache(cached):
    conversation = Conversation(cached, 0, words(0, 400))
    conversation.turn(cache_prompt=False)
    conversation.turn()
    assert conversation.cached == 0


def test_interleaved_conversations_each_keep_their_prefix(cached):
    quiet, other, busy = (Conversation(cached, seed, words(seed, 400)) for seed in range(3))
    for conversation in (quiet, other, busy) * 2:
        assert conversation.turn() <= LEAST_CHUNK + 16
        answer(cached, {"prompt": "A title for this?", "max_tokens": 5})
    for conversation in [busy] * 12 + [quiet, other]:
        assert conversation.turn(70) <= LEAST_CHUNK + 16


@pytest.mark.parametrize("length", [450, 520])
def test_conversations_share_a_system_prompt(cached, length):
    conversations = [Conversation(cached, seed, words(0, length)) for seed in range(4)]
    for conversation in conversations:
        conversation.turn(300)
        bypassed = answer(cached, conversation.request | {"cache_prompt": False}, CHAT)
        assert bypassed["choices"] == conversation.reply["choices"]
    # A hybrid learns from the second where they part.
    assert all(conversation.cached > length - 2 * PAGE for conversation in conversations[2:])
    assert all(conversation.turn() <= LEAST_CHUNK + 16 for conversation in conversations[2:])
