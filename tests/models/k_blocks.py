"""Plain encoders of Q4_K and Q6_K, which the `gguf` package only decodes. Each part of a block is
scaled to its extremes, without llama-quantize's search. They give what write_gguf's `types` do."""

import gguf
import numpy as np


def divide(values, scales):
    return np.rint(values / np.where(scales == 0, 1, scales))


def split_scales(scales, most):
    """Into an F16 for each block, and a whole multiple of that for each of its parts."""
    block = (scales.max(axis=1, keepdims=True) / most).astype("<f2")
    steps = divide(scales, np.float32(block)).clip(0, most)
    return block.view(np.uint8)[:, 0], np.uint8(steps)[..., 0], np.float32(block) * steps


def join(kind, values, *fields):
    blocks = np.concatenate([field.reshape(len(field), -1) for field in fields], axis=1)
    return kind, blocks.reshape(len(values), -1), None


def q4_k(values):
    parts = values.reshape(-1, 8, 32)
    offset, lows, offsets = split_scales(-parts.min(axis=2, keepdims=True, initial=0), 63)
    scale, steps, scales = split_scales((parts.max(axis=2, keepdims=True) + offsets) / 15, 63)
    codes = np.uint8(divide(parts + offsets, scales).clip(0, 15))
    return join(
        gguf.GGMLQuantizationType.Q4_K,
        values,
        scale,
        offset,
        *(each[:, :4] | each[:, 4:] >> 4 << 6 for each in (steps, lows)),
        steps[:, 4:] & 15 | lows[:, 4:] << 4,
        codes[:, ::2] | codes[:, 1::2] << 4,
    )


def q6_k(values):
    parts = values.reshape(-1, 16, 16)
    scale, steps, scales = split_scales(np.abs(parts).max(axis=2, keepdims=True) / 31, 127)
    runs = np.uint8(divide(parts, scales).clip(-32, 31) + 32).reshape(-1, 2, 4, 32)
    low = runs[:, :, :2] & 15 | runs[:, :, 2:] << 4
    high = sum(runs[:, :, run] >> 4 << 2 * run for run in range(4))
    return join(gguf.GGMLQuantizationType.Q6_K, values, low, high, steps, scale)
