"""A tiny hybrid whose MTP block was trained on a counting rhyme, so that its drafts are accepted.

model = trained.load()      # for tiny.write_checkpoint and tiny.write_gguf
ids = list(trained.PROMPT.encode())
"""

from pathlib import Path

from support import tiny
from support.tiny.checkpoint import read_bf16_safetensors

WEIGHTS = Path(__file__).parent / "recorded/trained-mtp.safetensors"

CONFIG = tiny.RECIPES["qwen35"] | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "full_attention_interval": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "rope_parameters": tiny.RECIPES["qwen35"]["rope_parameters"] | {"mrope_section": [3, 3, 2]},
}

COLOURS = ["red", "green", "blue"]
ANIMALS = ["fox", "owl", "hare", "newt", "crow"]
DEEDS = ["counts", "hides", "finds", "drops"]
THINGS = ["apples", "stones", "shells", "buttons", "acorns", "feathers", "keys"]


def rhyme(first, count):
    """Each word follows from its like a line earlier, so the model needs its memory."""
    return "".join(
        f"the {COLOURS[n % 3]} {ANIMALS[n % 5]} {DEEDS[n % 4]} {n % 11} {THINGS[n % 7]}.\n"
        for n in range(first, first + count)
    )


PROMPT = rhyme(0, 2)


def load():
    return tiny.Model(CONFIG, read_bf16_safetensors(WEIGHTS))
