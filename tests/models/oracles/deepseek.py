"""DeepSeek-V4 as its makers publish it, and its MTP block as an oracle for drafts.

`transformers` reads that layout and writes only its names. It has no MTP block for this family, so
the block is its own layer and mixer, joined as in llama.cpp.
"""

import json
import re
import tempfile
from pathlib import Path

import safetensors.torch
import torch

from . import transformers_model

FP8 = re.compile(r"(wq_[ab]|attn\.wkv|wo_[ab]|shared_experts\.w\d|[eh]_proj)\.weight$")
FP4 = re.compile(r"\.experts\.\d+\.w\d\.weight$")
BF16 = re.compile(r"(embed|head|wkv|wgate|weights_proj|gate)\.weight$")
RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": 4}
RATIOS |= {"heavily_compressed_attention": 128}


def deal_experts(model):
    """The tables start as zeros. These name an expert twice in some rows, as pruned models do."""
    for name, table in model.state_dict().items():
        if name.endswith("tid2eid"):
            table.copy_(torch.randint(0, model.config.n_routed_experts, table.shape))


def exponents(shape, least):
    return torch.randint(least, least + 2, shape, dtype=torch.uint8).view(torch.float8_e8m0fnu)


def quantized(name, weight):
    """FP8 has one magnitude in each block, which the converter's Q8_0 keeps."""
    scale = name.removesuffix("weight") + "scale"
    if FP4.search(name):
        rows, columns = weight.shape
        codes = torch.tensor([1, 5, 11, 12], dtype=torch.uint8)[torch.randint(0, 4, weight.shape)]
        packed = (codes[:, 0::2] | codes[:, 1::2] << 4).view(torch.int8)
        return {name: packed, scale: exponents((rows, columns // 32), 121)}
    if FP8.search(name):
        blocks = [-(-size // 128) for size in weight.shape]
        return {name: (weight.sign() * 192).to(torch.float8_e4m3fn), scale: exponents(blocks, 115)}
    return {name: weight.bfloat16() if BF16.search(name) else weight}


def mtp_tensors(tensors, width):
    """Those of a layer that has neither a compressor nor a table, each in another order."""
    own = {name: each for name, each in tensors.items() if name.startswith("hc_head")}
    own |= {f"{part}norm.weight": tensors["norm.weight"] for part in ("", "e", "h")}
    own |= {f"{part}_proj.weight": torch.randn(width, width) for part in "eh"}
    last = max(int(name.split(".")[1]) for name in tensors if name.startswith("layers."))
    for name, each in tensors.items():
        if name.startswith(f"layers.{last}.") and not re.search("compressor|indexer", name):
            own[name.split(".", 2)[2]] = each
    return {
        f"mtp.0.{name}": each.flatten()[torch.randperm(each.numel())].view(each.shape)
        for name, each in own.items()
    }


def published_name(name):
    name = name.removeprefix("model.").replace("embed_tokens", "embed")
    return name.replace("hc_head.hc_", "hc_head_").replace("attn.norm.", "attn.kv_norm.")


def publish(folder):
    """Rewrites what `save_pretrained` left."""
    config = json.loads((folder / "config.json").read_text())
    path = folder / "model.safetensors"
    tensors = {published_name(n): each for n, each in safetensors.torch.load_file(path).items()}
    tensors |= mtp_tensors(tensors, config["hidden_size"])
    stored = {}
    for name, weight in tensors.items():
        stored |= quantized(name, weight)
    safetensors.torch.save_file(stored, path, {"format": "pt"})
    yarn = config.pop("rope_parameters")["compress"]
    config["rope_scaling"] = {"type": "yarn", "beta_fast": 32, "beta_slow": 1}
    config["rope_scaling"] |= {k: yarn[k] for k in ("factor", "original_max_position_embeddings")}
    config["compress_ratios"] = [*(RATIOS[kind] for kind in config.pop("layer_types")), 0]
    config["num_hash_layers"] = config.pop("mlp_layer_types").count("hash_moe")
    config["qk_rope_head_dim"] = int(config["head_dim"] * config.pop("partial_rotary_factor"))
    del config["compress_rates"]
    config |= {"expert_dtype": "fp4", "topk_method": "noaux_tc"}
    config["quantization_config"] = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    config["quantization_config"] |= {"fmt": "e4m3", "scale_fmt": "ue8m0"}
    config["quantization_config"] |= {"weight_block_size": [128, 128]}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


class Drafter:
    """The block is loaded as a model of one layer, with the target's embedding and head."""

    def __init__(self, folder):
        self.target = transformers_model.Model(folder).model
        stored = safetensors.torch.load_file(folder / "model.safetensors")
        own = {name: stored[name] for name in ("embed.weight", "head.weight")}
        self.joins = {}
        for name in [each.removeprefix("mtp.0.") for each in stored if each.startswith("mtp.0.")]:
            into = self.joins if re.match("[eh](norm|_proj)", name) else own
            outside = into is self.joins or name.startswith(("hc_head", "norm"))
            into[name if outside else f"layers.0.{name}"] = stored[f"mtp.0.{name}"]
        config = json.loads((folder / "config.json").read_text())
        config |= {"num_hidden_layers": 1, "compress_ratios": [0], "num_hash_layers": 0}
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            (scratch / "config.json").write_text(json.dumps(config))
            safetensors.torch.save_file(own, scratch / "model.safetensors", {"format": "pt"})
            self.block = transformers_model.Model(scratch).model
        self.block.model.layers[0].register_forward_pre_hook(lambda *_: (self.joined,))
        for model in (self.target, self.block):
            model.model.layers[-1].register_forward_hook(self.keep)

    def keep(self, _layer, _inputs, streams):
        self.streams = streams

    def project(self, part, x):
        norm = self.joins[f"{part}norm.weight"]
        x = torch.rms_norm(x, norm.shape, norm, self.target.config.rms_norm_eps)
        scale = self.joins[f"{part}_proj.scale"].float().item()
        return x @ self.joins[f"{part}_proj.weight"].float().T * scale

    def run_target(self, ids):
        return self.target(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1]

    def hidden(self, ids):
        self.run_target(ids)
        return self.streams

    def run_block(self, ids, hidden):
        tokens = torch.tensor([ids])
        embedded = self.project("e", self.target.model.embed_tokens(tokens))
        self.joined = embedded[:, :, None] + self.project("h", hidden)
        logits = self.block(input_ids=tokens, use_cache=False).logits[0, -1]
        return logits, self.streams
