"""Files that llama.cpp itself quantized and split, too large to keep, against llama.cpp itself."""

import os

import numpy as np
import pytest
from support import tiny
from support.shape_file import write_shape

from . import make_vectors, mixes, real_text, vectors, written
from .oracles import llama_cpp
from .test_mtp_files import copy_some
from .test_qwen4 import with_table_apart

pytestmark = pytest.mark.skipif(
    "LLAMA_CPP_BIN" not in os.environ, reason="LLAMA_CPP_BIN does not name a build of llama.cpp"
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return dict(make_vectors.quantize_published(tmp_path_factory.mktemp("quantized")))


@pytest.mark.parametrize("mix", mixes.PUBLISHED)
def test_a_quantized_and_split_file_agrees(build, plugin, files, tmp_path, mix):
    twin = llama_cpp.float_twin(files[mix], tmp_path / "twin.gguf")
    llama_cpp.run("llama-gguf-split", "--split-max-tensors", 20, files[mix], tmp_path / "part")
    first = min(tmp_path.glob("part-*"))
    for oracle, path in (("llama.cpp", files[mix]), ("float twin", twin)):
        entries = make_vectors.record_gguf(path, vectors.MIX_LENGTHS)
        error = np.median(
            vectors.errors(vectors.run_prompts(build, first, plugin, entries), entries)
        )
        print(f"{oracle} {error:.4f}")
        assert error <= vectors.QUANTIZED_TOLERANCE, oracle
    twin.unlink()


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_the_real_models_perplexity_agrees(build, tuned_plugin, real_model, tmp_path, mix):
    source = real_text.write_model(tiny.read_checkpoint(real_model), "F16", tmp_path)
    path = tmp_path / "mix.gguf"
    llama_cpp.run("llama-quantize", source, path, mix, 1)
    source.unlink()
    flags = real_text.text_flags("long", tmp_path)
    # On the file itself, llama.cpp's own rounding would add more than the tolerance.
    twin = llama_cpp.float_twin(path, tmp_path / "twin.gguf")
    expected = llama_cpp.perplexity(twin, *flags)
    twin.unlink()
    got = real_text.perplexity(build, tuned_plugin, path, *flags)
    path.unlink()
    print(f"{got:.4f}, and llama.cpp {expected:.4f}")
    assert got == pytest.approx(expected, rel=real_text.ROUNDING_COST)


def test_flash_next_agrees_once_its_file_has_the_indexers_blocks(written_model, tmp_path):
    """Sparkplug is held to the same vectors of `transformers`, with either file."""
    converted = written_model("qwen4exp")["gguf"]
    mended, _ = with_table_apart(converted, tmp_path / "mended", ratios=[0, 0, 0, 4])
    entries = vectors.load("written")["qwen4exp"]

    def greatest_error(path):
        with llama_cpp.Model(path) as model:
            rows = [model.logits(vectors.prompt(each["length"])) for each in entries]
        pairs = zip(map(vectors.log_softmax, rows), entries, strict=True)
        return max(np.abs(row[each["ids"][0]] - each["logprobs"][0]).max() for row, each in pairs)

    assert greatest_error(mended) < vectors.FLOAT_TOLERANCE < greatest_error(converted)


def test_glms_own_mtp_graph_gives_the_recorded_drafts(written_model):
    """Those are from a block that the tests put together, and Sparkplug is held to them."""
    recorded = vectors.load("glm_drafts")
    ids = vectors.prompt(recorded["prompt"])
    path = written_model("glm5-next")["gguf"].with_name(written.WITH_MTP)
    with llama_cpp.Model(path, mtp=True) as model:
        for entry in recorded["entries"]:
            ids.append(entry["token"])
            rows = model.draft_logits(ids, 3)[: len(entry["drafts"])]
            assert [row.argmax() for row in rows] == entry["drafts"], entry["at"]


def test_glms_shape_agrees_with_heads_and_latents_of_the_published_width(build, plugin, tmp_path):
    path = write_shape("tiny-glm", tmp_path / "shape.gguf")
    # llama-quantize would leave the low-rank matrices as they are.
    twin = copy_some(path, tmp_path / "twin.gguf", lambda name: True, decodes=True)
    entries = make_vectors.record_gguf(twin, vectors.MIX_LENGTHS)
    error = np.median(vectors.errors(vectors.run_prompts(build, path, plugin, entries), entries))
    print(f"{error:.4f}")
    exact = plugin == vectors.REFERENCE
    assert error < (vectors.FLOAT_TOLERANCE if exact else vectors.QUANTIZED_TOLERANCE)
