#!/usr/bin/env python3
"""The table of docs/cuda.md: speed and device memory, beside llama.cpp's speed and the limit.

    tools/benchmarks/gpu_speed.py FOLDER --plugin cuda-sm90a --bandwidth 4300 --teraflops 790 \\
        --llama-bin ~/llama.cpp/build/bin

FOLDER holds files from shape_model.py, named for their shapes, such as qwen3-8b.gguf. Missing ones
are skipped. llama.cpp runs each test right after Sparkplug does.
"""

import argparse
import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from command import PROGRAM, output_of


@dataclass(frozen=True)
class Figure:
    name: str
    prompt: int = 0  # 0 is decode
    depth: int = 0
    streams: int = 1
    cost: float = 0  # of a token: GB read in decode, GFLOP in prefill; 0 if it varies


# Each entry is one run of `bench`: a shape, its flags, and the figures taken from it.
RUNS = [
    (
        "qwen3-8b",
        "-p 512,2048",
        [
            Figure("decode", cost=4.67),
            Figure("prefill 512", prompt=512, cost=14.0),
            Figure("prefill 2048", prompt=2048, cost=14.5),
        ],
    ),
    (
        "qwen3-8b",
        "-p 2048 -d 16384",
        [
            Figure("decode at depth 16,384", depth=16384, cost=7.09),
            Figure("prefill 2048 at depth 16,384", 2048, 16384, cost=24.2),
        ],
    ),
    (
        "qwen3-8b",
        "-p 0 -d 16384 --kv int8",
        [Figure("decode at depth 16,384, int8 KV", depth=16384, cost=5.96)],
    ),
    (
        "qwen3-8b",
        "-p 0 -d 512 --parallel 4,16",
        [
            Figure("4 streams", depth=512, streams=4, cost=1.25),
            Figure("16 streams", depth=512, streams=16, cost=0.377),
        ],
    ),
    (
        "qwen3-8b",
        "-p 2048 --set device.{plugin}.portable=true",
        [
            Figure("decode, portable", cost=4.67),
            Figure("prefill 2048, portable", prompt=2048, cost=14.5),
        ],
    ),
    (
        "qwen3-30b-a3b",
        "-p 2048",
        [
            Figure("decode", cost=1.92),
            Figure("prefill 2048", prompt=2048, cost=6.25),
        ],
    ),
    (
        "qwen3-30b-a3b",
        "-p 0 -d 512 --parallel 4,16",
        [
            Figure("4 streams", depth=512, streams=4),
            Figure("16 streams", depth=512, streams=16),
        ],
    ),
    (
        "qwen3.6-27b",
        "-p 2048",
        [
            Figure("decode", cost=15.8),
            Figure("prefill 2048", prompt=2048, cost=49.1),
        ],
    ),
    (
        "qwen3.6-35b-a3b",
        "-p 2048",
        [
            Figure("decode", cost=1.98),
            Figure("prefill 2048", prompt=2048, cost=5.05),
        ],
    ),
    (
        "qwen3-coder-next",
        "-p 2048",
        [
            Figure("decode", cost=2.41),
            Figure("prefill 2048", prompt=2048, cost=6.7),
        ],
    ),
    (
        "qwen3.6-35b-a3b",
        "-p 2048 --mmap-experts --set device.{plugin}.memory=8G",
        [
            Figure("decode in 8 GiB"),
            Figure("prefill 2048 in 8 GiB", prompt=2048),
        ],
    ),
    (
        "qwen3.8-flash-next",
        "-p 2048",
        [
            Figure("decode", cost=4.84),
            Figure("prefill 2048", prompt=2048, cost=12.3),
        ],
    ),
    (
        "qwen3.8-flash-next",
        "-p 2048 -d 131072",
        [
            Figure("decode at depth 131,072", depth=131072, cost=4.99),
            Figure("prefill 2048 at depth 131,072", 2048, 131072, cost=13.0),
        ],
    ),
    (
        "gpt-oss-20b",
        "-p 2048",
        [
            Figure("decode", cost=2.58),
            Figure("prefill 2048", prompt=2048, cost=6.28),
        ],
    ),
    (
        "gemma-4-26b-a4b",
        "-p 2048",
        [
            Figure("decode", cost=2.59),
            Figure("prefill 2048", prompt=2048, cost=6.65),
        ],
    ),
]

DRAFTING_SHAPES = ("qwen3-8b", "qwen3.6-27b")
# A negative penalty makes the reply repeat one token, so that every draft of a lookup stands.
REPEATING = "-p 0 -d 512 --temp 0 --frequency-penalty -2"
TOKENS = 128
PEER_CPU_LAYERS = 29  # of the 35B's 40, which leaves llama.cpp 8 GiB on the GPU too


def query(field: str) -> str:
    words = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits", "--id=0"]
    return output_of(words).strip()


def bench(words: list[str]) -> tuple[list[Any], str]:
    """Its lines, and the most memory that the GPU had in use meanwhile."""
    samples: list[str] = []
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.5):
            samples.append(query("memory.used"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        output = output_of(words)
    finally:
        ended.set()
        watcher.join()
    used = [int(sample) for sample in samples if sample.isdigit()]  # a GB10 reports none
    peak = f"{max(used) * 2**20 / 1e9:.2f} GB" if used else "unknown"
    return [json.loads(line) for line in output.splitlines()], peak


def peer_speeds(model: Path, flags: str, figures: list[Figure], folder: Path) -> list[float]:
    """The figures of one run all have one depth, and either all or none have several streams."""
    common = ["-m", str(model), "-ngl", "99", "-fa", "on", "-ub", "2048"]
    common += ["-ctk", "q8_0", "-ctv", "q8_0"] if "--kv int8" in flags else []
    common += ["-ncmoe", str(PEER_CPU_LAYERS)] if "--mmap-experts" in flags else []
    depth = str(figures[0].depth)
    if figures[0].streams > 1:
        streams = ",".join(str(figure.streams) for figure in figures)
        sizes = ["-c", "16384", "-npp", depth, "-ntg", str(TOKENS), "-npl", streams]
        words = [str(folder / "llama-batched-bench"), *common, *sizes, "--output-format", "jsonl"]
        lines = [json.loads(line) for line in output_of(words).splitlines() if line[:1] == "{"]
        return [line["speed_tg"] for line in lines]
    prompts = ",".join(str(figure.prompt) for figure in figures if figure.prompt) or "0"
    sizes = ["-p", prompts, "-n", str(TOKENS), "-d", depth, "-r", "3", "-o", "json"]
    tests = json.loads(output_of([str(folder / "llama-bench"), *common, *sizes]))
    speeds = {test["n_prompt"]: test["avg_ts"] for test in tests}
    return [speeds[figure.prompt] for figure in figures]


def cells(figure: Figure, lines: list[Any], peer: float, options: argparse.Namespace) -> list[str]:
    speed = next(
        line["prefill_tps" if figure.prompt else "decode_tps"]
        for line in lines
        if (line["depth"], line["parallel"]) == (figure.depth, figure.streams)
        and figure.prompt in (0, line["prompt"])
    )
    rate = options.teraflops * 1000 if figure.prompt else options.bandwidth
    return [
        figure.name,
        f"{speed:,.0f}",
        f"{peer:,.0f}" if peer else "",
        f"{speed / peer:.2f}" if peer else "",
        f"{speed * figure.cost / rate:.0%}" if figure.cost else "",
    ]


def bench_words(model: Path, flags: str, options: argparse.Namespace) -> list[str]:
    words = [str(options.program), "bench", "-m", str(model), "--plugin", options.plugin]
    return [*words, "-n", str(TOKENS), "-r", str(options.repeats), "--json", *flags.split()]


def drafting_cost(model: Path, options: argparse.Namespace) -> str:
    """The time of a step with three drafts, over that of a plain one. The first few steps of a
    reply have nothing to look up, and are taken to cost what plain ones do."""
    plain, drafting = (
        json.loads(output_of(bench_words(model, f"{REPEATING} --draft {drafts}", options)))
        for drafts in ("off", 3)
    )
    tokens = TOKENS * options.repeats
    long_steps = drafting["drafted"] / 3
    short_steps = tokens - drafting["accepted"] - long_steps
    cost = (tokens * plain["decode_tps"] / drafting["decode_tps"] - short_steps) / long_steps
    return (
        f"{model.stem}: a step of 4 rows costs {cost:.2f} of one; {plain['decode_tps']:,.0f} "
        f"tokens/s become {drafting['decode_tps']:,.0f} with {drafting['accepted']} of "
        f"{drafting['drafted']} drafts accepted"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plugin", required=True)
    parser.add_argument("--bandwidth", type=float, required=True, help="the card's, in GB/s")
    parser.add_argument("--teraflops", type=float, required=True, help="the card's, in F16")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--llama-bin", type=Path, help="the folder of llama.cpp's programs")
    options = parser.parse_args()

    notes = [query("name")]
    print("| Shape | Test | Tokens/s | llama.cpp | Ratio | Of the limit |")
    print("|---|---|--:|--:|--:|--:|")
    for shape, template, figures in RUNS:
        model = options.folder / f"{shape}.gguf"
        flags = template.format(plugin=options.plugin)
        if not model.exists():
            notes.append(f"skipped {shape} {flags}: there is no {model}")
            continue
        lines, peak = bench(bench_words(model, flags, options))
        peers = [0.0] * len(figures)
        if options.llama_bin:
            peers = peer_speeds(model, flags, figures, options.llama_bin)
        for figure, peer in zip(figures, peers, strict=True):
            print("|", " | ".join([shape, *cells(figure, lines, peer, options)]), "|", flush=True)
        notes.append(
            f"{shape} {flags}: file {model.stat().st_size / 1e9:.2f} GB, planned "
            f"{lines[0]['planned_bytes'] / 1e9:.2f} GB, peak {peak}, "
            f"loaded in {lines[0]['load_seconds']:.1f} s"
        )
    models = [options.folder / f"{shape}.gguf" for shape in DRAFTING_SHAPES]
    notes += [drafting_cost(model, options) for model in models if model.exists()]
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
