"""Fixtures for the loader's tests: its programs, and plugins that are made to order."""

import json
import os
import subprocess

import pytest
from loader_rigs import ROOT, run


@pytest.fixture
def probe(build):
    """Runs plugin-probe --json. The report gets the exit status and standard error too."""

    def call(*arguments, **options):
        done = run(build / "bin/plugin-probe", "--json", *arguments, check=False, **options)
        report = json.loads(done.stdout) if done.stdout else {}
        return {**report, "status": done.returncode, "stderr": done.stderr}

    return call


@pytest.fixture
def loader(build):
    def call(*arguments, **options):
        return run(build / "tests/bin/loader_tool", *arguments, check=False, **options)

    return call


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support import tiny

    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    return tiny.write_gguf(tiny.build("qwen2"), path)


@pytest.fixture
def generate(build):
    """Runs a model greedily, and gives what --json printed."""

    def call(model, *arguments, prefix=build, **options):
        request = ["run", "-m", model, "-p", "Hello", "-n", 8, "--temp", 0, "--ignore-eos"]
        done = run(prefix / "bin/sparkplug", *request, "--json", *arguments, **options)
        return {**json.loads(done.stdout), "stderr": done.stderr}

    return call


@pytest.fixture
def mark(monkeypatch, tmp_path):
    """The file that a made plugin's constructor creates."""
    monkeypatch.setenv("SPK_TEST_MARK", str(tmp_path / "mark"))
    return tmp_path / "mark"


@pytest.fixture
def driver(build, monkeypatch):
    """Puts a mock NVIDIA driver in place, as in driver("13000 121")."""

    def install(description):
        folders = [str(build / "tests/loader/driver"), os.environ.get("LD_LIBRARY_PATH")]
        monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(filter(None, folders)))
        monkeypatch.setenv("SPK_TEST_DRIVER", description)

    return install


@pytest.fixture
def make_plugin(build, tmp_path):
    """Links rigs/wrong_plugin.c with a fault, and a manifest: more `lines`, or a whole `note`."""

    def make(fault="none", lines="", name="made", note=None, source="", flags=(), folder="plugins"):
        if note is None:
            source += f'\nSPK_MANIFEST("{name}", "1.0", {json.dumps(lines)});'
        elif note:
            source += f"\nSPK_NOTE({json.dumps(note)});"
        source += f'\nconst char planted_fault[] = "{fault}";'
        path = tmp_path / folder / f"{name}.so"
        path.parent.mkdir(exist_ok=True)
        subprocess.run(
            [
                *("cc", "-shared", "-fPIC", f"-I{ROOT}/abi", "-o", path, "-Wl,--build-id"),
                *("-include", "sparkplug/manifest.h", "-xc", "-", "-xnone"),
                *("-Wl,-u,spk_plugin_entry", build / "tests/loader/libwrong_plugin.a"),
                *(build / "abi/libspk_support.a", "-lm", *flags),
            ],
            input=source,
            text=True,
            check=True,
        )
        return path

    return make
