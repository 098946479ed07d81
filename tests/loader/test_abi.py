"""What was built against one version keeps working with the next."""

import re
import shutil

import pytest
from loader_rigs import ROOT, need, run

HEADERS = [*sorted((ROOT / "abi/sparkplug").rglob("*.h")), ROOT / "core/sparkplug.h"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]


@pytest.mark.parametrize("compiler", ["x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"])
def test_layouts_and_numbers_stay(compiler, tmp_path):
    command = [need(compiler), "-std=c11", *STRICT, ROOT / "tests/loader/abi_layout.c"]
    run(*command, f"-I{ROOT}/abi")
    shutil.copytree(ROOT / "abi/sparkplug", tmp_path / "sparkplug")
    header = tmp_path / "sparkplug/tensor.h"
    header.write_text(header.read_text().replace("uint32_t role;", "uint32_t new; uint32_t role;"))
    assert "spk_tensor.role moved" in run(*command, f"-I{tmp_path}", check=False).stderr


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11"])
def test_each_header_compiles_alone(compiler):
    for header in HEADERS:
        source = f'#include "{header}"\n' * 2 + "int something;\n"
        if header.name == "manifest.h":
            source += 'SPK_MANIFEST("name", "1", "");\n'
        run(*compiler.split(), *STRICT, f"-I{ROOT}/abi", "-", input=source)


def test_a_plugin_exports_one_symbol(build):
    plugins = list((build / "lib/sparkplug").glob("*.so"))
    assert plugins
    for plugin in plugins:
        symbols = run("nm", "-D", "--defined-only", "-j", plugin).stdout.split()
        assert symbols == ["spk_plugin_entry"], plugin


@pytest.mark.parametrize(
    ("fault", "versions"),
    [("older", "abi=1.0"), ("newer", "abi=1.7\nfuture.key=1"), ("none", "abi=2.3\nabi.least=1.0")],
)
def test_a_shorter_or_longer_table_runs_a_model(fault, versions, make_plugin, tiny_model, generate):
    path = make_plugin(fault, note=f"name=made\nversion=1\nrequire.cpu=\n{versions}\n")
    reply = generate(tiny_model, "--plugin", path)
    assert reply["devices"] == ["made"]
    assert reply["tokens"] == generate(tiny_model, "--plugin", "cpu-generic")["tokens"]


SENT = ["tensor", "node", "graph", "submit", "open_request", "services"]
RETURNED = ["support", "device_info", "plugin"]


def test_a_plugin_built_with_fields_appended_runs_on_this_host(
    probe, tiny_model, generate, tmp_path
):
    """The whole reference plugin, from headers and support sources as a later release has them."""
    shutil.copytree(ROOT / "abi", tmp_path / "abi")
    headers = list((tmp_path / "abi/sparkplug").glob("*.h"))
    for name in SENT + RETURNED:
        end = f"}} spk_{name};"
        (header,) = (each for each in headers if end in each.read_text())
        header.write_text(header.read_text().replace(end, f"uint64_t appended;\n{end}"))
    manifest = tmp_path / "manifest.c"
    manifest.write_text('#include <sparkplug/manifest.h>\nSPK_MANIFEST("later", "2", "");\n')
    folders = [tmp_path / "abi/support", ROOT / "plugins/cpu", ROOT / "plugins/cpu-generic"]
    sources = [manifest, *(each for folder in folders for each in folder.glob("*.c"))]
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE", "-Wl,--build-id"]
    plugin = tmp_path / "later.so"
    run("cc", *flags, f"-I{tmp_path}/abi", f"-I{ROOT}/plugins", "-o", plugin, *sources, "-lm")

    assert probe("--check", "--filter", "add/0,scale/0,errors", plugin)["status"] == 0
    reply = generate(tiny_model, "--plugin", plugin)
    assert reply["devices"] == ["later"]
    assert reply["tokens"] == generate(tiny_model, "--plugin", "cpu-generic")["tokens"]


def test_the_library_keeps_its_baseline(build):
    need("abidiff")
    run(ROOT / "tools/check-abi", build)


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        (r"bits='\d+'(>\s+<var-decl name='temperature')", r"bits='8'\1", "offset changed"),
        ("spk_stream_close", "spk_stream_shut", "1 Removed function"),
    ],
)
def test_a_baseline_that_differs_fails(old, new, finding, build, tmp_path):
    need("abidiff")
    baseline = "tests/loader/libsparkplug.abi"
    for name in "tools/check-abi", "core/sparkplug.h", "abi/sparkplug/error.h", baseline:
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / baseline).write_text(re.sub(old, new, (ROOT / baseline).read_text()))
    done = run(tmp_path / "tools/check-abi", build, check=False)
    assert done.returncode == 1
    assert finding in done.stdout
