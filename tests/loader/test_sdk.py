"""A third party's path: an installation that has been moved, and plugins built against it."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from loader_rigs import MACHINE, ROOT, assert_says, need, run


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdk")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved hère")


def libraries(prefix):
    return next(prefix.rglob("pkgconfig")).parent


def configure(source, folder, prefix, *flags, check=True):
    flags = ["-G", "Ninja" if shutil.which("ninja") else "Unix Makefiles", *flags]
    return run(
        "cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *flags, check=check
    )


def compile_in(folder, check=True):
    return run("cmake", "--build", folder, "--parallel", os.cpu_count(), check=check)


def need_openblas():
    if run("pkg-config", "--exists", "openblas", check=False).returncode:
        pytest.skip("OpenBLAS is not installed")


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    """Made by the very commands of the plugins page, which end in --check."""
    need_openblas()
    folder = tmp_path_factory.mktemp("author")
    page = (ROOT / "docs/plugins.md").read_text()
    commands = re.search(r"```sh\n(cp -r .*?)```", page, re.S)[1]
    environment = {**os.environ, "PREFIX": str(prefix), "XDG_CONFIG_HOME": str(folder)}
    output = run("bash", "-ec", commands, cwd=folder, env=environment).stdout
    assert re.search(r"check +passed: [1-9]\d* cases passed, 0 failed", output)
    return folder / "my-plugin/build/lib/sparkplug/example.so"


def test_a_moved_installation_finds_its_plugins_from_any_folder(
    build, prefix, tiny_model, generate, tmp_path
):
    (tmp_path / "link").symlink_to(prefix / "bin/plugin-probe")
    expected = {path.name for path in (build / "lib/sparkplug").glob("*.so")}
    for command in [tmp_path / "link"], [prefix / "bin/sparkplug", "probe"]:
        report = json.loads(run(*command, "--json", cwd="/").stdout)
        paths = [Path(each["path"]) for each in report["plugins"]]
        assert {path.name for path in paths} == expected
        assert {path.parent for path in paths} == {libraries(prefix) / "sparkplug"}
    assert generate(tiny_model, prefix=prefix, cwd="/")["devices"] == [report["chosen"]]


def test_the_example_runs_a_model_from_an_ini_file(example, prefix, tiny_model, generate, tmp_path):
    settings = tmp_path / "sparkplug.ini"
    settings.write_text(f"[device.blas]\nplugin = {example}\npanel_rows = 24\n")
    reply = generate(tiny_model, "--config", settings, "--logprobs", 5, prefix=prefix)
    plain = generate(tiny_model, "--plugin", "cpu-generic", "--logprobs", 5)
    assert reply["devices"][0] == "blas"
    assert reply["devices"][1].startswith("cpu-")
    assert reply["tokens"] == plain["tokens"]
    for ours, theirs in zip(reply["logprobs"], plain["logprobs"], strict=True):
        assert [pair[1] for pair in ours] == pytest.approx([pair[1] for pair in theirs], abs=0.005)


def test_the_examples_option_reaches_it(example, loader):
    section = ["open", f"device.blas.plugin={example}"]
    assert "panels of 24 rows" in loader(*section, "device.blas.Panel-Rows=24").stdout
    done = loader(*section, "device.blas.panel_rows=0")
    assert (done.returncode, "from 1 to 4096" in done.stderr) == (2, True)


def flags_of(prefix, *packages):
    """pkg-config is not fit for odd folder names, so it is given a plain link."""
    link = prefix.parent / "link"
    if not link.exists():
        link.symlink_to(prefix)
    folder = link / libraries(prefix).relative_to(prefix) / "pkgconfig"
    environment = {**os.environ, "PKG_CONFIG_PATH": str(folder)}
    return run("pkg-config", "--cflags", "--libs", *packages, env=environment).stdout.split()


def test_a_plugin_builds_with_pkg_config_alone(prefix, probe, tmp_path):
    need_openblas()
    manifest = tmp_path / "manifest.c"
    manifest.write_text('#include <sparkplug/manifest.h>\nSPK_MANIFEST("bare", "2", "");\n')
    sources = [prefix / "share/sparkplug/example/example.c", manifest]
    flags = flags_of(prefix, "sparkplug-plugin", "openblas")
    run("cc", "-shared", "-o", tmp_path / "bare.so", *sources, *flags)
    (plugin,) = probe(tmp_path / "bare.so")["plugins"]
    assert (plugin["name"], plugin["usable"], len(plugin["build_id"])) == ("bare", True, 40)


def test_the_skeleton_plugin_of_the_plugins_page_conforms(prefix, probe, tmp_path):
    page = (ROOT / "docs/plugins.md").read_text()
    blocks = re.findall(r"^```c\n(#include .*?)```", page, re.S | re.M)
    assert [("SPK_SKELETON_ENTRY" in each, "SPK_MANIFEST" in each) for each in blocks] == [
        (True, False),
        (False, True),
    ]
    (tmp_path / "mine.c").write_text("".join(blocks))
    flags = flags_of(prefix, "sparkplug-plugin")
    run("cc", "-shared", "-o", tmp_path / "mine.so", tmp_path / "mine.c", *flags)
    (plugin,) = probe("--check", "--filter", "scale", tmp_path / "mine.so")["plugins"]
    assert plugin["devices"][0]["features"] == ["scale"]
    assert (plugin["check"]["ok"], plugin["check"]["declined"]) == (True, 0)


PROGRAM = r"""
#include <sparkplug.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char **arguments) {
    spk_error error;
    spk_settings *settings;
    spk_engine *engine;
    if (chdir("/") || spk_settings_create(&settings, &error) ||
        spk_settings_set(settings, "model.path", arguments[1], &error) ||
        spk_settings_set(settings, "plugins.use", "cpu-generic", &error) ||
        spk_engine_open(settings, NULL, &engine, &error)) {
        return puts(error.message), 1;
    }
    spk_engine_info info = {.size = sizeof info};
    spk_engine_describe(engine, &info);
    return puts(info.devices[0]) < 0;
}
"""


def write_project(folder, lines, languages="C"):
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(mine LANGUAGES {languages})\n"
        f"find_package(Sparkplug 1.0 REQUIRED)\n{lines}\n"
    )


def test_the_library_finds_its_plugins_after_the_program_changes_folder(
    prefix, tiny_model, tmp_path
):
    (tmp_path / "main.c").write_text(PROGRAM)
    run("cc", "-o", tmp_path / "bare", tmp_path / "main.c", *flags_of(prefix, "sparkplug"))
    environment = {**os.environ, "LD_LIBRARY_PATH": "."}
    done = run(tmp_path / "bare", tiny_model, cwd=libraries(prefix), env=environment)
    assert done.stdout == "cpu-generic\n"


def test_the_program_of_the_library_page_builds_and_replies(prefix, tiny_model, generate, tmp_path):
    source = re.search(r"```c\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)[1]
    assert "request.max_tokens = 32;" in source
    greedy = "request.max_tokens = 8; request.temperature = 0;"
    greedy += "request.flags = SPK_REQUEST_IGNORE_END;"
    (tmp_path / "main.c").write_text(source.replace("request.max_tokens = 32;", greedy))
    write_project(
        tmp_path, "add_executable(main main.c)\ntarget_link_libraries(main Sparkplug::sparkplug)"
    )
    configure(tmp_path, tmp_path / "build", prefix)
    compile_in(tmp_path / "build")
    expected = generate(tiny_model, "-p", "Hello!")["text"]
    assert run(tmp_path / "build/main", tiny_model).stdout == re.sub("\r\n?", "\n", expected + "\n")
    done = run(tmp_path / "build/main", "absent.gguf", check=False)
    assert (done.returncode, "absent.gguf" in done.stdout) == (1, True)


def test_a_shipped_plugin_builds_alone(prefix, probe, tmp_path):
    for name in "cpu", "cpu-generic":
        shutil.copytree(ROOT / "plugins" / name, tmp_path / name)
    configure(tmp_path / "cpu-generic", tmp_path / "build", prefix, "-DCMAKE_BUILD_TYPE=None")
    compile_in(tmp_path / "build")
    assert probe(tmp_path / "build/lib/sparkplug/cpu-generic.so")["status"] == 0


ENTRY = """
#include <sparkplug/plugin.h>
const spk_plugin *spk_plugin_entry(uint32_t major, uint32_t minor) { return 0; }
"""
PROFILE, INSTRUCTION, FEATURE = {
    "x86_64": ("avx2", '"vfmadd231ps %ymm0, %ymm1, %ymm2"', "avx2"),
    "aarch64": ("armv9", '"smmla v0.4s, v1.16b, v2.16b"', "i8mm"),
}[MACHINE]


class Project:
    """A small plugin outside the tree, with a compiler that can be replaced in place."""

    def __init__(self, folder, prefix, probe):
        self.folder, self.prefix, self.probe = folder, prefix, probe
        self.plugin = folder / "build/lib/sparkplug/mine.so"
        self.ids = []
        (folder / "mine.c").write_text(ENTRY)
        (folder / "support").mkdir()
        (folder / "support/little.c").write_text("int little;\n")

    def describe(self, lines, languages="C"):
        """One line stands for the support sources, which would be compiled at every step."""
        write_project(self.folder, f"set(SPK_ABI_DIR {self.folder})\n{lines}", languages)

    def install_compiler(self, real, edit):
        path = self.folder / Path(real).name
        path.write_text(
            f'#!/bin/sh\n[ "$1" != --version ] || {{ "{real}" --version | sed "{edit}"; exit; }}\n'
            f'exec "{real}" "$@"\n'
        )
        path.chmod(0o755)
        os.utime(path, (0, 0))  # as a package's files are older than the build
        return path

    def configure(self, *flags, check=True):
        flags = ["-DCMAKE_BUILD_TYPE=None", *flags]
        return configure(self.folder, self.folder / "build", self.prefix, *flags, check=check)

    def rebuilt(self, *sources):
        """Builds, and holds that the sources were compiled and that the build id is new."""
        assert_says(compile_in(self.folder / "build").stdout, *(f"{name}.o" for name in sources))
        (plugin,) = self.probe("--as-host", "gb10", self.plugin)["plugins"]
        assert plugin["build_id"] not in self.ids
        self.ids.append(plugin["build_id"])
        return plugin


@pytest.fixture
def project(tmp_path, prefix, probe):
    return Project(tmp_path, prefix, probe)


def test_a_new_flag_or_compiler_rebuilds_and_changes_the_build_id(project):
    (project.folder / "part.c").write_text("int part;\n")
    lines = "spk_add_plugin(mine SOURCES mine.c CPU_FLAGS ${FLAGS} LIBRARIES part)"
    project.describe(f"add_library(part STATIC part.c)\n{lines}")
    project.configure(f"-DCMAKE_C_COMPILER={project.install_compiler(need('cc'), '')}")
    assert FEATURE not in project.rebuilt("mine.c")["cpu_features"]
    before = project.plugin.stat().st_mtime_ns
    assert ".o" not in compile_in(project.folder / "build").stdout
    assert project.plugin.stat().st_mtime_ns == before

    project.configure("-DFLAGS=" + ("-mavx2" if MACHINE == "x86_64" else "-march=armv8.6-a"))
    assert FEATURE in project.rebuilt("mine.c")["cpu_features"]
    project.configure("-DCMAKE_C_FLAGS=-DWITHOUT_EFFECT")
    project.rebuilt("mine.c")
    project.install_compiler(need("cc"), "s/$/ patched/")
    project.rebuilt("mine.c", "part.c", "little.c")
    with (project.folder / "mine.c").open("a") as source:
        source.write('__attribute__((used)) static const char more[] = "more";\n')
    project.rebuilt("mine.c")


def test_a_new_gpu_target_or_toolkit_rebuilds_and_changes_the_manifest(project):
    nvcc = shutil.which("nvcc") or need("/usr/local/cuda/bin/nvcc")
    (project.folder / "kernel.cu").write_text("__global__ void kernel(int *x) { *x = 1; }\n")
    lines = "spk_add_plugin(mine SOURCES mine.c kernel.cu GPU_TARGET ${TARGET})"
    project.describe(lines, "C CUDA")
    project.configure(f"-DCMAKE_CUDA_COMPILER={project.install_compiler(nvcc, '')}", "-DTARGET=80")
    assert project.rebuilt("kernel.cu")["gpu_targets"] == ["80"]
    project.configure("-DTARGET=90a")
    assert project.rebuilt("kernel.cu")["gpu_targets"] == ["90a"]
    kernel = next(project.folder.rglob("kernel.cu.o")).read_bytes()
    assert (b"sm_90a" in kernel, b"sm_80" in kernel) == (True, False)
    project.install_compiler(nvcc, "s/release [0-9.]*/release 44.2/")
    project.rebuilt("kernel.cu")
    assert b"require.driver=44.0\ntoolkit=44.2\n" in project.plugin.read_bytes()
    done = project.configure("-DTARGET=80a", check=False)
    assert (done.returncode, "no GPU target '80a'" in done.stderr) == (1, True)


def test_the_build_fails_unless_the_disassembly_has_the_profiles_instructions(project):
    project.describe(f"spk_add_plugin(mine SOURCES mine.c PROFILE {PROFILE})")
    project.configure()
    done = compile_in(project.folder / "build", check=False)
    assert (done.returncode != 0, project.plugin.exists()) == (True, False)
    assert_says(" ".join((done.stdout + done.stderr).split()), f"names the profile {PROFILE}")
    (project.folder / "mine.c").write_text(f"{ENTRY}\n__asm__({INSTRUCTION});\n")
    assert FEATURE in project.rebuilt("mine.c")["cpu_features"]
