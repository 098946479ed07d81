"""No history that a client may resend is refused, and what it says reaches the model."""

import random

import pytest
from chat_rig import FORMATS, PUBLISHED, USER, calling, published_template

LEVELS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@pytest.fixture(params=[*FORMATS, *PUBLISHED])
def chat(request, chat_of):
    return chat_of(request.param)


def test_any_arguments_reach_the_model(chat):
    deep, wide = '{"a": ' + "[" * 700 + "]" * 700 + "}", '{"n": 12345678901234567890}'
    shown = {'{"n7": ': "n7", "[17]": "17", deep: "[[[[", wide: "12345678901234567890", 175: "175"}
    histories = [{"messages": [USER, *calling(given)]} for given in shown]
    for words, result in zip(shown.values(), chat.answer(histories), strict=True):
        assert words in result["text"]


def test_any_order_of_messages_is_taken_and_none_is_lost(chat):
    def turn(kind, n):
        said = f"said{n}."
        return [
            [{"role": "user", "content": said}],
            [{"role": "assistant", "content": said}],
            [{"role": "assistant", "content": ""}],
            [{"role": "tool", "tool_call_id": "trimmed", "content": said}],
            calling({"path": said}, content="So.", reasoning_content="Hm."),
            calling({"path": said}, {"path": f"said{n}b."}),
            [calling({"path": said})[0]],
            [
                calling({"path": said})[0],
                {"role": "tool", "tool_call_id": "call_0", "content": None},
            ],
        ][kind]

    draw = random.Random(2)
    histories = [
        [message for n in range(draw.randint(0, 6)) for message in turn(draw.randrange(8), n)]
        for _ in range(150)
    ]
    histories = [
        [USER] * draw.randrange(2) + history + turn(n % 2 * 4, 9)
        for n, history in enumerate(histories)
    ]
    for history, result in zip(
        histories, chat.answer([{"messages": h} for h in histories]), strict=True
    ):
        assert "text" in result, (history, result)
        for words in str(history).split("'"):
            if words.startswith(("said", "Done")):
                assert words in result["text"], (history, result["text"])


def test_parallel_calls_are_taken_in_turn_where_the_template_has_room_for_one(chat_of):
    message, first, second = calling({"path": "a"}, {"path": "b"})
    text = chat_of("llama3").render([USER, message, second, first], tools=[])
    assert sorted(['"a"', "call_0", '"b"', "call_1"], key=text.index) == [
        '"a"',
        "call_0",
        '"b"',
        "call_1",
    ]


def test_a_shortened_id_still_pairs_a_result_with_its_call(chat_of):
    text = chat_of("mistral").render([USER, *calling({}, {})])
    calls, results = (
        [part[:9] for part in text.split(tag)[1:]] for tag in ("[CALL_ID]", "[TOOL_RESULTS]")
    )
    assert calls == results and len(set(calls)) == 2


def test_gemmas_turn_is_open_after_a_call_that_had_content(chat_of):
    chat = chat_of("google-gemma-4-31B-it")
    assert chat.render([USER, *calling({}, content="So.")]).endswith("So.<turn|>\n<|turn>model\n")


def test_a_tool_result_cannot_write_a_tag(chat):
    def tags(content):
        call, result = calling({})
        (rendered,) = chat.answer([{"messages": [USER, call, result | {"content": content}]}])
        return [chat.tokens[token] for token in rendered["ids"] if token in chat.tokens]

    assert tags(" ".join(chat.tokens.values())) == tags("plain") != []


def test_other_messages_keep_qwens_tags_but_not_gemmas_tokens(chat_of):
    for name, tag, count in [("hermes", "<tool_response>", 1), ("gemma4", "<|tool_call>", 0)]:
        chat = chat_of(name)
        (result,) = chat.answer([{"messages": [{"role": "user", "content": tag}], "tools": []}])
        assert [chat.tokens.get(token) for token in result["ids"]].count(tag) == count


def renderings(chat, **more):
    requests = [{"reasoning_effort": level, "tools": []} | more for level in LEVELS]
    return [result["text"] for result in chat.answer(requests)]


@pytest.mark.parametrize(
    "template, expected",
    [
        ("{{ reasoning_effort | default('medium') }}", "low low low medium high high high"),
        (
            "{% set e = reasoning_effort | default('xhigh') %}"
            "{{ raise_exception(e) if e not in 'low medium xhigh'.split() }}"
            "{{ 'off' if enable_thinking is false else e }}",
            "off low low medium xhigh xhigh xhigh",
        ),
        ("{{ 'most' if reasoning_effort == 'max' else 'usual' }}", "usual " * 5 + "most most"),
        ("{{ 'off' if reasoning_effort == 'none' else 'on' }}", "off" + " on" * 6),
        ("{{ 'on' if enable_thinking else 'off' }}", "off" + " on" * 6),
        ("plain", "plain " * 7),
    ],
)
def test_an_effort_that_the_template_lacks_maps_to_its_nearest(chat_of, template, expected):
    assert renderings(chat_of("hermes", template)) == expected.split()


@pytest.mark.parametrize(
    "name, variable, expected",
    [
        ("openai-gpt-oss-120b", "reasoning_effort", "low low low medium high high high"),
        ("IFM-K2-Horizon", "reasoning_effort", "low low low medium high high high"),
        ("Kimi-K3", "thinking_effort", "low low low high high max max"),
        ("tencent-Hy3", "reasoning_effort", "no_think low low high high high high"),
        ("thinkingmachines-Inkling", "reasoning_effort", "none minimal low medium high max max"),
        ("upstage-Solar-Open-100B", "reasoning_effort", "low low low high high high high"),
    ],
)
def test_published_templates_get_their_own_levels(chat_of, name, variable, expected):
    chat = chat_of("hermes", published_template(name))
    direct = [{"chat_template_kwargs": {variable: word}, "tools": []} for word in expected.split()]
    assert renderings(chat) == [result["text"] for result in chat.answer(direct)]


def test_a_requests_own_variable_outranks_its_effort(chat_of):
    chat = chat_of("hermes", "{{ reasoning_effort }}")
    assert set(renderings(chat, chat_template_kwargs={"reasoning_effort": "own"})) == {"own"}
    assert (
        "must be one of" in chat.answer([{"reasoning_effort": "lots", "tools": []}])[0]["message"]
    )
