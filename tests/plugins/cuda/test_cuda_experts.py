"""An MoE that is larger than the emulated GPU's cap, and so has a cache of experts there."""

import json
import re

import pytest
from support import tiny

# A prompt that overflows the cache, and a reply that evicts from it.
IDS = ",".join(str(7 * n % 250) for n in range(70))
RUN = ("--prompt-tokens", IDS, "-n", 10, "-c", 128, "--logprobs", 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sizes = {"num_experts": 16, "num_experts_per_tok": 4, "num_hidden_layers": 3}
    path = tmp_path_factory.mktemp("experts") / "model.gguf"
    return tiny.write_gguf(tiny.build("qwen3moe", **sizes), path)


@pytest.fixture(scope="module")
def gpu(build):
    return "--plugin", build / "tests/plugins/cuda/cuda-emulated.so", "--draft", "off"


def option(key, value):
    return "--set", f"device.cuda-emulated.{key}={value}"


@pytest.fixture(scope="module")
def cap(cli, model, gpu):
    """A little less than the resident model needs."""
    (device,) = cli.json("plan", "-m", model, *gpu, "-c", 128)["devices"]
    return option("memory", device["bytes"] - 4096)


@pytest.fixture(scope="module")
def resident(cli, model, gpu):
    reply = cli.greedy(model, *gpu, *RUN)
    return reply["tokens"], reply["logprobs"]


@pytest.mark.parametrize(
    ("machine", "told"),
    [
        ("EMULATED_DISCRETE", "from the host's memory"),
        ("EMULATED_NO_LOCKS", "cannot be locked in memory"),
        ("EMULATED_UNIFIED", "the rest from the file"),
    ],
)
def test_a_reply_does_not_depend_on_the_cache(
    cli, model, gpu, cap, resident, monkeypatch, machine, told
):
    monkeypatch.setenv(machine, "1")
    flags = ("--temp", 0, "--ignore-eos", "--json", *cap, *option("profile", "true"))
    done = cli("run", "-m", model, *gpu, *RUN, *flags)
    reply = json.loads(done.stdout)
    assert (reply["tokens"], reply["logprobs"]) == resident
    assert told in done.stderr
    assert 10 < int(re.search(r"keeps (\d+)% of", done.stderr)[1]) < 90
    hits, misses = map(int, re.search(r"had (\d+) hits and (\d+) misses", done.stderr).groups())
    assert hits > 0 and misses > 0
    fetches_ahead = "count uses" in done.stderr
    assert fetches_ahead == (machine == "EMULATED_DISCRETE")
    assert (" fetch " in done.stderr) == (machine == "EMULATED_DISCRETE")


def test_experts_that_all_fit_are_loaded(cli, model, gpu):
    done = cli("plan", "-m", model, *gpu, "-c", 128, "--mmap-experts")
    assert "loaded and not mapped" in done.stderr


def test_the_plan_counts_the_cache(cli, model, gpu, cap):
    plan = cli.json("plan", "-m", model, *gpu, "-c", 128, *cap)
    (device,) = plan["devices"]
    assert plan["fits"] and device["bytes"] == pytest.approx(device["available_bytes"], abs=8)
