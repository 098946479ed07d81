"""Before its weights are fetched, a model can be planned, or refused by name."""

import json
import os
import struct

import pytest
from models import towers
from stand_in_hub import REPOSITORY, Hub
from support import tiny

RUN = ("run", "-t", 1, "-c", 64, "--raw", "-p", "abc", "-n", 2, "--temp", 0)
NAME = f"hf:{REPOSITORY}"
MIB = 1 << 20


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("HF_", "HUGGINGFACE_", "TRANSF")):
            monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        yield server


@pytest.fixture(scope="module")
def model():
    return tiny.build("qwen3", num_hidden_layers=2)


@pytest.fixture(scope="module")
def gguf_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "m.gguf"
    return tiny.write_gguf(model, path, tiny.quantized("Q8_0"))


def offer(hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def fetched(hub):
    return {item.route.split("/")[-1] for item in hub.downloads()}


def with_long_header(data, length):
    """Puts a key of `length` bytes, a multiple of the alignment, before the others."""
    keys = struct.unpack_from("<Q", data, 16)[0]
    entry = struct.pack("<Q4sIQ", 4, b"note", 8, length - 24).ljust(length, b"x")
    return data[:16] + struct.pack("<Q", keys + 1) + entry + data[24:]


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", {"model_type": "mamba"}, '"mamba" is not supported'),
        ("config.json", {"quantization_config": {"quant_method": "exl9"}}, "quantization_config"),
        ("tokenizer.json", {"normalizer": {"type": "Nmt"}}, '"Nmt"'),
    ],
)
def test_a_checkpoint_is_refused_from_its_small_files(
    cli, hub, model, tmp_path, file, change, words
):
    offer(hub, tiny.write_checkpoint(model, tmp_path / "model", shards=2))
    hub.files[file] = json.dumps(json.loads(hub.files[file]) | change).encode()
    for _ in range(2):  # the second time, those files are in the cache
        assert words in cli.refusal(*RUN, "-m", NAME)
    assert not [name for name in fetched(hub) if name.endswith(".safetensors")]
    assert ("tokenizer.json" in fetched(hub)) == (file == "tokenizer.json")


@pytest.mark.parametrize(
    ("after", "skip", "value", "header", "words"),
    [
        (b"general.architecture", 12, b"mamba", 32, '"mamba" is not supported'),
        (b"general.architecture", 12, b"mamba", 5 * MIB, '"mamba" is not supported'),
        (b"tokenizer.ggml.pre", 12, b"qwen9", 32, '"qwen9" (tokenizer.ggml.pre)'),
        (b"blk.1.attn_q.weight", 20, b"\x89", 32, "blk.1.attn_q.weight has the type number 137"),
    ],
)
def test_a_gguf_is_refused_from_its_header(
    cli, hub, gguf_file, tmp_path, after, skip, value, header, words
):
    data = bytearray(gguf_file.read_bytes())
    start = data.index(after) + len(after) + skip
    data[start : start + len(value)] = value
    hub.files = {"m.gguf": with_long_header(bytes(data), header) + bytes(12 * MIB)}
    message = cli.refusal(*RUN, "-m", NAME)
    assert words in message and f"{REPOSITORY}/m.gguf" in message
    assert max(item.end for item in hub.downloads()) <= header + 4 * MIB
    assert not list(tmp_path.glob("home/hub/*/blobs/*"))


def test_a_server_that_ignores_ranges_is_hung_up_on(cli, hub, gguf_file):
    data = gguf_file.read_bytes().replace(b"qwen3", b"mamba") + bytes(64 * MIB)
    sent_whole = []
    hub.files = {"m.gguf": data}
    hub.faults = [lambda request: sent_whole.append(request.send(200, data))]
    assert '"mamba" is not supported' in cli.refusal(*RUN, "-m", NAME)
    assert not sent_whole


def test_later_shards_wait_for_the_first_one_s_header(cli, hub, model, tmp_path):
    (tmp_path / "set").mkdir()
    first = tiny.write_gguf(model, tmp_path / "set/m.gguf", shards=2)
    first.write_bytes(first.read_bytes().replace(b"qwen3", b"mamba"))
    offer(hub, first.parent)
    assert '"mamba" is not supported' in cli.refusal(*RUN, "-m", NAME)
    assert fetched(hub) == {first.name}


def test_a_vetted_gguf_runs_and_no_byte_comes_twice(cli, hub, gguf_file):
    hub.files = {"m.gguf": with_long_header(gguf_file.read_bytes(), 5 * MIB) + bytes(5 * MIB)}
    assert cli(*RUN, "-m", NAME).stdout == cli(*RUN, "-m", gguf_file).stdout
    assert sum(item.end - item.start for item in hub.downloads()) == len(hub.files["m.gguf"])


def test_a_vetted_checkpoint_runs(cli, hub, model, tmp_path):
    folder = tiny.write_checkpoint(model, tmp_path / "model", shards=2)
    offer(hub, folder)
    assert cli(*RUN, "-m", NAME).stdout == cli(*RUN, "-m", folder).stdout


@pytest.mark.parametrize("kind", ["gguf", "checkpoint", "quantized", "ngrams"])
def test_plan_needs_only_the_headers(
    cli, hub, model, written_model, quantized_models, tmp_path, monkeypatch, kind
):
    folder = tmp_path / "set"
    folder.mkdir()
    path = {
        "gguf": lambda: tiny.write_gguf(model, folder / "m.gguf", shards=2),
        "checkpoint": lambda: tiny.write_checkpoint(model, folder, shards=3),
        "quantized": lambda: quantized_models / "modelopt-nvfp4",
        "ngrams": lambda: written_model("qwen4moe")["checkpoint"],
    }[kind]()
    offer(hub, path if path.is_dir() else folder)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    plan = ("plan", "--as-host", "gb10", "-m")
    done = cli(*plan, NAME)
    assert done.stdout == cli(*plan, path).stdout.replace(str(path), NAME)
    assert "Only the headers" in done.stderr
    assert max(item.end for item in hub.downloads()) <= 64 << 10
    assert not list((tmp_path / "temporary").iterdir())
    assert "not in the cache" in cli.refusal(*plan, NAME, "--offline")
    cli(*RUN, "-m", NAME)
    hub.requests.clear()
    assert "Only the headers" not in cli(*plan, NAME).stderr and not hub.downloads()


def test_plan_fetches_a_long_header_whole_and_leaves_nothing_if_it_fails(
    cli, hub, gguf_file, tmp_path, monkeypatch
):
    hub.files = {"m.gguf": with_long_header(gguf_file.read_bytes(), 5 * MIB) + bytes(12 * MIB)}
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    plan = ("plan", "--as-host", "gb10", "-m")
    assert cli.json(*plan, NAME) == cli.json(*plan, gguf_file)
    assert max(item.end for item in hub.downloads()) < 9 * MIB
    hub.faults = [lambda request: request.send(403, b"no", {"X-Error-Code": "GatedRepo"})]
    assert "accept its terms" in cli.refusal(*plan, NAME)
    assert not list((tmp_path / "temporary").iterdir())


def test_a_gguf_model_brings_its_tower_only_for_pictures(hub, cli, tmp_path):
    folder = towers.unpack(tmp_path) / "qwen35"
    hub.files = {
        "model-Q8_0.gguf": (folder / "model.gguf").read_bytes(),
        "mmproj-BF16.gguf": b"",
        "mmproj-model-f16.gguf": (folder / "mmproj.gguf").read_bytes(),
    }
    text = cli.json(*RUN, "-m", NAME)
    assert fetched(hub) == {"model-Q8_0.gguf"}
    ask = ("run", "-m", NAME, "-n", 1, "-p", "a", "--image", towers.write_picture(tmp_path, 9, 9))
    assert "not in the cache" in cli.refusal(*ask, "--offline")
    for flags in ((), ("--offline",)):
        assert len(cli.json(*ask, *flags)["prompt_tokens"]) > len(text["prompt_tokens"]) + 64
    assert fetched(hub) == {"model-Q8_0.gguf", "mmproj-model-f16.gguf"}
