"""Runs library_user.c's suite on each kind of model, with each kind of drafter."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import tiny

HEADER = Path(__file__).parents[3] / "core/sparkplug.h"

SETUPS = {
    "dense": "path = {dense}",
    "dense, drafts by lookup": "path = {dense}\n[speculation]\ndraft = 3",
    "dense, drafts by a hybrid": "path = {dense}\n[speculation]\ndraft = 2\nmodel = {rhymer}",
    "hybrid": "path = {rhymer}",
    "hybrid, drafts by its MTP block": "path = {rhymer}\n[speculation]\ndraft = 4",
    "hybrid, drafts by itself": "path = {rhymer}\n[speculation]\ndraft = 3\nmodel = {rhymer}",
    "hybrid, drafts as they pay": "path = {rhymer}\n[speculation]\ndraft = auto",
}


@pytest.fixture
def suite(build, tmp_path):
    def run(setup):
        path = tmp_path / "sparkplug.ini"
        path.write_text(f"[plugins]\nthreads = 1\n[model]\nparallel = 4\nchunk = 512\n{setup}\n")
        environment = os.environ | {"SPK_TEST_SETTINGS": str(path)}
        program = build / "tests/bin/library_user"
        done = subprocess.run(program, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout

    return run


@pytest.mark.parametrize("name", SETUPS)
def test_a_users_program(suite, rhymer, tmp_path, name):
    dense = tiny.write_gguf(tiny.build("qwen2", num_hidden_layers=2), tmp_path / "dense.gguf")
    suite(SETUPS[name].format(dense=dense, rhymer=rhymer))


def test_everything_at_once(suite, cli, tmp_path):
    """IQ3_S, mapped experts, an int8 cache, four streams and speculation, on a hybrid mixture."""
    model = tiny.build("qwen35moe-wide", num_hidden_layers=2, full_attention_interval=2)
    path = tiny.write_gguf(model, tmp_path / "model.gguf", tiny.random_blocks("IQ3_S"))
    suite(f"path = {path}\nkv = int8\nmmap_experts = on\n[speculation]\ndraft = 2")
    flags = ("-p", "a", "-n", 64, "--kv", "int8", "--logprobs", 2)
    resident = cli.greedy(path, *flags)
    mapped = cli.greedy(path, *flags, "--mmap-experts", "--parallel", 4, "--draft", 2)
    assert len(set(resident["tokens"])) > 10 and mapped["drafted"] > 64
    assert (mapped["tokens"], mapped["logprobs"]) == (resident["tokens"], resident["logprobs"])


def test_the_library_exports_its_header_and_no_more(build):
    command = ["nm", "--dynamic", "--defined-only", build / "lib/libsparkplug.so"]
    exported = re.findall(r" [^A] (\w+)", subprocess.check_output(command, text=True))
    assert set(exported) == set(re.findall(r"\b(spk_\w+)\(", HEADER.read_text()))
