"""A whole model in Q2_0, against its float twin. The type is newer than ABI 1.0."""

from contextlib import closing

import numpy as np
import pytest
from server_client import Worker
from support import tiny

from . import vectors

SCORED = ("--prompt-tokens", ",".join(map(str, vectors.prompt(70))), "-n", 3, "-c", 256)
SCORED += ("--logprobs", 2 * vectors.CANDIDATES)


def choose_type(name):
    """The experts' gate and up are in types that Qwen3.8-Flash-Next's files have beside Q2_0."""
    return "IQ3_S" if "gate_exps" in name else "IQ4_XS" if "up_exps" in name else "Q2_0"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An expert's down projection is five blocks wide, so two devices cannot take half each."""
    model = tiny.build("qwen35moe-wide", mtp_num_hidden_layers=0, moe_intermediate_size=320)
    folder, types = tmp_path_factory.mktemp("q2_0"), tiny.random_blocks(choose_type)
    yield (
        tiny.write_gguf(model, folder / "q2_0.gguf", types),
        tiny.write_gguf(model, folder / "twin.gguf", tiny.float_twin(types)),
    )
    for path in folder.iterdir():
        path.unlink()


@pytest.fixture
def errors(cli, files):
    twin = cli.greedy(files[1], *SCORED, "--plugin", vectors.REFERENCE)

    def measure(reply):
        assert reply["tokens"][:-1] == twin["tokens"][:-1]  # the last is no step's input
        return [
            abs(dict(ours)[token] - expected)
            for ours, theirs in zip(reply["logprobs"], twin["logprobs"], strict=True)
            for token, expected in theirs[: vectors.CANDIDATES]
        ]

    return measure


def test_it_agrees_with_its_float_twin_and_mapped_experts_change_no_bit(cli, plugin, files, errors):
    reply = cli.greedy(files[0], *SCORED, "--plugin", plugin)
    if plugin == vectors.REFERENCE:
        assert max(errors(reply)) <= vectors.FLOAT_TOLERANCE
    else:
        assert np.median(errors(reply)) <= vectors.QUANTIZED_TOLERANCE
    mapped = cli.greedy(files[0], *SCORED, "--plugin", plugin, "--mmap-experts")
    assert mapped["logprobs"] == reply["logprobs"]


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_it_splits_with_a_worker(cli, files, errors, split):
    flags = ["--plugin", vectors.REFERENCE]
    with closing(Worker(cli.program, flags)) as far:
        flags += ["--rpc", far.address, "--split", split, "-ts", "1,1"]
        reply = cli.greedy(files[0], *SCORED, *flags)
    assert reply["devices"] == ["local", "rpc1"]
    assert max(errors(reply)) <= vectors.FLOAT_TOLERANCE


def test_a_plugin_of_abi_1_0_leaves_it_to_another_with_a_notice(build, cli, files, errors):
    flags = ["--plugin", build / "tests/compatibility/frozen.so"]
    reply = cli.greedy(files[0], *SCORED, *flags)
    assert np.median(errors(reply)) <= vectors.QUANTIZED_TOLERANCE
    said = cli("run", "-m", files[0], *SCORED, *flags, "--json").stderr
    assert "frozen declines it: the plugin does not know the weight type Q2_0" in said
