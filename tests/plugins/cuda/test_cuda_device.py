"""The CUDA plugin as a user meets it, on the emulated GPU that emulator/runtime.cu describes."""

import json
import os
import re
import shutil
import subprocess

import pytest
from models import quantized
from support import tiny

FP4_CHECK = ["--check", "--verbose", "--filter", "matmul/fp4_inputs"]


@pytest.fixture
def probe(build):
    def run(*flags, settings=(), **gpu):
        described = {f"EMULATED_{name.upper()}": str(value) for name, value in gpu.items()}
        words = [build / "bin/plugin-probe", build / "tests/plugins/cuda/cuda-emulated.so", *flags]
        words += [f"--set=device.cuda-emulated.{setting}" for setting in settings]
        done = subprocess.run(words, env=os.environ | described, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def kernels(text):
    """The names in the lines of a profile."""
    return " ".join(line.split(" us ")[1] for line in text.splitlines() if " us " in line)


def profile_of_prompt(build, model, count, *settings):
    tokens = ",".join(str(index * 7 % 250 + 3) for index in range(count))
    words = [build / "bin/sparkplug", "run", "-m", model, "--prompt-tokens", tokens, "-n", "1"]
    words += ["-c", "384", "--plugin", build / "tests/plugins/cuda/cuda-emulated.so", "--verbose"]
    words += [f"--set=device.cuda-emulated.{setting}" for setting in ("profile=true", *settings)]
    return kernels(subprocess.run(words, capture_output=True, text=True, check=True).stderr)


def pool(text):
    return json.loads(text)["plugins"][0]["devices"][0]["pool"]


def test_unified_memory_is_the_hosts_pool(probe):
    assert pool(probe("--json", unified=1)[1]) == "host"
    assert pool(probe("--json")[1]) == "gpu0"


def test_a_context_is_tried_again_on_unified_memory(probe):
    status, text = probe(unified=1, refusals=2)
    assert status == 0 and "trying again" in text


def test_a_full_gpu_of_its_own_fails_at_once(probe):
    status, text = probe(refusals=1)
    assert status == 1 and "out of memory while making a context" in text


def test_code_for_another_gpu_names_the_target_to_build(probe):
    status, text = probe(no_code=1)
    assert status == 1 and "-DSPK_CUDA_TARGETS=121a" in text


@pytest.mark.parametrize("launches", [0, 9, 30])
def test_a_fault_is_an_error_that_names_the_gpu(probe, launches):
    status, text = probe("--check", "--filter", "add", launches=launches)
    assert status == 1 and "Emulated GPU failed while" in text


def test_a_wrong_option_is_named(probe):
    status, text = probe(settings=["graphs=maybe"])
    assert status != 0 and 'graphs is "maybe"' in text


def test_the_common_formats_fit_a_gb10s_shared_memory(probe):
    cases = "layer/feed_forward/q4_k,layer/feed_forward/q6_k,layer/feed_forward/q8_0"
    status, text = probe("--check", "--filter", cases, unified=1)
    assert status == 0, text


@pytest.mark.parametrize("case, unified", [(0, 0), (1, 0), (2, 0), (1, 1)])
def test_a_block_goes_on_from_the_sums_that_another_hands_over(probe, case, unified):
    """On four multiprocessors these cut items that are summed whole, in turn, and of 128 rows."""
    flags = ("--check", "--thorough", "--filter", f"matmul/uneven/{case}")
    status, text = probe(*flags, unified=unified)
    assert status == 0, text


def test_drafts_attend_to_more_pages_than_a_warp_looks_up_at_once(probe):
    status, text = probe("--check", "--thorough", "--filter", "attention/drafts/f16/1")
    assert status == 0, text


def test_fp4_prompts_use_the_tensor_cores_that_passed_their_test(probe):
    status, text = probe(*FP4_CHECK, settings=["profile=true"])
    assert status == 0 and "round to fp4" in kernels(text), text


def test_fp4_tensor_cores_that_answer_wrongly_are_not_used(probe):
    status, text = probe(*FP4_CHECK, settings=["profile=true"], other_fp4=1)
    assert status == 0 and "gave a wrong answer" in text, text
    assert "gemm" in kernels(text) and "round to fp4" not in kernels(text)


@pytest.mark.parametrize(
    "case, settings, rounds",
    [
        ("q4_k/1", ["int8=true"], True),
        ("mxfp4/0", ["int8=true", "portable=true"], True),
        ("f8_e4m3/0", ["int8=true"], False),
        ("q8_0/0", [], False),
    ],
)
def test_long_prompts_round_quantized_weights_to_bytes_when_asked(probe, case, settings, rounds):
    check = ("--check", "--thorough", "--verbose", "--filter", f"matmul/long/{case}")
    status, text = probe(*check, settings=["profile=true", *settings])
    assert status == 0 and "gemm" in kernels(text), text
    assert ("gemm int8" in kernels(text)) == rounds


@pytest.mark.parametrize(
    "family, int8, tokens, pieces",
    [
        ("qwen3", "true", 330, [64, 266]),
        ("qwen3", "true", 256, [256]),
        ("qwen3", "false", 330, [330]),
        ("qwen3moe", "true", 330, [330]),
    ],
)
def test_a_dense_models_first_page_stays_out_of_eight_bits(
    build, tmp_path, family, int8, tokens, pieces
):
    model = tiny.build(family, hidden_size=64, num_hidden_layers=1)
    path = tiny.write_gguf(model, tmp_path / "model.gguf")
    text = profile_of_prompt(build, path, tokens, f"int8={int8}")
    assert [int(rows) for rows in re.findall(r"attend prefill (\d+) rows", text)] == pieces


def test_one_tokens_mixture_takes_three_kernels(probe):
    """The case has a norm before them, and a matmul after."""
    _, text = probe(
        "--check", "--verbose", "--filter", "layer/mixture_end/0", settings=["profile=true"]
    )
    launched = [line.split(" us ")[1].split() for line in text.splitlines() if " 1 rows" in line]
    names = [words[0] for words in launched]
    assert names == ["chain", "gemv", "gemv", "mix", "gemv"], text


def test_only_calibrated_weights_get_fp4_inputs(cli, build, quantized_models, tmp_path):
    folder = shutil.copytree(quantized_models / "modelopt-nvfp4", tmp_path / "model")
    assert "round to fp4" in profile_of_prompt(build, folder, 260)
    tensors = quantized.read_tensors(folder / "model.safetensors")
    kept = {name: value for name, value in tensors.items() if "input_scale" not in name}
    quantized.write_tensors(folder / "model.safetensors", kept)
    launched = profile_of_prompt(build, folder, 260)
    assert "gemm" in launched and "round to fp4" not in launched


@pytest.fixture
def agrees(cli, build, tmp_path):
    """Whether a model's reply is the reference's."""

    def compare(model, prompt):
        path = tiny.write_gguf(model, tmp_path / "model.gguf")
        emulated, reference = (
            cli.greedy(path, "--raw", "-p", prompt, "-n", 4, "-c", 128, "--plugin", plugin)
            for plugin in (build / "tests/plugins/cuda/cuda-emulated.so", "cpu-generic")
        )
        return emulated["tokens"] == reference["tokens"]

    return compare


def test_a_norm_without_a_kernel_takes_large_weights_on_a_large_stream(agrees):
    """Each is within an operand's range, and their product is not."""
    model = tiny.build("qwen3", hidden_size=64, num_hidden_layers=1)
    model.weights["model.embed_tokens.weight"][:, 5] = 2.0**18
    model.weights["model.layers.0.post_attention_layernorm.weight"][5] = 64
    assert agrees(model, "ab")


def test_a_prompt_that_fills_the_gpu_has_its_heads_stored_in_fours(agrees):
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 32}
    model = tiny.build("qwen3", hidden_size=64, num_hidden_layers=1, **heads)
    assert agrees(model, "the quick brown fox jumps over a lazy dog, " * 2)


ATTENTION = "gemv, store heads, attend split, merge splits, gemv"


@pytest.mark.parametrize(
    ("family", "launches"),
    [
        ("gpt_oss", f"chain, {ATTENTION}, gemv, gemv, gemv, chain"),
        (
            "gemma4",
            f"chain, {ATTENTION}, row pass, gemv, route, gemv, gemv, gemv, row pass",
        ),
    ],
)
def test_a_layer_is_right_and_takes_few_launches(probe, family, launches):
    flags = ("--check", "--verbose", "--filter", f"layer/{family}/0")
    status, text = probe(*flags, settings=["profile=true"])
    assert status == 0, text
    assert ", ".join(re.findall(r" us +(\S.*?) +1 rows", text)) == launches
