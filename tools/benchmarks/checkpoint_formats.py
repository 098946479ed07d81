"""The tensors in which quantized checkpoints store a matrix, and random contents for them.

Codes are normally distributed, as a trained model's are, and scales differ from group to group.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

GROUP = 128
CODES = 32 << 20  # in a pool; tensors are cut from it
SCALES = 1 << 18
SIZES = {"U8": 1, "F8_E4M3": 1, "BF16": 2, "F16": 2, "F32": 4, "I32": 4, "I64": 8}
QUANTILES = np.array([NormalDist().inv_cdf((i + 0.5) / 256) for i in range(256)])
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.array([(c % 8 + 8 * (c >= 8)) * 2.0 ** (max(c >> 3, 1) - 10) for c in range(127)])
# The deviations of the codes: a group's largest weight has about the largest code.
E2M1_SPREAD, E4M3_SPREAD, INT4_SPREAD = 2.7, 110, 2.5

Pool = NDArray[Any]
Config = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Stored:
    name: str
    dtype: str
    shape: tuple[int, ...]  # slowest first
    pool: Pool

    @property
    def size(self) -> int:
        return math.prod(self.shape) * SIZES[self.dtype]


@functools.cache
def noise(count: int, seed: int = 0) -> Pool:
    return np.frombuffer(np.random.default_rng(seed).bytes(count), np.uint8)


def nearest(values: Pool, magnitudes: Pool, sign: int) -> Pool:
    codes = np.abs(np.abs(values)[:, None] - magnitudes).argmin(axis=1)
    return np.asarray(codes + sign * (values < 0), np.uint8)


def look_up(table: Pool, count: int, seed: int = 0) -> Pool:
    return np.frombuffer(noise(count, seed).tobytes().translate(table.tobytes()), np.uint8)


@functools.cache
def codes_of(kind: str) -> Pool:
    if kind == "e4m3":
        return look_up(nearest(QUANTILES * E4M3_SPREAD, E4M3, 128), CODES)
    if kind == "e2m1":
        table = nearest(QUANTILES * E2M1_SPREAD, E2M1, 8)
    else:
        spread = INT4_SPREAD if kind == "int4" else 0.7  # or zero points
        table = (np.rint(QUANTILES * spread) + 8).astype(np.uint8)
    count = SCALES if kind == "zeros" else CODES
    return look_up(table, count) | look_up(table << 4, count, 1)


@functools.cache
def floats(dtype: str, std: float, mean: float = 0, count: int = SCALES) -> Pool:
    values = (QUANTILES * std + mean).astype(np.float32)
    if dtype == "BF16":
        table = ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    elif dtype == "F8_E4M3":
        table = nearest(values, E4M3, 128)
    else:
        table = values.astype(np.float16 if dtype == "F16" else np.float32)
    return np.take(table, noise(count))


def scales(name: str, dtype: str, shape: tuple[int, ...], mean: float) -> Stored:
    return Stored(name, dtype, shape, floats(dtype, mean / 8, mean))


def bf16(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    count = CODES // 4 if rows * columns > SCALES else SCALES
    yield Stored(f"{module}.weight", "BF16", (rows, columns), floats("BF16", std, 0, count))


def nvfp4(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    yield Stored(f"{module}.weight", "U8", (rows, columns // 2), codes_of("e2m1"))
    yield scales(f"{module}.weight_scale", "F8_E4M3", (rows, columns // 16), 128)
    yield scales(f"{module}.weight_scale_2", "F32", (), std / E2M1_SPREAD / 128)
    yield scales(f"{module}.input_scale", "F32", (), 0.01)


def fp8_by_tensor(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    yield Stored(f"{module}.weight", "F8_E4M3", (rows, columns), codes_of("e4m3"))
    yield scales(f"{module}.weight_scale", "F32", (), std / E4M3_SPREAD)
    yield scales(f"{module}.input_scale", "F32", (), 0.01)


def fp8_by_row(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    yield Stored(f"{module}.weight", "F8_E4M3", (rows, columns), codes_of("e4m3"))
    yield scales(f"{module}.weight_scale", "BF16", (rows, 1), std / E4M3_SPREAD)


def fp8_by_block(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    blocks = -(-rows // GROUP), -(-columns // GROUP)
    yield Stored(f"{module}.weight", "F8_E4M3", (rows, columns), codes_of("e4m3"))
    yield scales(f"{module}.weight_scale_inv", "BF16", blocks, std / E4M3_SPREAD)


def w4a16(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    yield Stored(f"{module}.weight_packed", "I32", (rows, columns // 8), codes_of("int4"))
    yield scales(f"{module}.weight_scale", "BF16", (rows, columns // GROUP), std / INT4_SPREAD)
    yield Stored(f"{module}.weight_shape", "I64", (2,), np.array([rows, columns], np.int64))


def awq(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    yield Stored(f"{module}.qweight", "I32", (columns, rows // 8), codes_of("int4"))
    yield Stored(f"{module}.qzeros", "I32", (columns // GROUP, rows // 8), codes_of("zeros"))
    yield scales(f"{module}.scales", "F16", (columns // GROUP, rows), std / INT4_SPREAD)


@functools.cache
def repeated(word: int) -> Pool:
    return np.full(SCALES, word, np.int32)


@functools.cache
def groups_in_order(columns: int) -> Pool:
    return np.arange(columns, dtype=np.int32) // GROUP


def gptq(module: str, rows: int, columns: int, std: float) -> Iterator[Stored]:
    yield Stored(f"{module}.qweight", "I32", (columns // 8, rows), codes_of("int4"))
    yield Stored(f"{module}.qzeros", "I32", (columns // GROUP, rows // 8), repeated(0x77777777))
    yield scales(f"{module}.scales", "F16", (columns // GROUP, rows), std / INT4_SPREAD)
    yield Stored(f"{module}.g_idx", "I32", (columns,), groups_in_order(columns))


Writer = Callable[[str, int, int, float], Iterator[Stored]]


@dataclass(frozen=True)
class Format:
    """How the feed-forward blocks, the large projections of attention and Gated DeltaNet, and the
    head are stored. All else is in BF16."""

    config: Config
    feed_forward: Writer
    attention: Writer
    head: Writer = bf16
    keeps_shared: bool = False  # shared experts and the MTP block stay in BF16


def modelopt(algorithm: str) -> Config:
    return {"quant_method": "modelopt", "quant_algo": algorithm}


def compressed_tensors(kind: str, **weights: object) -> Config:
    group = {"targets": ["Linear"], "weights": weights | {"symmetric": True}}
    return {
        "quant_method": "compressed-tensors",
        "format": kind,
        "config_groups": {"group_0": group},
    }


BY_ROW = compressed_tensors("float-quantized", type="float", num_bits=8, strategy="channel")
BY_BLOCK = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [GROUP, GROUP]}
W4A16 = compressed_tensors(
    "pack-quantized", type="int", num_bits=4, strategy="group", group_size=GROUP
)
INTEGERS = {"bits": 4, "group_size": GROUP}
FORMATS = {
    "bf16": Format({}, bf16, bf16),
    "nvfp4": Format(modelopt("NVFP4"), nvfp4, nvfp4),
    # As NVIDIA publishes Qwen3.6.
    "nvfp4-mixed": Format(modelopt("MIXED_PRECISION"), nvfp4, fp8_by_tensor, nvfp4),
    # And GLM-5.3-Flash.
    "nvfp4-mlp": Format(modelopt("NVFP4"), nvfp4, bf16, keeps_shared=True),
    "fp8": Format(BY_BLOCK, fp8_by_block, fp8_by_block),
    "fp8-tensor": Format(modelopt("FP8"), fp8_by_tensor, fp8_by_tensor),
    "fp8-row": Format(BY_ROW, fp8_by_row, fp8_by_row),
    "w4a16": Format(W4A16, w4a16, w4a16),
    "awq": Format(INTEGERS | {"quant_method": "awq", "version": "gemm"}, awq, awq),
    "gptq": Format(INTEGERS | {"quant_method": "gptq", "sym": True}, gptq, gptq),
}
