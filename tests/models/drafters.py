"""Tiny DFlash and EAGLE-3 drafters with random weights. make_drafters.py tells how they were made.

The archive holds a checkpoint of each, with the published names, and what llama.cpp's converter
made of it. recorded/drafters.json has llama.cpp's drafts after each token of a greedy reply.
"""

import shutil
from pathlib import Path

from . import vectors

ARCHIVE = Path(__file__).parent / "drafter_archives/drafters.tar.xz"
# Each one's target, among the written models.
TARGETS = {
    "dflash": "qwen35",
    "dflash-causal": "gemma4-small",
    "dflash2": "qwen35",
    "dflash2-streams": "qwen4exp",
    "eagle3": "qwen35",
    "eagle3-speculators": "gpt-oss",
}
TOKENS = 6


def prompt_of(name):
    """More than a chunk. But llama.cpp's attention is dense on the converter's Flash-Next, which is
    right only within the indexer's budget."""
    return vectors.prompt(23 if TARGETS[name] == "qwen4exp" else 131)


def drafts_of(name):
    return 15 if name.startswith("dflash") else 4


def unpack(folder):
    """The paths of each, by kind."""
    shutil.unpack_archive(ARCHIVE, folder)
    return {
        name: {"checkpoint": folder / name, "gguf": folder / f"{name}.gguf"} for name in TARGETS
    }
