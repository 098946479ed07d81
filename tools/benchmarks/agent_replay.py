#!/usr/bin/env python3
"""Replays agents' conversations to any OpenAI-compatible server, and tells how much it reuses.

    tools/benchmarks/agent_replay.py http://127.0.0.1:8080/v1 --agents 4 --turns 3 --calls 10
    tools/benchmarks/agent_replay.py http://127.0.0.1:8080/v1 --conversation recorded.json

Before each assistant message, the history so far is sent. The server's own reply is dropped, so
every server gets the same requests. Agents take turns, and a short side request precedes each user
message. A recorded conversation is a chat request's JSON: "messages", and perhaps "tools". Without
one, agents share a system prompt and call a tool in a loop, with reasoning, in made-up words.
"""

import json
import random
import sys
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from server_client import Json
from timed_client import Client, Timing, parser, percentile, positive

WORDS = "the a of to in is file line test value error build return call list name read if not"
TOOL = {
    "type": "function",
    "function": {
        "name": "read",
        "description": "Reads a file.",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
    },
}


def text(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS.split(), k=words))


def make_up(chance: random.Random, system: str, turns: int, calls: int, words: int) -> Json:
    messages: list[Json] = [{"role": "system", "content": system}]
    for _ in range(turns):
        messages.append({"role": "user", "content": text(chance, 60)})
        for _ in range(calls):
            name = f"call{len(messages):05}"
            function = {"name": "read", "arguments": json.dumps({"path": f"{name}.c"})}
            call = {"id": name, "type": "function", "function": function}
            thought = {"reasoning_content": text(chance, words // 3), "tool_calls": [call]}
            messages.append({"role": "assistant", "content": "", **thought})
            messages.append({"role": "tool", "tool_call_id": name, "content": text(chance, words)})
        messages.append({"role": "assistant", "content": text(chance, 100)})
    return {"messages": messages, "tools": [TOOL]}


def read_conversation(path: Path) -> Json:
    try:
        recorded = json.loads(path.read_bytes())
        if any(message["role"] == "assistant" for message in recorded["messages"][1:]):
            return {key: recorded[key] for key in ("messages", "tools") if key in recorded}
        problem = "it has no assistant message"
    except (OSError, ValueError, LookupError, TypeError) as error:
        problem = repr(error)
    sys.exit(f'cannot replay {path}: {problem}. Give a chat request, with its "messages".')


def requests_of(conversation: Json) -> Iterator[Json]:
    messages = conversation["messages"]
    for index, message in enumerate(messages):
        if message["role"] == "assistant" and index > 0:
            yield conversation | {"messages": messages[:index]}


def summarize(timings: list[Timing]) -> dict[str, float | None]:
    cached = [each.cached_tokens for each in timings if each.cached_tokens is not None]
    prompt_tokens = sum(each.prompt_tokens for each in timings)
    first_tokens = [each.first_token for each in timings]
    return {
        "requests": len(timings),
        "prompt_tokens": prompt_tokens,
        "reused": round(sum(cached) / prompt_tokens, 4) if cached else None,
        "first_token_p50": round(percentile(first_tokens, 0.5), 4),
        "first_token_worst": round(max(first_tokens), 4),
        "seconds": round(sum(each.whole for each in timings), 3),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--conversation", type=Path, action="append", help="one for each agent")
    arguments.add_argument("--agents", type=positive, default=1)
    arguments.add_argument("--turns", type=positive, default=3, help="user messages")
    arguments.add_argument("--calls", type=int, default=10, help="tool calls in a turn")
    arguments.add_argument("--system", type=positive, default=6000, help="words")
    arguments.add_argument("--result", type=positive, default=600, help="words of a tool's result")
    arguments.add_argument("--reply", type=positive, default=16, help="tokens")
    options = arguments.parse_args()
    client = Client(options)
    system = text(client.random, options.system)
    conversations = [read_conversation(path) for path in options.conversation or []] or [
        make_up(client.random, system, options.turns, options.calls, options.result)
        for _ in range(options.agents)
    ]
    by_last_role: dict[str, list[Timing]] = {}
    for requests in zip_longest(*map(requests_of, conversations)):
        for request in filter(None, requests):
            role = request["messages"][-1]["role"]
            if role == "user":
                aside = {"role": "user", "content": text(client.random, 80)}
                client.time({"messages": [aside], "max_tokens": options.reply})
            timing = client.time(request | {"max_tokens": options.reply})
            by_last_role.setdefault(role, []).append(timing)
    summary = {f"after_{role}": summarize(timings) for role, timings in by_last_role.items()}
    print(json.dumps({"all": summarize(sum(by_last_role.values(), [])), **summary}))


if __name__ == "__main__":
    main()
