"""Each family's replies, from a scripted model through the server, `run` and `chat`."""

import json
import re
import subprocess

import pytest
import scripted_model
from core.text.chat.chat_rig import FORMATS, TOOLS
from support import tiny
from test_serve_client import calls_of, chooser, client_of, user

THOUGHT, ANSWER, WIDE = "Observation: hm.", "Saved it. ", 12345678901234567890
ARGUMENTS = {"version": "3.10", "count": WIDE}
WRITTEN = json.dumps(ARGUMENTS)
# A scripted token has one successor, so each script's control tokens end it or are its own.
SCRIPTS = {
    "qwen_xml": (
        f"<think>{THOUGHT}</think>{ANSWER}Observation: no",
        "Looking.\n<tool_call>\n<function=save>\n<parameter=version>\n3.10\n</parameter>\n"
        f"<parameter=count>\n{WIDE}\n</function>\n</tool_call>",
    ),
    "harmony": (
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|>{ANSWER}Observation: no",
        None,
    ),
    "harmony call": (
        None,
        f"<|channel|>commentary to=functions.save <|constrain|>json<|message|>{WRITTEN}<|call|>",
    ),
    "gemma4": (
        f"<|channel>thought\n{THOUGHT}<channel|>{ANSWER}Observation: no",
        f'<|tool_call>call:save{{version:"3.10",count:{WIDE}}}<tool_call|><|tool_response>',
    ),
    "llama3": (None, f'<|python_tag|>{{"name": "save", "parameters": {WRITTEN}}}<|eot_id|>'),
    "mistral": (
        f"[THINK]{THOUGHT}[/THINK]{ANSWER}Observation: no",
        f"[TOOL_CALLS]save[ARGS]{WRITTEN}</s>",
    ),
}
THINKERS, CALLERS = ([name for name in SCRIPTS if SCRIPTS[name][kind]] for kind in (0, 1))


def write_model(name, folder):
    template, controls, tags = FORMATS[name.split()[0]]
    tokens = f"{controls} {tags}".split()
    pattern = f"({'|'.join(map(re.escape, tokens))})"
    scripts = {
        cue: [part for part in re.split(pattern, script) if part]
        for cue, script in zip(["#think", "#call"], SCRIPTS[name], strict=True)
        if script
    }
    model = scripted_model.build(scripts, {"#done": "All is done."}, tokens, template)
    return tiny.write_checkpoint(model, folder / "scripted", dtype="F32")


@pytest.mark.parametrize("name", CALLERS)
def test_a_call_and_its_result_make_a_round_trip(serve, tmp_path, name):
    client = client_of(serve(write_model(name, tmp_path), "--temp", 0))
    for ask in (chooser(client, False), chooser(client, True)):
        first = ask("#call", tools=TOOLS)
        assert (calls_of(first), first.finish_reason) == ([("save", ARGUMENTS)], "tool_calls")
        result = {
            "role": "tool",
            "tool_call_id": first.message.tool_calls[0].id,
            "content": "#done",
        }
        second = ask([*user("#call"), first.message, result], tools=TOOLS)
        assert (second.message.content, second.finish_reason) == ("All is done.", "stop")


@pytest.mark.parametrize("name", THINKERS)
def test_reasoning_is_set_apart_and_no_stop_string_ends_it(serve, program, tmp_path, name):
    model = write_model(name, tmp_path)
    client = client_of(serve(model, "--temp", 0))
    for streamed in (False, True):
        choice = chooser(client, streamed)("#think", stop="Observation:")
        assert (choice.message.reasoning_content, choice.message.content) == (THOUGHT, ANSWER)
        assert choice.finish_reason == "stop"

    def command(*words, typed=""):
        flags = ["-m", model, "-t", "1", "--temp", "0", "--stop", "Observation:"]
        return subprocess.run(
            [program, *words, *flags], input=typed, text=True, capture_output=True, check=True
        )

    for shown in (command("run", "-p", "#think"), command("chat", typed="#think\n")):
        assert shown.stdout == f"{ANSWER}\n" and f"{THOUGHT}\n" in shown.stderr
    result = json.loads(command("run", "-p", "#think", "--json").stdout)
    assert (result["reasoning"], result["text"], result["ending"]) == (THOUGHT, ANSWER, "stop")
