"""The random checkpoints that the benchmarks time, and the bytes that `bench` counts in them."""

import numpy as np
import pytest
import shape_checkpoint
from checkpoint_formats import FORMATS
from shapes import SHAPES, Qwen

from . import quantized, vectors
from .test_written import two_devices

BRIEFLY = ("--prompt-tokens", "5,9,2,7,1", "-c", 64, "-n", 4)


def write(monkeypatch, shape, folder, quant):
    monkeypatch.setattr("sys.argv", ["", shape, str(folder), "--quant", quant])
    shape_checkpoint.main()
    return folder


@pytest.mark.parametrize("quant", FORMATS)
def test_its_logits_are_well_scaled_and_a_token_reads_what_is_stored(
    cli, tmp_path, monkeypatch, quant
):
    write(monkeypatch, "tiny-qwen35moe", tmp_path, quant)
    reply = cli.greedy(tmp_path, *BRIEFLY, "--logprobs", 1)
    best = np.array(reply["logprobs"])[:, 0, 1]
    assert -4.5 < best.mean() < -1  # of 1,024 logits with a deviation of 2
    stored = sum(
        len(data) * (2 / 8 if ".experts." in name else 1)
        for name, (_, _, data) in quantized.read_tensors(*tmp_path.glob("*.safetensors")).items()
        if "embed" not in name
    )
    line = cli.json("bench", "-m", tmp_path, "-t", 1, "-p", 0, "-n", 1, "-r", 1)
    assert 0.99 < line["token_bytes"] / stored < 1.035


def decode(quant, tensors, module):
    """A matrix of four-bit integers, as its format's makers describe it."""

    def take(name, dtype):
        _, shape, data = tensors.pop(f"{module}.{name}")
        return np.frombuffer(data, dtype).reshape(shape)

    def nibbles(words, order=range(8)):
        codes = words[..., None] >> 4 * np.array(order, np.uint32) & 15
        return codes.reshape(len(words), -1).astype(np.float32)

    if quant == "w4a16":
        take("weight_shape", "<i8")
        scales = (take("weight_scale", "<u2").astype("<u4") << 16).view("<f4")
        return (nibbles(take("weight_packed", "<u4")) - 8) * scales.repeat(128, 1)
    if quant == "awq":
        order = 0, 4, 1, 5, 2, 6, 3, 7
        codes, zeros = (nibbles(take(name, "<u4"), order) for name in ("qweight", "qzeros"))
    else:
        take("g_idx", "<i4")
        codes, zeros = nibbles(take("qweight", "<u4").T).T, nibbles(take("qzeros", "<u4")) + 1
    return ((codes - zeros.repeat(128, 0)) * take("scales", "<f2").repeat(128, 0)).T


@pytest.mark.parametrize("quant", ["w4a16", "awq", "gptq"])
def test_matrices_that_are_read_in_shares_equal_their_float_twins(
    cli, tmp_path, monkeypatch, quant
):
    monkeypatch.setitem(SHAPES, "wide", Qwen("qwen3", 1, 512, 4, 2, 128, 4224, 512))
    folder = write(monkeypatch, "wide", tmp_path / quant, quant)
    flags = (*BRIEFLY, "--logprobs", 10, "--plugin", vectors.REFERENCE)
    alone = cli.greedy(folder, *flags)["logprobs"]
    split = cli.greedy(folder, *flags[:-2], *two_devices(vectors.REFERENCE, "tensor"))["logprobs"]
    [path] = folder.glob("*.safetensors")
    tensors = quantized.read_tensors(path)
    for module in {name.rpartition(".")[0] for name in tensors if "_proj" in name}:
        values = decode(quant, tensors, module)
        tensors[f"{module}.weight"] = "F32", values.shape, values.tobytes()
    quantized.write_tensors(path, tensors)
    (folder / "model.safetensors.index.json").unlink()
    path.rename(folder / "model.safetensors")
    twin = cli.greedy(folder, *flags)["logprobs"]
    assert alone == twin
    np.testing.assert_allclose(split, twin, atol=vectors.FLOAT_TOLERANCE)
