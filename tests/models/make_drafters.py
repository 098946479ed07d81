"""Writes tiny drafters, has llama.cpp's converter convert them, and records llama.cpp's drafts.

    LLAMA_CPP_SOURCE=~/llama.cpp LLAMA_CPP_BIN=~/llama.cpp/build/bin python -m models.make_drafters

`transformers` has no class for these, so the checkpoints are written here, with the names and keys
that the converter reads.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import safetensors.torch
import torch
from support.tiny import vocabulary

from . import drafters, vectors, written
from .make_written import anonymous, convert, levels
from .oracles import llama_drafters

WIDTH, HEAD, INNER, RANK, KERNEL, GROUP, REDUCED = 64, 32, 96, 32, 2, 16, 128
LAYER = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": HEAD,
    "hidden_act": "silu",
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e5,
    "vocab_size": vocabulary.SIZE,
    "tie_word_embeddings": False,
}
DFLASH = LAYER | {"architectures": ["DFlashDraftModel"], "model_type": "qwen3", "block_size": 16}
DFLASH |= {"num_hidden_layers": 2}
DFLASH2 = DFLASH | {"architectures": ["DFlash2DraftModel"], "is_causal": False}
MASK = {"mask_token_id": 258}
SELECTOR = {"conv_kernel_size": KERNEL, "conv_group_size": GROUP, "selector_rank": RANK}
SELECTOR |= MASK | {"selector_top_k": 7}
EAGLE3 = LAYER | {"model_type": "llama", "num_hidden_layers": 1}


def sliding(window):
    kinds = ["sliding_attention", "full_attention"]
    return {"use_sliding_window": True, "sliding_window": window, "layer_types": kinds}


CONFIGS = {
    "dflash": DFLASH | {"dflash_config": MASK | {"target_layer_ids": [0, 2]}},
    "dflash-causal": DFLASH
    | sliding(24)
    | {"dflash_config": MASK | {"target_layer_ids": [1, 2, 4], "causal": True}},
    "dflash2": DFLASH2
    | sliding(2048)
    | {"dflash_config": SELECTOR | {"target_layer_ids": [0, 1, 2], "output_multiplier": 1.5}},
    "dflash2-streams": DFLASH2
    | {"dflash_config": SELECTOR | {"target_layer_ids": [0, 2], "final_logit_softcapping": 3.0}},
    "eagle3": EAGLE3 | {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": REDUCED},
    "eagle3-speculators": {
        "architectures": ["Eagle3DraftModel"],
        "transformer_layer_config": EAGLE3,
        "draft_vocab_size": vocabulary.SIZE,
        "eagle_aux_hidden_state_layer_ids": [0, 1, 1],
        "norm_before_residual": True,
        "norm_before_fc": True,
    },
}


def layer_shapes(prefix, inputs):
    shapes = {
        "self_attn.q_proj": (4 * HEAD, inputs),
        "self_attn.k_proj": (2 * HEAD, inputs),
        "self_attn.v_proj": (2 * HEAD, inputs),
        "self_attn.o_proj": (WIDTH, 4 * HEAD),
        "mlp.gate_proj": (INNER, WIDTH),
        "mlp.up_proj": (INNER, WIDTH),
        "mlp.down_proj": (WIDTH, INNER),
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
    }
    return {f"{prefix}.{name}.weight": shape for name, shape in shapes.items()}


def dflash_shapes(config):
    own = config["dflash_config"]
    shapes = {"fc.weight": (WIDTH, len(own["target_layer_ids"]) * WIDTH)}
    shapes |= {"hidden_norm.weight": (WIDTH,), "norm.weight": (WIDTH,)}
    for prefix in ("layers.0", "layers.1"):
        shapes |= layer_shapes(prefix, WIDTH)
        shapes |= {f"{prefix}.self_attn.{each}_norm.weight": (HEAD,) for each in "qk"}
        for conv in ("attention_conv", "mlp_conv") if "selector_rank" in own else ():
            shapes[f"{prefix}.{conv}.base_kernel"] = (2, KERNEL, WIDTH)
            shapes[f"{prefix}.{conv}.kernel_projection.weight"] = (
                2 * KERNEL * WIDTH // GROUP,
                WIDTH,
            )
    if "selector_rank" in own:
        shapes["candidate_selector.hidden_projection.weight"] = (RANK, WIDTH)
        for book in ("predecessor", "successor"):
            shapes[f"candidate_selector.{book}_codebook"] = (vocabulary.SIZE, RANK)
    return shapes


def eagle3_shapes(config):
    prefix = "layers.0" if "transformer_layer_config" in config else "midlayer"
    shapes = layer_shapes(prefix, 2 * WIDTH) | {f"{prefix}.hidden_norm.weight": (WIDTH,)}
    shapes |= {"fc.weight": (WIDTH, 3 * WIDTH), "norm.weight": (WIDTH,)}
    shapes["lm_head.weight"] = (config["draft_vocab_size"], WIDTH)
    if config.get("norm_before_fc"):
        shapes |= {
            "input_norm.weight": (3 * WIDTH,),
            "embed_tokens.weight": (vocabulary.SIZE, WIDTH),
        }
    return shapes


def random_tensor(name, shape):
    if len(shape) == 1:
        return 1 + levels(shape, 0.1)
    return levels(shape, 0.4 if name.endswith(("base_kernel", "codebook")) else 0.08)


def save_checkpoint(config, folder):
    torch.manual_seed(1)
    shapes = (dflash_shapes if "dflash_config" in config else eagle3_shapes)(config)
    tensors = {name: random_tensor(name, shape).bfloat16() for name, shape in shapes.items()}
    if config.get("draft_vocab_size") == REDUCED:
        kept = torch.randperm(vocabulary.SIZE)[:REDUCED].sort().values
        tensors["d2t"] = kept - torch.arange(REDUCED)
        tensors["t2d"] = torch.isin(torch.arange(vocabulary.SIZE), kept)
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def make(name, folder, target):
    save_checkpoint(CONFIGS[name], folder / name)
    path = folder / f"{name}.gguf"
    convert(folder / name, path, "--target-model-dir", str(target["checkpoint"]))
    prompt = drafters.prompt_of(name)
    return llama_drafters.record(
        target["gguf"], path, prompt, drafters.TOKENS, drafters.drafts_of(name)
    )


def main():
    with tempfile.TemporaryDirectory() as made, tempfile.TemporaryDirectory() as targets:
        recorded = {
            name: make(name, Path(made), written.unpack(target, Path(targets) / name))
            for name, target in drafters.TARGETS.items()
        }
        with tarfile.open(drafters.ARCHIVE, "w:xz") as archive:
            for path in sorted(Path(made).iterdir()):
                archive.add(path, path.name, filter=anonymous)
    vectors.save("drafters", recorded)


if __name__ == "__main__":
    main()
