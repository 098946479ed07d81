"""Each tiny model's config.json, with the keys that its published family uses."""

from .vocabulary import END_OF_TEXT, END_OF_TURN, SIZE

COMMON = {
    "hidden_act": "silu",
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "vocab_size": SIZE,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": END_OF_TURN,
}

LLAMA = COMMON | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 192,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000,
    "rope_scaling": None,
    "tie_word_embeddings": True,
}

QWEN2 = COMMON | {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_theta": 1e6,
    "sliding_window": 32768,
    "use_sliding_window": False,
}

QWEN3 = COMMON | {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "head_dim": 64,
    "rope_theta": 1e6,
    "rope_scaling": None,
}

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}

QWEN3MOE = (
    QWEN3
    | EXPERTS
    | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
    }
)

# A hybrid's text config; the checkpoint writer wraps it beside a vision tower.
QWEN35 = COMMON | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "full_attention_interval": 4,
    "head_dim": 128,
    "attn_output_gate": True,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [6, 5, 5],
    },
}

QWEN35MOE = (
    {key: value for key, value in QWEN35.items() if key != "intermediate_size"}
    | EXPERTS
    | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 96}
)

# The original contexts are short, so that short prompts feel the scaling.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}

# Rows of whole blocks of 256, for quantization.
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4, "head_dim": 128}

RECIPES = {
    "llama": LLAMA,
    "llama3": LLAMA | {"rope_scaling": LLAMA3_SCALING, "tie_word_embeddings": False},
    "qwen2": QWEN2,
    "qwen2-yarn": QWEN2 | {"rope_scaling": YARN},
    "qwen3": QWEN3,
    "qwen3moe": QWEN3MOE,
    "qwen3moe-yarn": QWEN3MOE | {"rope_scaling": YARN},
    "qwen35": QWEN35 | {"tie_word_embeddings": True},
    "qwen35-yarn": QWEN35 | {"rope_parameters": QWEN35["rope_parameters"] | YARN},
    "qwen35moe": QWEN35MOE,
    "qwen3-wide": QWEN3 | WIDE,
    "qwen35moe-wide": QWEN35MOE
    | {
        "hidden_size": 256,
        "moe_intermediate_size": 256,
        "shared_expert_intermediate_size": 256,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "linear_num_value_heads": 4,
    },
}

# The least that still splits between two devices.
SMALLEST = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "full_attention_interval": 2,
    "linear_num_value_heads": 2,
    "rope_parameters": QWEN35["rope_parameters"] | {"mrope_section": [2, 1, 1]},
}
