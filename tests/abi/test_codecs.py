"""Holds every codec to the `gguf` package, or to llama.cpp's own copy of it, bit for bit."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from conftest import ROOT
from support.tiny.blocks import Type, dequantize

TYPES = re.findall(r"SPK_TYPE_(\w+) =", (ROOT / "abi/sparkplug/tensor.h").read_text())
# Those that GGUF lacks: the number, and the elements and bytes of a block.
FP8_TYPES = {"F8_BLOCK": (256, 64, 68), "MXFP8": (257, 32, 33), "F8_G128": (258, 128, 132)}
INT4_TYPES = {"INT4_G128": (259, 128, 67), "INT4_G64": (260, 64, 35), "INT4_G32": (261, 32, 19)}
OWN_TYPES = FP8_TYPES | INT4_TYPES
WEIGHT_TYPES = [name for name in TYPES if name not in ("I8", "I32", *OWN_TYPES)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def codec(build):
    def run(*arguments, data=b""):
        command = [build / "tests/bin/codec", *arguments]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    return run


def assert_same_bits(got, expected):
    """A NaN's payload is the one thing that may differ."""
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    numbers = ~np.isnan(expected)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(got[numbers].view(bits), expected[numbers].view(bits))


def test_the_table_has_every_type_with_its_gguf_number_and_block(codec):
    rows = [line.split() for line in codec("list").decode().splitlines()]
    assert sorted(row[0] for row in rows) == sorted(TYPES)
    for name, number, elements, size, decodes in rows:
        expected = OWN_TYPES.get(name) or (Type[name], *gguf.GGML_QUANT_SIZES[Type[name]])
        assert (int(number), int(elements), int(size)) == expected
        assert bool(int(decodes)) == (name in [*WEIGHT_TYPES, *OWN_TYPES])


@pytest.mark.parametrize("name", WEIGHT_TYPES)
def test_decoding_equals_the_gguf_package(codec, name):
    kind = Type[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    # Any bytes are a block, and this many reach every grid point and every kind of scale.
    data = np.random.default_rng(kind).bytes((1 << 19) // elements * size)
    if size == 2:
        data = np.arange(1 << 16, dtype=np.uint16).tobytes()
    expected = dequantize(np.frombuffer(data, np.uint8), kind)
    got = np.frombuffer(codec("decode", name.lower(), data=data), np.float32)
    assert_same_bits(got, expected)


@pytest.mark.parametrize("name", FP8_TYPES)
def test_a_block_of_fp8_is_its_scale_times_its_codes(codec, name):
    _, elements, size = OWN_TYPES[name]
    blocks = np.random.default_rng(3).integers(0, 256, (4096, size), np.uint8)
    heads = blocks[:, :-elements].copy()
    scales = heads.view("<f4") if name != "MXFP8" else np.float32(2.0 ** (heads - 127.0))
    got = np.frombuffer(codec("decode", name, data=blocks.tobytes()), np.float32)
    assert_same_bits(got, (scales * dequantize(blocks[:, -elements:], Type.F8_E4M3)).ravel())


@pytest.mark.parametrize("name", INT4_TYPES)
def test_a_block_of_int4_holds_every_f16_and_bf16_scale(codec, name):
    every = np.arange(1 << 16, dtype=np.uint32)
    scales = np.concatenate([every.astype("<u2").view("<f2"), (every << 16).view("<f4")])
    rng = np.random.default_rng(3)
    zeros = rng.integers(0, 32, len(scales), np.uint32)
    codes = rng.integers(0, 16, (len(scales), OWN_TYPES[name][1]), np.uint8)
    heads = (scales.view("<u4") | zeros << 8).view(np.uint8).reshape(-1, 4)[:, [2, 3, 1]]
    blocks = np.hstack([heads, codes[:, ::2] | codes[:, 1::2] << 4])
    got = np.frombuffer(codec("decode", name, data=blocks.tobytes()), np.float32)
    assert_same_bits(got, (scales[:, None] * (codes - zeros[:, None].astype("f4"))).ravel())


# The package on PyPI lacks these, so they are recorded from the one in llama.cpp's source tree: the
# SHA-256 of its float32 values for `finite_blocks`.
DIGESTS = {
    "Q2_0": "94bcab8f4dd89bfaaa6cb726f3c47a2ec4fdf8a0fc21ce194623b1200a8fc8d2",
    "F8_E4M3": "f275e267d1b70f2c583fa6b5c47be61348a1aa22f7aa676cc5a0fb66798646a5",
}
DECODE = """
import sys, gguf, numpy
kind = gguf.GGMLQuantizationType[sys.argv[1]]
assert [kind, *gguf.GGML_QUANT_SIZES[kind]] == [int(each) for each in sys.argv[2:]]
sys.stdout.buffer.write(gguf.dequantize(numpy.frombuffer(sys.stdin.buffer.read(), "u1"), kind))
"""


def finite_blocks(name):
    """Each finite code; or a block for each finite scale, with random codes."""
    if name == "F8_E4M3":
        return bytes(code for code in range(256) if code % 128 != 127)
    blocks = np.frombuffer(hashlib.shake_128(b"Q2_0").digest(18 << 16), "<u2").reshape(-1, 9).copy()
    blocks[:, 0] = np.arange(1 << 16)
    return blocks[np.isfinite(blocks[:, 0].view("<f2"))].tobytes()


@pytest.mark.parametrize("name", DIGESTS)
def test_it_decodes_as_recorded_from_llama_cpp(codec, name):
    values = codec("decode", name, data=finite_blocks(name))
    assert hashlib.sha256(values).hexdigest() == DIGESTS[name]


@pytest.mark.parametrize("name", DIGESTS)
def test_llama_cpp_decodes_it_as_recorded(name):
    if not os.environ.get("LLAMA_CPP_SOURCE"):
        pytest.skip("LLAMA_CPP_SOURCE does not name llama.cpp's source tree")
    sizes = (Type[name].value, *gguf.GGML_QUANT_SIZES[Type[name]])
    values = subprocess.run(
        [sys.executable, "-B", "-c", DECODE, name, *map(str, sizes)],
        cwd=Path(os.environ["LLAMA_CPP_SOURCE"]) / "gguf-py",
        input=finite_blocks(name),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    assert hashlib.sha256(values).hexdigest() == DIGESTS[name]


def floats_around_every_half():
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    halves[-1] = 65536
    ties = ((halves[:-1] + halves[1:]) / 2).view(np.int32)
    values = np.concatenate([halves, *((ties + step).view(np.float32) for step in (-1, 0, 1))])
    anything = np.frombuffer(np.random.default_rng(1).bytes(1 << 20), np.float32)
    return np.concatenate([values, -values, anything, np.float32([np.inf, -np.inf, np.nan])])


@pytest.mark.parametrize("name", ["F32", "F16", "BF16"])
def test_floats_round_as_in_the_gguf_package(codec, name):
    kind = gguf.GGMLQuantizationType[name]
    values = floats_around_every_half()
    got = np.frombuffer(codec("encode", name, data=values.tobytes()), np.uint8)
    expected = gguf.quantize(values, kind).view(np.uint8)
    assert_same_bits(gguf.dequantize(got, kind), gguf.dequantize(expected, kind))


def test_q8_0_encoding_equals_the_gguf_quantizer(codec):
    random = np.random.default_rng(2)
    blocks = random.standard_normal((8192, 32)) * 10.0 ** random.uniform(-9, 5, (8192, 1))
    ties = (np.arange(-127, 127, dtype=np.float32) + 0.5).view(np.int32)
    edges = np.zeros((len(ties) + 1, 32), np.float32)
    edges[:-1, 0] = 127
    for column, step in enumerate((-1, 0, 1), start=1):
        edges[:-1, column] = (ties + step).view(np.float32)
    values = np.concatenate([blocks.astype(np.float32), edges])
    expected = gguf.quantize(values, gguf.GGMLQuantizationType.Q8_0)
    assert codec("encode", "Q8_0", data=values.tobytes()) == expected.tobytes()


def round_trip(codec, name, values):
    blocks = np.frombuffer(codec("encode", name, data=np.float32(values).tobytes()), np.uint8)
    return gguf.dequantize(blocks, Type[name]).reshape(np.shape(values))


# The relative error that llama.cpp's own quantizer leaves in the same values.
@pytest.mark.parametrize(("name", "theirs"), [("Q4_K", 0.0778), ("Q5_0", 0.0484), ("Q6_K", 0.0198)])
def test_a_fitted_encoder_is_as_exact_as_llama_cpp(codec, name, theirs):
    random = np.random.RandomState(4)
    values = random.standard_t(8, (1024, 256)) * 10.0 ** random.uniform(-2, 1, (1024, 1))
    errors = np.square(round_trip(codec, name, values) - values).sum(1) / np.square(values).sum(1)
    assert np.sqrt(errors.mean()) <= theirs


@pytest.mark.parametrize("name", ["Q4_K", "Q5_0", "Q6_K"])
def test_a_fitted_encoder_takes_runs_of_any_kind(codec, name):
    ramp = np.tile(np.linspace(1, 2, 32), 8)
    values = np.array([0 * ramp, 0 * ramp + 3, 0 * ramp - 3, ramp, -ramp, np.eye(256)[9], ramp])
    values[-1, :128] = 0
    np.testing.assert_allclose(round_trip(codec, name, values), values, atol=0.08)
    assert not round_trip(codec, name, 1e-30 * ramp).any()


@pytest.mark.parametrize("name", ["Q8_0", "Q4_K", "Q5_0", "Q6_K"])
def test_an_encoder_does_not_hide_a_nan(codec, name):
    values = np.ones(256)
    values[7] = np.nan
    assert np.isnan(round_trip(codec, name, values)[:32]).all()


def test_the_grids_are_what_their_script_makes():
    script = [sys.executable, ROOT / "tools/make_codebook_grids.py"]
    made = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert made == (ROOT / "abi/support/codebook_grids.h").read_text()
