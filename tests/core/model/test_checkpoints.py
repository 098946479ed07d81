"""A checkpoint folder that is incomplete, damaged or unsupported is refused, with its cause."""

import json
import random
import shutil
import struct
import subprocess

import numpy as np
import pytest
from support import tiny
from support.tiny.blocks import Type

RUN = ("run", "-t", 1, "-c", 64, "--raw", "-p", "abc", "-n", 2, "--temp", 0)
MODEL = tiny.build("qwen3", num_hidden_layers=2)
QUERY = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def folder(tmp_path):
    return tiny.write_checkpoint(MODEL, tmp_path / "model", "BF16")


@pytest.fixture
def shards(tmp_path):
    return sorted(tiny.write_checkpoint(MODEL, tmp_path / "set", "BF16", 3).glob("*.safetensors"))


def logprobs(cli, model, *flags):
    return cli.json(*RUN, "--logprobs", 5, "-m", model, *flags)["logprobs"]


def test_the_folder_or_any_file_in_it_names_the_model(cli, folder, shards):
    expected = logprobs(cli, folder)
    for name in (f"{folder}/", folder / "config.json", shards[0].parent, shards[1]):
        assert logprobs(cli, name) == expected


def test_other_weights_in_the_folder_are_not_taken_for_the_model(cli, folder):
    other = shutil.copy(folder / "model.safetensors", folder / "tuned.safetensors")
    assert "tuned.safetensors is no part of its folder's model" in cli.refusal(*RUN, "-m", other)


def test_a_config_saved_on_windows_gives_the_same_model(cli, folder):
    expected, text = logprobs(cli, folder), (folder / "config.json").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        (folder / "config.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert logprobs(cli, folder) == expected


def test_quantizing_while_loading_equals_a_quantized_file(cli, tmp_path):
    folder = tiny.write_checkpoint(MODEL, tmp_path / "floats")
    file = tiny.write_gguf(MODEL, tmp_path / "model.gguf", tiny.quantized("Q8_0"))
    assert logprobs(cli, folder, "--quant", "q8_0") == logprobs(cli, file) != logprobs(cli, folder)
    assert "runs as stored" in cli(*RUN, "-m", file, "--quant", "q8_0").stderr


@pytest.mark.parametrize("tied", [False, True])
def test_q4_k_m_gives_each_matrix_its_type_and_plan_says_what_that_gains(
    build, cli, tmp_path, tied
):
    """The MLP's width is no multiple of 256, and the second of two layers is among the last."""
    sizes = {"hidden_size": 256, "intermediate_size": 288, "tie_word_embeddings": tied}
    model = tiny.build("qwen3", num_hidden_layers=2, **sizes)
    others = {"blk.0.ffn_down": "Q5_0", "blk.1.ffn_down": "Q8_0", "blk.1.attn_v": "Q6_K"}
    others["token_embd" if tied else "output"] = "Q6_K"

    def encode(name, values):
        kind = others.get(name.removesuffix(".weight"), "Q4_K")
        command = [build / "tests/bin/codec", "encode", kind]
        blocks = subprocess.check_output(command, input=values.tobytes())
        return Type[kind], np.frombuffer(blocks, np.uint8).reshape(len(values), -1), None

    file = tiny.write_gguf(model, tmp_path / "model.gguf", encode)
    expected = logprobs(cli, file)
    folder = tiny.write_checkpoint(model, tmp_path / "floats")
    for floats in (folder, tiny.write_gguf(model, tmp_path / "floats.gguf")):
        assert logprobs(cli, floats, "--quant", "q4_k_m") == expected
    before, after = (cli.json("plan", "-m", each, "--as-host", "gb10") for each in (folder, file))
    saved = before["devices"][0]["weight_bytes"] - after["devices"][0]["weight_bytes"]
    gain = {"quant": "q4_k_m", "saved_bytes": saved, "decode_tps": after["decode_tps"]}
    assert (before["quants"][1], after["quants"]) == (gain, [])


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_cut_or_missing_file_is_named(cli, folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    assert name in cli.refusal(*RUN, "-m", folder)
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    assert name in cli.refusal(*RUN, "-m", folder)
    (folder / name).unlink()
    assert name in cli.refusal(*RUN, "-m", folder)


def test_weights_cut_at_any_length_are_called_truncated(cli, folder):
    path = folder / "model.safetensors"
    data = path.read_bytes()
    for length in [*range(10), *range(10, 3000, 271), *range(3000, len(data), 99991), -1]:
        path.write_bytes(data[:length])
        assert f"{path} is truncated" in cli.refusal(*RUN, "-m", folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gemma3"}, '"gemma3" is not supported. Use a model of one of these: llama'),
        ({"quantization_config": {"quant_method": "exl3"}}, 'quant_method "exl3"'),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"rope_scaling": {"rope_type": "longrope"}}, '"longrope", which is not supported'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "RoPE parameters"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, "has no place"),
        ({"num_hidden_layers": "2"}, "layer count is missing"),
        ({"hidden_size": 1e30}, "width is out of range"),
        ({"intermediate_size": 256}, "the model's sizes make it"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(cli, folder, changes, words):
    (folder / "config.json").write_text(json.dumps(MODEL.config | changes))
    assert words in cli.refusal(*RUN, "-m", folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"dtype": "F8_E5M2"}, f"{QUERY} has the type F8_E5M2, which is not supported"),
        ({"dtype": "F32"}, f"{QUERY} is malformed"),
        ({"shape": [-256, -128]}, f"{QUERY} is malformed"),
        ({"data_offsets": [8, 0]}, f"{QUERY} is malformed"),
        ({"data_offsets": [0, 65536]}, "overlaps"),
    ],
)
def test_a_wrong_tensor_is_named(cli, folder, changes, words):
    path = folder / "model.safetensors"
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    header[QUERY] |= changes
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data[end:])
    assert words in cli.refusal(*RUN, "-m", folder)


def test_no_damage_to_the_header_crashes(cli, folder):
    path, chance = folder / "model.safetensors", random.Random(1)
    data = path.read_bytes()
    for _ in range(40):
        damaged = bytearray(data)
        damaged[chance.randrange(50, 2500)] ^= 1 << chance.randrange(7)
        path.write_bytes(damaged)
        assert str(folder) in cli.refusal(*RUN, "-m", folder)


def test_a_missing_shard_is_named(cli, shards):
    shards[1].unlink()
    assert f"{shards[1]} is missing" in cli.refusal(*RUN, "-m", shards[0].parent)


@pytest.mark.parametrize(
    "other",
    [tiny.build("qwen35"), tiny.build("qwen3", num_hidden_layers=2, hidden_size=64)],
    ids=["names", "sizes"],
)
def test_a_foreign_shard_is_named(cli, shards, tmp_path, other):
    shutil.copy(
        tiny.write_checkpoint(other, tmp_path / "other", "BF16", 3) / shards[2].name, shards[2]
    )
    assert shards[2].name in cli.refusal(*RUN, "-m", shards[0].parent)


@pytest.mark.parametrize("index", [{}, {"weight_map": {QUERY: "../model.safetensors"}}])
def test_a_damaged_index_is_named(cli, shards, index):
    (shards[0].parent / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "index.json is damaged" in cli.refusal(*RUN, "-m", shards[0].parent)


def test_a_link_to_a_checkpoints_file_loads_its_folder(cli, folder, tmp_path):
    (tmp_path / "link.safetensors").symlink_to(folder / "model.safetensors")
    assert logprobs(cli, tmp_path / "link.safetensors") == logprobs(cli, folder)


def test_folded_weights_are_refused(cli, folder):
    (folder / "hadamard_packing.json").write_text("{}")
    assert "hadamard_packing.json" in cli.refusal(*RUN, "-m", folder)
