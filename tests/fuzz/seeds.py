"""Each fuzzer's first inputs, in a function of its name. It also fills the fuzzer's own folder."""

import json
import random
import re
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import rpc_rigs
import test_malformed
from gguf import GGUFReader
from models import quantized
from relay import Relay
from server_client import Worker
from support import grammar_rig, tiny
from support.tiny import vocabulary

from core.image import pictures
from core.text.chat import chat_rig, test_chat
from core.text.grammar import test_json_schema, test_text_grammars
from core.text.template import test_template
from core.text.tokenizer import tokenizer_rig as rig

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "tests/compatibility/1.0"
SEPARATOR = b"\n=part=\n"
KINDS = ["llama3", "qwen2-yarn", "qwen3", "qwen3moe", "qwen35", "qwen35moe"]
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PIPELINES = [
    (rig.byte_level(rig.split(vocabulary.QWEN_PATTERN)), None, False),
    (rig.byte_level(rig.split(vocabulary.QWEN_PATTERN)), {"type": "NFC"}, False),
    (rig.byte_level({"type": "Digits", "individual_digits": True}, regex=True), None, False),
    (rig.byte_level(rig.split(r"\s+", "MergedWithNext"), prefix=True), {"type": "NFKC"}, False),
    (rig.metaspace("first", cut=True), None, True),
    (
        None,
        {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, SPACES]},
        True,
    ),
]


def join(*parts):
    return SEPARATOR.join(each.encode() if isinstance(each, str) else each for each in parts)


def small(pipeline):
    """A tokenizer.json with few merges."""
    content = rig.description(*pipeline)
    model = content["model"]
    kept = {text: number for text, number in model["vocab"].items() if number < 450}
    model["merges"] = [each for each in model["merges"] if {*each, "".join(each)} <= kept.keys()]
    model["vocab"] = kept
    for number, token in enumerate(content["added_tokens"]):
        token["id"] = kept.get(token["content"], len(kept) + number)
    return content


def gguf(cli, folder):
    def header(path):
        return path.read_bytes()[: GGUFReader(path).data_offset]

    for kind in KINDS:
        yield header(tiny.write_gguf(tiny.smallest(kind), folder / "a.gguf", fused="moe" in kind))
    hybrid = tiny.smallest("qwen35moe")
    yield header(tiny.write_gguf(hybrid, folder / "a.gguf", types=tiny.quantized("Q8_0")))
    tiny.write_gguf(hybrid, folder / "b.gguf", shards=2)
    yield join(*map(header, sorted(folder.glob("b-*.gguf"))))
    yield rig.write_gguf(folder / "c.gguf", small(PIPELINES[-1])).read_bytes()


def checkpoint(cli, folder):
    names = re.findall(r'(?m)^    "(.*)",$', Path(__file__).with_name("checkpoint.c").read_text())

    def part(path):
        data = path.read_bytes() if path.exists() else b""
        if data and path.suffix == ".safetensors":
            return data[8 : 8 + struct.unpack_from("<Q", data)[0]]
        return json.dumps(json.loads(data), ensure_ascii=False) if data else data

    for number, kind in enumerate(KINDS):
        options = {"dtype": ["F32", "F16", "BF16"][number % 3], "shards": 1 + number % 2}
        made = tiny.write_checkpoint(tiny.smallest(kind), folder / kind, **options)
        yield join(*(part(made / name) for name in names))
    for made in sorted(quantized.unpack(folder / "quantized").iterdir()):
        yield join(*(part(made / name) for name in names[:2]))
    others = {
        "tokenizer_config": {"bos_token": {"content": "<s>"}, "add_bos_token": True},
        "special_tokens_map": {"eos_token": "</s>"},
        "generation_config": {"eos_token_id": [1, 2]},
    }
    for pipeline in PIPELINES[2:]:
        made = rig.write_folder(folder / "tokenizer", small(pipeline), **others)
        yield join(*(part(made / name) for name in names))


def manifest(cli, folder):
    host = (RELEASE / "host.json").read_bytes()
    lines = "require.gpu=sm_121a sm_120f compute_80\nrequire.driver=13.0\ntoolkit=13.0\n"
    lines += "require.pci=10de:2e12\nrequire.node=/dev/nvidia0\nabi.least=1.0\npriority=3\n"
    for more in ("profile=armv9\ncapabilities=cpu borrow\n", "capabilities=gpu\n" + lines):
        source = f'#include <sparkplug/manifest.h>\nSPK_MANIFEST("p", "1", {json.dumps(more)});'
        flags = "-shared -nostdlib -s -Wl,--build-id,-z,noseparate-code,-z,norelro,-rpath,$ORIGIN"
        command = ["cc", *flags.split(), f"-I{ROOT}/abi", "-xc", "-", "-o", folder / "seed.so"]
        subprocess.run(command, input=source, text=True, check=True)
        plugin = (folder / "seed.so").read_bytes()
        yield plugin
        yield join(re.search(rb"Sparkplug\0+([^\0]+)", plugin)[1], host)


def wire(cli, folder):
    """Real sessions, whose weights are zeros, and each of the wrong requests of the tests."""
    path = tiny.write_gguf(tiny.smallest("qwen35moe"), folder / "model.gguf")
    recorded = []

    def note(kind, body):
        if kind == rpc_rigs.UPLOAD:
            kind, body = rpc_rigs.ZEROS, body[:16] + struct.pack("<Q", len(body) - 16)
        if kind not in (rpc_rigs.PULSE, rpc_rigs.SUPPORTS, rpc_rigs.FREE):
            recorded.append(rpc_rigs.frame(kind, body))

    for stock, flags in ([], ["--draft", 1]), (["-m", path], ["--kv", "int8"]):
        with (
            closing(Worker(cli.program, ["-t", 1, *stock])) as far,
            closing(Relay(far.port, up=lambda: rpc_rigs.Frames(note))) as link,
        ):
            run = (*rpc_rigs.prompt(2), "-n", 2, "-c", 64, "--set", "model.chunk=128")
            cli.greedy(path, *run, *flags, *rpc_rigs.alone(link))
        yield b"".join(recorded)
        recorded.clear()
    opening = b"".join(rpc_rigs.frame(*each) for each in test_malformed.OPENING)
    step = rpc_rigs.frame(rpc_rigs.SUBMIT, test_malformed.step())
    yield opening + step
    for kind, body, _ in test_malformed.WRONG:
        yield opening + rpc_rigs.frame(kind, body) + step


def handshake(cli, folder):
    """What a caller and a worker say, for each of handshake.c's flags."""
    rest = rpc_rigs.frame(rpc_rigs.PULSE) + bytes(32)
    for flags in range(16):
        hello = bytes([flags]) + rpc_rigs.greeting(has_key=bool(flags & 2))
        for choice in range(3):
            said = rpc_rigs.request(is_rank=choice == 1, encrypt=choice == 2, has_aes=choice)
            if flags & 1:
                said = struct.pack("<iI248x", 0, choice)
            yield hello + said + bytes(32) + rest
    yield b"\1" + rpc_rigs.greeting() + struct.pack("<iI248s32x", 7, 0, b"is refused")
    yield b"\0" + rpc_rigs.greeting(version=1)


def replies(cli, folder):
    """For each split an honest worker, and one lie in the answer to each kind of request."""
    tiny.write_gguf(tiny.smallest("qwen35moe"), folder / "model.gguf")
    failure = struct.pack("<i", 4) + rpc_rigs.text("no")
    for split in range(3):
        yield bytes([split])
        yield bytes([split, rpc_rigs.SUBMIT, 3, 0, 1]) + b"\xff" * 64
    for number, request in enumerate([*range(rpc_rigs.OPEN, rpc_rigs.ZEROS), rpc_rigs.FLOATS]):
        log = bytes([request, 0, rpc_rigs.LOG, 0]) + failure
        lies = [bytes([255, 0, 2, 1, 1]), bytes([0, 255, 0]) + failure]
        lies.append(bytes([0, rpc_rigs.FAULT, 0]) + failure)
        yield join(b"\2" + log, bytes([request]) + lies[number % 3])


def settings(cli, folder):
    whole = (RELEASE / "sparkplug.ini").read_text()
    yield whole.encode()
    yield whole.replace("\n", "\r\n").encode("utf-16")
    for section in re.findall(r"(?m)^\[[^[]*", whole):
        yield join(section, "device.far.memory", "7.5 GiB", "placement.shares", "1, 2")


def template(cli, folder):
    rig.write_folder(folder, vocabulary.tokenizer_json())
    (folder / "variables.json").write_text(json.dumps(test_template.VARIABLES))
    for source in test_template.SOURCES:
        yield source.encode()
    messages = [*test_chat.talk("sdua"), *test_chat.called('{"a": [1]}'), *test_chat.talk("t")]
    messages.append({"role": "user", "content": [{"type": "text", "text": "<|im_end|>"}]})
    request = {"chat": 1, "messages": messages, "chat_template_kwargs": {"a": 1}}
    calls = test_chat.calls("a | tojson") + "{{ tools | tojson }}"
    for source in (vocabulary.CHAT_TEMPLATE, test_chat.ONLY_FIRST, test_chat.NO_SYSTEM, calls):
        yield join(source, json.dumps(request))
    yield join(calls, json.dumps(request | {"tools": test_chat.TOOLS}))


def text(cli, folder):
    for number, pipeline in enumerate(PIPELINES):
        rig.write_folder(folder / str(number), rig.description(*pipeline))
    (folder / "tools.json").write_text(json.dumps({"tools": chat_rig.TOOLS}))
    tagged = "".join(f"<parameter={key}>\n1\n</parameter>\n" for key in chat_rig.SCHEMAS)
    arguments = (
        '{"list": [1.5, "\\u00e9", null], "body": "long enough to be previewed as it streams"}'
    )
    call = f'{{"name": "save", "arguments": {arguments}}}'
    for reply in (
        f"<think>\nHm.\n</think>\n\nSo:\n```\n`\n```\n<tool_call>\n{call}\n</tool_call>\n",
        f"<tool_call>\n<function=save>\n{tagged}</function>\n</tool_call>",
        f"<|channel|>analysis<|message|>Hm.<|end|><|start|>to=functions.save<|message|>{arguments}",
        '<|channel>thought<channel|><|tool_call>call:save{a:[<|"|>'
        + "b" * 64
        + '<|"|>,{c:1}]}<tool_call|>',
        f"{call}; <|python_tag|>{call}",
        f"[THINK]Hm.[/THINK][TOOL_CALLS]save[CALL_ID]a[ARGS]{arguments}[TOOL_CALLS][{call}]",
    ):
        yield reply.encode()
    yield join("".join(rig.FRAGMENTS), "im_e", "\n")
    for sample in rig.SAMPLES:
        yield join(sample, sample[20:23])


def grammar(cli, folder):
    tokenizer = vocabulary.tokenizer_json()
    added = tokenizer["added_tokens"]
    tags = {tag for _, *lists in chat_rig.FORMATS.values() for tag in " ".join(lists).split()}
    added += [added[0] | {"id": 260 + n, "content": tag} for n, tag in enumerate(sorted(tags))]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    grammar_rig.add_pieces(folder)
    rng = random.Random(1)
    for size in range(14):
        schema = json.dumps(test_json_schema.random_schema(rng, 1, size % 2))
        yield schema.encode()[:1024]
        yield test_text_grammars.random_pattern(rng, 4, True).encode()
    yield b'?start: start "+"i N~1..2 -> a\n | ["(" start ")"] /\\s./s\nN.1: "0".."9"\n%ignore " "'
    yield b"start: (INT | WS)+ // numbers\n%import common (INT, WS)"
    yield json.dumps(test_json_schema.Tree.model_json_schema()).encode()[:1024]
    yield json.dumps({"items": {"enum": [1, "a"]}, "uniqueItems": True, "format": "uri"}).encode()
    yield rb"(?i)(?P<n>\x41[\w-.]|\u{e9}){,2}\ud83d\udd25"
    yield test_text_grammars.ARITHMETIC.encode()


def other_apis():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    text, input_text = {"type": "text", "text": "a"}, {"type": "input_text", "text": "a"}
    turn = [{"type": "thinking", "thinking": "a"}, {"type": "tool_use", "id": "1", "name": "f"}]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text]}
    added = {"type": "tool_addition", "tool": {"definition": {"name": "g"}}}
    messages = {
        "system": [text | {"text": "x-anthropic-billing-header: a\nb"}, text],
        "messages": [
            {"role": role, "content": content}
            for role, content in [
                ("assistant", turn),
                ("user", [result, added]),
                ("assistant", "a"),
            ]
        ],
        "tools": [{"name": "f", "input_schema": schema}, {"type": "web_search"}],
        "tool_choice": {"type": "auto"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
    }
    responses = {
        "instructions": "a",
        "input": [
            {"role": "user", "content": [input_text, input_text]},
            {"type": "reasoning", "summary": [text]},
            {"type": "custom_tool_call", "call_id": "1", "name": "c", "input": "a"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": "a"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}],
        "reasoning": {"effort": "low"},
        "top_logprobs": 1,
    }
    scored = {"prompt": [[1, 2], "ab"], "echo": True, "logprobs": 1, "min_tokens": 1}
    for path, body in [
        *((path, messages) for path in ("messages", "messages/count_tokens")),
        *(("responses", body) for body in (responses, {"input": [{"id": "msg_1"}]})),
        ("completions", scored | {"stop_token_ids": [1], "cache_salt": "a"}),
        ("tokenize", {"content": "é", "with_pieces": True}),
        ("detokenize", {"tokens": [195]}),
    ]:
        for stream in (False, True):
            yield join(f"POST /v1/{path} HTTP/1.1", json.dumps(body | {"stream": stream}))
    paths = ["GET /", "GET /page/chat.js", "GET /status", "DELETE /v1/responses/resp_1"]
    yield join("".join(f"{path} HTTP/1.1\r\nOrigin: http://a\r\nHost: a\r\n\r\n" for path in paths))


def http(cli, folder):
    model = tiny.smallest("qwen3")
    model.template = "{{ tools | tojson }}<tool_call>{}" + vocabulary.CHAT_TEMPLATE
    tiny.write_gguf(model, folder / "model.gguf")
    sampling = {"temperature": 0.7, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1, "n": 2}
    penalties = {"presence_penalty": 1, "repetition_penalty": 1.1, "logit_bias": {"97": -100}}
    streamed = {"stream": True, "stream_options": {"include_usage": True}, "stop": ["a", "é"]}
    others = {"odd": 1, "echo": False, "cache_prompt": False, "max_tokens": 2, "ignore_eos": True}
    for more in (sampling, penalties, streamed, others, sampling | {"regex": "a+é|b"}):
        head = "POST /v1/completions HTTP/1.1\r\nHost: localhost:80"
        for prompt in ("a<|im_end|>", [[1, 2], "b"]):
            yield join(head, json.dumps({"prompt": prompt, "logprobs": 2} | more))
    messages = [*test_chat.talk("su"), *test_chat.called('{"a": [1]}'), *test_chat.talk("t")]
    forced = {"tools": test_chat.TOOLS, "tool_choice": {"function": {"name": "f"}}}
    options = {"chat_template_kwargs": {"a": 1}, "reasoning_effort": "none", "logprobs": True}
    for more in (forced, forced | streamed, options | {"top_logprobs": 2}):
        head = "POST /chat/completions HTTP/1.1\r\nOrigin: http://page.example"
        body = json.dumps({"messages": messages} | more)
        yield join(head, body)
        yield join(head + "\r\nAuthorization: Bearer secret\r\nExpect: 100-continue", body, "key")
    yield from other_apis()
    chunks = '7\r\n{"promp\r\n8\r\nt": "a"}\r\n0\r\n\r\n'
    yield join("POST /completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks)
    paths = ["GET /health", "HEAD /metrics", "GET /v1//models/a%20b", "OPTIONS /", "PUT /models"]
    yield join("".join(f"{path} HTTP/1.1\r\nHost: [::1]:1\r\n\r\n" for path in paths))
    yield join("GET /v1/models HTTP/1.0\r\nX-Api-Key: secret\r\n\r\n", "", "key")


def image(cli, folder):
    return pictures.files().values()
