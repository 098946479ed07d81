#!/usr/bin/env python3
"""How CPU time and peak memory grow with ten times the prompt, the vocabulary or the tensor count.

It makes its own models, and needs GNU time and the packages of tests/requirements.txt."""

import argparse
import itertools
import random
import resource
import string
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import command
import gguf
import numpy as np

MOST_GROWTH = 15  # n log n and the caches make tenfold a little more; n squared would make it 100
HEAD = 32
Words = Sequence[object]


def write_model(path: Path, width: int = 32, layers: int = 1, vocabulary: int = 300) -> Path:
    """A llama with one head. Its tokens past the bytes are the shortest strings of letters."""
    letters = string.ascii_lowercase
    spelt = ("".join(each) for n in range(2, 6) for each in itertools.product(letters, repeat=n))
    words = list(itertools.islice(spelt, vocabulary - 256))
    hidden = iter(range(256, 512))
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(1 << 20)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(4 * width)
    writer.add_head_count(1)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([chr(n if n in visible else next(hidden)) for n in range(256)] + words)
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in words])
    shapes: dict[str, tuple[int, ...]] = {
        "token_embd": (vocabulary, width),
        "output_norm": (width,),
    }
    layer: dict[str, tuple[int, ...]] = {"attn_norm": (width,), "ffn_norm": (width,)}
    layer |= {f"attn_{each}": (HEAD, width) for each in "qkv"} | {"attn_output": (width, HEAD)}
    layer |= dict.fromkeys(("ffn_gate", "ffn_up"), (4 * width, width))
    layer["ffn_down"] = (width, 4 * width)
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    chance = np.random.default_rng(1)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", chance.standard_normal(shape, np.float32) / width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_text(path: Path, length: int, alphabet: str) -> Path:
    path.write_text("".join(random.Random(1).choices(alphabet, k=length)))
    return path


def cases(folder: Path) -> dict[str, tuple[int, Callable[[int], Words]]]:
    """The smaller size of each, and what makes the command for a size."""
    model, text = folder / "model.gguf", folder / "text"

    def tokenize(length: int, alphabet: str) -> Words:
        made = write_model(model, vocabulary=20000)
        return "tokenize", "-m", made, "-f", write_text(text, length, alphabet)

    def run(tokens: int = 8, **sizes: int) -> Words:
        prompt = ("--raw", "-f", write_text(text, tokens, string.digits), "-c", tokens + 64)
        return "run", "-m", write_model(model, **sizes), *prompt, "-n", 32, "-t", 1

    return {
        "bytes of text": (1_000_000, lambda n: tokenize(n, string.ascii_lowercase + " " * 5)),
        "bytes of one word": (200_000, lambda n: tokenize(n, string.ascii_lowercase)),
        "prompt tokens": (2000, lambda n: run(n, width=512, layers=2)),
        "vocabulary": (100_000, lambda n: run(vocabulary=n)),
        "layers, of 9 tensors each": (50, lambda n: run(layers=n)),
    }


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: Path, words: Words, report: Path) -> tuple[float, float]:
    """The least seconds of five runs, and the peak in MB."""
    results = []
    for _ in range(5):
        before = seconds_of_children()
        command.output_of(["time", "-o", report, "-f", "%M", program, *words])
        results.append((seconds_of_children() - before, int(report.read_text()) * 1024 / 1e6))
    return min(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=command.PROGRAM)
    program = parser.parse_args().program
    worst = 0.0
    print("| Tenfold | From | Seconds | Growth | Peak MB | Growth |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (size, prepare) in cases(Path(scratch)).items():
            report = Path(scratch) / "report"
            small, large = (measure(program, prepare(n), report) for n in (size, 10 * size))
            time, memory = large[0] / small[0], large[1] / small[1]
            print(f"| {name} | {size:,} | {small[0]:.3f} to {large[0]:.3f} | {time:.1f}× ", end="")
            print(f"| {small[1]:.0f} to {large[1]:.0f} | {memory:.1f}× |", flush=True)
            worst = max(worst, time, memory)
    raise SystemExit(worst > MOST_GROWTH)


if __name__ == "__main__":
    main()
