"""The page's files and figures, who may use it, and the systemd unit. browse.py drives the
page in a browser."""

import configparser
import json
import re
import shlex
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from server_client import TEXT, Program

TOOLS = Path(__file__).resolve().parents[3] / "tools"
REQUEST = {"prompt": "a" * 100, "max_tokens": 3, "ignore_eos": True}
KEY = {"X-Api-Key": "k"}


@pytest.fixture(scope="module")
def locked(serve_module, dense):
    return serve_module(dense, "-c", 512, "--api-key", "k")


def test_the_pages_files_need_no_key_and_name_nothing_outside(locked):
    for file in (TOOLS / "sparkplug/serve/page").iterdir():
        with locked.open("/" if file.suffix == ".html" else f"/page/{file.name}") as response:
            kind = {".html": "html", ".css": "css", ".js": "javascript"}[file.suffix]
            assert response.headers["Content-Type"].startswith(f"text/{kind}")
            assert response.read() == file.read_bytes()
        assert not re.search(r"://\w|innerHTML", file.read_text())
    with locked.open("/") as response:
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    assert (locked.call("/page/other.js")[0], locked.call("/status")[0]) == (404, 401)


def test_the_status_has_the_plans_memory_and_the_counts(locked, program, dense):
    for _ in range(2):
        locked.call(TEXT, REQUEST, headers=KEY)
    status = locked.call("/status", headers=KEY)[1]
    counts = [status[f"{name}_tokens"] for name in ("prompt", "cached", "generated")]
    assert (counts, status["status"], status["split"]) == ([200, 64, 6], "ok", "none")
    command = [program, "plan", "-m", dense, "-c", "512", "-np", "4", "-t", "1", "--json"]
    (planned,), (shown,) = (
        json.loads(subprocess.check_output(command))["devices"],
        status["devices"],
    )
    for key in ("name", "bytes", "weight_bytes", "kv_bytes", "scratch_bytes", "layers"):
        assert shown[key] == planned[key]


def test_its_own_page_may_call_under_a_name_that_no_stranger_can_take(locked, serve, dense):
    def status(server, host, origin=None):
        headers = {"Host": host, "Origin": origin or f"http://{host}"} | KEY
        return server.call(TEXT, REQUEST, headers=headers)[0]

    keyless = serve(dense, "--set", f"server.allowed_hosts=a.example {socket.gethostname()}")
    for host in ("localhost:1", "127.0.0.1:2", "a.example", socket.gethostname()):
        assert status(keyless, host) == 200
    assert status(keyless, "page.example") == 403
    assert status(keyless, "localhost:1", "http://localhost:2") == 403
    assert status(locked, "proxy.example", "https://proxy.example") == 200
    assert status(locked, "proxy.example", "https://page.example") == 403
    without = serve(dense, "--no-webui")
    assert (without.call("/")[0], status(without, "localhost")) == (404, 403)


def test_the_units_command_takes_all_from_the_users_file(program, dense, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(TOOLS / "services/sparkplug-serve.service")
    settings = tmp_path / "own/sparkplug/sparkplug.ini"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"[model]\npath = {dense}\n[server]\nport = 0\n[plugins]\nthreads = 1\n")
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/sparkplug").symlink_to(program)
    variables = shlex.split(unit["Service"]["Environment"].replace("%h", str(tmp_path)))
    command = ["env", f"XDG_CONFIG_HOME={tmp_path}/own", *variables]
    command += shlex.split(unit["Service"]["ExecStart"])
    with closing(Program(command, r"Serving dense.gguf at http://127.0.0.1:(\d+)")) as server:
        server.process.terminate()
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("name", ["serve", "worker"])
def test_systemd_finds_no_fault_in_a_unit(tmp_path, name):
    def complaints(text):
        unit = tmp_path / f"sparkplug-{name}.service"
        unit.write_text(text)
        command = [
            "env",
            f"XDG_RUNTIME_DIR={tmp_path}",
            "systemd-analyze",
            "--user",
            "verify",
            unit,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode != 0 or unit.name in done.stderr

    text = (TOOLS / f"services/sparkplug-{name}.service").read_text()
    assert not complaints(text) and complaints(text.replace("RestartSec", "RestartSeconds"))
