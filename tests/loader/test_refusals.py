"""One deliberately wrong plugin for each refusal, before the probe and before the library."""

import json
import struct

import pytest
from loader_rigs import MACHINE, OTHER_MACHINE, assert_says, run

PLAIN = "name=made\nversion=1\nrequire.cpu=\n"
FOREIGN_FEATURE = "i8mm" if MACHINE == "x86_64" else "avx2"
PROFILE, BELOW, FLAGS = {
    "x86_64": ("avx2", "avx2 fma f16c", "-mavx2"),
    "aarch64": ("armv9", "asimddp i8mm", "-march=armv9-a"),
}[MACHINE]
CUDA_13 = "capabilities=gpu\nrequire.driver=13.0\ntoolkit=13.1\n"


@pytest.fixture
def refusal(probe, loader):
    """The one message that both turn a plugin away with."""

    def call(path):
        report = probe(path)
        (plugin,) = report["plugins"]
        assert (report["status"], plugin["usable"]) == (1, False)
        assert plugin["reason"].startswith(f"{path.name} refused: ")
        done = loader("open", f"plugins.use={path}")
        assert (done.returncode, done.stdout, done.stderr) == (1, "", plugin["reason"] + "\n")
        return plugin["reason"]

    return call


def test_the_mark_shows_a_constructor_that_ran(make_plugin, mark, probe):
    assert probe(make_plugin())["plugins"][0]["usable"]
    assert mark.read_text() == "none\n"


BY_MANIFEST = {
    "newer major": ({"note": PLAIN + "abi=2.0\n"}, ["ABI 2.0", "has ABI 1.", "Update Sparkplug"]),
    "older major": ({"note": PLAIN + "abi=0.9\n"}, ["ABI 0.9", "has ABI 1.", "Rebuild"]),
    "least minor": (
        {"note": PLAIN + "abi=1.99\nabi.least=1.98\n"},
        ["needs plugin ABI 1.98", "has ABI 1.", "Update Sparkplug"],
    ),
    "missing feature": (
        {"note": f"name=made\nversion=1\nabi=1.0\nrequire.cpu={FOREIGN_FEATURE}\n"},
        [f"needs a CPU with {FOREIGN_FEATURE}", "this one lacks", "best profile is"],
    ),
    "unknown feature": (
        {"note": "name=made\nversion=1\nabi=1.0\nrequire.cpu=avx2048\n"},
        ["avx2048", "does not know", "Update Sparkplug"],
    ),
    "below its profile": (
        {"lines": f"profile={PROFILE}\n"},
        [f"profile {PROFILE}", f"built without {BELOW}", f"Rebuild it with {FLAGS}"],
    ),
    "unknown profile": ({"lines": "profile=armv12\n"}, ["armv12", "does not know", "Update"]),
    "unknown requirement": ({"lines": "require.npu=3\n"}, ["require.npu", "not know", "Update"]),
    "unknown GPU target": ({"lines": "require.gpu=80a\n"}, ["80a", "does not know", "Update"]),
    "other GPU": (
        {"lines": CUDA_13 + "require.gpu=120a\n"},
        [
            "made.so refused: built for sm_120a, which runs only on compute capability 12.0. "
            "This GPU is Mock GPU 0 (12.1). Rebuild with -DSPK_CUDA_TARGETS=121a."
        ],
    ),
    "old driver": (
        {"lines": "require.gpu=121a\nrequire.driver=14.0\n"},
        ["driver for CUDA 14.0", "is for CUDA 13.0", "Update the NVIDIA driver"],
    ),
    "PTX newer than the driver": (
        {"lines": CUDA_13 + "require.gpu=90-ptx\n"},
        ["CUDA 13.1 or later to compile its PTX", "is for CUDA 13.0", "Update the NVIDIA driver"],
    ),
    "no PCI device": ({"lines": "require.pci=ffff:*\n"}, ["ffff:*", "has none", "that hardware"]),
    "no device node": ({"lines": "require.node=/dev/made0\n"}, ["/dev/made0", "lacks", "driver"]),
    "no manifest": ({"note": ""}, ["carries a manifest", "has none", "spk_add_plugin()"]),
    "key missing": ({"note": PLAIN}, ["damaged", "lacks the key abi", "Reinstall"]),
    "key repeated": ({"lines": "name=other\n"}, ["damaged", "repeats the key name", "Reinstall"]),
    "wrong value": ({"lines": "priority=high\n"}, ["damaged", "value for priority", "Reinstall"]),
    "not text": ({"lines": "require.pci=\b\n"}, ["damaged", "not ASCII", "Reinstall"]),
}


@pytest.mark.parametrize("case", BY_MANIFEST)
def test_the_manifest_refuses_before_any_code_runs(case, make_plugin, driver, mark, refusal):
    recipe, phrases = BY_MANIFEST[case]
    driver("13000 121")
    assert_says(refusal(make_plugin(**recipe)), *phrases)
    assert not mark.exists()


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def with_note_size(data, size):
    return patched(data, data.index(b"Sparkplug\0") - 8, struct.pack("<I", size))


BY_FILE = {
    "other machine": (
        lambda data: patched(data, 18, bytes([183 if MACHINE == "x86_64" else 62])),
        [f"built for {OTHER_MACHINE}", f"machine is {MACHINE}", f"Install the {MACHINE} build"],
    ),
    "32 bits": (lambda data: patched(data, 4, b"\1"), ["32-bit", "Rebuild"]),
    "not ELF": (lambda data: b"version https://git-lfs\n" * 9, ["no ELF file", "Reinstall"]),
    "empty": (lambda data: b"", ["no ELF file", "Reinstall"]),
    "cut short": (lambda data: data[:9000], ["cut short", "9000 bytes", "install it again"]),
    "note too long": (lambda data: with_note_size(data, 1 << 31), ["damaged", "Reinstall"]),
    "note too short": (lambda data: with_note_size(data, 12), ["damaged", "Reinstall"]),
}


@pytest.mark.parametrize("case", BY_FILE)
def test_the_file_refuses_before_any_code_runs(case, make_plugin, mark, refusal):
    change, phrases = BY_FILE[case]
    path = make_plugin()
    path.write_bytes(change(path.read_bytes()))
    assert_says(refusal(path), *phrases)
    assert not mark.exists()


def test_a_missing_library_is_named_and_one_beside_the_plugin_is_found(
    make_plugin, mark, refusal, probe, tmp_path
):
    library = tmp_path / "libvendor.so.3"
    run("cc", "-shared", f"-Wl,-soname,{library.name}", "-o", library, "-xc", "-", input="int x;")
    path = make_plugin(flags=["-Wl,--no-as-needed,-rpath,$ORIGIN", library])
    assert_says(refusal(path), "needs the library libvendor.so.3", "not installed", "Install it")
    assert not mark.exists()
    library.rename(path.parent / library.name)
    assert probe(path)["plugins"][0]["usable"]


def test_a_missing_symbol_refuses_at_load_and_not_at_its_first_call(make_plugin, mark, refusal):
    path = make_plugin(source="void absent(void); void later(void) { absent(); }")
    assert_says(refusal(path), "undefined symbol: absent", "Rebuild")
    assert not mark.exists()


AFTER_LOADING = {
    "declines": ("", ["declines to serve plugin ABI 1.", "Rebuild"]),
    "short-table": ("", ["table has 112 bytes", "at least 120", "Rebuild"]),
    "other-major": ("", ["manifest says plugin ABI 1.", "table says 2.", "Rebuild"]),
    "no-submit": ("", ["function submit", "lacks it", "Rebuild"]),
    "no-hardware": ("", ["finds no device: the card is not plugged in."]),
    "no-devices": ("", ["finds no device", "hardware and driver"]),
    "silent-failure": ("", ["cannot open its device 0: status 8, with no message"]),
    "none": ("capabilities=gpu\n", ["declares gpu", "is no GPU", "Rebuild"]),
    "not-invariant": ("capabilities=row-invariant\n", ["declares row-invariant", "is not"]),
    "no-extensions": ("capabilities=borrow\n", ["declares borrow", "lacks the extension"]),
    "gpu-12.1": ("require.gpu=90a\n", ["sm_90a", "Mock GPU 0 (12.1)", "TARGETS=121a"]),
    "odd-chunk": ("", ["multiples of 64", "100", "Rebuild"]),
    "launch-failure": ("", ["failed to run a small Q8_0 matmul: no kernel image is available."]),
    "wrong-answer": ("", ["wrong answer: element 127", "should be", "Rebuild"]),
    "nan-answer": ("", ["wrong answer", "is nan", "Rebuild"]),
}


@pytest.mark.parametrize("fault", AFTER_LOADING)
def test_what_a_plugin_does_is_held_against_what_it_says(fault, make_plugin, driver, refusal):
    lines, phrases = AFTER_LOADING[fault]
    driver("13000 90")
    assert_says(refusal(make_plugin(fault, lines)), *phrases)


def test_a_plugin_without_the_entry_is_refused(make_plugin, refusal):
    path = make_plugin(flags=["-Wl,--exclude-libs,ALL"])
    assert_says(refusal(path), "exports spk_plugin_entry", "does not", "Rebuild")


@pytest.mark.parametrize("fault", ["only-f16", "only-bf16", "only-f32", "no-matmul"])
def test_a_partial_plugin_gets_a_known_answer_that_it_can_run(fault, make_plugin, loader):
    done = loader("open", f"plugins.use={make_plugin(fault)}")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_plugin_that_runs_no_known_kernel_is_admitted_aloud(make_plugin, loader):
    done = loader("open", f"plugins.use={make_plugin('only-rope')}")
    assert done.returncode == 0
    assert "no known answer was checked" in done.stderr


@pytest.mark.unsanitized("readelf stumbles on the padding of the note")
def test_stripping_keeps_the_manifest(build, probe, tmp_path):
    original = build / "lib/sparkplug/cpu-generic.so"
    stripped = tmp_path / "stripped.so"
    run("strip", "--strip-all", "-o", stripped, original)
    headless = tmp_path / "headless.so"  # without even section headers
    headless.write_bytes(patched(patched(stripped.read_bytes(), 40, bytes(8)), 60, bytes(4)))
    plugins = probe(original, stripped, headless)["plugins"]
    assert len(plugins) == 3
    assert len({(each["name"], each["build_id"], each["usable"]) for each in plugins}) == 1
    assert plugins[0]["usable"]
    assert plugins[0]["build_id"] in run("readelf", "-n", stripped).stdout


RUNS_ON = {
    "120": {"12.0", "12.1"},
    "120a": {"12.0"},
    "120f": {"12.0", "12.1"},
    "121": {"12.1"},
    "121a": {"12.1"},
    "80": {"8.0", "8.9"},
    "90a": {"9.0"},
    "100f": {"10.0", "10.3"},
    "90-ptx": {"9.0", "10.0", "10.3", "12.0", "12.1", "14.0"},
    "90a-ptx": {"9.0"},
    "100f-ptx": {"10.0", "10.3"},
    "89 120a": {"8.9", "12.0"},
}


def test_each_gpu_target_runs_where_cuda_says(make_plugin, probe, tmp_path):
    for index, target in enumerate(RUNS_ON):
        folder = make_plugin(lines=f"{CUDA_13}require.gpu={target}\n", name=f"t{index}").parent
    host = tmp_path / "host.json"
    for capability in sorted(set().union(*RUNS_ON.values())):
        for version in ["12.8", "13.0", "13.1"]:
            gpus = [{"name": "GPU", "capability": capability}]
            features = ["asimd"]
            description = {"machine": MACHINE, "features": features, "gpus": gpus}
            host.write_text(json.dumps({**description, "cuda_driver": version}))
            found = [each["usable"] for each in probe("--as-host", host, folder)["plugins"]]
            assert found == [
                capability in gpus and version >= ("13.1" if "ptx" in target else "13.0")
                for target, gpus in RUNS_ON.items()
            ], (capability, version)
