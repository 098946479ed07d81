#!/usr/bin/env python3
"""Texts a second through /v1/embeddings, beside sentence-transformers and ONNX Runtime on the CPU.

    python tools/benchmarks/embedding_speed.py build/bin/sparkplug FOLDER [any flag of serve]

FOLDER is a BERT checkpoint with mean pooling. The Python needs sentence-transformers, onnx and
onnxruntime. The peers run in this process, in F32, with batches of 32 texts of like length. Each
figure includes tokenizing, and is the best of the rounds. With --llama-server and --gguf, llama.cpp
is a third peer, through the same route.
"""

import argparse
import importlib
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from server_client import LlamaServer, Server

Engine = Callable[[list[str]], Any]
BATCH = 32
SETS = {"short": (12, 256), "long": (150, 32)}  # words in a text, and texts
WORDS = Path("/usr/share/common-licenses/GPL-3").read_text().split()


def open_peers(folder: Path, threads: int, scratch: Path) -> dict[str, Engine]:
    torch, runtime, library = map(
        importlib.import_module, ("torch", "onnxruntime", "sentence_transformers")
    )
    torch.set_num_threads(threads)
    model = library.SentenceTransformer(str(folder), device="cpu")
    names = ["input_ids", "attention_mask"]

    def forward(self: Any, ids: Any, mask: Any) -> Any:
        return self.model(dict(zip(names, (ids, mask), strict=True)))["sentence_embedding"]

    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = model
    example = model.tokenizer(["a b c", "d"], padding=True, return_tensors="pt")
    torch.onnx.export(
        wrapper.eval(),
        tuple(example[name] for name in names),
        scratch / "model.onnx",
        input_names=names,
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in names},
        dynamo=False,
    )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(scratch / "model.onnx", options)

    def run_onnx(texts: list[str]) -> Any:
        order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
        vectors: dict[int, Any] = {}
        for at in range(0, len(texts), BATCH):
            some = order[at : at + BATCH]
            batch = model.tokenizer([texts[i] for i in some], padding=True, return_tensors="np")
            found = session.run(None, {name: batch[name] for name in names})[0]
            vectors.update(zip(some, found, strict=True))
        return [vectors[i] for i in range(len(texts))]

    return {
        "sentence-transformers": lambda texts: model.encode(texts, batch_size=BATCH),
        "ONNX Runtime": run_onnx,
    }


def embed_on(server: Server, texts: list[str]) -> Any:
    return [
        each["embedding"] for each in server.call("/v1/embeddings", {"input": texts})[1]["data"]
    ]


def compare(engines: dict[str, Engine], texts: list[str], rounds: int) -> None:
    best = dict.fromkeys(engines, 0.0)
    last = {}
    for _ in range(rounds):
        for name, engine in engines.items():
            time.sleep(0.2)  # until the threads of the one before have stopped spinning
            start = time.monotonic()
            last[name] = engine(texts)[-1]
            best[name] = max(best[name], len(texts) / (time.monotonic() - start))
    for name, speed in best.items():
        cosine = sum(x * y for x, y in zip(last[name], last["Sparkplug"], strict=True))
        ratio = best["Sparkplug"] / speed
        print(f"  {name:22} {speed:7.1f} texts/s; Sparkplug is {ratio:.2f}x; cosine {cosine:.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-server", type=Path)
    parser.add_argument("--gguf", type=Path, help="the same model, for llama-server")
    given, flags = parser.parse_known_args()
    flags += ["-m", given.folder, "-t", given.threads]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        server = stack.enter_context(closing(Server(given.program, flags)))
        peers = open_peers(given.folder, given.threads, Path(scratch))
        if given.llama_server:
            theirs = ["-m", given.gguf, "-t", given.threads, "--embeddings", "-np", BATCH]
            peer = stack.enter_context(closing(LlamaServer(given.llama_server, theirs)))
            peers["llama.cpp"] = partial(embed_on, peer)
        for name, (words, count) in SETS.items():
            print(f"{count} {name} texts, of {words} words:")
            texts = [" ".join(WORDS[i * words : (i + 1) * words]) for i in range(count)]
            compare({"Sparkplug": partial(embed_on, server), **peers}, texts, given.rounds)


if __name__ == "__main__":
    main()
