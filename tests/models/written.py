"""Tiny models as their real writers left them. make_written.py tells how they were made.

Each archive in archives/ holds `checkpoint/`, from `save_pretrained`, and mostly `model.gguf`, from
llama.cpp's converter. recorded/written.json has what `transformers` gave for each.
"""

import shutil
from pathlib import Path

ARCHIVES = Path(__file__).parent / "archives"
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz"))
PATHS = {"checkpoint": "checkpoint", "gguf": "model.gguf"}
# Beside those, for a checkpoint that has an MTP block, which model.gguf lacks.
WITH_MTP = "with-mtp.gguf"
ONLY_MTP = "mtp-model.gguf"


def unpack(name, folder):
    """The model's paths, by kind."""
    shutil.unpack_archive(ARCHIVES / f"{name}.tar.xz", folder)
    return {kind: folder / path for kind, path in PATHS.items() if (folder / path).exists()}
