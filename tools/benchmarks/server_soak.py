#!/usr/bin/env python3
"""Keeps a server busy with mixed requests and hang-ups, while its worker is killed and restarted.

    tools/benchmarks/server_soak.py build/bin/sparkplug -m MODEL --seconds 3600 [flags of serve]

Every reply is held to what `sparkplug run` gives alone, without drafts or a cache. It prints its
counts as JSON, and exits with 1 on a wrong reply, an unexplained error, or growing memory.

With --disk-mib there is no worker. The server keeps prefixes in a temporary folder, whose entries
are damaged now and then. At the end it is killed while it is busy, and another starts from there.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from command import ask
from server_client import CHAT, Json, Server, Worker, events, text_of, wait_for

WORDS = ["spark", "plug", "naïve", "引擎", "the", "of", "🔥", "gap", "Zündkerze", "42", "coil"]
CONTEXT = 2048  # small, so that pages are evicted and streams lose their slots
GROWTH = 1.05  # of the last third's median memory over both earlier ones', beyond SLACK
SLACK = 1 << 20
WARM_UP = 30  # seconds, like the next
DAMAGE_PERIOD = 2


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


class Disk:
    """The folder of the server's prefix cache."""

    def __init__(self, folder: Path, cap: int) -> None:
        self.folder, self.cap = folder, cap
        self.flags = ["--set", f"model.prefix_cache_path={folder}"]
        self.flags += ["--set", f"model.prefix_cache_size={cap}"]
        self.draw = random.Random(2)
        self.damaged = self.peak = 0

    def entries(self) -> dict[Path, int]:
        sizes = {}
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # it has just been evicted
                sizes[path] = path.stat().st_size
        return {path: size for path, size in sizes.items() if size > 0}

    def damage_one(self) -> None:
        """Cuts an entry short, or changes one of its bytes."""
        entries = self.entries()
        self.peak = max(self.peak, sum(entries.values()))
        if not entries:
            return
        path = self.draw.choice(sorted(entries))
        offset = self.draw.randrange(entries[path])
        with suppress(FileNotFoundError), path.open("r+b") as file:
            file.seek(offset)
            byte = file.read(1)
            file.seek(offset)
            if self.damaged % 2:
                file.truncate()
            else:
                file.write(bytes(each ^ 0x40 for each in byte))
            self.damaged += 1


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

    def crash_and_restart(self, program: Path, flags: list[str]) -> int:
        """Gives the tokens that the next server has, from the disk alone, of its first prompt."""
        longest = max(self.cases, key=lambda case: len(json.dumps(case.request["messages"])))
        marked = Case(longest.request | {"cache_salt": "never damaged"}, longest.reply)
        self.server.call(CHAT, marked.request)
        time.sleep(1)  # for the thread that writes
        with closing(self.server.send(CHAT, longest.request | {"max_tokens": CONTEXT, "n": 4})):
            wait_for(lambda: self.server.metrics()["streams_running"], "a request")
            self.server.close()
        self.server = Server(program, flags)
        cached = []
        for case in [marked, *self.cases]:
            reply = self.server.call(CHAT, case.request)[1]
            if text_of(reply) != case.reply:
                self.complain(f"a wrong reply after the restart: {reply}, to {case.request}")
            cached.append(reply.get("usage", {}).get("prompt_tokens_details", {}))
        return int(cached[0].get("cached_tokens", 0))

    def summarize(self, idle_files: int, seconds: float) -> Json:
        files = Path(f"/proc/{self.server.process.pid}/fd")
        wait_for(lambda: self.server.metrics()["requests_in_flight"] == 0, "requests to end")
        wait_for(lambda: self.server.metrics()["kv_cache_usage_ratio"] == 0, "pages to be freed")
        wait_for(lambda: len(list(files.iterdir())) <= idle_files, "files to be closed")
        third = len(self.memory) // 3
        parts = [sorted(self.memory[i * third : (i + 1) * third]) for i in range(3)]
        medians = [part[len(part) // 2] for part in parts]
        if seconds < WARM_UP:
            print("The memory check is skipped: the caches are still filling.", file=sys.stderr)
        elif medians[2] > max(medians[:2]) * GROWTH + SLACK:
            self.complain(f"memory grows: {medians}")
        if not self.counts["right"]:
            self.complain("no request was answered")
        metrics = self.server.metrics()
        for name in ("cached_tokens", "drafted_tokens"):
            if not metrics[f"{name}_total"]:
                self.complain(f"the server had no {name}, so the soak says nothing of those")
        totals = ["generated_tokens", "cached_tokens", "accepted_tokens", "device_losses", "loads"]
        return {
            "requests": dict(self.counts),
            **{name: int(metrics[f"{name}_total"]) for name in totals},
            "median_mib_by_third": [round(size / 2**20, 1) for size in medians],
            "peak_mib_by_third": [round(part[-1] / 2**20, 1) for part in parts],
        }

    def summarize_disk(self, disk: Disk, program: Path, flags: list[str]) -> Json:
        restored = self.crash_and_restart(program, flags)
        if not restored:
            self.complain("nothing came from the disk after the restart")
        # A listing that is made while entries come and go may count a few too many.
        if disk.peak > disk.cap * GROWTH:
            self.complain(f"the folder grew to {disk.peak} bytes")
        peak = round(disk.peak / 2**20, 1)
        return {"damaged": disk.damaged, "peak_mib": peak, "tokens_after_restart": restored}

    def finish(self) -> None:
        self.server.process.terminate()
        if self.server.process.wait(60) != 0:
            self.complain(f"the server ended with {self.server.process.returncode}")


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", type=Path)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--kill-every", type=float, default=300, help="seconds; 0: no worker")
    parser.add_argument("--disk-mib", type=int, default=0, help="the cap of a prefix cache on disk")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0, help="seconds between bursts")
    parser.add_argument("--cases", type=int, default=48, help="different requests")
    parser.add_argument("--worker-flags", default="", help="as in '--plugin cpu-generic -t 1'")
    return parser.parse_known_args()


def run(options: argparse.Namespace, flags: list[str], stack: ExitStack) -> int:
    worker_flags = options.worker_flags.split()
    worker, disk = None, None
    if options.disk_mib:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disk = Disk(folder / "prefixes", options.disk_mib << 20)
    elif options.kill_every:
        worker = Worker(options.program, worker_flags)
        stack.callback(lambda: worker.close() if worker else None)
        flags += ["--rpc", worker.address, "--split", "layer"]
    flags += ["-c", str(CONTEXT)]
    cases = make_cases(options.program, flags, options.cases)
    flags = ["--draft", "3", *flags, *(disk.flags if disk else [])]
    soak = Soak(Server(options.program, flags), cases, worker.address if worker else "")
    stack.callback(lambda: soak.server.close())
    idle_files = len(list(Path(f"/proc/{soak.server.process.pid}/fd").iterdir()))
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
        if disk and elapsed > (disk.damaged + 1) * DAMAGE_PERIOD:
            disk.damage_one()
        soak.measure_memory()
        time.sleep(0.25)
    soak.over.set()
    for client in clients:
        client.join()
    summary = {"seconds": round(elapsed), **soak.summarize(idle_files, elapsed)}
    if disk:
        summary["disk"] = soak.summarize_disk(disk, options.program, flags)
    soak.finish()
    print(json.dumps(summary | {"problems": len(soak.problems)}))
    return 1 if soak.problems else 0


def main() -> int:
    with ExitStack() as stack:
        return run(*parse_options(), stack)


if __name__ == "__main__":
    sys.exit(main())
