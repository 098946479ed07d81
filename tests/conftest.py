"""Fixtures that every pytest file shares."""

import gc
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_configure(config):
    gc.set_threshold(100_000)  # at the default, imports spend a tenth of their time collecting
    config.addinivalue_line("markers", "unsanitized(reason): skipped in a sanitizer build")


@pytest.fixture(scope="session")
def build():
    """The build folder, which holds bin/, tests/bin/ and lib/sparkplug/."""
    return Path(os.environ.get("SPK_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def sanitizer(build):
    """The build's SPK_SANITIZE: "address", "thread" or nothing."""
    return re.search(r"(?m)^SPK_SANITIZE:\w+=(.*)", (build / "CMakeCache.txt").read_text())[1]


@pytest.fixture(autouse=True)
def skip_unsanitized(request, sanitizer):
    if sanitizer and (mark := request.node.get_closest_marker("unsanitized")):
        pytest.skip(f"not under a sanitizer: {mark.args[0]}")


@pytest.fixture(scope="session")
def download():
    """download(name) gives a real checkpoint's folder, fetched by Hugging Face's own client."""
    from huggingface_hub import snapshot_download

    def fetch(name, weights=True):
        patterns = ["*.json", *["model.safetensors"] * weights]
        try:
            return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="onnx/*"))
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")

    return fetch


@pytest.fixture(scope="session")
def real_model(download):
    return download(REAL_MODEL)


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch, tmp_path):
    """Keeps the developer's own sparkplug.ini, plugins and measurements out of every test."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("SPARKPLUG_PLUGIN_PATH", raising=False)


@pytest.fixture(scope="session")
def cli(build):
    from support.command import Command

    return Command(build)


@pytest.fixture(scope="session")
def cuda_plugin(build):
    """The name of one that has a GPU on this machine, or None."""
    told = subprocess.run([build / "bin/plugin-probe", "--json"], capture_output=True).stdout
    admitted = [each["name"] for each in json.loads(told)["plugins"] if each.get("devices")]
    return next((name for name in admitted if name.startswith("cuda-")), None)


@pytest.fixture(scope="session")
def rhymer(tmp_path_factory):
    """A GGUF of the tiny hybrid that was trained, with its MTP block, on a counting rhyme."""
    from models import trained
    from support import tiny

    return tiny.write_gguf(trained.load(), tmp_path_factory.mktemp("rhymer") / "rhymer.gguf")


@pytest.fixture(scope="session")
def written_model(tmp_path_factory):
    """written_model(name) gives the paths, by kind, of a model of models/written.py."""
    from functools import cache

    from models import written

    return cache(lambda name: written.unpack(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def quantized_models(tmp_path_factory):
    """The folder that holds each checkpoint of models/quantized.py."""
    from models import quantized

    return quantized.unpack(tmp_path_factory.mktemp("quantized"))
