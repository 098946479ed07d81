#!/usr/bin/env python3
"""The table of docs/cuda.md: speed and device memory, beside llama.cpp's speed and the limit.

    tools/benchmarks/gpu_speed.py FOLDER --plugin cuda-sm90a --bandwidth 4300 --teraflops 790 \\
        --llama-bin ~/llama.cpp/build/bin

FOLDER holds files from shape_model.py, named for their shapes, such as qwen3-8b.gguf, and folders
from shape_checkpoint.py, such as qwen3.6-27b-nvfp4. A file that was written with --layers has their
count too, as in minimax-m2-35.gguf. Missing ones are skipped. llama.cpp runs each test of a GGUF
file right after Sparkplug does.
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
    # Of a token: GB read in decode, GFLOP in prefill. 0 if it varies; None for `bench`'s count.
    cost: float | None = 0


@dataclass(frozen=True)
class Run:
    """One run of `bench`, and the figures that are taken from it."""

    model: str
    flags: str
    figures: list[Figure]
    compared: bool = True


def plain_run(shape: str, gigabytes: float, gigaflops: float, *prompts: int) -> Run:
    figures = [Figure("decode", cost=gigabytes)]
    figures += [Figure(f"prefill {prompt}", prompt) for prompt in prompts]
    figures += [Figure("prefill 2048", 2048, cost=gigaflops)]
    return Run(f"{shape}.gguf", f"-p {','.join(map(str, (*prompts, 2048)))}", figures)


def main_runs(shape: str, gigabytes: float, gigaflops: float, streams: list[int]) -> list[Run]:
    return [
        plain_run(shape, gigabytes, gigaflops, 64, 256),
        *(
            Run(
                f"{shape}.gguf",
                "-p 2048 -n 0" + "".join(f" --set device.{{plugin}}.{key}=true" for key in keys),
                [
                    Figure(
                        ", ".join(["prefill 2048", *keys]),
                        2048,
                        cost=0 if "int8" in keys else gigaflops,
                    )
                ],
                compared=False,
            )
            for keys in (["portable"], ["int8"], ["portable", "int8"])
        ),
        Run(
            f"{shape}.gguf",
            f"-p 0 -n {STREAM_TOKENS} -r 1 -d 128 --parallel {','.join(map(str, streams))}",
            [Figure(f"{count} streams", depth=128, streams=count) for count in streams],
        ),
    ]


TOKENS = 128
STREAM_TOKENS = 64
PEER_CPU_LAYERS = 29  # of the 35B's 40, which leaves llama.cpp 8 GiB on the GPU too
# Of the models that are too large for an H100, as many layers as leave room for either program.
FITTING_LAYERS = {
    "glm-5.3-flash": 20,
    "deepseek-v4-flash": 21,
    "nemotron-3-super": 78,
    "minimax-m2": 35,
}
RUNS = [
    *main_runs("qwen3-8b", 4.67, 14.5, [16, 64, 256]),
    Run(
        "qwen3-8b.gguf",
        "-p 2048 -d 16384",
        [
            Figure("decode at depth 16,384", depth=16384, cost=7.09),
            Figure("prefill 2048 at depth 16,384", 2048, 16384, cost=24.2),
        ],
    ),
    Run(
        "qwen3-8b.gguf",
        "-p 0 -d 16384 --kv int8",
        [Figure("decode at depth 16,384, int8 KV", depth=16384, cost=5.96)],
    ),
    *main_runs("qwen3-30b-a3b", 1.92, 6.25, [16, 64, 256]),
    *main_runs("qwen3.6-27b", 15.8, 49.1, [16, 64]),
    *main_runs("qwen3.6-35b-a3b", 1.98, 5.05, [16, 64]),
    Run(
        "qwen3.6-35b-a3b.gguf",
        "-p 2048 --mmap-experts --set device.{plugin}.memory=8G",
        [Figure("decode in 8 GiB"), Figure("prefill 2048 in 8 GiB", 2048)],
    ),
    plain_run("qwen3-coder-next", 2.41, 6.7),
    plain_run("qwen3.8-flash-next", 4.84, 12.3),
    Run(
        "qwen3.8-flash-next.gguf",
        "-p 2048 -r 1 -d 131072",
        [
            Figure("decode at depth 131,072", depth=131072, cost=4.99),
            Figure("prefill 2048 at depth 131,072", 2048, 131072, cost=13.0),
        ],
        compared=False,
    ),
    plain_run("gpt-oss-20b", 2.58, 6.28),
    plain_run("gemma-4-26b-a4b", 2.59, 6.65),
    *(
        Run(
            f"{shape}-{layers}.gguf",
            "-p 2048 --draft off",
            [Figure("decode", cost=None), Figure("prefill 2048", 2048)],
        )
        for shape, layers in FITTING_LAYERS.items()
    ),
    *(
        Run(
            f"{shape}-{quant}",
            "-p 2048",
            [Figure("decode", cost=None), Figure("prefill 2048", 2048, cost=gigaflops)],
            compared=False,
        )
        for shape, gigaflops in (("qwen3.6-27b", 49.1), ("qwen3.6-35b-a3b", 5.05))
        for quant in ("nvfp4", "fp8", "w4a16", "awq")
    ),
]

# Each has a shape, a count of drafts and a depth.
DRAFTING = [
    ("qwen3-8b", 3, 512),
    ("qwen3.6-27b", 3, 512),
    ("qwen3.6-27b", 15, 512),
    ("qwen3.6-27b", 15, 100000),
]
# A negative penalty makes the reply repeat one token, so that every draft of a lookup stands.
REPEATING = "-p 0 -r 1 --temp 0 --frequency-penalty -2"
DRAFTING_TOKENS = 384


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
        sizes = [
            "-c",
            str(256 * figures[-1].streams),
            "-npp",
            depth,
            "-ntg",
            str(STREAM_TOKENS),
            "-npl",
            streams,
        ]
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
    cost = lines[0]["token_bytes"] / 1e9 if figure.cost is None else figure.cost
    return [
        figure.name,
        f"{speed:,.0f}",
        f"{peer:,.0f}" if peer else "",
        f"{speed / peer:.2f}" if peer else "",
        f"{speed * cost / rate:.0%}" if cost else "",
    ]


def bench_words(model: Path, flags: str, options: argparse.Namespace) -> list[str]:
    words = [str(options.program), "bench", "-m", str(model), "--plugin", options.plugin]
    usual = {"-n": TOKENS, "-r": options.repeats}
    words += [f"{word}" for pair in usual.items() if pair[0] not in flags.split() for word in pair]
    return [*words, "--json", *flags.split()]


def drafting_cost(model: Path, drafts: int, depth: int, options: argparse.Namespace) -> str:
    """The time of a step with drafts, over that of a plain one. The first few steps of a reply
    have nothing to look up, and are taken to cost what plain ones do."""
    flags = f"{REPEATING} -n {DRAFTING_TOKENS} -d {depth} --draft"
    plain, drafting = (
        json.loads(output_of(bench_words(model, f"{flags} {count}", options)))
        for count in ("off", drafts)
    )
    long_steps = drafting["drafted"] / drafts
    short_steps = DRAFTING_TOKENS - drafting["accepted"] - long_steps
    steps = DRAFTING_TOKENS * plain["decode_tps"] / drafting["decode_tps"]
    return (
        f"{model.stem} at depth {depth:,}: a step of {drafts + 1} rows costs "
        f"{(steps - short_steps) / long_steps:.2f} of one; {plain['decode_tps']:,.0f} "
        f"tokens/s become {drafting['decode_tps']:,.0f} with {drafting['accepted']} of "
        f"{drafting['drafted']} drafts accepted"
    )


def measure(run: Run, options: argparse.Namespace) -> str:
    """Prints the run's rows, and returns a note on its memory."""
    model = options.folder / run.model
    flags = run.flags.format(plugin=options.plugin)
    if not model.exists():
        return f"skipped {flags}: there is no {model}"
    lines, peak = bench(bench_words(model, flags, options))
    peers = [0.0] * len(run.figures)
    if options.llama_bin and run.compared:
        peers = peer_speeds(model, flags, run.figures, options.llama_bin)
    name = run.model.removesuffix(".gguf")
    for figure, peer in zip(run.figures, peers, strict=True):
        print("|", " | ".join([name, *cells(figure, lines, peer, options)]), "|", flush=True)
    files = list(model.glob("*.safetensors")) if model.is_dir() else [model]
    return (
        f"{name} {flags}: {sum(file.stat().st_size for file in files) / 1e9:.2f} GB, planned "
        f"{lines[0]['planned_bytes'] / 1e9:.2f} GB, peak {peak}, "
        f"loaded in {lines[0]['load_seconds']:.2f} s"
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
    notes += [measure(run, options) for run in RUNS]
    for shape, drafts, depth in DRAFTING:
        if (model := options.folder / f"{shape}.gguf").exists():
            notes.append(drafting_cost(model, drafts, depth, options))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
