"""A scripted model for the APIs of agents, under a template that shows all of a conversation."""

import json

import scripted_model
from server_client import CHAT
from support import tiny

TEMPLATE = """\
{% if tools %}<|im_start|>system
{{ tools | tojson }} Call them so: <tool_call>{}</tool_call><|im_end|>
{% endif %}{{ 'Effort: ' ~ reasoning_effort if reasoning_effort }}
{% for message in messages %}<|im_start|>{{ message.role }} {{ message.tool_call_id }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content or '' }}
{%- for call in message.tool_calls or [] %}{{ call.id }}{{ call.function | tojson }}{% endfor -%}
<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}<think>
{% endif %}{% endif %}"""

GREETING = "Grüß dich, 世界 🔥! All is well."
THOUGHT = "Let me see what the weather does today."
ARGUMENTS = {"city": "Tromsø", "ratio": 3.141592653589793, "id": 12345678901234567890}
PATCH = "*** Begin\n" + "".join(f'+ line {n * 7919}: "é\\" 🔥\n' for n in range(1, 9))
SCRIPTS = {
    "#greet": GREETING,
    "#think": ["<think>", THOUGHT, "</think>", "It is four."],
    "#call": f'Wait.\n<tool_call>{{"name": "weather", "arguments": {json.dumps(ARGUMENTS)}}}'
    "</tool_call>",
    "#patch": f'<tool_call> {{"name":"files__patch","arguments":{json.dumps({"input": PATCH})}}}\n'
    "</tool_call>",
}
ANSWERS = {"#sun": "The sun will shine."}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Looks up.", "parameters": SCHEMA}
KEY, OTHER_KEY = "secret", "other"
# A last message that is longer than a page of the prefix cache.
LAST = "#greet" + "." * 64


def start(serve, folder, *flags):
    model = scripted_model.build(SCRIPTS, ANSWERS, ["<think>", "</think>"], TEMPLATE)
    path = tiny.write_checkpoint(model, folder / "scripted", dtype="F32")
    keys = ["--api-key", KEY, "--api-key", OTHER_KEY]
    return serve(path, "--temp", 0, "--alias", "actor", "-c", 2048, *keys, *flags)


def post(server, path, body, key=KEY, **more):
    return server.call(path, body, headers={"X-Api-Key": key}, **more)


def remember_chat(server, messages, **more):
    """Puts a chat into the prefix cache. Gives its tokens, and how many the same would reuse: so
    only a request with the same prompt has both counts, if its last message is LAST."""
    status, reply = post(server, CHAT, {"messages": messages, "max_tokens": 1} | more)
    assert status == 200, reply
    count = reply["usage"]["prompt_tokens"]
    return count, (count - 1) // 64 * 64


def chat_call(identifier, name, arguments):
    return {"id": identifier, "function": {"name": name, "arguments": arguments}}
