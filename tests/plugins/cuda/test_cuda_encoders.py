"""Whole encoders and towers, held to their references on a GPU, or without one in the emulator."""

import numpy as np
import pytest
from models import poolers, test_poolers, test_towers, towers, vectors
from models.poolers import TEXTS, recorded

# Rounded to F16, the tiny Qwen3.5 is up to 0.006 off on text alone.
QWEN35_TOLERANCE = vectors.FLOAT_TOLERANCE + 0.006


@pytest.fixture(scope="module")
def gpu(build, cuda_plugin):
    return "--plugin", cuda_plugin or build / "tests/plugins/cuda/cuda-emulated.so"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return towers.unpack(poolers.unpack(tmp_path_factory.mktemp("encoders")))


@pytest.mark.parametrize("name", ["bert-cls", "xlmr-mean"])
def test_a_vector_is_right_and_does_not_depend_on_its_batch(cli, gpu, folder, name):
    together = test_poolers.embed(cli, folder / name, *gpu)
    assert test_poolers.distance(together, recorded(name)) < test_poolers.TOLERANCE
    for index in (1, 4):
        (alone,) = test_poolers.embed(cli, folder / name, *gpu, texts=[TEXTS[index]])
        assert np.array_equal(alone, together[index])


def test_scores(cli, gpu, folder):
    found = test_poolers.rerank(cli, folder / "xlmr-reranker", *gpu, texts=TEXTS)
    expected = recorded("xlmr-reranker")[: len(TEXTS)]
    assert found == pytest.approx(expected, abs=test_poolers.TOLERANCE / 10)


@pytest.mark.parametrize("name", towers.TOKENS)
def test_a_tower_agrees_with_transformers(cli, gpu, folder, name):
    error = test_towers.measure(cli, folder, name, towers.flags(folder, name, "gguf"), 0, *gpu)
    print(f"greatest {error:.4f}")
    assert error < (QWEN35_TOLERANCE if name == "qwen35" else vectors.FLOAT_TOLERANCE)


def test_a_planted_fault_in_qwen35s_tower_fails(cli, gpu, folder, tmp_path):
    fault = "vision_config.rope_parameters.rope_theta", 1000
    model = test_towers.plant(folder / "qwen35/checkpoint", tmp_path / "model", *fault)
    error = test_towers.measure(cli, folder, "qwen35", [model], 0, *gpu)
    print(f"greatest {error:.4f}")
    assert error > QWEN35_TOLERANCE
