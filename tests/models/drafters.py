"""Tiny DFlash and EAGLE-3 drafters with random weights. make_drafters.py tells how they were made.

The archive holds a checkpoint of each, with the published names, and what llama.cpp's converter
made of it. recorded/drafters.json has llama.cpp's drafts after each token of a greedy reply.
"""

import tarfile
from pathlib import Path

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
PROMPT_LENGTH = 131  # more than a chunk
TOKENS = 6


def drafts_of(name):
    return 15 if name.startswith("dflash") else 4


def unpack(folder):
    """The paths of each, by kind."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return {
        name: {"checkpoint": folder / name, "gguf": folder / f"{name}.gguf"} for name in TARGETS
    }
