#!/usr/bin/env python3
"""What a constraint costs the server, on a file from shape_model.py.

    tools/benchmarks/constraint_speed.py build/bin/sparkplug -m qwen3-8b.gguf [any flag of serve]

The cost depends on how often the model's own choice is allowed. A trained model that is asked for
JSON mostly keeps to it, and random weights do not. So each case below sets that share by what it
allows of the made-up vocabulary, " w0", " w1" and so on, and the result says what it came to:

  redrawn  tokens that the constraint refused, and that were drawn again
  masked   those for which the 64 candidates were not enough, and logits were fetched

Each figure is tokens a second over those without a constraint, as the median of the rounds.
"""

import argparse
import statistics
import time
from contextlib import closing
from pathlib import Path

from server_client import TEXT, Json, Server

ENTRY = {
    "type": "object",
    "properties": {"id": {"type": "integer", "maximum": 999, "minimum": 0}, "ok": {"const": True}},
    "required": ["id", "ok"],
    "additionalProperties": False,
}
CASES: dict[str, Json] = {
    "a long string": {"json_schema": {"type": "string", "minLength": 100000}},
    "half of the words": {"regex": "( w[2-9][0-9]*){9999}"},
    "JSON's structure": {"json_schema": {"type": "array", "items": ENTRY, "minItems": 9999}},
    "few words, far apart": {"regex": "( w(2|15)00[0-9]*){9999}"},
}
SAMPLERS: dict[str, Json] = {
    "greedy": {"temperature": 0},
    "top-k 20": {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "seed": 1},
}


def time_request(server: Server, streams: int, tokens: int, fields: Json) -> float:
    prompts = [[1000 + index] for index in range(streams)]
    request = {"prompt": prompts, "max_tokens": tokens, "ignore_eos": True, "cache_prompt": False}
    start = time.perf_counter()
    status, reply = server.call(TEXT, request | fields)
    seconds = time.perf_counter() - start
    if status != 200 or reply["usage"]["completion_tokens"] != streams * tokens:
        raise RuntimeError(f"the reply ended early: {str(reply)[-400:]}")
    return streams * tokens / seconds


def measure(server: Server, streams: int, tokens: int, rounds: int, sampler: Json) -> list[str]:
    free = []
    ratios: dict[str, list[float]] = {name: [] for name in CASES}
    shares = {}
    for _ in range(rounds):
        free.append(time_request(server, streams, tokens, sampler))
        for name, constraint in CASES.items():
            before = server.metrics()
            speed = time_request(server, streams, tokens, sampler | constraint)
            ratios[name].append(speed / free[-1])
            after = server.metrics()
            shares[name] = [
                (after[key] - before[key]) / (streams * tokens)
                for key in ("redrawn_tokens_total", "masked_tokens_total")
            ]
    return [f"{statistics.median(free):.0f} tokens/s without a constraint"] + [
        f"  {name:22}{statistics.median(ratios[name]):.3f}  "
        f"redrawn {redrawn:4.0%}, masked {masked:4.0%}"
        for name, (redrawn, masked) in shares.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("program", type=Path)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=3)
    options, flags = parser.parse_known_args()
    most = max(options.streams)
    flags = [
        "--draft",
        "off",
        *flags,
        "-c",
        str(most * (options.tokens + 128)),
        "--parallel",
        str(most),
    ]
    with closing(Server(options.program, flags)) as server:
        for streams in options.streams:
            for constraint in CASES.values():
                time_request(server, streams, 4, constraint)
            for name, sampler in SAMPLERS.items():
                lines = measure(server, streams, options.tokens, options.rounds, sampler)
                print(f"{streams} streams, {name}: " + "\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
