#!/usr/bin/env python3
"""The memory that one large request takes in a server, against 10 times its size and 32 MiB."""

import itertools
import json
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import command
from server_client import CHAT, TEXT, Json, Server

BOUND = 10
ALLOWANCE = 32 << 20  # bytes that many small JSON values may take besides
PROSE = "The quick brown fox, it's said, jumps over 12 lazy dogs.\n"
EXPANDING = "\U0001d160"  # three times as long in NFC, which is the most


def repeat(unit: str, size: int) -> str:
    return unit * (size // (len(json.dumps(unit, ensure_ascii=False).encode()) - 2))


def many(item: Json, size: int) -> list[Json]:
    return [item] * (size // (len(json.dumps(item)) + 2))


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def tool(description: str) -> Json:
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": "f", "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def enum(values: list[Json]) -> Json:
    return {"type": "function", "function": {"name": "f", "parameters": {"enum": values}}}


def call(text: str) -> Json:
    function = {"name": "f", "arguments": text}
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}


def numbered(make: Callable[[str], list[Json]], size: int) -> list[Json]:
    """Groups of items that all differ, so that nothing is gained by sharing equal ones."""
    count = size // len(json.dumps(make("00000")))
    return [item for index in range(count) for item in make(f"{index:05}")]


def exchange(name: str, result: str) -> list[Json]:
    function = {"name": "read", "arguments": json.dumps({"path": name})}
    calls = [{"id": name, "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": name, "content": name + result},
    ]


def chat(*messages: Json, **more: Json) -> Json:
    return {"messages": messages, **more}


def namespace(name: str, size: int) -> Json:
    tools = numbered(lambda i: [{"type": "custom", "name": i}], size)
    return {"type": "namespace", "name": name, "tools": tools}


def responses(*tools: Json, **more: Json) -> Json:
    return {"input": "a", "tools": tools, **more}


SHAPES: dict[str, Callable[[int], Json]] = {
    "prompt: prose": lambda n: {"prompt": repeat(PROSE, n)},
    "prompt: one word": lambda n: {"prompt": repeat("a", n)},
    "prompt: token ids": lambda n: {"prompt": many(123, n)},
    "prompt: 64 of them": lambda n: {"prompt": [repeat("1", n // 64)] * 64},
    "prompt: n = 64": lambda n: {"prompt": repeat("a", n), "n": 64},
    "prompt: expands": lambda n: {"prompt": repeat(EXPANDING, n)},
    "message: n = 64": lambda n: chat(user(repeat("a", n)), n=64),
    "message: expands": lambda n: chat(user(repeat(EXPANDING, n))),
    "message: marks expand": lambda n: chat(user(repeat("\u0344", n))),
    "message: prose": lambda n: chat(user(repeat(PROSE, n))),
    "message: one word": lambda n: chat(user(repeat("a", n))),
    "message: spaces": lambda n: chat(user(f"a{repeat(' ', n)}a")),
    "message: Hangul": lambda n: chat(user(repeat("한", n))),
    "message: accents": lambda n: chat(user(repeat("\u0307\u0323", n))),
    "message: in parts": lambda n: chat(
        {"role": "user", "content": many({"type": "text", "text": PROSE * 20}, n)}
    ),
    "messages of 1 byte": lambda n: chat(*many(user("a"), n)),
    "messages of 5 bytes": lambda n: chat(*numbered(lambda i: [user(i)], n)),
    "messages of 50 bytes": lambda n: chat(*numbered(lambda i: [user(i + "word " * 9)], n)),
    "messages of 200 bytes": lambda n: chat(*numbered(lambda i: [user(i + "word " * 39)], n)),
    "messages of 2 kB": lambda n: chat(*many(user("word " * 400), n)),
    "tools of 1 kB": lambda n: chat(user("a"), tools=many(tool("word " * 200), n)),
    "enum of numbers": lambda n: chat(user("a"), tools=[enum(many(0, n))]),
    "enum of names": lambda n: chat(user("a"), tools=[enum(numbered(lambda i: [i], n))]),
    "one tool": lambda n: chat(user("a"), tools=[tool(repeat(PROSE, n))]),
    "a call's text": lambda n: chat(user("a"), call(json.dumps({"a": repeat("word ", n)}))),
    "a call's values": lambda n: chat(user("a"), call(json.dumps({"a": many({"b": 1}, n // 2)}))),
    "calls, tiny results": lambda n: chat(user("a"), *numbered(lambda i: exchange(i, ""), n)),
    "calls, results of 1 kB": lambda n: chat(
        user("a"), *numbered(lambda i: exchange(i, "word " * 200), n)
    ),
    "one result": lambda n: chat(user("a"), *exchange("a", repeat(PROSE, n))),
    "stop strings": lambda n: {"prompt": "a", "stop": many("word", n)},
    "empty objects": lambda n: {"prompt": "a", "metadata": many({}, n)},
    "Responses: namespace": lambda n: responses(namespace(repeat("n", n // 100), n // 50)),
    "Responses: tiny tools": lambda n: responses(namespace("n", n)),
    "Responses: allowed": lambda n: responses(
        namespace("n", 50), tool_choice={"type": "allowed_tools", "tools": many(0, n)}
    ),
    "Responses: messages": lambda n: {"input": many(user("a"), n)},
    "Responses: calls": lambda n: {
        "input": many({"type": "custom_tool_call", "call_id": "", "name": "", "input": ""}, n)
    },
    "Responses: call turns": lambda n: {
        "input": numbered(
            lambda i: [
                {"type": "custom_tool_call", "call_id": i, "name": "a", "input": i * 30},
                {"type": "custom_tool_call_output", "call_id": i, "output": i * 30},
            ],
            n,
        )
    },
}


def kilobytes(server: Server, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def measure(server: Server, request: Json) -> tuple[int, int, int]:
    """The status, the request's bytes, and the bytes by which it raises the server's peak."""
    path = CHAT if "messages" in request else "/v1/responses" if "input" in request else TEXT
    server.call(TEXT, {"prompt": "a", "max_tokens": 1})
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    before = kilobytes(server, "VmRSS")
    # With no tokens to generate, a prompt that fits takes no KV cache.
    limit = "max_output_tokens" if "input" in request else "max_tokens"
    body = json.dumps(request | {limit: 0}, ensure_ascii=False).encode()
    status, _ = server.call(path, body)
    return status, len(body), (kilobytes(server, "VmHWM") - before) * 1024


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[1, 1.5, 2, 3, 5, 9, 15])
    parser.add_argument("--shape", default="", help="only those whose name has this")
    options, flags = parser.parse_known_args()
    failed = False
    names = [each for each in SHAPES if options.shape in each]
    for name, wanted in itertools.product(names, options.megabytes):
        request = SHAPES[name](int(wanted * 1e6))
        with closing(Server(options.program, ["-m", options.model, *flags])) as server:
            status, size, cost = measure(server, request)
        failed |= cost > BOUND * size + ALLOWANCE
        megabytes = f"{size / 1e6:5.1f} MB take {cost / 1e6:6.1f}"
        print(f"{name:22} {status} {megabytes}: {cost / size:4.1f} times", flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
