"""GGUF files from other writers and other times are the same model, or are refused by name."""

import os
import re

import gguf
import numpy as np
import pytest
from support import tiny
from support.tiny.rewrite import rewrite_gguf

RUN = ("--prompt-tokens", ",".join(str(n * n % 251) for n in range(40)), "-c", 64, "-n", 4)
ONE = np.ones(1, np.float32)


@pytest.fixture
def same(cli, written_model, tmp_path):
    def check(name, keys=(), tensors=lambda all: all):
        plain = written_model(name)["gguf"]
        other = rewrite_gguf(plain, tmp_path / "other.gguf", keys, tensors)
        found, expected = (cli.greedy(each, *RUN, "--logprobs", 5) for each in (other, plain))
        assert found["logprobs"] == expected["logprobs"]

    return check


@pytest.fixture
def refusal(cli, written_model, tmp_path):
    def attempt(name, keys=(), tensors=lambda all: all):
        other = rewrite_gguf(written_model(name)["gguf"], tmp_path / "other.gguf", keys, tensors)
        return cli.refusal("run", "-m", other, *RUN)

    return attempt


def unmerged(tensors):
    for name in [each for each in tensors if each.endswith("attn_qkv_gate.weight")]:
        block = name.removesuffix("attn_qkv_gate.weight")
        inputs, rates = tensors.pop(name), tensors.pop(f"{block}ssm_beta_alpha.weight")
        parts = {"attn_qkv": inputs[:256], "attn_gate": inputs[256:]}
        parts |= {"ssm_beta": rates[:4], "ssm_alpha": rates[4:]}
        tensors |= {f"{block}{part}.weight": values for part, values in parts.items()}
    return tensors


def test_the_converter_merges_a_dense_hybrids_projections(same, written_model):
    assert b"attn_qkv_gate" in written_model("qwen35")["gguf"].read_bytes()
    same("qwen35", tensors=unmerged)


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_ollamas_layout_is_the_same_model(same, name):
    def as_ollama(tensors):
        renamed = {re.sub(r"ssm_dt\.bias", "ssm_dt", n): v for n, v in unmerged(tensors).items()}
        return renamed | {
            "v.blk.0.attn_q.weight": ONE,
            "v.merger.norm.bias": ONE,
            "mtp.fc.weight": ONE,
        }

    keys = {
        "*.attention.head_count_kv": [0, 0, 0, 2],
        "*.attention.recurrent_layers": None,
        "*.rope.dimension_sections": [3, 3, 2],
        "*.mrope_sections": [3, 3, 2],
        "*.rope.mrope_section": [3, 3, 2],
        "*.rope.mrope_interleaved": True,
        "*.ssm.v_head_reordered": True,
        "*.vision.block_count": 1,
        "*.vision.image_mean": [0.5] * 3,
        "*.image_token_id": 280,
        "*.vision_start_token_id": 281,
    }
    same(name, keys | ({"*.norm_top_k_prob": True} if "moe" in name else {}), as_ollama)


def test_scales_that_calibrate_an_fp8_cache_are_passed_over(same):
    scales = {f"blk.{n}.attn_{x}.{x}_scale": ONE / 50 for n in range(2) for x in "kv"}
    same("qwen3", tensors=lambda all: all | scales)


@pytest.mark.parametrize("name", ["qwen35", "qwen3"])
def test_mtp_blocks_that_are_only_stated_cost_no_layer(same, name):
    same(name, {"*.nextn_predict_layers": 1})
    same(name, {"*.nextn_predict_layers": 1, "*.block_count": 5 if name == "qwen35" else 3})


def test_blocks_past_the_stated_ones_are_refused(refusal):
    assert "has no place" in refusal("qwen35", {"*.nextn_predict_layers": 1, "*.block_count": 3})


def test_a_mixtral_with_a_tensor_for_each_expert_is_the_same_model(same):
    def apart(tensors):
        for name in [each for each in tensors if "_exps" in each]:
            planes = enumerate(tensors.pop(name))
            tensors |= {name.replace("_exps", f".{n}"): values for n, values in planes}
        return tensors

    same("mixtral", tensors=apart)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen35", "prism.hadamard.version", 1),
        ("llama", "adapter.type", "lora"),
        ("llama", "*.logit_scale", 0.5),
        ("llama", "*.attention.scale", 0.01),
        ("llama", "*.attention.rope_pattern", [True, False]),
        ("llama", "*.something_of_next_year", "on"),
        ("qwen3", "*.attention.sliding_window", 16),
        ("qwen3", "*.attn_logit_softcapping", 30.0),
        ("qwen3", "*.rope.scaling.yarn_log_multiplier", 0.1),
        ("qwen3", "*.rope.scaling.yarn_ext_factor", 0.5),
        ("qwen3", "*.rope.freq_base", "1000000"),
        ("qwen3moe", "*.expert_gating_func", 2),
        ("qwen3moe", "*.expert_weights_scale", 2.5),
        ("qwen3moe", "*.expert_group_count", 2),
    ],
)
def test_a_key_that_changes_the_arithmetic_is_refused_by_name(refusal, name, key, value):
    assert key.removeprefix("*.") in refusal(name, {key: value})


def test_attention_in_both_directions_is_refused(refusal):
    assert "both directions" in refusal("qwen3", {"*.attention.causal": False})


def test_keys_that_change_nothing_are_passed_over(same):
    keys = {"a_publisher.quantize_version": "2", "quantize.imatrix.file": "a", "*.expert_count": 0}
    keys |= {"*.expert_used_count": 0, "*.tensor_data_layout": "pth", "*.attention.causal": True}
    same("llama", keys | {"*.rope.scaling.finetuned": True, "*.attention.sliding_window": 4096})


def test_a_link_to_a_shard_loads_the_set(cli, tmp_path):
    """Also through a download cache, where the shards' own names are links to nameless files."""
    (cache := tmp_path / "cache").mkdir()
    first = tiny.write_gguf(tiny.build("qwen3"), cache / "set.gguf", shards=3)
    expected = cli.greedy(first, *RUN)["tokens"]
    for number, shard in enumerate(sorted(cache.iterdir())):
        shard.symlink_to(os.path.relpath(shard.rename(tmp_path / f"blob{number}"), cache))
    for name in ("model.gguf", first.name):
        (tmp_path / name).symlink_to(f"cache/{first.name}")
        assert cli.greedy(tmp_path / name, *RUN)["tokens"] == expected
    (cache / "set-00003-of-00003.gguf").unlink()
    message = cli.refusal("run", "-m", tmp_path / "model.gguf", *RUN)
    assert "cache/set-00003-of-00003.gguf is missing" in message


def test_ollamas_name_for_gemmas_tokenizer_gives_the_same_ids(cli, written_model, tmp_path):
    plain = written_model("gemma4")["gguf"]
    keys = {"tokenizer.ggml.model": "llama", "tokenizer.ggml.pre": "gemma4"}
    # Ranked merges never make this token, and scores would.
    tokens = gguf.GGUFReader(plain).fields["tokenizer.ggml.tokens"].contents()
    keys |= {"tokenizer.ggml.tokens": ["▁▁▁▁" if "unused261" in each else each for each in tokens]}
    other = rewrite_gguf(plain, tmp_path / "other.gguf", keys)
    ids = [cli("tokenize", "-m", each, "-p", "a    b").stdout for each in (plain, other)]
    assert ids == ["97 260 260 98\n"] * 2
