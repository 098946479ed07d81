#!/usr/bin/env python3
"""The server's decode speed, as its clients see it, beside `sparkplug bench` in the same run.

    tools/benchmarks/server_speed.py build/bin/sparkplug -m MODEL [any flag of serve and bench]

Each round times bench, one stream and several, one after another; the result is the medians.
"""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from command import ask
from server_client import TEXT, Server, events


def time_stream(server: Server, index: int, tokens: int) -> tuple[float, float]:
    """When its first token came, and its last. Like bench's, it starts from an empty context."""
    request = {
        "prompt": [1000 + index],
        "max_tokens": tokens + 1,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
        "cache_prompt": False,
        "logprobs": 0,  # so that a token without text is seen too, as random weights give many
    }
    with server.open(TEXT, request) as response:
        chunks = [(time.perf_counter(), chunk) for chunk in events(response)]
    if len(chunks) < 3 or chunks[-2][1]["usage"]["completion_tokens"] != tokens + 1:
        raise RuntimeError(f"the stream ended early: {chunks[-2:]}")
    return chunks[0][0], chunks[-1][0]


def time_server(server: Server, streams: int, tokens: int) -> float:
    """Tokens a second, from the first stream's first token to the last one's last."""
    with ThreadPoolExecutor(streams) as pool:
        spans = list(pool.map(lambda index: time_stream(server, index, tokens), range(streams)))
    return streams * tokens / (max(end for _, end in spans) - min(start for start, _ in spans))


def time_bench(program: Path, flags: list[str], tokens: int) -> float:
    return float(ask(program, "bench", *flags, "-p", 0, "-n", tokens, "-r", 1)["decode_tps"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", type=Path)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    options, flags = parser.parse_known_args()
    flags = ["--draft", "off", *flags, "-c", str(options.streams * (options.tokens + 128))]
    rounds = []
    with closing(Server(options.program, [*flags, "--parallel", options.streams])) as server:
        for streams in (options.streams, 1):
            time_server(server, streams, min(options.tokens, 8))
        for _ in range(options.rounds):
            bench = time_bench(options.program, flags, options.tokens)
            one, several = (time_server(server, n, options.tokens) for n in (1, options.streams))
            rounds.append(
                {
                    "bench_tps": bench,
                    "one_stream_tps": one,
                    "all_streams_tps": several,
                    "server_to_bench": one / bench,
                    "all_to_one": several / one,
                }
            )
            print({key: round(value, 3) for key, value in rounds[-1].items()}, file=sys.stderr)
    medians = {key: round(statistics.median(row[key] for row in rounds), 3) for key in rounds[0]}
    print(json.dumps(medians))


if __name__ == "__main__":
    main()
