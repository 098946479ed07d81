"""OpenAI's own client, which holds each reply to its types, against /v1/responses."""

import json

import agent_rig
import openai
import pytest
from agent_rig import ARGUMENTS, FUNCTION, GREETING, LAST, PATCH, THOUGHT, post

RESPONSES = "/v1/responses"
TOOLS = [{"type": "function", "strict": False} | FUNCTION]
GRAMMAR = {
    "type": "grammar",
    "syntax": "lark",
    "definition": 'start: "*** Begin\\n" ("+" /.*/ "\\n")+',
}
CUSTOM = {"type": "custom", "name": "patch", "format": GRAMMAR}
FILES = {"type": "namespace", "name": "files", "description": "", "tools": [CUSTOM]}


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("responses")
    return agent_rig.start(serve_module, folder, "--set", "server.store=64K")


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=agent_rig.KEY,
        max_retries=0,
        _strict_response_validation=True,
    )


def stream_of(client, given, **more):
    """The events, whose deltas must add up to each item of the last."""
    with client.responses.stream(model="any", input=given, **more) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type for event in events[:2]] == ["response.created", "response.in_progress"]
    for index, item in enumerate(events[-1].response.output):
        own = [event for event in events if getattr(event, "output_index", None) == index]
        assert (own[0].type, own[0].item.id) == ("response.output_item.added", item.id)
        assert (own[-1].type, own[-1].item.id) == ("response.output_item.done", item.id)
        whole = item.content[0].text if hasattr(item, "content") else getattr(item, "input", None)
        deltas = "".join(event.delta for event in own if event.type.endswith(".delta"))
        assert deltas == (item.arguments if whole is None else whole)
    return events


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request, client):
    if request.param:
        return lambda given, **more: stream_of(client, given, **more)[-1].response
    return lambda given, **more: client.responses.create(model="any", input=given, **more)


def user(content):
    return {"role": "user", "content": content}


def test_the_client_gets_text_and_its_request_back(ask):
    reply = ask("#greet", instructions="Be kind.", metadata={"a": "b"}, top_p=0.9)
    assert (reply.output_text, reply.status, reply.model) == (GREETING, "completed", "actor")
    assert (reply.instructions, reply.metadata, reply.top_p) == ("Be kind.", {"a": "b"}, 0.9)
    assert reply.usage.total_tokens == reply.usage.input_tokens + reply.usage.output_tokens


def test_a_reply_that_is_cut_is_incomplete(ask):
    reply = ask("#greet", max_output_tokens=2)
    assert (reply.status, reply.output[0].status) == ("incomplete", "incomplete")
    assert (reply.incomplete_details.reason, reply.usage.output_tokens) == ("max_output_tokens", 2)


def test_reasoning_is_an_item_of_its_own(ask):
    reply = ask("#think", include=["reasoning.encrypted_content", "message.output_text.logprobs"])
    assert [item.type for item in reply.output] == ["reasoning", "message"]
    assert (reply.output[0].content[0].text, reply.output_text) == (THOUGHT, "It is four.")
    # The thought's five pieces, and the tag that ends it.
    assert reply.usage.output_tokens_details.reasoning_tokens == 6
    assert "".join(each.token for each in reply.output[1].content[0].logprobs).endswith("is four.")


def test_a_tool_call_makes_a_round_trip_with_or_without_the_store(ask):
    first = ask("#call", tools=TOOLS)
    said, call = first.output
    assert (first.output_text, call.name) == ("Wait.", "weather")
    assert json.loads(call.arguments) == ARGUMENTS
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "#sun"}
    references = [{"type": "item_reference", "id": said.id}, {"id": call.id}]
    replies = [
        ask([user("#call"), *first.output, result], tools=TOOLS),
        ask([user("#call"), *references, result], tools=TOOLS),
        ask([result], tools=TOOLS, previous_response_id=first.id),
    ]
    assert {reply.output_text for reply in replies} == {"The sun will shine."}
    assert len({reply.usage.input_tokens for reply in replies}) == 1


def test_a_custom_tool_in_a_namespace_gets_its_text_in_deltas(ask, client):
    (call,) = ask("#patch", tools=[FILES]).output
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "files", "patch")
    assert call.input == PATCH
    kinds = [event.type for event in stream_of(client, "#patch", tools=[FILES])]
    assert kinds.count("response.custom_tool_call_input.delta") > 20


def test_a_custom_tools_input_is_held_to_its_grammar(ask):
    """The model would write PATCH."""
    tool = CUSTOM | {"name": "files__patch"}
    pattern = {"type": "grammar", "syntax": "regex", "definition": r"\*+ Beg(un|an)"}
    for form, inputs in ((pattern, ["*** Begun", "*** Began"]), ({"type": "text"}, [PATCH])):
        (call,) = ask("#patch", tools=[tool | {"format": form}], parallel_tool_calls=False).output
        assert call.status == "completed" and call.input in inputs


def test_a_custom_call_that_is_cut_has_its_input_so_far(client):
    for limit in range(24, 32):
        call = stream_of(client, "#patch", tools=[FILES], max_output_tokens=limit)[-1]
        call = call.response.output[0]
        assert call.status == "incomplete" and call.input.startswith("*** Begin\n")
        assert PATCH.startswith(call.input.removesuffix("\ufffd"))


def test_a_streamed_call_that_is_cut_is_incomplete(client):
    tools = [{"type": "function", "name": "files__patch"}]
    call, text = stream_of(client, "#patch", tools=tools, max_output_tokens=30)[-1].response.output
    assert call.status == "incomplete" and call.arguments in text.content[0].text


def test_an_agents_request_gives_the_prompt_of_the_same_chat(server):
    """As Codex's: every kind of item, a hosted tool, and fields of its own."""

    def message(role, kind, *texts):
        return {
            "type": "message",
            "role": role,
            "content": [{"type": kind, "text": t} for t in texts],
        }

    usual = {"type": "namespace", "name": "functions", "tools": TOOLS}
    thought = [{"type": "reasoning_text", "text": "Hm."}]
    request = {
        "instructions": "A",
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": [usual]},
            message("developer", "input_text", "B"),
            message("user", "input_text", "One", "Two"),
            {"type": "reasoning", "summary": [], "content": thought, "encrypted_content": None},
            message("assistant", "output_text", "Looking."),
            {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"n":1}'},
            {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "+a"},
            {"type": "function_call_output", "call_id": "c1", "output": "Sun"},
            {"type": "custom_tool_call_output", "call_id": "c2", "output": "Done"},
            message("user", "input_text", LAST),
        ],
        "tools": [{"type": "web_search", "external_web_access": False}],
        "tool_choice": "auto",
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"verbosity": "low"},
        "store": False,
        "prompt_cache_key": "k",
        "client_metadata": {},
    }
    calls = [("c1", "weather", {"n": 1}), ("c2", "patch", {"input": "+a"})]
    turn = {"content": "Looking.", "tool_calls": [agent_rig.chat_call(*call) for call in calls]}
    chat = [
        {"role": "system", "content": "A"},
        {"role": "developer", "content": "B"},
        user("One\nTwo"),
        {"role": "assistant", "reasoning_content": "Hm."} | turn,
        {"role": "tool", "tool_call_id": "c1", "content": "Sun"},
        {"role": "tool", "tool_call_id": "c2", "content": "Done"},
        user(LAST),
    ]
    tools = [{"type": "function", "function": FUNCTION}]
    expected = agent_rig.remember_chat(server, chat, tools=tools, reasoning_effort="low")
    usage = post(server, RESPONSES, request)[1]["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == expected
    assert post(server, f"{RESPONSES}/input_tokens", request)[1]["input_tokens"] == expected[0]
    assert server.log().count("web_search") == 1 and "unknown" not in server.log()


def test_a_stored_response_is_its_keys_alone_until_it_is_deleted(client):
    def is_known(client, response):
        told = []
        for attempt in (
            lambda: client.responses.retrieve(response.id),
            lambda: client.responses.create(model="", previous_response_id=response.id, input="a"),
            lambda: client.responses.create(model="", input=[{"id": response.output[0].id}]),
        ):
            try:
                told.append(bool(attempt()))
            except (openai.NotFoundError, openai.BadRequestError) as error:
                told.append("not found" not in error.message)
        assert len(set(told)) == 1
        return told[0]

    stored = client.responses.create(model="", input="#greet")
    assert client.responses.retrieve(stored.id) == stored and is_known(client, stored)
    assert not is_known(client.with_options(api_key=agent_rig.OTHER_KEY), stored)
    client.responses.delete(stored.id)
    assert not is_known(client, stored)
    assert not is_known(client, client.responses.create(model="", input="#greet", store=False))


def test_the_store_drops_what_was_used_longest_ago(server):
    def create(size):
        return post(server, RESPONSES, {"input": "a", "metadata": {"m": "x" * size}})[1]

    def status(response):
        return post(server, f"{RESPONSES}/{response['id']}", None)[0]

    first, second = create(25000), create(25000)
    assert status(first) == 200
    third, huge = create(25000), create(70000)
    assert [status(each) for each in (first, second, third, huge)] == [200, 404, 200, 404]
    assert (third["store"], huge["store"]) == (True, False)


def test_a_response_that_says_it_is_not_stored_leaves_nothing(server):
    thought = {"type": "reasoning", "encrypted_content": "x" * 70000}
    reply = post(server, RESPONSES, {"input": [thought, user("#greet")]})[1]
    assert reply["store"] is False
    assert post(server, f"{RESPONSES}/{reply['id']}", None)[0] == 404
    assert post(server, RESPONSES, {"input": [{"id": reply["output"][0]["id"]}]})[0] == 400


def test_a_conversation_that_outlived_its_response_can_be_deleted(server, client):
    first = client.responses.create(model="", input="#greet", metadata={"m": "x" * 40000})
    client.responses.create(model="", input="#greet", metadata={"m": "x" * 40000})
    follow = {"input": "#greet", "previous_response_id": first.id, "store": False}
    assert post(server, f"{RESPONSES}/{first.id}", None)[0] == 404
    assert post(server, RESPONSES, follow)[0] == 200
    client.responses.delete(first.id)
    assert post(server, RESPONSES, follow)[0] == 400
    assert post(server, RESPONSES, {"input": [{"id": first.output[0].id}]})[0] == 400


@pytest.mark.unsanitized("it parses 16 MiB")
def test_references_cannot_make_a_small_request_a_huge_one(server):
    item = post(server, RESPONSES, {"input": "#greet"})[1]["output"][0]
    status, reply = post(server, RESPONSES, {"input": [{"id": item["id"]}] * 40000})
    assert status == 400 and "server.max_body" in reply["error"]["message"]


@pytest.mark.parametrize(
    "change, words",
    [
        ({"input": None}, "input must"),
        ({"input": 1}, "input must"),
        ({"input": [user("a"), 1]}, "input[1].role"),
        ({"input": [user([{"type": "input_file"}])]}, 'input[0].content[0] is of type "input_fi'),
        ({"input": [{"type": "function_call"}]}, "input[0] must have a call_id"),
        ({"input": [{"type": "computer_call"}]}, "computer_call"),
        ({"instructions": 1}, "instructions must"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "web_search"}]}, "no tools of its own"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "g"}}, "not among"),
        ({"tools": [CUSTOM | {"format": {"type": "ebnf"}}]}, "tools[0].format.type"),
        ({"tools": [CUSTOM | {"format": GRAMMAR | {"syntax": "peg"}}]}, "lark or regex"),
        ({"tools": [CUSTOM | {"format": GRAMMAR | {"definition": "%declare A"}}]}, "%declare"),
        ({"tools": [FILES, {"type": "function", "name": "files__patch"}]}, "Rename one"),
        ({"tools": [FILES | {"name": "n" * 257}]}, "up to 256 bytes"),
        ({"tools": [{"type": "custom", "name": "c"}] * 4097}, "limit of 4096 tools"),
        ({"tool_choice": {"type": "allowed_tools", "tools": [0] * 4097}}, "up to 4096 tools"),
        ({"input": [user("a")] * 50000}, "limit is 16 MiB"),
        ({"reasoning": {"effort": "lots"}}, "effort must"),
        ({"background": True}, "background is not supported"),
        ({"conversation": "c"}, "conversation is not supported"),
    ],
)
def test_a_bad_request_gets_400_that_names_the_cause(server, change, words):
    status, reply = post(server, RESPONSES, {"input": "a"} | change)
    assert status == 400 and words in reply["error"]["message"], reply
