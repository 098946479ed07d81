"""Prompts share steps, are cancelled in the middle of those, and change no bit of each other."""

import json
import subprocess

import pytest
from models import written
from support import tiny

TWO_DEVICES = (
    "[device.a]\nplugin = cpu-generic\nthreads = 1\n[device.b]\nplugin = cpu-generic\nthreads = 1\n"
)


@pytest.fixture
def crowd(build, tmp_path):
    def run(model, more="", requests=12, reply=6, context=4096, chunk=512):
        path = tmp_path / "sparkplug.ini"
        keys = f"path = {model}\nchunk = {chunk}\ncontext = {context}\n"
        path.write_text(f"[plugins]\nthreads = 1\n[model]\n{keys}{more}\n")
        command = [build / "tests/bin/crowd", path, str(requests), str(reply)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert (report["compared"], report["different"]) == (requests, 0)
        return report

    return run


@pytest.mark.parametrize("name", ["qwen3moe", "qwen35moe", "qwen4exp", "gpt-oss", "gemma4-small"])
def test_a_prompt_has_the_same_bits_in_company(crowd, tmp_path, name):
    report = crowd(written.unpack(name, tmp_path)["checkpoint"])
    assert report["shared"] >= 6 and report["cancelled_in_company"] > 0


def test_streams_that_outgrow_the_pool_are_preempted_between_shared_steps(crowd, rhymer):
    assert crowd(rhymer, requests=24, reply=70, context=320)["shared"] >= 6


def test_an_mtp_block_reads_each_pieces_own_hidden_states(crowd, rhymer):
    report = crowd(rhymer, "[speculation]\ndraft = 2\nsource = mtp")
    assert report["shared"] >= 6 and report["drafted_otherwise"] == 0


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_prompts_share_steps_in_a_split(crowd, tmp_path, split):
    model = tiny.write_gguf(tiny.build("qwen35"), tmp_path / "model.gguf")
    more = f"[placement]\nsplit = {split}\nshares = a:1, b:1\n{TWO_DEVICES}"
    assert crowd(model, more, requests=6, reply=2)["shared"] >= 3


@pytest.mark.unsanitized("the emulator switches stacks")
def test_slices_change_no_bit_where_a_gpu_fuses_across_layers(crowd, build, tmp_path):
    """Alone, these prompts are too short to be interrupted, and together they are not."""
    more = f"[device.gpu]\nplugin = {build / 'tests/plugins/cuda/cuda-emulated.so'}"
    model = written.unpack("gemma4-moe", tmp_path)["checkpoint"]
    assert crowd(model, more, requests=5, reply=1, chunk=2048)["shared"] >= 3


def test_a_plugin_of_abi_1_0_gets_each_prompt_alone(crowd, build, rhymer):
    more = f"[device.old]\nplugin = {build / 'tests/compatibility/frozen.so'}"
    assert crowd(rhymer, more, requests=4, reply=2)["shared"] == 0
