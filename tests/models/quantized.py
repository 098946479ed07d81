"""Tiny quantized checkpoints as their real writers left them. make_quantized.py tells how they were
made, and recorded/quantized.json has what `transformers` gave on their decoded weights."""

import json
import shutil
import struct
from pathlib import Path

ARCHIVES = Path(__file__).parent / "quantized_archives"
# One token, and a prompt that is read in two chunks.
LENGTHS = [1, 41]


def unpack(folder):
    """Each becomes a folder of its name."""
    for path in ARCHIVES.glob("*.tar.xz"):
        shutil.unpack_archive(path, folder)
    return folder


def read_tensors(path):
    """By name: the type, the shape and the bytes. NumPy lacks some of the types."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    head = json.loads(data[8:start])
    head.pop("__metadata__", None)
    body = data[start:]
    return {
        name: (each["dtype"], each["shape"], body[slice(*each["data_offsets"])])
        for name, each in head.items()
    }


def write_tensors(path, tensors):
    head, end = {}, 0
    for name, (kind, shape, data) in tensors.items():
        head[name] = {"dtype": kind, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(head).encode()
    body = b"".join(data for _, _, data in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)
