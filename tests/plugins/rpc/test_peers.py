"""Peers that die, hang, are cut off or do not match. Each is an error that names it."""

import os
import signal
import socket
import subprocess
import threading
import time

import pytest
import rpc_rigs as rigs
from rpc_rigs import RUN, alone, beside, device, upon
from server_client import wait_for


@pytest.mark.parametrize("split", ["layer", "tensor"])
@pytest.mark.parametrize("phase", ["load", "prefill", "decode"])
def test_a_killed_worker_is_named_and_the_other_lives(cli, worker, relay, dense, phase, split):
    survivor, victim = worker(), worker()
    link = relay(victim, up=upon(phase, victim.kill))
    run = ("run", "-m", dense, *RUN, "-t", 1, "--json")
    done = cli(*run, *beside(split, survivor, link), status=1)
    assert f"device rpc2: the worker at {link.address} closed the connection" in done.stderr
    cli(*run, *beside(split, survivor, worker(port=victim.port)))


@pytest.mark.parametrize(
    ("split", "phase"), [("layer", "load"), ("layer", "decode"), ("tensor", "prefill")]
)
def test_a_paused_worker_times_out_and_serves_again(cli, worker, relay, dense, split, phase):
    other, paused = worker(), worker()
    link = relay(paused, up=upon(phase, paused.pause))
    run = ("run", "-m", dense, *RUN, "-t", 1, "--json")
    done = cli(*run, *beside(split, other, link, timeout=1), status=1)
    assert f"device rpc2: the worker at {link.address} has been silent for 1 s" in done.stderr
    paused.resume()
    cli(*run, *beside(split, other, paused))


def test_a_cut_link_ends_both_sides_at_the_default_deadline(cli, worker, relay, dense):
    far, cut_at = worker(), []

    def cut():
        link.is_cut = True
        cut_at.append(time.monotonic())

    link = relay(far, up=upon("decode", cut))
    done = cli("run", "-m", dense, *RUN, "-t", 1, *beside("tensor", link), status=1)
    assert f"the worker at {link.address} has been silent for 10 s" in done.stderr
    assert 7 < time.monotonic() - cut_at[0] < 60  # its last pulse may be 2 s before the cut
    wait_for(lambda: "silent for 10 s. Its memory is free" in far.log(), "the worker to let go")


def test_a_cut_between_two_ranks_alone_is_found(cli, worker, relay, dense):
    """The client still hears both workers."""
    is_cut = threading.Event()
    connections = []

    def up():
        connections.append(None)
        if len(connections) == 1:
            return upon("decode", is_cut.set)()
        return lambda data: b"" if is_cut.is_set() else data

    link, second = relay(worker(), up=up), worker()
    flags = [*device("a", plugin="rpc-tcp", address=link.address, timeout=1), "--split", "tensor"]
    flags += [*device("b", plugin="rpc-tcp", address=second.address, timeout=1), "-ts", "a:1,b:1"]
    told = cli("run", "-m", dense, *RUN, *flags, status=1).stderr.splitlines()[-1]
    assert f"device a: its peer b at {second.address} has been silent for 1 s" in told


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_a_long_step_is_no_death(cli, worker, dense, monkeypatch, split):
    monkeypatch.setenv("SPK_TEST_FLAW", "stall")  # for three seconds
    far = worker("--plugin", cli.flawed_plugin)
    assert cli.greedy(dense, *RUN, *beside(split, far, timeout=1))["prefill_seconds"] > 3


def test_a_lost_device_is_reported_and_the_worker_opens_another(cli, worker, dense, monkeypatch):
    monkeypatch.setenv("SPK_TEST_FLAW", "lost")
    far = worker("--plugin", cli.flawed_plugin)
    told = cli("run", "-m", dense, *RUN, "-t", 1, *beside("tensor", far), status=1).stderr
    assert "device rpc1: it fell off the bus" in told
    cli.greedy(dense, *rigs.prompt(3), "-n", 3, *alone(far))


@pytest.mark.unsanitized("it measures memory")
def test_a_worker_outlives_100_clients_with_flat_memory(cli, worker, relay, dense):
    far, clients, sizes = worker(), [], []

    def kill_client(kind, body):
        if rigs.phase_of(kind, body) == ("prefill", "decode")[len(clients) % 2]:
            clients[-1].kill()

    link = relay(far, up=lambda: rigs.Frames(kill_client))
    for number in range(1, 101):
        flags = beside("tensor" if number % 4 < 2 else "layer", link)
        words, _ = cli.line(["run", "-m", dense, *RUN, "-t", 1, "--ignore-eos", *flags])
        clients.append(subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.PIPE))
        clients[-1].communicate()
        assert clients[-1].returncode == -signal.SIGKILL
        if number in (10, 100):
            wait_for(lambda: rigs.status_of(far.process, "Threads") == 2, "its sessions to end")
            files = len(os.listdir(f"/proc/{far.process.pid}/fd"))
            sizes.append((rigs.status_of(far.process, "VmRSS"), files))
    assert far.log().count("Its memory is free") == 100
    assert sizes[1][0] - sizes[0][0] < 2 << 20 and sizes[1][1] == sizes[0][1]
    cli.greedy(dense, *RUN, *alone(far))


def test_a_failed_allocation_comes_back_and_the_worker_goes_on(cli, worker, dense):
    """Another client takes the memory that the plan counted on."""
    far = worker(*device("own", plugin="auto", memory="64M"))
    hog = rigs.Client(far)
    assert hog.call(rigs.OPEN, rigs.text(""))[0] == 0
    block = rigs.struct.pack("<Q6IQ", 1, 1, 0, 0, 1 << 18, 63, 1, 0) + rigs.text("hog")
    assert hog.call(rigs.ALLOCATE, block)[0] == 0
    message = cli.refusal("run", "-m", dense, *RUN, *alone(far))
    assert "device far: no room for" in message and "of its 64.0 MiB" in message
    assert hog.call(rigs.CLOSE)[0] == 0
    hog.close()
    cli.greedy(dense, *RUN, *alone(far))


def impostor(cli, dense, says, **keys):
    """The error of a client that meets a server of the test's, which says just this."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        flags = device(plugin="rpc-tcp", address=address, **keys)
        words, _ = cli.line(["run", "-m", dense, *RUN, *flags])
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as client:
            with server.accept()[0] as link:
                link.sendall(says)
                told = client.communicate()[1]
            assert client.returncode == 1 and address in told
            return told


@pytest.mark.parametrize("version", [1, 99])
def test_another_version_stops_the_load_and_both_builds_are_printed(cli, worker, dense, version):
    release = cli("version").stdout.split()[1]
    other = rigs.greeting(version=version, build="Sparkplug 9.9.9")
    far = worker()
    with socket.create_connection(("127.0.0.1", far.port)) as link:
        link.sendall(other)
        link.makefile("rb").read()
    for told in (impostor(cli, dense, other), far.log()):
        assert f"protocol {version} (Sparkplug 9.9.9)" in told and "upgrade both" in told
        assert f"protocol 2 (Sparkplug {release}" in told


def test_a_server_of_another_kind_is_named(cli, dense):
    assert "does not speak Sparkplug" in impostor(cli, dense, b"HTTP/1.1 400 Bad Request\r\n\r\n")
    assert "did not answer in time" in impostor(cli, dense, b"", timeout=0.1)


def test_a_worker_that_is_not_there_is_named(cli, dense):
    with socket.socket() as reserved:  # bound, so that nobody else has it, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        message = cli.refusal("run", "-m", dense, *RUN, "--rpc", address)
    assert f"device rpc1: cannot reach a worker at {address}" in message
