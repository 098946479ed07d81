#!/usr/bin/env python3
"""Times a CPU plugin beside peers' llama-bench programs, in alternating runs.

    tools/benchmarks/cpu.py model.gguf --peer llama.cpp=PATH/llama-bench \\
        --peer 'ik_llama.cpp=PATH/llama-bench -rtr 0,1'

A machine's speed drifts, so each ratio is taken within one round, and their median is reported. A
peer that is given lists of settings counts with its best in each test.
"""

import argparse
import json
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from command import PROGRAM, ask, output_of

TESTS = ("prefill", "decode")

Speeds = dict[str, float]  # tokens a second, by test
Round = dict[str, Speeds]  # by engine; the plugin under test is the first


def shared_flags(options: argparse.Namespace, prompt: int) -> list[str]:
    flags = ["-m", options.model, "-t", options.threads, "-p", prompt, "-n", options.generate]
    return [*map(str, flags), "-r", "1"]


def time_plugin(options: argparse.Namespace, plugin: str, streams: int = 1) -> Speeds:
    flags = shared_flags(options, options.prompt if streams == 1 else 0)
    result = ask(options.program, "bench", "--plugin", plugin, "--parallel", streams, *flags)
    return {test: result[f"{test}_tps"] for test in TESTS if result[f"{test}_tps"]}


def time_peer(options: argparse.Namespace, command: str) -> Speeds:
    output = output_of(
        [*shlex.split(command), *shared_flags(options, options.prompt), "-o", "json"]
    )
    decoder = json.JSONDecoder()
    speeds: Speeds = {}
    start = output.find("{")
    while start >= 0:  # some peers print notices between the results
        result: dict[str, Any]
        result, end = decoder.raw_decode(output, start)
        test = "prefill" if result["n_prompt"] else "decode"
        speeds[test] = max(speeds.get(test, 0), result["avg_ts"])
        start = output.find("{", end)
    if not speeds:
        sys.exit(f"{command} gave no results. Is it a llama-bench?")
    return speeds


def time_round(options: argparse.Namespace, backwards: bool) -> Round:
    names = [*options.plugin, *options.peer]
    streams = f"{options.plugin[0]}, {options.streams} streams"
    if options.streams > 1:
        names.insert(1, streams)
    measured: Round = {}
    for name in reversed(names) if backwards else names:
        if name in options.peer:
            measured[name] = time_peer(options, options.peer[name])
        elif name == streams:
            measured[name] = time_plugin(options, options.plugin[0], options.streams)
        else:
            measured[name] = time_plugin(options, name)
    return {name: measured[name] for name in names}


def report(rounds: list[Round]) -> None:
    first = next(iter(rounds[0]))
    print(f"{len(rounds)} rounds; medians, and the range of the ratio\n")
    print(f"| Engine | Test | Tokens/s | {first} over it |\n|---|---|--:|--:|")
    for name, speeds in rounds[0].items():
        for test in speeds:
            speed = statistics.median(each[name][test] for each in rounds)
            ratios = [each[first][test] / each[name][test] for each in rounds]
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"| {name} | {test} | {speed:.1f} | {'' if name == first else ratio} |")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument(
        "--plugin", action="append", help="cpu-avx2 by default; more are timed like peers"
    )
    parser.add_argument("--streams", type=int, default=1, help="also decode so many at once")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generate", type=int, default=64)
    parser.add_argument("-r", "--rounds", type=int, default=5)
    parser.add_argument("--record", type=Path, help="keeps the rounds, and adds to those it has")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    options = parser.parse_args()
    if any("=" not in peer for peer in options.peer):
        parser.error("--peer takes NAME=COMMAND")
    if options.rounds < 1:
        parser.error("--rounds takes at least 1")
    options.peer = dict(peer.split("=", 1) for peer in options.peer)
    options.plugin = options.plugin or ["cpu-avx2"]
    return options


def main() -> None:
    options = parse()
    setup = [*shared_flags(options, options.prompt), options.plugin, options.peer, options.streams]
    rounds: list[Round] = []
    if options.record and options.record.exists():
        recorded = json.loads(options.record.read_text())
        if recorded["setup"] != setup:
            sys.exit(f"{options.record} holds rounds of other settings. Name a new file.")
        rounds = recorded["rounds"]
    for _ in range(options.rounds):
        rounds.append(time_round(options, backwards=len(rounds) % 2 == 1))
        if options.record:
            options.record.write_text(json.dumps({"setup": setup, "rounds": rounds}))
    report(rounds)


if __name__ == "__main__":
    main()
