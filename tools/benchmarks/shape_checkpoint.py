#!/usr/bin/env python3
"""Write a quantized checkpoint folder with a published model's shapes and random weights.

    tools/benchmarks/shape_checkpoint.py qwen3.6-27b qwen3.6-27b-awq --quant awq

It is to checkpoints what shape_model.py is to GGUF files, and serves only for timing. As in most
published ones, the embeddings, the routers, the norms and Gated DeltaNet's small projections stay
in BF16, and so does the head, except in nvfp4-mixed. There is no vision tower, and only GLM has an
MTP block. Needs NumPy.
"""

import argparse
import json
import math
import os
import random
import re
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checkpoint_formats import FORMATS, SIZES, Config, Format, Stored, bf16, floats
from shape_model import vocabulary
from shapes import MIXES, SHAPES, Glm, Qwen, Shape, Tensor

SHARD_BYTES = 1 << 30
MOST_PIECES = 1024  # of one write
FAMILIES = {
    "llama": ("mistral", "Mistral"),
    "qwen3": ("qwen3", "Qwen3"),
    "qwen3moe": ("qwen3_moe", "Qwen3Moe"),
    "qwen35": ("qwen3_5_text", "Qwen3_5"),
    "qwen35moe": ("qwen3_5_moe_text", "Qwen3_5Moe"),
    "glm5-next": ("glm5_next_text", "Glm5Next"),
}
NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_a": "linear_attn.A_log",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{
        f"ffn_{part}{kind}": f"mlp.{module}{part}_proj"
        for part in ("gate", "up", "down")
        for kind, module in (("", ""), ("_exps", "experts.{}."), ("_shexp", "shared_expert."))
    },
}
GLM_NAMES = NAMES | {
    **{
        f"hc_{part}_{each}": f"hc_{part}_{each}"
        for part in ("attn", "ffn")
        for each in ("fn", "base", "scale")
    },
    **{f"ssm_conv1d_{part}": f"self_attn.{part}_conv1d" for part in "qkv"},
    **{f"ssm_{part}": f"self_attn.{part}_proj" for part in ("f_a", "f_b", "g_a", "g_b")},
    **{f"ffn_{part}_shexp": f"mlp.shared_experts.{part}_proj" for part in ("gate", "up", "down")},
    **{f"nextn.{part}": part for part in ("eh_proj", "enorm", "hnorm")},
    "nextn.shared_head_norm": "shared_head.norm",
    "ssm_beta": "self_attn.b_proj",
    "ssm_dt.bias": "self_attn.dt_bias",
    "ssm_a": "self_attn.A_log",
    "ssm_norm": "self_attn.o_norm",
    "attn_q_a": "self_attn.q_a_proj",
    "attn_q_a_norm": "self_attn.q_a_layernorm",
    "attn_q_b": "self_attn.q_b_proj",
    "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
    "attn_kv_a_norm": "self_attn.kv_a_layernorm",
    "attn_v_b": "self_attn.kv_b_proj",
    "indexer.attn_q_b": "self_attn.indexer.wq_b",
    "indexer.attn_k": "self_attn.indexer.wk",
    "indexer.k_norm": "self_attn.indexer.k_norm",
    "indexer.k_norm.bias": "self_attn.indexer.k_norm.bias",
    "indexer.proj": "self_attn.indexer.weights_proj",
    "indexer_compressor_gate": "self_attn.indexer.index_kpool_compress_gate",
    "indexer_compressor_ape": "self_attn.indexer.index_kpool_compress_ape",
    "exp_probs_b.bias": "mlp.gate.e_score_correction_bias",
}
BARE = re.compile("hc_|index_kpool")  # parameters that are no module's weight


def is_supported(shape: Shape) -> bool:
    return shape.arch in FAMILIES and not (shape.arch == "llama" and shape.experts)


def is_hybrid(shape: Shape) -> bool:
    return isinstance(shape, Qwen) and shape.delta_value_heads > 0


def glm_keys(shape: Glm) -> Config:
    """Those that differ from the defaults of `transformers`, in a smaller shape too."""
    return {
        "first_k_dense_replace": shape.dense_layers,
        "num_nextn_predict_layers": 1,
        "num_key_value_heads": shape.heads,
        "linear_num_heads": shape.heads,
        "q_lora_rank": shape.query_rank,
        "kv_lora_rank": shape.rank,
        "qk_nope_head_dim": shape.head_dim,
        "v_head_dim": shape.head_dim,
        "index_n_heads": shape.index_heads,
        "index_head_dim": 128,
        "index_topk": shape.budget,
        "index_kpool": 4,
    }


def config_of(shape: Shape, stored_as: Format) -> Config:
    keys, (model_type, family) = shape.keys(), FAMILIES[shape.arch]
    rope = {"rope_type": "default", "rope_theta": keys.get("rope.freq_base")}
    config = {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": model_type,
        "dtype": "bfloat16",
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "intermediate_size": keys["feed_forward_length"],
        "max_position_embeddings": keys["context_length"],
        "rms_norm_eps": keys["attention.layer_norm_rms_epsilon"],
        "rope_parameters": rope,
        "sliding_window": None,
        "tie_word_embeddings": shape.tied,
        "vocab_size": shape.vocab,
        "eos_token_id": shape.vocab - 1,
    }
    if shape.experts:
        config |= {
            "num_experts": shape.experts,
            "num_experts_per_tok": shape.experts_used,
            "moe_intermediate_size": shape.ffn,
            "norm_topk_prob": True,
        }
    if isinstance(shape, Qwen) and is_hybrid(shape):
        config |= {
            "rope_parameters": rope | {"partial_rotary_factor": 0.25},
            "full_attention_interval": 4,
            "linear_num_key_heads": shape.delta_key_heads,
            "linear_num_value_heads": shape.delta_value_heads,
        }
        config |= {"shared_expert_intermediate_size": shape.ffn} if shape.experts else {}
    config |= glm_keys(shape) if isinstance(shape, Glm) else {}
    return config | ({"quantization_config": stored_as.config} if stored_as.config else {})


def tokenizer_of(size: int) -> Config:
    tokens = vocabulary(size)["tokenizer.ggml.tokens"]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": tokens[number], "special": True, **flags}
            for number in range(size - 3, size)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: number for number, text in enumerate(tokens[:-3])},
            "merges": ["t h"],
        },
    }


def constant(module: str, tensor: Tensor, shape: Shape) -> Stored:
    mean = tensor.mean
    if module.endswith("A_log"):
        mean = math.log(-mean)
    elif is_hybrid(shape) and "linear_attn" not in module:
        mean -= 1  # their norms are stored less one
    dims = (tensor.dims[-1], 1, tensor.dims[0]) if module.endswith("conv1d") else tensor.dims[::-1]
    name = module + ".weight" * (tensor.name.endswith(".weight") and not BARE.search(module))
    return Stored(name, "BF16", dims, floats("BF16", tensor.std, mean))


def tensors_of(shape: Shape, stored_as: Format, kept: re.Pattern[str]) -> Iterator[Stored]:
    names = GLM_NAMES if isinstance(shape, Glm) else NAMES
    shared = "shared_expert", f"layers.{shape.layers}."
    for tensor in shape.tensors(MIXES["q8_0"]):
        name = tensor.name.removesuffix(".weight")
        if name.endswith("attn_k_b"):  # it is in one matrix with the values'
            continue
        layer = re.fullmatch(r"blk\.(\d+)\.(.*)", name)
        module = f"model.layers.{layer[1]}.{names[layer[2]]}" if layer else names[name]
        if module.endswith(("norm", "conv1d", "A_log", "bias")) or BARE.search(module):
            yield constant(module, tensor, shape)
            continue
        write = stored_as.head if module == "lm_head" else bf16
        if module.endswith(("_proj", "_qkv", "_z")):
            write = stored_as.feed_forward if ".mlp." in module else stored_as.attention
        if kept.search(module) or (stored_as.keeps_shared and any(s in module for s in shared)):
            write = bf16
        columns, rows, planes = (*tensor.dims, 1, 1)[:3]
        if name.endswith("attn_v_b"):
            rows, planes = 2 * rows * planes, 1
        for plane in range(planes):
            yield from write(module.format(plane), rows, columns, tensor.std)


def shards_of(tensors: Iterator[Stored]) -> list[list[Stored]]:
    shards: list[list[Stored]] = [[]]
    filled = 0
    for tensor in tensors:
        if filled > SHARD_BYTES:
            shards.append([])
            filled = 0
        shards[-1].append(tensor)
        filled += tensor.size
    return shards


def pieces_of(tensor: Stored, rng: random.Random) -> Iterator[memoryview]:
    """Cuts it from random places in its pool. A pool of just its size is its contents."""
    pool, left, unit = tensor.pool.data.cast("B"), tensor.size, SIZES[tensor.dtype]
    while left:
        start = int(rng.random() * len(pool) / unit / 2) * unit if len(pool) != left else 0
        piece = pool[start : start + left]
        left -= len(piece)
        yield piece


def write_shard(path: Path, tensors: list[Stored], seed: int, sparse: bool) -> None:
    header: Config = {"__metadata__": {"format": "pt"}}
    tensors = sorted(tensors, key=lambda tensor: -SIZES[tensor.dtype])  # which aligns them
    end = 0
    for tensor in tensors:
        span = [end, end := end + tensor.size]
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    rng = random.Random(f"{seed} {path.name}")
    pieces = [memoryview(struct.pack("<Q", len(text)) + text)]
    pieces += [piece for tensor in tensors if not sparse for piece in pieces_of(tensor, rng)]
    with path.open("wb", buffering=0) as out:
        done = 0
        while done < len(pieces):
            written = os.writev(out.fileno(), pieces[done : done + MOST_PIECES])
            while done < len(pieces) and written >= len(pieces[done]):
                written -= len(pieces[done])
                done += 1
            if written:
                pieces[done] = pieces[done][written:]
        out.truncate(8 + len(text) + end)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=[name for name in SHAPES if is_supported(SHAPES[name])])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quant", choices=FORMATS, required=True)
    parser.add_argument("--keep", default="^$", help="a regex of more modules to leave in BF16")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sparse", action="store_true", help="holes for the weights: plans only")
    options = parser.parse_args()

    shape, stored_as, folder = SHAPES[options.shape], FORMATS[options.quant], options.folder
    shards = shards_of(tensors_of(shape, stored_as, re.compile(options.keep)))
    files = {
        f"model-{number:05}-of-{len(shards):05}.safetensors": tensors
        for number, tensors in enumerate(shards, start=1)
    }
    total = sum(tensor.size for tensors in shards for tensor in tensors)
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        writes = [
            pool.submit(write_shard, folder / name, tensors, options.seed, options.sparse)
            for name, tensors in files.items()
        ]
        places = {tensor.name: name for name, tensors in files.items() for tensor in tensors}
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        (folder / "config.json").write_text(json.dumps(config_of(shape, stored_as), indent=2))
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer_of(shape.vocab)))
        for write in writes:
            write.result()
    print(f"{folder}: {total / 1e9:.2f} GB in {len(files)} shards")


if __name__ == "__main__":
    main()
