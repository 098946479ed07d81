"""The real model's quantized files, and the texts on which their perplexity is taken.

Rounding activations to 8 bits moves this model's perplexity by up to 1% on a thousand tokens, in
llama.cpp too. So the tolerance holds on a short text only in float arithmetic. Integer kernels are
held on the long text, or by their divergence from float arithmetic, which has far less noise.
"""

import hashlib
import subprocess
from pathlib import Path

import numpy as np
from support import tiny

from . import k_blocks, vectors

LICENCES = Path("/usr/share/common-licenses")  # on every Debian and Ubuntu
TOLERANCE = 0.003
ROUNDING_COST = 0.0015  # the most that the tuned kernels may add

# Files, the words taken from them, and the context. These give 62, 1020 and some 10,000 scores.
TEXTS = {
    "brief": (["GPL-3"], slice(60, 190), 64),
    "short": (["GPL-3"], slice(60, 1860), 512),
    "long": (["GPL-3", "GFDL-1.3", "LGPL-2.1", "MPL-2.0", "Apache-2.0"], slice(None), 512),
}

# Unlike the licences, it cannot have been among the model's training data.
PROSE = (
    "The ferry left at ten past six, before the bakery had opened, so we ate the last of the "
    "apples on deck. Fog lay over the estuary. According to the timetable the crossing takes 55 "
    "minutes, but the tide was against us, and it was nearly eight when the island's water tower "
    "came into view.\n\nWhy do tides vary so much? The Moon and the Sun both pull on the sea. "
    "When they are in line, twice a month, their effects add up, and the range here grows from "
    "2.1 to 4.6 metres. A few lines of Python give a rough forecast:\n\n"
    "def height(hours, mean=3.0, amplitude=1.7):\n"
    "    return mean + amplitude * math.cos(2 * math.pi * hours / 12.42)\n"
)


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


def q4_k_m(name, values):
    """The types that llama-quantize gives this model, nearly. Only the rows of ffn_down are a
    multiple of 256 long, as the K formats need."""
    if "ffn_down" not in name:
        return tiny.quantized("Q8_0" if name == "token_embd.weight" else "Q5_0")(name, values)
    layer = int(name.split(".")[1])
    return (k_blocks.q6_k if layer < 3 or layer > 25 or layer % 3 == 2 else k_blocks.q4_k)(values)


def write_model(model, kind, folder):
    types = q4_k_m if kind == "Q4_K_M" else tiny.quantized(kind)
    return tiny.write_gguf(model, folder / f"{kind}.gguf", types)


def log_probabilities(build, plugin, path, text):
    """A row after each of the text's first 127 tokens."""
    command = [build / "tests/bin/write_logits", path, plugin, text, "128"]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr
    rows = np.frombuffer(done.stdout, np.float32).reshape(127, -1)
    return np.array([vectors.log_softmax(row) for row in rows])


def perplexity(build, plugin, path, *flags):
    result = vectors.sparkplug(build, "perplexity", "-m", path, "--plugin", plugin, *flags)
    return result["perplexity"]
