"""Each architecture in float32: a checkpoint against transformers, a GGUF against llama.cpp."""

import dataclasses
from functools import cache

import numpy as np
import pytest
from support import tiny

from . import vectors

VECTORS = vectors.load("architectures")
KINDS = {
    "checkpoint": ("transformers", tiny.write_checkpoint),
    "gguf": ("llama.cpp", tiny.write_gguf),
}

build_model = cache(tiny.build)


def measure(build, plugin, folder, name, kind, model=None, **layout):
    oracle, write = KINDS[kind]
    path = write(model or build_model(name), folder / f"model.{kind}", **layout)
    entries = VECTORS[name][oracle]
    return vectors.errors(vectors.run_prompts(build, path, plugin, entries), entries)


def assert_agrees(name, errors):
    """Every row must, since a median would hide a fault that only long prompts meet. But in a
    mixture, the rounding of an F16 cache can tip a near tie between two experts, in llama.cpp too,
    and that moves both rows of its prompt."""
    assert len(errors) > len(vectors.LENGTHS), "no prompt went on with the oracle's tokens"
    wrong_rows = (errors.max(axis=1) > vectors.FLOAT_TOLERANCE).sum()
    assert wrong_rows <= (2 if "moe" in name else 0), errors
    assert errors.max() <= vectors.QUANTIZED_TOLERANCE, errors


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", vectors.ARCHITECTURES)
def test_log_probabilities_agree_with_the_oracle(build, plugin, tmp_path, name, kind):
    errors = measure(build, plugin, tmp_path, name, kind)
    print(f"median {np.median(errors):.4f}, greatest {errors.max():.4f}")
    assert_agrees(name, errors)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["qwen3moe", "qwen35moe"])
def test_shards_are_the_same_model(build, tmp_path, name, kind):
    assert_agrees(name, measure(build, vectors.REFERENCE, tmp_path, name, kind, shards=3))


@pytest.mark.parametrize("name", ["llama", "qwen35moe"])
def test_a_bf16_checkpoint_is_the_same_model(build, tmp_path, name):
    assert_agrees(
        name, measure(build, vectors.REFERENCE, tmp_path, name, "checkpoint", dtype="BF16")
    )


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_a_hybrid_without_its_wrapper_is_the_same_model(build, tmp_path, name):
    assert_agrees(
        name, measure(build, vectors.REFERENCE, tmp_path, name, "checkpoint", wrapped=False)
    )


@pytest.mark.parametrize("name", ["qwen3", "qwen35moe"])
def test_a_gguf_with_fused_tensors_is_the_same_model(build, tmp_path, name):
    assert_agrees(name, measure(build, vectors.REFERENCE, tmp_path, name, "gguf", fused=True))


def with_rope_fault(model):
    """A base 100 times too small, or where there is scaling, none."""
    config = dict(model.config)
    if "rope_parameters" in config:
        rope = config["rope_parameters"] = dict(config["rope_parameters"])
        if rope["rope_type"] == "default":
            rope["rope_theta"] /= 100
        else:
            rope["rope_type"] = "default"
    elif config.get("rope_scaling"):
        config["rope_scaling"] = None
    else:
        config["rope_theta"] /= 100
    return dataclasses.replace(model, config=config)


@pytest.mark.parametrize("name", vectors.ARCHITECTURES)
def test_a_planted_rope_fault_fails(build, tuned_plugin, tmp_path, name):
    faulty = with_rope_fault(build_model(name))
    errors = measure(build, tuned_plugin, tmp_path, name, "gguf", faulty)
    print(f"median {np.median(errors):.4f}")
    assert np.median(errors) > vectors.FLOAT_TOLERANCE
    with pytest.raises(AssertionError):
        assert_agrees(name, errors)
