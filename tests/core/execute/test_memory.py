"""What is planned for memory, what is refused, and mixtures that are larger than their cap."""

import re

import pytest
from support import tiny

UNITS = {"B": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
PROMPT = ("--raw", "-p", "the red fox counts the red fox")


def capped(cap):
    return ("--set", "device.cpu.plugin=cpu-generic", "--set", f"device.cpu.memory={cap}")


def plan(cli, model, *flags):
    told = cli("run", "-m", model, *PROMPT, "-n", 1, "-t", 1, "-v", *flags).stderr
    parts = re.findall(r"(weights|cache|state|scratch) ([\d.]+) (\w+)", told)
    return {name: float(size) * UNITS[unit] for name, size, unit in parts}


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """A hybrid with an MTP block, nearly all of which is experts."""
    model = tiny.build("qwen35moe", num_experts=96, num_hidden_layers=2, full_attention_interval=2)
    return tiny.write_gguf(model, tmp_path_factory.mktemp("mixture") / "model.gguf")


@pytest.mark.parametrize("plugin", [(), ("--plugin", "cpu-generic")])
def test_scratch_does_not_grow_with_the_context(cli, rhymer, plugin):
    short, long = (plan(cli, rhymer, "-c", each, *plugin) for each in (4096, 262144))
    assert long["cache"] == pytest.approx(64 * short["cache"], rel=0.02)
    assert long["scratch"] == pytest.approx(
        short["scratch"], abs=110_000
    )  # the figure's last digit


def test_an_int8_cache_takes_little_over_half(cli, rhymer):
    halves, whole = (plan(cli, rhymer, "-c", 65536, "--kv", each) for each in ("int8", "f16"))
    assert 0.5 < halves["cache"] / whole["cache"] < 0.57


def test_the_context_is_fitted_to_the_cap_and_the_advice_holds(cli, rhymer):
    flags = ("run", "-m", rhymer, *PROMPT, "-n", 1, "-t", 1, *capped("4MiB"))
    advised = int(re.search(r"Use -c (\d+) or less", cli.refusal(*flags, "-c", 100000))[1])
    cli(*flags, "-c", advised)
    assert "does not fit" in cli.refusal(*flags, "-c", advised + 128)
    total = sum(plan(cli, rhymer, "-c", 2048, "--plugin", "cpu-generic", "--draft", 0).values())
    told = cli(*flags, *capped(int(total))).stderr
    assert 1024 < int(re.search(r"fitted to memory: (\d+) of the model's 4096", told)[1]) < 2048


def test_a_mixture_twice_its_cap_gives_the_resident_runs_tokens(cli, mixture):
    flags, cap = (*PROMPT, "-c", 256, "-n", 64, "--logprobs", 3), mixture.stat().st_size // 2
    layers_only = capped(int(cap * 2 / 3))  # without drafts, the MTP block's third is not loaded
    never = (*layers_only, "--set", "model.mmap_experts=off")
    assert "--mmap-experts" in cli.refusal("run", "-m", mixture, *flags, "--json", *never)
    assert "stay in the file" in cli("run", "-m", mixture, *PROMPT, "-n", 1, *layers_only).stderr
    assert (
        "stay in the file" not in cli("run", "-m", mixture, *PROMPT, "-n", 1, *capped("1G")).stderr
    )
    resident = cli.greedy(mixture, *flags, "--plugin", "cpu-generic")
    assert len(set(resident["tokens"])) > 10
    for more in (layers_only, (*capped(cap), "--draft", 2, "--set", "model.mmap_experts=true")):
        mapped = cli.greedy(mixture, *flags, *more)
        assert (mapped["tokens"], mapped["logprobs"]) == (resident["tokens"], resident["logprobs"])


def test_experts_that_must_be_converted_cannot_be_mapped(cli, mixture, tmp_path):
    folder = tiny.write_checkpoint(tiny.build("qwen3moe"), tmp_path / "model")
    for flags in ((mixture, "--quant", "q8_0"), (folder,)):
        assert "as they are stored" in cli.refusal("run", *PROMPT, "--mmap-experts", "-m", *flags)
