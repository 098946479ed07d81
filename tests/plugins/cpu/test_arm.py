"""The ARM plugins under qemu: the unit tests, the conformance suite, and the real model."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
GB10 = "max,sve-default-vector-length=16"
UNIT_TESTS = [
    *("test_pool", "test_cores", "test_indices", "test_matmul"),
    *("test_encoding", "test_scratch", "test_validate"),
]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def emulate(build):
    settings = {**os.environ, "SPK_BUILD_DIR": str(build), "SPK_TESTS": "ON"}
    cache = build / "aarch64/CMakeCache.txt"
    if cache.exists() and "SPK_WERROR:BOOL=ON" in cache.read_text():
        settings["SPK_WERROR"] = "ON"
    targets = ["spk_plugins", "sparkplug", "conform", *UNIT_TESTS]
    run(ROOT / "tools/cross-build", *targets, env=settings)

    def start(cpu, program, *arguments):
        cross = build / "aarch64"
        return run(
            "qemu-aarch64", "-cpu", cpu, "-L", cross / "sysroot", cross / program, *arguments
        )

    return start


@pytest.mark.parametrize("name", UNIT_TESTS)
def test_the_unit_tests_pass(emulate, name):
    output = emulate(GB10, f"tests/bin/{name}")
    assert "100%" in output
    assert "skipped" not in output


# Emulated floats are slow, so this leaves out most of the attention and whole-layer cases. The
# model below runs those ops, and x86 runs every case on the same source.
@pytest.mark.parametrize(
    ("cpu", "plugin", "cases"),
    [
        (GB10, "cpu-armv9", "embed,matmul,rms_norm,rope,gate,top_k,convolution,expert_sum"),
        (GB10, "cpu-armv9", "expert_matmul/q4_k,expert_matmul/bf16,attention/i8,delta_rule"),
        (GB10, "cpu-armv9", "scale/1,biased/mxfp4,window/i8/0,sinks/f16/1"),
        (GB10, "cpu-armv9", "clamp,join_rows,replace_rows,layer/tower"),
        ("max,sve-default-vector-length=64", "cpu-armv9", "matmul/q4_k,rope,convolution"),
        ("neoverse-n1", "cpu-armv8", "matmul/q4_k,matmul/q8_0,matmul/bf16,rope,convolution"),
    ],
)
def test_the_plugins_conform(emulate, cpu, plugin, cases):
    output = emulate(cpu, "tests/bin/conform", plugin, "-t", 1, cases)
    assert re.search(r"^[1-9]\d* passed, 0 declined, 0 failed", output, re.MULTILINE)


def test_the_real_model_answers_as_on_the_reference(build, emulate, real_model):
    arguments = [
        *("run", "-m", real_model, "--quant", "q8_0", "--raw", "-t", 1, "-c", 64, "--json"),
        *("-p", "The capital of Germany is Berlin. The capital of France is"),
        *("-n", 3, "--temp", 0, "--logprobs", 1),
    ]
    expected = json.loads(run(build / "bin/sparkplug", *arguments, "--plugin", "cpu-generic"))
    got = json.loads(emulate(GB10, "bin/sparkplug", *arguments))
    assert got["devices"] == ["cpu-armv9"]
    assert "Paris" in got["text"]
    assert got["tokens"] == expected["tokens"]
    for [(_, logprob)], [(_, reference)] in zip(got["logprobs"], expected["logprobs"], strict=True):
        assert logprob == pytest.approx(reference, abs=0.06)
