"""Texts, small trained tokenizers, their files, and the driver."""

import functools
import json
import random
import subprocess
from collections import Counter
from types import SimpleNamespace

import gguf
from tokenizers import Tokenizer

CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SENTENCEPIECE_CONTROL = ["<unk>", "<s>", "</s>"]
PLAIN_ADDED = ["<think>", "<think>more"]

SAMPLES = [
    "The quick brown fox doesn't jump; they'RE sure we'll see, I'M told, it'ſ 'd 'tis.",
    "def main(argv):\n\tif x >= 10 and y != 0x1F:\r\n        return {'a': [1, 2]}  # ok/\n/\n\n",
    "1 12 123 1234 12345 1234567 3.14159 1,000,000 ²³½ Ⅻ ٣٤٥٦ １２３４ a1b22",
    "naïve café cafe\u0301 A\u030a \u212b \u2126 q\u0323\u0307 q\u0307\u0323 ﬁ ＡＢ İß \u0958",
    "你好，世界。今天天气很好！ こんにちは、カタカナ ｶﾞ 한국어 \u1112\u1161\u11ab 가\u11a7",
    "Привет, мир! Γειά σου ΣΟΦΟΣ. مرحبا بالعالم שָׁלוֹם नमस्ते दुनिया สวัสดีครับ",
    "😀 👨‍👩‍👧 🇯🇵 ❤️ 𝒜𝓑 \U0010ffff \ufeff \ufffd ▁ ▁▁x Ġ Ċ <0x41>",
    "a  b   c \n \n\n  d\xa0\xa0e\u2003f\u3000 g\u0085 \u180e \u180ex\u2028\u200b\x0b\x0c\x1c  ",
    "\x00\x01\x04 a\x06b \x1b[0m \x7f \u00ad",
    "camelCaseWord HTTPServer XMLHttp's ǅungla $100+<tag>=^~|`x` ...!!! --- a.example/b?c=d",
]
FRAGMENTS = [*CONTROL, *SENTENCEPIECE_CONTROL, *PLAIN_ADDED, "<|im_", " ", "  ", "\n", "\t", "'s"]


@functools.cache
def varied_texts():
    """The samples, and seeded splices of them with added tokens and white space."""
    chance = random.Random(1)

    def fragment():
        sample = chance.choice(SAMPLES)
        start = chance.randrange(len(sample))
        cut = sample[start : start + chance.randint(1, 14)]
        return chance.choice(FRAGMENTS) if chance.random() < 0.3 else cut

    spliced = ["".join(fragment() for _ in range(chance.randint(1, 12))) for _ in range(400)]
    return ["", *SAMPLES, *FRAGMENTS, *spliced]


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def byte_level(*before, regex=False, prefix=False):
    step = {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True}
    return {"type": "Sequence", "pretokenizers": [*before, {**step, "use_regex": regex}]}


def metaspace(scheme, cut=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": cut}


def added_token(index, content, **options):
    flags = dict.fromkeys(["special", "normalized", "lstrip", "rstrip", "single_word"], False)
    return {"id": index, "content": content, **flags, **options}


def spell_bytes(data):
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return data.decode("latin-1").translate({byte: 256 + at for at, byte in enumerate(hidden)})


@functools.cache
def train(sentencepiece):
    """Tokens and merges from the commonest runs of uncut text. They cross word boundaries, so any
    wrong cut shows. Every way to make a token is a merge, as in converted vocabularies."""
    text = "".join([*SAMPLES * 3, *(text for text in varied_texts() if "<" not in text)])
    if sentencepiece:
        text = text.replace(" ", "▁")
        alphabet = [character for character, _ in Counter(text).most_common(150)]
    else:
        text = spell_bytes(text.encode())
        alphabet = list(spell_bytes(bytes(range(256))))
    runs = Counter(text[at : at + size] for size in range(2, 7) for at in range(len(text) - size))
    letters = set(alphabet)
    common = [run for run, _ in runs.most_common(3000) if letters.issuperset(run)]
    tokens = alphabet + [run for run in common if run != "<0x41>"]
    known = set(tokens)
    cuts = ([token[:at], token[at:]] for token in tokens for at in range(1, len(token)))
    return tokens, [cut for cut in cuts if known.issuperset(cut)]


def description(pre_tokenizer, normalizer=None, sentencepiece=False, **model_options):
    """The content of a tokenizer.json."""
    tokens, merges = train(sentencepiece)
    model = {"type": "BPE", "merges": merges}
    if sentencepiece:
        tokens = [*SENTENCEPIECE_CONTROL, *(f"<0x{byte:02X}>" for byte in range(256)), *tokens]
        model.update(byte_fallback=True, fuse_unk=True, unk_token="<unk>")
        added = [added_token(at, text, special=True) for at, text in enumerate(tokens[:3])]
    else:
        tokens = [*tokens, "Ġunreachable"]  # no merge makes it
        added = [
            added_token(len(tokens) + at, text, special=text in CONTROL)
            for at, text in enumerate(CONTROL + PLAIN_ADDED)
        ]
    model.update(vocab={token: at for at, token in enumerate(tokens)}, **model_options)
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": model,
    }


def add(content, text, special=True):
    """Appends an added token, and gives its id."""
    ids = [*content["model"]["vocab"].values(), *(token["id"] for token in content["added_tokens"])]
    content["added_tokens"].append(added_token(max(ids) + 1, text, special=special))
    return max(ids) + 1


def reference_ids(content, texts, control_as_text=False):
    tokenizer = Tokenizer.from_str(json.dumps(content))
    options = {"add_special_tokens": False}
    if hasattr(tokenizer, "compile"):  # from version 1.0 on
        tokenizer = tokenizer.compile()
        options["encode_special_tokens"] = control_as_text
    else:
        tokenizer.encode_special_tokens = control_as_text
    return [list(tokenizer.encode(text, **options).ids) for text in texts]


def write_folder(folder, content, **others):
    folder.mkdir(exist_ok=True)
    for name, value in {"tokenizer": content, **others}.items():
        (folder / f"{name}.json").write_text(json.dumps(value, ensure_ascii=False), "utf-8")
    return folder


def write_gguf(path, content, **keys):
    """`keys` add to or replace the tokenizer.ggml.* keys; None leaves one out."""
    model = content["model"]
    tokens = {at: (text, 1) for text, at in model["vocab"].items()}
    for token in content["added_tokens"]:
        tokens[token["id"]] = (token["content"], 3 if token["special"] else 4)
    texts, types = (
        list(column) for column in zip(*(tokens[at] for at in sorted(tokens)), strict=True)
    )
    values = {"tokens": texts, "token_type": types}
    if model.get("byte_fallback"):
        types[:259] = [2, 3, 3] + [6] * 256
    if model.get("byte_fallback") and keys.get("model") != "gemma4":
        values.update(model="llama", scores=[-float(at) for at in range(len(texts))])
    else:
        merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]
        values.update(model="gpt2", merges=merges)
    writer = gguf.GGUFWriter(path, "llama")
    adders = {
        list: writer.add_array,
        str: writer.add_string,
        bool: writer.add_bool,
        int: writer.add_uint32,
    }
    for key, value in {**values, **keys}.items():
        if value is not None:
            adders[type(value)](f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def assert_same_ids(texts, actual, expected, where):
    for text, ours, theirs in zip(texts, actual, expected, strict=True):
        same = ours == theirs
        assert same, f"{where} on {text[:200]!a}: {ours[:99]}, not {theirs[:99]}"


class Driver:
    def __init__(self, build, scratch):
        self.program = build / "tests/bin/tokenizer_driver"
        self.request = scratch / "request.json"

    def run(self, *arguments, status=0):
        command = [self.program, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert result.returncode == status, result.stderr
        return result

    def encode(self, model, texts, literal=(), limit=0):
        data = [text.encode() if isinstance(text, str) else text for text in texts]
        items = [
            {"bytes": text.decode("latin-1"), "literal": literal, "limit": limit} for text in data
        ]
        self.request.write_text(json.dumps({"texts": items}))
        return json.loads(self.run(model, self.request).stdout)

    def describe(self, model):
        facts = json.loads(self.run(model).stdout)
        tokens = facts.pop("tokens")
        return SimpleNamespace(
            **facts,
            pieces=[piece.encode("latin-1") for _, _, piece in tokens],
            controls={piece for control, _, piece in tokens if control},
            ends={piece for _, end, piece in tokens if end},
        )

    def refusal(self, model):
        return self.run(model, status=1).stderr
