"""GLM-5.3-Flash: its MTP block, its splits, and the spellings of its published configuration."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import shape_checkpoint
from server_client import Worker
from support.shape_file import write_shape

from . import drafting, vectors, written
from .test_written import PROMPT, REPLY, VECTORS, measure, two_devices

DRAFTS = vectors.load("glm_drafts")


@pytest.fixture
def folder(written_model):
    return written_model("glm5-next")["gguf"].parent


@pytest.fixture
def changed(folder, tmp_path):
    """The checkpoint with other keys. Those that are None are left out."""

    def make(**keys):
        copy = shutil.copytree(folder / "checkpoint", tmp_path / "model")
        config = json.loads((copy / "config.json").read_text())
        text = config["text_config"] | keys
        config["text_config"] = {key: value for key, value in text.items() if value is not None}
        (copy / "config.json").write_text(json.dumps(config))
        return copy

    return make


@pytest.mark.parametrize(
    "keys",
    [
        {"index_topk": 512},  # which is dense attention
        {"swiglu_limit": 10.0},
        {"linear_attn_config": {"gate_lower_bound": -4.0}},
    ],
)
def test_a_planted_fault_fails(build, tuned_plugin, changed, keys):
    errors = measure(build, tuned_plugin, changed(**keys), "glm5-next")
    assert errors.max() > vectors.FLOAT_TOLERANCE


def test_the_published_spellings_are_the_same_model(cli, folder, changed):
    unstated = ["head_dim", "conv_kernel_dim", "lower_bound", "num_heads"]
    published = changed(
        layer_types=["linear_attention", "deepseek_sparse_attention"] * 2,
        mlp_layer_types=None,
        **{f"linear_{key}": None for key in unstated},
    )
    replies = [cli.greedy(path, *PROMPT, *REPLY) for path in (published, folder / "checkpoint")]
    assert replies[0]["logprobs"] == replies[1]["logprobs"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"qk_rope_head_dim": 16}, "latent attention with RoPE"),
        ({"index_kpool_always_select_tail": False}, "leaves out the last tokens"),
        ({"indexer_types": ["shared"] * 4}, "first layer of attention has no indexer"),
        ({"indexer_types": None, "index_topk_freq": 2}, "indexer_types does not list"),
        ({"linear_attn_config": {"gate_lower_bound": 1}}, "lower bound of decay"),
    ],
)
def test_what_is_not_supported_is_named(cli, changed, keys, said):
    assert said in cli.refusal("plan", "-m", changed(**keys))


@pytest.mark.parametrize("place", ["checkpoint", written.WITH_MTP, written.ONLY_MTP, "split"])
def test_drafts_equal_transformers(cli, tuned_plugin, folder, place):
    model, flags = folder / place, ["--plugin", tuned_plugin, "-t", 1]
    if place == written.ONLY_MTP:
        model, flags = folder / written.PATHS["gguf"], [*flags, "--draft-model", model]
    elif place == "split":
        model, flags = folder / "checkpoint", two_devices(tuned_plugin, "tensor")
    entries, ids = DRAFTS["entries"], ",".join(map(str, vectors.prompt(DRAFTS["prompt"])))
    flags += ["--prompt-tokens", ids, "-c", 512, "-n", len(entries), "--draft", drafting.DRAFTS]
    run = cli.greedy(model, *flags)
    drafting.assert_as_recorded(run, entries)


@pytest.mark.unsanitized("the emulator switches stacks")
def test_cuda_agrees_past_the_indexers_budget(build, folder):
    entries = [each for each in VECTORS["glm5-next"] if each["length"] == 66]
    gpu = build / "tests/plugins/cuda/cuda-emulated.so"
    runs = vectors.run_prompts(build, folder / "checkpoint", gpu, entries, "--draft", 1)
    assert runs[0]["devices"] == ["cuda-emulated"] and runs[0]["drafted"] > 0
    errors = vectors.errors(runs, entries)
    assert len(errors) == 2 and errors.max() < vectors.FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("name", "kind"), [("glm5-next", "checkpoint"), ("glm5-next-sharing", "gguf")]
)
def test_both_splits_with_a_worker_give_what_one_device_does(cli, written_model, name, kind):
    path, device = written_model(name)[kind], ["--plugin", vectors.REFERENCE, "-t", 1]
    alone = cli.greedy(path, *PROMPT, *REPLY, *device)
    with closing(Worker(cli.program, [*device, "-m", path])) as far:
        flags = [*PROMPT, *REPLY, *device, "--rpc", far.address, "-ts", "local:1,rpc1:2", "--split"]
        layers, tensors = (cli.greedy(path, *flags, split) for split in ("layer", "tensor"))
    assert len(layers["devices"]) == len(tensors["devices"]) == 2
    assert layers["logprobs"] == alone["logprobs"]
    assert tensors["tokens"] == alone["tokens"]
    errors = np.array(tensors["logprobs"])[..., 1] - np.array(alone["logprobs"])[..., 1]
    assert np.abs(errors).max() < vectors.FLOAT_TOLERANCE


def test_drafts_streams_and_the_prefix_cache_pass_verify(cli, tuned_plugin, folder):
    model = folder / written.WITH_MTP
    done = cli("verify", "-m", model, "--plugin", tuned_plugin, "-t", 1, "--kv", "int8")
    assert "declines" not in done.stderr


def test_the_published_shape_takes_two_sparks(cli, tmp_path):
    model = write_shape("glm-5.3-flash", tmp_path / "glm.gguf", "--sparse")
    plan = cli.json("plan", "-m", model, *["--as-host", "gb10"] * 2, "-c", 524288, "--draft", 3)
    assert (plan["split"], plan["draft_source"]) == ("tensor", "mtp")
    for device in plan["devices"]:
        assert 0.5 < device["weight_bytes"] / model.stat().st_size < 0.51
        # Twelve layers keep a latent of 512 for each token, and an indexer's key for each four.
        assert device["kv_bytes"] == pytest.approx(524288 * 12 * (1024 + 128), rel=0.001)


def test_its_shape_runs_as_a_checkpoint_in_nvfp4(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "tiny-glm", str(tmp_path), "--quant", "nvfp4-mlp"])
    shape_checkpoint.main()
    reply = cli.greedy(tmp_path, "--prompt-tokens", "5,9,2", "-c", 64, "-n", 4, "--logprobs", 1)
    assert -4.5 < np.array(reply["logprobs"])[:, 0, 1].mean() < -1
