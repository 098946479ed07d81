"""BERT's WordPiece and XLM-RoBERTa's Unigram, held to the `tokenizers` library."""

import base64
import json

import gguf
import pytest
import tokenizer_rig as rig

TEXTS = [*rig.varied_texts(), "a" * 100, "a" * 101, "x[SEP]y <mask> z", "un☃known ##ing 㐀x"]
ALL = [0, 1 << 30]


@pytest.fixture
def driver(build, tmp_path):
    return rig.Driver(build, tmp_path)


def content_of(folder):
    content = json.loads((folder / "tokenizer.json").read_text())
    return content | {"truncation": None, "padding": None}


@pytest.mark.parametrize(
    "options", [{}, {"lowercase": False}, {"strip_accents": False, "handle_chinese_chars": False}]
)
def test_wordpiece(driver, download, tmp_path, options):
    content = content_of(download("sentence-transformers/all-MiniLM-L6-v2"))
    content["normalizer"] |= options
    folder = rig.write_folder(tmp_path / "model", content)
    for literal in ([], ALL):
        expected = rig.reference_ids(content, TEXTS, control_as_text=bool(literal))
        rig.assert_same_ids(TEXTS, driver.encode(folder, TEXTS, literal), expected, "WordPiece")
    pieces = driver.describe(folder).pieces
    assert (
        b"".join(pieces[id] for id in driver.encode(folder, ["a tokenizer"])[0]) == b" a tokenizer"
    )


@pytest.mark.unsanitized("a quarter of a million tokens take too long there")
def test_unigram_with_a_precompiled_normalizer(driver, download, tmp_path):
    folder = download("FacebookAI/xlm-roberta-base", weights=False)
    content = content_of(folder)
    expected = rig.reference_ids(content, TEXTS)
    rig.assert_same_ids(TEXTS, driver.encode(folder, TEXTS), expected, "Unigram")

    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "bert")
    tokens, scores = zip(*content["model"]["vocab"], strict=True)
    writer.add_tokenizer_model("t5")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types([3, 3, 3, 2] + [1] * (len(tokens) - 5) + [3])
    writer.add_precompiled_charsmap(base64.b64decode(content["normalizer"]["precompiled_charsmap"]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    rig.assert_same_ids(TEXTS, driver.encode(tmp_path / "model.gguf", TEXTS), expected, "GGUF")
