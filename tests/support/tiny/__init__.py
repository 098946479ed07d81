"""Tiny models of every architecture, the same on every machine, in both kinds of file.

    model = tiny.build("qwen35moe")                # any key of tiny.RECIPES
    model = tiny.build("qwen3", seed=2, hidden_size=256)     # with changes to its config
    tiny.write_checkpoint(model, folder, dtype="BF16", shards=3)
    tiny.write_gguf(model, path, types=tiny.quantized("Q8_0"), shards=2)
    tiny.write_gguf(tiny.build("qwen35moe-wide"), path, types=tiny.random_blocks("IQ3_S"))
    tiny.read_checkpoint(folder)                   # a real or a trained one, for write_gguf

Both writers return what `-m` takes. Token ids below 256 are bytes, and the chat format is ChatML.
"""

from .blocks import float_twin, quantized, random_blocks
from .checkpoint import read_checkpoint, write_checkpoint
from .gguf_file import write_gguf
from .recipes import RECIPES
from .weights import Model, build, smallest

__all__ = [
    "RECIPES",
    "Model",
    "build",
    "float_twin",
    "quantized",
    "random_blocks",
    "read_checkpoint",
    "smallest",
    "write_checkpoint",
    "write_gguf",
]
