"""Tiny models with vision towers, as their real writers left them. See make_towers.py.

The archive has a folder for each, with `checkpoint/`, `model.gguf` and `mmproj.gguf`.
recorded/towers.json has what `transformers` gave for each of the questions.
"""

import hashlib
import shutil
from pathlib import Path

import numpy as np
from core.image.pictures import noise
from PIL import Image

ARCHIVE = Path(__file__).parent / "tower_archives/towers.tar.xz"
# The most tokens for a picture, which an mmproj file does not keep; 0 where it does.
TOKENS = {"smolvlm": 0, "qwen35": 128, "qwen4exp": 128, "gemma4": 70, "gemma4-small": 70}
TOKENS |= {"gemma4-unified": 70}
# Each question's pictures. Qwen keeps the first's size, enlarges the second and shrinks the third.
QUESTIONS = [[(92, 60)], [(23, 41), (200, 131)]]
TEXT = "What is here?"


def unpack(folder):
    shutil.unpack_archive(ARCHIVE, folder)
    return folder


def flags(folder, name, kind):
    """Those that name a model, from -m on."""
    if kind == "checkpoint":
        return (folder / name / kind,)
    limit = ("--image-max-tokens", TOKENS[name])
    return (folder / name / "model.gguf", "--mmproj", folder / name / "mmproj.gguf", *limit)


def picture(width, height, seed=0):
    """Blots of colour, which resizing does not average away."""
    blots = noise(width // 5 + 1 + seed, height // 5 + 1, 3).repeat(5, 0).repeat(5, 1)
    return Image.fromarray(blots[:height, :width])


def write_picture(folder, width, height, seed=0):
    path = folder / f"{width}x{height}-{seed}.png"
    picture(width, height, seed).save(path)
    return path


def digest(ids):
    return hashlib.sha256(np.array(ids, "<i4").tobytes()).hexdigest()[:16]
