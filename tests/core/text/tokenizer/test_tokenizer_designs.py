"""Small vocabularies in the design of each family's real one, and in each form of its files."""

import json

import pytest
import tokenizer_rig as rig
import tokenizers
from test_token_ids import FAMILIES, GPT4O, LLAMA3, QWEN, STEPS, TEKKEN
from tokenizer_rig import add, byte_level, description, metaspace, split

TEXTS = [*rig.varied_texts(), "so unreachable"]
ALL = [0, 1 << 30]
THOUSANDS = TEKKEN.replace(r"|\p{N}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")


@pytest.fixture
def driver(build, tmp_path):
    return rig.Driver(build, tmp_path)


def assert_agrees(driver, path, content, texts=TEXTS):
    for literal in ([], ALL):
        expected = rig.reference_ids(content, texts, control_as_text=bool(literal))
        rig.assert_same_ids(texts, driver.encode(path, texts, literal), expected, path.name)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("pixtral", TEKKEN),
        ("tekken-num3", THOUSANDS),
        ("glm4", LLAMA3),
        ("glm5", LLAMA3),
        ("inkling2", GPT4O),
    ],
    ids=lambda value: value[:11],
)
def test_pre_tokenizers_that_take_whole_words(driver, tmp_path, name, pattern):
    content = description(byte_level(split(pattern)), ignore_merges=True)
    assert_agrees(driver, rig.write_gguf(tmp_path / "model.gguf", content, pre=name), content)


def test_harmony(driver, tmp_path):
    content = description(byte_level(split(GPT4O)), ignore_merges=True)
    del content["added_tokens"][1:]
    names = ["startoftext", "return", "constrain", "channel", "start", "end", "message", "call"]
    ids = {name: add(content, f"<|{name}|>") for name in names}
    folder = rig.write_folder(
        tmp_path / "model", content, generation_config={"eos_token_id": [ids["return"]]}
    )
    keys = {"pre": "gpt-4o", "eos_token_id": ids["return"], "eot_token_id": ids["end"]}
    reply = "<|start|>assistant<|channel|>analysis<|message|>It's 1234<|end|><|start|> x<|call|>"
    for path in (folder, rig.write_gguf(tmp_path / "model.gguf", content, **keys)):
        assert_agrees(driver, path, content, [reply, *rig.varied_texts()])
        facts = driver.describe(path)
        assert facts.ends == {"<|return|>", "<|call|>", "<|endoftext|>"}
        assert "<|end|>" in facts.controls and not facts.adds_bos


GEMMA_SHOWN = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>']
GEMMA_SHOWN += ["<|tool_response>", "<tool_response|>"]


def test_gemma_4(driver, tmp_path):
    cut = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    content = description({**cut, "invert": False}, replace, sentencepiece=True)
    model = content["model"]
    model["merges"] = model["merges"][::-1]  # their order is not that of the ids
    for old, new in [("<s>", "<bos>"), ("</s>", "<eos>")]:
        model["vocab"][new] = model["vocab"].pop(old)
        content["added_tokens"][model["vocab"][new]]["content"] = new
    ids = {name: add(content, name) for name in ["<|turn>", "<turn|>", *GEMMA_SHOWN]}
    ends = {"eos_token_id": [2, ids["<turn|>"], ids["<|tool_response>"]], "bos_token_id": 1}
    folder = rig.write_folder(tmp_path / "model", content, generation_config=ends)
    converted = json.loads(json.dumps(content))
    for token in converted["added_tokens"]:
        token["special"] = token["content"] not in GEMMA_SHOWN
    keys = {"bos_token_id": 1, "eos_token_id": 2, "unknown_token_id": 0, "add_bos_token": False}
    file = rig.write_gguf(tmp_path / "model.gguf", converted, model="gemma4", **keys)
    turn = '<bos><|turn>model\n <|tool_call>call:f{a:<|"|>x y<|"|>}<tool_call|><|tool_response>'
    for path in (folder, file):
        assert_agrees(driver, path, content, [turn, "a<tool_response|><channel|> b", *TEXTS])
        facts = driver.describe(path)
        assert facts.ends == {"<eos>", "<turn|>", "<|tool_response>"}
        assert facts.controls == {"<unk>", "<bos>", "<eos>", *ids}
        assert (
            b"".join(facts.pieces[at] for at in driver.encode(path, ["a 𝒜"])[0]).decode() == "a 𝒜"
        )
    assert driver.describe(file).adds_bos


@pytest.mark.parametrize("scheme", ["first", "never"])
def test_mistral_s_space_goes_where_its_checkpoint_puts_it(driver, tmp_path, scheme):
    content = description(metaspace(scheme), sentencepiece=True)
    add(content, "[INST]")
    keys = {"metaspace.prepend_scheme": scheme, "add_space_prefix": True}
    path = rig.write_gguf(tmp_path / "model.gguf", content, **keys)
    assert_agrees(driver, path, content, ["<s>[INST] The fox</s>[INST]The", *TEXTS])
    assert driver.describe(path).ends == {"</s>"}


@pytest.mark.parametrize("flat", [True, False])
def test_scores_that_are_all_alike_or_whole_numbers(driver, tmp_path, flat):
    """Runs of spaces merge last, whatever their ids, as in Llama 2's and Mistral's vocabularies."""
    content = FAMILIES["default"]()
    model = content["model"]
    model["merges"] = sorted(model["merges"], key=lambda pair: not "".join(pair).strip("▁"))
    ranks = [at if text.strip("▁") else 9999 for text, at in model["vocab"].items()]
    scores = [-1000.0 if flat else -rank for rank in ranks]
    path = rig.write_gguf(tmp_path / "model.gguf", content, scores=scores)
    # SentencePiece joins the leftmost of equal pairs, which no list of merges can say.
    assert_agrees(driver, path, content, [text for text in TEXTS if "  " not in f" {text}"])
    assert_agrees(driver, path, content, ["The  quick", "a  b"])


@pytest.mark.parametrize(
    ("name", "keys", "normalizer"),
    [
        ("stablelm2", {"normalizer.nfc": True}, {"type": "NFC"}),
        ("qwen2", {"normalizer.nfc": False}, None),
        ("stablelm2", {"normalizer.lowercase": True}, {"type": "Lowercase"}),
    ],
)
def test_a_gguf_may_state_its_normalizer(driver, tmp_path, name, keys, normalizer):
    content = description(byte_level(split(QWEN)), normalizer)
    path = rig.write_gguf(tmp_path / "model.gguf", content, pre=name, **keys)
    assert_agrees(driver, path, content)


def saved_by_tokenizers(content, folder):
    folder.mkdir()
    tokenizers.Tokenizer.from_str(json.dumps(content)).save(str(folder / "tokenizer.json"))
    assert json.loads((folder / "tokenizer.json").read_bytes())["version"] == "2.0"
    return folder


VERSION_2 = [
    *(FAMILIES[name] for name in ["qwen35", "llama-bpe", "smollm", "default"]),
    *(lambda at=at: description(*STEPS[at]) for at in (15, 16, 18)),
    lambda: description(metaspace("first"), sentencepiece=True),
    lambda: description(metaspace("always", cut=True), sentencepiece=True),
]


@pytest.mark.parametrize("make", VERSION_2)
def test_version_2_of_tokenizer_json(driver, tmp_path, make):
    content = make()
    assert_agrees(driver, saved_by_tokenizers(content, tmp_path / "model"), content)


def test_version_2_s_roles_and_its_other_syntax(driver, tmp_path):
    content = description(byte_level(split(r"\s+$")))
    pieces = [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
    bos, eos = add(content, "[A]"), add(content, "[B]")
    content["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "[A]", "type_id": 0}}, pieces[0]],
        "pair": pieces,
        "special_tokens": {"[A]": {"id": "[A]", "ids": [bos], "tokens": ["[A]"]}},
    }
    folder = saved_by_tokenizers(content, tmp_path / "model")
    text = (folder / "tokenizer.json").read_text("utf-8").replace("oniguruma", "fancy_regex")
    content = json.loads(text) | {"role_to_token": {"eos_token": "[B]"}}
    assert_agrees(driver, rig.write_folder(folder, content), content)
    facts = driver.describe(folder)
    assert (facts.bos, facts.eos, facts.adds_bos) == (bos, eos, True)
