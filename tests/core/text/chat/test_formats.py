"""Every output format: calls make a round trip, and no reply ends a conversation."""

import json
import os
import random
import re

import pytest
from chat_rig import FORMATS, PUBLISHED, TOOLS, USER, calling, published_template, strict_json
from core.text.template.test_template import reference

ARGUMENTS = {
    "body": 'a "b", {c: [d]}\n\té\\ 世界',
    "count": 12345678901234567890,
    "flag": False,
    "list": [1.5, {"k": "v", "l": []}, None],
    "version": "3.10",
}
SAVED = [("save", {"count": 1})]
QUOTE = '<|"|>'
ANALYSIS, FINAL = (f"<|channel|>{name}<|message|>" for name in ("analysis", "final"))
NEXT = "<|end|><|start|>assistant"
TO_SAVE = "<|channel|>commentary to=functions.save <|constrain|>json<|message|>"
BLOCK = "<minimax:tool_call>\n{}</minimax:tool_call>"
INVOKE = '<invoke name="save">\n<parameter name="count">1</parameter>\n</invoke>\n'
GLM = "<tool_call>save<arg_key>count</arg_key><arg_value>1</arg_value></tool_call>"


def glm(body):
    return GLM.replace("count", "body").replace(">1<", f">{body}<")


def dsml(**tails):
    """A call whose parameters have these ends of their tags, and values."""
    members = "".join(f'<@parameter name="{k}"{tail}</@parameter>\n' for k, tail in tails.items())
    call = f'<@tool_calls>\n<@invoke name="save">\n{members}</@invoke>\n</@tool_calls>'
    return call.replace("@", "｜DSML｜")


@pytest.fixture(params=[*FORMATS, *PUBLISHED])
def chat(request, chat_of):
    return chat_of(request.param)


def written_by_model(chat, message):
    """What a template puts between the prompt and the end of the assistant's turn."""
    prompt = chat.render([USER]).removesuffix("<|channel>thought\n<channel|>")
    whole = chat.render([USER, message], add_generation_prompt=False)
    if chat.format == "glm":  # its history may close a reasoning that it never opens
        return "</think>" * prompt.endswith("<think>") + whole.partition("</think>")[2]
    text = whole[len(os.path.commonprefix([prompt, whole])) :]
    ends = r"<\|im_end\|>|<\|call\|>|<\|eot_id\|>|</s>|<\|tool_response>|\[e~\[|<｜end"
    opens_reasoning = chat.format == "minimax" and prompt.endswith("<think>\n")
    return "</think>" * opens_reasoning + re.split(ends, text)[0]


def test_a_call_that_the_template_renders_is_read_back(chat):
    count = 1 if chat.format in ("harmony", "llama3") else 2
    message = calling(*[json.dumps(ARGUMENTS)] * count)[0]
    text = written_by_model(chat, message)
    assert chat.read(text, chat_template_kwargs={}) == ("", "", [("save", ARGUMENTS)] * count)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_template_renders_as_in_jinja2(chat_of, name):
    chat = chat_of(name)
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"description": "Saves."}}]
    call, result = calling(ARGUMENTS, content="", thinking="Hm.", reasoning_content="Hm.")
    call["tool_calls"][0]["id"] = result["tool_call_id"] = "abcdefghi"
    answer = {"role": "assistant", "content": "Saved."}
    talk = [{"role": "system", "content": "Be brief."}, USER, call, result, answer, USER]
    for count in (2, 4, 6):
        for more in ({}, {"enable_thinking": True}, {"enable_thinking": False}):
            variables = {"messages": talk[:count], "tools": tools, "add_generation_prompt": True}
            expected = reference(chat.template, variables | more | {"eos_token": chat.eos})
            assert chat.render(talk[:count], tools=tools, chat_template_kwargs=more) == expected


@pytest.mark.parametrize(
    "name, text, expected",
    [
        ("harmony", f"{ANALYSIS}Hm.\n{NEXT}{FINAL}Yes.", ("Hm.", "Yes.", [])),
        (
            "harmony",
            f"{ANALYSIS}a{NEXT}{ANALYSIS}b{FINAL}c{NEXT}{FINAL}d",
            ("a\n\nb", "c\n\nd", []),
        ),
        ("harmony", f'{ANALYSIS}Hm.{NEXT}{TO_SAVE}{{"count": 1}}', ("Hm.", "", SAVED)),
        (
            "harmony",
            f'<|channel|>commentary<|message|>Saving.{NEXT}{TO_SAVE}{{"count": 1}}',
            ("", "Saving.", SAVED),
        ),
        ("harmony", ' to=functions.save<|channel|>analysis<|message|>{"count":1}', ("", "", SAVED)),
        ("harmony", '<|channel|>commentary to=save code<|message|>{"count":1}', ("", "", SAVED)),
        ("harmony", TO_SAVE, ("", "", [("save", {})])),
        ("harmony", "No header.", ("", "No header.", [])),
        ("gemma4", "<|channel>thought\nHm.\n<channel|>Yes.", ("Hm.", "Yes.", [])),
        ("gemma4", "<|channel>\n<channel|>Yes.<channel|>", ("", "Yes.", [])),
        (
            "gemma4",
            "<|channel>thought\nHm.<|tool_call>call:save{count:1}<tool_call|>",
            ("Hm.", "", SAVED),
        ),
        ("gemma4", 'So. <|tool_call>call:save{ "count": 1, <tool_call|>', None),
        ("gemma4", 'So. <|tool_call>call:save{ "count": 1 <tool_call|>', ("", "So.", SAVED)),
        (
            "gemma4",
            f'<|tool_call>call:save{{a b:{QUOTE}}}<tool_call|>{QUOTE},c:"d"}}',
            ("", "", [("save", {"a b": "}<tool_call|>", "c": "d"})]),
        ),
        ("llama3", '<|python_tag|>{"name": "save", "parameters": {"count": 1}}', ("", "", SAVED)),
        (
            "llama3",
            ' {"type": "function", "name": "save", "parameters": {"count": 1}}; '
            '{"name": "save", "parameters": {"count": 1}}',
            ("", "", SAVED * 2),
        ),
        (
            "mistral",
            '[THINK]Hm.[/THINK]So.[TOOL_CALLS]save[ARGS]{"count": 1}',
            ("Hm.", "So.", SAVED),
        ),
        ("mistral", '[TOOL_CALLS] [{"name": "save", "arguments": {"count": 1}}]', ("", "", SAVED)),
        ("mistral", '[TOOL_CALLS]save{"count": 1} Done.', ("", "Done.", SAVED)),
        (
            "minimax",
            "<think>Hm.</think>So.\n" + BLOCK.format(INVOKE * 3),
            ("Hm.", "So.", SAVED * 3),
        ),
        (
            "minimax",
            BLOCK.format(INVOKE + "<invoke name=other></invoke>" + INVOKE) + " Done.",
            ("", "Done.", [*SAVED, ("other", {}), *SAVED]),
        ),
        (
            "minimax",
            BLOCK.format(INVOKE.replace('count">1', f'body">\n{INVOKE}')),
            ("", "", [("save", {"body": f"\n{INVOKE}"})]),
        ),
        ("dsml", "So.\n\n" + dsml(count=' string="false">1'), ("", "So.", SAVED)),
        ("dsml", dsml(count=">1"), ("", "", SAVED)),
        (
            "dsml",
            dsml(new=' string="true">[1]\n', body=' string="false">[1]'),
            ("", "", [("save", {"new": "[1]\n", "body": [1]})]),
        ),
        ("glm", f"So.\n{GLM}{GLM} Done.", ("", "So. Done.", SAVED * 2)),
        ("glm", GLM.replace("<arg", "\n<arg").replace("</tool", "\n</tool"), ("", "", SAVED)),
        ("glm", GLM.removesuffix("</tool_call>"), ("", "", SAVED)),
        ("glm", f"<tool_call>save</tool_call>{GLM}", ("", "", [("save", {}), *SAVED])),
        *[
            ("glm", glm(body), ("", "", [("save", {"body": body})]))
            for body in (GLM, "\n1\n", "a </tool_call> b", "</arg_value> <arg_value>", "<arg_key>k")
        ],
        # What has no one plain reading is content, byte for byte.
        ("harmony", f'{TO_SAVE}{{"count": ', None),
        ("harmony", "<|channel|>analysis to=python code<|message|>{}", None),
        ("gemma4", f"<|tool_call>call:save{{path:{QUOTE}a}}<tool_call|>" * 2, None),
        ("gemma4", "<|tool_call>call:save{path:bare words}<tool_call|> and on", None),
        ("dsml", dsml(count=' string="false">1')[:-50], None),
        ("glm", GLM[:-25], None),
        ("glm", "A <tool_call> tag opens a call, and </tool_call> ends it.", None),
        ("minimax", BLOCK.format(INVOKE)[:-40], None),
        ("minimax", f"Write {INVOKE} to save.", None),
        ("llama3", '{"name": "Ada"}', None),
        ("llama3", ' {"age": 36}\n', None),
        ("llama3", 'Write {"name": "save", "parameters": {}}', None),
        ("llama3", '{"name": "save", "parameters": {}} is how a call looks.', None),
        ("llama3", "<|python_tag|>print(1)", None),
        ("mistral", '[TOOL_CALLS]save[ARGS]{"count": ', None),
        ("mistral", '[TOOL_CALLS][{"name": "save", "arguments": {}}, {"name"', None),
    ],
)
def test_a_reply_is_divided_into_its_parts(chat_of, name, text, expected):
    assert chat_of(name).read(text) == (expected or ("", text, []))


def test_a_limit_inside_a_harmony_header_shows_nothing_of_it(chat_of):
    assert chat_of("harmony").read(f"{ANALYSIS}Hm.{NEXT}<|channel|>fin", cut=True) == (
        "Hm.",
        "",
        [],
    )


@pytest.mark.parametrize(
    "name, opening, spelled",
    [
        ("harmony", FINAL, f"{NEXT}{TO_SAVE}{{}}"),
        ("gemma4", "", "<|channel>thought<channel|><|tool_call>call:save{}<tool_call|>"),
        ("llama3", "", '<|python_tag|>{"name": "save", "parameters": {}}'),
        ("mistral", "", "[THINK][TOOL_CALLS]save[ARGS]{}"),
    ],
)
def test_text_that_spells_a_control_token_is_not_one(chat_of, name, opening, spelled):
    chat = chat_of(name)
    assert chat.parse(f"{opening}a ", spelled, " b") == ("", f"a {spelled} b", [])
    assert chat.parse(f"{opening}a {spelled}")[2] == [("save", "{}")]


def random_reply(draw, chat):
    call = written_by_model(chat, calling({"path": "a", "list": [1]})[0])
    pieces = re.findall(r"<[^<>]*>|\[[A-Z_]+\]|[^<\[]{1,9}|.", call)
    pieces += [*list(chat.tokens.values())[3:], call, call, call, FINAL, ANALYSIS, NEXT]
    pieces += ["\n", " ", "a", "<", '"', "}", "`", "```", "\0", "\\ud83d", "1e999", "<think>"]
    while True:
        jumble = ["".join(draw.choices(pieces, k=draw.randint(0, n))) for n in (8, 1, 3)]
        yield jumble if draw.random() < 0.9 else [call]


def test_whatever_the_model_writes_can_be_sent_back(chat):
    draw = random.Random(1)
    replies = random_reply(draw, chat)
    requests = [
        {"reply": next(replies), "single": draw.random() < 0.2, "cut": draw.random() < 0.2}
        for _ in range(250)
    ]
    histories, count = [], 0
    for reasoning, content, calls in chat.parse_all(requests):
        assert all(isinstance(strict_json(text), dict) for _, text in calls)
        count += len(calls)
        message, *results = calling(*(text for _, text in calls), content=content or None)
        for call, (name, _) in zip(message["tool_calls"], calls, strict=True):
            call["function"]["name"] = name
        history = [USER, message | {"reasoning_content": reasoning or None}, *results]
        histories.append({"messages": history + [USER] * (not calls or draw.random() < 0.5)})
    assert count > 15
    for history, result in zip(histories, chat.answer(histories), strict=True):
        assert "text" in result, (history, result)


def without_instructions(text):
    """The passages that DeepSeek's template and ours each have in their own words."""
    text = re.sub(r"(?s)^(Reasoning Effort: ).*?\n\n", r"\1", text)
    text = re.sub(r"(?s)(## Tools\n\n).*?(### Available Tool Schemas\n)", r"\1\2", text)
    return re.sub(r"(?<=}\n\n)(You MUST|Call only).*", "", text)


def test_deepseek_v4s_checkpoint_gets_the_format_of_the_published_template(chat_of):
    published, chat = published_template("deepseek-ai-DeepSeek-V4"), chat_of("dsml")
    answer = {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    system, developer = ({"role": role, "content": "Be brief."} for role in ("system", "developer"))
    turns = [[USER], [system], [developer], [answer], calling(ARGUMENTS, {}, content="So.")]
    turns.append(calling({"count": 1}, reasoning_content="Hm."))
    switches = {"thinking": [True, False], "enable_thinking": [True, False]}
    switches |= {"reasoning_effort": ["high", "max"], "drop_thinking": [True, False]}
    draw, requests = random.Random(1), []
    for _ in range(300):
        messages = sum(draw.choices(turns, k=draw.randint(0, 6)), [system] * draw.randint(0, 1))
        more = {key: draw.choice(values) for key, values in switches.items() if draw.random() < 0.5}
        requests.append(
            {"messages": [*messages, USER][: len(messages) + draw.randint(0, 1) or 1]}
            | {"tools": TOOLS * draw.randint(0, 2), "chat_template_kwargs": more}
        )
    for request, result in zip(requests, chat.answer(requests), strict=True):
        variables = request | request["chat_template_kwargs"] | {"add_generation_prompt": True}
        expected = reference(published, variables)
        assert without_instructions(result["text"]) == without_instructions(expected)


def test_deepseek_v4s_checkpoint_shows_tools_and_reasons_without_a_template(chat_of):
    chat = chat_of("dsml")
    talk = [USER, *calling({"count": 1}, reasoning_content="Hm.")]
    usual, greatest = (chat.render(talk, reasoning_effort=level) for level in ("high", "max"))
    assert usual.startswith("## Tools\n") and greatest.startswith("Reasoning Effort: ")
    assert f"\n\n{json.dumps(TOOLS[0]['function'])}\n\n" in usual and greatest.endswith(usual)
    call = dsml(count=' string="false">1')
    assert usual.endswith(
        f"<｜User｜>Hi<｜Assistant｜><think>Hm.</think>\n\n{call}<｜end▁of▁sentence｜>"
        "<｜User｜><tool_result>Done call_0</tool_result><｜Assistant｜><think>"
    )


def test_a_lack_of_memory_is_an_error_and_never_another_call(chat):
    text = written_by_model(chat, calling(ARGUMENTS)[0])
    right, *others = chat.answer([{"reply": [text], "starved": True}])[0]["parsed"]
    assert right[:2] == ["", ""] and len(right[2]) == 1
    assert len(others) == 1 and "memory" in others[0], others


@pytest.mark.parametrize(
    "name", [None, "MiniMax-M3", "NVIDIA-Nemotron-Nano-v2", "deepseek-ai-DeepSeek-V3.1"]
)
def test_tools_are_refused_if_the_calls_could_not_be_read(chat_of, name):
    own = FORMATS["hermes"][0].replace("{{ c | tojson }}", "{{ c.name }}<arg>{{ c.arguments }}")
    chat = chat_of("hermes", published_template(name) if name else own)
    refused, plain = chat.answer([{"reply": []}, {"reply": ["Hi"], "tools": []}])
    assert re.search("tools cannot be used|no place for tools", refused["message"])
    assert "Hi" in plain["parsed"][0]
