"""What was written against release 1.0, or stored with it, keeps working. See 1.0/SHA256SUMS."""

import hashlib
import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from compatibility.names import names, output
from models import trained
from server_client import Worker
from support import tiny

FROZEN = Path(__file__).resolve().parent / "1.0"
ROOT = FROZEN.parents[2]
IDS = ",".join(str(n * n % 251) for n in range(140))  # more than one of the plugin's chunks
SCORED = ("--prompt-tokens", IDS, "-n", 6, "--logprobs", 5, "-c", 256)
FLOAT_TOLERANCE = 0.005


@pytest.fixture
def plugin(build):
    return build / "tests/compatibility/frozen.so"


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    """Experts, recurrent layers and an MTP block: every op."""
    return tiny.write_gguf(tiny.build("qwen35moe"), tmp_path_factory.mktemp("frozen") / "m.gguf")


def assert_as_reference(cli, model, *flags):
    reply = cli.greedy(model, *SCORED, *flags)
    expected = cli.greedy(model, *SCORED, "--plugin", "cpu-generic")
    assert reply["tokens"] == expected["tokens"]
    for ours, theirs in zip(reply["logprobs"], expected["logprobs"], strict=True):
        assert [each[1] for each in ours] == pytest.approx(
            [e[1] for e in theirs], abs=FLOAT_TOLERANCE
        )
    return reply


def test_the_frozen_files_are_as_they_were():
    """A later release gets a folder of its own. Never change this one, or the sum below."""
    sums = (FROZEN / "SHA256SUMS").read_bytes()
    assert hashlib.sha256(sums).hexdigest()[:16] == "9654305a51914f29"
    subprocess.run(["sha256sum", "--check", "--quiet"], input=sums, cwd=FROZEN, check=True)


@pytest.mark.parametrize("recipe", ["llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"])
def test_the_plugin_runs_each_architecture_by_itself(cli, plugin, tmp_path, recipe):
    model = tiny.write_gguf(tiny.build(recipe), tmp_path / "model.gguf")
    assert assert_as_reference(cli, model, "--plugin", plugin)["devices"] == ["frozen"]
    said = cli("run", "-m", model, *SCORED, "--plugin", plugin, "--json").stderr
    assert "declines" not in said and re.search(r"frozen ran \d+ submits", said)


@pytest.mark.parametrize("flags", ["--draft 3", "--mmap-experts", "--kv int8 --parallel 4"])
def test_the_plugin_serves_drafts_mapped_experts_and_streams(cli, plugin, hybrid, flags):
    reply = assert_as_reference(cli, hybrid, "--plugin", plugin, *flags.split())
    assert reply["drafted"] > 0 or "--draft" not in flags


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_the_plugin_takes_part_in_a_split_on_a_worker(cli, plugin, hybrid, split):
    flags = ["--plugin", plugin, "--set", "device.frozen.name=relic"]
    with closing(Worker(cli.program, flags)) as far:
        flags = ["--plugin", "cpu-generic", "--rpc", far.address, "--split", split, "-ts", "1,1"]
        assert assert_as_reference(cli, hybrid, *flags)["devices"] == ["local", "rpc1"]


def test_what_the_plugin_declines_runs_elsewhere(cli, plugin, tmp_path):
    types = tiny.quantized("BF16")
    model = tiny.write_gguf(tiny.build("qwen3"), tmp_path / "model.gguf", types=types)
    assert_as_reference(cli, model, "--plugin", plugin)
    assert (
        "frozen declines it"
        in cli("run", "-m", model, *SCORED, "--plugin", plugin, "--json").stderr
    )


@pytest.mark.parametrize(
    ("name", "lacks"),
    [
        ("gpt-oss", "sliding windows"),
        ("gemma4-small", "the scale op"),
        ("qwen4exp", "sparse attention"),
    ],
)
def test_what_came_after_it_runs_elsewhere_with_a_notice(cli, plugin, written_model, name, lacks):
    """That includes a layer which it could run, but whose cache a later layer reads."""
    model = written_model(name)["gguf"]
    assert "frozen" in assert_as_reference(cli, model, "--plugin", plugin)["devices"]
    said = cli("run", "-m", model, *SCORED, "--plugin", plugin, "--json").stderr
    assert f"frozen declines it: the plugin does not know {lacks}" in said


def test_a_tensor_split_names_the_op_that_it_lacks(cli, plugin, written_model):
    with closing(Worker(cli.program, ["--plugin", plugin])) as far:
        flags = ["--plugin", "cpu-generic", "--rpc", far.address, "--split", "tensor", "--json"]
        message = cli.refusal("run", "-m", written_model("gpt-oss")["gguf"], *SCORED, *flags)
    assert "cannot run attention" in message and "sliding windows" in message


def test_the_program_runs_on_todays_library(build, rhymer, tmp_path):
    settings = tmp_path / "sparkplug.ini"
    settings.write_text(f"[model]\npath = {rhymer}\ncontext = 256\n[speculation]\ndraft = 2\n")
    line = trained.rhyme(2, 1)
    printed = output(build / "tests/bin/frozen_program", settings, trained.PROMPT).splitlines()
    assert printed == [
        "qwen35 on far, context 256, drafts by mtp",
        "21 tokens in the chat",
        line.strip(),
        f"state 2, {len(trained.PROMPT)} prompt tokens, {len(line)} generated, "
        f"{len(line)} the likeliest",
    ]


def test_their_sources_compile_against_todays_headers():
    flags = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only"]
    subprocess.run(
        ["cc", *flags, f"-I{ROOT}/abi", f"-I{ROOT}/core", *FROZEN.glob("*.c")], check=True
    )


def test_the_settings_file_opens_whole(cli, rhymer, tmp_path):
    """It sets every key of 1.0."""
    shutil.copy(FROZEN / "sparkplug.ini", tmp_path)
    shutil.copy(rhymer, tmp_path / "model.gguf")
    (tmp_path / "plugins").mkdir()
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content }}")
    prompt = ("-p", trained.PROMPT, "-n", 9)
    reply = cli.json("run", "--config", tmp_path / "sparkplug.ini", *prompt)
    assert (reply["text"], reply["seed"]) == (trained.rhyme(2, 1)[:9], 7)
    assert reply["devices"] == ["second", "first"] and reply["drafted"] > 0


def test_the_host_file_opens_whole(cli):
    stored = json.loads((FROZEN / "host.json").read_text())
    again = json.loads(cli("probe", "--as-host", FROZEN / "host.json", "--dump-host").stdout)

    def keeps(old, new):
        if isinstance(old, dict):
            return all(key in new and keeps(old[key], new[key]) for key in old)
        if isinstance(old, list):
            return len(old) == len(new) and all(map(keeps, old, new))
        return old == new

    assert keeps(stored, again), again


def test_every_name_remains(build, rhymer):
    assert set((FROZEN / "names.txt").read_text().splitlines()) - names(build, rhymer) == set()


def test_all_parts_have_one_version(cli):
    files = [ROOT / "CMakeLists.txt", *ROOT.glob("plugins/*/CMakeLists.txt")]
    texts = (each.read_text() for each in files if each.parent.name != "example")
    versions = {
        found for text in texts for found in re.findall(r"project\(\S+ VERSION (\S+)", text)
    }
    assert versions == {cli("--version").stdout.split()[1]}
