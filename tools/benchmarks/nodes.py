#!/usr/bin/env python3
"""Two nodes on loopback, each pinned to one core, against one node and against one process."""

import math
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from statistics import mean, median
from typing import Any

import command
from relay import Relay
from server_client import TEXT, Server, Worker

PARTS = ("decode", "prefill", "fast-link", "slow-link", "load", "encryption")
DELAY = 0.005
PLAIN: dict[str, object] = {"ignore_eos": True, "cache_prompt": False, "temperature": 0}

Setups = dict[str, tuple[Sequence[int], Sequence[object]]]  # the cores and the flags, by name


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Children that are started meanwhile keep to these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Bench:
    def __init__(self) -> None:
        parser = command.parser(__doc__)
        parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
        parser.add_argument("--cores", nargs=2, type=int, default=sorted(os.sched_getaffinity(0)))
        parser.add_argument("-r", "--rounds", type=int, default=30, help="prefill takes a tenth")
        parser.add_argument("--seconds", type=float, default=math.inf, help="ends a race early")
        parser.add_argument("-p", "--prompt", type=int, default=2048)
        self.options, self.flags = parser.parse_known_args()
        if len(self.options.cores) < 2:
            parser.error("it needs two cores")
        self.cores: list[int] = self.options.cores[:2]
        self.has_missed = False

    def worker(self, *flags: object) -> closing[Worker]:
        with pinned(self.cores[1]):
            return closing(Worker(self.options.program, ["-t", 1, *flags]))

    def ask(self, verb: str, *flags: object) -> Any:
        model = ("-m", self.options.model, "-t", 1)
        with pinned(self.cores[0]):
            return command.ask(self.options.program, verb, *model, *flags, *self.flags)

    def bench(self, prompt: int, reply: int, *flags: object) -> Any:
        counts = ("-p", prompt, "-n", reply, "-r", 1, "--no-warmup")
        return self.ask("bench", *counts, *flags)

    def judge(self, what: str, value: float, least: float, most: float = float("inf")) -> None:
        holds = least <= value <= most
        self.has_missed |= not holds
        aim = f"at least {least}" if most == float("inf") else f"{least} to {most}"
        print(f"  {what}: {value:.3f} ({aim}{'' if holds else ': MISSED'})", flush=True)

    def server(self, cores: Sequence[int], *flags: object) -> closing[Server]:
        model = ("-m", self.options.model, "-t", len(cores), "-c", self.options.prompt + 64)
        with pinned(*cores):
            return closing(
                Server(self.options.program, [*model, "--draft", "off", *flags, *self.flags])
            )

    def race(self, setups: Setups, prompt: int, reply: int, rounds: int) -> dict[str, list[float]]:
        """Seconds for each token. All stay loaded and take short turns, as a shared machine's
        speed drifts from second to second."""
        request = {"prompt": [number % 256 for number in range(prompt)], "max_tokens": reply + 1}
        field = "predicted_per_second" if reply else "prompt_per_second"
        times: dict[str, list[float]] = {name: [] for name in setups}
        end = time.monotonic() + self.options.seconds
        with ExitStack() as stack:
            servers = {
                name: stack.enter_context(self.server(cores, *flags))
                for name, (cores, flags) in setups.items()
            }
            for number in range(rounds):
                if number > 1 and time.monotonic() > end:
                    break
                for name, server in list(servers.items())[:: -1 if number % 2 else 1]:
                    time.sleep(0.1)  # until the last one's worker has stopped spinning
                    answer = server.call(TEXT, PLAIN | request)[1]
                    times[name].append(1 / answer["timings"][field])
        print(", ".join(f"{name} {1 / median(each):.2f}" for name, each in times.items()), field)
        return times

    def decode(self) -> None:
        first, second = self.cores
        with self.worker() as far:
            setups: Setups = {
                "first core": ([first], ()),
                "layer split": ([first], even("layer", far.address)),
                "second core": ([second], ()),
                "one process": (self.cores, ()),
                "tensor split": ([first], even("tensor", far.address)),
            }
            times = self.race(setups, 1, 6, self.options.rounds)
        one = [mean(pair) for pair in zip(times["first core"], times["second core"], strict=True)]
        tensor = times["tensor split"]
        self.judge("tensor split / one process", gain(times["one process"], tensor), 0.9)
        print(f"  tensor split / one node: {gain(one, tensor):.3f}")
        self.judge("layer split / one node", gain(one, times["layer split"]), 0.97)

    def prefill(self) -> None:
        chunk = ("--chunk", 256)
        with self.worker() as far:
            setups: Setups = {
                "one node": (self.cores[:1], chunk),
                "layer split": (self.cores[:1], (*chunk, *even("layer", far.address))),
            }
            times = self.race(setups, self.options.prompt, 0, max(1, self.options.rounds // 10))
        self.judge("layer split / one node", gain(*times.values()), 1.5)

    def encryption(self) -> None:
        """One worker serves all four, as it leaves the choice to each client."""
        splits = ("tensor", "layer")
        with tempfile.TemporaryDirectory() as folder:
            key = ("--key-file", f"{folder}/key")
            command.output_of([self.options.program, "keygen", *key])
            with self.worker(*key, "--set", "worker.encrypt=false") as far:
                setups: Setups = {
                    f"{split} {name}": (
                        self.cores[:1],
                        (*even(split, far.address), *key, f"--set=device.rpc1.encrypt={value}"),
                    )
                    for split in splits
                    for name, value in (("plain", "false"), ("encrypted", "true"))
                }
                times = self.race(setups, 1, 8, self.options.rounds)
                links = re.findall(r"over TCP with (.*)\.", far.log())
        if [each == "no encryption" for each in links] != [True, False] * len(splits):
            raise SystemExit(f"The links were not as asked: {links}")
        for split in splits:
            pair = times[f"{split} plain"], times[f"{split} encrypted"]
            self.judge(f"{split} split's decode, {links[1]} / plain", gain(*pair), 0.97)
            low, high = gain_interval(*pair)
            print(f"    {low:.3f} to {high:.3f} at 95% confidence, from {len(pair[0])} rounds")

    def predict(self, expected: str, *flags: object) -> None:
        plan = self.ask("plan", "-c", 640, *flags)
        print(f"auto takes the split `{plan['split']}`")
        self.judge(f"it is `{expected}`", plan["split"] == expected, 1)
        found = self.bench(512, 128, "-c", 640, *flags)
        for field in ("prefill_tps", "decode_tps"):
            print(f"  {field}: predicted {plan[field]:.2f}, measured {found[field]:.2f}")
            self.judge("predicted / measured time", found[field] / plan[field], 0.75, 1.25)

    def fast_link(self) -> None:
        with self.worker("-m", self.options.model) as far:
            self.predict("tensor", "--rpc", far.address)

    def slow_link(self) -> None:
        """Every link is delayed, and neither node holds the model."""
        cap = int(0.75 * self.ask("plan", "-c", 640)["devices"][0]["bytes"])
        capped = ("--set", "device.local.plugin=auto", "--set", f"device.local.memory={cap}")
        with self.worker(*capped) as far, closing(Relay(far.port, DELAY)) as link:
            self.predict("layer", *capped, "--rpc", link.address)

    def load(self) -> None:
        print(f"load: one node {self.bench(0, 1)['load_seconds']:.2f} s")
        for name, flags in {"streamed": (), "from its copy": ("-m", self.options.model)}.items():
            with self.worker(*flags) as far:
                whole = ("--set", "device.far.plugin=rpc-tcp")
                found = self.bench(0, 1, *whole, "--set", f"device.far.address={far.address}")
                told = far.log().splitlines()[-1].rpartition("Of its weights, ")[2]
                print(f"  on a worker, {name}: {found['load_seconds']:.2f} s; {told}")


def gain(before: Sequence[float], after: Sequence[float]) -> float:
    """The median of the rounds' ratios."""
    return median(old / new for old, new in zip(before, after, strict=True))


def gain_interval(before: Sequence[float], after: Sequence[float]) -> tuple[float, float]:
    """The median's 95% confidence interval, by order statistics."""
    ratios = sorted(old / new for old, new in zip(before, after, strict=True))
    outside = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))) - 1)
    return ratios[outside], ratios[-1 - outside]


def even(split: str, address: str) -> Sequence[object]:
    return "--rpc", address, "--split", split, "--shares", "local:1,rpc1:1"


def main() -> None:
    bench = Bench()
    for part in bench.options.only:
        getattr(bench, part.replace("-", "_"))()
    raise SystemExit(bench.has_missed)


if __name__ == "__main__":
    main()
