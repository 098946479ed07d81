"""The fields and routes that vLLM and llama.cpp add to OpenAI's, and several keys."""

import json
import subprocess
from contextlib import closing

import agent_rig
import pytest
from agent_rig import GREETING, OTHER_KEY, PATCH, THOUGHT, post
from server_client import CHAT, TEXT, events, text_of
from support import tiny
from support.tiny.vocabulary import END_OF_TURN

AUTHORIZED = {"X-Api-Key": agent_rig.KEY}


@pytest.fixture(scope="module")
def actor(serve_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    return agent_rig.start(serve_module, folder, "--draft", 3, "--draft-source", "ngram")


@pytest.fixture(scope="module")
def server(serve_module, dense):
    return serve_module(dense, "-c", 512, "--temp", 0)


def user(content):
    return {"role": "user", "content": content}


def chat(server, cue, **more):
    status, reply = post(server, CHAT, {"messages": [user(cue)]} | more)
    assert status == 200, reply
    return reply["choices"][0]["message"] | reply["choices"][0] | reply["usage"]


def deltas(server, cue, **more):
    request = {"messages": [user(cue)], "stream": True} | more
    with server.open(CHAT, request, headers=AUTHORIZED) as response:
        return [chunk["choices"][0]["delta"] for chunk in list(events(response))[:-1]]


def test_an_unknown_field_is_ignored_and_logged_once_by_name(actor):
    for _ in range(2):
        more = {"num_ctx": 1, "temprature": 9, "a\nb": 1, "user": "u"}
        assert chat(actor, "#greet", **more)["content"] == GREETING
    assert [line for line in actor.log().splitlines() if "unknown" in line] == [
        'The unknown field "num_ctx" is ignored.',
        'The unknown field "temprature" is ignored. Was temperature meant?',
        'The unknown field "a?b" is ignored.',
    ]


def test_a_long_calls_arguments_come_in_deltas(actor):
    tools = [{"type": "function", "function": {"name": "files__patch"}}]
    first, *rest = [d["tool_calls"][0] for d in deltas(actor, "#patch", tools=tools)[1:-1]]
    assert (first["index"], first["function"]) == (0, {"name": "files__patch", "arguments": ""})
    arguments = "".join(call["function"]["arguments"] for call in rest)
    assert len(rest) > 10 and json.loads(arguments) == {"input": PATCH}
    assert chat(actor, "#patch", tools=tools)["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize("budget", [0, 2, 5])
def test_a_thinking_budget_ends_the_reasoning(actor, budget):
    reply = chat(actor, "#think", thinking_budget_tokens=budget)
    thought = THOUGHT[: 7 * budget].strip() if budget < 5 else THOUGHT
    assert (reply.get("reasoning_content", ""), reply["content"]) == (thought, "It is four.")


def test_the_reasoning_flags_set_the_defaults(serve, program, tmp_path):
    flags = ["--reasoning", "on", "--reasoning-budget", 1, "--reasoning-budget-message", " Stop."]
    server = agent_rig.start(serve, tmp_path, *flags, "--reasoning-format", "deepseek-legacy")
    reply, tagged = chat(server, "#greet"), "<think>\nGrüß  Stop.\n</think>\n\nIt is four."
    assert (reply["reasoning_content"], reply["content"]) == ("Grüß  Stop.", tagged)
    inline = deltas(server, "#greet", reasoning_format="none")
    assert "".join(delta.get("content", "") for delta in inline) == tagged
    assert not any("reasoning_content" in delta for delta in inline)
    assert chat(server, "#greet", reasoning_effort="none")["content"] == GREETING
    command = [program, "run", "-m", tmp_path / "scripted", "-p", "#greet", "--temp", 0, "--json"]
    ran = json.loads(subprocess.check_output([*map(str, command + flags), "-t", "1"]))
    assert (ran["reasoning"], ran["text"]) == ("Grüß  Stop.", "It is four.")


def test_a_last_message_of_the_assistants_is_continued_unless_the_request_declines(server):
    def prompt(**more):
        request = {"messages": [user("a"), {"role": "assistant", "content": "b"}]} | more
        text = post(server, "/apply-template", request)[1]["prompt"]
        count = post(server, "/tokenize", {"content": text})[1]["count"]
        assert post(server, f"{CHAT}/input_tokens", request)[1] == {"input_tokens": count}
        assert chat(server, "", max_tokens=0, **request)["prompt_tokens"] == count
        return text

    start = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
    assert prompt() == prompt(continue_final_message=True) == f"{start}b"
    new_turn = f"{start}b<|im_end|>\n<|im_start|>assistant\n"
    assert prompt(continue_final_message=False) == prompt(add_generation_prompt=True) == new_turn
    tokens = post(server, "/tokenize", {"messages": [user("a")]})[1]["tokens"]
    assert post(server, "/detokenize", {"tokens": tokens})[1]["content"] == start


def test_min_tokens_holds_back_end_tokens_and_stop_strings(server):
    def reply(**more):
        biases = {END_OF_TURN: 100, 97: 80, 98: 60}
        whole = server.call(TEXT, {"prompt": "x", "logit_bias": biases} | more)[1]
        return text_of(whole), whole["choices"][0]["finish_reason"]

    assert reply() == ("", "stop")
    assert reply(min_tokens=3) == reply(min_tokens=3, stop="a") == ("aaa", "stop")
    assert reply(min_tokens=2, stop_token_ids=[97]) == ("bb", "stop")
    assert reply(min_tokens=9, max_tokens=2) == ("aa", "length")


def test_a_stop_token_ends_the_reply_and_is_not_in_it(server):
    request = {"prompt": "x", "logit_bias": {97: 100}, "ignore_eos": True, "logprobs": 0}
    reply = server.call(TEXT, request | {"stop_token_ids": [97]})[1]["choices"][0]
    assert (reply["text"], reply["finish_reason"], reply["logprobs"]["tokens"]) == ("", "stop", [])
    assert server.call(TEXT, request | {"stop_token_ids": [9999]})[0] == 400


def test_text_goes_to_ids_and_back(server):
    text = "é<|im_end|>\0 🔥"
    ids = [*"é".encode(), END_OF_TURN, *"\0 🔥".encode()]
    for key in ("content", "prompt"):
        reply = server.call("/tokenize", {key: text})[1]
        assert reply == {"tokens": ids, "count": len(ids), "max_model_len": 512}
        assert server.call("/detokenize", {"tokens": ids})[1][key] == text
    literal = server.call("/tokenize", {"content": text, "parse_special": False})[1]
    assert literal["tokens"] == list(text.encode())
    pieces = server.call("/tokenize", {"content": "aé", "with_pieces": True})[1]["tokens"]
    assert [token["piece"] for token in pieces] == ["a", [0xC3], [0xA9]]
    assert server.call("/detokenize", {"tokens": [97, 0xC3]})[1]["content"] == "a\ufffd"
    assert server.call("/tokenize", {"content": ""})[1]["tokens"] == []
    for path, body in [("/tokenize", {}), ("/detokenize", {}), ("/detokenize", {"tokens": [-1]})]:
        assert server.call(path, body)[0] == 400


def test_several_keys_come_from_flags_or_from_a_file(serve, dense, tmp_path):
    (tmp_path / "keys").write_bytes("# Team\r\na\r\n\r\n b \r\nc\r\n".encode("utf-16"))
    for flags in (["--api-key", "a, b", "--api-key", "c"], ["--api-key-file", tmp_path / "keys"]):
        server = serve(dense, *flags)
        statuses = [post(server, "/v1/models", None, key)[0] for key in ("a", "b", "c", "# Team")]
        assert statuses == [200, 200, 200, 401]


def test_the_prefix_cache_is_divided_by_key_and_by_salt(actor):
    def cached(key=agent_rig.KEY, **more):
        reply = post(actor, TEXT, {"prompt": "s" * 130, "max_tokens": 1} | more, key)[1]
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    callers = [{}, {"key": OTHER_KEY}, {"cache_salt": "a"}, {"key": OTHER_KEY, "cache_salt": "a"}]
    assert [cached(**caller) for caller in callers * 2] == [0] * 4 + [128] * 4


@pytest.mark.parametrize("flags", [[], ["--draft", 2]])
def test_echo_gives_a_prompt_the_scores_that_its_tokens_had_as_a_reply(serve, hybrid, flags):
    # On the reference, a prompt's rows and a reply's are the same bits.
    server = serve(hybrid, "--plugin", "cpu-generic", "-c", 256, *flags)
    biases = {token: -100 for token in range(128, 288)}
    request = {"prompt": "a", "max_tokens": 70, "temperature": 9, "seed": 1, "logit_bias": biases}
    text = "a" + text_of(server.call(TEXT, request)[1])

    def scores(prompt, **more):
        choice = server.call(TEXT, {"prompt": prompt, "logprobs": 2} | more)[1]["choices"][0]
        return choice["logprobs"] | {"text": choice["text"]}

    echoed = scores(text, echo=True, max_tokens=0)
    assert (echoed["text"], len(echoed["tokens"]), echoed["token_logprobs"][0]) == (text, 71, None)
    assert scores(list(text.encode()), echo=True, max_tokens=0) == echoed
    for at in (1, 31, 32, 33, 70):
        alone = scores(text[:at], max_tokens=1, logprobs=64, ignore_eos=True)["top_logprobs"][0]
        assert echoed["top_logprobs"][at] == dict(list(alone.items())[:2])
        own = echoed["token_logprobs"][at]
        assert own == alone.get(echoed["tokens"][at], min(own, *alone.values()))
    more = {"max_tokens": 3, "temperature": 0, "logit_bias": biases}
    both, reply = scores(text, echo=True, **more), scores(text, **more)
    assert both["token_logprobs"] == echoed["token_logprobs"] + reply["token_logprobs"]
    with server.open(TEXT, {"prompt": text, "echo": True, "stream": True} | more) as response:
        assert "".join(map(text_of, events(response))) == both["text"] == text + reply["text"]


def test_a_suffix_makes_the_models_prompt_for_filling_in(serve, server, tmp_path):
    model = tiny.build("qwen3")
    added = model.tokenizer["added_tokens"]
    first = added[-1]["id"] + 1
    for number, part in enumerate(["prefix", "suffix", "middle", "pad"], first):
        added.append(added[0] | {"id": number, "content": f"<|fim_{part}|>", "special": False})
    coder = serve(tiny.write_checkpoint(model, tmp_path / "coder"), "--temp", 0)
    before, after = "a<|fim_middle|>", "b<|im_end|>"
    ids = [first, *before.encode(), first + 1, *after.encode(), first + 2]
    more = {"max_tokens": 3, "logprobs": 1}
    filled = coder.call(TEXT, {"prompt": before, "suffix": after} | more)[1]
    assert filled["choices"] == coder.call(TEXT, {"prompt": ids} | more)[1]["choices"]
    ended = coder.call(TEXT, {"prompt": "a", "suffix": "", "logit_bias": {first + 3: 100}} | more)[
        1
    ]
    assert (text_of(ended), ended["usage"]["total_tokens"]) == ("", 5)
    assert server.call(TEXT, {"prompt": "a", "suffix": ""} | more)[1]["usage"]["prompt_tokens"] == 1
    status, refusal = server.call(TEXT, {"prompt": "a", "suffix": "b"})
    assert status == 400 and "fill-in-the-middle" in refusal["error"]["message"]


def test_a_stream_that_waits_and_then_fails_is_told_so_in_its_apis_own_events(serve, dense):
    server = serve(
        dense, "-np", 1, "--set", "server.keep_alive=1", "--set", "server.drain=0", "-c", 131072
    )
    request = {"stream": True, "ignore_eos": True}
    with (
        server.open(TEXT, request | {"prompt": "a"}),
        closing(server.send("/v1/messages", request | {"messages": [user("a")]})) as messages,
        closing(server.send("/v1/responses", request | {"input": "a"})) as responses,
    ):
        answers = [link.getresponse() for link in (messages, responses)]
        server.process.terminate()
        anthropics, openais = (list(events(answer)) for answer in answers)
    assert server.process.wait(60) == 0
    assert [event["type"] for event in anthropics[:2]] == ["message_start", "ping"]
    assert (anthropics[-1]["type"], anthropics[-1]["error"]["type"]) == (
        "error",
        "overloaded_error",
    )
    assert [event["type"] for event in openais[1:3]] == ["response.in_progress"] * 2
    assert openais[-1]["type"] == "response.failed"
    assert "shut down" in openais[-1]["response"]["error"]["message"]
