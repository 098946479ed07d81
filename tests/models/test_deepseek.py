"""What is particular to DeepSeek-V4. test_written.py holds its files to `transformers`."""

import json
import shutil
import struct

import pytest

from . import drafting, vectors, written

RECORDED = vectors.load("deepseek_drafts")


@pytest.fixture
def published(written_model):
    return written_model("deepseek-v4-mxfp4")


def changed(folder, tmp_path, **changes):
    folder = shutil.copytree(folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize("kind", ["checkpoint", "gguf"])
def test_drafts_equal_the_oracles(build, published, kind):
    block = ["--draft-model", published["gguf"].parent / written.ONLY_MTP] if kind == "gguf" else []
    entries, ids = RECORDED["entries"], vectors.prompt(RECORDED["prompt"])
    flags = ["--draft", drafting.DRAFTS, *block]
    run = vectors.generate(build, published[kind], vectors.REFERENCE, ids, len(entries), *flags)
    drafting.assert_as_recorded(run, entries)


def test_drafts_streams_and_the_prefix_cache_pass_verify(cli, tuned_plugin, published):
    flags = ("-m", published["checkpoint"], "--plugin", tuned_plugin, "-t", 1, "--draft", 3)
    assert "declines" not in cli("verify", *flags).stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"compress_ratios": [0, 2, 128]}, "another ratio than 4 or 128"),
        ({"compress_ratios": [0, 4]}, "missing for some layers"),
        ({"o_groups": 3}, "do not divide into its output groups"),
        ({"num_hash_layers": 2}, "layers.1.ffn.gate.tid2eid is missing"),
    ],
)
def test_a_wrong_configuration_is_named(cli, published, tmp_path, changes, words):
    assert words in cli.refusal("plan", "-m", changed(published["checkpoint"], tmp_path, **changes))


@pytest.mark.unsanitized("the emulator switches stacks")
def test_cuda_agrees_past_the_indexers_budget(build, written_model, tmp_path):
    """Its matmuls' F16 leaves errors of 0.006 here. One block more for the indexer is far off."""
    entries = [each for each in vectors.load("written")["deepseek-v4"] if each["length"] == 66]
    gpu = build / "tests/plugins/cuda/cuda-emulated.so"
    folder = written_model("deepseek-v4")["checkpoint"]
    runs = vectors.run_prompts(build, folder, gpu, entries)
    errors = vectors.errors(runs, entries)
    assert runs[0]["devices"] == ["cuda-emulated"] and len(errors) == 2
    runs = vectors.run_prompts(build, changed(folder, tmp_path, index_topk=9), gpu, entries)
    assert errors.max() < 0.01 < vectors.errors(runs, entries).max() / 4


def test_an_int8_cache_is_refused(cli, published):
    refusal = cli.refusal("plan", "-m", published["gguf"], "--kv", "int8", status=2)
    assert "Leave out --kv int8" in refusal


def test_a_table_that_names_no_expert_is_refused(cli, published, tmp_path):
    path = changed(published["checkpoint"], tmp_path) / "model.safetensors"
    data = bytearray(path.read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    _, end = json.loads(data[8 : 8 + length])["layers.0.ffn.gate.tid2eid"]["data_offsets"]
    struct.pack_into("<q", data, length + end, 4)
    path.write_bytes(data)
    refusal = cli.refusal("run", "-m", path.parent, "--raw", "-p", "Hi")
    assert "tid2eid has an entry that is not from 0 to 3" in refusal
