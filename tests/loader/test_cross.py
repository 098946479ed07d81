"""One package on many machines: emulated CPUs, and the aarch64 build of tools/cross-build."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from loader_rigs import ROOT, assert_says, need, run


@pytest.fixture
def cross(build):
    if not (build / "aarch64/bin/plugin-probe").exists():
        pytest.skip("there is no aarch64 build: run tools/cross-build")
    return build / "aarch64"


def verdicts(done):
    report = json.loads(done.stdout)
    return report["chosen"], {each["name"]: each for each in report["plugins"]}


def assert_refusals_are_by_feature(plugins):
    for name, plugin in plugins.items():
        if name.startswith("cpu-") and not plugin["usable"]:
            assert "needs a CPU with" in plugin["reason"]
            assert not plugin["loaded"]


@pytest.mark.parametrize(
    ("cpu", "best"),
    [
        ("qemu64", "cpu-generic"),
        ("SandyBridge", "cpu-generic"),
        ("Haswell", "cpu-avx2"),
        ("Haswell,-fma", "cpu-generic"),
        ("Haswell,-xsave", "cpu-generic"),  # the CPU has AVX2, but the system saves no AVX state
    ],
)
def test_each_x86_cpu_gets_its_best_legal_plugin(cpu, best, build):
    emulator = [need("qemu-x86_64"), "-cpu", cpu]
    files = sorted((build / "lib/sparkplug").glob("cpu-*.so"))
    chosen, plugins = verdicts(
        run(*emulator, build / "bin/plugin-probe", "--json", *files, check=False)
    )
    assert (chosen, plugins["cpu-avx512"]["usable"]) == (best, False)
    assert_refusals_are_by_feature(plugins)
    opened = run(*emulator, build / "tests/bin/loader_tool", "open").stdout.split("|")[1]
    assert opened == best or opened.startswith("cuda-")


@pytest.mark.parametrize(
    ("cpu", "best"),
    [
        ("max,sve-default-vector-length=16", "cpu-armv9"),
        ("max,sve=off", "cpu-armv8"),
        ("neoverse-n1", "cpu-armv8"),
        ("a64fx", "cpu-generic"),
        ("cortex-a53", "cpu-generic"),
    ],
)
def test_each_arm_cpu_gets_its_best_legal_plugin(cpu, best, cross):
    emulator = [need("qemu-aarch64"), "-cpu", cpu, "-L", cross / "sysroot"]
    chosen, plugins = verdicts(run(*emulator, cross / "bin/plugin-probe", "--json"))
    assert chosen == best
    assert_refusals_are_by_feature(plugins)


def test_the_arm_plugins_fit_a_gb10_and_not_this_machine(cross, probe):
    report = probe("--as-host", "gb10", cross / "lib/sparkplug")
    usable = {each["name"] for each in report["plugins"] if each["usable"]}
    assert usable >= {"cpu-generic", "cpu-armv8", "cpu-armv9", "example", "rpc-tcp", "rpc-rdma"}
    assert report["chosen"] == "cpu-armv9"
    for plugin in probe(cross / "lib/sparkplug")["plugins"]:
        assert "built for aarch64, and this machine is x86_64" in plugin["reason"]


def make_stub_runtime(toolkit, folder):
    """The toolkit has no aarch64 runtime. In its place, every call reports a missing driver."""
    runtime = next(toolkit.glob("lib*/libcudart_static.a"), None)
    if not runtime:
        pytest.skip(f"{toolkit} has no libcudart_static.a")
    symbols = set(re.findall(r"(?m) T (_*cuda\w+)$", run("nm", runtime).stdout))
    source = "".join(f"int {name}(void) {{ return 35; }}\n" for name in sorted(symbols))
    run("aarch64-linux-gnu-gcc", "-fPIC", "-c", "-o", folder / "stub.o", "-xc", "-", input=source)
    for name in "cudart_static", "cudadevrt":
        run("aarch64-linux-gnu-ar", "rc", folder / f"lib{name}.a", folder / "stub.o")


def test_on_a_gb10_sm120a_is_refused_and_sm121a_accepted(cross, probe, tmp_path):
    nvcc = shutil.which("nvcc") or need("/usr/local/cuda/bin/nvcc")
    need("aarch64-linux-gnu-g++")
    if "compute_121" not in run(nvcc, "--list-gpu-arch").stdout:
        pytest.skip("this CUDA toolkit is too old for the GB10")
    toolkit = Path(nvcc).resolve().parents[1]
    make_stub_runtime(toolkit, tmp_path)
    run(
        *("cmake", "-G", "Ninja", "-S", ROOT / "tests/loader/rigs/cross_cuda", "-B", tmp_path),
        *("--toolchain", ROOT / "tools/aarch64/toolchain.cmake"),
        f"-DSPK_SYSROOT={cross}/sysroot",
        f"-DCMAKE_CUDA_COMPILER={nvcc}",
        f"-DCMAKE_CUDA_FLAGS=-L{tmp_path} -I{toolkit}/include",
        f"-DCUDAToolkit_INCLUDE_DIR={toolkit}/include",
        f"-DCUDA_CUDART={tmp_path}/libcudart_static.a",
        f"-DCUDA_cudart_static_LIBRARY={tmp_path}/libcudart_static.a",
        f"-DWHOLE={os.environ.get('SPK_TEST_WHOLE_CUDA', '')}",
    )
    run("cmake", "--build", tmp_path, "--parallel", os.cpu_count())
    report = probe("--as-host", "gb10", tmp_path / "lib/sparkplug", cross / "lib/sparkplug")
    wrong, right = report["plugins"][:2]
    assert (right["name"], right["machine"], right["usable"]) == ("cuda-sm121a", "aarch64", True)
    assert (wrong["usable"], report["chosen"]) == (False, "cuda-sm121a")
    assert_says(
        wrong["reason"],
        "cuda-sm120a.so refused: built for sm_120a, which runs only on compute capability 12.0. "
        "This GPU is NVIDIA GB10 (12.1). Rebuild with -DSPK_CUDA_TARGETS=121a.",
    )
