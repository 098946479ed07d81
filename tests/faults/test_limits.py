"""What is past a stated limit is refused for that, and not for lack of memory or time, by a program
that may take 96 MiB and five seconds of a CPU. The large files are sparse."""

import json
import os
import shutil
import struct
import subprocess

import pytest
from support import tiny

MIB = 1 << 20
RUN = ("run", "-t", 1, "-c", 64, "-n", 1)


@pytest.fixture
def capped(cli):
    def run(*arguments, status=1):
        words, _ = cli.line(arguments)
        command = ["prlimit", f"--data={96 * MIB}", "--cpu=5", *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        said = done.stderr.decode()
        assert (done.returncode == 0) == (status == 0) and done.returncode in (0, 1, 2), said
        assert "out of memory" not in said
        return said

    return run


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tiny.write_checkpoint(tiny.smallest("qwen3moe"), tmp_path_factory.mktemp("whole"))


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "model")


def sparse(path, size, start=b""):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def test_the_cap_leaves_room_for_a_sound_run(capped, whole):
    capped(*RUN, "-m", whole, "-p", "a", status=0)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("config.json", 16 * MIB),
        ("tokenizer.json", 256 * MIB),
        ("tokenizer_config.json", 256 * MIB),
        ("model.safetensors.index.json", 100 * MIB),
        ("chat_template.jinja", MIB),
    ],
)
def test_a_checkpoints_file(capped, folder, name, limit):
    if "index" in name:
        (folder / "model.safetensors").unlink()
    sparse(folder / name, limit + 1)
    assert f"{name} is larger than the limit of {limit} bytes" in capped(
        *RUN, "-m", folder, "-p", "a"
    )


@pytest.mark.parametrize(
    ("flag", "limit"), [("-f", 256 * MIB), ("--config", MIB), ("--chat-template-file", MIB)]
)
def test_a_file_that_a_flag_names(capped, whole, tmp_path, flag, limit):
    path, prompt = sparse(tmp_path / "large", limit + 1), () if flag == "-f" else ("-p", "a")
    assert f"limit of {limit} bytes" in capped(*RUN, "-m", whole, *prompt, flag, path)


def test_a_file_without_an_end(capped, whole):
    assert f"limit of {MIB} bytes" in capped(*RUN, "-m", whole, "-p", "a", "--config", "/dev/zero")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("num_hidden_layers", 513, "from 1 to 512"),
        ("hidden_size", 65537, "from 1 to 65536"),
        ("head_dim", 1026, "from 1 to 1024"),
        ("num_experts", 4097, "from 1 to 4096"),
        ("num_experts_per_tok", 65, "experts used is out of range"),
        ("max_position_embeddings", 1 << 40, "context length is out of range"),
    ],
)
def test_a_models_size(capped, folder, key, value, words):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {key: value}))
    assert words in capped(*RUN, "-m", folder, "-p", "a")


def test_a_safetensors_header(capped, folder):
    sparse(folder / "model.safetensors", 200 * MIB, struct.pack("<Q", 100 * MIB + 1))
    assert "100 MiB" in capped(*RUN, "-m", folder, "-p", "a")


def test_a_vocabulary(capped, folder):
    header = {"model.embed_tokens.weight": {"dtype": "F16", "shape": [2097153, 64]}}
    header["model.embed_tokens.weight"]["data_offsets"] = [0, 2097153 * 128]
    text = json.dumps(header).encode()
    sparse(folder / "model.safetensors", 300 * MIB, struct.pack("<Q", len(text)) + text)
    assert "2097152" in capped(*RUN, "-m", folder, "-p", "a").replace(",", "")


def test_a_token_id(capped, folder):
    content = json.loads((folder / "tokenizer.json").read_text())
    content["model"]["vocab"]["far"] = 4194304
    (folder / "tokenizer.json").write_text(json.dumps(content))
    assert "4194304" in capped(*RUN, "-m", folder, "-p", "a").replace(",", "")


ARRAY, STRING = struct.pack("<Q1sI", 1, b"k", 9), struct.pack("<Q1sI", 1, b"k", 8)


@pytest.mark.parametrize(
    ("tensors", "keys", "rest", "words"),
    [
        (0, 65537, b"", "65,536 keys"),
        (1048577, 0, b"", "1,048,576 tensors"),
        (0, 1, STRING + struct.pack("<Q", 256 * MIB), "256 MiB"),
        (0, 1, ARRAY + struct.pack("<IQ", 4, 64 * MIB), "256 MiB"),
        (0, 1, ARRAY + struct.pack("<IQ", 8, 32 * MIB), "256 MiB"),
    ],
)
def test_a_gguf_header(capped, tmp_path, tensors, keys, rest, words):
    start = b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest
    assert words in capped(*RUN, "-m", sparse(tmp_path / "m.gguf", 1 << 32, start), "-p", "a")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("-c", 16777217), "16777216"),
        (("--set", "model.parallel=257"), "256"),
        (("-t", 1025), "1024"),
        (("-p", "a" * 100000), "context"),
    ],
)
def test_a_flags_value(capped, whole, flags, words):
    assert words in capped(*RUN, "-m", whole, "-p", "a", *flags)


@pytest.mark.parametrize(
    ("source", "words"),
    [("{{ 'x' * 2 ** 30 }}", "32 MiB"), ("{{ range(10 ** 9) | list }}", "range")],
)
def test_what_a_template_makes(capped, folder, source, words):
    (folder / "chat_template.jinja").write_text(source)
    assert words in capped(*RUN, "-m", folder, "-p", "a")
