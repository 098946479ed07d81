"""The models whose MTP drafts are compared with llama.cpp's."""

from support import tiny

from . import trained, vectors

TOKENS = 48
DRAFTS = 3
MARGIN = 2 * vectors.FLOAT_TOLERANCE  # two logits nearer than this may come in either order

# Random weights accept no drafts, but theirs change with any slip in the block's wiring.
NAMES = ["trained", "qwen35", "qwen35moe"]


def model_and_prompt(name):
    if name == "trained":
        return trained.load(), list(trained.PROMPT.encode())
    return tiny.build(name, tie_word_embeddings=False), vectors.prompt(9)


def assert_as_recorded(run, entries):
    """A run's tokens and drafts are those that an oracle recorded, and enough are compared."""
    assert run["tokens"] == [each["token"] for each in entries], f"its tokens are {run['tokens']}"
    compared = 0
    for drafted in run["drafts"]:
        expected = entries[drafted["at"] - 1]["drafts"][: len(drafted["tokens"])]
        assert drafted["tokens"][: len(expected)] == expected, f"{drafted}, not {expected}"
        compared += len(expected)
    assert compared >= 30, f"only {compared} drafts were compared"
