"""Constrained output through each API, on a model that recites and on one that babbles."""

import json
import re
from typing import Literal

import agent_rig
import openai
import pydantic
import pytest
from agent_rig import ARGUMENTS, GREETING, KEY, THOUGHT, post
from jsonschema import validate
from server_client import CHAT, TEXT, events

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Bodø"]}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
FUNCTIONS = [{"name": name, "parameters": SCHEMA, "strict": True} for name in ("weather", "tide")]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
# Off its script the actor takes the lowest id, and would fill every gap with blanks.
TERSE = {"logit_bias": {"10": -1}}


@pytest.fixture(scope="module")
def actor(serve_module, tmp_path_factory):
    return agent_rig.start(serve_module, tmp_path_factory.mktemp("actor"))


def said(cue):
    return [{"role": "user", "content": cue}]


def chat(server, cue, **more):
    status, reply = post(server, CHAT, {"messages": said(cue), "max_tokens": 200} | TERSE | more)
    assert status == 200, reply
    return reply["choices"][0]["message"], reply["choices"][0]["finish_reason"]


def test_a_reply_that_meets_the_constraint_is_unchanged(actor):
    assert chat(actor, "#greet", regex="G.*") == chat(actor, "#greet")
    loose = {"name": "weather", "strict": True, "parameters": {"required": [*ARGUMENTS]}}
    message, _ = chat(actor, "#call", tools=[{"type": "function", "function": loose}])
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == ARGUMENTS
    assert message["content"] == "Wait."


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"json_schema": SCHEMA},
        {"guided_json": json.dumps(SCHEMA)},
        {"structured_outputs": {"json": SCHEMA}},
    ],
)
def test_reasoning_is_free_and_the_answer_is_not(actor, fields):
    message, reason = chat(actor, "#think", **fields)
    assert (message["reasoning_content"], reason) == (THOUGHT, "stop")
    validate(json.loads(message["content"]), SCHEMA)


def test_a_thinking_budget_leads_into_the_answer(actor):
    message, _ = chat(actor, "#think", choice=["yes"], thinking_budget_tokens=2)
    assert THOUGHT.startswith(message["reasoning_content"]) and message["content"] == "yes"
    assert message["reasoning_content"] != THOUGHT


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "function": {"name": "tide"}},
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}},
    ],
)
def test_a_forced_call_follows_free_reasoning(actor, choice):
    more = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False}
    message, reason = chat(actor, "#think", **more)
    (call,) = message["tool_calls"]
    assert (message["reasoning_content"], call["function"]["name"]) == (THOUGHT, "tide")
    assert reason == "tool_calls" and not message["content"]
    validate(json.loads(call["function"]["arguments"]), SCHEMA)


def test_the_other_apis(actor):
    text = {"format": {"type": "json_schema", "name": "plan", "schema": SCHEMA}}
    (item,) = post(actor, "/v1/responses", {"input": "#greet", "text": text} | TERSE)[1]["output"]
    validate(json.loads(item["content"][0]["text"]), SCHEMA)
    forced = {"tools": [{"type": "function"} | FUNCTIONS[0]], "tool_choice": "required"}
    forced["parallel_tool_calls"] = False
    (item,) = post(actor, "/v1/responses", {"input": "#greet"} | TERSE | forced)[1]["output"]
    validate(json.loads(item["arguments"]), SCHEMA)

    request = {"messages": said("#greet"), "max_tokens": 200} | TERSE
    config = {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}
    (block,) = post(actor, "/v1/messages", request | config)[1]["content"]
    validate(json.loads(block["text"]), SCHEMA)
    forced = {"tools": [{"name": "tide", "input_schema": SCHEMA}]}
    forced["tool_choice"] = {"type": "tool", "name": "tide"}
    (block,) = post(actor, "/v1/messages", request | forced)[1]["content"]
    validate(block["input"], SCHEMA)


def test_a_set_takes_each_value_once(actor):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 5}
    message, reason = chat(actor, "#greet", json_schema=schema | {"maxItems": 5}, max_tokens=900)
    assert reason == "stop" and len(set(json.loads(message["content"]))) == 5


def test_a_reply_that_is_cut_before_it_is_valid_ends_for_length(actor):
    whole = {"regex": "G.*well[.]"}
    assert chat(actor, "#greet", **whole, stop="All")[1] == "length"
    assert chat(actor, "#greet", **whole, max_tokens=2)[1] == "length"
    assert chat(actor, "#greet", choice=["ab"], stop_token_ids=[ord("b")])[1] == "length"
    message, reason = chat(actor, "#greet", regex="G.*", stop="All")
    assert (message["content"], reason) == (GREETING.split("All")[0], "stop")


def test_a_last_message_of_the_assistants_is_not_continued(actor):
    messages = [*said("#greet"), {"role": "assistant", "content": "Well"}]
    assert chat(actor, "", messages=messages, choice=["yes"])[0]["content"] == "yes"


def test_a_keyword_that_cannot_be_enforced_gets_400(actor):
    schema = {"properties": {"a": {"contains": {}}}}
    tools = [{"type": "function", "function": FUNCTIONS[0] | {"parameters": schema}}]
    for name, value in {"json_schema": schema, "tools": tools}.items():
        status, reply = post(actor, CHAT, {"messages": said("#greet"), name: value})
        error = reply["error"]
        assert (status, error["param"], error["code"]) == (400, name, "unsupported_parameter")
        assert '"contains"' in error["message"]


def test_raw_text_and_a_grammar_that_fails_alone(serve, dense):
    server = serve(dense, "--parallel", 4, "-c", 4096)
    request = {"prompt": "a", "temperature": 1, "seed": 3, "max_tokens": 900}
    wanted = request | {"grammar": 'root ::= [é世]{200} "!"', "n": 2}
    # After "x" no text matches, which only a search through 2^40 states could show.
    hard = "aaa(?=c|x[ab]*a[ab]{40}$)(c|x[ab]*b[ab]{40})"
    with server.open(TEXT, wanted | {"stream": True}) as response:
        status, reply = server.call(TEXT, request | {"regex": hard})
        chunks = [chunk["choices"][0] for chunk in events(response) if chunk != "[DONE]"]
    assert status == 400 and "too ambiguous" in reply["error"]["message"]
    texts = ["".join(each["text"] for each in chunks if each["index"] == i) for i in range(2)]
    assert all(re.fullmatch("[é世]{200}!", text) for text in texts) and texts[0] != texts[1]
    assert [choice["text"] for choice in server.call(TEXT, wanted)[1]["choices"]] == texts


def test_metrics_tell_what_a_constraint_cost(serve, dense):
    server = serve(dense)

    def cost(pattern):
        before = server.metrics()
        server.call(TEXT, {"prompt": "a", "temperature": 0, "max_tokens": 40, "regex": pattern})
        names = ("redrawn_tokens_total", "masked_tokens_total")
        return [server.metrics()[name] - before[name] for name in names]

    (redrawn, masked), (all_redrawn, most_masked) = cost("[ -~]{99}"), cost("7{99}")
    assert masked == 0 < redrawn < all_redrawn and 10 < most_masked <= all_redrawn <= 40


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    continent: Literal["Europe", "Asia", "Africa"]


@pytest.mark.unsanitized("the real model is too slow there")
def test_openais_client_parses_a_real_models_answer(serve, real_model):
    server = serve(real_model, "-c", 256, "--temp", 0)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)
    messages = said("What is the capital of France? Answer in JSON.")
    reply = client.chat.completions.parse(model="", messages=messages, response_format=Capital)
    assert reply.choices[0].message.parsed == Capital(city="Paris", continent="Europe")
