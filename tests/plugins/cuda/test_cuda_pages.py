"""Where the GPU shares the host's memory, no file of weights stays in the page cache."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest
from rpc_rigs import alone
from server_client import Worker
from support import tiny

RUN = ("--raw", "-p", "a", "-n", 1, "-c", 64)


def cached_share(*paths):
    told = subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output=RES", *paths])
    return sum(map(int, told.split())) / sum(path.stat().st_size for path in paths)


@pytest.fixture
def model(tmp_path):
    """Read back from the disk, as the kernel then caches it in folios that span tensors."""
    if not shutil.which("fincore"):
        pytest.skip("fincore is not installed")
    built = tiny.build("qwen3moe", hidden_size=256, num_experts=48, num_hidden_layers=4)
    path = tiny.write_gguf(built, tmp_path / "model.gguf")
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(path) > 0:
        pytest.skip("the temporary folder keeps its files in memory")
    path.read_bytes()
    return path


@pytest.fixture(params=["unified", "discrete"])
def left(request, monkeypatch):
    """Describes a GPU, and gives the share of a file that should stay cached beside it."""
    monkeypatch.setenv("EMULATED_UNIFIED", str(int(request.param == "unified")))
    return 0 if request.param == "unified" else pytest.approx(1, abs=0.05)


@pytest.fixture
def gpu(build):
    return "--plugin", build / "tests/plugins/cuda/cuda-emulated.so"


def test_the_model_and_its_draft_model(cli, gpu, model, left, tmp_path):
    draft = tmp_path / "draft.gguf"
    shutil.copy(model, draft)
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    cli("run", "-m", model, "--draft-model", draft, *gpu, *RUN)
    assert (cached_share(model), cached_share(draft)) == (left, left)


def test_a_workers_own_copy(cli, gpu, model, left, tmp_path):
    clients = shutil.copy(model, tmp_path / "clients.gguf")
    with closing(Worker(cli.program, [*gpu, "-m", model])) as worker:
        cli("run", "-m", clients, *alone(worker), *RUN)
        assert cached_share(model) == left


def test_a_workers_cache_as_it_is_written_and_read(cli, gpu, model, left, tmp_path):
    folder = tmp_path / "pieces"
    flags = [*gpu, "--cache", "1G", "--set", f"worker.cache_path={folder}"]
    with closing(Worker(cli.program, flags)) as worker:
        for _ in range(2):
            cli("run", "-m", model, *alone(worker), *RUN)
            assert cached_share(*folder.iterdir()) == left
