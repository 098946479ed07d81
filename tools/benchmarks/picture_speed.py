#!/usr/bin/env python3
"""Seconds to the first token after a picture, beside llama.cpp's server, in alternating requests.

    tools/benchmarks/picture_speed.py build/bin/sparkplug MODEL.gguf MMPROJ.gguf PICTURE... \\
        --llama-server PATH/llama-server [any flag of serve]

Each figure is the best of the rounds. Neither server keeps anything from an earlier request.
"""

import argparse
import base64
import mimetypes
import sys
import time
from contextlib import closing
from pathlib import Path

from server_client import CHAT, Json, LlamaServer, Server, text_of

PEER_FLAGS = ("-ub", 2048, "--cache-ram", 0)  # its fastest batch, and no saving of old prompts


def request_for(picture: Path, number: int) -> Json:
    kind = mimetypes.guess_type(picture)[0]
    url = f"data:{kind};base64,{base64.b64encode(picture.read_bytes()).decode()}"
    content = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Describe this picture."},
    ]
    uncached = {"cache_prompt": False, "cache_salt": str(number)}
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "max_tokens": 1, "temperature": 0, **uncached}


def compare(servers: dict[str, Server], picture: Path, rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in servers}
    replies = {}
    for number in range(rounds):
        for name, server in servers.items():
            time.sleep(0.1)  # until the threads of the one before have stopped spinning
            start = time.monotonic()
            status, replies[name] = server.call(CHAT, request_for(picture, number))
            seconds[name].append(time.monotonic() - start)
            if status != 200:
                sys.exit(f"{name} answered {status}: {replies[name]}")
    for name, reply in replies.items():
        ratio = min(seconds[name]) / min(seconds["Sparkplug"])
        tokens = reply["usage"]["prompt_tokens"]
        print(
            f"{name:10} {min(seconds[name]):7.3f} s for {tokens} tokens; "
            f"Sparkplug is {ratio:.2f}x; it began {text_of(reply)!r}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("program", "model", "mmproj"):
        parser.add_argument(name, type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given, flags = parser.parse_known_args()
    both = ["-m", given.model, "--mmproj", given.mmproj, "-t", given.threads, "-c", 8192]
    with (
        closing(Server(given.program, [*both, *flags])) as own,
        closing(LlamaServer(given.llama_server, [*both, *PEER_FLAGS])) as peer,
    ):
        for picture in given.pictures:
            print(f"{picture.name}:")
            compare({"Sparkplug": own, "llama.cpp": peer}, picture, given.rounds)


if __name__ == "__main__":
    main()
