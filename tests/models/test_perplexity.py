"""The real model's perplexity on quantized files, against llama.cpp's."""

import pytest
from support import tiny

from . import real_text, vectors

VECTORS = vectors.load("perplexity")


@pytest.fixture(scope="module")
def perplexity(build, tuned_plugin, real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("perplexity")
    if not real_text.SOURCE.exists():
        pytest.skip(f"there is no {real_text.SOURCE}")
    text, digest = real_text.write_text(folder)
    if digest != VECTORS["text"]:
        pytest.skip(f"{real_text.SOURCE} is not the edition that the vectors were made from")
    model = tiny.read_checkpoint(real_model)
    files = {kind: real_text.write_quantized(model, kind, folder) for kind in real_text.TYPES}
    known = {}

    def measure(kind, cache="f16"):
        if (kind, cache) not in known:
            known[kind, cache] = vectors.sparkplug(
                build,
                *("perplexity", "-m", files[kind], "--plugin", tuned_plugin, "-t", 2),
                *("-f", text, "-c", real_text.CONTEXT, "--kv", cache),
            )["perplexity"]
            print(kind, cache, known[kind, cache])
        return known[kind, cache]

    yield measure
    for path in files.values():
        path.unlink()


@pytest.mark.parametrize("kind", real_text.TYPES)
def test_perplexity_agrees_with_llama_cpp(perplexity, kind):
    assert perplexity(kind) == pytest.approx(VECTORS[kind], rel=0.003)


def test_an_int8_cache_costs_under_one_percent(perplexity):
    assert perplexity("Q8_0", "int8") != perplexity("Q8_0")
    assert perplexity("Q8_0", "int8") < 1.01 * perplexity("Q8_0")
