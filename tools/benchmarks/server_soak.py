#!/usr/bin/env python3
"""Keeps a server busy with mixed requests and hang-ups, while its worker is killed and restarted.

    tools/benchmarks/server_soak.py build/bin/sparkplug -m MODEL --seconds 3600 [flags of serve]

Every reply is held to what `sparkplug run` gives alone, without drafts or a cache. It prints its
counts as JSON, and exits with 1 on a wrong reply, an unexplained error, or growing memory.
"""

import argparse
import json
import random
import re
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from command import ask
from server_client import CHAT, Json, Server, Worker, events, text_of, wait_for

WORDS = ["spark", "plug", "naïve", "引擎", "the", "of", "🔥", "gap", "Zündkerze", "42", "coil"]
CONTEXT = 2048  # small, so that pages are evicted and streams lose their slots
GROWTH = 1.05  # of the last third's median memory over both earlier ones', beyond SLACK
SLACK = 1 << 20


@dataclass
class Case:
    request: Json
    reply: str


def make_cases(program: Path, flags: list[str], count: int) -> list[Case]:
    draw = random.Random(1)

    def words(most: int) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(most // 2 + 1, most)))

    systems = [words(2), words(40), words(90)]
    cases = []
    for index in range(count):
        system, prompt = systems[index % 3], words(draw.choice([2, 10, 40, 100]))
        tokens, temperature = draw.choice([1, 8, 40, 150]), draw.choice([0, 0, 0.8])
        command = ["run", *flags, "--system", system, "-p", prompt, "-n", tokens]
        command += ["--temp", temperature, "--seed", index, "--ignore-eos", "--draft", "off"]
        request = {
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": prompt},
            ],
            "max_tokens": tokens,
            "temperature": temperature,
            "seed": index,
            "ignore_eos": True,
        }
        cases.append(Case(request, ask(program, *command)["text"]))
    return cases


class Soak:
    def __init__(self, server: Server, cases: list[Case], worker_name: str) -> None:
        self.server, self.cases, self.worker_name = server, cases, worker_name
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self.memory: list[int] = []
        self.over = threading.Event()
        self.lock = threading.Lock()
        self.outage_edges = 0  # odd from a kill until the server is healthy again

    def complain(self, problem: str) -> None:
        self.problems.append(problem)
        print(problem, file=sys.stderr)

    def judge_error(self, error: Json, edges_before: int) -> str:
        in_outage = edges_before % 2 == 1 or edges_before != self.outage_edges
        if not (in_outage and error["code"] == "device_lost"):
            self.complain(f"an error outside an outage: {error}")
        elif self.worker_name not in error["message"]:
            self.complain(f"an error that does not name the worker: {error}")
        return "refused_in_outage"

    def ask(self, draw: random.Random) -> str:
        """Makes one request, and gives the name under which to count it."""
        case, edges = draw.choice(self.cases), self.outage_edges
        streamed, hangs_up = draw.random() < 0.6, draw.random() < 0.2
        request = case.request | {"stream": streamed, "cache_prompt": draw.random() < 0.8}
        if hangs_up and not streamed:
            with closing(self.server.send(CHAT, request)):
                time.sleep(draw.random() * 0.02)
            return "hung_up"
        text, outcome = "", "right"
        with self.server.open(CHAT, request) as response:
            is_stream = streamed and response.status == 200
            chunks = events(response) if is_stream else iter([json.load(response), "[DONE]"])
            chunk: Json = None
            for chunk in chunks:
                text += text_of(chunk)
                if "error" in chunk:
                    outcome = self.judge_error(chunk["error"], edges)
                elif hangs_up and draw.random() < 0.3:
                    outcome = "hung_up"
                if outcome != "right":
                    break
        whole = outcome == "right"
        if (text, chunk) != (case.reply, "[DONE]") if whole else not case.reply.startswith(text):
            self.complain(f"a wrong reply: {text!r} for {case.reply!r}, to {request}")
            return "wrong"
        return outcome

    def keep_asking(self, seed: int, pause: float) -> None:
        draw = random.Random(seed)
        while not self.over.is_set():
            try:
                outcome = self.ask(draw)
            except Exception as error:  # a client must not end unnoticed, whatever the cause
                self.complain(f"a request broke: {error!r}")
                outcome = "broken"
            with self.lock:
                self.counts[outcome] += 1
            # All wake on the same beat, so that even a light load arrives in bursts.
            self.over.wait(pause - time.monotonic() % pause if pause else 0.01)

    def measure_memory(self) -> None:
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        self.memory.append(1024 * int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))

    def interrupt(self, worker: Worker, program: Path, flags: list[str]) -> Worker:
        """Kills the worker in the middle of a request, and starts another on its port."""
        with suppress(TimeoutError):
            wait_for(lambda: self.server.metrics()["streams_running"], "a request", patience=10)
        self.outage_edges += 1
        worker.close()
        wait_for(lambda: not self.server.is_healthy(), "/health to notice")
        time.sleep(1)
        worker = Worker(program, flags, worker.port)
        wait_for(self.server.is_healthy, "the server to load again")
        self.outage_edges += 1
        return worker

    def summarize(self, idle_files: int) -> Json:
        files = Path(f"/proc/{self.server.process.pid}/fd")
        wait_for(lambda: self.server.metrics()["requests_in_flight"] == 0, "requests to end")
        wait_for(lambda: self.server.metrics()["kv_cache_usage_ratio"] == 0, "pages to be freed")
        wait_for(lambda: len(list(files.iterdir())) <= idle_files, "files to be closed")
        third = len(self.memory) // 3
        parts = [sorted(self.memory[i * third : (i + 1) * third]) for i in range(3)]
        medians = [part[len(part) // 2] for part in parts]
        if medians[2] > max(medians[:2]) * GROWTH + SLACK:
            self.complain(f"memory grows: {medians}")
        if not self.counts["right"]:
            self.complain("no request was answered")
        metrics = self.server.metrics()
        self.server.process.terminate()
        if self.server.process.wait(60) != 0:
            self.complain(f"the server ended with {self.server.process.returncode}")
        totals = ["generated_tokens", "cached_tokens", "accepted_tokens", "device_losses", "loads"]
        return {
            "requests": dict(self.counts),
            **{name: int(metrics[f"{name}_total"]) for name in totals},
            "median_mib_by_third": [round(size / 2**20, 1) for size in medians],
            "peak_mib_by_third": [round(part[-1] / 2**20, 1) for part in parts],
            "problems": len(self.problems),
        }


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", type=Path)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--kill-every", type=float, default=300, help="seconds; 0: no worker")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0, help="seconds between bursts")
    parser.add_argument("--cases", type=int, default=48, help="different requests")
    parser.add_argument("--worker-flags", default="", help="as in '--plugin cpu-generic -t 1'")
    return parser.parse_known_args()


def main() -> int:
    options, flags = parse_options()
    worker_flags = options.worker_flags.split()
    worker = Worker(options.program, worker_flags) if options.kill_every else None
    flags += ["-c", str(CONTEXT)] + (
        ["--rpc", worker.address, "--split", "layer"] if worker else []
    )
    try:
        cases = make_cases(options.program, flags, options.cases)
        with closing(Server(options.program, ["--draft", "3", *flags])) as server:
            soak = Soak(server, cases, worker.address if worker else "")
            idle_files = len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
            clients = [
                threading.Thread(target=soak.keep_asking, args=(seed, options.pause), daemon=True)
                for seed in range(options.clients)
            ]
            for client in clients:
                client.start()
            start = time.monotonic()
            next_kill = options.kill_every / 2
            while (elapsed := time.monotonic() - start) < options.seconds:
                if worker and elapsed > next_kill:
                    worker = soak.interrupt(worker, options.program, worker_flags)
                    next_kill += options.kill_every
                    print(f"{elapsed:.0f} s: {dict(soak.counts)}", file=sys.stderr)
                soak.measure_memory()
                time.sleep(0.25)
            soak.over.set()
            for client in clients:
                client.join()
            print(json.dumps({"seconds": round(elapsed), **soak.summarize(idle_files)}))
            return 1 if soak.problems else 0
    finally:
        if worker:
            worker.close()


if __name__ == "__main__":
    sys.exit(main())
