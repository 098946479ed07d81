#!/usr/bin/env python3
"""Write model.gguf and mmproj.gguf with a published vision model's shapes and random weights.

    tools/benchmarks/shape_tower.py qwen3.6-27b FOLDER

It is shape_model.py with a tower in F16, and with the tokens and the template that pictures need.
Any of that script's qwen35 shapes gets the tower of Qwen3.6-27B.
"""

import argparse
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shape_model import metadata, write_header, write_weights
from shapes import F16, F32, MIXES, SHAPES, Keys, Mix, Shape, Tensor, bias, matrix, norm

PATCH = 16
SMOLVLM = Shape("llama", 30, 576, 9, 3, 64, 1536, 49280)
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else 'MARK' }}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def linear(name: str, columns: int, rows: int, gain: float = 1) -> Iterator[Tensor]:
    yield matrix(name, (columns, rows), F16, gain)
    yield bias(name, rows)


@dataclass(frozen=True)
class Tower:
    """What both kinds share."""

    layers: int
    width: int
    heads: int
    ffn: int
    side: int  # of the table of positions

    def keys(self, text_width: int) -> Keys:
        sizes = {
            "projection_dim": text_width,
            "image_size": self.side * PATCH,
            "patch_size": PATCH,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn,
            "block_count": self.layers,
            "attention.head_count": self.heads,
            "attention.layer_norm_epsilon": 1e-6,
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
        }
        general = {"general.architecture": "clip", "general.type": "mmproj"}
        flags = {"clip.has_vision_encoder": True, "clip.use_gelu": True}
        return general | flags | {f"clip.vision.{key}": value for key, value in sizes.items()}

    def patches(self, name: str) -> Tensor:
        return Tensor(name, (PATCH, PATCH, 3, self.width), F32, 1 / math.sqrt(3 * PATCH**2))

    def body(self, projections: dict[str, int]) -> Iterator[Tensor]:
        width, gain = self.width, 1 / math.sqrt(2 * self.layers)
        yield from (self.patches("v.patch_embd.weight"), bias("v.patch_embd", width))
        yield Tensor("v.position_embd.weight", (width, self.side**2), F32, 0.1)
        for block in (f"v.blk.{index}" for index in range(self.layers)):
            for name in (f"{block}.ln1", f"{block}.ln2"):
                yield from (norm(name, width), bias(name, width))
            for name, count in projections.items():
                yield from linear(f"{block}.attn_{name}", width, count * width)
            yield from linear(f"{block}.attn_out", width, width, gain)
            yield from linear(f"{block}.ffn_up", width, self.ffn)
            yield from linear(f"{block}.ffn_down", self.ffn, width, gain)
        yield from (norm("v.post_ln", width), bias("v.post_ln", width))


def write(path: Path, keys: Keys, tensors: list[Tensor]) -> None:
    with path.open("wb") as out:
        write_header(out, tensors, keys)
        write_weights(out, tensors, random.Random(1))


def write_text_model(
    folder: Path, keys: Keys, tensors: list[Tensor], mark: str, words: list[str]
) -> None:
    """The words take the places of the vocabulary's last fillers."""
    places = slice(-3 - len(words), -3)
    keys["tokenizer.ggml.tokens"][places] = words
    keys["tokenizer.ggml.token_type"][places] = [3] * len(words)
    template = {"tokenizer.chat_template": TEMPLATE.replace("MARK", mark)}
    write(folder / "model.gguf", keys | template, tensors)


def write_qwen(name: str, folder: Path) -> None:
    shape, tower = SHAPES[name], Tower(27, 1152, 16, 4304, 48)
    words = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
    mix = MIXES[shape.mix]
    write_text_model(folder, metadata(name, mix), list(shape.tensors(mix)), "".join(words), words)
    keys = {"clip.projector_type": "qwen3vl_merger", "clip.vision.spatial_merge_size": 2}
    tensors = [*tower.body({"qkv": 3}), tower.patches("v.patch_embd.weight.1")]
    tensors += linear("mm.0", 4 * tower.width, 4 * tower.width)
    tensors += linear("mm.2", 4 * tower.width, shape.width)
    write(folder / "mmproj.gguf", tower.keys(shape.width) | keys, tensors)


def write_smolvlm(name: str, folder: Path) -> None:
    tower, mix = Tower(12, 768, 12, 3072, 32), Mix(1, F16, F16)
    words = ["<image>", "<fake_token_around_image>", "<global-img>", "\n\n"]
    words += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    write_text_model(
        folder, metadata(name, mix, SMOLVLM), list(SMOLVLM.tensors(mix)), words[0], words
    )
    keys = {
        "clip.projector_type": "idefics3",
        "clip.vision.projector.scale_factor": 4,
        "clip.vision.preproc_image_size": 2048,
    }
    tensors = [*tower.body(dict.fromkeys("qkv", 1))]
    tensors += [matrix("mm.model.fc", (16 * tower.width, SMOLVLM.width), F16)]
    write(folder / "mmproj.gguf", tower.keys(SMOLVLM.width) | keys, tensors)


def main() -> None:
    writers = {name: write_qwen for name, shape in SHAPES.items() if "qwen35" in shape.arch}
    writers["smolvlm-256m"] = write_smolvlm
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=writers)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    writers[options.shape](options.shape, options.folder)


if __name__ == "__main__":
    main()
