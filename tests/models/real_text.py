"""The real model's quantized files, and the texts on which their perplexity is taken.

Rounding activations to 8 bits moves this model's perplexity by up to 1% on a thousand tokens, in
llama.cpp too. So the tolerance holds on a short text only in float arithmetic, and otherwise takes
the long one.
"""

import hashlib
from pathlib import Path

from support import tiny

from . import vectors

LICENCES = Path("/usr/share/common-licenses")  # on every Debian and Ubuntu
TOLERANCE = 0.003

# Files, the words taken from them, and the context. These give 62, 1020 and some 10,000 scores.
TEXTS = {
    "brief": (["GPL-3"], slice(60, 190), 64),
    "short": (["GPL-3"], slice(60, 1860), 512),
    "long": (["GPL-3", "GFDL-1.3", "LGPL-2.1", "MPL-2.0", "Apache-2.0"], slice(None), 512),
}


def write_text(name, folder):
    files, part, _ = TEXTS[name]
    words = [word for file in files for word in (LICENCES / file).read_text().split()]
    (folder / f"{name}.txt").write_text(" ".join(words[part]))
    return folder / f"{name}.txt"


def text_flags(name, folder):
    """For either engine."""
    return "-f", write_text(name, folder), "-c", TEXTS[name][2], "-t", 1


def digest(folder):
    return hashlib.sha256(write_text("short", folder).read_bytes()).hexdigest()


def write_model(model, kind, folder):
    table = "Q8_0" if kind == "Q4_0" else kind
    types = tiny.quantized(lambda name: table if name == "token_embd.weight" else kind)
    return tiny.write_gguf(model, folder / f"{kind}.gguf", types)


def perplexity(build, plugin, path, *flags):
    result = vectors.sparkplug(build, "perplexity", "-m", path, "--plugin", plugin, *flags)
    return result["perplexity"]
