"""sparkplug report: what it hides, and its models' sizes. whole_report.py runs all of it."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import closing

import pytest
from server_client import Worker
from shapes import MIXES, SHAPES

NAMES = ["qwen3-0.6b", "qwen3-8b", "qwen3-30b-a3b", "qwen3.6-35b-a3b", "qwen3.6-27b"]


def with_shape(build, name, layers, *words):
    command = [build / "tests/bin/with_shape", name, layers, build / "bin/sparkplug", *words]
    return json.loads(subprocess.check_output([*map(str, command), "--json"]))


@pytest.mark.parametrize("name", NAMES)
def test_a_model_has_the_bytes_of_the_benchmarks_shape(build, name):
    (device,) = with_shape(build, name, 0, "plan", "--as-host", "gb10", "--draft", "off")["devices"]
    stored = sum(tensor.size for tensor in SHAPES[name].tensors(MIXES["q4_k_m"]))
    assert device["weight_bytes"] == pytest.approx(stored, rel=1e-5)


def test_failures_are_reported_without_names_addresses_or_paths(cli, tmp_path, monkeypatch):
    folder = tmp_path / "Secret Middle Name"
    folder.mkdir()
    (folder / "broken.so").write_text("no plugin")
    shutil.copy(cli.flawed_plugin, folder)
    monkeypatch.setenv("SPK_TEST_FLAW", "crash")
    with socket.socket() as unused, closing(Worker(cli.program, ["-t", 1])) as worker:
        unused.bind(("127.0.0.1", 0))
        (folder / "s.ini").write_text(f"""
            [plugins]
            path = .
            [device.secretbox]
            plugin = rpc-tcp
            address = localhost:{unused.getsockname()[1]}
            [device.secretive]
            plugin = rpc-tcp
            address = {worker.address}
            [device.secrets]
            plugin = rpc-tcp
            address = {worker.address}
            key_file = {folder / "key"}
        """)
        cli("keygen", "--key-file", folder / "key")
        words = ["report", "--config", folder / "s.ini", "--plugin", "flawed", "--seconds", 1]
        done = subprocess.run([cli.program, *map(str, words), "-t", "1"], capture_output=True)
    text = done.stdout.decode()
    assert done.returncode == 1, done.stderr
    assert text.startswith("```text\n") and text.endswith("```\n") and "Something FAILED" in text
    assert "broken" in text and "crashed with signal 11" in text and "the time ran out" in text
    refused, reached, keyless = text.split("Link to worker")[1:]
    assert "FAILED" in refused and "[hidden]" in refused and "Gb/s" in reached and "key" in keyless
    secrets = ["secret", "middle", "localhost", "127.0.0", str(tmp_path), str(worker.port)]
    secrets += [os.fspath(cli.program.parents[1]), f" {socket.gethostname()} "]
    assert [each for each in secrets if each.lower() in text.lower()] == [], text
