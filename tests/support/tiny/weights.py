"""Random weights for a config, under the names that checkpoints give them."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from .recipes import RECIPES, SMALLEST
from .vocabulary import CHAT_TEMPLATE, tokenizer_json


@dataclass
class Model:
    config: dict
    weights: dict  # float32; a mixture's experts are stacked as mlp.experts.gate_proj.weight
    tokenizer: dict = field(default_factory=tokenizer_json)
    template: str = CHAT_TEMPLATE


def is_hybrid(config):
    return "linear_num_key_heads" in config


def head_width(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def attends(config, layer):
    return (layer + 1) % config.get("full_attention_interval", 1) == 0


def stream(seed, name):
    """RandomState, unlike Generator, promises the same numbers in every NumPy."""
    return np.random.RandomState([seed, zlib.crc32(name.encode())])


def round_to_bf16(values):
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)


class Drawer:
    """Norms and biases are far from 1 and 0, so that leaving one out shows."""

    def __init__(self, config, seed, calm):
        self.config, self.seed, self.weights = config, seed, {}
        self.width = config["hidden_size"]
        self.branch_gain = (2 * config["num_hidden_layers"]) ** -0.5 if calm else 1

    def draw(self, name, shape, deviation, mean=0):
        values = stream(self.seed, name).standard_normal(shape)
        self.weights[name] = round_to_bf16(mean + deviation * values)

    def matrix(self, name, *shape, gain=1):
        self.draw(f"{name}.weight", shape, gain * shape[-1] ** -0.5)

    def norm(self, name, width):
        self.draw(f"{name}.weight", width, 0.2, mean=0 if is_hybrid(self.config) else 1)

    def attention(self, prefix):
        config, head = self.config, head_width(self.config)
        queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
        rows = {"q": queries * (2 if is_hybrid(config) else 1), "k": keys, "v": keys}
        for part, count in rows.items():
            self.matrix(f"{prefix}.{part}_proj", count, self.width)
            if config["model_type"] == "qwen2":
                self.draw(f"{prefix}.{part}_proj.bias", count, 0.3)
        if config["model_type"].startswith("qwen3"):
            self.norm(f"{prefix}.q_norm", head)
            self.norm(f"{prefix}.k_norm", head)
        self.matrix(f"{prefix}.o_proj", self.width, queries, gain=self.branch_gain)

    def delta(self, prefix):
        config = self.config
        heads, head = config["linear_num_value_heads"], config["linear_value_head_dim"]
        channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * head
        for part, rows in {"qkv": channels, "z": heads * head, "a": heads, "b": heads}.items():
            self.matrix(f"{prefix}.in_proj_{part}", rows, self.width)
        self.matrix(f"{prefix}.conv1d", channels, 1, config["linear_conv_kernel_dim"])
        self.draw(f"{prefix}.A_log", heads, 1, mean=-1)
        self.draw(f"{prefix}.dt_bias", heads, 0.5, mean=-2)
        self.draw(f"{prefix}.norm.weight", head, 0.2, mean=1)
        self.matrix(f"{prefix}.out_proj", self.width, heads * head, gain=self.branch_gain)

    def gated_unit(self, prefix, hidden, *experts):
        self.matrix(f"{prefix}.gate_proj", *experts, hidden, self.width)
        self.matrix(f"{prefix}.up_proj", *experts, hidden, self.width)
        self.matrix(f"{prefix}.down_proj", *experts, self.width, hidden, gain=self.branch_gain)

    def layer(self, prefix, full_attention):
        config = self.config
        self.norm(f"{prefix}.input_layernorm", self.width)
        self.norm(f"{prefix}.post_attention_layernorm", self.width)
        if full_attention:
            self.attention(f"{prefix}.self_attn")
        else:
            self.delta(f"{prefix}.linear_attn")
        if "num_experts" not in config:
            self.gated_unit(f"{prefix}.mlp", config["intermediate_size"])
            return
        experts = config["num_experts"]
        self.matrix(f"{prefix}.mlp.gate", experts, self.width)
        self.gated_unit(f"{prefix}.mlp.experts", config["moe_intermediate_size"], experts)
        if shared := config.get("shared_expert_intermediate_size"):
            self.gated_unit(f"{prefix}.mlp.shared_expert", shared)
            self.matrix(f"{prefix}.mlp.shared_expert_gate", 1, self.width)


def build(recipe, seed=1, **changes):
    """Every weight is exact in BF16. In a wide model each layer adds little to the residual stream,
    as in a trained one; otherwise the rounding of quantized products would swamp the result."""
    config = RECIPES[recipe] | changes
    calm = recipe.endswith("-wide")
    drawer = Drawer(config, seed, calm)
    width, words = config["hidden_size"], config["vocab_size"]
    drawer.draw("model.embed_tokens.weight", (words, width), 0.5 if calm else width**-0.5)
    drawer.norm("model.norm", width)
    if not config["tie_word_embeddings"]:
        drawer.matrix("lm_head", words, width)
    for layer in range(config["num_hidden_layers"]):
        drawer.layer(f"model.layers.{layer}", attends(config, layer))
    if config.get("mtp_num_hidden_layers"):
        drawer.layer("mtp.layers.0", True)
        drawer.matrix("mtp.fc", width, 2 * width)
        for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            drawer.norm(f"mtp.{name}", width)
    return Model(config, drawer.weights)


def smallest(recipe):
    """For tests that load a model thousands of times."""
    changes = {key: value for key, value in SMALLEST.items() if key in RECIPES[recipe]}
    return build(recipe, **changes)
