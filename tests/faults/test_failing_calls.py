"""Through a load and a generation, one allocation or one call to a plugin fails: the first of each
distinct stack, or with SPK_FAULTS=every, the Nth for every N."""

import json
import os
import re
import shutil
import subprocess

import pytest
from support import tiny
from support.tiny import vocabulary

COMMON = """
[model]
path = {model}
context = 256
chunk = 128
parallel = 2
[plugins]
threads = {threads}
[device.near]
plugin = {plugin}
"""
TWIN = "[device.twin]\nplugin = {plugin}\n[placement]\nshares = near:1, twin:1\n"
FAR = "[device.far]\nplugin = rpc-tcp\nspin = 0\nkey_file = key\n"
FAR += "[placement]\nshares = near:1, far:1\n"
WORKER = "[worker]\nlisten = tcp://127.0.0.1:0\nkey_file = key\n"
WORKER += "[plugins]\nuse = {plugin}\nthreads = 1\n"
COPING = r"libc\.|libpcre2|libcrypto"
SCENARIOS = {
    "drafts": ("qwen35moe", "gguf", "[speculation]\ndraft = 2\n"),
    "checkpoint": ("qwen3moe", "folder", "[model]\nquant = q8_0\nkv = int8\n"),
    "quantized": ("auto_round-gptq", "written", ""),
    "layers": ("qwen3moe", "gguf", TWIN + "split = layer\n[model]\nmmap_experts = on\n"),
    "tensors": ("llama", "gguf", TWIN + "split = tensor\n"),
    "worker": ("qwen3", "gguf", FAR + "split = tensor\n"),
}


@pytest.fixture
def fail_each(build, quantized_models, tmp_path):
    def run(what, name, plugin):
        kind, form, more = SCENARIOS[name]
        write = tiny.write_gguf if form == "gguf" else tiny.write_checkpoint
        if form == "written":
            model = shutil.copytree(quantized_models / kind, tmp_path / "model")
            (model / "chat_template.jinja").write_text(vocabulary.CHAT_TEMPLATE)
        else:
            model = write(tiny.smallest(kind), tmp_path / "model")
        fields = {"model": model, "plugin": plugin}
        fields["threads"] = 2 if name == "drafts" else 1
        texts = [COMMON + more, *[WORKER] * (name == "worker")]
        files = [tmp_path / f"{number}.ini" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text.format(**fields))
        (tmp_path / "key").touch(0o600)
        (tmp_path / "key").write_text("5" * 64)
        command = [build / "tests/bin/fail_each", what, os.environ.get("SPK_FAULTS", "distinct")]
        done = subprocess.run(command + files, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stderr[-4000:]
        runs = [json.loads(line) for line in done.stdout.splitlines()]
        errors = sum(each["status"] != 0 for each in runs)
        print(f"{name}: {len(runs)} failing {what}s, of which {errors} gave an error")
        assert len(runs) > 20
        return runs

    return run


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_failed_allocation_is_an_error(fail_each, cli, name):
    for run in fail_each("allocation", name, cli.json("probe")["chosen"]):
        if run["status"]:
            assert re.search("memory|thread|closed the connection", run["message"]), run
        else:  # libc does without a buffer, PCRE2 without its compiler, OpenSSL without a cache
            assert run["is_right"] and (run["warned"] or re.match(COPING, run["caller"])), run


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_failed_plugin_call_is_an_error_that_quotes_it(fail_each, build, name):
    for run in fail_each("call", name, build / "tests/lib/failing.so"):
        assert run["status"] and "a planted fault" in run["message"], run
