"""Chat formats for tests: a byte-level vocabulary with a family's tags, and a template.

The templates here are small ones of our own. They write what the makers' do for calls, results and
reasoning, and refuse the same histories. The makers' own are read from LLAMA_CPP_SOURCE.
DSML has the one that is built in for DeepSeek-V4's checkpoint.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.tiny.vocabulary import tokenizer_json

SCHEMAS = {
    "path": {"type": "string"},
    "body": {"type": "string"},
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "list": {"type": "array"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "word": {"enum": ["1", "2"]},
    "version": {"$ref": "#/$defs/a~1b"},
    "wrapped": {"allOf": [{"$ref": "#/properties/version"}]},
    "circle": {"anyOf": [{"$ref": "#/properties/circle"}, {"type": "number"}]},
}
PARAMETERS = {"type": "object", "properties": SCHEMAS, "$defs": {"a/b": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "save", "parameters": PARAMETERS}}]
USER = {"role": "user", "content": "Hi"}
REASONING, CONTENT, CALL, ARGUMENTS, CALL_END, CALL_BROKEN, LAST_TOKEN = range(7)

QWEN = """
{%- if not messages | selectattr('role', 'eq', 'user') | list %}{{ raise_exception('no user') }}
{%- endif %}{{ tools | tojson if tools }}
{%- for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' }}
  {%- if m.role == 'tool' %}<tool_response>{{ m.content }}</tool_response>
  {%- else %}{{ m.content }}{% endif %}
  {%- for c in m.tool_calls | map(attribute='function') %}<tool_call>{{ '\\n' }}CALL</tool_call>
  {%- endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{{ '<think>\\n' if enable_thinking }}
{%- endif %}"""
XML_CALL = """<function={{ c.name }}>
{% for k, v in c.arguments | items %}<parameter={{ k }}>
{{ v | tojson if v is mapping or (v is sequence and v is not string) else v }}
</parameter>
{% endfor %}</function>
"""

MINIMAX = """{{ tools | tojson if tools }}{% set state = namespace(called=false) %}
{%- for m in messages %}]~b]{{ 'ai' if m.role == 'assistant' else m.role }}{{ '\\n' }}
  {%- if m.role != 'tool' %}{% set state.called = m.tool_calls %}{{ m.content or '' }}
  {%- elif state.called %}<response>{{ m.content }}</response>
  {%- else %}{{ raise_exception('no call') }}{% endif %}
  {%- if m.tool_calls %}{{ '\\n<minimax:tool_call>\\n' }}
    {%- for c in m.tool_calls | map(attribute='function') %}<invoke name="{{ c.name }}">{{ '\\n' }}
      {%- for k, v in c.arguments | items %}<parameter name="{{ k }}">
        {{- v if v is string else v | tojson }}</parameter>{{ '\\n' }}
      {%- endfor %}</invoke>{{ '\\n' }}
    {%- endfor %}</minimax:tool_call>
  {%- endif %}[e~[
{%- endfor %}
{%- if add_generation_prompt %}]~b]ai{{ '\\n' }}{{ '<think>\\n' if enable_thinking }}{% endif %}"""

GLM = """{{ tools | tojson if tools }}{% for m in messages %}
  {%- if m.role == 'tool' %}<|observation|><tool_response>{{ m.content }}</tool_response>
  {%- else %}<|{{ m.role }}|>{{ '<think></think>' if m.role == 'assistant' }}{{ m.content or '' }}
  {%- endif %}
  {%- for c in (m.tool_calls or []) | map(attribute='function') %}<tool_call>{{ c.name }}
    {%- for k, v in c.arguments | items %}<arg_key>{{ k }}</arg_key><arg_value>
      {{- v if v is string else v | tojson }}</arg_value>
    {%- endfor %}</tool_call>
  {%- endfor %}
{%- endfor %}{% if add_generation_prompt %}<|assistant|><think>
  {{- '' if enable_thinking else '</think>' }}{% endif %}"""
GLM_TAGS = "<think> </think> <tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>"

HARMONY = """<|start|>system<|message|>Reasoning: {{ reasoning_effort | default('medium') }}
{%- for t in tools or [] %}{{ ' ' + t.function.description }}{% endfor %}<|end|>
{%- set state = namespace(called=none) %}
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {{- '<|start|>functions.' + state.called }} to=assistant<|channel|>commentary<|message|>
    {{- m.content }}<|end|>
  {%- elif m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>
  {%- elif '<|channel|>final<|message|>' in m.content ~ m.thinking
        or (m.tool_calls and m.content and m.thinking) %}{{ raise_exception('bad text') }}
  {%- elif m.tool_calls %}{% set c = m.tool_calls[0].function %}{% set state.called = c.name %}
    {%- if m.content or m.thinking %}
      {{- '<|start|>assistant<|channel|>analysis<|message|>' ~ (m.content or m.thinking) }}<|end|>
    {%- endif %}<|start|>assistant to=functions.{{ c.name }}<|channel|>commentary json<|message|>
    {{- c.arguments | tojson }}<|call|>
  {%- else %}{% set state.called = none %}
    {{- '<|start|>assistant<|channel|>final<|message|>' + m.content }}<|end|>
  {%- endif %}
{%- endfor %}{{ '<|start|>assistant' if add_generation_prompt }}"""

GEMMA = """
{%- macro show(v) %}
  {%- if v is string %}<|"|>{{ v }}<|"|>
  {%- elif v is mapping %}{{ '{' }}
    {%- for k in v %}{{ k }}:{{ show(v[k]) }}{{ ',' if not loop.last }}{% endfor %}}
  {%- elif v is sequence %}[{% for x in v %}{{ show(x) }}{{ ',' if not loop.last }}{% endfor %}]
  {%- else %}{{ v | lower if v is boolean else v }}{% endif %}
{%- endmacro %}{{ show(tools) if tools }}
{%- for m in messages %}
  {%- if m.role == 'tool' %}<|tool_response>{{ m.name + show(m.content) }}<tool_response|>
  {%- else %}<|turn>{{ 'model' if m.role == 'assistant' else m.role }}{{ '\\n' ~ m.content }}
    {%- for c in m.tool_calls | map(attribute='function') %}
      {{- '<|tool_call>call:' ~ c.name ~ show(c.arguments) }}<tool_call|>
    {%- else %}<turn|>{{ '\\n' }}{% endfor %}
  {%- endif %}
{%- endfor %}{{ '<|turn>model\\n' if add_generation_prompt and messages[-1].role != 'tool' }}"""

LLAMA = """{{ tools | tojson if tools }}
{%- for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>{{ '\\n\\n' }}
  {%- if m.tool_calls | length > 1 %}{{ raise_exception('one call') }}
  {%- elif m.tool_calls %}{% set c = m.tool_calls[0].function %}
    {{- {'name': c.name, 'parameters': c.arguments} | tojson }}
  {%- else %}{{ m.content }}{% endif %}<|eot_id|>
{%- endfor %}
{{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' if add_generation_prompt }}"""

MISTRAL = """{{ tools | tojson if tools }}
{%- for m in messages if m.role != 'tool' and not m.tool_calls %}
  {%- if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('alternate') }}{% endif %}
{%- endfor %}
{%- for m in messages %}
  {%- for id in [m.tool_call_id] + m.tool_calls | map(attribute='id') | list if id %}
    {{- raise_exception('nine characters') if id | length != 9 }}
  {%- endfor %}
  {%- if m.role == 'user' %}[INST]{{ m.content }}[/INST]
  {%- elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.tool_call_id }}{{ m.content }}[/TOOL_RESULTS]
  {%- elif m.tool_calls %}CALLS_HERE</s>
  {%- else %}{{ m.content or raise_exception('empty') }}</s>{% endif %}
{%- endfor %}"""
MISTRAL_LIST = "[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | list | tojson }}"
MISTRAL_EACH = """{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]
{{- c.id }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}"""

QWEN_TAGS = "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>"
MINIMAX_TAGS = "<think> </think> <minimax:tool_call> </minimax:tool_call>"
GEMMA_TAGS = (
    '<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>'
)
MISTRAL_CONTROLS = (
    "</s> [INST] [/INST] [TOOL_CALLS] [ARGS] [CALL_ID] [TOOL_RESULTS] [/TOOL_RESULTS] [THINK] "
    "[/THINK]"
)
# The template, the control tokens, and the other added tokens, as a GGUF file has them.
FORMATS = {
    "hermes": (QWEN.replace("CALL", "{{ c | tojson }}\n"), "", QWEN_TAGS),
    "qwen_xml": (QWEN.replace("CALL", XML_CALL), "", QWEN_TAGS),
    "harmony": (
        HARMONY,
        "<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|> <|return|>",
        "",
    ),
    "dsml": (None, "<｜User｜> <｜Assistant｜> <｜end▁of▁sentence｜>", "<think> </think> ｜DSML｜"),
    "gemma4": (GEMMA, "<|turn> <turn|>", GEMMA_TAGS),
    "glm": (GLM, "<|system|> <|user|> <|assistant|> <|observation|>", GLM_TAGS),
    "llama3": (LLAMA, "<|start_header_id|> <|end_header_id|> <|eot_id|> <|python_tag|>", ""),
    "minimax": (MINIMAX, "]~b] [e~[", MINIMAX_TAGS),
    "mistral": (MISTRAL.replace("CALLS_HERE", MISTRAL_EACH), MISTRAL_CONTROLS, ""),
    "mistral_list": (MISTRAL.replace("CALLS_HERE", MISTRAL_LIST), MISTRAL_CONTROLS, ""),
}
PUBLISHED = {
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "Qwen3-Coder": "qwen_xml",
    "Qwen3.5-4B": "qwen_xml",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "qwen_xml",
    "openai-gpt-oss-120b": "harmony",
    "deepseek-ai-DeepSeek-V4": "dsml",
    "deepseek-ai-DeepSeek-V4-Flash-0731": "dsml",
    "google-gemma-4-31B-it": "gemma4",
    "GLM-4.6": "glm",
    "GLM-4.7-Flash": "glm",
    "meta-llama-Llama-3.1-8B-Instruct": "llama3",
    "meta-llama-Llama-3.2-3B-Instruct": "llama3",
    "meta-llama-Llama-3.3-70B-Instruct": "llama3",
    "MiniMax-M2": "minimax",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral_list",
    "Mistral-Small-3.2-24B-Instruct-2506": "mistral",
    "mistralai-Ministral-3-14B-Reasoning-2512": "mistral",
    "unsloth-mistral-Devstral-Small-2507": "mistral",
}


def published_template(name):
    if not os.environ.get("LLAMA_CPP_SOURCE"):
        pytest.skip("LLAMA_CPP_SOURCE does not name llama.cpp's source tree")
    return (Path(os.environ["LLAMA_CPP_SOURCE"]) / f"models/templates/{name}.jinja").read_text()


class Chat:
    """`name` is a format's, or a published template's."""

    def __init__(self, build, folder, name, template=None):
        self.format = PUBLISHED.get(name, name)
        own, controls, tags = FORMATS[self.format]
        self.template = template or (published_template(name) if name in PUBLISHED else own)
        self.program, self.folder = build / "tests/bin/encode_chat", folder
        tokenizer = tokenizer_json()
        added = tokenizer["added_tokens"]
        for text in f"{controls} {tags}".split():
            special = text in controls.split()
            added.append(
                added[0] | {"id": added[-1]["id"] + 1, "content": text, "special": special}
            )
        self.tokens = {token["id"]: token["content"] for token in added}
        self.eos = "</s>" if "</s>" in controls else "<|im_end|>"
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        config = {"eos_token": self.eos, "chat_template": self.template}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        if self.template is None:
            (folder / "config.json").write_text('{"model_type": "deepseek_v4"}')

    def answer(self, requests):
        requests = [{"messages": [USER], "tools": TOOLS} | request for request in requests]
        job = {"tokenizer": str(self.folder), "folder": str(self.folder), "requests": requests}
        results = json.loads(subprocess.check_output(self.program, input=json.dumps(job).encode()))
        assert all(result["untouched"] for result in results)
        return results

    def render(self, messages, **more):
        (result,) = self.answer([{"messages": messages} | more])
        assert "text" in result, result
        return result["text"]

    def parse_all(self, requests):
        """Each reply as (reasoning, content, calls), which must not depend on how it is cut."""
        for request, result in zip(requests, self.answer(requests), strict=True):
            assert len(result.get("parsed", [])) == 1, (request, result)
            reasoning, content, calls = result["parsed"][0]
            parsed = reasoning, content, [(call["name"], call["arguments"]) for call in calls or []]
            assert join_events(result["events"]) == parsed, (request, result)
            yield parsed

    def parse(self, *reply, thinking=False, **more):
        """Every second part of the reply only spells the tokens in it."""
        more = {"chat_template_kwargs": {"enable_thinking": thinking}} | more
        return next(self.parse_all([{"reply": reply} | more]))

    def read(self, *reply, **more):
        """The same, with the arguments parsed."""
        reasoning, content, calls = self.parse(*reply, **more)
        return reasoning, content, [(name, strict_json(text)) for name, text in calls]


def join_events(events):
    """What a stream says. A call that breaks off must not look whole."""
    texts, calls = ["", ""], []
    for kind, text in events:
        if kind in (REASONING, CONTENT):
            texts[kind] += text
        elif kind == CALL:
            name, arguments = text, ""
        elif kind == ARGUMENTS:
            arguments += text
        elif kind == CALL_END:
            calls.append((name, arguments))
        elif kind == CALL_BROKEN:
            with pytest.raises(json.JSONDecodeError):
                json.loads(arguments)
    return *texts, calls


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def calling(*arguments, content=None, **more):
    """An assistant's message that calls `save` once for each of the arguments, and the results."""
    calls = [
        {"id": f"call_{n}", "type": "function", "function": {"name": "save", "arguments": given}}
        for n, given in enumerate(arguments)
    ]
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": f"Done {c['id']}"} for c in calls
    ]
    return [{"role": "assistant", "content": content, "tool_calls": calls} | more, *results]
