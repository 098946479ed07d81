"""The MTP block is right, not only harmless: its drafts are llama.cpp's, and they get accepted."""

import pytest
from support import tiny

from . import drafting, trained, vectors

VECTORS = vectors.load("drafts")
WRITERS = {"gguf": tiny.write_gguf, "checkpoint": tiny.write_checkpoint}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("name", drafting.NAMES)
def test_drafts_equal_llama_cpps(build, plugin, tmp_path, name, kind):
    model, ids = drafting.model_and_prompt(name)
    path = WRITERS[kind](model, tmp_path / f"model.{kind}")
    entries = VECTORS[name]
    run = vectors.generate(build, path, plugin, ids, len(entries), "--draft", drafting.DRAFTS)
    differing = [each for each in entries if run["tokens"][each["at"]] != each["token"]]
    assert not (differing and differing[0]["clear"]), "only a near tie may lead it elsewhere"
    last = (differing[0] if differing else entries[-1])["at"]
    compared = 0
    for drafted in (each for each in run["drafts"] if each["at"] <= last):
        expected = entries[drafted["at"]]["drafts"][: len(drafted["tokens"])]
        assert drafted["tokens"][: len(expected)] == expected, f"at token {drafted['at']}"
        compared += len(expected)
    print(f"{compared} drafts compared")
    assert compared >= 30


@pytest.mark.parametrize("types", ["F32", "Q8_0"])
def test_the_trained_model_accepts_most_drafts(build, plugin, tmp_path, types):
    model, ids = drafting.model_and_prompt("trained")
    path = tiny.write_gguf(model, tmp_path / "model.gguf", tiny.quantized(types))
    run = vectors.generate(build, path, plugin, ids, 256, "--draft", drafting.DRAFTS)
    print(f"{run['accepted']} of {run['drafted']} accepted")
    assert run["text"] == trained.rhyme(2, 12)[:256]
    assert run["accepted"] > 0.75 * run["drafted"]
