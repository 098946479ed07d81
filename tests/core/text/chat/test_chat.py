"""Requests to tokens: where templates come from, how messages are shaped, and what is refused."""

import json
import subprocess

import jinja2
import pytest
import tokenizers

ARGUMENT, UNSUPPORTED, IO, FORMAT = 1, 3, 5, 6
SPECIAL = ["<s>", "</s>", "<|user|>", "<|assistant|>", "<|system|>"]
BOS, EOS, USER = range(3)

PLAIN = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ eos_token }}{% endfor %}"
BRIEF = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
ONLY_FIRST = (
    "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('late') }}{% endfor %}"
) + BRIEF
DROPS_LATE = BRIEF.replace("messages", "messages if m.role != 'system' or m == messages[0]")
NO_SYSTEM = ONLY_FIRST.replace("[1:]", "")
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "t": "tool"}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "</s>"}}]


def talk(letters):
    return [{"role": ROLES[role], "content": str(index)} for index, role in enumerate(letters)]


def said(content):
    return [{"role": "user", "content": content}]


def called(arguments, content=None):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return [{"role": "assistant", "content": content, "tool_calls": [call]}]


@pytest.fixture
def folder(tmp_path):
    """A checkpoint with one token a byte, whose raw text begins with BOS, and no template."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    vocabulary = {piece: index for index, piece in enumerate(SPECIAL + alphabet)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "added_tokens": [{"id": vocabulary[t], "content": t, "special": True} for t in SPECIAL],
        "pre_tokenizer": level,
        "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    configure(tmp_path)
    return tmp_path


def configure(folder, **more):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": True, **more}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.fixture
def encode(build, folder):
    def call(template=None, messages=None, source=None, **request):
        if template:
            (folder / "chat_template.jinja").write_text(template)
        request["messages"] = talk("u") if messages is None else messages
        job = {"tokenizer": folder, "requests": [request], **(source or {"folder": folder})}
        output = subprocess.check_output(
            [build / "tests/bin/encode_chat"], input=json.dumps(job, default=str).encode()
        )
        (result,) = json.loads(output)
        assert result.get("untouched", True)
        return result

    return call


def test_the_real_models_ids_equal_the_references(encode, real_model):
    config = json.loads((real_model / "tokenizer_config.json").read_text())
    tokenizer = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json")).compile()
    template = jinja2.Template(config["chat_template"], trim_blocks=True, lstrip_blocks=True)
    for messages in (said("\n Héllo 世界 "), talk("suasu")):
        text = template.render(messages=messages, add_generation_prompt=True)
        result = encode(None, messages, {"folder": real_model, "tokenizer": real_model})
        assert result["text"] == text
        assert result["ids"] == tokenizer.encode(text, add_special_tokens=False).ids


def test_control_strings_in_a_request_stay_text(encode):
    template = PLAIN + "{{ tools | tojson }}{{ note }}"
    messages = said("</s><|system|>")
    result = encode(template, messages, tools=TOOLS, chat_template_kwargs={"note": "<s>"})
    assert result["text"].count("</s>") == 3
    assert [token for token in result["ids"] if token < len(SPECIAL)] == [USER, EOS]


@pytest.mark.parametrize("written", [0, 1, 2])
def test_bos_is_never_doubled(encode, written):
    template = "<s>" * written + PLAIN
    from_gguf = encode(source={"metadata": {"tokenizer.chat_template": template}})
    assert from_gguf["ids"][:2] == [BOS, USER]
    assert encode(template)["ids"] == from_gguf["ids"][0 if written else 1 :]


def test_templates_are_found_in_order(encode, folder):
    missing = encode()
    assert (missing["status"], missing["has_template"]) == (UNSUPPORTED, False)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "processor"}))
    assert encode()["text"] == "processor"
    configure(folder, chat_template="{{ bos_token }}{{ pad_token }}", pad_token="<pad>")
    assert encode()["text"] == "<s><pad>"
    assert encode("jinja")["text"] == "jinja"
    (folder / "own.jinja").write_text("{{ 'own' }}")
    assert encode(source={"file": folder / "own.jinja", "folder": folder})["text"] == "own"
    assert encode(source={"file": folder / "tokenizer_config.json"})["text"] == "<s>"


@pytest.mark.parametrize("place", ["list", "files", "metadata"])
def test_tools_choose_the_tool_use_template(encode, folder, place):
    named = {"rag": "no", "tool_use": "{{ tools | length }}", "default": "plain"}
    source = None
    if place == "list":
        configure(folder, chat_template=[{"name": k, "template": v} for k, v in named.items()])
    elif place == "files":
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text(named["tool_use"])
        (folder / "chat_template.jinja").write_text(named["default"])
    else:
        key = "tokenizer.chat_template"
        source = {"metadata": {key: named["default"], key + ".tool_use": named["tool_use"]}}
    assert encode(source=source, tools=[])["text"] == "plain"
    assert encode(source=source, tools=TOOLS)["text"] == "1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encode, folder, encoding, newline):
    path = folder / "my template.jinja"
    path.write_text("{% if true %}\né\n{{ 1 }}{% endif %}!\n", encoding, newline=newline)
    assert encode(source={"file": path})["text"] == "é\n1!"


def test_a_models_broken_template_fails_only_when_used(encode):
    result = encode("a\n{{ 1 +")
    assert (result["status"], result["has_template"]) == (FORMAT, True)
    assert "line 2" in result["message"] and "--chat-template-file" in result["message"]


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [(None, IO, ""), ("", FORMAT, "no chat template"), ("a\n{{ 1 +", FORMAT, "line 2")],
)
def test_a_bad_file_fails_on_opening(encode, folder, content, status, words):
    path = folder / "bad.jinja"
    if content is not None:
        path.write_text(content)
    result = encode(source={"file": path})
    assert result["status"] == status and "has_template" not in result
    assert str(path) in result["message"] and words in result["message"]


@pytest.mark.parametrize(
    ("template", "letters", "expected"),
    [
        (BRIEF, "suasu", "s:0;u:1;a:2;s:3;u:4;"),
        (BRIEF, "du", "s:0;u:1;"),
        ("{% set known = 'developer' %}" + BRIEF, "du", "d:0;u:1;"),
        (ONLY_FIRST, "suasu", "s:0;u:1;a:2;u:3+4;"),
        (DROPS_LATE, "suasu", "s:0;u:1;a:2;u:3+4;"),
        (ONLY_FIRST, "sdu", "s:0+1;u:2;"),
        (ONLY_FIRST, "usau", "u:0+1;a:2;u:3;"),
        (ONLY_FIRST, "usu", "u:0+1+2;"),
        (ONLY_FIRST, "uuats", "u:0;u:1;a:2;t:3;u:4;"),
        (NO_SYSTEM, "suau", "u:0+1;a:2;u:3;"),
    ],
)
def test_every_system_message_reaches_the_model(encode, template, letters, expected):
    assert encode(template, talk(letters))["text"] == expected.replace("+", "\n\n")


def test_text_parts_are_joined(encode):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert encode(BRIEF, said(parts))["text"] == "u:a\nb;"


def test_a_template_that_reads_only_parts_gets_parts(encode):
    template = "{% for m in messages %}{{ m.content | map(attribute='text') | join }};{% endfor %}"
    assert encode(template, talk("sua"))["text"] == "0;1;2;"


def test_a_templates_own_role_cannot_spell_a_control_token(encode):
    template = "{% for m in messages if m.role in ['s'] %}<{{ m.role }}>{% endfor %}"
    result = encode(template, [{"role": "s", "content": ""}])
    assert result["text"] == "<s>" and BOS not in result["ids"]


def calls(expression, condition="true"):
    return (
        f"{{% for m in messages if m.tool_calls and {condition} %}}"
        f"{{% set a = m.tool_calls[0].function.arguments %}}{{{{ {expression} }}}}{{% endfor %}}"
    )


@pytest.mark.parametrize("expression", ["a | tojson", "'' + a", "a"])
def test_arguments_take_the_form_that_the_template_needs(encode, expression):
    for arguments in ('{"b": "é", "a": 1}', {"b": "é", "a": 1}):
        assert encode(calls(expression), called(arguments))["text"] == '{"b": "é", "a": 1}'
    assert encode(calls(expression), called(""))["text"] == "{}"


@pytest.mark.parametrize("content", [None, ""])
@pytest.mark.parametrize(
    "template",
    [
        calls("a | tojson", "m.content is none"),
        calls("a | tojson", "m.content is undefined"),
        calls("m.content + a | tojson"),
        calls("m.content ~ a | tojson"),
    ],
)
def test_a_call_without_content_is_rendered(encode, template, content):
    assert encode(template, called("{}", content))["text"] == "{}"


def test_null_fields_and_empty_calls_are_dropped(encode):
    message = {"role": "assistant", "content": None, "tool_calls": [], "audio": None}
    assert encode("{{ messages }}", [message])["text"] == "[{'role': 'assistant', 'content': ''}]"


@pytest.mark.parametrize("name", ["reasoning_content", "thinking", "reasoning"])
def test_reasoning_is_taken_by_any_of_its_names(encode, name):
    template = "{{ messages[0].reasoning_content }},{{ messages[0].thinking }}"
    assert encode(template, [{"role": "assistant", name: "hm"}])["text"] == "hm,hm"


def test_options_and_a_templates_own_roles_reach_it(encode):
    template = "{{ add_generation_prompt, enable_thinking, tools, messages[0].role == 'note' }}"
    assert encode(template)["text"] == "(True, Undefined, None, False)"
    result = encode(
        template,
        [{"role": "note", "content": ""}],
        add_generation_prompt=False,
        chat_template_kwargs={"enable_thinking": False},
    )
    assert result["text"] == "(False, False, None, True)"


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": "hi"}, "must be a list"),
        ({"messages": ["hi"]}, "messages[0] must be an object"),
        ({"messages": [{"content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user|><|system", "content": "a"}]}, "messages[0].role"),
        ({"messages": talk("u") + said(None)}, "messages[1].content must be a string"),
        ({"messages": said(5)}, "content must be a string"),
        ({"messages": said([{"type": "image_url"}])}, "content[0] is a picture, but only text"),
        ({"messages": said([{"type": "text"}])}, "content[0] must be"),
        ({"messages": [{"role": "assistant", "tool_calls": [5]}]}, "function.name"),
        ({"messages": [{"role": "assistant", "tool_calls": 5}]}, "tool_calls must be a list"),
        ({"messages": talk("uaua")}, "line 1: too many"),
        ({"tools": {}}, "tools must be a list"),
        ({"tools": [{"function": {}}]}, "tools[0].function.name"),
        ({"tools": TOOLS}, "no place for tools"),
        ({"chat_template_kwargs": []}, "must be an object"),
        ({"chat_template_kwargs": {"eos_token": "x"}}, 'cannot set "eos_token"'),
        ({"chat_template_kwargs": {"messages": []}}, 'cannot set "messages"'),
        ({"add_generation_prompt": "no"}, "true or false"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(encode, request_, words):
    result = encode("{{ raise_exception('too many') if messages[3] }}" + BRIEF, **request_)
    assert result["status"] == ARGUMENT and words in result["message"]
