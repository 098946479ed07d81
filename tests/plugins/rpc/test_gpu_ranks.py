"""Two processes on one real GPU as the ranks of a tensor split, and the loss of either."""

import ctypes
import json
import signal
import subprocess

import pytest
from rpc_rigs import RUN, SCORED, beside, upon
from server_client import wait_for


@pytest.fixture(scope="module")
def gpu(build):
    told = subprocess.run([build / "bin/plugin-probe", "--json"], capture_output=True).stdout
    for plugin in json.loads(told)["plugins"]:
        if plugin["name"].startswith("cuda-") and plugin.get("devices"):
            return plugin["name"]
    pytest.skip("no CUDA plugin is admitted on this machine")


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


def test_two_ranks_give_the_transports_bits(cli, run, far):
    split = (*run, *SCORED, *beside("tensor", far()))
    replies = [cli.json(*split, *more) for more in ((), ("--set=placement.collective=transport",))]
    assert replies[0]["logprobs"] == replies[1]["logprobs"] and len(replies[0]["tokens"]) == 6


@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_a_killed_worker_is_named(cli, run, far, relay, phase):
    victim = far()
    link = relay(victim, up=upon(phase, victim.kill))
    assert link.address in cli.refusal(*run, *RUN, *beside("tensor", link))


def test_a_paused_worker_times_out_and_serves_again(cli, run, far, relay):
    paused = far()
    link = relay(paused, up=upon("decode", lambda: paused.process.send_signal(signal.SIGSTOP)))
    told = cli.refusal(*run, *RUN, *beside("tensor", link, timeout=3))
    assert link.address in told and "silent for 3 s" in told
    paused.process.send_signal(signal.SIGCONT)
    cli(*run, *RUN, *beside("tensor", paused))


def test_a_worker_outlives_a_killed_client(cli, run, far, relay):
    survivor, clients = far(), []
    link = relay(survivor, up=upon("decode", lambda: clients[0].kill()))
    words, environment = cli.line((*run, *RUN, *beside("tensor", link)))
    clients.append(subprocess.Popen(words, env=environment))
    assert clients[0].wait(120) == -signal.SIGKILL
    wait_for(lambda: "Its memory is free" in survivor.log(), "the worker to let go")
    cli(*run, *RUN, *beside("tensor", survivor))
