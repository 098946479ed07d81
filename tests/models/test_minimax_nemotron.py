"""What MiniMax-M2 and Nemotron have beyond the tests of every family."""

import json
import random
import shutil

import numpy as np
import pytest
import shape_model
from shapes import MIXES, SHAPES
from support.shape_file import write_shape

from . import quantized, vectors
from .test_written import PROMPT, REPLY, measure, two_devices

BRIEFLY = ("--prompt-tokens", "5,9,2,7,1", "-c", 64, "-n", 3, "--logprobs", 10)
GIB = 1 << 30


@pytest.fixture
def changed(written_model, tmp_path):
    def change(name, without=(), **changes):
        folder = shutil.copytree(
            written_model(name)["checkpoint"], tmp_path / "m", dirs_exist_ok=True
        )
        config = json.loads((folder / "config.json").read_text()) | changes
        (folder / "config.json").write_text(
            json.dumps({k: config[k] for k in config.keys() - without})
        )
        return folder

    return change


@pytest.mark.parametrize(
    ("name", "without", "changes"),
    [
        ("minimax-m2", {"rope_parameters", "partial_rotary_factor"}, {"rope_theta": 5000000}),
        (
            "nemotron-h-moe",
            {"layers_block_type"},
            {
                "hybrid_override_pattern": "ME*ME",
                "num_hidden_layers": 5,
                "time_step_limit": [0.0, float("inf")],
            },
        ),
        ("nemotron-h", set(), {"layers_block_type": ["mamba", "mlp", "attention", "mlp", "mamba"]}),
    ],
)
def test_the_published_spelling_is_the_same_model(
    cli, written_model, changed, name, without, changes
):
    saved = cli.greedy(written_model(name)["checkpoint"], *BRIEFLY)
    assert cli.greedy(changed(name, without, **changes), *BRIEFLY)["logprobs"] == saved["logprobs"]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"time_step_limit": [0.0, 0.5]}, "a time_step_limit"),
        ({"mlp_hidden_act": "gelu"}, "other than relu2"),
        ({"layers_block_type": ["mamba", "conv"]}, 'layers of the type "conv"'),
        ({"num_hidden_layers": 6}, "types of its layers is missing or too short"),
        ({"n_groups": 3}, "no multiple of its groups"),
    ],
)
def test_another_kind_of_nemotron_is_refused_by_name(cli, changed, changes, named):
    assert named in cli.refusal("plan", "-m", changed("nemotron-h", **changes))


def test_a_state_that_fades_a_tenth_too_fast_fails(build, tuned_plugin, changed):
    folder = changed("nemotron-h")
    tensors = quantized.read_tensors(folder / "model.safetensors")
    kind, shape, data = tensors[name := "backbone.layers.0.mixer.A_log"]
    tensors[name] = kind, shape, (np.frombuffer(data, "<f4") + np.float32(0.1)).tobytes()
    quantized.write_tensors(folder / "model.safetensors", tensors)
    assert measure(build, tuned_plugin, folder, "nemotron-h").max() > vectors.FLOAT_TOLERANCE


def test_keys_that_both_ranks_hold_count_once_in_their_norm(cli, tmp_path):
    model = write_shape("tiny-minimax", tmp_path / "one-kv-head.gguf")
    split = cli.greedy(model, *BRIEFLY, *two_devices(vectors.REFERENCE, "tensor"))
    alone = cli.greedy(model, *BRIEFLY, "--plugin", vectors.REFERENCE)
    assert split["devices"] == ["a", "b"]
    np.testing.assert_allclose(split["logprobs"], alone["logprobs"], atol=vectors.FLOAT_TOLERANCE)


@pytest.mark.parametrize("source", ["mtp", "ngram"])
def test_nemotrons_drafts_change_no_bit(cli, written_model, source):
    """The penalty holds the reply to a loop, so that lookups are accepted and replayed."""
    flags = (written_model("nemotron-h-moe")["checkpoint"], *PROMPT, *REPLY[2:], "-n", 60)
    flags += ("--frequency-penalty", -2)
    plain = cli.greedy(*flags, "--draft", "off")
    drafted = cli.greedy(*flags, "--draft", 4, "--draft-source", source)
    assert (drafted["tokens"], drafted["logprobs"]) == (plain["tokens"], plain["logprobs"])
    assert drafted["accepted" if source == "ngram" else "drafted"] > 0


def test_a_pruned_file_has_a_count_of_experts_for_each_layer(cli, tmp_path):
    def reply(used):
        keys = shape_model.metadata("tiny-nemotron", MIXES["q8_0"])
        keys["nemotron_h_moe.expert_used_count"] = used
        tensors = list(SHAPES["tiny-nemotron"].tensors(MIXES["q8_0"]))
        with (tmp_path / "model.gguf").open("wb") as out:
            shape_model.write_header(out, tensors, keys)
            shape_model.write_weights(out, tensors, random.Random(1))
        return cli.greedy(tmp_path / "model.gguf", *BRIEFLY, "--draft", "off")["logprobs"]

    assert reply([0, 2, 0, 0, 2, 3]) == reply(2) != reply([0, 2, 0, 0, 3, 3])


def test_nemotron_3_super_fits_one_spark(cli, tmp_path):
    model = write_shape("nemotron-3-super", tmp_path / "super.gguf", "--sparse")
    plan = cli.json("plan", "-m", model, "--as-host", "gb10", "-c", 262144, "--draft", "auto")
    assert model.stat().st_size < plan["devices"][0]["bytes"] < 100 * GIB
