"""An x86 client drives a worker on an emulated GB10 core."""

import shutil
from contextlib import closing

import numpy as np
import pytest
import rpc_rigs as rigs
from server_client import Program

QUANTIZED_TOLERANCE = 0.06


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_an_arm_worker_serves_an_x86_client(cli, build, dense, key, split):
    cross = build / "aarch64"
    if not (cross / "bin/sparkplug").exists() or not shutil.which("qemu-aarch64"):
        pytest.skip("there is no aarch64 build, or no qemu-aarch64: run tools/cross-build")
    emulator = ["qemu-aarch64", "-cpu", "max,sve-default-vector-length=16", "-L", cross / "sysroot"]
    command = [cross / "bin/sparkplug", "worker", "--listen", "127.0.0.1:0", "-t", 1, "-m", dense]
    command += ["--key-file", key]
    flags = (*rigs.prompt(20), "-n", 4, "--logprobs", 10, "-c", 64)
    with closing(Program([*emulator, *command], r"127\.0\.0\.1:([1-9]\d*)")) as far:
        far.address = f"127.0.0.1:{far.port}"
        found = cli.greedy(dense, *flags, *rigs.beside(split, far), "--key-file", key)
        assert "has taken cpu-armv9, over TCP with AES-128-GCM" in far.log()
        assert " 0 were here" not in far.log()  # both name a piece by the same hash
    expected = cli.greedy(dense, *flags, "--plugin", "cpu-generic")
    errors = np.array(found["logprobs"][0])[:, 1] - np.array(expected["logprobs"][0])[:, 1]
    assert found["tokens"][0] == expected["tokens"][0]
    assert np.median(np.abs(errors)) < QUANTIZED_TOLERANCE
