"""Token ids equal the `tokenizers` library's, through tokenizer.json and through GGUF."""

import json
import random

import pytest
import tokenizer_rig as rig
from tokenizer_rig import byte_level, description, metaspace, split

NFC = {"type": "NFC"}
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN = ENDING + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN35 = ENDING + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
GPT4O = TEKKEN.replace("|[^", ENDING + "?|[^").replace(r"|\p{N}|", ENDING + r"?|\p{N}{1,3}|")
DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    r" ?[\p{P}\p{S}]+[\r\n]*|" + SPACES
)
DIGITS = {"type": "Digits", "individual_digits": True}
LLAMA2 = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ],
}

# By their names in tokenizer.ggml.pre, which SentencePiece models leave at "default".
FAMILIES = {
    "qwen2": lambda: description(byte_level(split(QWEN)), NFC),
    "qwen35": lambda: description(byte_level(split(QWEN35)), NFC),
    "llama-bpe": lambda: description(byte_level(split(LLAMA3)), ignore_merges=True),
    "smollm": lambda: description(byte_level(DIGITS, regex=True)),
    "gpt-2": lambda: description(byte_level(regex=True)),
    "olmo": lambda: description(byte_level(regex=True), NFC),
    "dbrx": lambda: description(byte_level(split(LLAMA3, "Removed", invert=True))),
    "tekken": lambda: description(byte_level(split(TEKKEN)), ignore_merges=True),
    "gpt-4o": lambda: description(byte_level(split(GPT4O))),
    "deepseek-v3": lambda: description(
        byte_level(split(r"\p{N}{1,3}"), split("[一-龥\u3040-ゟ゠-ヿ]+"), split(DEEPSEEK3))
    ),
    "bloom": lambda: description(byte_level(split(r" ?[^(\s|[.,!?…。，、।۔،])]+"))),
    "default": lambda: description(None, LLAMA2, sentencepiece=True),
}


@pytest.fixture
def driver(build, tmp_path):
    return rig.Driver(build, tmp_path)


def both_files(tmp_path, content, family):
    folder = rig.write_folder(tmp_path / "model", content)
    return [folder, rig.write_gguf(tmp_path / "model.gguf", content, pre=family)]


def assert_agrees(driver, paths, content, texts=None, as_text=False):
    texts = texts or [*rig.varied_texts(), "so unreachable"]
    expected = rig.reference_ids(content, texts, as_text)
    for path in paths:
        actual = driver.encode(path, texts, [0, 1 << 30] if as_text else [])
        for text, ours, theirs in zip(texts, actual, expected, strict=True):
            same = ours == theirs
            assert same, f"{path.name} on {text[:200]!a}: {ours[:99]}, not {theirs[:99]}"


def test_the_real_tokenizer(driver, tmp_path, real_model):
    content = json.loads((real_model / "tokenizer.json").read_text("utf-8"))
    converted = rig.write_gguf(tmp_path / "real.gguf", content, pre="smollm")
    assert_agrees(driver, [real_model, converted], content)
    facts = driver.describe(real_model)
    assert (facts.size, facts.bos, facts.eos, facts.adds_bos) == (49152, 1, 2, False)
    assert facts.ends == {"<|im_end|>", "<|endoftext|>"}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(driver, tmp_path, family):
    content = FAMILIES[family]()
    assert_agrees(driver, both_files(tmp_path, content, family), content)


@pytest.mark.parametrize(
    "options",
    [
        {"pre_tokenizer": metaspace("first")},
        {"pre_tokenizer": metaspace("always", cut=True)},
        {"pre_tokenizer": metaspace("never")},
        {"pre_tokenizer": metaspace("first"), "byte_fallback": False},
        {"pre_tokenizer": metaspace("first"), "byte_fallback": False, "fuse_unk": False},
    ],
)
def test_metaspace_and_unknown_characters(driver, tmp_path, options):
    content = description(sentencepiece=True, **options)
    assert_agrees(driver, [rig.write_folder(tmp_path / "model", content)], content)


RULES = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
NORMALIZERS = [{"type": name} for name in ["NFD", "NFKC", "NFKD", "Lowercase"]] + [
    {"type": "Strip", "strip_left": True, "strip_right": True},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
]
STEPS = [
    *((byte_level(split(r"[\se]", rule, flip)), None) for rule in RULES for flip in (False, True)),
    *((byte_level(regex=True), normalizer) for normalizer in NORMALIZERS),
    (byte_level(regex=True, prefix=True)["pretokenizers"][0], None),
    (byte_level(split(r"(?=(\d{3})+(?!\d))")), None),
    (byte_level(split(r"\s+$")), None),
    (byte_level({"type": "WhitespaceSplit"}), None),
    (byte_level({"type": "Punctuation", "behavior": "Contiguous"}), None),
    (byte_level({"type": "Digits", "individual_digits": False}), None),
]


@pytest.mark.parametrize(("pre_tokenizer", "normalizer"), STEPS)
def test_each_step(driver, tmp_path, pre_tokenizer, normalizer):
    content = description(pre_tokenizer, normalizer)
    assert_agrees(driver, [rig.write_folder(tmp_path / "model", content)], content)


@pytest.mark.parametrize("family", ["qwen2", "default"])
@pytest.mark.parametrize("option", ["lstrip", "rstrip", "single_word", "normalized"])
def test_options_of_added_tokens(driver, tmp_path, family, option):
    content = FAMILIES[family]()
    for token in content["added_tokens"]:
        token[option] = True
    folder = rig.write_folder(tmp_path / "model", content)
    assert_agrees(driver, [folder], content)
    assert_agrees(driver, [folder], content, as_text=True)


@pytest.mark.parametrize("family", ["qwen2", "default"])
def test_control_strings_that_users_wrote_stay_text(driver, tmp_path, family):
    content = FAMILIES[family]()
    assert_agrees(driver, both_files(tmp_path, content, family), content, as_text=True)


@pytest.mark.parametrize("normalized", [False, True])
def test_one_literal_byte_is_enough_and_spares_the_neighbours(driver, tmp_path, normalized):
    content = FAMILIES["qwen2"]()
    end = content["added_tokens"][2]
    end["normalized"] = normalized
    folder = rig.write_folder(tmp_path / "model", content)
    lead = "e\u0301" * 9  # normalizing moves all that follows
    head, middle = rig.reference_ids(content, [lead, "<|im_end|>"], control_as_text=True)
    for byte in (37, 46):
        ids = driver.encode(folder, [lead + "<|im_end|>" * 3], [byte, byte + 1])
        assert ids == [[*head, end["id"], *middle, end["id"]]]


def test_merges_never_make_a_control_token(driver, tmp_path):
    content = description(byte_level(), ignore_merges=True)
    vocabulary = content["model"]["vocab"]
    word = next(token for token in vocabulary if token.isascii() and len(token) > 3)
    content["added_tokens"] = [rig.added_token(vocabulary[word], word, special=True)]
    folder = rig.write_folder(tmp_path / "model", content)
    assert driver.encode(folder, [word]) == [[vocabulary[word]]]
    assert len(driver.encode(folder, [word], [0, 1])[0]) > 1


@pytest.mark.parametrize("family", ["llama-bpe", "dbrx", "smollm", "default"])
def test_pieces_give_back_the_exact_bytes_valid_or_not(driver, tmp_path, family):
    chance = random.Random(2)
    texts = [b"\xff", b"a\xc3", b"\xed\xa0\x80 \xc0\x80", b"\xf4\x90\x80\x80x", b"<0x41>"]
    texts += [sample.encode()[:-1] for sample in rig.SAMPLES if "▁" not in sample]
    texts += [chance.randbytes(50) for _ in range(100)]
    for path in both_files(tmp_path, FAMILIES[family](), family):
        facts = driver.describe(path)
        assert facts.pieces[facts.size] == b""
        decoded = [b"".join(facts.pieces[at] for at in ids) for ids in driver.encode(path, texts)]
        assert decoded == [b" " * (family == "default") + text for text in texts]


def test_normalizing_passes_invalid_bytes_through(driver, tmp_path):
    folder = rig.write_folder(tmp_path / "model", FAMILIES["qwen2"]())
    pieces = driver.describe(folder).pieces
    [ids] = driver.encode(folder, [b"e\xcc\x81\xff\xcc\x81e\xcc"])
    assert b"".join(pieces[at] for at in ids) == b"\xc3\xa9\xff\xcc\x81e\xcc"


@pytest.mark.parametrize("family", ["qwen2", "default"])
def test_a_long_word_is_merged_as_a_whole(driver, tmp_path, family):
    chance = random.Random(3)
    alphabets = ["etaoinshr", "éa你好", "한\u1100\u1161\u11a8éЖ\u0301\u0323"]
    texts = ["".join(chance.choices(letters, k=40000)) for letters in alphabets]
    content = FAMILIES[family]()
    assert_agrees(driver, both_files(tmp_path, content, family), content, texts)


def test_a_merge_may_reach_far_across_the_end_of_a_window(driver, tmp_path):
    content = description(byte_level()) | {"added_tokens": []}
    runs = ["a" * 2**power for power in range(13)]
    content["model"]["vocab"] = {token: at for at, token in enumerate(["b", *runs])}
    content["model"]["merges"] = [[run, run] for run in runs[:-1]]
    texts = ["b" * lead + "a" * length for lead in (0, 1) for length in (20000, 70000)]
    assert_agrees(driver, [rig.write_folder(tmp_path / "model", content)], content, texts)


@pytest.mark.parametrize("family", ["qwen2", "default"])
def test_a_megabyte_without_a_break(driver, tmp_path, family):
    """A quadratic step would need hours for these, and a recursive one more stack than there is."""
    content = FAMILIES[family]()
    path = rig.write_gguf(tmp_path / "model.gguf", content, pre=family)
    units = ["the", " ", "你好", "\u0307\u0323"]
    assert_agrees(driver, [path], content, [unit * 5000 + "x" for unit in units])
    pieces = driver.describe(path).pieces
    texts = [unit * (2**20 // len(unit.encode())) + "x" for unit in units]
    for text, ids in zip(texts, driver.encode(path, texts), strict=True):
        assert sum(len(pieces[at]) for at in ids) == len(text.encode()) + (family == "default")


@pytest.mark.parametrize("unit", [" ", "the", "語", "\U0001d160"])
def test_a_long_word_is_refused_only_past_the_limit(driver, tmp_path, unit):
    content = FAMILIES["qwen2"]()
    folder = rig.write_folder(tmp_path / "model", content)
    texts = [unit * 4096]
    expected = rig.reference_ids(content, texts, False)
    count = len(expected[0])
    assert driver.encode(folder, texts, limit=count) == expected
    for limit in (count - 1, 10):
        with pytest.raises(AssertionError, match=f"more than {limit} tokens"):
            driver.encode(folder, texts, limit=limit)
