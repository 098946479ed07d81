#!/usr/bin/env python3
"""Texts a second through /v1/embeddings, beside sentence-transformers and other peers.

    python tools/benchmarks/embedding_speed.py build/bin/sparkplug FOLDER [any flag of serve]

FOLDER is a BERT checkpoint with mean pooling. The Python needs sentence-transformers, which runs in
this process, as it comes: in F32, with batches of 32 texts of like length. With --gpu it also runs
in F16 with batches of 256. Without, ONNX Runtime is a peer, and needs onnx and onnxruntime. With
--llama-server and --gguf, so is llama.cpp, through the same route.

Each figure includes tokenizing, and is the best of the rounds. Servers are asked for base64, as
OpenAI's SDK asks, and ours once more for lists of numbers.
"""

import argparse
import array
import base64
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
WORDS = Path("/usr/share/common-licenses/GPL-3").read_text().split()


def make_texts(words: int, count: int) -> list[str]:
    starts = (index * words % (len(WORDS) - words) for index in range(count))
    return [" ".join(WORDS[start : start + words]) for start in starts]


def open_gpu_peers(folder: Path) -> dict[str, Engine]:
    library = importlib.import_module("sentence_transformers")
    usual, half = (library.SentenceTransformer(str(folder), device="cuda") for _ in range(2))
    return {
        "sentence-transformers": partial(usual.encode, batch_size=BATCH),
        "the same in F16, by 256": partial(half.half().encode, batch_size=256),
    }


def open_cpu_peers(folder: Path, threads: int, scratch: Path) -> dict[str, Engine]:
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


def embed_on(server: Server, texts: list[str], encoding: str = "base64") -> Any:
    reply = server.call("/v1/embeddings", {"input": texts, "encoding_format": encoding})[1]
    vectors = [each["embedding"] for each in reply["data"]]
    return (
        vectors
        if encoding == "float"
        else [array.array("f", base64.b64decode(each)) for each in vectors]
    )


def compare(engines: dict[str, Engine], texts: list[str], rounds: int, pause: float) -> None:
    best = dict.fromkeys(engines, 0.0)
    vectors = {}
    for _ in range(rounds):
        for name, engine in engines.items():
            time.sleep(pause)  # until the threads of the one before have stopped spinning
            start = time.monotonic()
            vectors[name] = engine(texts)
            best[name] = max(best[name], len(texts) / (time.monotonic() - start))
    numpy = importlib.import_module("numpy")
    for name, speed in best.items():
        cosine = (numpy.array(vectors[name], float) * vectors["Sparkplug"]).sum(axis=1).min()
        ratio = best["Sparkplug"] / speed
        print(f"  {name:24} {speed:8.1f} texts/s; Sparkplug is {ratio:.2f}x; cosine {cosine:.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-server", type=Path)
    parser.add_argument("--gguf", type=Path, help="the same model, for llama-server")
    given, flags = parser.parse_known_args()
    flags += ["-m", given.folder, "-t", given.threads]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        server = stack.enter_context(closing(Server(given.program, flags)))
        engines: dict[str, Engine] = {
            "Sparkplug": partial(embed_on, server),
            "the same as numbers": partial(embed_on, server, encoding="float"),
        }
        engines |= (
            open_gpu_peers(given.folder)
            if given.gpu
            else open_cpu_peers(given.folder, given.threads, Path(scratch))
        )
        if given.llama_server:
            theirs = ["-m", given.gguf, "-t", given.threads, "--embeddings", "-np", BATCH]
            theirs += ["-c", 512 * BATCH, "-ub", 2048, "--cache-ram", 0] if given.gpu else []
            peer = stack.enter_context(closing(LlamaServer(given.llama_server, theirs)))
            engines["llama.cpp"] = partial(embed_on, peer)
        for words, count in ((12, 256), (150, 256 if given.gpu else 32)):
            print(f"{count} texts of {words} words:")
            compare(engines, make_texts(words, count), given.rounds, 0.01 if given.gpu else 0.2)


if __name__ == "__main__":
    main()
