"""Each family, from files as `transformers` and llama.cpp's converter left them."""

import json
import shutil

import numpy as np
import pytest

from . import vectors, written

VECTORS = vectors.load("written")
# The families that have more than attention and an MLP in every layer.
NEWER = [
    "mistral-window",
    "mixtral",
    "qwen3next",
    "qwen4",
    "gpt-oss",
    "gemma4",
    "gemma4-moe",
    "gemma4-small",
    "minimax-m2",
    "nemotron-h-moe",
]
PROMPT = ("--prompt-tokens", ",".join(map(str, vectors.prompt(290))), "-c", 512, "--chunk", 128)
REPLY = ("-n", 6, "--logprobs", 10)


def measure(build, plugin, path, name):
    return vectors.errors(vectors.run_prompts(build, path, plugin, VECTORS[name]), VECTORS[name])


@pytest.mark.parametrize("name", written.NAMES)
def test_both_files_agree_with_transformers(build, plugin, written_model, name):
    # A tuned plugin rounds what it multiplies quantized weights with.
    rounds = "mxfp4" in name and plugin != vectors.REFERENCE
    for kind, path in written_model(name).items():
        errors = measure(build, plugin, path, name)
        print(f"{kind}: median {np.median(errors):.4f}, greatest {errors.max():.4f}")
        if rounds:
            assert np.median(errors) < vectors.QUANTIZED_TOLERANCE, (kind, errors)
        else:
            assert len(errors) == 2 * len(vectors.LENGTHS), f"the {kind} gave other tokens"
            assert errors.max() < vectors.FLOAT_TOLERANCE, (kind, errors)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mistral-window", {"sliding_window": 81}),
        ("qwen4moe", {"indexer_budget": 512}),  # which is dense attention
        ("qwen4moe", {"eos_token_id": 9}),
        ("deepseek-v4", {"index_topk": 9}),
        ("deepseek-v4", {"sliding_window": 41}),
        ("deepseek-v4", {"hc_sinkhorn_iters": 1}),
        ("gpt-oss", {"sliding_window": 47}),
        ("gpt-oss", {"swiglu_limit": 8.0}),
        ("minimax-m2", {"rope_parameters": None, "partial_rotary_factor": 1}),
        ("nemotron-h-moe", {"routed_scaling_factor": 2.4}),
        ("gemma4", {"sliding_window": 101}),
        ("gemma4", {"final_logit_softcapping": None}),
    ],
)
def test_a_planted_fault_fails(build, tuned_plugin, written_model, tmp_path, name, changes):
    folder = shutil.copytree(written_model(name)["checkpoint"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    assert measure(build, tuned_plugin, folder, name).max() > vectors.FLOAT_TOLERANCE


def test_gemmas_published_spelling_of_its_full_layers_is_the_same_model(
    cli, written_model, tmp_path
):
    saved = written_model("gemma4")["checkpoint"]
    folder = shutil.copytree(saved, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["per_layer_config"]
    config |= {"global_head_dim": 128, "num_global_key_value_heads": 1}
    (folder / "config.json").write_text(json.dumps(config))
    assert (
        cli.greedy(folder, *PROMPT, *REPLY)["logprobs"]
        == cli.greedy(saved, *PROMPT, *REPLY)["logprobs"]
    )


@pytest.mark.parametrize("name", ["llama", "qwen35", "gpt-oss", "gemma4"])
def test_both_files_take_text_and_answer_alike(cli, written_model, name):
    replies = [
        cli.greedy(path, "--raw", "-p", "Hi there", "-n", 8)
        for path in written_model(name).values()
    ]
    assert replies[0]["tokens"] == replies[1]["tokens"]


def two_devices(plugin, split):
    settings = [f"device.{d}.{key}" for d in "ab" for key in (f"plugin={plugin}", "threads=1")]
    return [
        *(word for each in settings for word in ("--set", each)),
        "--split",
        split,
        "-ts",
        "a:1,b:1",
    ]


@pytest.mark.parametrize("name", [*NEWER, "qwen35", "gpt-oss-mxfp4", "deepseek-v4-mxfp4"])
def test_both_splits_give_what_one_device_does(cli, written_model, name):
    for path in written_model(name).values():
        alone = cli.greedy(path, *PROMPT, *REPLY, "--plugin", vectors.REFERENCE)
        layers = cli.greedy(path, *PROMPT, *REPLY, *two_devices(vectors.REFERENCE, "layer"))
        tensors = cli.greedy(path, *PROMPT, *REPLY, *two_devices(vectors.REFERENCE, "tensor"))
        assert layers["devices"] == tensors["devices"] == ["a", "b"]
        assert layers["logprobs"] == alone["logprobs"]
        assert tensors["tokens"] == alone["tokens"]
        errors = np.array(tensors["logprobs"])[..., 1] - np.array(alone["logprobs"])[..., 1]
        assert np.abs(errors).max() < vectors.FLOAT_TOLERANCE


@pytest.mark.parametrize("name", ["qwen3next", "gpt-oss", "gemma4-small", "qwen4exp"])
def test_chunks_in_slices_give_the_bits_of_whole_ones(cli, tuned_plugin, written_model, name):
    for devices in (("--plugin", tuned_plugin, "-t", 1), two_devices(tuned_plugin, "tensor")):
        flags = (written_model(name)["gguf"], *PROMPT, *REPLY, *devices)
        whole, sliced = (cli.greedy(*flags, "--parallel", streams) for streams in (1, 2))
        assert sliced["logprobs"] == whole["logprobs"]


def test_layers_that_share_a_cache_stay_on_one_device(cli, written_model):
    model = written_model("gemma4-small")["gguf"]
    plan = cli.json("plan", "-m", model, *two_devices(vectors.REFERENCE, "layer"))
    assert [each["layers"] for each in plan["devices"]] == [1, 5]


@pytest.mark.parametrize(
    "name", ["qwen3next", "gpt-oss", "gemma4-moe", "gemma4-small", "nemotron-h-moe"]
)
@pytest.mark.parametrize("kv", ["f16", "int8"])
def test_drafts_streams_and_the_prefix_cache_pass_verify(
    cli, tuned_plugin, written_model, name, kv
):
    done = cli(
        "verify", "-m", written_model(name)["gguf"], "--plugin", tuned_plugin, "-t", 1, "--kv", kv
    )
    assert "declines" not in done.stderr


@pytest.mark.parametrize(
    ("target", "drafter"), [("gemma4", "gemma4-small"), ("llama", "gpt-oss"), ("gpt-oss", "llama")]
)
@pytest.mark.parametrize("draft", ["4", "auto"])
def test_a_draft_model_with_or_without_windows_changes_nothing(
    cli, written_model, target, drafter, draft
):
    flags = (*PROMPT[:2], "-c", 4096, "--chunk", 128, "-n", 700, "--set", "model.prefix_cache=off")
    model = written_model(target)["gguf"]
    drafted = cli.greedy(
        model, *flags, "--draft-model", written_model(drafter)["gguf"], "--draft", draft
    )
    assert drafted["tokens"] == cli.greedy(model, *flags)["tokens"]
    assert drafted["drafted"] > 0
