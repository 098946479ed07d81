"""Has `transformers` and llama.cpp's converter write a tiny model of each family.

    LLAMA_CPP_SOURCE=~/llama.cpp python -m models.make_written [NAME...]

The weights are random, on a few levels so that the archives are small. Nothing that the writers
leave is changed. The converter knows a byte-level tokenizer only by a hash of a published one, so
it is told the name of ours.
"""

import importlib
import json
import multiprocessing
import os
import runpy
import sys
import tarfile
import tempfile
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import transformers
from support.tiny import vocabulary

from . import vectors, written
from .oracles import deepseek, glm_mtp, mtp, nemotron_mtp, transformers_model, transformers_mtp

COMMON = {
    "vocab_size": vocabulary.SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "bos_token_id": vocabulary.END_OF_TEXT,
    "eos_token_id": vocabulary.END_OF_TURN,
    "pad_token_id": vocabulary.END_OF_TEXT,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}
HYBRID = {
    "num_hidden_layers": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
HYBRID_MOE = HYBRID | EXPERTS | {"shared_expert_intermediate_size": 64}
MROPE = {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    }
}
# The longer prompts are up to nine times the indexer's budget.
STREAMS = HYBRID | MROPE | {"hc_lowrank": 32, "output_gate_type": "sigmoid", "indexer_budget": 32}
STREAMS |= {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 32}
STREAMS |= {"indexer_compress_ratio": 4}
# This EOS, which ends an n-gram, is the last token but one of the longest prompt.
NGRAMS = {"ple_layer_ids": [2], "heads_per_ngram": 2, "ple_embed_dim": 128, "eos_token_id": 8}
NGRAMS |= {"ngram_vocab_size_base": 50, "split_ngram_parts": 4}
# Sparse attention comes early too, where every token's result counts. With so many heads, no two
# blocks tie at a score of zero.
EARLY = {"layer_types": ["full_attention", "linear_attention"] * 2, "indexer_n_heads": 16}
QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
QWEN_TOWER |= {"out_hidden_size": 64, "patch_size": 2, "num_position_embeddings": 4}
GEMMA_TOWER = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
GEMMA_TOWER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "patch_size": 2}
GEMMA_TOWER |= {"position_embedding_size": 4}
GEMMA_PATCHES = {"patch_size": 2, "mm_embed_dim": 16, "mm_posemb_size": 4, "output_proj_dims": 16}
GPT_OSS = LOCAL_EXPERTS | {"num_attention_heads": 8, "sliding_window": 48}
GEMMA = {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention"] * 2 + ["full_attention"],
    "sliding_window": 100,
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 4.0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}
GEMMA_MOE = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
GEMMA_SMALL = {
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "attention_k_eq_v": False,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": vocabulary.SIZE,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
}
# The published checkpoints have `rotary_dim`, and the converter needs it.
MINIMAX = LOCAL_EXPERTS | {"rotary_dim": 32, "scoring_func": "sigmoid"}
NEMOTRON = {"mamba_num_heads": 4, "mamba_head_dim": 32, "n_groups": 2, "ssm_state_size": 16}
NEMOTRON |= {"head_dim": 32, "layer_norm_epsilon": 1e-4}
DENSE_NEMOTRON = "M-*-M"
NEMOTRON_MOE = {"n_routed_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
NEMOTRON_MOE |= {"moe_shared_expert_intermediate_size": 96, "routed_scaling_factor": 2.5}
NEMOTRON_MOE |= {"hybrid_override_pattern": "ME*ME", "moe_latent_size": 32}
NEMOTRON_MOE |= {"num_nextn_predict_layers": 1}
# The converter reads keys that only the published configuration has. The longer prompts are up to
# nine times the indexer's budget, and the gates reach their limit.
GLM = {"num_hidden_layers": 4, "num_key_value_heads": 4, "mla_use_nope": True, "swiglu_limit": 0.8}
GLM |= {"q_lora_rank": 48, "kv_lora_rank": 96, "qk_nope_head_dim": 16, "v_head_dim": 32}
GLM |= {"index_n_heads": 16, "index_head_dim": 16, "index_topk": 32, "index_kpool": 4}
GLM |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GLM |= {"first_k_dense_replace": 1, "mlp_layer_types": ["dense"] + ["sparse"] * 3}
GLM |= {"layer_types": ["linear_attention", "full_attention"] * 2}
KDA = {"num_heads": 4, "head_dim": 16, "short_conv_kernel_size": 4, "gate_lower_bound": -5.0}
GLM |= {"linear_attn_config": KDA}
# Its second layer has no indexer of its own, and its decay has no floor.
SHARING_GLM = {"layer_types": ["full_attention"] * 2 + ["linear_attention"], "index_kpool": 2}
SHARING_GLM |= {"num_hidden_layers": 3, "indexer_types": ["full", "shared", "full"]}
SHARING_GLM |= {"first_k_dense_replace": 2, "mlp_layer_types": ["dense", "dense", "sparse"]}
SHARING_GLM |= {"linear_attn_config": KDA | {"gate_lower_bound": None, "safe_gate": False}}
GLM_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
GLM_TOWER |= {"out_hidden_size": 16, "patch_size": 2, "projection_intermediate_size": 16}
GLM_SPECIALS = ["[gMASK]", "<|user|>", "<|observation|>"]  # the converter looks these up
# The longest prompt is two heavily compressed blocks, and nine times the indexer's budget.
DEEPSEEK = {"num_hidden_layers": 4, "num_key_value_heads": 1, "sliding_window": 40, "o_groups": 2}
DEEPSEEK |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 1.0}
DEEPSEEK |= {"index_n_heads": 32, "index_head_dim": 16, "index_topk": 8, "hc_sinkhorn_iters": 3}
DEEPSEEK |= {"compress_ratios": [0, 4, 128, 4], "num_hash_layers": 2, "qk_rope_head_dim": 16}
DEEPSEEK |= {"q_lora_rank": 32, "o_lora_rank": 32, "moe_intermediate_size": 64}
# FP8 has blocks of 128.
DEEPSEEK_FP8 = {"hidden_size": 128, "q_lora_rank": 128, "o_lora_rank": 64, "index_head_dim": 64}
DEEPSEEK_FP8 |= {"moe_intermediate_size": 128, "index_n_heads": 16, "num_hidden_layers": 3}
DEEPSEEK_FP8 |= {"compress_ratios": [0, 4, 128], "num_hash_layers": 1, "intermediate_size": 128}


def yarn(**more):
    sizes = {"factor": 4.0, "original_max_position_embeddings": 1024}
    return {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6} | sizes | more}


# The model's class, its text configuration, and that of its vision tower.
MODELS = {
    "llama": ("LlamaForCausalLM", {"tie_word_embeddings": True}, None),
    "mistral": ("MistralForCausalLM", {"sliding_window": None}, None),
    "mistral-window": ("MistralForCausalLM", {"sliding_window": 80}, None),
    "mixtral": ("MixtralForCausalLM", LOCAL_EXPERTS, None),
    "qwen2": ("Qwen2ForCausalLM", yarn(attention_factor=1.4), None),
    "qwen3": ("Qwen3ForCausalLM", yarn(attn_factor=0.8782488562869419), None),
    "qwen3moe": ("Qwen3MoeForCausalLM", EXPERTS | {"norm_topk_prob": True}, None),
    "qwen35": ("Qwen3_5ForConditionalGeneration", HYBRID | MROPE, QWEN_TOWER),
    "qwen35moe": ("Qwen3_5MoeForConditionalGeneration", HYBRID_MOE | MROPE, QWEN_TOWER),
    "qwen3next": ("Qwen3NextForCausalLM", HYBRID_MOE, None),
    "qwen4exp": (
        "Qwen4ExpForConditionalGeneration",
        # As in the published model. llama.cpp takes no other width than the hidden one.
        HYBRID_MOE | STREAMS | NGRAMS | {"ple_embed_dim": 64, "heads_per_ngram": 1},
        QWEN_TOWER,
    ),
    "qwen4": ("Qwen4ForCausalLM", STREAMS | EARLY | {"indexer_compress_ratio": 2}, None),
    "qwen4moe": (
        "Qwen4MoeForCausalLM",
        HYBRID_MOE | STREAMS | NGRAMS | EARLY | {"hc_count": 3, "output_gate_type": None},
        None,
    ),
    "glm5-next": (
        "Glm5NextForConditionalGeneration",
        GLM | {"num_nextn_predict_layers": 1},
        GLM_TOWER,
    ),
    "glm5-next-sharing": ("Glm5NextForConditionalGeneration", GLM | SHARING_GLM, GLM_TOWER),
    "deepseek-v4": ("DeepseekV4ForCausalLM", DEEPSEEK | yarn() | {"intermediate_size": 64}, None),
    "deepseek-v4-mxfp4": ("DeepseekV4ForCausalLM", DEEPSEEK | yarn() | DEEPSEEK_FP8, None),
    "gpt-oss": ("GptOssForCausalLM", GPT_OSS, None),
    "gpt-oss-mxfp4": ("GptOssForCausalLM", GPT_OSS, None),
    "gemma4": ("Gemma4ForCausalLM", GEMMA, None),
    "gemma4-moe": ("Gemma4ForCausalLM", GEMMA | GEMMA_MOE | {"moe_intermediate_size": 64}, None),
    "gemma4-small": ("Gemma4ForConditionalGeneration", GEMMA | GEMMA_SMALL, GEMMA_TOWER),
    "gemma4-unified": ("Gemma4UnifiedForConditionalGeneration", GEMMA, GEMMA_PATCHES),
    "minimax-m2": ("MiniMaxM2ForCausalLM", MINIMAX, None),
    "nemotron-h": (
        "NemotronHForCausalLM",
        NEMOTRON | {"hybrid_override_pattern": DENSE_NEMOTRON},
        None,
    ),
    "nemotron-h-moe": ("NemotronHForCausalLM", NEMOTRON | NEMOTRON_MOE, None),
}
# The converter leaves a Mistral's window out, which makes its file another model. It does not know
# the other two.
WITHOUT_GGUF = ["deepseek-v4", "mistral-window", "qwen4", "qwen4moe"]
# It takes DeepSeek-V4 only as published. That has an MTP block, which gets a file of its own.
PUBLISHED_DEEPSEEK = "deepseek-v4-mxfp4"
# These also get an MTP block, which the converter writes in the file, and in one of its own: the
# oracle, and the name of its vectors.
WITH_MTP = {
    "qwen4exp": (transformers_mtp, "stream_drafts"),
    "glm5-next": (glm_mtp, "glm_drafts"),
    "nemotron-h-moe": (nemotron_mtp, "nemotron_drafts"),
}


def levels(shape, spread):
    return (torch.randint(0, 6, shape) - 2.5) * (spread / 1.7)


def randomize(model):
    """Norms and biases start as ones and zeros, where a mistake in them would not show."""
    gemma = "gemma" in model.config.model_type
    for name, weight in model.state_dict().items():
        if ".mixer." in name and name.endswith(("conv1d.weight", "up_proj", "dt_bias")):
            # Else Mamba2's state would be faint and brief, and a squared ReLU next to nothing.
            spread = 0.2 if name.endswith("up_proj") else 1.0
            weight.copy_(levels(weight.shape, spread) - 2 * name.endswith("dt_bias"))
        elif weight.ndim > 1:
            # Wide enough for gpt-oss's gates to reach their clamp.
            clamped = model.config.model_type == "gpt_oss" and name.endswith("gate_up_proj")
            weight.copy_(levels(weight.shape, 0.4 if clamped else 0.08))
        elif gemma and name.endswith(("q_norm.weight", "k_norm.weight")):
            # Gemma does not scale its scores, and trained ones have small weights here instead.
            weight.copy_(0.4 + levels(weight.shape, 0.05))
        elif "sinks" in name or "A_log" in name:
            weight.copy_(levels(weight.shape, 1.5))
        elif weight.is_floating_point():
            weight.add_(levels(weight.shape, 0.1))


def byte_level_tokenizer():
    return tokenizers.Tokenizer.from_str(json.dumps(vocabulary.tokenizer_json()))


def byte_fallback_tokenizer():
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *vocabulary.SPECIALS, "▁▁"]
    model = tokenizers.models.BPE(
        {piece: id for id, piece in enumerate(pieces)}, [("▁", "▁")], byte_fallback=True
    )
    made = tokenizers.Tokenizer(model)
    made.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    steps = tokenizers.decoders
    made.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse()])
    made.add_special_tokens(vocabulary.SPECIALS)
    first = vocabulary.SPECIALS[0]
    made.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{first} $A", special_tokens=[(first, vocabulary.END_OF_TEXT)]
    )
    made.add_tokens([f"<unused{id}>" for id in range(len(pieces), vocabulary.SIZE)])
    return made


def store_as_mxfp4(folder):
    """As the published files have it. `transformers` writes this only on a GPU, but reads it."""
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load_file(path)
    for name in [each for each in tensors if each.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = tensors.pop(name).shape
        shape, least = (experts, rows, columns // 32), 123 if "gate_up" in name else 121
        tensors[f"{name}_blocks"] = torch.randint(0, 256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(least, least + 2, shape, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def save_checkpoint(name, folder):
    class_name, text, tower = MODELS[name]
    made = getattr(transformers, class_name)
    text = json.loads(json.dumps(COMMON | text))
    torch.manual_seed(1)
    model = made(
        made.config_class(**({"text_config": text, "vision_config": tower} if tower else text))
    )
    randomize(model)
    if "deepseek" in name:
        deepseek.deal_experts(model)
    model.save_pretrained(folder)
    if name in WITH_MTP:
        oracle, _ = WITH_MTP[name]
        block = oracle.make_block(model)
        randomize(block)
        mtp.store(oracle.views(block), folder)
    if name == PUBLISHED_DEEPSEEK:
        deepseek.publish(folder)
    elif "mxfp4" in name:
        store_as_mxfp4(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_fallback_tokenizer() if "gemma" in name else byte_level_tokenizer(),
        bos_token=vocabulary.SPECIALS[0],
        eos_token=vocabulary.SPECIALS[2],
        extra_special_tokens=[vocabulary.SPECIALS[1], *(GLM_SPECIALS if "glm" in name else [])],
        chat_template=vocabulary.CHAT_TEMPLATE,
    ).save_pretrained(folder)


def as_published_dense_nemotron(checkpoint):
    """`transformers` gives every Nemotron the keys by which the converter tells a mixture."""
    config = json.loads((checkpoint / "config.json").read_text())
    del config["num_experts_per_tok"], config["n_routed_experts"], config["layers_block_type"]
    return config | {
        "hybrid_override_pattern": DENSE_NEMOTRON,
        "num_hidden_layers": len(DENSE_NEMOTRON),
    }


def run_converter(checkpoint, path, *flags):
    source = Path(os.environ["LLAMA_CPP_SOURCE"])
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    base = importlib.import_module("conversion.base")
    base.TextModel.get_vocab_base_pre = lambda *_: "qwen2"
    if "mlp" in json.loads((checkpoint / "config.json").read_text()).get("layers_block_type", []):
        base.ModelBase.load_hparams = staticmethod(
            lambda *_, **__: as_published_dense_nemotron(checkpoint)
        )
    sys.argv = ["", str(checkpoint), "--outtype", "f32", "--outfile", str(path), *flags]
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


def convert(*arguments):
    """In a process of its own, as the converter keeps its flags in its classes."""
    process = multiprocessing.get_context("spawn").Process(target=run_converter, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def make(name, folder):
    checkpoint = folder / written.PATHS["checkpoint"]
    save_checkpoint(name, checkpoint)
    if name not in WITHOUT_GGUF:
        hybrid = "linear_key_head_dim" in MODELS[name][1] or name in WITH_MTP
        convert(checkpoint, folder / written.PATHS["gguf"], *(["--no-mtp"] if hybrid else []))
    if name in WITH_MTP:
        oracle, drafts = WITH_MTP[name]
        convert(checkpoint, folder / written.WITH_MTP)
        convert(checkpoint, folder / written.ONLY_MTP, "--mtp")
        vectors.save(drafts, mtp.record(oracle.Drafter(checkpoint)))
    if name == PUBLISHED_DEEPSEEK:
        convert(checkpoint, folder / written.ONLY_MTP, "--mtp")
        vectors.save("deepseek_drafts", mtp.record(deepseek.Drafter(checkpoint)))
    with tarfile.open(written.ARCHIVES / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    return vectors.record(transformers_model.Model(checkpoint), vectors.LENGTHS)


def main():
    names = sys.argv[1:] or list(MODELS)
    recorded = vectors.load("written") if sys.argv[1:] else {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            recorded[name] = make(name, Path(folder))
        vectors.save("written", recorded)


if __name__ == "__main__":
    main()
