"""Tiny models that embed or rerank, as their real writers left them, and the texts that they and
two real ones are given. make_poolers.py tells how they were made."""

import json
import shutil
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).parent / "pooler_archives/poolers.tar.xz"
EMBEDDERS = ["bert-cls", "xlmr-mean", "qwen3-embedding"]
RERANKERS = ["xlmr-reranker", "qwen3-reranker"]
REAL_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
REAL_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is well known for its museums.",
    "About 3.7 million people live in Berlin, which makes it Germany's largest city.",
    "Naïve café owners in Zürich ﬁnd 東京 far away 🔥",
    "x",
    "The ferry to Bodø leaves at noon, unless the wind rises; then it waits. " * 3 + "Or not.",
    "New York City has more than eight million inhabitants.",
]
# Past the context of the encoders.
LONG = " ".join(f"Berlin had {n} bridges in the year {1700 + n}." for n in range(90))


def unpack(folder):
    """The folder then has NAME/ and NAME.gguf for each."""
    shutil.unpack_archive(ARCHIVE, folder)
    return folder


def recorded(name):
    """For TEXTS and then LONG, which is cut. A cross-encoder also scores a pair of long texts."""
    rows = json.loads((Path(__file__).parent / "recorded/poolers.json").read_text())[name]
    return np.array([row.split() if isinstance(row, str) else row for row in rows], dtype=float)
