"""Two processes on one real GPU as the ranks of a tensor split, and the loss of either."""

import ctypes
import re
import signal
import subprocess

import pytest
from rpc_rigs import RUN, beside, in_a_graph, prompt, upon
from server_client import wait_for
from support import tiny

TOKENS = 12
SUMS = 19  # in a step of the dense model


@pytest.fixture(scope="module")
def gpu(cuda_plugin):
    return cuda_plugin or pytest.skip("no CUDA plugin is admitted on this machine")


@pytest.fixture(params=["transport", "nccl"])
def run(request, gpu, dense, monkeypatch):
    """A client's command, without its peers."""
    if request.param == "nccl":
        try:
            ctypes.CDLL("libnccl.so.2")
        except OSError as error:
            pytest.skip(f"NCCL is not installed: {error}")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    settings = (f"device.local.plugin={gpu}", f"placement.collective={request.param}")
    return "run", "-m", dense, "--temp", 0, "--json", *(f"--set={each}" for each in settings)


@pytest.fixture
def far(run, gpu, worker, monkeypatch):
    """NCCL refuses two ranks on one GPU unless it takes them for different hosts."""

    def start():
        monkeypatch.setenv("NCCL_HOSTID", "far")
        started = worker("--plugin", gpu)
        monkeypatch.setenv("NCCL_HOSTID", "near")
        return started

    return start


def at(phase, action):
    return in_a_graph(70, action) if phase == "graph" else upon(phase, action)


def test_graphs_and_bands_give_the_bits_of_plain_sums(cli, run, gpu, far, tmp_path, monkeypatch):
    """Ranks of one process sum whole prompts, and with no graph. NCCL logs each call of it."""
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.setenv("NCCL_DEBUG_SUBSYS", "COLL")
    monkeypatch.setenv("NCCL_DEBUG_FILE", str(tmp_path / "nccl.%h.%p"))
    scored = (*run, *prompt(1100), "-n", TOKENS, "--ignore-eos", "--logprobs", 5, "--draft", "off")
    apart = cli.json(*scored, *beside("tensor", far()))
    local = (f"--set=device.other.plugin={gpu}", "--set=placement.collective=transport")
    together = cli.json(*scored, *local, "--split", "tensor", "-ts", "local:1,other:1")
    assert apart["logprobs"] == together["logprobs"] and len(apart["tokens"]) == TOKENS
    calls = sum(log.read_text().count("AllReduce: opCount") for log in tmp_path.glob("nccl.*"))
    assert calls < 2 * SUMS * TOKENS / 2 and (calls > 0) == ("nccl" in run[-1])


def test_drafts_streams_and_the_prefix_cache_change_no_bit(cli, run, far, tmp_path):
    """Its model has few sums, as each waits for the other process's turn on the GPU."""
    path = tiny.write_gguf(tiny.build("qwen3", num_hidden_layers=1), tmp_path / "shallow.gguf")
    flags = ("-m", path, *run[-2:], "-n", 8, "--length", 140, *beside("tensor", far()))
    told = cli("verify", *flags).stdout
    for check in ("speculation at K = 8", "prefix cache, bit for bit", "streams", "split"):
        assert re.search(f"(?m)^ok +{check}", told), told


@pytest.mark.parametrize("phase", ["prefill", "decode", "graph"])
def test_a_killed_worker_is_named(cli, run, far, relay, phase):
    victim = far()
    link = relay(victim, up=at(phase, victim.kill))
    assert link.address in cli.refusal(*run, *RUN, *beside("tensor", link))


@pytest.mark.parametrize("phase", ["decode", "graph"])
def test_a_paused_worker_times_out_and_serves_again(cli, run, far, relay, phase):
    paused = far()
    link = relay(paused, up=at(phase, paused.pause))
    told = cli.refusal(*run, *RUN, *beside("tensor", link, timeout=3))
    assert link.address in told and "silent for 3 s" in told
    paused.resume()
    cli(*run, *RUN, *beside("tensor", paused))


def test_a_worker_outlives_a_killed_client(cli, run, far, relay):
    survivor, clients = far(), []
    link = relay(survivor, up=at("graph", lambda: clients[0].kill()))
    words, environment = cli.line((*run, *RUN, *beside("tensor", link)))
    clients.append(subprocess.Popen(words, env=environment))
    assert clients[0].wait(120) == -signal.SIGKILL
    wait_for(lambda: "Its memory is free" in survivor.log(), "the worker to let go")
    cli(*run, *RUN, *beside("tensor", survivor))
