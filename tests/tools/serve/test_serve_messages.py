"""Anthropic's own client, which holds each reply to its types, against /v1/messages."""

import json

import agent_rig
import anthropic
import pytest
from agent_rig import ARGUMENTS, FUNCTION, GREETING, LAST, PATCH, SCHEMA, THOUGHT, post

MESSAGES = "/v1/messages"
TOOLS = [{"name": "weather", "description": "Looks up.", "input_schema": SCHEMA}]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    return agent_rig.start(serve_module, tmp_path_factory.mktemp("messages"))


@pytest.fixture(scope="module")
def client(server):
    return anthropic.Anthropic(
        base_url=server.url, api_key=agent_rig.KEY, max_retries=0, _strict_response_validation=True
    )


def user(content):
    return {"role": "user", "content": content}


def text(words, **more):
    return {"type": "text", "text": words} | more


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request, client):
    def ask(*messages, **more):
        more = {"model": "any", "max_tokens": 200, "messages": messages} | more
        if not request.param:
            return client.messages.create(**more)
        with client.messages.stream(**more) as stream:
            return stream.get_final_message()

    return ask


def test_the_client_chats(ask):
    reply = ask(user("#greet"), system="Be kind.", metadata={"user_id": "u"})
    assert [(block.type, block.text) for block in reply.content] == [("text", GREETING)]
    assert (reply.stop_reason, reply.stop_sequence, reply.model) == ("end_turn", None, "actor")


def test_each_ending_has_its_reason(ask):
    reply = ask(user("#greet"), stop_sequences=["never", "世界"])
    assert (reply.content[0].text, reply.stop_sequence) == ("Grüß dich, ", "世界")
    assert reply.stop_reason == "stop_sequence"
    reply = ask(user("#greet"), max_tokens=2)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", 2)


def test_thinking_is_a_block_of_its_own_and_keeps_to_its_budget(ask):
    thinking, answer = ask(user("#think")).content
    assert (thinking.thinking, answer.text) == (THOUGHT, "It is four.") and thinking.signature
    reply = ask(user("#greet"), thinking={"type": "enabled", "budget_tokens": 1})
    assert [block.type for block in reply.content] == ["thinking", "text"]
    assert (reply.content[0].thinking, reply.content[1].text) == ("Grüß", "It is four.")


def test_a_tool_call_makes_a_round_trip(ask):
    first = ask(user("#call"), tools=TOOLS)
    said, call = first.content
    assert (said.text, call.name, call.input) == ("Wait.", "weather", ARGUMENTS)
    assert first.stop_reason == "tool_use"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [text("#sun")]}
    turn = {"role": "assistant", "content": first.content}
    assert ask(user("#call"), turn, user([result]), tools=TOOLS).content[0].text.endswith("shine.")


def test_a_long_calls_input_comes_in_deltas(client):
    tools = [{"name": "files__patch", "input_schema": SCHEMA}]
    request = {"model": "", "max_tokens": 200, "messages": [user("#patch")], "tools": tools}
    events = list(client.messages.create(stream=True, **request))
    deltas = [event.delta.partial_json for event in events if event.type == "content_block_delta"]
    assert len(deltas) > 20 and json.loads("".join(deltas)) == {"input": PATCH}
    assert [event.type for event in events if event.type != "content_block_delta"] == [
        *("message_start", "content_block_start", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]


def agents_request(stamp):
    """As Claude Code's: blocks with cache_control, fields of its own, and a late system message."""
    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    turn = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "redacted_thinking", "data": "x"},
        text("Looking."),
        *({"type": "tool_use", "id": f"t{n}", "name": "weather", "input": {"n": n}} for n in "12"),
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "t1", "content": "Sun", "is_error": False},
        {"type": "tool_result", "tool_use_id": "t2"} | cached,
        text("Go on."),
    ]
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOLS[0]}},
    ]
    return {
        "system": [
            text(f"x-anthropic-billing-header: cch={stamp};"),
            text("A"),
            text("B", **cached),
        ],
        "messages": [
            user([text("One"), text("Two")]),
            {"role": "assistant", "content": turn},
            user(results),
            {"role": "system", "content": [text("Late"), *changes]},
            user(LAST),
        ],
        "tools": [{"name": "old"}, SEARCH],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "max_tokens": 32000,
    }


def test_an_agents_request_gives_the_prompt_of_the_same_chat(server):
    calls = [agent_rig.chat_call(f"t{n}", "weather", {"n": n}) for n in "12"]
    chat = [
        {"role": "system", "content": "A\nB"},
        user("One\nTwo"),
        {"role": "assistant", "content": "Looking.", "reasoning": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "t1", "content": "Sun"},
        {"role": "tool", "tool_call_id": "t2", "content": ""},
        user("Go on."),
        {"role": "system", "content": "Late"},
        user(LAST),
    ]
    tools = [{"type": "function", "function": FUNCTION}]
    count, cached = agent_rig.remember_chat(server, chat, tools=tools, reasoning_effort="high")
    usage = post(server, f"{MESSAGES}?beta=true", agents_request("1a2b"))[1]["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (count - cached, cached)
    counted = post(server, f"{MESSAGES}/count_tokens", agents_request("3c"))
    assert counted == (200, {"input_tokens": count})
    assert server.log().count("web_search_20250305") == 1 and "unknown" not in server.log()


def test_a_last_message_of_the_assistants_is_continued(ask, client):
    def count(*messages):
        return client.messages.count_tokens(model="", messages=messages).input_tokens

    start = {"role": "assistant", "content": "abc"}
    assert count(user("a"), start) == count(user("a")) + len(" abc")
    assert ask(user("#greet"), start).content[0].text == GREETING


def test_a_prompt_past_the_context_is_counted_and_refused_in_anthropics_words(ask, client):
    count = client.messages.count_tokens(model="", messages=[user("x" * 3000)]).input_tokens
    with pytest.raises(anthropic.BadRequestError, match=f"too long: {count} tokens > 2048 maximum"):
        ask(user("x" * 3000))


def test_the_client_lists_the_model_and_raises_its_own_errors(client):
    assert [(model.id, model.max_input_tokens) for model in client.models.list()] == [
        ("actor", 2048)
    ]
    with pytest.raises(anthropic.AuthenticationError) as raised:
        client.with_options(api_key="wrong").models.list()
    assert raised.value.body["type"] == "error"


@pytest.mark.parametrize(
    "change, words",
    [
        ({"messages": None}, "messages must"),
        ({"messages": [1]}, "messages[0].role"),
        ({"messages": [user(1)]}, "messages[0].content must"),
        ({"messages": [user([text("a"), {"type": "audio"}])]}, '[0].content[1] is of type "audio"'),
        ({"messages": [user([{"type": "tool_result"}])]}, "content[0].tool_use_id"),
        ({"system": 1}, "system must"),
        ({"system": [text(1)]}, "system[0] must"),
        ({"tools": [{}]}, "tools[0].name"),
        ({"tools": [SEARCH]}, "no tools of its own"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "g"}}, "not among"),
        ({"tool_choice": {"type": "any"}}, "there are no tools"),
        ({"thinking": {"type": "enabled", "budget_tokens": "a"}}, "thinking.budget_tokens must"),
        ({"mcp_servers": [{}]}, "mcp_servers is not supported"),
    ],
)
def test_a_bad_request_gets_400_that_names_the_cause(server, change, words):
    status, reply = post(server, MESSAGES, {"messages": [user("a")]} | change)
    assert (status, reply["type"], reply["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert words in reply["error"]["message"]
