"""What agents do to a server: a hybrid reuses as much of their prompts as a dense model does."""

import random

import pytest
from server_client import CHAT, TEXT
from support import tiny

POINTS = 0.05
# As Qwen's does, it keeps reasoning only since the user last spoke.
TEMPLATE = """
{%- set state = namespace(last_user=0) %}
{%- for message in messages %}
    {%- if message.role == 'user' %}{% set state.last_user = loop.index0 %}{% endif %}
{%- endfor %}
{%- for message in messages %}
    {%- if message.role == 'tool' %}
        {{- '<|im_start|>user\\n<tool_response>\\n' + message.content + '\\n</tool_response>' }}
    {%- else %}
        {{- '<|im_start|>' + message.role + '\\n' }}
        {%- if message.reasoning_content and loop.index0 > state.last_user %}
            {{- '<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' }}
        {%- endif %}
        {{- message.content }}
    {%- endif %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' }}
"""


def words(seed, length):
    return "".join(random.Random(seed).choices("abcdefgh ", k=length))


def message(role, seed, length, **more):
    return {"role": role, "content": words(f"{role} {seed}", length), **more}


@pytest.fixture(scope="module")
def servers(serve_module, tmp_path_factory):
    """Of a dense model, of a hybrid, and of that with room for only a few snapshots."""
    folder = tmp_path_factory.mktemp("agents")
    (folder / "template.jinja").write_text(TEMPLATE)
    flags = ("-c", 32768, "--chat-template-file", folder / "template.jinja")
    small = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    dense = tiny.write_gguf(tiny.build("qwen3", **small), folder / "dense.gguf")
    state = {"linear_key_head_dim": 64, "linear_value_head_dim": 64}  # nine fit in a MiB
    hybrid = tiny.build("qwen35", full_attention_interval=2, **small, **state)
    hybrid = tiny.write_gguf(hybrid, folder / "hybrid.gguf")
    return {
        "dense": serve_module(dense, *flags),
        "hybrid": serve_module(hybrid, *flags),
        "cramped": serve_module(hybrid, *flags, "--set", "model.snapshot_memory=1M"),
    }


def ask(server, body, path=CHAT):
    status, reply = server.call(path, {"max_tokens": 1, "temperature": 0} | body)
    assert status == 200, reply
    return reply


def reuse(reply):
    return (
        reply["usage"]["prompt_tokens_details"]["cached_tokens"] / reply["usage"]["prompt_tokens"]
    )


def checked_reuse(server, body, path=CHAT):
    """A state from any other place than its snapshot's would give other log-probabilities."""
    body = body | ({"logprobs": True} if path == CHAT else {"logprobs": 0})
    replies = [ask(server, body | {"cache_prompt": cached}, path) for cached in (True, False)]
    scores = [reply["choices"][0]["logprobs"] for reply in replies]
    cached, fresh = (
        score["content"][0]["logprob"] if path == CHAT else score["token_logprobs"][0]
        for score in scores
    )
    assert cached == pytest.approx(fresh, abs=2e-3)
    return reuse(replies[0])


def tool_calls(server):
    """More of them than the cramped pool has snapshots, and then the user speaks again."""
    messages = [message("system", "tools", 700), message("user", "hello", 80)]
    ask(server, {"messages": messages})
    messages += [message("assistant", "hello", 50), message("user", "task", 300)]
    shares = []
    for call in range(20):
        shares.append(reuse(ask(server, {"messages": messages})))
        messages.append(message("assistant", call, 5, reasoning_content=words(call, 90)))
        messages.append(message("tool", call, 5))
    messages.append(message("user", "more", 30))
    return [*shares[1:], checked_reuse(server, {"messages": messages})]


def conversations_in_turn(server):
    conversations = [[message("system", index, 330)] for index in range(32)]
    means = []
    for turn in range(3):
        shares = []
        for index, messages in enumerate(conversations):
            messages.append(message("user", f"{index} {turn}", 50))
            shares.append(reuse(ask(server, {"messages": messages})))
            messages.append(message("assistant", f"{index} {turn}", 20))
            ask(server, {"messages": [message("user", f"title {index} {turn}", 70)]})
        means.append(sum(shares) / len(shares))
    return means[1:]


def edited_messages(server):
    roles = ["system", *["user", "assistant"] * 5, "user"]
    messages = [message(role, f"edit {i}", 90 + 23 * i) for i, role in enumerate(roles)]
    ask(server, {"messages": messages})
    shares = []
    for index in (9, 7):
        edited = [*messages[:index], message("user", "other", 60), *messages[index + 1 :]]
        shares.append(checked_reuse(server, {"messages": edited}))
    return shares


def a_long_reply(server):
    body = {"prompt": words("reply", 100), "max_tokens": 500, "logit_bias": {"97": 100}}
    reply = ask(server, body, TEXT)["choices"][0]["text"]
    return [checked_reuse(server, {"prompt": body["prompt"] + reply + "b"}, TEXT)]


@pytest.mark.parametrize(
    "agent, server",
    [
        (tool_calls, "cramped"),
        (conversations_in_turn, "hybrid"),
        (edited_messages, "hybrid"),
        (a_long_reply, "cramped"),
    ],
)
def test_a_hybrid_reuses_what_a_dense_model_does(servers, agent, server):
    dense = agent(servers["dense"])
    assert min(dense) > 0.2
    assert agent(servers[server]) == pytest.approx(dense, abs=POINTS)


def test_a_reply_is_reused_to_its_last_page_however_far_the_drafter_lags(servers):
    """Lookups draft these replies, so the MTP block catches up at another place in each."""
    for length in range(100, 164):
        prompt = words(f"lag {length}", length)
        body = {"prompt": prompt, "max_tokens": 420 - length, "logit_bias": {"97": 100}}
        reply = ask(servers["hybrid"], body, TEXT)["choices"][0]["text"]
        usage = ask(servers["hybrid"], {"prompt": prompt + reply + "b"}, TEXT)["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == 384, length
