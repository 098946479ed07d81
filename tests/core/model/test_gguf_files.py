"""A GGUF file that is missing, cut, damaged or of another kind is refused, with its cause."""

import random
import shutil
import struct

import gguf
import pytest
from support import tiny

RUN = ("run", "-t", 1, "-c", 64, "--raw", "-p", "abc", "-n", 2, "--temp", 0)
SMALL = {"num_hidden_layers": 2}
QUERY = b"blk.1.attn_q.weight"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "whole.gguf"
    return tiny.write_gguf(tiny.build("qwen3", **SMALL), path, tiny.quantized("Q8_0"))


@pytest.fixture
def refuse(cli, tmp_path):
    def attempt(data):
        path = tmp_path / "model.gguf"
        path.write_bytes(data)
        message = cli.refusal(*RUN, "-m", path)
        assert str(path) in message
        return message

    return attempt


def patched(path, after, skip, layout, value):
    """The file, with one field changed that lies `skip` bytes after a name."""
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(after) + len(after) + skip, value)
    return data


def test_a_missing_model_is_named(cli, tmp_path):
    assert "absent.gguf: no such model" in cli.refusal(*RUN, "-m", tmp_path / "absent.gguf")
    assert "name the file and not its folder" in cli.refusal(*RUN, "-m", tmp_path)
    assert "not a regular file" in cli.refusal(*RUN, "-m", "/dev/null")


def test_a_file_cut_at_any_length_is_called_truncated(whole, refuse):
    data, head = whole.read_bytes(), gguf.GGUFReader(whole).data_offset
    lengths = [*range(1, 26), *range(26, head, 97), head, *range(head + 1, len(data), 70001)]
    for length in [*lengths, len(data) - 1]:
        message = refuse(data[:length])
        assert f"is truncated: it has {length} bytes" in message
        assert length < head or f"needs at least {len(data)}." in message


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "it is empty"),
        (b"<!DOCTYPE html><title>404</title>", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF" + struct.pack("<I", 1) + bytes(64), "version 1"),
        (b"GGUF" + struct.pack(">I", 3) + bytes(64), "little-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 40), "65,536 keys"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1 << 62), "limit of 256 MiB"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "none is stated"),
    ],
)
def test_what_is_no_model_is_called_what_it_is(refuse, data, words):
    assert words in refuse(data)


@pytest.mark.parametrize(
    ("after", "skip", "layout", "value", "words"),
    [
        (b"general.architecture", 12, "5s", b"mamba", '"mamba" is not supported'),
        (QUERY, 20, "<I", 35, "blk.1.attn_q.weight has the type TQ2_0, which is not supported"),
        (QUERY, 20, "<I", 137, "the type number 137"),
        (QUERY, 20, "<I", 0, "overlaps"),
        (QUERY, 24, "<Q", 0, "overlaps"),
        (QUERY, 24, "<Q", 1 << 63, "offset is impossible"),
        (QUERY, 0, "<I", 9, "more than four dimensions"),
        (QUERY, 4, "<Q", 100, "impossible shape"),
        (QUERY, 12, "<Q", 1 << 60, "impossible shape"),
        (QUERY, 12, "<Q", 128, "the model's sizes make it 1 x 256 x 128"),
        (QUERY, -8, "c", b"k", "stored twice"),
        (QUERY, -8, "c", b"z", "tensor blk.1.attn_q.weight is missing"),
        (b"block_count", 4, "<I", 1, "has no place in the qwen3 architecture"),
        (b"block_count", 4, "<I", 100000, "layer count is out of range"),
        (b"block_count", 0, "<I", 77, "no known type"),
        (b"head_count_kv", 4, "<I", 3, "no multiple"),
        (b"embedding_length", 4, "<I", 0, "width is missing"),
        (b"freq_base", 4, "<f", float("nan"), "RoPE parameters"),
        (b"rms_epsilon", 4, "<f", -1, "epsilon"),
    ],
)
def test_a_wrong_field_is_named(whole, refuse, after, skip, layout, value, words):
    assert words in refuse(patched(whole, after, skip, layout, value))


def test_an_unsupported_type_is_refused_before_any_weight_is_loaded(cli, whole, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(patched(whole, b"blk.1.ffn_down.weight", 20, "<I", 34))
    assert "holds weights" in cli(*RUN, "-m", whole, "-v").stderr
    assert "holds weights" not in cli(*RUN, "-m", path, "-v", status=1).stderr


def test_weights_that_are_not_numbers_stop_the_run(cli, whole, tmp_path):
    tensor = next(each for each in gguf.GGUFReader(whole).tensors if "output_norm" in each.name)
    data = bytearray(whole.read_bytes())
    struct.pack_into("<f", data, tensor.data_offset, float("nan"))
    (tmp_path / "model.gguf").write_bytes(data)
    assert "not numbers" in cli.refusal(*RUN, "-m", tmp_path / "model.gguf")


def test_no_damage_to_the_header_crashes(cli, whole, tmp_path):
    data, head = whole.read_bytes(), gguf.GGUFReader(whole).data_offset
    places = [*range(700), *range(head - 1800, head)]  # around the vocabulary, which is most of it
    chance, refused = random.Random(1), 0
    for _ in range(120):
        damaged = bytearray(data)
        damaged[chance.choice(places)] ^= 1 << chance.randrange(8)
        (tmp_path / "model.gguf").write_bytes(damaged)
        done = cli(*RUN, "-m", tmp_path / "model.gguf", status=None)
        assert done.returncode in (0, 1), done.stderr
        assert done.stderr.count("sparkplug: ") == done.returncode
        refused += done.returncode
    assert refused > 100


@pytest.fixture
def shards(tmp_path):
    model = tiny.build("qwen3", **SMALL)
    tiny.write_gguf(model, tmp_path / "set.gguf", tiny.quantized("Q8_0"), shards=3)
    return sorted(tmp_path.glob("set-*.gguf"))


def test_any_shard_loads_the_set(cli, whole, shards):
    runs = [cli.json(*RUN, "--logprobs", 3, "-m", each) for each in (whole, *shards)]
    assert [each["logprobs"] for each in runs] == [runs[0]["logprobs"]] * 4
    assert cli("tokenize", "-m", shards[2], "-p", "ab").stdout == "97 98\n"


@pytest.mark.parametrize("bad", range(3))
def test_a_cut_or_missing_shard_is_named(cli, shards, bad):
    shards[bad].write_bytes(shards[bad].read_bytes()[:-100])
    assert f"{shards[bad]} is truncated" in cli.refusal(*RUN, "-m", shards[bad - 1])
    shards[bad].unlink()
    assert f"{shards[bad]} is missing" in cli.refusal(*RUN, "-m", shards[bad - 1])


@pytest.mark.parametrize("changes", [{"num_hidden_layers": 3}, SMALL | {"intermediate_size": 256}])
def test_a_foreign_shard_is_named(cli, shards, tmp_path, changes):
    tiny.write_gguf(tiny.build("qwen3", **changes), tmp_path / "other.gguf", shards=3)
    shutil.copy(tmp_path / "other-00003-of-00003.gguf", shards[2])
    assert shards[2].name in cli.refusal(*RUN, "-m", shards[0])


def test_a_misplaced_or_renamed_shard_is_named(cli, shards, tmp_path):
    shutil.copy(shards[1], shards[2])
    assert f"{shards[2]} is not shard 3" in cli.refusal(*RUN, "-m", shards[0])
    renamed = shards[0].rename(tmp_path / "model.gguf")
    assert "end in -00001-of-00003.gguf" in cli.refusal(*RUN, "-m", renamed)
