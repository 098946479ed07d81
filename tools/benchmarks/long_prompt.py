#!/usr/bin/env python3
"""What a long prompt does to other requests on any OpenAI-compatible server, and they to it.

    tools/benchmarks/long_prompt.py http://127.0.0.1:8080/v1 --prompt 100000

The prompt is read three times, with other tokens each time: alone; while short requests come now
and then; and while replies are generated without a break. A figure that is not in seconds is a
ratio to the same work alone.
"""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from timed_client import Client, Timing, parser, positive

SHORT_PROMPT = 5


def beside(client: Client, prompt: int, reply: int, pause: float) -> tuple[Timing, list[Timing]]:
    """The long prompt's timing, and those of the short requests that began while it was read."""
    shorts: list[Timing] = []
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(client.time, client.completion(prompt, 1))
        while not (shorts and long.done()):
            time.sleep(pause)
            shorts.append(client.time(client.completion(SHORT_PROMPT, reply)))
    timing = long.result()
    return timing, [each for each in shorts if each.sent < timing.arrivals[0]] or shorts


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--prompt", type=positive, default=12000, help="tokens")
    arguments.add_argument("--short", type=positive, default=16, help="tokens of a short reply")
    arguments.add_argument("--reply", type=positive, default=128, help="tokens of a running reply")
    options = arguments.parse_args()
    client = Client(options)

    def alone(prompt: int, reply: int, repeats: int) -> float:
        timings = (client.time(client.completion(prompt, reply)) for _ in range(repeats))
        return statistics.median(each.whole for each in timings)

    short_alone = alone(SHORT_PROMPT, options.short, 5)
    reply_alone = alone(SHORT_PROMPT, options.reply, 3)
    prompt_alone = alone(options.prompt, 1, 1)
    _, shorts = beside(client, options.prompt, options.short, prompt_alone / 10)
    prompt, replies = beside(client, options.prompt, options.reply, 0)
    overlapping = [each for each in replies if each.arrivals[-1] <= prompt.arrivals[0]] or replies
    gaps = (b - a for each in replies for a, b in pairwise([each.sent, *each.arrivals]))
    summary = {
        "prompt_alone_seconds": prompt_alone,
        "short_alone_seconds": short_alone,
        "short_time_median": statistics.median(each.whole for each in shorts) / short_alone,
        "short_time_worst": max(each.whole for each in shorts) / short_alone,
        "reply_speed": reply_alone / statistics.mean(each.whole for each in overlapping),
        "reply_longest_pause_seconds": max(gaps),
        "prompt_speed": prompt_alone / prompt.whole,
    }
    print(json.dumps({key: round(value, 4) for key, value in summary.items()}))


if __name__ == "__main__":
    main()
