"""The real model's quantized files, and the text on which their perplexity is taken."""

import hashlib
from pathlib import Path

from support import tiny

SOURCE = Path("/usr/share/common-licenses/GPL-3")  # on every Debian and Ubuntu
CONTEXT = 512
TYPES = ["Q8_0", "Q4_0"]


def write_text(folder):
    """Four contexts' worth, and its digest."""
    text = " ".join(SOURCE.read_text().split()[60:1860]).encode()
    (folder / "text.txt").write_bytes(text)
    return folder / "text.txt", hashlib.sha256(text).hexdigest()


def write_quantized(model, kind, folder):
    types = tiny.quantized(lambda name: "Q8_0" if name == "token_embd.weight" else kind)
    return tiny.write_gguf(model, folder / f"{kind}.gguf", types)
