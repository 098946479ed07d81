#!/usr/bin/env python3
"""The cost of a step with EAGLE-3, DFlash or DFlash2, as a multiple of a plain step.

It writes each drafter for the model's sizes, with the published proportions and random weights. No
draft of those is accepted, so a token is a whole step, and the figure is the number of tokens that
a step of the trained drafter must give to break even. A reply's last steps have room for fewer
drafts, so a short one makes the cost seem lower.
"""

import json
import math
import random
import struct
import tempfile
from pathlib import Path
from typing import Any

import command

Shapes = dict[str, tuple[int, ...]]

HEAD, KV_HEADS, DFLASH_LAYERS, REDUCED = 128, 8, 5, 32000
KERNEL, GROUP, RANK = 2, 16, 256
DRAFTS = {"eagle3": (3,), "dflash": (7, 15), "dflash2": (7, 15)}


def layer_config(width: int, vocabulary: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": round(3.4 * width / 256) * 256,
        "num_attention_heads": KV_HEADS * min(4, math.ceil(width / HEAD / KV_HEADS)),
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD,
        "max_position_embeddings": 262144,
        "vocab_size": vocabulary,
    }


def layer_shapes(config: dict[str, Any], prefix: str, inputs: int) -> Shapes:
    width, inner = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * HEAD
    shapes: Shapes = {f"self_attn.{each}_proj": (KV_HEADS * HEAD, inputs) for each in "kv"}
    shapes |= {"self_attn.q_proj": (queries, inputs), "self_attn.o_proj": (width, queries)}
    shapes |= {f"mlp.{each}_proj": (inner, width) for each in ("gate", "up")}
    shapes |= {"mlp.down_proj": (width, inner)}
    shapes |= {f"{each}_layernorm": (width,) for each in ("input", "post_attention")}
    return {f"{prefix}.{name}.weight": shape for name, shape in shapes.items()}


def eagle3(config: dict[str, Any]) -> Shapes:
    width = config["hidden_size"]
    config |= {"num_hidden_layers": 1, "draft_vocab_size": REDUCED}
    shapes = layer_shapes(config, "midlayer", 2 * width)
    shapes |= {"midlayer.hidden_norm.weight": (width,), "norm.weight": (width,)}
    shapes |= {"fc.weight": (width, 3 * width), "lm_head.weight": (REDUCED, width)}
    return shapes | {"d2t": (REDUCED,)}


def dflash(config: dict[str, Any], target_layers: int, has_selector: bool) -> Shapes:
    width = config["hidden_size"]
    taps = [1 + (target_layers - 4) * i // (DFLASH_LAYERS - 1) for i in range(DFLASH_LAYERS)]
    own: dict[str, Any] = {"mask_token_id": 0, "target_layer_ids": taps}
    config |= {"architectures": ["DFlashDraftModel"], "num_hidden_layers": DFLASH_LAYERS}
    config |= {"dflash_config": own}
    shapes: Shapes = {"fc.weight": (width, len(taps) * width)}
    shapes |= {"hidden_norm.weight": (width,), "norm.weight": (width,)}
    for prefix in (f"layers.{i}" for i in range(DFLASH_LAYERS)):
        shapes |= layer_shapes(config, prefix, width)
        shapes |= {f"{prefix}.self_attn.{each}_norm.weight": (HEAD,) for each in "qk"}
        for name in ("attention_conv", "mlp_conv") if has_selector else ():
            rows = 2 * KERNEL * width // GROUP
            shapes[f"{prefix}.{name}.base_kernel"] = (2, KERNEL, width)
            shapes[f"{prefix}.{name}.kernel_projection.weight"] = (rows, width)
    if has_selector:
        own |= {"conv_kernel_size": KERNEL, "conv_group_size": GROUP}
        own |= {"selector_rank": RANK, "selector_top_k": 16}
        shapes["candidate_selector.hidden_projection.weight"] = (RANK, width)
        for book in ("predecessor", "successor"):
            shapes[f"candidate_selector.{book}_codebook"] = (config["vocab_size"], RANK)
    return shapes


def write_checkpoint(folder: Path, config: dict[str, Any], shapes: Shapes) -> None:
    """Weights are BF16 of about 0.01, of either sign. `d2t` is zeros, for the lowest ids."""
    (folder / "config.json").write_text(json.dumps(config))
    dice = random.Random(1)
    noise = bytes(
        byte for _ in range(500009) for byte in (dice.randrange(128), dice.choice(b"<\xbc"))
    )
    sizes = {name: math.prod(shape) * (8 if name == "d2t" else 2) for name, shape in shapes.items()}
    header, start = {}, 0
    for name, size in sizes.items():
        kind = "I64" if name == "d2t" else "BF16"
        header[name] = {"dtype": kind, "shape": shapes[name], "data_offsets": [start, start + size]}
        start += size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, size in sizes.items():
            content = bytes(size) if name == "d2t" else noise
            for done in range(0, size, len(content)):
                file.write(content[: size - done])


def main() -> None:
    parser = command.parser(__doc__)
    for size in ("width", "layers", "vocabulary"):
        parser.add_argument(f"--{size}", type=int, required=True, help="the model's")
    parser.add_argument("--kind", action="append", choices=DRAFTS, help="by default, all")
    parser.add_argument("--tokens", type=int, default=256)
    options, flags = parser.parse_known_args()

    def speed(*drafting: object) -> float:
        words = ("-m", options.model, "-p", 0, "-n", options.tokens, "-r", 1, *flags, *drafting)
        found = command.ask(options.program, "bench", *words)
        return float(found["decode_tps"] * (1 - found["accepted"] / options.tokens))

    plain = speed()
    print(f"plain: {1000 / plain:.2f} ms a step", flush=True)
    for kind in options.kind or DRAFTS:
        config = layer_config(options.width, options.vocabulary)
        is_eagle3 = kind == "eagle3"
        shapes = eagle3(config) if is_eagle3 else dflash(config, options.layers, kind == "dflash2")
        with tempfile.TemporaryDirectory() as folder:
            write_checkpoint(Path(folder), config, shapes)
            for drafts in DRAFTS[kind]:
                cost = plain / speed("--draft-model", folder, "--draft", drafts)
                print(f"{kind}, {drafts} drafts: {cost:.2f} plain steps", flush=True)


if __name__ == "__main__":
    main()
