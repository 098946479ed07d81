"""Quantized checkpoints, as nvidia-modelopt, compressed-tensors and auto-round left them."""

import json
import math
import re
import shutil
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from server_client import Worker
from support import tiny

from . import quantized, trained, vectors
from .test_written import two_devices

VECTORS = vectors.load("quantized")
BRIEFLY = ("--prompt-tokens", "5,9,2,7,1", "-c", 64, "-n", 2, "--logprobs", 10)
DOWN = "model.layers.0.mlp.down_proj"


@pytest.fixture
def copy_of(quantized_models, tmp_path):
    return lambda name: shutil.copytree(quantized_models / name, tmp_path / name)


def change_tensors(folder, change):
    tensors = quantized.read_tensors(folder / "model.safetensors")
    change(tensors)
    quantized.write_tensors(folder / "model.safetensors", tensors)
    return folder


def change_scheme(folder, changes):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = changes and config["quantization_config"] | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def measure(build, plugin, folder):
    entries = VECTORS[folder.name]
    return vectors.errors(vectors.run_prompts(build, folder, plugin, entries), entries)


def refusal(cli, folder):
    return cli.refusal("run", "-m", folder, "-t", 1, *BRIEFLY[:6])


@pytest.mark.parametrize("name", VECTORS)
def test_it_agrees_with_transformers_on_the_decoded_weights(build, plugin, quantized_models, name):
    errors = measure(build, plugin, quantized_models / name)
    print(f"median {np.median(errors):.4f}, greatest {errors.max():.4f}")
    if plugin == vectors.REFERENCE:
        assert len(errors) == 2 * len(quantized.LENGTHS), "it gave other tokens"
        assert errors.max() < vectors.FLOAT_TOLERANCE
    else:
        assert np.median(errors) < vectors.QUANTIZED_TOLERANCE


def test_a_planted_fault_fails(build, copy_of):
    folder = change_scheme(copy_of("auto_round-gptq"), {"checkpoint_format": "gptq_v2"})
    assert np.median(measure(build, vectors.REFERENCE, folder)) > vectors.QUANTIZED_TOLERANCE


def assert_splits_alike(cli, model):
    alone = cli.greedy(model, *BRIEFLY, "--plugin", vectors.REFERENCE)
    split = cli.greedy(model, *BRIEFLY, *two_devices(vectors.REFERENCE, "tensor"))
    assert split["devices"] == ["a", "b"]
    errors = np.array(split["logprobs"])[..., 1] - np.array(alone["logprobs"])[..., 1]
    assert np.abs(errors).max() < vectors.FLOAT_TOLERANCE


# Gemma's MLP is only one block wide.
@pytest.mark.parametrize("name", [name for name in VECTORS if "gemma" not in name])
def test_a_tensor_split_gives_what_one_device_does(cli, quantized_models, name):
    assert_splits_alike(cli, quantized_models / name)


@pytest.mark.parametrize(
    ("name", "key", "runs"),
    [
        ("modelopt-fp8-block", "intermediate_size", 2),
        ("compressed_tensors-integers", "intermediate_size", 2),
        ("auto_round-gptq", "intermediate_size", 2),
        ("auto_round-awq", "shared_expert_intermediate_size", 4),
    ],
)
def test_so_does_one_of_matrices_that_are_read_in_pieces(cli, copy_of, name, key, runs):
    """The MLP is made of many of its own runs of columns, in no order."""
    order = np.random.default_rng(1).integers(0, runs, 135 * runs)

    def widen(tensors):
        for tensor in [
            each for each in tensors if re.search(r"(mlp|shared_expert)\.\w+_proj", each)
        ]:
            kind, shape, data = tensors.pop(tensor)
            if not tensor.endswith(("g_idx", "weight_shape")):
                axis = ("down" in tensor) != name.startswith("auto_round")
                axis *= len(shape) // 2
                parts = np.frombuffer(data, np.uint8).reshape(math.prod(shape[:axis]), runs, -1)
                shape[axis] *= 135
                tensors[tensor] = kind, shape, parts[:, order].tobytes()

    folder = change_tensors(copy_of(name), widen)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {key: 135 * config[key]}))
    assert_splits_alike(cli, folder)


@pytest.mark.parametrize(
    "name", ["modelopt-mixed", "compressed_tensors-fp8", "auto_round-gptq", "auto_round-awq"]
)
def test_a_worker_repacks_its_own_copy(cli, quantized_models, name):
    model, flags = quantized_models / name, ["--plugin", vectors.REFERENCE]
    here = cli.greedy(model, *BRIEFLY, *two_devices(vectors.REFERENCE, "tensor"))
    with closing(Worker(cli.program, [*flags, "-m", model])) as far:
        flags += ["--rpc", far.address, "--split", "tensor", "-ts", "1,1"]
        assert cli.greedy(model, *BRIEFLY, *flags)["logprobs"] == here["logprobs"]
        found = int(re.findall(r"bytes travelled and (\d+)", far.log())[-1])
        held = cli.json("plan", "-m", model, "-c", 64, *flags)["devices"][1]["weight_bytes"]
    assert held - found < 5000  # the norms and biases


def test_a_gguf_in_fp8_agrees_with_its_float_twin(cli, plugin, tmp_path):
    model = tiny.build("qwen3moe")
    types = tiny.random_blocks(lambda name: "F16" if "token_embd" in name else "F8_E4M3")
    codes = tiny.write_gguf(model, tmp_path / "codes.gguf", types)
    twin = tiny.write_gguf(model, tmp_path / "twin.gguf", tiny.float_twin(types))
    replies = [
        cli.greedy(*arguments, *BRIEFLY, "--plugin", plugin)["logprobs"]
        for arguments in ([twin], [codes], [codes, "--mmap-experts"])
    ]
    np.testing.assert_allclose(replies[1], replies[0], atol=vectors.FLOAT_TOLERANCE)
    assert replies[2] == replies[1]


def test_an_mtp_block_in_fp8_drafts_as_its_float_twin_does(cli, tmp_path):
    """The rest of the model stays in floats."""

    def quantize(tensors, twin):
        for name, (_, shape, data) in list(tensors.items()):
            if re.fullmatch(r"mtp.*(fc|_proj)\.weight", name):
                values = np.frombuffer(data, "<f4").reshape(shape)
                _, codes, scale = tiny.random_blocks("F8_E4M3")(name, values)
                tensors[name] = "F32", shape, (tiny.blocks.E4M3[codes] * scale).tobytes()
                if not twin:
                    tensors[name] = "F8_E4M3", shape, codes.tobytes()
                    tensors[f"{name}_scale"] = "F32", [], scale.tobytes()

    replies, sizes = [], []
    for twin in (False, True):
        folder = tiny.write_checkpoint(trained.load(), tmp_path / str(twin), dtype="F32")
        change_tensors(folder, partial(quantize, twin=twin))
        replies.append(cli.greedy(folder, *BRIEFLY[:4], "-n", 40, "--draft", 3))
        sizes.append((folder / "model.safetensors").stat().st_size)
    assert sizes[0] < sizes[1]
    assert replies[0]["accepted"] == replies[1]["accepted"] > 10


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("modelopt-mixed", "weight_scale"),
        ("compressed_tensors-mxfp4", "weight_scale"),
        ("compressed_tensors-integers", "weight_scale"),
        ("auto_round-fp8", "weight_scale_inv"),
        ("auto_round-gptq", "scales"),
        ("auto_round-gptq", "qzeros"),
    ],
)
def test_a_missing_or_transposed_scale_is_named(cli, copy_of, name, suffix):
    def transpose(tensors):
        kind, shape, data = tensors[f"{DOWN}.{suffix}"]
        tensors[f"{DOWN}.{suffix}"] = kind, shape[::-1], data

    folder = change_tensors(copy_of(name), transpose)
    assert f"{DOWN}.{suffix}, in model.safetensors, is" in refusal(cli, folder)
    change_tensors(folder, lambda tensors: tensors.pop(f"{DOWN}.{suffix}"))
    assert DOWN in (message := refusal(cli, folder)) and "lacks its" in message


@pytest.mark.parametrize(
    ("name", "tensor", "value", "words"),
    [
        ("modelopt-mixed", "mlp.up_proj.weight_scale_2", None, "lacks its weight_scale_2"),
        ("modelopt-mixed", "mlp.up_proj.weight_scale_2", b"\xff", "is no usable scale"),
        ("compressed_tensors-nvfp4", "mlp.experts.2.up_proj.weight_global_scale", b"\0", "usable"),
        ("auto_round-gptq", "mlp.up_proj.g_idx", b"\0", "activation order"),
        ("auto_round-symmetric", "mlp.up_proj.qzeros", b"\0", "calls its weights symmetric"),
    ],
)
def test_a_value_that_would_give_a_wrong_result_is_named(cli, copy_of, name, tensor, value, words):
    def fill(tensors):
        kind, shape, data = tensors.pop(f"model.layers.0.{tensor}")
        if value:
            tensors[f"model.layers.0.{tensor}"] = kind, shape, value * len(data)

    message = refusal(cli, change_tensors(copy_of(name), fill))
    assert tensor.rpartition(".")[0] in message and words in message


def test_experts_of_different_formats_are_refused(cli, copy_of):
    name = "model.layers.0.mlp.experts.1.up_proj"

    def widen(tensors):
        _, shape, data = tensors[f"{name}.weight"]
        tensors[f"{name}.weight"] = "BF16", shape, bytes(2 * len(data))

    message = refusal(cli, change_tensors(copy_of("modelopt-fp8"), widen))
    assert f"{name}.weight is stored as BF16" in message and "F8_E4M3" in message


def test_stacked_experts_are_the_same_model(cli, copy_of):
    """As `transformers` holds them in FP8, with gate and up in one tensor."""
    prefix = "model.layers.0.mlp.experts"

    def stack(tensors):
        for name, kinds in (("gate_up_proj", ("gate", "up")), ("down_proj", ("down",))):
            modules = [f"{prefix}.{expert}.{kind}_proj" for expert in range(3) for kind in kinds]
            for suffix, joined in (("weight", name), ("weight_scale", f"{name}_scale_inv")):
                parts = [tensors.pop(f"{module}.{suffix}") for module in modules]
                shape = [3, 128 * len(kinds), 128] if suffix == "weight" else [3, len(kinds), 1]
                tensors[f"{prefix}.{joined}"] = parts[0][0], shape, b"".join(p[2] for p in parts)

    flags = (*BRIEFLY, "--plugin", vectors.REFERENCE)
    folder = copy_of("modelopt-fp8")
    apart = np.array(cli.greedy(folder, *flags)["logprobs"])
    stacked = np.array(cli.greedy(change_tensors(folder, stack), *flags)["logprobs"])
    np.testing.assert_allclose(stacked, apart, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quant_method": "exl3"}, 'quant_method "exl3"'),
        ({"quant_method": "bitsandbytes"}, 'quant_method "bitsandbytes"'),
        ({"quant_method": None}, "no quant_method"),
        ({"bits": 3}, "bits 3"),
        ({"bits": 8}, "8 bits with zero points"),
        ({"desc_act": True}, "desc_act"),
        ({"group_size": 96}, "group_size 96"),
        ({"checkpoint_format": "marlin"}, '"marlin"'),
        ({"quant_method": "awq", "version": "gemv"}, '"gemv"'),
        ({"quantized_layers": {"lm_head": {"quant_algo": "NVFP4_SVD"}}}, '"NVFP4_SVD"'),
        ({"config_groups": {"a": {"weights": {"actorder": "group"}}}}, 'actorder "group"'),
        ({"transform_config": {"a": {"apply": [{"location": "input"}]}}}, "rotation"),
    ],
)
def test_a_scheme_that_is_lacking_is_named_with_what_would_run(cli, copy_of, changes, words):
    message = refusal(cli, change_scheme(copy_of("auto_round-gptq"), changes))
    assert words in message and "Use a checkpoint in NVFP4" in message


def test_only_zero_points_need_the_scheme_to_be_stated(cli, copy_of):
    """ModelOpt used to write it in hf_quant_config.json alone."""
    folder = copy_of("modelopt-mixed")
    expected = cli.greedy(folder, *BRIEFLY)["logprobs"]
    assert cli.greedy(change_scheme(folder, None), *BRIEFLY)["logprobs"] == expected
    assert "quantize_config.json" in refusal(cli, change_scheme(copy_of("auto_round-gptq"), None))
