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
