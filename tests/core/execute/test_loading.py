"""Weights that several threads read, in many batches, arrive as one thread would bring them."""

import os

import pytest
from nodes import pinned
from support import tiny

FLAGS = ("--raw", "-p", "the red fox", "-c", 128, "-n", 4, "--logprobs", 5)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """Nine batches or more, which end within its stacks of experts."""
    model = tiny.build(
        "qwen3moe", hidden_size=256, moe_intermediate_size=128, num_experts=48, num_hidden_layers=2
    )
    path = tiny.write_gguf(model, tmp_path_factory.mktemp("loading") / "model.gguf")
    assert path.stat().st_size > 32 << 20
    yield path
    path.unlink()


def outcome(reply):
    return reply["tokens"], reply["logprobs"]


def test_uploaded_experts_equal_mapped_ones(cli, mixture):
    flags = (*FLAGS, "--plugin", "cpu-generic")
    mapped = cli.greedy(mixture, *flags, "--mmap-experts")
    assert outcome(cli.greedy(mixture, *flags)) == outcome(mapped)


def test_weights_are_quantized_alike_by_one_thread_and_by_several(cli, mixture):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("there is one CPU, so no thread reads ahead")
    arguments = (mixture, *FLAGS, "--quant", "q8_0")
    with pinned(min(allowed)):
        on_one_cpu = cli.greedy(*arguments)
    assert outcome(cli.greedy(*arguments)) == outcome(on_one_cpu)
