#!/usr/bin/env python3
"""Throughput and latency of any OpenAI-compatible server, under a closed loop of clients.

    tools/benchmarks/serving_load.py http://127.0.0.1:8080/v1 --clients 64 --prompt 128 --reply 128

Each client streams one completion after another. Prompts are distinct, and lengths vary evenly by
half either way. Throughput counts from the start until the first client finds no request left, so
the tail in which clients fall idle is left out.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from timed_client import Client, Timing, parser, percentile, positive


def tokens_until(timing: Timing, end: float) -> float:
    """A chunk may carry several tokens, so they are spread evenly over the chunks."""
    return timing.tokens * sum(each <= end for each in timing.arrivals) / len(timing.arrivals)


def summarize(timings: list[Timing], clients: int) -> dict[str, float]:
    start = min(each.sent for each in timings)
    end = sorted(each.arrivals[-1] for each in timings)[-clients]
    first_tokens = [each.first_token for each in timings]
    gaps = [later - earlier for each in timings for earlier, later in pairwise(each.arrivals)]
    return {
        "requests": len(timings),
        "tokens_per_second": sum(tokens_until(each, end) for each in timings) / (end - start),
        "first_token_p50": percentile(first_tokens, 0.5),
        "first_token_p99": percentile(first_tokens, 0.99),
        "between_chunks_p50": percentile(gaps or [0], 0.5),
        "between_chunks_p99": percentile(gaps or [0], 0.99),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--clients", type=positive, default=64)
    arguments.add_argument("--prompt", type=positive, default=128, help="mean tokens")
    arguments.add_argument("--reply", type=positive, default=128, help="mean tokens")
    arguments.add_argument("--rounds", type=positive, default=8, help="requests for each client")
    options = arguments.parse_args()
    client = Client(options)

    def vary(mean: int) -> int:
        return max(round(mean * client.random.uniform(0.5, 1.5)), 1)

    client.time(client.completion(options.prompt, 4))  # to warm up
    requests = [
        client.completion(vary(options.prompt), vary(options.reply))
        for _ in range(options.clients * options.rounds)
    ]
    with ThreadPoolExecutor(options.clients) as pool:
        summary = summarize(list(pool.map(client.time, requests)), options.clients)
    print(json.dumps({key: round(value, 4) for key, value in summary.items()}))


if __name__ == "__main__":
    main()
