"""Has nvidia-modelopt, compressed-tensors and auto-round quantize tiny models.

    python -m models.make_quantized [WRITER...]

Nothing that they leave is changed. Each model's decoded twin is what `transformers` runs.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
import transformers
from support.tiny import vocabulary

from . import make_written as written
from . import quantized, vectors
from .oracles import quantizers, transformers_model

SMALL = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 32}
SMALL |= {"tie_word_embeddings": True}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
HYBRID = written.HYBRID | EXPERTS | {"hidden_size": 64, "shared_expert_intermediate_size": 128}
HYBRID |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
HYBRID |= {"head_dim": 64, "num_attention_heads": 2}
GEMMA = written.GEMMA | written.GEMMA_MOE | {"hidden_size": 64, "intermediate_size": 64}
GEMMA |= {"num_hidden_layers": 1, "layer_types": ["full_attention"], "moe_intermediate_size": 64}
GEMMA |= {"global_head_dim": 64}
MINIMAX = {"num_local_experts": 3, "num_experts_per_tok": 2, "rotary_dim": 32, "head_dim": 64}
NEMOTRON = written.NEMOTRON | written.NEMOTRON_MOE | {"hybrid_override_pattern": "ME*"}
NEMOTRON |= {"hidden_size": 64, "moe_latent_size": 64, "moe_intermediate_size": 128}
NEMOTRON |= {"n_routed_experts": 4, "moe_shared_expert_intermediate_size": 128}
NEMOTRON |= {"num_nextn_predict_layers": 0, "tie_word_embeddings": False}
GLM = written.GLM | {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128}
GLM |= {
    "layer_types": ["full_attention", "linear_attention"],
    "mlp_layer_types": ["dense", "sparse"],
}
GLM |= {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "moe_intermediate_size": 128}
GLM |= {"linear_attn_config": written.KDA | {"head_dim": 64, "num_heads": 2}}
# The class, its text configuration, and that of its vision tower.
MODELS = {
    "dense": ("Qwen2ForCausalLM", {}, None),
    "untied": ("LlamaForCausalLM", {"tie_word_embeddings": False}, None),
    # Neither size is a whole number of blocks of 128.
    "ragged": ("LlamaForCausalLM", {"hidden_size": 192, "intermediate_size": 320}, None),
    "moe": ("Qwen3MoeForCausalLM", EXPERTS | {"norm_topk_prob": True}, None),
    "hybrid": ("Qwen3_5MoeForConditionalGeneration", HYBRID | written.MROPE, written.QWEN_TOWER),
    "next": ("Qwen3NextForCausalLM", HYBRID, None),
    "minimax": ("MiniMaxM2ForCausalLM", MINIMAX, None),
    "nemotron": ("NemotronHForCausalLM", NEMOTRON, None),
    "glm": ("Glm5NextForConditionalGeneration", GLM, written.GLM_TOWER),
    "gemma": ("Gemma4ForCausalLM", GEMMA, None),
}
# For each writer, by the checkpoint's name: the model, and the writer's options.
RECIPES = {
    "modelopt": {
        "nvfp4": ("hybrid", {"*": "NVFP4_DEFAULT"}),
        "nvfp4-glm": ("glm", {"*": "NVFP4_DEFAULT"}),
        # As NVIDIA publishes it.
        "nvfp4-glm-mlp": ("glm", {"*": "NVFP4_MLP_ONLY"}),
        "nvfp4-gemma": ("gemma", {"*": "NVFP4_DEFAULT"}),
        "nvfp4-nemotron": ("nemotron", {"*": "NVFP4_DEFAULT", "*mixer.in_proj": "FP8_DEFAULT"}),
        "fp8": ("moe", {"*": "FP8_DEFAULT"}),
        "mixed": (
            "dense",
            {
                "*": "NVFP4_DEFAULT",
                "*self_attn": "FP8_DEFAULT",
                "*o_proj": "FP8_PER_CHANNEL_PER_TOKEN",
                "*down_proj": "MXFP8_DEFAULT",
            },
        ),
        "fp8-block": ("dense", {"*": "FP8_2D_BLOCKWISE_WEIGHT_ONLY"}),
    },
    "compressed_tensors": {
        "nvfp4": ("next", {"Linear": "NVFP4"}),
        "mxfp4": ("dense", {"Linear": "MXFP4A16"}),
        "fp8": (
            "untied",
            {
                "re:.*[qk]_proj": "FP8",
                "re:.*[vo]_proj": "FP8_DYNAMIC",
                "re:.*(gate|up)_proj": "FP8_BLOCK",
                "re:.*down_proj": "MXFP8A16",
                "lm_head": "FP8_DYNAMIC",
            },
        ),
        "w4a16": ("moe", {"Linear": "W4A16"}),
        "integers": (
            "dense",
            {
                "re:.*[qo]_proj": "W8A16",
                "re:.*[kv]_proj": "W8A8",
                "re:.*gate_proj": "W4A16/32",
                "re:.*(up|down)_proj": "W4A16_ASYM/64",
            },
        ),
    },
    "auto_round": {
        "fp8": ("ragged", {"format": "fp8", "scheme": "FP8_BLOCK"}),
        "fp8-minimax": ("minimax", {"format": "fp8", "scheme": "FP8_BLOCK"}),
        "gptq": ("dense", {"format": "auto_gptq", "group_size": 64, "sym": False}),
        "awq": ("next", {"format": "auto_awq", "group_size": 32, "sym": False}),
        "symmetric": ("ragged", {"format": "auto_round", "layer_config": {"o_proj": {"bits": 8}}}),
        "asymmetric": ("moe", {"format": "auto_round", "group_size": 64, "sym": False}),
    },
}


def vary(model):
    """Groups get sizes and middles of their own, so that each has its own scale and zero point."""
    for name, weight in model.state_dict().items():
        if "proj" in name and weight.ndim > 1 and weight.shape[-1] % 32 == 0:
            runs = weight.view(*weight.shape[:-1], -1, 32)
            runs.add_(written.levels((*runs.shape[:-1], 1), 0.03))
            runs.mul_(2 ** (torch.randint(-2, 1, (*runs.shape[:-1], 1)) / 2))
            weight.mul_(1 + torch.rand(*weight.shape[:-2], 1, 1) / 4)
            weight[..., :128, :128].mul_(0.7)


def save_checkpoint(name, folder):
    class_name, text, tower = MODELS[name]
    made = getattr(transformers, class_name)
    text = json.loads(json.dumps(written.COMMON | SMALL | text))
    torch.manual_seed(1)
    config = {"text_config": text, "vision_config": tower, "tie_word_embeddings": True}
    model = made(made.config_class(**(config if tower else text)))
    written.randomize(model)
    vary(model)
    model.to(torch.bfloat16).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=written.byte_level_tokenizer(), eos_token=vocabulary.SPECIALS[2]
    ).save_pretrained(folder)


def make(writer, recipe, folder, archive):
    model, options = RECIPES[writer][recipe]
    source, made, twin = (folder / each for each in ("source", "made", "twin"))
    save_checkpoint(model, source)
    decode = getattr(quantizers, writer)(source, made, options)
    quantizers.write_twin(source, made, decode, twin)
    archive.add(made, f"{writer}-{recipe}", filter=written.anonymous)
    return vectors.record(transformers_model.Model(twin), quantized.LENGTHS)


def main():
    recorded = vectors.load("quantized") if sys.argv[1:] else {}
    for writer in sys.argv[1:] or RECIPES:
        with tarfile.open(quantized.ARCHIVES / f"{writer}.tar.xz", "w:xz") as archive:
            for recipe in RECIPES[writer]:
                with tempfile.TemporaryDirectory() as folder:
                    recorded[f"{writer}-{recipe}"] = make(writer, recipe, Path(folder), archive)
        vectors.save("quantized", recorded)


if __name__ == "__main__":
    main()
