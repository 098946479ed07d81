"""Two processes, each with an emulated GPU, as the ranks of a tensor split."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import command
import pytest
from relay import Relay
from rpc_rigs import beside, device, in_a_graph, prompt
from server_client import Worker
from support import tiny

RUN = (*prompt(5), "-n", 6, "--ignore-eos", "-c", 64, "--logprobs", 5, "--temp", 0, "--json")


@pytest.fixture(scope="module")
def emulated(build):
    return build / "tests/plugins/cuda/cuda-emulated.so"


@pytest.fixture(scope="module")
def run(emulated, tmp_path_factory):
    model = tiny.build("qwen3", hidden_size=64, num_hidden_layers=2)
    path = tiny.write_gguf(model, tmp_path_factory.mktemp("ranks") / "model.gguf")
    return "run", "-m", path, *RUN, "--draft", "off", f"--set=device.local.plugin={emulated}"


@pytest.fixture
def worker(cli, emulated):
    with closing(Worker(cli.program, ["--plugin", emulated], 0)) as started:
        yield started


def test_reductions_in_a_graph_give_the_bits_of_those_between_launches(cli, run, worker):
    split = (*run, *beside("tensor", worker))
    profiled = (*split, "--verbose", "--set=device.local.profile=true")
    relayed, drained = cli(*profiled), cli(*profiled, "--set=device.local.graphs=false")
    assert " await sum " in relayed.stderr and " await sum " not in drained.stderr
    assert " round part " in relayed.stderr and "1 rows: add norm" not in relayed.stderr
    replies = [json.loads(done.stdout) for done in (relayed, drained)]
    assert replies[0]["logprobs"] == replies[1]["logprobs"]
    assert replies[0]["tokens"] == cli.json(*run)["tokens"]


def test_a_prompt_in_bands_gives_the_bits_of_whole_sums(cli, emulated, worker, tmp_path):
    """Ranks of one process have no ranges to sum, and so no bands."""
    sizes = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
    model = tiny.build(
        "qwen3", hidden_size=256, intermediate_size=128, num_hidden_layers=2, **sizes
    )
    path = tiny.write_gguf(model, tmp_path / "wide.gguf")
    run = ("run", "-m", path, *prompt(530), "-n", 2, "--logprobs", 5, "--temp", 0, "--json")
    run += ("--chunk", 1024, *device("local", plugin=emulated, profile="true"))
    banded = cli(*run, *beside("tensor", worker))
    whole = cli(
        *run, *device("other", plugin=emulated), "--split", "tensor", "-ts", "local:1,other:1"
    )
    for band in ("256 rows: a band", "274 rows: a band", "274 rows: F32 128 x 256"):
        assert band in banded.stderr and band not in whole.stderr
    assert json.loads(banded.stdout)["logprobs"] == json.loads(whole.stdout)["logprobs"]


def test_the_benchmark_times_a_rank_against_a_mirror(cli, build, run, emulated):
    script = Path(command.__file__).with_name("rank_speed.py")
    flags = ("--program", cli.program, "--mirror", build / "benchmarks/mirror.so", "-r", 1)
    flags += ("-m", run[2], "--plugin", emulated, "--prompt", 8, "--tokens", 3, "--no-warmup")
    told = command.output_of((sys.executable, script, *flags))
    assert "as a rank" in told and "a token's sum of 64 floats" in told and "8 rows" in told


def test_many_tokens_are_sent_by_several_blocks(build, emulated):
    check = ("--check", "--verbose", "--filter", "all_reduce/3")
    words = (build / "bin/plugin-probe", emulated, *check, "--set=device.cuda-emulated.profile=on")
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0 and " send part " in done.stdout + done.stderr


def test_a_killed_peer_aborts_the_graph_and_is_named(cli, run, worker):
    with closing(Relay(worker.port, up=in_a_graph(5, worker.kill))) as link:
        assert link.address in cli.refusal(*run, *beside("tensor", link))


def test_a_kernel_gives_up_on_a_paused_peer_by_itself(cli, run, worker, monkeypatch):
    monkeypatch.setenv("EMULATED_CLOCK", "30")
    with closing(Relay(worker.port, up=in_a_graph(5, worker.pause))) as link:
        told = cli.refusal(*run, *beside("tensor", link, timeout=5))
    worker.resume()
    assert "waited 60 s for another rank" in told
