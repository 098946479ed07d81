"""cmake --install, the .deb packages and the tarballs: what each holds, and that it runs a model
without the checkout. tests/loader/test_sdk.py builds plugins against an installation."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from packaging_rigs import ROOT, need, run

GREEDY = ("run", "--raw", "-p", "the", "-n", 12, "--temp", 0, "-t", 1, "--json")
PLUGINS = {"runtime": ["cpu-*", "rpc-tcp"], "dev": [], "cuda": ["cuda-*"], "rdma": ["rpc-rdma"]}


@pytest.fixture(scope="module")
def components(build):
    """Each component that this build has, with the names of its plugins."""
    found = {
        component: {path.stem for each in names for path in build.glob(f"lib/sparkplug/{each}.so")}
        for component, names in PLUGINS.items()
    }
    return {component: names for component, names in found.items() if names or component == "dev"}


def pack(build, generator, folder):
    run("cpack", "--config", build / "CPackConfig.cmake", "-G", generator, "-B", folder, umask=0o77)


@pytest.fixture(scope="module")
def debs(build, components, tmp_path_factory):
    """For each component, the folder in which its package is unpacked, with DEBIAN/."""
    need("dpkg-deb", "dpkg-shlibdeps")
    folder = tmp_path_factory.mktemp("debs")
    pack(build, "DEB", folder)
    unpacked = {}
    for package in folder.glob("*.deb"):
        component = package.name.split("_")[0].partition("-")[2] or "runtime"
        unpacked[component] = folder / component
        run("dpkg-deb", "--raw-extract", package, folder / component)
    assert set(unpacked) == set(components)
    return unpacked


@pytest.fixture(scope="module")
def tarballs(build, components, tmp_path_factory):
    """The one folder into which they all unpack, after it has been moved."""
    folder = tmp_path_factory.mktemp("tarballs")
    pack(build, "TGZ", folder)
    archives = list(folder.glob("*.tar.gz"))
    assert {re.search(r"-(\w+)\.tar", each.name)[1] for each in archives} == set(components)
    (folder / "first").mkdir()
    for archive in archives:
        run("tar", "-xf", archive, "-C", folder / "first")
    (top,) = (folder / "first").iterdir()
    return top.rename(folder / "moved to hère")


@pytest.fixture(scope="module")
def elsewhere(build):
    """Runs a command to which the checkout and the build are empty folders."""
    script = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", build, ROOT]
    need("unshare")
    trial = subprocess.run([*hide, "ls", ROOT], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"the checkout cannot be hidden: {trial.stderr.strip()}")
    assert trial.stdout == ""
    return lambda *command, **options: run(*hide, *command, **{"cwd": "/", **options}).stdout


@pytest.fixture
def assert_runs(elsewhere, cli, rhymer):
    expected = json.loads(cli(*GREEDY, "-m", rhymer).stdout)["tokens"]

    def check(program):
        # An isolated device also needs rpc-tcp, and has to find the program from it.
        for flags in [], ["--set=device.far.plugin=auto", "--set=device.far.isolate=on"]:
            reply = json.loads(elsewhere(program, *GREEDY, "-m", rhymer, *flags))
            assert reply["tokens"] == expected

    return check


def test_the_installed_runtime_runs_a_model(runtime, components, assert_runs):
    assert_runs(runtime / "bin/sparkplug")
    assert {path.stem for path in runtime.rglob("*.so")} == components["runtime"]


def test_every_file_belongs_to_a_component(build, tmp_path):
    run("cmake", "--install", build, "--component", "Unspecified", "--prefix", tmp_path / "prefix")
    assert not list(tmp_path.glob("prefix/*"))


def test_the_base_package_runs_a_model(debs, assert_runs):
    assert_runs(debs["runtime"] / "usr/bin/sparkplug")


def test_the_moved_tarball_runs_a_model_through_a_link(tarballs, assert_runs, tmp_path):
    (tmp_path / "link").symlink_to(tarballs / "bin/sparkplug")
    assert_runs(tmp_path / "link")


def test_stripped_plugins_keep_their_manifests(tarballs, components, cli):
    def verdicts(report):
        return {each["name"]: (each["build_id"], each["reason"]) for each in report["plugins"]}

    flags = ("--json", "--as-host", "gb10")
    packed = json.loads(run(tarballs / "bin/plugin-probe", *flags).stdout)
    built = verdicts(json.loads(cli("probe", *flags).stdout))
    assert verdicts(packed) == {name: built[name] for name in set().union(*components.values())}
    for plugin in packed["plugins"]:
        assert Path(plugin["path"]).is_relative_to(tarballs)
        assert ".symtab" not in run("readelf", "--sections", plugin["path"]).stdout


def test_the_library_pages_commands_build_and_run_its_program(
    tarballs, elsewhere, cli, rhymer, tmp_path
):
    page = (ROOT / "docs/library.md").read_text()
    source = re.search(r"```c\n(.*?)```", page, re.S)[1]
    limit = "request.max_tokens = 32;"
    (tmp_path / "hello.c").write_text(source.replace(limit, limit + "request.temperature = 0;"))
    (tmp_path / "model.gguf").symlink_to(rhymer)
    (tmp_path / "prefix").symlink_to(tarballs)  # $(pkg-config) cannot give a path with spaces
    folder = tmp_path / "prefix" / next(tarballs.rglob("pkgconfig")).relative_to(tarballs)
    commands = re.search(r"```sh\n(.*?)```", page, re.S)[1]
    environment = os.environ | {"PKG_CONFIG_PATH": str(folder)}
    reply = elsewhere("sh", "-ec", commands, cwd=tmp_path, env=environment)
    expected = cli.json("run", "-m", rhymer, "-p", "Hello!", "-n", 32, "--temp", 0)["text"]
    assert expected.strip() and reply == expected + "\n"


def control(folder):
    return dict(re.findall(r"(?m)^(\S+): (.*)", (folder / "DEBIAN/control").read_text()))


def test_each_package_depends_on_what_it_needs_and_no_more(debs, cli):
    version = cli("--version").stdout.split()[1]
    machine = run("dpkg", "--print-architecture").stdout.strip()
    for component, folder in debs.items():
        fields = control(folder)
        assert (fields["Version"], fields["Architecture"]) == (version, machine)
        depends = fields["Depends"]
        assert (f"sparkplug (= {version})" in depends) == (component != "runtime")
        assert ("libc6 (>= " in depends) == (component != "dev")
        assert ("libibverbs" in depends) == (component == "rdma")
        assert not re.search("cuda|nvidia|blas", depends + fields.get("Recommends", ""))
    for library in "curl", "hwloc", "inih", "jpeg", "microhttpd", "png", "sodium", "webp":
        assert f"lib{library}" in control(debs["runtime"])["Depends"]


CONTENTS = {
    "runtime": """bin/plugin-probe libsparkplug.so.? share/doc/sparkplug/docs/install.md
        share/man/man1/sparkplug.1.gz share/man/man1/plugin-probe.1.gz
        share/man/man5/sparkplug.ini.5.gz share/bash-completion/completions/plugin-probe
        share/zsh/vendor-completions/_sparkplug share/fish/vendor_completions.d/sparkplug.fish
        share/systemd/user/sparkplug-serve.service
        share/systemd/user/sparkplug-worker.service share/sparkplug/sparkplug.sbatch""",
    "dev": """include/sparkplug.h include/sparkplug/plugin.h libsparkplug.so
        pkgconfig/sparkplug.pc pkgconfig/sparkplug-plugin.pc
        cmake/Sparkplug/SparkplugConfig.cmake share/sparkplug/example/example.c""",
}


def test_each_package_holds_its_own_files(debs, components):
    seen = set()
    for component, folder in debs.items():
        files = {each.relative_to(folder) for each in folder.glob("usr/**/*") if not each.is_dir()}
        assert not files & seen
        seen |= files
        assert {each.stem for each in folder.rglob("sparkplug/*.so")} == components[component]
        for pattern in CONTENTS.get(component, "").split():
            assert any(each.match(pattern) for each in files), pattern
        licence = folder / "usr/share/doc" / control(folder)["Package"] / "copyright"
        assert licence.read_text().startswith((ROOT / "LICENSE").read_text())
        for each in folder.glob("usr/**/*"):
            assert each.is_symlink() or each.stat().st_mode & 0o777 in (0o644, 0o755), each
        extras = {each.name for each in (folder / "DEBIAN").iterdir()} - {"control", "md5sums"}
        assert extras == ({"shlibs", "triggers"} if component == "runtime" else set())
    assert (debs["runtime"] / "DEBIAN/triggers").read_text() == "activate-noawait ldconfig\n"
