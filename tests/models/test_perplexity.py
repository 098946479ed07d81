"""The real model's perplexity, against llama.cpp's on each file's float twin, and what the tuned
kernels' rounding adds to it."""

from functools import cache

import numpy as np
import pytest
from support import tiny

from . import real_text, vectors

VECTORS = vectors.load("perplexity")

# The tuned kernels' divergence, in nats, is the share that they add to perplexity on average. It
# gets half of what they may add. The rest is for chance, which on 10,000 tokens is about 0.03%.
MOST_DIVERGENCE = real_text.ROUNDING_COST / 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("perplexity")
    if not (real_text.LICENCES / "GPL-3").exists() or real_text.digest(folder) != VECTORS["text"]:
        pytest.skip(f"{real_text.LICENCES} lacks the text that the vectors were made from")
    return folder


@pytest.fixture(scope="module")
def files(real_model, folder):
    model = tiny.read_checkpoint(real_model)
    paths = {kind: real_text.write_model(model, kind, folder) for kind in ("F16", "Q4_K_M")}
    yield paths
    for path in paths.values():
        path.unlink()


@pytest.fixture(scope="module")
def perplexity(build, files, folder):
    @cache
    def measure(plugin, kind, text, *flags):
        flags = (*real_text.text_flags(text, folder), *flags)
        value = real_text.perplexity(build, plugin, files[kind], *flags)
        print(f"{value:.4f}, and llama.cpp {VECTORS[kind][text]}")
        return value

    return measure


def test_a_quantized_file_agrees_on_the_reference(perplexity):
    got = perplexity(vectors.REFERENCE, "Q4_K_M", "brief")
    assert got == pytest.approx(VECTORS["Q4_K_M"]["brief"], rel=real_text.TOLERANCE)


def test_a_float_file_agrees_on_the_tuned_plugin(perplexity, tuned_plugin):
    got = perplexity(tuned_plugin, "F16", "short")
    assert got == pytest.approx(VECTORS["F16"]["short"], rel=real_text.TOLERANCE)


def test_the_integer_kernels_cost_little_perplexity(build, files, folder, tuned_plugin):
    divergences = []
    for text in (real_text.write_text("brief", folder).read_text(), real_text.PROSE):
        expected, got = (
            real_text.log_probabilities(build, plugin, files["Q4_K_M"], text)
            for plugin in (vectors.REFERENCE, tuned_plugin)
        )
        divergences.append((np.exp(expected) * (expected - got)).sum(axis=1).mean())
    print("divergences:", *(f"{each:.6f}" for each in divergences))
    assert 0 < np.mean(divergences) < MOST_DIVERGENCE


def test_an_int8_cache_costs_under_one_percent(perplexity, tuned_plugin):
    plain = perplexity(tuned_plugin, "F16", "short")
    assert plain != perplexity(tuned_plugin, "F16", "short", "--kv", "int8") < 1.01 * plain
