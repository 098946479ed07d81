"""What Qwen3.8-Flash-Next alone has: an n-gram table that stays on disk, and sparse attention."""

import json
import shutil
import subprocess
from contextlib import closing
from subprocess import PIPE

import gguf
import numpy as np
import pytest
import safetensors.numpy
from server_client import Worker
from support.tiny.blocks import E4M3, Type

from . import quantized, vectors
from .test_written import PROMPT, REPLY, measure

TABLE = "per_layer_token_embd.weight"
EMBEDDING = "model.layers.1.ple.ple_embedding"


def changed_checkpoint(saved, folder, change=lambda tensors: None, **keys):
    shutil.copytree(saved, folder)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    change(tensors)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | keys))
    return folder


def with_table_apart(saved, folder, change=lambda table: table, kind=None, ratios=None, scale=None):
    """Two shards, as the published files are. The second has only the table."""
    reader = gguf.GGUFReader(saved)
    tensors = {each.name: each.data for each in reader.tensors}
    table = change(tensors.pop(TABLE))
    if scale:
        tensors[TABLE.replace("weight", "scale")] = np.float32([scale])
    folder.mkdir()
    writer = gguf.GGUFWriter(folder / "m.gguf", "qwen4exp", split_max_tensors=len(tensors))
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            value = ratios if ratios and key.endswith("compress_ratios") else field.contents()
            writer.add_key_value(key, value, *field.types[:2])
    for name, data in tensors.items():
        writer.add_tensor(name, data)
    if table is not None:
        encodes = kind and table.dtype != np.uint8
        writer.add_tensor(TABLE, gguf.quantize(table, kind) if encodes else table, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.iterdir())


def logprobs(cli, path, *flags):
    return cli.greedy(path, *PROMPT, *REPLY, *flags)["logprobs"]


@pytest.fixture
def saved(written_model):
    return written_model("qwen4exp")["gguf"]


def test_without_the_ngrams_it_fails(build, tuned_plugin, written_model, tmp_path):
    def clear(tensors):
        tensors |= {name: 0 * data for name, data in tensors.items() if ".shard_" in name}

    folder = changed_checkpoint(written_model("qwen4moe")["checkpoint"], tmp_path / "m", clear)
    assert measure(build, tuned_plugin, folder, "qwen4moe").max() > vectors.FLOAT_TOLERANCE


def test_the_published_spellings_are_the_same_model(cli, written_model, saved, tmp_path):
    checkpoint = written_model("qwen4moe")["checkpoint"]
    types = ["full_attention", "linear_attention"] * 2
    folder = changed_checkpoint(checkpoint, tmp_path / "checkpoint", layer_types=types)
    assert logprobs(cli, folder) == logprobs(cli, checkpoint)
    first, _ = with_table_apart(saved, tmp_path / "four", ratios=[0, 0, 0, 4])
    assert logprobs(cli, first) == logprobs(cli, saved)
    first, _ = with_table_apart(saved, tmp_path / "two", ratios=[0, 0, 0, 2])
    assert logprobs(cli, first) != logprobs(cli, saved)


def test_a_quantized_table_gives_what_its_values_do(cli, saved, tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks, _ = with_table_apart(saved, tmp_path / "quantized", kind=kind)
    rounded, _ = with_table_apart(
        saved, tmp_path / "rounded", lambda table: gguf.dequantize(gguf.quantize(table, kind), kind)
    )
    assert logprobs(cli, blocks) == logprobs(cli, rounded)


def fp8_codes(table):
    return np.uint8(np.searchsorted(E4M3[:126], np.abs(table) * 1000) + 128 * (table < 0))


def test_so_does_a_table_in_fp8(cli, written_model, saved, tmp_path):
    scale = np.float32(0.001)
    codes, _ = with_table_apart(saved, tmp_path / "codes", fp8_codes, Type.F8_E4M3, scale=scale)
    values, _ = with_table_apart(saved, tmp_path / "values", lambda t: E4M3[fp8_codes(t)] * scale)
    assert logprobs(cli, codes) == logprobs(cli, values)

    def round_shards(tensors):
        tensors |= {n: E4M3[fp8_codes(t)] * scale for n, t in tensors.items() if ".shard_" in n}

    checkpoint = written_model("qwen4moe")["checkpoint"]
    folder = changed_checkpoint(checkpoint, tmp_path / "checkpoint", round_shards)
    expected = logprobs(cli, folder)
    tensors = quantized.read_tensors(checkpoint / "model.safetensors")
    for name, (_, shape, data) in tensors.items():
        if ".shard_" in name:
            tensors[name] = "F8_E4M3", shape, fp8_codes(np.frombuffer(data, "<f4")).tobytes()
    quantized.write_tensors(folder / "model.safetensors", tensors)
    name = f"{EMBEDDING}.ngram_embedding.weight_scale"
    assert f"{name}, of the n-gram table, is missing" in cli.refusal("plan", "-m", folder)
    tensors[name] = "F32", [1], scale.tobytes()
    quantized.write_tensors(folder / "model.safetensors", tensors)
    assert logprobs(cli, folder) == expected


def test_the_table_takes_no_memory(cli, saved, tmp_path):
    large, _ = with_table_apart(saved, tmp_path / "m", lambda table: np.tile(table, (300, 1)))
    plans = [cli.json("plan", "-m", path, "-c", 512)["devices"][0] for path in (saved, large)]
    parts = ["bytes", "weight_bytes"]
    assert [plans[0][part] for part in parts] == [plans[1][part] for part in parts]


def test_a_missing_or_cut_table_is_named(cli, written_model, saved, tmp_path):
    def refusal(path):
        return cli.refusal("plan", "-m", path)

    first, second = with_table_apart(saved, tmp_path / "apart")
    second.write_bytes(second.read_bytes()[:-1000])
    assert f"{second.name} is truncated" in refusal(first)
    second.unlink()
    assert f"{second.name} is missing" in refusal(first)
    (alone,) = with_table_apart(saved, tmp_path / "none", lambda table: None)
    assert "per_layer_token_embd, of the n-gram table, is missing" in refusal(alone)
    first, second = with_table_apart(saved, tmp_path / "short", lambda table: table[:111])
    assert f"the n-gram table, in {second.name}, has 111 rows" in refusal(first)
    for number, name in enumerate(["ngram_embedding.shard_2", "layer_multipliers"]):
        key = f"{EMBEDDING}.{name}" + ".weight" * ("shard" in name)
        folder = changed_checkpoint(
            written_model("qwen4moe")["checkpoint"],
            tmp_path / str(number),
            lambda tensors, key=key: tensors.pop(key),
        )
        assert f"{EMBEDDING}.{name}, of the n-gram table, is missing" in refusal(folder)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"ple_layer_ids": [2, 4]}, "n-gram embeddings in several layers"),
        ({"ple_layer_ids": [0]}, "n-gram embedding is in no layer"),
        ({"indexer_compress_ratio": 3}, "blocks are not 2, 4"),
        ({"indexer_kv_heads": 2}, "several key heads"),
        ({"output_gate_type": "tanh"}, "output_gate_type"),
    ],
)
def test_what_is_not_supported_is_named(cli, written_model, tmp_path, keys, said):
    folder = changed_checkpoint(written_model("qwen4moe")["checkpoint"], tmp_path / "m", **keys)
    assert said in cli.refusal("plan", "-m", folder)


def test_as_its_own_draft_model_it_is_always_right(cli, written_model):
    """So the drafter's n-grams and blocks reach back over its own drafts."""
    model = written_model("qwen4moe")["checkpoint"]
    drafted = cli.greedy(model, *PROMPT, "-n", 40, "--draft-model", model, "--draft", 4)
    assert drafted["tokens"] == cli.greedy(model, *PROMPT, "-n", 40)["tokens"]
    assert drafted["accepted"] == drafted["drafted"] > 20


def test_a_worker_needs_no_table(cli, saved):
    alone = cli.greedy(saved, *PROMPT, *REPLY, "--plugin", vectors.REFERENCE)
    with closing(Worker(cli.program, ["--plugin", vectors.REFERENCE, "-t", 1])) as far:
        flags = ["--plugin", vectors.REFERENCE, "-t", 1, "--rpc", far.address, "--split"]
        layers = cli.greedy(saved, *PROMPT, *REPLY, *flags, "layer")
        tensors = cli.greedy(saved, *PROMPT, *REPLY, *flags, "tensor")
    assert len(layers["devices"]) == len(tensors["devices"]) == 2
    assert layers["logprobs"] == alone["logprobs"]
    errors = np.array(tensors["logprobs"])[..., 1] - np.array(alone["logprobs"])[..., 1]
    assert np.abs(errors).max() < vectors.FLOAT_TOLERANCE


def test_a_table_that_is_cut_while_it_runs_is_named(cli, saved, tmp_path):
    first, second = with_table_apart(saved, tmp_path / "m")
    flags = ["run", "-m", first, "--raw", "-p", "Hi", "-t", 1, "-c", 65536, "--ignore-eos"]
    words, environment = cli.line([*flags, "-n", 65000], None)
    with subprocess.Popen(words, stdout=PIPE, stderr=PIPE, env=environment) as running:
        assert running.stdout.read(1)
        second.write_bytes(b"")
        said = running.communicate()[1].decode()
    assert running.returncode != 0
    assert f"{second} was cut short or rewritten while the n-gram table" in said


def test_drafts_streams_and_the_prefix_cache_pass_verify(cli, tuned_plugin, saved):
    done = cli("verify", "-m", saved, "--plugin", tuned_plugin, "-t", 1, "--kv", "int8")
    assert "declines" not in done.stderr
