"""OpenAI's own client against the server: chat, streams, reasoning and tool calls."""

import json
import subprocess

import openai
import openai.lib.streaming.chat
import pytest
import scripted_model
from server_client import CHAT, events
from support import tiny

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            },
        },
    }
]

TEMPLATE = """\
{% if tools %}<|im_start|>system
{{ tools | tojson }} Call them so: <tool_call>FORMAT</tool_call><|im_end|>
{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
{% if enable_thinking %}<think>
{% endif %}"""

GREETING = "Grüß dich, 世界 🔥🔥! All is well."
SCRIPTS = {
    "#greet": GREETING,
    "#json": 'One moment.\n<tool_call>\n{"name": "weather", "arguments": {"city": "Tromsø", '
    '"days": 2}}\n</tool_call>',
    "#tagged": "<tool_call>\n<function=weather>\n<parameter=city>\nTromsø\n</parameter>\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    "#both": '\n<tool_call>{"name":"weather","arguments":{"city":"Oslo"}}</tool_call>\n'
    '<tool_call>{"name":"weather","arguments":{"city":"Bodø"}} </tool_call>',
    "#think": ["<think>", "\nLet me see.\n", "</think>", "\n\nIt is four."],
    "#inside": "Already thinking.\n</think>\n\nIt is five.",
}
ANSWERS = {"#sun": "The sun will shine.", "#rain": "Take an umbrella."}


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret", max_retries=0)


def start_scripted(start, folder, call_format, *flags):
    template = TEMPLATE.replace("FORMAT", call_format)
    model = scripted_model.build(SCRIPTS, ANSWERS, ["<think>", "</think>"], template)
    path = tiny.write_checkpoint(model, folder / "scripted", dtype="F32")
    return start(path, "--temp", 0, "--alias", "actor", *flags)


@pytest.fixture(scope="module")
def scripted(serve_module, tmp_path_factory):
    return start_scripted(
        serve_module, tmp_path_factory.mktemp("json"), "{}", "--api-key", "secret"
    )


@pytest.fixture(scope="module")
def actor(scripted):
    return client_of(scripted)


@pytest.fixture(scope="module")
def client(serve_module, dense):
    return client_of(serve_module(dense, "-c", 1024))


def chooser(usual_client, streamed):
    """Gives the one choice of a chat; a stream is put together by the client's own code."""

    def ask(messages, client=usual_client, **more):
        messages = user(messages) if isinstance(messages, str) else messages
        if not streamed:
            return client.chat.completions.create(model="any", messages=messages, **more).choices[0]
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(
            model="any", messages=messages, stream=True, **more
        ):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.choices[0]

    return ask


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request, actor):
    return chooser(actor, request.param)


def user(text):
    return [{"role": "user", "content": text}]


def calls_of(choice):
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_the_client_chats(ask):
    choice = ask("#greet", store=True, user="someone", metadata={"a": "b"})
    assert (choice.message.role, choice.message.content) == ("assistant", GREETING)
    assert choice.finish_reason == "stop"


def test_content_parts_are_read(ask):
    parts = [{"type": "text", "text": "Please"}, {"type": "text", "text": "#greet"}]
    assert ask(user(parts)).message.content == GREETING


def test_a_stream_never_splits_a_character(scripted):
    request = {"messages": user("#greet"), "stream": True, "logprobs": True}
    with scripted.open(CHAT, request, headers={"Authorization": "Bearer secret"}) as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        *chunks, done = events(response)
    choices = [chunk["choices"][0] for chunk in chunks]
    tokens = [token for choice in choices for token in choice["logprobs"]["content"]]
    assert any(token["token"].startswith("bytes:") for token in tokens), "no token was cut"
    assert bytes(byte for token in tokens for byte in token["bytes"]).decode() == GREETING
    assert "".join(choice["delta"].get("content", "") for choice in choices) == GREETING
    assert (choices[-1]["delta"], choices[-1]["finish_reason"], done) == ({}, "stop", "[DONE]")


@pytest.mark.parametrize("cue, content", [("#json", "One moment."), ("#tagged", "")])
@pytest.mark.parametrize("result", ANSWERS)
def test_a_tool_call_makes_a_round_trip(ask, cue, content, result):
    first = ask(cue, tools=TOOLS)
    assert calls_of(first) == [("weather", {"city": "Tromsø", "days": 2})]
    assert (first.message.content or "", first.finish_reason) == (content, "tool_calls")
    answer = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": result}
    second = ask([*user(cue), first.message, answer], tools=TOOLS)
    assert (second.message.content, second.finish_reason) == (ANSWERS[result], "stop")


def test_calls_come_in_parallel_unless_that_is_turned_off(ask):
    both = ask("#both", tools=TOOLS)
    assert calls_of(both) == [("weather", {"city": "Oslo"}), ("weather", {"city": "Bodø"})]
    assert len({call.id for call in both.message.tool_calls}) == 2
    assert calls_of(ask("#both", tools=TOOLS, parallel_tool_calls=False)) == calls_of(both)[:1]


@pytest.mark.parametrize("more", [{}, {"tools": TOOLS, "tool_choice": "none"}])
def test_without_tools_a_call_is_text(ask, more):
    choice = ask("#json", **more)
    assert (choice.message.content, calls_of(choice)) == (SCRIPTS["#json"], [])


def test_a_call_that_is_cut_short_is_text(ask):
    choice = ask("#json", tools=TOOLS, max_tokens=6)
    assert "<tool_call>" in choice.message.content
    assert SCRIPTS["#json"].startswith(choice.message.content)
    assert (calls_of(choice), choice.finish_reason) == ([], "length")


def test_reasoning_is_set_apart_even_if_its_tags_are_control_tokens(ask):
    message = ask("#think").message
    assert (message.reasoning_content, message.content) == ("Let me see.", "It is four.")


def test_template_variables_reach_the_template(ask, serve, tmp_path):
    on, off = ({"chat_template_kwargs": {"enable_thinking": value}} for value in (True, False))
    flags = ["--chat-template-kwargs", '{"enable_thinking": true}']
    thinker = client_of(start_scripted(serve, tmp_path, "{}", *flags))
    for choice in (
        ask("#inside", extra_body=on),
        ask("#inside", thinker),
        ask("#inside", reasoning_effort="low"),
    ):
        assert choice.message.reasoning_content == "Already thinking."
        assert choice.message.content == "It is five."
    for more in ({"extra_body": off}, {"reasoning_effort": "none"}):
        assert ask("#inside", thinker, **more).message.content == SCRIPTS["#inside"]


@pytest.mark.parametrize("stop", ["世界", ["never", "世界 🔥"]])
def test_a_stop_string_ends_the_reply_and_is_not_in_it(ask, stop):
    choice = ask("#greet", stop=stop)
    assert (choice.message.content, choice.finish_reason) == ("Grüß dich, ", "stop")


def test_models_are_listed_by_alias_or_file_name(actor, client):
    assert [model.id for model in actor.models.list()] == ["actor"]
    assert actor.models.retrieve("any/name").id == "actor"
    assert [(model.id, model.max_model_len) for model in client.models.list()] == [
        ("dense.gguf", 1024)
    ]


def test_the_client_raises_its_own_errors(actor, client):
    with pytest.raises(openai.AuthenticationError):
        actor.with_options(api_key="secre").models.list()
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match="exceeds the available context size") as e:
            client.chat.completions.create(model="", messages=user("x" * 1024), stream=stream)
        assert e.value.code == "context_length_exceeded"


def run(program, model, *flags):
    command = [program, "run", "-m", model, "-t", 1, "--json", "--ignore-eos", *flags]
    return json.loads(subprocess.run(map(str, command), capture_output=True, check=True).stdout)


def complete(client, prompt="Once", max_tokens=40, extra_body=None, **more):
    extra_body = {"ignore_eos": True} | (extra_body or {})
    return client.completions.create(
        model="", prompt=prompt, max_tokens=max_tokens, extra_body=extra_body, **more
    )


@pytest.mark.parametrize(
    "name, value",
    [
        ("seed", 8),
        ("temperature", 0),
        ("top_p", 0.3),
        ("top_k", 2),
        ("min_p", 0.7),
        ("presence_penalty", 2),
        ("frequency_penalty", -1),
    ],
)
def test_each_sampling_parameter_does_what_its_flag_does(client, program, dense, name, value):
    flag = "--" + name.replace("_", "-")
    expected = run(program, dense, "--raw", "-p", "Once", "-n", 40, "--seed", 7, flag, value)
    assert complete(client, extra_body={"seed": 7, name: value}).choices[0].text == expected["text"]
    assert complete(client, seed=7).choices[0].text != expected["text"]


def test_without_a_seed_replies_differ(client):
    assert complete(client).choices[0].text != complete(client).choices[0].text


def test_usage_and_logprobs_are_those_of_the_command_line(client, program, dense):
    expected = run(program, dense, "-p", "Hi", "-n", 9, "--temp", 0, "--logprobs", 3)
    more = {"model": "", "messages": user("Hi"), "max_completion_tokens": 9, "temperature": 0}
    more |= {"logprobs": True, "top_logprobs": 3, "extra_body": {"ignore_eos": True}}
    whole = client.chat.completions.create(**more)
    *chunks, last = client.chat.completions.create(
        stream=True, stream_options={"include_usage": True}, **more
    )
    count = len(expected["prompt_tokens"])
    for usage in (whole.usage, last.usage):
        assert (usage.prompt_tokens, usage.completion_tokens) == (count, 9)
        assert usage.total_tokens == count + 9
    assert last.choices == [] and all(chunk.usage is None for chunk in chunks)
    tokens = whole.choices[0].logprobs.content
    assert tokens == [token for chunk in chunks for token in chunk.choices[0].logprobs.content]
    assert [[rival.logprob for rival in token.top_logprobs] for token in tokens] == [
        [logprob for _, logprob in row] for row in expected["logprobs"]
    ]
    assert [token.logprob for token in tokens] == [row[0][1] for row in expected["logprobs"]]
    text = complete(client, expected["prompt_tokens"], 9, temperature=0, logprobs=3).choices[0]
    assert text.logprobs.token_logprobs == [token.logprob for token in tokens]
    assert text.text == whole.choices[0].message.content == expected["text"]
    assert text.finish_reason == "length"


def test_logit_biases_force_and_ban(client):
    forced = complete(client, max_tokens=3, logit_bias={"65": 100, "66": 50}, logprobs=2).choices[0]
    assert (forced.text, forced.logprobs.text_offset) == ("AAA", [0, 1, 2])
    assert list(forced.logprobs.top_logprobs[0]) == ["A", "B"]
    bans = {str(token): -100 for token in range(288) if token != 67}
    assert complete(client, max_tokens=3, logit_bias=bans).choices[0].text == "CCC"


def test_prompts_times_n_give_the_choices_in_order(client):
    alone = [complete(client, text, seed=seed).choices[0].text for text in "ab" for seed in (3, 4)]
    whole = complete(client, ["a", [98]], seed=3, n=2)
    assert [(choice.index, choice.text) for choice in whole.choices] == list(enumerate(alone))
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (2, 160)
    streamed = [""] * 4
    for chunk in complete(client, ["a", "b"], seed=3, n=2, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == alone


@pytest.mark.parametrize("most, count", [(0, 0), (10**9, 5)])
def test_a_reply_ends_at_max_tokens_or_with_the_context(client, most, count):
    reply = complete(client, "x" * 1020, most)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (count, "length")
