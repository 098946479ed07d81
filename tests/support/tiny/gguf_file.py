"""GGUF files with the names, row orders and keys that published ones have."""

import re

import gguf
import numpy as np

from .blocks import quantized
from .vocabulary import QWEN_PATTERN
from .weights import head_width, is_hybrid

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3_5_moe_text": gguf.MODEL_ARCH.QWEN35MOE,
}

KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "nextn_predict_layers": "mtp_num_hidden_layers",
}

MTP_NAMES = {
    "mtp.fc.weight": "eh_proj",
    "mtp.pre_fc_norm_embedding.weight": "enorm",
    "mtp.pre_fc_norm_hidden.weight": "hnorm",
    "mtp.norm.weight": "shared_head_norm",
}


def rope_of(config):
    return config.get("rope_parameters") or {
        "rope_theta": config["rope_theta"],
        **(config.get("rope_scaling") or {}),
    }


def model_keys(config):
    rope = rope_of(config)
    keys = {key: config[source] for key, source in KEYS.items() if config.get(source)}
    keys["block_count"] = config["num_hidden_layers"] + config.get("mtp_num_hidden_layers", 0)
    keys["rope.freq_base"] = float(rope["rope_theta"])
    if rope.get("rope_type") == "yarn":
        keys["rope.scaling.type"] = "yarn"
        keys["rope.scaling.factor"] = rope["factor"]
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if is_hybrid(config):
        keys["ssm.inner_size"] = config["linear_num_value_heads"] * config["linear_value_head_dim"]
        keys["rope.dimension_count"] = int(head_width(config) * rope["partial_rotary_factor"])
        keys["rope.dimension_sections"] = [*rope["mrope_section"], 0]
    return keys


def add_tokenizer(writer, model):
    names = {number: text for text, number in model.tokenizer["model"]["vocab"].items()}
    added = {token["id"]: token["content"] for token in model.tokenizer["added_tokens"]}
    ids = range(model.config["vocab_size"])
    kinds = dict.fromkeys(names, gguf.TokenType.NORMAL) | dict.fromkeys(
        added, gguf.TokenType.CONTROL
    )
    names |= added
    merges = model.tokenizer["model"]["merges"]
    first_step = model.tokenizer["pre_tokenizer"]["pretokenizers"][0]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(
        "qwen2" if first_step.get("pattern") == {"Regex": QWEN_PATTERN} else "smollm"
    )
    writer.add_token_list([names.get(number, f"[PAD{number}]") for number in ids])
    writer.add_token_types([kinds.get(number, gguf.TokenType.UNUSED) for number in ids])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(model.config["bos_token_id"])
    writer.add_eos_token_id(model.config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(model.template)


def llama3_divisors(config):
    rope, head = rope_of(config), head_width(config)
    frequencies = float(rope["rope_theta"]) ** (-np.arange(0, head, 2) / head)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.float32(1 / (kept + (1 - kept) / rope["factor"]))


def tile_value_heads(config, name, values):
    """A checkpoint keeps a key head's value heads together; GGUF deals them out in turn."""
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    axis = 1 if "out_proj" in name else 0
    keys = 2 * key_heads * config["linear_key_head_dim"] if re.search("qkv|conv1d", name) else 0
    order = np.arange(values.shape[axis])
    order[keys:] = order[keys:].reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1).ravel()
    return values.take(order, axis)


def convert(config, name, values):
    if config["model_type"] == "llama" and re.search("[qk]_proj", name):
        halves = values.reshape(-1, 2, head_width(config) // 2, values.shape[-1])
        return halves.swapaxes(1, 2).reshape(values.shape)
    if "linear_attn.norm" in name:
        return values
    if "linear_attn" in name:
        values = -np.exp(values) if name.endswith("A_log") else values.squeeze()
        return tile_value_heads(config, name, values)
    if is_hybrid(config) and "norm" in name:
        return values + 1
    return values[0] if "shared_expert_gate" in name else values


def gguf_tensors(model):
    config, layers = model.config, model.config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(ARCHITECTURES[config["model_type"]], layers + 1)
    for name, values in model.weights.items():
        if name in MTP_NAMES:
            stored = f"blk.{layers}.nextn.{MTP_NAMES[name]}.weight"
        else:
            plain = name.replace("mtp.layers.0", f"model.layers.{layers}")
            stored = names.get_name(plain.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias"))
        yield stored, convert(config, name, values)
    if rope_of(config).get("rope_type") == "llama3":
        yield "rope_freqs.weight", llama3_divisors(config)


def fused_tensors(model):
    """Some files have q, k and v in one tensor; some of hybrids, the experts' gate and up."""
    joined, *parts = "attn_qkv", "attn_q", "attn_k", "attn_v"
    if is_hybrid(model.config):
        joined, *parts = "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps"
    tensors = dict(gguf_tensors(model))
    for first in [name for name in tensors if name.endswith(f".{parts[0]}.weight")]:
        pieces = [tensors.pop(first.replace(parts[0], part)) for part in parts]
        tensors[first.replace(parts[0], joined)] = np.concatenate(pieces, axis=-2)
    return tensors.items()


def write_gguf(model, path, types=None, shards=1, fused=False):
    """`types` comes from blocks.py; without it, all is F32. Returns the first shard."""
    architecture = gguf.MODEL_ARCH_NAMES[ARCHITECTURES[model.config["model_type"]]]
    tensors = []
    for name, values in fused_tensors(model) if fused else gguf_tensors(model):
        is_matrix = values.ndim > 1 and not re.search("conv1d|gate_inp", name)
        kind, data, scales = (types if types and is_matrix else quantized("F32"))(name, values)
        tensors.append((name, data, kind))
        if scales is not None:
            for suffix, factors in (("scale", scales), ("input_scale", scales * 0 + 0.03)):
                tensors.append((name.removesuffix("weight") + suffix, factors, None))

    per_shard = -(-len(tensors) // shards) if shards > 1 else 0
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=per_shard)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in model_keys(model.config).items():
        adders.get(type(value), writer.add_array)(f"{architecture}.{key}", value)
    add_tokenizer(writer, model)
    for name, data, kind in tensors:
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
