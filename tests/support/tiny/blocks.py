"""Choices for write_gguf's `types`: functions of a matrix's GGUF name and values, which give its
type, its bytes, and the scale tensor that goes with it or None."""

from enum import IntEnum

import gguf
import numpy as np

from .weights import stream

# The `gguf` package on PyPI lacks these two. Its writer needs only a type's number and sizes.
Type = IntEnum("Type", {**gguf.GGMLQuantizationType.__members__, "Q2_0": 42, "F8_E4M3": 43})
gguf.GGML_QUANT_SIZES.setdefault(Type.Q2_0, (64, 18))
gguf.GGML_QUANT_SIZES.setdefault(Type.F8_E4M3, (1, 1))
# By its code, as the OCP's specification defines it.
E4M3 = np.float32([(m / 8 + (e > 0)) * 2.0 ** (max(e, 1) - 7) for e in range(16) for m in range(8)])
E4M3[-1] = np.nan
E4M3 = np.concatenate([E4M3, -E4M3])

# Where the F16 scale lies, and the multiple of it that centres the weights as the next F16.
SCALE_PLACES = {
    Type.Q4_1: (0, -7.5),
    Type.Q5_1: (0, -15.5),
    Type.Q2_K: (80, 1.5),
    Type.Q3_K: (108, None),
    Type.Q4_K: (0, 7.5),
    Type.Q5_K: (0, 15.5),
    Type.Q6_K: (208, None),
}


def dequantize(data, kind):
    """As the package's. tests/abi/test_codecs.py holds the other two to llama.cpp."""
    if kind == Type.F8_E4M3:
        return E4M3[data]
    if kind != Type.Q2_0:
        return gguf.dequantize(data, kind)
    blocks = data.reshape(-1, 18)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
    values = blocks[:, :2].copy().view("<f2") * (bits[:, 0::2] + 2 * bits[:, 1::2] - 1)
    return values.reshape(*data.shape[:-1], -1)


def type_of(choice, name):
    return Type[choice if isinstance(choice, str) else choice(name)]


def quantized(choice):
    """The model's own weights, in a type that the `gguf` package can write: floats, Q8_0, Q4_0,
    Q4_1, Q5_0, Q5_1. `choice` is its name, or a function from a tensor's name to that."""

    def encode(name, values):
        kind = type_of(choice, name)
        return kind, gguf.quantize(values, kind), None

    return encode


def set_scales(blocks, kind, scales):
    def halves(values):
        return values.astype("<f2").view(np.uint8).reshape(-1, 2)

    if kind == Type.MXFP4:
        blocks[:, 0] = 128 + np.rint(np.log2(scales))
    elif kind == Type.IQ1_M:
        bits = scales.astype("<f2").view("<u2")[:, None] >> np.arange(0, 16, 4)
        blocks[:, 49::2] = (blocks[:, 49::2] & 15) | ((bits & 15) << 4)
    else:
        offset, second = SCALE_PLACES.get(kind, (0, None))
        blocks[:, offset : offset + 2] = halves(scales)
        if second:
            blocks[:, offset + 2 : offset + 4] = halves(scales * second)


def root_mean_square(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def random_blocks(choice):
    """In any type: random valid blocks of the same size as the model's weights, in their place."""

    def encode(name, values):
        kind = type_of(choice, name)
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        if kind == Type.F8_E4M3:
            scales = np.abs(values).max((-2, -1)).reshape(-1) / np.float32(448)
            sizes = np.abs(values) / scales.reshape(-1, *[1] * (values.ndim - 1))
            codes = np.searchsorted(E4M3[:126], sizes) + 128 * (values < 0)
            return kind, codes.astype(np.uint8), scales
        if elements == 1 or kind == Type.Q8_0:
            return kind, gguf.quantize(values, kind), None
        random, count = stream(0, name), values.size // elements
        blocks = np.frombuffer(random.bytes(count * size), np.uint8).reshape(count, size).copy()
        variety = random.uniform(0.7, 1.3, count)
        if kind == Type.Q2_0:  # its codes are -1 to 2, so scales of one sign would not centre them
            variety *= random.choice([-1, 1], count)
        if kind == Type.NVFP4:
            blocks[:, :4] = random.randint(0x68, 0x7F, (count, 4))
        else:
            set_scales(blocks[:64], kind, variety[:64])
        factor = root_mean_square(values) / root_mean_square(dequantize(blocks[:64], kind))
        scales = None
        if kind == Type.NVFP4:
            scales = np.float32(factor * random.uniform(0.7, 1.3, values.shape[:-2] or 1))
        else:
            set_scales(blocks, kind, variety * factor)
        return kind, blocks.reshape(*values.shape[:-1], -1), scales

    return encode


def float_twin(types):
    """The very weights that `types` gives, in F32."""

    def encode(name, values):
        kind, data, scales = types(name, values)
        decoded = dequantize(data, kind)
        if scales is not None:
            decoded = decoded * scales.reshape(-1, *[1] * (decoded.ndim - 1))
        return Type.F32, decoded, None

    return encode
