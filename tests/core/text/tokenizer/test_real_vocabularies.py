"""Real vocabularies, and the pre-tokenizers' names, against llama.cpp's source and the makers' own
libraries. Each test is skipped without its peer; docs/tokenizers.md says how to supply them."""

import json
import os
import re
import unicodedata
from pathlib import Path

import pytest
import tokenizer_rig as rig

ALL = [0, 1 << 30]
VOCABULARIES = ["command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2"]
VOCABULARIES += ["llama-bpe", "llama-spm", "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder"]
STRING = r'"(?:[^"\\]|\\.)*"'


@pytest.fixture
def driver(build, tmp_path):
    return rig.Driver(build, tmp_path)


def folder_named_by(variable, what):
    if variable not in os.environ:
        pytest.skip(f"{variable} does not name {what}")
    return Path(os.environ[variable])


@pytest.fixture
def source():
    return folder_named_by("LLAMA_CPP_SOURCE", "llama.cpp's source tree")


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_ids_that_llama_cpp_s_own_tests_expect(driver, source, name):
    path = source / f"models/ggml-vocab-{name}.gguf"
    mark = "\n__ggml_vocab_test__\n"
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(mark).split(mark)
    lines = Path(f"{path}.out").read_text().splitlines()
    cases = dict(zip(texts, ([*map(int, line.split())] for line in lines), strict=True))
    if name == "qwen35":  # its checkpoint normalizes, and llama.cpp does not
        cases = {text: ids for text, ids in cases.items() if unicodedata.is_normalized("NFC", text)}
    assert len(cases) > 40
    rig.assert_same_ids(cases, driver.encode(path, cases, ALL), cases.values(), name)


def test_gemma_4_s_special_tokens(driver, source):
    facts = driver.describe(source / "models/ggml-vocab-gemma-4.gguf")
    assert facts.ends == {"<eos>", "<turn|>", "<|tool_response>"}
    assert facts.controls > {"<|channel>", "<|tool_call>", "<tool_response|>", '<|"|>'}
    assert (facts.size, facts.bos, facts.adds_bos) == (262144, 2, True)


def described_in_source(code, name):
    """A name's patterns and the statements that it runs. Where llama.cpp's engine cannot run a
    model's pattern, a comment has the original."""
    branch = re.search(rf'tokenizer_pre == "{re.escape(name)}"[^{{;]*{{([^}}]*)}}', code[1])[1]
    kind = re.search(r"pre_type = (\w+)", branch)[1]
    case = re.search(rf"case {kind}:(.*?)break;", code[0], re.DOTALL)[1]
    original = re.findall(rf"(?m)^\s*// ?({STRING}),?$", case)
    used = re.findall(rf"(?m)^\s*({STRING}),", case)
    patterns = [json.loads(text) for text in original or used]
    if patterns[0].startswith("...|"):  # it differs from tekken in this part
        tekken = described_in_source(code, "tekken")[0][0]
        patterns = [tekken.replace(r"|\p{N}|", patterns[0].strip("."))]
    return patterns, branch


def test_every_pre_tokenizer_is_as_llama_cpp_has_it(driver, source, tmp_path):
    code = (source / "src/llama-vocab.cpp").read_text().split("only BPE models have pre-tokenizers")
    unknown = rig.write_gguf(tmp_path / "a.gguf", rig.description(None), pre="?")
    names = driver.refusal(unknown).split("one of: ")[1].split()
    assert len(names) > 50
    # llama.cpp's `$` is the end of the text, and its GPT-2 pattern lacks a last `|\s+`.
    respell = {r"\s+$": r"\s+\z"}
    texts = [*rig.varied_texts(), "so unreachable"]
    for name in names:
        patterns, branch = described_in_source(code, name)
        patterns = [respell.get(each, each) for each in patterns]
        patterns = [each + r"|\s+" * each.endswith(r"(?!\S)") for each in patterns]
        steps = rig.byte_level(*map(rig.split, patterns))
        content = rig.description(steps, ignore_merges="ignore_merges = true" in branch)
        keys = {"pre": name, "bos_token_id": 0, "normalizer.nfc": False}
        path = rig.write_gguf(tmp_path / "model.gguf", content, **keys)
        expected = rig.reference_ids(content, texts)
        rig.assert_same_ids(texts, driver.encode(path, texts), expected, name)
        assert driver.describe(path).adds_bos == ("add_bos = true" in branch), name


def from_ranks(ranks, first_id, specials, pattern):
    """The tokenizer.json of one of tiktoken's vocabularies, in which every way to make a token is a
    merge."""
    vocabulary = {rig.spell_bytes(token): rank + first_id for token, rank in ranks.items()}
    content = rig.description(rig.byte_level(rig.split(pattern)), ignore_merges=True)
    cuts = ([token[:at], token[at:]] for token in vocabulary for at in range(1, len(token)))
    merges = [cut for cut in cuts if cut[0] in vocabulary and cut[1] in vocabulary]
    content["model"] |= {"vocab": vocabulary, "merges": merges}
    content["added_tokens"] = [rig.added_token(at, name, special=True) for at, name in specials]
    return content


def assert_both_files_give(driver, tmp_path, content, name, encode, ends):
    texts = rig.varied_texts()
    folder = rig.write_folder(tmp_path / "model", content)
    for path in (folder, rig.write_gguf(tmp_path / "model.gguf", content, pre=name)):
        actual = driver.encode(path, texts, ALL)
        rig.assert_same_ids(texts, actual, list(map(encode, texts)), path.name)
        assert driver.describe(path).ends == ends


def test_gpt_oss_against_tiktoken(driver, tmp_path):
    folder_named_by("TIKTOKEN_CACHE_DIR", "a cache that holds o200k_base")
    theirs = pytest.importorskip("tiktoken").get_encoding("o200k_harmony")
    specials = {at: name for name, at in theirs._special_tokens.items()}
    content = from_ranks(theirs._mergeable_ranks, 0, sorted(specials.items()), theirs._pat_str)
    ends = {"<|return|>", "<|call|>", "<|endoftext|>"}
    assert_both_files_give(driver, tmp_path, content, "gpt-4o", theirs.encode_ordinary, ends)


@pytest.fixture
def mistral_files():
    return Path(pytest.importorskip("mistral_common").__file__).parent / "data"


def test_tekken_against_mistral_common(driver, tmp_path, mistral_files):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    theirs = Tekkenizer.from_file(mistral_files / "tekken_240911.json")
    first, model = theirs.num_special_tokens, theirs._model
    specials = [(at, theirs.id_to_piece(at)) for at in range(first)]
    content = from_ranks(model._mergeable_ranks, first, specials, model._pat_str)

    def encode(text):
        return theirs.encode(text, bos=False, eos=False)

    assert_both_files_give(driver, tmp_path, content, "tekken", encode, {"</s>"})


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("pattern", ["*.model.v1", "*.model.v3", "*.model.v7"])
def test_mistral_against_sentencepiece(driver, tmp_path, mistral_files, pattern, flat):
    """With `flat`, as the converter writes it from a folder that has no tokenizer.model."""
    [file] = mistral_files.glob(pattern)
    theirs = pytest.importorskip("sentencepiece").SentencePieceProcessor(str(file))
    ids = range(theirs.vocab_size())
    kinds = {2: theirs.is_unknown, 3: theirs.is_control, 6: theirs.is_byte}
    keys = {
        "tokens": [theirs.id_to_piece(at) for at in ids],
        "scores": [-1000.0 if flat else theirs.get_score(at) for at in ids],
        "token_type": [next((kind for kind in kinds if kinds[kind](at)), 1) for at in ids],
    }
    content = rig.description(None, sentencepiece=True)
    path = rig.write_gguf(tmp_path / "model.gguf", content, **keys)
    texts = rig.varied_texts()
    rig.assert_same_ids(texts, driver.encode(path, texts, ALL), theirs.encode(texts), file.name)


@pytest.mark.parametrize(
    ("kind", "sentencepiece"),
    [("Qwen2", False), ("Qwen3_5", False), ("GPT2", False), ("Llama", True), ("Gemma", True)],
)
@pytest.mark.parametrize("adds_bos", [False, True])
def test_a_folder_from_save_pretrained(driver, tmp_path, kind, sentencepiece, adds_bos):
    transformers = pytest.importorskip("transformers")
    model = rig.description(None, sentencepiece=sentencepiece)["model"]
    made = getattr(transformers, f"{kind}Tokenizer")(
        vocab=model["vocab"],
        merges=list(map(tuple, model["merges"])),
        bos_token="<s>",
        eos_token="<|im_end|>",
        extra_special_tokens={"start_token": "<|im_start|>"},
        add_bos_token=adds_bos,
    )
    made.add_tokens(["<think>"])
    made.save_pretrained(tmp_path / "model")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    facts = driver.describe(tmp_path / "model")
    assert (facts.bos, facts.eos) == (theirs.bos_token_id, theirs.eos_token_id)
    texts = rig.varied_texts()
    actual = [
        [facts.bos] * facts.adds_bos + ids for ids in driver.encode(tmp_path / "model", texts)
    ]
    rig.assert_same_ids(texts, actual, list(map(theirs.encode, texts)), kind)
