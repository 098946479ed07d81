#!/usr/bin/env python3
"""The share of a decode step in which a CUDA GPU waits for the server's host.

    tools/benchmarks/idle_share.py build/bin/sparkplug cuda-sm90a -m qwen3-8b.gguf [flags of serve]

So many clients each stream one reply, with log-probabilities. The plugin's profile then tells the
time from the start of a step's last copy to the start of the next step's first kernel, over the
steps that had a token for every client.
"""

import argparse
import re
from contextlib import closing
from pathlib import Path

from server_client import TEXT, Json, Server

PROFILE = re.compile(r"([\d.]+) ms = +(\d+) x .* us  (.*)")


def start(program: Path, plugin: str, streams: int, tokens: int, flags: list[str]) -> Server:
    profile = ("--plugin", plugin, "--set", f"device.{Path(plugin).stem}.profile=true")
    sizes = ("--parallel", streams, "-c", streams * (tokens + 128))
    return Server(program, ["--draft", "off", *profile, *sizes, *flags])


def measure(server: Server, streams: int, tokens: int) -> str:
    request: Json = {"max_tokens": tokens, "ignore_eos": True, "stream": True, "logprobs": 0}
    request |= {"temperature": 0.7, "top_k": 20}
    for link in [server.send(TEXT, request | {"prompt": [32 + i % 200]}) for i in range(streams)]:
        with closing(link):
            if not link.getresponse().read().endswith(b"[DONE]\n\n"):
                raise RuntimeError("a reply ended early")
    server.process.terminate()
    server.process.wait()
    idle = busy = steps = 0.0
    for milliseconds, launches, name in PROFILE.findall(server.log()):
        if name.endswith(f"in steps of {streams}"):
            idle += float(milliseconds)
            steps = max(steps, int(launches))
        elif re.search(rf" {streams} rows\b", name):
            busy += float(milliseconds)
    if steps == 0:
        raise RuntimeError("no step had a token for every client. Raise --tokens.")
    return (
        f"{streams} streams: idle for {1000 * idle / steps:.0f} us "
        f"of {(idle + busy) / steps:.2f} ms a step, or {idle / (idle + busy):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("program", type=Path)
    parser.add_argument("plugin")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16, 64, 256])
    options, flags = parser.parse_known_args()
    for streams in options.streams:
        server = start(options.program, options.plugin, streams, options.tokens, flags)
        with closing(server):
            print(measure(server, streams, options.tokens), flush=True)


if __name__ == "__main__":
    main()
