"""Two processes, each with an emulated GPU, as the ranks of a tensor split."""

import json
import signal
import subprocess
from contextlib import closing

import pytest
from relay import Relay
from rpc_rigs import SUBMIT, Frames, beside, prompt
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


def in_a_graph(action):
    """A relay's filter that acts at the third token, when its shape has been recorded."""

    def look(kind, body):
        if kind == SUBMIT and int.from_bytes(body[24:28], "little") == 8:
            action()

    return lambda: Frames(look)


def test_reductions_in_a_graph_give_the_bits_of_those_between_launches(cli, run, worker):
    split = (*run, *beside("tensor", worker))
    profiled = (*split, "--verbose", "--set=device.local.profile=true")
    relayed, drained = cli(*profiled), cli(*profiled, "--set=device.local.graphs=false")
    assert " exchange " in relayed.stderr and " exchange " not in drained.stderr
    assert " round part " in relayed.stderr
    replies = [json.loads(done.stdout) for done in (relayed, drained)]
    assert replies[0]["logprobs"] == replies[1]["logprobs"]
    assert replies[0]["tokens"] == cli.json(*run)["tokens"]


def test_many_tokens_are_sent_and_received_by_two_kernels(build, emulated):
    check = ("--check", "--verbose", "--filter", "all_reduce/3")
    words = (build / "bin/plugin-probe", emulated, *check, "--set=device.cuda-emulated.profile=on")
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0 and " send part " in done.stdout + done.stderr


def test_a_killed_peer_aborts_the_graph_and_is_named(cli, run, worker):
    with closing(Relay(worker.port, up=in_a_graph(worker.kill))) as link:
        assert link.address in cli.refusal(*run, *beside("tensor", link))


def test_a_kernel_gives_up_on_a_paused_peer_by_itself(cli, run, worker, monkeypatch):
    monkeypatch.setenv("EMULATED_CLOCK", "30")
    pause = in_a_graph(lambda: worker.process.send_signal(signal.SIGSTOP))
    with closing(Relay(worker.port, up=pause)) as link:
        told = cli.refusal(*run, *beside("tensor", link, timeout=5))
    worker.process.send_signal(signal.SIGCONT)
    assert "waited 60 s for another rank" in told
