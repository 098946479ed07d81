#!/usr/bin/env python3
"""One CUDA rank of two, timed against a peer that threads of this machine play.

    tools/benchmarks/rank_speed.py -m FOLDER/qwen3.6-27b.gguf --plugin cuda-sm90a

The rank holds half of the model. Its parts go through the real exchange and encryption, and come
back as the peer's, as late as a link between two Sparks would deliver them. So no rank ever waits
for a slower one. It takes nine idle cores.
"""

import argparse
import json
import re
import subprocess
import sys
from typing import Any, NamedTuple

from command import BUILD, output_of, parser

# As in mirror/wire.h.
LATENCY_MICROSECONDS = 1.5
RAIL_BYTES_A_MICROSECOND = 14e3

# The longest prompt whose sums are not overlapped with arithmetic, and so can be timed alone.
SHORT_PROMPT = 256


class Reduction(NamedTuple):
    floats: int
    microseconds: float


def bench_words(options: argparse.Namespace, flags: list[str], split: bool) -> list[str]:
    devices = {"local.plugin": options.plugin}
    if split:
        devices |= {"peer.plugin": options.mirror, "peer.encrypt": options.encrypt}
    words = [options.program, "bench", "-m", options.model, "--draft", "off", "--json"]
    words += [f"--set=device.{key}={value}" for key, value in devices.items()]
    words += ["--split", "tensor", "-ts", "local:1,peer:1"] if split else []
    return [str(word) for word in (*words, *flags)]


def speeds(words: list[str]) -> Any:
    return json.loads(output_of(words))


def reduction_in(profile: str, kernel: str, rows: int) -> Reduction:
    """The kernel's mean time, for the width of sum that is the commonest."""
    lines = re.findall(rf"(\d+) x +([\d.]+) us  {kernel} +{rows} rows: (\d+)", profile)
    if not lines:
        sys.exit(f"the profile has no line for `{kernel}`. Give a CUDA plugin.\n{profile}")
    _, microseconds, columns = max(lines, key=lambda line: int(line[0]))
    return Reduction(rows * int(columns), float(microseconds))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--plugin", required=True)
    arguments.add_argument("--mirror", default=BUILD / "benchmarks/mirror.so")
    arguments.add_argument("--encrypt", choices=("true", "false"), default="true")
    arguments.add_argument("--prompt", type=int, default=2048)
    arguments.add_argument("--tokens", type=int, default=128)
    options, flags = arguments.parse_known_args()

    flags += ["-n", str(options.tokens)]
    timed = [*flags, "-p", str(options.prompt)]
    whole, rank = (speeds(bench_words(options, timed, split)) for split in (False, True))
    for name in ("decode", "prefill"):
        one, two = whole[f"{name}_tps"], rank[f"{name}_tps"]
        print(f"{name}: {one:,.0f} tokens/s whole, {two:,.0f} as a rank: {two / one:.2f} times")

    rows = min(options.prompt, SHORT_PROMPT)
    profiled = [*flags, "-p", str(rows), "--set=device.local.profile=true"]
    done = subprocess.run(bench_words(options, profiled, True), capture_output=True, text=True)
    sent, awaited = (reduction_in(done.stderr, each, 1) for each in ("send part", "await sum"))
    token = Reduction(sent.floats, sent.microseconds + awaited.microseconds)
    wire = LATENCY_MICROSECONDS + 4 * token.floats / RAIL_BYTES_A_MICROSECOND
    print(
        f"a token's sum of {token.floats:,} floats: {token.microseconds:.1f} us, "
        f"{token.microseconds - wire:.1f} beyond the wire"
    )
    prompt = reduction_in(done.stderr, "round part", rows)
    print(
        f"a sum of {rows} rows in BF16: {prompt.microseconds:,.0f} us, "
        f"{2e-3 * prompt.floats / prompt.microseconds:.1f} GB/s"
    )


if __name__ == "__main__":
    main()
