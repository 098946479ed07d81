#!/usr/bin/env python3
"""Write a GGUF file with a published model's exact tensor shapes and random weights.

    tools/benchmarks/shape_model.py gpt-oss-20b gpt-oss-20b.gguf

Speed depends on shapes and types, not on what the weights mean, so these files let every
engine be timed on the same work without the real model. The text that they generate is noise:
they say nothing of quality or of draft acceptance.

Weights have zero mean and keep the residual stream token-dependent, so logits stay finite
and expert routing is spread. Needs only the standard library.
"""

import argparse
import array
import math
import random
import struct
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import shapes
from shapes import BLOCK, F32, MIXES, MXFP4, Q4_K, Q6_K, Q8_0, SHAPES, Keys, Mix, Shape, Tensor

ALIGNMENT = 32
POOL_BYTES = 32 << 20
# The types whose blocks start with a scale and are otherwise any bytes: the deviation of the rest.
DEVIATIONS = {
    shapes.Q5_0: 9.25,
    shapes.Q2_0: 1.22,
    shapes.IQ2_S: 53,
    shapes.IQ3_XXS: 143,
    shapes.IQ3_S: 142,
    shapes.IQ4_NL: 68,
    shapes.IQ4_XS: 1258,
}


def vocabulary(size: int) -> Keys:
    """Byte-level BPE: 256 bytes, one merge, filler words, and ChatML's control tokens."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    singles = [chr(b) for b in visible] + [chr(256 + n) for n in range(256 - len(visible))]
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = singles + ["th"] + [f"\u0120w{n}" for n in range(size - 260)] + control
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [1] * (size - 3) + [3] * 3,
        "tokenizer.ggml.merges": ["t h"],
        "tokenizer.ggml.bos_token_id": size - 3,
        "tokenizer.ggml.eos_token_id": size - 1,
        "tokenizer.ggml.add_bos_token": False,
    }


def metadata(name: str, mix: Mix, shape: Shape | None = None) -> Keys:
    shape = shape or SHAPES[name]
    general = {
        "general.architecture": shape.arch,
        "general.name": f"{name} shape, random weights",
        "general.file_type": mix.file_type,
        "general.quantization_version": 2,
    }
    own = {f"{shape.arch}.{key}": value for key, value in shape.keys().items()}
    return general | own | vocabulary(shape.vocab)


def encode_string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def encode_value(value: object) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", 7, value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    if isinstance(value, float):
        return struct.pack("<If", 6, value)
    if isinstance(value, str):
        return struct.pack("<I", 8) + encode_string(value)
    if isinstance(value, tuple):  # of 64 bits
        return struct.pack(f"<IIQ{len(value)}Q", 9, 10, len(value), *value)
    assert isinstance(value, list)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(encode_string, value))
    if isinstance(value[0], bool):
        return struct.pack("<IIQ", 9, 7, len(value)) + bytes(value)
    if isinstance(value[0], float):
        return struct.pack(f"<IIQ{len(value)}f", 9, 6, len(value), *value)
    return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def random_pool(tensor: Tensor, blocks: int, rng: random.Random) -> bytes:
    """Random valid blocks of the tensor's type, with about its mean and deviation."""
    if tensor.type == F32:
        return array.array(
            "f", (rng.gauss(tensor.mean, tensor.std) for _ in range(blocks))
        ).tobytes()
    size = BLOCK[tensor.type][1]
    data = bytearray(rng.randbytes(blocks * size))

    def set_scale(offset: int, scale: float) -> None:
        for i, byte in enumerate(struct.pack("<e", scale)):
            data[offset + i :: size] = bytes([byte]) * blocks

    if tensor.type == shapes.F16:  # of either sign, and with one exponent
        exponent = 15 + round(math.log2(tensor.std / 1.53))
        data[1::2] = data[1::2].translate(bytes(b & 0x83 | exponent << 2 for b in range(256)))
        return bytes(data)
    # Each divisor is the deviation of the block's integer part.
    if tensor.type == Q8_0:
        set_scale(0, tensor.std / 73.9)
        return bytes(data).replace(b"\x80", b"\x81")  # the format has no -128
    if tensor.type == Q6_K:
        set_scale(208, tensor.std / 1365)
        return bytes(data)
    if tensor.type == MXFP4:
        data[::size] = bytes([128 + round(math.log2(tensor.std / 5.85))]) * blocks
        return bytes(data)
    if tensor.type in DEVIATIONS:
        set_scale(0, tensor.std / DEVIATIONS[tensor.type])
        data[1 :: 2 * size] = bytes([data[1] | 0x80]) * len(data[1 :: 2 * size])  # centres them
        return bytes(data)
    middle, divisor = (7.5, 168) if tensor.type == Q4_K else (15.5, 336)
    set_scale(0, tensor.std / divisor)
    set_scale(2, middle * tensor.std / divisor)
    both_nibbles = bytes((b & 15) * 17 for b in range(256))
    for i in range(4):  # every minimum equals its scale, which centres the weights
        data[8 + i :: size] = data[4 + i :: size]
        data[12 + i :: size] = data[12 + i :: size].translate(both_nibbles)
    return bytes(data)


def write_weights(out: BinaryIO, listed: list[Tensor], rng: random.Random) -> None:
    """Cut every tensor from a random place in a pool, which is far faster than drawing it."""
    pools: dict[tuple[int, float, float], memoryview] = {}
    for tensor in listed:
        if tensor.values:
            code = "i" if tensor.type == shapes.I32 else "f"
            out.write(array.array(code, tensor.values).tobytes() + bytes(-tensor.size % ALIGNMENT))
            continue
        size, key = BLOCK[tensor.type][1], (tensor.type, tensor.std, tensor.mean)
        if key not in pools:
            limit = POOL_BYTES // (8 if tensor.type == F32 else 1)
            blocks = min(4 * tensor.size, limit) // size | 1
            pools[key] = memoryview(random_pool(tensor, blocks, rng))
        pool, left = pools[key], tensor.size
        while left:
            start = rng.randrange(len(pool) // size // 2) * size
            left -= out.write(pool[start : start + left])
        out.write(bytes(-tensor.size % ALIGNMENT))


def write_header(out: BinaryIO, listed: list[Tensor], keys: Keys) -> int:
    """Returns the bytes of the weights that are to follow."""
    out.write(b"GGUF" + struct.pack("<IQQ", 3, len(listed), len(keys)))
    for key, value in keys.items():
        out.write(encode_string(key) + encode_value(value))
    total = 0
    for tensor in listed:
        rank = len(tensor.dims)
        out.write(encode_string(tensor.name))
        out.write(struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, tensor.type, total))
        total += tensor.size + -tensor.size % ALIGNMENT
    out.write(bytes(-out.tell() % ALIGNMENT))
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--quant", choices=MIXES, help="by default the shape's usual one")
    parser.add_argument("--layers", type=int, help="only the first so many, to fit a device")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sparse", action="store_true", help="a hole for the weights: plans only")
    options = parser.parse_args()

    shape = SHAPES[options.shape]
    if options.layers is not None:
        if not 1 <= options.layers <= shape.layers:
            parser.error(f"--layers must be from 1 to {shape.layers} for {options.shape}")
        shape = replace(shape, layers=options.layers)
    mix = MIXES[options.quant or shape.mix]
    listed = list(shape.tensors(mix))
    with options.output.open("wb") as out:
        total = write_header(out, listed, metadata(options.shape, mix, shape))
        if options.sparse:
            out.truncate(out.tell() + total)
        else:
            write_weights(out, listed, random.Random(options.seed))

    def bytes_per_token(tensor: Tensor) -> float:
        if "token_embd" in tensor.name:
            return tensor.size if shape.tied and tensor.name == "token_embd.weight" else 0
        return tensor.size * (shape.experts_used / shape.experts if "_exps" in tensor.name else 1)

    read = sum(map(bytes_per_token, listed))
    print(f"{options.output}: {total / 1e9:.2f} GB, {read / 1e9:.3f} GB of weights read per token")


if __name__ == "__main__":
    main()
