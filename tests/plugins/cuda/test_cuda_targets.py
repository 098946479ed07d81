"""What SPK_CUDA_TARGETS comes to, with stand-ins for nvcc and nvidia-smi."""

import os
import subprocess
from pathlib import Path

import pytest

MODULE = Path(__file__).resolve().parents[3] / "plugins/cuda/targets.cmake"


def choose(folder, asked, gpus=None, release="13.0"):
    def program(name, body):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)

    program("nvidia-smi", "exit 9" if gpus is None else f"printf '{gpus}'")
    program("nvcc", f"echo 'Cuda compilation tools, release {release}, V{release}.1'")
    script = folder / "choose.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.22)\ninclude("{MODULE}")\n'
        'spk_choose_cuda_targets(targets reason)\nmessage("[${targets}] ${reason}")\n'
    )
    words = ["cmake", f"-DSPK_CUDA_TARGETS={asked}", f"-DCMAKE_CUDA_COMPILER={folder}/nvcc"]
    path = {"PATH": f"{folder}:{os.environ['PATH']}"}
    done = subprocess.run(
        [*words, "-P", script], env=os.environ | path, capture_output=True, text=True
    )
    return done.returncode, " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("asked", "gpus", "expected"),
    [
        ("auto", "12.1\n", "[121a] for the GPUs present"),
        ("auto", "9.0\n8.6\n9.0\n7.5\n", "[90a;86] for the GPUs present"),
        ("auto", None, "[121a] for a DGX Spark"),
        ("none", "12.1\n", "[] SPK_CUDA_TARGETS is none"),
        ("sm_90a, 121a;90a", "8.0\n", "[90a;121a] from SPK_CUDA_TARGETS"),
    ],
)
def test_targets(tmp_path, asked, gpus, expected):
    status, text = choose(tmp_path, asked, gpus)
    assert status == 0 and expected in text


def test_an_old_toolkit_is_left_out_unless_targets_are_named(tmp_path):
    status, text = choose(tmp_path, "auto", release="11.8")
    assert status == 0 and text.startswith("[]") and "Install CUDA 13" in text
    status, text = choose(tmp_path, "90a", release="11.8")
    assert status != 0 and "Install CUDA 13" in text


def test_a_gpu_before_ampere_is_refused(tmp_path):
    status, text = choose(tmp_path, "75;90a")
    assert status != 0 and "Take 75 out" in text
