"""Makes the files in recorded/. It needs torch, transformers and a build of llama.cpp:

cd tests && LLAMA_CPP_BIN=llama.cpp/build/bin python -m models.make_vectors [NAME...]
"""

import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from support import tiny

from . import drafting, mixes, real_text, vectors
from .oracles import llama_cpp

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def record_gguf(path, lengths):
    with llama_cpp.Model(path) as oracle:
        return vectors.record(oracle, lengths)


def disagreement(one, other):
    """Between two oracles' first rows, rank by rank."""
    pairs = zip(one, other, strict=True)
    return max(np.abs(np.subtract(a["logprobs"][0], b["logprobs"][0])).max() for a, b in pairs)


def make_architectures(folder):
    from .oracles import transformers_model

    result = {}
    for name in vectors.ARCHITECTURES:
        model = tiny.build(name)
        oracle = transformers_model.Model(tiny.write_checkpoint(model, folder / name))
        result[name] = {
            "transformers": vectors.record(oracle, vectors.LENGTHS),
            "llama.cpp": record_gguf(tiny.write_gguf(model, folder / "m.gguf"), vectors.LENGTHS),
        }
        # Their agreement shows that the two writers describe one model.
        gap = disagreement(*result[name].values())
        print(f"{name}: the oracles differ by {gap:.4f}")
        assert gap < vectors.FLOAT_TOLERANCE
    return result


def quantize_published(folder):
    """Yields each published mix with a file that llama-quantize made of it."""
    text = real_text.write_text("short", folder)
    for recipe in (mixes.DENSE, mixes.MIXTURE):
        source = tiny.write_gguf(mixes.build_model(recipe), folder / f"{recipe}.gguf")
        weights = folder / f"{recipe}.imatrix.gguf"
        llama_cpp.run(
            "llama-imatrix", "-m", source, "-f", text, "-o", weights, "--chunks", 4, "-t", 1
        )
        for mix in (mix for mix in mixes.PUBLISHED if mixes.PUBLISHED[mix] == recipe):
            path = folder / f"{mix}.gguf"
            llama_cpp.run("llama-quantize", "--imatrix", weights, source, path, mix, 1)
            yield mix, path


def make_mixes(folder):
    summaries = dict.fromkeys(mixes.OTHERS)
    for mix, path in quantize_published(folder):
        matrices = [each for each in gguf.GGUFReader(path).tensors if each.tensor_type != 0]
        summaries[mix] = mixes.summarize({each.name: each.tensor_type.name for each in matrices})
    result = {}
    for mix, summary in summaries.items():
        recipe, types = mixes.recipe_and_types(mix, summary)
        result[mix] = {"types": summary}
        for key, choice in (("llama.cpp", types), ("float twin", tiny.float_twin(types))):
            path = tiny.write_gguf(mixes.build_model(recipe), folder / "m.gguf", choice)
            result[mix][key] = record_gguf(path, vectors.MIX_LENGTHS)
        gap = disagreement(result[mix]["llama.cpp"], result[mix]["float twin"])
        print(f"{mix}: llama.cpp differs from its float twin by {gap:.4f}")
    return result


def make_perplexity(folder):
    from huggingface_hub import snapshot_download

    checkpoint = snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"])
    model = tiny.read_checkpoint(Path(checkpoint))
    result = {"text": real_text.digest(folder)}
    for kind, texts in (("F16", ["short"]), ("Q4_K_M", ["brief"])):
        twin = llama_cpp.float_twin(
            real_text.write_model(model, kind, folder), folder / "twin.gguf"
        )
        result[kind] = {
            text: llama_cpp.perplexity(twin, *real_text.text_flags(text, folder)) for text in texts
        }
    return result


def clear_choices(rows):
    """The likeliest id of each row, up to the first near tie."""
    choices = []
    for row in rows:
        second, first = np.sort(row)[-2:]
        if first - second < drafting.MARGIN:
            break
        choices.append(int(row.argmax()))
    return choices


def make_drafts(folder):
    result = {}
    for name in drafting.NAMES:
        model, ids = drafting.model_and_prompt(name)
        entries = result[name] = []
        with llama_cpp.Model(tiny.write_gguf(model, folder / "m.gguf"), mtp=True) as oracle:
            for at in range(drafting.TOKENS):
                row = oracle.logits(ids)
                token = int(row.argmax())
                drafts = clear_choices(oracle.draft_logits(ids, drafting.DRAFTS))
                entries.append(
                    {
                        "at": at,
                        "token": token,
                        "clear": bool(clear_choices([row])),
                        "drafts": drafts,
                    }
                )
                ids.append(token)
    return result


MAKERS = {
    "architectures": make_architectures,
    "mixes": make_mixes,
    "perplexity": make_perplexity,
    "drafts": make_drafts,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MAKERS:
        with tempfile.TemporaryDirectory() as scratch:
            vectors.save(name, MAKERS[name](Path(scratch)))
