"""`embed` and `rerank`, held to sentence-transformers on files as their writers left them."""

import ctypes as c
import json
import shutil

import numpy as np
import pytest

from . import poolers
from .poolers import LONG, QUERY, TEXTS, recorded

TOLERANCE = 0.005  # of a number in a vector whose root mean square is 1, and of a score


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return poolers.unpack(tmp_path_factory.mktemp("poolers"))


def lines(texts):
    return "\n".join(texts).encode()


def embed(cli, model, *flags, texts=(*TEXTS, LONG)):
    flags = ("-m", model, "-t", 1, "--truncate", *flags)
    return np.array(cli.json("embed", *flags, typed=lines(texts))["embeddings"])


def rerank(cli, model, *flags, query=QUERY, texts=(*TEXTS, LONG)):
    flags = ("-m", model, "-t", 1, "--truncate", "--query", query, *flags)
    results = cli.json("rerank", *flags, typed=lines(texts))["results"]
    assert results == sorted(results, key=lambda each: -each["relevance_score"])
    return np.array([each["relevance_score"] for each in sorted(results, key=lambda r: r["index"])])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def distance(found, expected):
    return np.abs(unit(found) - unit(expected)).max() * np.sqrt(found.shape[1])


@pytest.mark.parametrize(
    ("name", "plugin"),
    [*((name, ()) for name in poolers.EMBEDDERS), ("bert-cls", ("--plugin", "cpu-generic"))],
)
def test_vectors(cli, models, name, plugin):
    expected = recorded(name)
    found = embed(cli, models / name, *plugin)
    limit = ("-c", 200) if "xlmr" in name else ()  # the tokenizer's, which the converter leaves out
    converted = embed(cli, models / f"{name}.gguf", *plugin, *limit)
    assert distance(found, expected) < TOLERANCE and distance(converted, expected) < TOLERANCE
    lengths = np.linalg.norm(expected, axis=1)
    assert np.linalg.norm(found, axis=1) == pytest.approx(lengths, rel=1e-3)
    other = embed(cli, models / name, "--pooling", "mean", texts=TEXTS)
    assert "mean" in name or distance(other, expected[:-1]) > 10 * TOLERANCE


@pytest.mark.parametrize("suffix", ["", ".gguf"])
@pytest.mark.parametrize("name", poolers.RERANKERS)
def test_scores(cli, models, name, suffix):
    expected = recorded(name)[: len(TEXTS) + 1]
    assert np.ptp(expected) > TOLERANCE
    limit = ("-c", 200) if "xlmr" in name and suffix else ()
    assert rerank(cli, models / f"{name}{suffix}", *limit) == pytest.approx(
        expected, abs=TOLERANCE / 10
    )


@pytest.mark.unsanitized("a real model is too slow there")
def test_a_real_embedder(cli, download):
    found = embed(cli, download(poolers.REAL_EMBEDDER))
    assert (found * recorded(poolers.REAL_EMBEDDER)).sum(axis=1).min() > 0.9999


@pytest.mark.unsanitized("a real model is too slow there")
def test_a_real_reranker(cli, download):
    model, expected = download(poolers.REAL_RERANKER), recorded(poolers.REAL_RERANKER)
    found = [*rerank(cli, model), *rerank(cli, model, query=LONG, texts=[LONG[:-99] * 2])]
    assert found == pytest.approx(expected, abs=0.02)
    assert list(np.argsort(found)) == list(np.argsort(expected))


@pytest.mark.parametrize("name", poolers.EMBEDDERS)
def test_a_vector_does_not_depend_on_its_batch(cli, models, name):
    texts = [*TEXTS, "", *(LONG[: 9 * n] for n in range(1, 40))]
    together = embed(cli, models / name, texts=texts)
    assert np.array_equal(embed(cli, models / name, "-t", 2, texts=texts[::-1])[::-1], together)
    for index in (0, 4, 30):
        assert np.array_equal(embed(cli, models / name, texts=[texts[index]])[0], together[index])


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_both_splits(cli, models, split):
    devices = ["--set", "device.a.plugin=cpu-generic", "--set", "device.b.plugin=cpu-generic"]
    flags = [*devices, "--split", split, "--shares", "a:1,b:1"]
    for name in ("xlmr-mean", "qwen3-embedding"):
        found = embed(cli, models / name, *flags, texts=TEXTS)
        assert distance(found, recorded(name)[:-1]) < TOLERANCE
    for name in poolers.RERANKERS:
        found = rerank(cli, models / name, *flags, texts=TEXTS)
        assert found == pytest.approx(recorded(name)[: len(TEXTS)], abs=TOLERANCE / 10)


def test_a_mean_covers_all_chunks_of_a_text(cli, models):
    flags = (models / "qwen3-embedding", "--pooling", "mean", "--chunk")
    chunked, whole = (embed(cli, *flags, size, texts=[LONG[:900]]) for size in (128, 1024))
    assert distance(chunked, whole) < TOLERANCE


def test_the_models_own_prompt_and_case_and_fewer_dimensions(cli, models, tmp_path):
    plain = models / "qwen3-embedding"
    expected = embed(cli, plain, texts=["query: été"])
    folder = shutil.copytree(plain, tmp_path / "model")
    prompts = {"prompts": {"q": "Query: "}, "default_prompt_name": "q"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
    assert np.array_equal(embed(cli, folder, texts=["ÉTÉ"]), expected)
    fewer = embed(cli, plain, "--dimensions", 8, texts=["query: été"])
    assert fewer == pytest.approx(unit(expected[:, :8]), abs=1e-6)


class Texts(c.Structure):
    _fields_ = (
        *((name, c.c_uint32) for name in ("size", "flags")),
        ("texts", c.POINTER(c.c_char_p)),
        ("lengths", c.c_void_p),
        ("count", c.c_size_t),
        ("query", c.c_char_p),
    )


@pytest.mark.unsanitized("Python cannot load a sanitized library")
@pytest.mark.parametrize(("name", "query"), [("bert-cls", None), ("xlmr-reranker", QUERY.encode())])
def test_the_library(build, models, name, query):
    library = c.CDLL(build / "lib/libsparkplug.so")
    settings, engine, error = c.c_void_p(), c.c_void_p(), c.create_string_buffer(4096)
    assert library.spk_settings_create(c.byref(settings), error) == 0
    assert library.spk_settings_set(settings, b"model.path", bytes(models / name), error) == 0
    assert library.spk_engine_open(settings, None, c.byref(engine), error) == 0, error.raw
    strings = (c.c_char_p * 4)(*(text.encode() for text in TEXTS[:4]))
    texts = c.byref(Texts(c.sizeof(Texts), 0, strings, None, 4, query))
    expected = recorded(name)[:4]
    found = np.zeros_like(expected, dtype=np.float32)
    right, wrong = (library.spk_embed, library.spk_rerank)[:: -1 if query else 1]
    assert wrong(engine, texts, found.ctypes, error) != 0 and b"is loaded to" in error.raw
    assert right(engine, texts, found.ctypes, error) == 0, error.raw
    assert found == pytest.approx(expected, abs=0.001)
    library.spk_engine_close(engine)
    library.spk_settings_destroy(settings)


def test_plain_output(cli, models):
    vectors = cli("embed", "-m", models / "bert-cls", typed=b"a\r\n\r\nb\r\n").stdout.splitlines()
    assert [len(line.split()) for line in vectors] == [64] * 3
    flags = ("-m", models / "xlmr-reranker", "--query", QUERY, "--top-n", 1, "--truncate")
    best = int(np.argmax(recorded("xlmr-reranker")[: len(TEXTS)]))
    assert cli("rerank", *flags, typed=lines(TEXTS)).stdout.endswith(f"\t{best}\t{TEXTS[best]}\n")
    assert cli.json("plan", "-m", models / "bert-cls")["fits"]


@pytest.mark.parametrize(
    ("command", "name", "words"),
    [
        (["embed", "-p", LONG], "bert-cls", "context size of 256. Shorten it"),
        (["embed", "-p", "a", "--dimensions", 65], "bert-cls", "gives 64 dimensions"),
        (["embed", "-p", "a"], "xlmr-reranker", "loaded to rerank, and cannot embed"),
        (["embed", "-p", "a"], "qwen3-reranker", "give --pooling"),
        (["embed", "-p", "a", "--pooling", "cls"], "qwen3-embedding", "sees no other"),
        (["rerank", "-p", "a", "--query", "b"], "bert-cls", "gives no scores"),
        (["rerank", "-p", "a", "--query", "b", "--instruction", "c"], "xlmr-reranker", "takes no"),
        (["run", "-p", "a"], "bert-cls", "cannot generate"),
        (["run", "-p", "a", "--pooling", "none"], "bert-cls", "is an encoder"),
        (["chat"], "qwen3-embedding.gguf", "cannot generate"),
        (["bench", "-p", 8, "-n", 1], "bert-cls", "cannot generate"),
        (["verify"], "bert-cls", "cannot generate"),
        (["perplexity", "-f", __file__, "-c", 64], "bert-cls", "cannot generate"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value[:16],
)
def test_what_a_model_cannot_do_is_refused(cli, models, command, name, words):
    assert words in cli.refusal(*command, "-m", models / name, status=None)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], 'models.Dense", which'),
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pools by another way"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "pools by another way"),
    ],
)
def test_steps_that_would_be_left_out_refuse_the_model(cli, models, tmp_path, file, content, words):
    folder = shutil.copytree(models / "bert-cls", tmp_path / "model")
    (folder / file).write_text(json.dumps(content))
    assert words in cli.refusal("embed", "-m", folder, "-p", "a")
