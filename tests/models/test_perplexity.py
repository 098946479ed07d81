"""The real model's perplexity, against llama.cpp's on each file's float twin."""

from functools import cache

import pytest
from support import tiny

from . import real_text, vectors

VECTORS = vectors.load("perplexity")


@pytest.fixture(scope="module")
def perplexity(build, real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("perplexity")
    if not (real_text.LICENCES / "GPL-3").exists() or real_text.digest(folder) != VECTORS["text"]:
        pytest.skip(f"{real_text.LICENCES} lacks the text that the vectors were made from")
    model = tiny.read_checkpoint(real_model)
    files = {kind: real_text.write_model(model, kind, folder) for kind in ("F16", "Q4_0")}

    @cache
    def measure(plugin, kind, text, *flags):
        flags = (*real_text.text_flags(text, folder), *flags)
        value = real_text.perplexity(build, plugin, files[kind], *flags)
        print(f"{value:.4f}, and llama.cpp {VECTORS[kind][text]}")
        return value

    yield measure
    for path in files.values():
        path.unlink()


def test_a_quantized_file_agrees_on_the_reference(perplexity):
    got = perplexity(vectors.REFERENCE, "Q4_0", "brief")
    assert got == pytest.approx(VECTORS["Q4_0"]["brief"], rel=real_text.TOLERANCE)


def test_a_float_file_agrees_on_the_tuned_plugin(perplexity, tuned_plugin):
    got = perplexity(tuned_plugin, "F16", "short")
    assert got == pytest.approx(VECTORS["F16"]["short"], rel=real_text.TOLERANCE)


def test_real_outliers_do_not_break_the_integer_kernels(perplexity, tuned_plugin):
    """Only a guard, at twice this text's noise. test_with_llama_cpp.py holds the tolerance."""
    got = perplexity(tuned_plugin, "Q4_0", "short")
    assert got == pytest.approx(VECTORS["Q4_0"]["short"], rel=0.02)


def test_an_int8_cache_costs_under_one_percent(perplexity, tuned_plugin):
    plain = perplexity(tuned_plugin, "F16", "short")
    assert plain != perplexity(tuned_plugin, "F16", "short", "--kv", "int8") < 1.01 * plain
