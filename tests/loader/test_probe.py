"""plugin-probe: the host, verdicts from a child process, --check and --bench."""

import json
import os
from pathlib import Path

import pytest
from loader_rigs import MACHINE, assert_says, run

GIB = 1 << 30


def test_the_cpu_features_are_those_that_linux_lists(probe):
    listed = set(Path("/proc/cpuinfo").read_text().replace(" pni ", " sse3 ").split())
    table = (Path(__file__).parents[2] / "abi/sparkplug/targets.h").read_text()
    known = {line.split('"')[1] for line in table.splitlines() if ' FEATURE("' in line}
    host = probe("--dump-host")
    assert host["machine"] == MACHINE
    assert set(host["features"]) == known & listed
    assert 0 < sum(kind["cores"] for kind in host["core_kinds"]) <= len(os.sched_getaffinity(0))


def test_a_dumped_host_gives_the_same_verdicts(build, driver, probe, make_plugin, mark, tmp_path):
    driver("13010 86 121")
    dump = run(build / "bin/plugin-probe", "--dump-host").stdout
    host = json.loads(dump)
    assert host["cuda_driver"] == "13.1"
    gpus = [(gpu["capability"], gpu["memory"]) for gpu in host["gpus"]]
    assert gpus == [("8.6", 24 * GIB), ("12.1", 0)]
    (tmp_path / "host.json").write_text(dump.replace("\n", "\r\n"), encoding="utf-16")
    fits = make_plugin(lines="require.gpu=121a\nrequire.node=/dev/null\n", name="fits")
    make_plugin(lines="require.gpu=90a\n", name="misfit")
    report = probe("--as-host", tmp_path / "host.json", fits.parent)
    assert report["host"] == host
    assert [each["usable"] for each in report["plugins"]] == [True, False]
    assert not mark.exists()


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("{", "host.json"),
        ("{}", 'lacks "machine"'),
        ('{"machine": "aarch64", "gpu": []}', 'nearest known key is "gpus"'),
        ('{"machine": "aarch64", "gpus": [{"capability": 121}]}', '"capability" must be'),
        ('{"machine": "aarch64", "gpus": [' + "{}," * 16 + "{}]}", "a shorter list"),
    ],
)
def test_a_wrong_host_file_is_named(text, phrase, probe, tmp_path):
    (tmp_path / "host.json").write_text(text)
    report = probe("--as-host", tmp_path / "host.json")
    assert report["status"] == 2
    assert phrase in report["stderr"]


def mock_host(loader, root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return json.loads(loader("host", root).stdout)


MEMINFO = f"MemTotal: {121 << 20} kB\nMemFree: {2 << 20} kB\nMemAvailable: {110 << 20} kB"
CGROUPS = {
    "none": ({}, 121, 110),
    "version 2, a limit above the group": (
        {
            "proc/self/cgroup": "0::/jobs/one",
            "sys/fs/cgroup/jobs/one/memory.max": "max",
            "sys/fs/cgroup/jobs/memory.max": 16 * GIB,
            "sys/fs/cgroup/jobs/memory.current": 15 * GIB,
            "sys/fs/cgroup/jobs/memory.stat": f"inactive_file {9 * GIB}\nactive_file {2 * GIB}",
        },
        16,
        12,
    ),
    "version 1, in a container": (
        {
            "proc/self/cgroup": "5:cpu:/x\n4:memory:/outside",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 8 * GIB,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 3 * GIB,
        },
        8,
        5,
    ),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_page_cache_counts_as_free_within_the_cgroup(case, loader, tmp_path):
    files, total, available = CGROUPS[case]
    host = mock_host(loader, tmp_path, {"proc/meminfo": MEMINFO, **files})
    assert (host["memory_total"], host["memory_available"]) == (total * GIB, available * GIB)


def test_rdma_ports_have_their_gids(loader, tmp_path):
    files = {
        "state": "4: ACTIVE",
        "link_layer": "Ethernet",
        "rate": "200 Gb/sec (2X NDR)",
        "gids/0": ":".join(["0000"] * 8),
        "gids/3": "0000:0000:0000:0000:0000:ffff:c000:0207",
        "gid_attrs/types/3": "RoCE v2",
        "gid_attrs/ndevs/3": "eth1",
        "../../device/current_link_width": "4",
        "../../device/current_link_speed": "32.0 GT/s PCIe",
        "../../../../net/eth1/mtu": "9000",
        "../../../../../../proc/meminfo": "CmaTotal:   1 kB\nCmaFree:   2 kB",
    }
    port = "sys/class/infiniband/roce0/ports/1/"
    host = mock_host(loader, tmp_path, {port + name: text for name, text in files.items()})
    gid = {"index": 3, "type": "RoCE v2", "address": "192.0.2.7", "interface": "eth1"}
    facts = {"state": "ACTIVE", "link": "Ethernet", "rate": files["rate"], "gids": [gid]}
    facts |= {"mtu": 9000, "pcie_lanes": 4, "pcie_gigatransfers": 32}
    assert (host["cma_total"], host["cma_free"]) == (1024, 2048)
    assert host["rdma_ports"] == [{"device": "roce0", "port": 1, **facts}]


ENDS = {
    "crash-at-load": "crashed with signal 11 (Segmentation fault) while loading",
    "exit-at-load": "ended the process with status 0 while loading",
    "crash-in-kernel": "crashed with signal 11 (Segmentation fault) while opening device 0",
    "crash-at-close": "while closing device 0",
    "hang-at-load": "gave no answer in 2 seconds (see --deadline) while loading",
    "hang-in-kernel": "gave no answer in 2 seconds (see --deadline) while opening device 0",
}


@pytest.mark.parametrize("fault", ENDS)
def test_a_crash_or_a_hang_is_a_verdict(fault, make_plugin, probe):
    deadline = 2 if "hang" in fault else 60
    report = probe("--deadline", deadline, make_plugin(fault), make_plugin("chatter", name="good"))
    bad, good = report["plugins"]
    assert (report["status"], bad["usable"], report["chosen"]) == (1, False, good["name"])
    assert ENDS[fault] in bad["reason"]


def test_a_plugin_that_needs_an_option_does_not_end_the_survey(make_plugin, probe):
    make_plugin("needs-option", name="local")
    remote = make_plugin("needs-option", "capabilities=remote\n", name="remote")
    report = probe(remote.parent)
    assert (report["status"], [each["usable"] for each in report["plugins"]]) == (0, [False, True])
    assert "it needs an address" in report["plugins"][0]["reason"]
    check = ["--check", "--filter", "add", remote]
    assert probe(*check)["status"] == 1
    assert probe(*check, "--set", "device.remote.threads=1")["plugins"][0]["check"]["ok"]


def test_a_driver_that_hangs_is_a_finding(driver, probe):
    driver("hang")
    assert "gave no answer" in probe("--dump-host", "--deadline", 0.2)["no_gpu"]


def test_check_fails_on_a_wrong_kernel_that_admission_does_not_run(make_plugin, probe):
    good, bad = make_plugin(name="good"), make_plugin("wrong-rope")
    assert probe("--check", "--filter", "rope,add", good)["status"] == 0
    report = probe("--check", "--filter", "rope,add", bad)
    (plugin,) = report["plugins"]
    assert (report["status"], plugin["usable"], plugin["check"]["ok"]) == (1, True, False)
    outcomes = {(case["name"].split("/")[0], case["outcome"]) for case in plugin["check"]["cases"]}
    assert outcomes == {("rope", "failed"), ("add", "passed")}


def test_check_fails_when_it_crashes_or_proves_nothing(make_plugin, probe):
    crashed = probe("--check", "--filter", "rope", make_plugin("crash-in-rope"))
    assert_says(crashed["plugins"][0]["reason"], "crashed", "case")
    declined = probe("--check", "--filter", "add", make_plugin("only-rope"))
    for report in crashed, declined:
        assert (report["status"], report["plugins"][0]["check"]["ok"]) == (1, False)
    assert probe("--check", "--filter", "nothing", "cpu-generic")["status"] != 0


def test_bench_relates_each_kernel_to_the_bandwidth(probe, make_plugin):
    names = ["matmul/Q8_0", "rms_norm", "rope", "route", "convolution"]
    report = probe("--bench", "--memory", "4M", "-t", 1, "--filter", ",".join(names), "cpu-generic")
    bench = report["plugins"][0]["bench"]
    assert [kernel["name"] for kernel in bench["kernels"]] == names
    matmul = bench["kernels"][0]
    moved = 2048 * 4096 * 34 / 32 + 4 * (2048 + 4096)
    assert matmul["bytes_per_second"] * matmul["token_seconds"] == pytest.approx(moved, rel=1e-4)
    share = matmul["bytes_per_second"] / bench["bandwidth"]
    assert matmul["bandwidth_share"] == pytest.approx(share, rel=1e-4)
    report = probe("--bench", "--memory", "1M", "--filter", "add", make_plugin("gpu-12.1"))
    assert report["plugins"][0]["bench"]["method"] == "one large add on the device"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--frobnicate"],
        ["--as-host"],
        ["--as-host", "gb11"],
        ["--as-host", "gb10", "--check"],
        ["--deadline", "soon"],
        ["--thorough"],
        ["--set", "device.cpu-generic.thread=1", "cpu-generic"],
    ],
)
def test_wrong_usage_is_status_2(arguments, probe):
    report = probe(*arguments)
    assert report["status"] == 2
    assert report["stderr"].count("\n") == 1


def test_a_devices_features_are_listed(build, probe):
    frozen = build / "tests/compatibility/frozen.so"
    old, new = probe(frozen, "cpu-generic")["plugins"]
    assert old["devices"][0]["features"] == []
    assert new["devices"][0]["features"][:3] == ["window", "sinks", "shared_cache"]
    text = run(build / "bin/plugin-probe", frozen, "cpu-generic").stdout
    assert_says(text, "only the ops of ABI 1.0", "gates scale select_columns")


def test_the_text_report_names_the_host_the_verdicts_and_the_choice(build, make_plugin):
    folder = make_plugin(lines="require.npu=1\n").parent
    text = run(build / "bin/plugin-probe", "--as-host", "gb10").stdout
    assert_says(text, "10 x Cortex-X925", "NVIDIA GB10, compute capability 12.1", "121.0 GiB")
    text = run(build / "bin/plugin-probe", folder, "cpu-generic").stdout
    assert_says(text, "made.so refused", "row-invariant", "The automatic choice is cpu-generic")
