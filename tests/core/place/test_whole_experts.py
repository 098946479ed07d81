"""A tensor split deals out whole experts where their columns divide badly."""

import re
from contextlib import closing

import pytest
from server_client import Worker
from support import tiny
from support.shape_file import write_shape
from test_splits import REFERENCE, REPLY, SHORT, WIDE, assert_close

TENSOR = ("--split", "tensor")


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Its experts are one block wide, and each has a scale of its own."""
    model = tiny.build("qwen3moe", moe_intermediate_size=32, **WIDE)
    types = tiny.random_blocks(lambda name: "F8_E4M3" if "exps" in name else "F16")
    return tiny.write_gguf(model, tmp_path_factory.mktemp("narrow") / "model.gguf", types)


@pytest.mark.parametrize(("name", "kind"), [("gpt-oss-mxfp4", "gguf"), ("mixtral", "checkpoint")])
def test_four_ranks_with_an_expert_each_agree_with_one(cli, devices, written_model, name, kind):
    flags = (written_model(name)[kind], *SHORT, *REPLY)
    split = cli.greedy(*flags, *devices(*[REFERENCE] * 4), *TENSOR)
    assert len(split["devices"]) == 4
    assert_close(split, cli.greedy(*flags, "--plugin", REFERENCE))


def test_a_worker_finds_its_experts_in_its_own_copy(cli, narrow):
    flags = ["--plugin", REFERENCE]
    alone = cli.greedy(narrow, *SHORT, *REPLY, *flags)
    with closing(Worker(cli.program, [*flags, "-m", narrow])) as far:
        flags += ["--rpc", far.address, *TENSOR, "-ts", "1,2"]
        assert_close(cli.greedy(narrow, *SHORT, *REPLY, *flags), alone)
        found = int(re.findall(r"bytes travelled and (\d+)", far.log())[-1])
        held = cli.json("plan", "-m", narrow, *flags)["devices"][1]["weight_bytes"]
    assert held - found < 5000  # the norms and scales


def test_drafts_and_other_streams_change_no_bit(cli, devices, tuned, narrow):
    flags = (*devices(tuned, tuned), *TENSOR, "--parallel", 2, "-n", 12, "--length", 70, "-c", 256)
    checks = cli.json("verify", "-m", narrow, *flags)["checks"]
    assert any(each["name"].startswith("speculation") and each["ok"] for each in checks)


def test_experts_of_three_blocks_share_a_prompt_evenly_between_two_sparks(cli, tmp_path):
    """By columns, one would do two thirds."""
    path = write_shape("qwen3-30b-a3b", tmp_path / "30b.gguf", "--sparse")
    flags = ("plan", "-m", path, *["--as-host", "gb10"] * 2)
    seconds = {each["split"]: 512 / each["prefill_tps"] for each in cli.json(*flags)["options"]}
    latency, rate = re.search(
        r"all-reduce +(\d+) us, and ([\d.]+) GB/s", cli(*flags).stdout
    ).groups()
    sums = (2 * 48 - 1) * (int(latency) * 1e-6 + 512 * 2048 * 2 / float(rate) * 1e-9)
    assert 1.85 < seconds["none"] / (seconds["tensor"] - sums) < 2
