"""The MTP blocks of Qwen3.8-Flash-Next and Nemotron, and those in a file of their own."""

import gguf
import pytest
from support import tiny

from . import drafting, trained, vectors, written

RECORDED = {"qwen4exp": "stream_drafts", "nemotron-h-moe": "nemotron_drafts"}


@pytest.fixture
def folder(written_model):
    return written_model("qwen4exp")["gguf"].parent


def copy_some(source, target, keeps, decodes=False):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in filter(lambda each: keeps(each.name), reader.tensors):
        if decodes:
            writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
        else:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


@pytest.mark.parametrize("place", ["checkpoint", written.WITH_MTP, written.ONLY_MTP])
@pytest.mark.parametrize("name", RECORDED)
def test_drafts_equal_transformers(build, tuned_plugin, written_model, name, place):
    folder, recorded = written_model(name)["gguf"].parent, vectors.load(RECORDED[name])
    apart = place == written.ONLY_MTP
    model = folder / (written.PATHS["gguf"] if apart else place)
    flags = ["--draft", drafting.DRAFTS, *(["--draft-model", folder / place] if apart else [])]
    entries, ids = recorded["entries"], vectors.prompt(recorded["prompt"])
    run = vectors.generate(build, model, tuned_plugin, ids, len(entries), *flags)
    drafting.assert_as_recorded(run, entries)


def test_qwen35s_block_drafts_the_same_from_its_own_file(build, tuned_plugin, tmp_path):
    model, ids = drafting.model_and_prompt("trained")
    whole = tiny.write_gguf(model, tmp_path / "whole.gguf")
    names = [each.name for each in gguf.GGUFReader(whole).tensors]
    block = next(name for name in names if "nextn" in name).split("nextn")[0]
    rest = copy_some(whole, tmp_path / "rest.gguf", lambda name: not name.startswith(block))
    mtp = copy_some(whole, tmp_path / "mtp.gguf", lambda name: name.startswith((block, "token")))
    runs = [
        vectors.generate(build, path, tuned_plugin, ids, 64, "--draft", drafting.DRAFTS, *flags)
        for path, *flags in [(whole,), (rest, "--draft-model", mtp)]
    ]
    assert runs[1]["text"] == trained.rhyme(2, 12)[:64]
    assert runs[1]["drafts"] == runs[0]["drafts"]
    assert runs[1]["accepted"] > 0.75 * runs[1]["drafted"]


def test_a_wrong_missing_or_cut_file_is_named(cli, written_model, folder, tmp_path):
    model, mtp = folder / written.PATHS["gguf"], folder / written.ONLY_MTP

    def refusal(target, block):
        return cli.refusal("plan", "-m", target, "--draft-model", block)

    cut = tmp_path / "mtp-cut.gguf"
    assert f"{cut}: no such model" in refusal(model, cut)
    cut.write_bytes(mtp.read_bytes()[:-1000])
    assert f"{cut} is truncated" in refusal(model, cut)
    copy_some(mtp, cut, lambda name: "hc_head_up" not in name)
    assert f"{cut}: tensor blk.4.nextn.hc_head_up.weight is missing" in refusal(model, cut)
    assert "not the MTP block of a qwen35 model" in refusal(written_model("qwen35")["gguf"], mtp)
    assert "cannot draft for a checkpoint" in refusal(folder / "checkpoint", mtp)
    assert "has only an MTP block" in cli.refusal("plan", "-m", mtp)
