"""Hugging Face checkpoint folders, laid out as each family is published."""

import json
import re
import struct

import numpy as np

from .vocabulary import SPECIALS
from .weights import Model, attends, is_hybrid, round_to_bf16

WRAPPERS = {
    "qwen3_5_text": ("qwen3_5", "Qwen3_5"),
    "qwen3_5_moe_text": ("qwen3_5_moe", "Qwen3_5Moe"),
}

VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 2}


def published_config(config, wrapped):
    if not is_hybrid(config):
        return config
    kinds = [
        "full_attention" if attends(config, layer) else "linear_attention"
        for layer in range(config["num_hidden_layers"])
    ]
    text = config | {"layer_types": kinds}
    model_type, family = WRAPPERS[config["model_type"]]
    if not wrapped:
        return text | {"architectures": [f"{family}ForCausalLM"]}
    return {
        "architectures": [f"{family}ForConditionalGeneration"],
        "model_type": model_type,
        "text_config": text,
        "tie_word_embeddings": config["tie_word_embeddings"],
        "vision_config": VISION | {"out_hidden_size": config["hidden_size"]},
    }


def published_weights(model, wrapped):
    """Experts have a tensor each, but a hybrid's own layers stack them, with gate and up in one."""
    hybrid, weights = is_hybrid(model.config), {}
    for name, values in model.weights.items():
        match = re.fullmatch(r"(.*\.experts)\.(\w+)\.weight", name)
        if not match:
            weights[name] = values
        elif not hybrid or name.startswith("mtp."):
            for expert, plane in enumerate(values):
                weights[f"{match[1]}.{expert}.{match[2]}.weight"] = plane
        elif match[2] == "gate_proj":
            up = model.weights[f"{match[1]}.up_proj.weight"]
            weights[f"{match[1]}.gate_up_proj"] = np.concatenate([values, up], axis=1)
        elif match[2] == "down_proj":
            weights[f"{match[1]}.down_proj"] = values
    if not (hybrid and wrapped):
        return weights
    return {re.sub(r"^model\.", "model.language_model.", key): weights[key] for key in weights} | {
        "model.visual.patch_embed.proj.weight": np.ones((16, 3, 2, 2, 2), np.float32),
        "model.visual.blocks.0.attn.qkv.weight": np.ones((48, 16), np.float32),
    }


def encode(values, dtype):
    if dtype == "BF16":
        return (round_to_bf16(values).view(np.uint32) >> 16).astype("<u2").tobytes()
    return values.astype({"F32": "<f4", "F16": "<f2"}[dtype]).tobytes()


def write_safetensors(path, weights, dtype):
    """By hand, as the library's NumPy side has no BF16."""
    header, pieces, offset = {"__metadata__": {"format": "pt"}}, [], 0
    for name, values in sorted(weights.items()):
        pieces.append(encode(values, dtype))
        span = [offset, offset := offset + len(pieces[-1])]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *pieces]))
    return offset


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_checkpoint(model, folder, dtype="F32", shards=1, wrapped=True):
    """Without `wrapped`, a hybrid is saved as a text model alone."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", published_config(model.config, wrapped))
    write_json(folder / "tokenizer.json", model.tokenizer)
    write_json(
        folder / "tokenizer_config.json",
        {"eos_token": SPECIALS[-1], "chat_template": model.template},
    )
    weights = published_weights(model, wrapped)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", weights, dtype)
        return folder
    files, total = {}, 0
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        part = dict(list(weights.items())[shard::shards])
        total += write_safetensors(folder / file, part, dtype)
        files |= dict.fromkeys(part, file)
    index = {"metadata": {"total_size": total}, "weight_map": files}
    write_json(folder / "model.safetensors.index.json", index)
    return folder


def read_bf16_safetensors(path):
    from safetensors import deserialize

    weights = {}
    for name, tensor in sorted(deserialize(path.read_bytes())):
        assert tensor["dtype"] == "BF16"
        bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
        weights[name] = bits.view(np.float32).reshape(tensor["shape"])
    return weights


def read_checkpoint(folder):
    """A dense text model in one BF16 file."""
    return Model(
        config=json.loads((folder / "config.json").read_bytes()),
        weights=read_bf16_safetensors(folder / "model.safetensors"),
        tokenizer=json.loads((folder / "tokenizer.json").read_bytes()),
        template=json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"],
    )
