"""Asks grammar_driver what a constraint matches, and for random replies that it allows."""

import json
import subprocess

from support.tiny.vocabulary import byte_characters

# Tokens that span JSON's own, or are long enough for each slice of the trie.
PIECES = ['{"', '":', '": "', '",', '"}', "},", '"]', ",\n  ", "10", "0.", "\\n", '\\"', "true"]
PIECES += ["0,0", ",1,", '","a"', "],[", "1,[1]"]
PIECES += ["ab", "abc", "aaaaa", "été", " the quick fox", "-" * 20, "=" * 130, "</", ">\n", "\n<"]


def add_pieces(folder):
    """Gives the byte-level tokenizer in the folder longer tokens."""
    path = folder / "tokenizer.json"
    tokenizer, spelling = json.loads(path.read_text()), byte_characters()
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    for piece in [*map(str.encode, PIECES), "世".encode()[:2]]:
        vocabulary.setdefault("".join(spelling[byte] for byte in piece), len(vocabulary))
    path.write_text(json.dumps(tokenizer))


class Grammars:
    def __init__(self, build, folder):
        add_pieces(folder)
        self.command = [build / "tests/bin/grammar_driver", folder]

    def ask_all(self, requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        output = subprocess.check_output(self.command, input=lines.encode())
        return [json.loads(line) for line in output.splitlines()]

    def ask(self, **request):
        (result,) = self.ask_all([request])
        assert "message" not in result, result["message"]
        return result

    def matching(self, texts, **request):
        matches = self.ask(texts=texts, **request)["matches"]
        return [text for text, matched in zip(texts, matches, strict=True) if matched]

    def refusal(self, **request):
        return self.ask_all([request])[0].get("message", "it was not refused")

    def walks(self, count, **request):
        return ended(self.ask(walks=count, **request))


def ended(result):
    """No walk may meet a dead end, or a mask that differs from trying each token."""
    assert {walk["end"] for walk in result["walks"]} == {"ended"}, result
    return result["walks"]
