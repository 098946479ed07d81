#!/usr/bin/env python3
"""A reply's speed and its longest pause, alone and while the same server embeds documents.

    tools/benchmarks/indexing_speed.py build/bin/sparkplug CHAT_MODEL EMBEDDER [any flag of serve]

Two clients keep the embedder busy, each with requests of 256 texts of 150 words.
"""

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from embedding_speed import make_texts
from server_client import PATIENCE, TEXT, Server, events, wait_for

TEXTS = 256


def time_reply(server: Server, tokens: int) -> str:
    body = {"model": "chat", "prompt": "Once", "max_tokens": tokens, "ignore_eos": True}
    with server.open(TEXT, body | {"stream": True}) as response:
        moments = [time.monotonic() for _ in events(response)]
    speed = (tokens - 1) / (moments[-1] - moments[0])
    pause = max(later - earlier for earlier, later in pairwise(moments))
    return f"{speed:.1f} tokens/s, and at most {1000 * pause:.1f} ms between two"


def index(server: Server, begun: threading.Event, stop: threading.Event) -> float:
    """Gives its texts a second. Parsing the replies would hold up the other clients."""
    body = {"model": "embed", "input": make_texts(150, TEXTS), "encoding_format": "base64"}
    data, count, start = json.dumps(body).encode(), 0, time.monotonic()
    while not stop.is_set():
        with server.open("/v1/embeddings", data) as response:
            reply = response.read()
            begun.set()
            if response.status != 200:
                raise RuntimeError(reply)
        count += TEXTS
    return count / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("program", "chat", "embed"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tokens", type=int, default=512)
    given, flags = parser.parse_known_args()
    for name in ("chat", "embed"):
        flags += ["--set", f"model.{name}.path={getattr(given, name)}"]
    flags += ["--set", "model.chat.speculation.draft=off"]
    begun, stop = threading.Event(), threading.Event()
    with closing(Server(given.program, flags)) as server, ThreadPoolExecutor() as pool:
        wait_for(server.is_healthy, "both models")
        time_reply(server, 8)
        print("Alone:", time_reply(server, given.tokens))
        clients = [pool.submit(index, server, begun, stop) for _ in range(2)]
        begun.wait(PATIENCE)
        try:
            print("While indexing:", time_reply(server, given.tokens))
        finally:
            stop.set()
        print(f"Indexed meanwhile: {sum(client.result() for client in clients):.0f} texts/s")


if __name__ == "__main__":
    main()
