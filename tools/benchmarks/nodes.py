#!/usr/bin/env python3
"""Two nodes on loopback, each pinned to one core, against one node and against one process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import command
from relay import Relay
from server_client import Worker

PARTS = ("decode", "prefill", "fast-link", "slow-link", "load")
DELAY = 0.005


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
        parser.add_argument("-r", "--rounds", type=int, default=3, help="the best of these counts")
        parser.add_argument("-p", "--prompt", type=int, default=2048)
        self.options, self.flags = parser.parse_known_args()
        if len(self.options.cores) < 2:
            parser.error("it needs two cores")
        self.cores: list[int] = self.options.cores[:2]
        self.has_missed = False

    def worker(self, *flags: object) -> closing[Worker]:
        with pinned(self.cores[1]):
            return closing(Worker(self.options.program, ["-t", 1, *flags]))

    def ask(self, verb: str, *flags: object, threads: int = 1) -> Any:
        model = ("-m", self.options.model, "-t", threads)
        with pinned(*self.cores[:threads]):
            return command.ask(self.options.program, verb, *model, *flags, *self.flags)

    def time(self, prompt: int, reply: int, *flags: object, threads: int = 1) -> Any:
        counts = ("-p", prompt, "-n", reply, "-r", 1, "--no-warmup")
        return self.ask("bench", *counts, *flags, threads=threads)

    def judge(self, what: str, value: float, least: float, most: float = float("inf")) -> None:
        holds = least <= value <= most
        self.has_missed |= not holds
        aim = f"at least {least}" if most == float("inf") else f"{least} to {most}"
        print(f"  {what}: {value:.3f} ({aim}{'' if holds else ': MISSED'})", flush=True)

    def race(self, field: str, setups: dict[str, Sequence[object]], *counts: int) -> list[float]:
        """The setups take turns, so that a slow minute of the machine hits them all."""
        best = dict.fromkeys(setups, 0.0)
        for _ in range(self.options.rounds):
            for name, flags in setups.items():
                threads = 2 if name == "one process" else 1
                found = self.time(counts[0], counts[1], *flags, threads=threads)[field]
                best[name] = max(best[name], found)
        print(field, ", ".join(f"{name} {speed:.2f}" for name, speed in best.items()))
        return list(best.values())

    def decode(self) -> None:
        with self.worker("-m", self.options.model) as far:
            splits = {f"{way} split": even(way, far.address) for way in ("tensor", "layer")}
            setups = {"one node": (), "one process": (), **splits}
            one, both, tensor, layer = self.race("decode_tps", setups, 0, 32)
        self.judge("tensor split / one process with both cores", tensor / both, 0.9)
        print(f"  tensor split / one node: {tensor / one:.3f}")
        self.judge("layer split / one node", layer / one, 0.97)

    def prefill(self) -> None:
        chunk = ("--chunk", 256)
        with self.worker("-m", self.options.model) as far:
            setups: dict[str, Sequence[object]] = {"one node": chunk}
            setups["layer split"] = (*chunk, *even("layer", far.address))
            one, layer = self.race("prefill_tps", setups, self.options.prompt, 0)
        self.judge("layer split / one node", layer / one, 1.5)

    def predict(self, expected: str, *flags: object) -> None:
        plan = self.ask("plan", "-c", 640, *flags)
        print(f"auto takes the split `{plan['split']}`")
        self.judge(f"it is `{expected}`", plan["split"] == expected, 1)
        found = self.time(512, 128, "-c", 640, *flags)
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
        print(f"load: one node {self.time(0, 1)['load_seconds']:.2f} s")
        for name, flags in {"streamed": (), "from its copy": ("-m", self.options.model)}.items():
            with self.worker(*flags) as far:
                whole = ("--set", "device.far.plugin=rpc-tcp")
                found = self.time(0, 1, *whole, "--set", f"device.far.address={far.address}")
                told = far.log().splitlines()[-1].rpartition("Of its weights, ")[2]
                print(f"  on a worker, {name}: {found['load_seconds']:.2f} s; {told}")


def even(split: str, address: str) -> Sequence[object]:
    return "--rpc", address, "--split", split, "--shares", "local:1,rpc1:1"


def main() -> None:
    bench = Bench()
    for part in bench.options.only:
        getattr(bench, part.replace("-", "_"))()
    raise SystemExit(bench.has_missed)


if __name__ == "__main__":
    main()
