"""Starting, draining, losing a worker, and a minute's soak."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import pytest
import server_client
from server_client import TEXT, Program, Worker, events, text_of, wait_for
from support import tiny

ENDLESS = {"prompt": "a", "ignore_eos": True, "logit_bias": {"97": 100}}
SHORT = {"prompt": "b", "max_tokens": 20, "temperature": 0, "ignore_eos": True}


def fails(program, *flags):
    command = [program, "serve", "--port", 0, *flags]
    result = subprocess.run(map(str, command), capture_output=True, text=True, timeout=60)
    return result.returncode, result.stderr


def test_it_listens_on_loopback_and_a_taken_port_is_told(serve, program, dense):
    server = serve(dense)
    assert f"at http://127.0.0.1:{server.port} " in server.log()
    status, message = fails(program, "-m", dense, "--port", server.port)
    assert (status, "Address already in use. Give another --port" in message) == (1, True)


def test_what_cannot_be_served_fails_at_the_start(program, dense, tmp_path):
    status, message = fails(program, "-m", tmp_path / "missing.gguf")
    assert (status, "missing.gguf" in message) == (1, True)
    for flags, word in [
        (["--api-key", "a", "--api-key-file", dense], "not both"),
        (["--chat-template-kwargs", "[]"], "JSON object"),
        (["--port", 65536], "65535"),
    ]:
        status, message = fails(program, "-m", dense, *flags)
        assert (status, word in message) == (2, True), message


def test_a_key_that_reads_as_empty_is_an_error(program, dense, tmp_path, monkeypatch):
    def assert_refused(source, *flags):
        status, message = fails(program, "-m", dense, *flags)
        assert (status, f"of {source} is empty" in message) == (2, True), message

    (tmp_path / "blank").write_text(" \r\n")
    for name, values in [("api_key", ["", " "]), ("api_key_file", ["", tmp_path / "blank"])]:
        flag = "--" + name.replace("_", "-")
        for value in values:
            assert_refused(flag, flag, value)
            assert_refused(f"server.{name}", "--set", f"server.{name}={value}")
        for typed in ("#abc", ";abc", '""'):
            (tmp_path / "s.ini").write_text(f"[server]\n{name} = {typed}\n")
            assert_refused(f"server.{name}", "--config", tmp_path / "s.ini")
    for name, value in [
        ("LLAMA_ARG_API_KEY_FILE", ""),
        ("LLAMA_API_KEY", ","),
        ("SPARKPLUG_API_KEY", ""),
    ]:
        monkeypatch.setenv(name, value)
        assert_refused(name)


def free_port():
    """A socket that holds a port and refuses connections to it. A worker can still listen there."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


@pytest.mark.parametrize("outcome", ["comes up", "asks for a key", "never comes"])
def test_a_worker_that_is_not_up_yet_is_waited_for(cli, program, dense, tmp_path, outcome):
    with ExitStack() as stack:
        own, far = (stack.enter_context(free_port()).getsockname()[1] for _ in range(2))
        command = [program, "serve", "-m", dense, "-t", 1, "--port", own, "--split", "layer"]
        command += ["--rpc", f"127.0.0.1:{far}"]
        server = stack.enter_context(closing(Program(command, r"try again: .*127\.0\.0\.1:(\d+)")))
        with closing(HTTPConnection("127.0.0.1", own)) as link:
            link.request("GET", "/health")
            health = json.load(link.getresponse())
        assert health["status"] == "loading" and f":{far}" in health["error"]["message"]
        if outcome == "asks for a key":
            cli("keygen", "--key-file", tmp_path / "key")
            stack.enter_context(closing(Worker(program, ["--key-file", tmp_path / "key"], far)))
            assert server.process.wait(60) == 1 and "key" in server.log().splitlines()[-1]
            return
        if outcome == "comes up":
            stack.enter_context(closing(Worker(program, ["-t", 1], far)))
            wait_for(lambda: "Serving" in server.log(), "the load")
            assert server.log().count("Using a layer split") == 1
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_wrong_key_or_a_missing_model_is_not_waited_out(cli, program, dense, tmp_path):
    for name in ("ours", "theirs"):
        cli("keygen", "--key-file", tmp_path / name)
    with closing(Worker(program, ["-t", 1, "--key-file", tmp_path / "theirs"])) as worker:
        for model, key, word in [(dense, "ours", "key"), ("absent.gguf", "theirs", "absent")]:
            flags = ["-m", model, "--rpc", worker.address, "--key-file", tmp_path / key]
            status, message = fails(program, *flags)
            assert (status, word in message, "try again" in message) == (1, True, False)


def test_a_reload_keeps_the_context_or_says_that_it_shrank(serve, program, tmp_path):
    def lender(mebibytes, port=0):
        flags = ["--set", "device.own.plugin=auto", "--set", f"device.own.memory={mebibytes}M"]
        return closing(Worker(program, ["-t", 1, *flags], port))

    model = tiny.build("qwen3", max_position_embeddings=1 << 22)
    with lender(256) as worker:
        far = [
            "--set",
            "device.far.plugin=rpc-tcp",
            "--set",
            f"device.far.address={worker.address}",
        ]
        server = serve(tiny.write_gguf(model, tmp_path / "long.gguf"), *far)
        first = server.metrics()["context_tokens"]
    for loads, (mebibytes, shrinks) in enumerate([(220, False), (160, True)], 2):
        with lender(mebibytes, worker.port):
            wait_for(lambda loads=loads: server.log().count("Serving") == loads, "the reload")
            context = server.metrics()["context_tokens"]
        assert context < first if shrinks else context == first
        assert (f"shrunk from {first:.0f} to {context:.0f}" in server.log()) == shrinks


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_running_and_waiting_requests(serve, dense, number):
    server = serve(dense, "--parallel", 1, "-c", 131072)
    expected = server.call(TEXT, SHORT)[1]["choices"]
    with server.open(TEXT, ENDLESS | {"stream": True}) as running:
        waiting = server.send(TEXT, SHORT)
        wait_for(lambda: server.metrics()["streams_waiting"] == 1, "the second request")
        server.process.send_signal(number)
        wait_for(lambda: server.call("/health")[1]["status"] == "draining", "the drain")
        status, reply = server.call(TEXT, SHORT)
        assert (status, reply["error"]["code"]) == (503, "draining")
        so_far = server.metrics()["generated_tokens_total"]
        wait_for(lambda: server.metrics()["generated_tokens_total"] > so_far, "more tokens")
        assert text_of(next(events(running))).startswith("a")
    with closing(waiting):
        assert json.load(waiting.getresponse())["choices"] == expected
    assert server.process.wait(60) == 0
    assert serve(dense, "--port", server.port).is_healthy()


@pytest.mark.parametrize("seconds", [0, 1000])
def test_the_deadline_or_a_second_signal_ends_the_drain(serve, dense, seconds):
    server = serve(dense, "-c", 131072, "--set", f"server.drain={seconds}")
    with closing(server.send(TEXT, ENDLESS)) as whole:
        with server.open(TEXT, ENDLESS | {"stream": True}) as streamed:
            wait_for(lambda: server.metrics()["streams_running"] == 2, "both requests")
            server.process.terminate()
            if seconds:
                wait_for(lambda: not server.is_healthy(), "the drain")
                server.process.terminate()
            assert list(events(streamed))[-1]["error"]["code"] == "draining"
        assert whole.getresponse().status == 503
    assert server.process.wait(60) == 0


def test_a_failed_step_is_500_and_the_server_goes_on(serve, tmp_path):
    model = tiny.build("qwen3")
    model.weights["model.embed_tokens.weight"][ord("!")] = np.nan
    server = serve(tiny.write_gguf(model, tmp_path / "damaged.gguf"))
    request = SHORT | {"logit_bias": {str(ord("!")): -100}}
    expected = server.call(TEXT, request)[1]["choices"]
    status, reply = server.call(TEXT, SHORT | {"prompt": "!" * 10})
    assert (status, "not numbers" in reply["error"]["message"]) == (500, True)
    assert server.call(TEXT, request)[1]["choices"] == expected


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_a_dead_worker_is_503_with_its_name_until_it_is_back(serve, program, hybrid, split):
    def assert_named(reply):
        assert reply["error"]["code"] == "device_lost"
        assert worker.address in reply["error"]["message"]

    with closing(Worker(program, ["-t", 1])) as worker:
        flags = ["--rpc", worker.address, "--split", split, "--parallel", 2, "-c", 131072]
        server = serve(hybrid, *flags)
        expected = server.call(TEXT, SHORT)[1]["choices"]
        with server.open(TEXT, ENDLESS | {"stream": True}) as streamed:
            links = [server.send(TEXT, ENDLESS)]
            wait_for(lambda: server.metrics()["streams_running"] == 2, "two requests")
            links.append(server.send(TEXT, ENDLESS))
            wait_for(lambda: server.metrics()["streams_waiting"] == 1, "the third")
            worker.kill()
            assert_named(list(events(streamed))[-1])
    for link in [*links, server.send("/health"), server.send(TEXT, SHORT | {"stream": True})]:
        with closing(link), link.getresponse() as response:
            assert response.status == 503
            assert_named(json.load(response))
    with closing(Worker(program, ["-t", 1], worker.port)):
        wait_for(server.is_healthy, "the server to load again")
        assert server.call(TEXT, SHORT)[1]["choices"] == expected
    wait_for(lambda: not server.is_healthy(), "an idle server to notice")
    assert_named(server.call("/health")[1])
    assert (server.metrics()["device_losses_total"], server.metrics()["loads_total"]) == (2, 2)
    server.process.terminate()
    assert server.process.wait(60) == 0


@pytest.mark.unsanitized("it measures memory")
def test_a_minute_of_soaking(program, hybrid):
    script = server_client.__file__.replace("server_client", "server_soak")
    command = [sys.executable, script, program, "-m", hybrid, "-t", 1, "--worker-flags=-t 1"]
    command += ["--seconds", 60, "--kill-every", 20, "--pause", 3, "--cases", 12]
    result = subprocess.run(map(str, command), capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["device_losses"] >= 1 and report["loads"] == report["device_losses"] + 1
    assert report["requests"]["right"] > 0 and report["requests"]["hung_up"] > 0


def test_a_short_soak_with_a_damaged_disk_and_a_crash(program, hybrid):
    script = server_client.__file__.replace("server_client", "server_soak")
    command = [sys.executable, script, program, "-m", hybrid, "-t", 1, "--parallel", 8]
    command += ["--seconds", 3, "--disk-mib", 4, "--cases", 6]
    result = subprocess.run(map(str, command), capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["disk"]["damaged"] > 0
