"""What a model's files say of its special tokens, and what happens when they are wrong."""

import json

import pytest
import tokenizer_rig as rig
from tokenizer_rig import add


@pytest.fixture
def driver(build, tmp_path):
    return rig.Driver(build, tmp_path)


@pytest.fixture
def content():
    return rig.description(rig.byte_level(regex=True))


def test_a_folder_s_end_tokens_come_from_all_its_files(driver, tmp_path, content):
    first, second, stale = (add(content, text) for text in ["[A]", "[B]", "[base]"])
    named = add(content, "[C]", special=False)
    folder = rig.write_folder(
        tmp_path / "model",
        content,
        generation_config={"eos_token_id": [first, second, 999999]},
        config={"eos_token_id": stale, "bos_token_id": first},
        special_tokens_map={"eos_token": {"content": "[C]"}},
    )
    facts = driver.describe(folder)
    assert facts.ends == {"[A]", "[B]", "[C]", "<|endoftext|>", "<|im_end|>"}
    assert facts.controls == {"[A]", "[B]", "[C]", "[base]", *rig.CONTROL}
    assert (facts.bos, facts.eos, facts.adds_bos) == (first, named, False)


def test_a_gguf_s_end_tokens_come_from_keys_and_names(driver, tmp_path, content):
    eos, eot, eom = (add(content, text) for text in ["[A]", "[B]", "[C]"])
    add(content, "<|eot_id|>", special=False)
    keys = {"eos_token_id": eos, "eot_token_id": eot, "eom_token_id": eom, "bos_token_id": eos}
    facts = driver.describe(rig.write_gguf(tmp_path / "a.gguf", content, pre="llama-bpe", **keys))
    assert facts.ends == {"[A]", "[B]", "[C]", "<|eot_id|>", "<|endoftext|>", "<|im_end|>"}
    assert facts.ends < facts.controls
    assert facts.adds_bos
    path = rig.write_gguf(
        tmp_path / "b.gguf", content, pre="llama-bpe", add_bos_token=False, **keys
    )
    assert not driver.describe(path).adds_bos


def test_a_model_that_also_takes_images_has_its_ends_under_text_config(driver, tmp_path, content):
    ends = [add(content, text) for text in ["[A]", "[B]"]]
    config = {"eos_token_id": None, "text_config": {"eos_token_id": ends}}
    facts = driver.describe(rig.write_folder(tmp_path / "model", content, config=config))
    assert facts.ends > {"[A]", "[B]"} and facts.eos == ends[0]


def test_the_end_of_a_channel_does_not_end_the_reply(driver, tmp_path, content):
    add(content, "<|end|>")
    assert "<|end|>" in driver.describe(rig.write_folder(tmp_path / "a", content)).ends
    add(content, "<|channel|>")
    assert "<|end|>" not in driver.describe(rig.write_folder(tmp_path / "b", content)).ends


def test_a_tag_of_html_does_not_end_the_reply(driver, tmp_path, content):
    add(content, "</s>", special=False)
    assert "</s>" not in driver.describe(rig.write_folder(tmp_path / "model", content)).ends


@pytest.mark.parametrize("stated", [None, False, True])
def test_the_post_processor_says_whether_bos_leads(driver, tmp_path, content, stated):
    bos = add(content, "<|begin|>")
    single = [{"SpecialToken": {"id": "<|begin|>"}}, {"Sequence": {"id": "A"}}]
    template = {"type": "TemplateProcessing", "single": single}
    config = {"bos_token": "<|begin|>", "add_bos_token": stated}
    for processor, expected in [
        ({"type": "Sequence", "processors": [{"type": "ByteLevel"}, template]}, True),
        ({"type": "ByteLevel"}, False),
        (None, bool(stated)),
    ]:
        content["post_processor"] = processor
        folder = rig.write_folder(tmp_path / "model", content, tokenizer_config=config)
        facts = driver.describe(folder)
        assert (facts.bos, facts.adds_bos) == (bos, expected)


def test_tokens_that_only_the_config_lists_are_added(driver, tmp_path, content):
    index = content["added_tokens"][-1]["id"] + 3
    config = {"added_tokens_decoder": {index: {"content": "<tool_response>"}}}
    folder = rig.write_folder(tmp_path / "model", content, tokenizer_config=config)
    assert driver.encode(folder, ["<tool_response>"]) == [[index]]
    assert driver.describe(folder).pieces[index - 1] == b""


def test_sentencepiece_without_a_leading_space(driver, tmp_path):
    content = rig.description(rig.metaspace("never"), sentencepiece=True)
    path = rig.write_gguf(tmp_path / "model.gguf", content, add_space_prefix=False)
    assert driver.encode(path, rig.SAMPLES) == rig.reference_ids(content, rig.SAMPLES)
    facts = driver.describe(path)
    assert (facts.bos, facts.eos, facts.adds_bos) == (1, 2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_and_old_libraries_save_them(driver, tmp_path, content, encoding):
    expected = rig.reference_ids(content, rig.SAMPLES)
    content["model"]["merges"] = [" ".join(pair) for pair in content["model"]["merges"]]
    del content["model"]["type"]
    text = json.dumps(content, indent=1, ensure_ascii=False)
    (tmp_path / "tokenizer.json").write_text(text, encoding, newline="\r\n")
    assert driver.encode(tmp_path, rig.SAMPLES) == expected


def test_an_unnamed_pre_tokenizer_is_assumed_aloud(driver, tmp_path, content):
    path = rig.write_gguf(tmp_path / "model.gguf", content)
    assert "does not name its pre-tokenizer" in driver.run(path).stderr
    assert driver.encode(path, rig.SAMPLES) == rig.reference_ids(content, rig.SAMPLES)


@pytest.mark.parametrize("family", ["deepseek-llm", "deepseek-coder", "falcon", "seed-coder"])
def test_the_rarer_families_lose_no_text(driver, tmp_path, content, family):
    path = rig.write_gguf(tmp_path / "model.gguf", content, pre=family)
    pieces = driver.describe(path).pieces
    decoded = [b"".join(pieces[at] for at in ids) for ids in driver.encode(path, rig.SAMPLES)]
    assert decoded == [sample.encode() for sample in rig.SAMPLES]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pre": "qwen9"}, '"qwen9" (tokenizer.ggml.pre) is not supported'),
        ({"pre": "qwen"}, '"qwen" (tokenizer.ggml.pre) is not supported'),
        ({"normalizer.strip_accents": True}, "normalizer.strip_accents is not supported"),
        ({"model": "rwkv"}, '"rwkv" is not supported'),
        ({"model": "t5"}, "tokenizer.ggml.scores is missing"),
        ({"model": None}, "tokenizer.ggml.model is missing"),
        ({"model": "llama"}, "tokenizer.ggml.scores is missing"),
        ({"tokens": None}, "tokenizer.ggml.tokens is missing"),
        ({"token_type": [1, 1]}, "tokenizer.ggml.token_type is missing or incomplete"),
        ({"merges": None}, "tokenizer.ggml.merges is missing"),
        ({"merges": ["ab"]}, "merge 1 is not a pair"),
        ({"merges": ["no such"]}, "merge 1 needs a token"),
    ],
)
def test_a_wrong_gguf_is_refused(driver, tmp_path, content, keys, words):
    path = rig.write_gguf(tmp_path / "model.gguf", content, **{"pre": "gpt-2", **keys})
    assert words in driver.refusal(path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": {"type": "WordLevel"}}, '"WordLevel" is not supported'),
        ({"model": {"type": "Unigram"}}, "no Unigram vocabulary"),
        ({"version": "3.0"}, 'version "3.0" is not supported'),
        ({"piece_normalizer": {"type": "Other"}}, 'piece normalizer "Other" is not supported'),
        ({"pre_tokenizer": rig.metaspace("last")}, 'prepend scheme "last" is not supported'),
        ({"model": None}, "no BPE vocabulary"),
        ({"model": {"vocab": {"a": 0, "b": 0}, "merges": []}}, '"b" has no id of its own'),
        ({"model": {"vocab": {"a": "x"}, "merges": []}}, '"a" has no id of its own'),
        ({"model": {"vocab": {"a": 2**63 - 1}, "merges": []}}, "the limit is"),
        ({"model": {"vocab": {"a": 0}, "merges": [7]}}, "merge 1 is not a pair"),
        (
            {"model": {"vocab": {}, "merges": [], "end_of_word_suffix": "</w>"}},
            "end_of_word_suffix",
        ),
        ({"added_tokens": [rig.added_token(9000, "x" * 2000)]}, "the limit is 1024"),
        ({"normalizer": {"type": "Nmt"}}, 'normalizer "Nmt" is not supported'),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAA"}}, "damaged"),
        ({"normalizer": {"type": "Prepend"}}, 'no usable "prepend"'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, '"UnicodeScripts" is not supported'),
        ({"pre_tokenizer": rig.split("(")}, "missing closing parenthesis"),
        ({"pre_tokenizer": rig.split(r"[\p{L}&&[^\p{Han}]]")}, "set operation"),
        ({"pre_tokenizer": rig.split("a", "Sideways")}, 'no usable "behavior"'),
        ({"pre_tokenizer": rig.byte_level(*[rig.split("a")] * 40)}, "more than 32 steps"),
        ({"pre_tokenizer": rig.byte_level(rig.byte_level())}, "more than once"),
    ],
)
def test_a_wrong_tokenizer_json_is_refused(driver, tmp_path, content, change, words):
    message = driver.refusal(rig.write_folder(tmp_path / "model", {**content, **change}))
    assert words in message
    assert "tokenizer.json" in message


def test_missing_and_truncated_files_are_named(driver, tmp_path, content):
    assert "has no tokenizer.json" in driver.refusal(tmp_path)
    rig.write_folder(tmp_path, content)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [1,')
    assert "generation_config.json:1 is not valid JSON" in driver.refusal(tmp_path)


def test_a_pattern_that_explodes_gives_an_error(driver, tmp_path, content):
    content["pre_tokenizer"] = rig.byte_level(rig.split(r"(a|aa)+\d"))
    with pytest.raises(AssertionError, match="pattern gave up on this text"):
        driver.encode(rig.write_folder(tmp_path / "model", content), ["a" * 200])
