"""Published models' shapes, as the tensors and keys that llama.cpp's converter gives them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

F32, Q5_0, Q8_0, Q4_K, Q5_K, Q6_K, MXFP4 = 0, 6, 8, 12, 13, 14, 39
IQ3_XXS, IQ4_NL, IQ3_S, IQ2_S, IQ4_XS, Q2_0 = 18, 20, 21, 22, 23, 42
F16, I32 = 1, 26
BLOCK = {  # weights, bytes
    I32: (1, 4),
    F32: (1, 4),
    F16: (1, 2),
    Q5_0: (32, 22),
    Q8_0: (32, 34),
    Q4_K: (256, 144),
    Q5_K: (256, 176),
    Q6_K: (256, 210),
    MXFP4: (32, 17),
    IQ3_XXS: (256, 98),
    IQ4_NL: (32, 18),
    IQ3_S: (256, 110),
    IQ2_S: (256, 82),
    IQ4_XS: (256, 136),
    Q2_0: (64, 18),
}
# What llama-quantize takes instead, for rows that are no multiple of 256.
SMALL_BLOCKS = {Q4_K: Q5_0, Q6_K: Q8_0}

Keys = dict[str, Any]


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # fastest first, as GGUF stores them
    type: int
    std: float
    mean: float = 0.0
    values: tuple[float, ...] = ()  # in place of random ones

    @property
    def size(self) -> int:
        weights, size = BLOCK[self.type]
        return math.prod(self.dims) // weights * size


@dataclass(frozen=True)
class Mix:
    """The types of a file's matrices."""

    file_type: int
    low: int
    high: int
    ups: tuple[int, ...] = ()  # of the experts' gate and up projections, layer by layer in turn
    downs: tuple[int, ...] = ()
    table: int | None = None  # of n-grams

    def of_layer(self, index: int, layers: int) -> int:
        """Q4_K_M keeps about half the layers' value and down projections in six bits."""
        eighth = layers // 8
        more = index < eighth or index >= 7 * layers // 8 or (index - eighth) % 3 == 2
        return self.high if more else self.low

    def of_experts(self, index: int, layers: int) -> tuple[int, int]:
        if not self.ups:
            return self.low, self.of_layer(index, layers)
        return self.ups[index % len(self.ups)], self.downs[index % len(self.downs)]


# Flash-Next's GSQ-RCO "IQ3_S" file has these types and this size. Which layer has which is a guess.
LOW_UPS = (IQ2_S, IQ3_XXS) * 4 + (IQ3_S, IQ2_S, IQ3_S, IQ4_XS)
LOW_DOWNS = (IQ4_NL, IQ4_NL, IQ4_NL, IQ4_NL, Q2_0) * 3 + (IQ4_NL,)
MIXES = {
    "q4_k_m": Mix(15, Q4_K, Q6_K),
    "q8_0": Mix(7, Q8_0, Q8_0),
    "mxfp4": Mix(38, Q8_0, Q8_0, (MXFP4,), (MXFP4,)),
    "iq3_s": Mix(26, Q6_K, Q6_K, LOW_UPS, LOW_DOWNS, IQ4_NL),
}


def matrix(name: str, dims: tuple[int, ...], kind: int, gain: float = 1) -> Tensor:
    kind = SMALL_BLOCKS[kind] if dims[0] % BLOCK[kind][0] else kind
    return Tensor(f"{name}.weight", dims, kind, gain / math.sqrt(dims[0]))


def norm(name: str, size: int, mean: float = 1.0) -> Tensor:
    return Tensor(f"{name}.weight", (size,), F32, 0.1 * mean, mean)


def bias(name: str, *dims: int) -> Tensor:
    return Tensor(f"{name}.bias", dims, F32, 0.01)


@dataclass(frozen=True)
class Shape:
    """What all families share. By itself it is Mistral and Mixtral."""

    arch: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int  # per expert, in a mixture of experts
    vocab: int
    tied: bool = False
    experts: int = 0
    experts_used: int = 0
    mix: str = "q4_k_m"

    @property
    def residual_gain(self) -> float:
        return 1 / math.sqrt(2 * self.layers)

    def keys(self) -> Keys:
        keys = {
            "block_count": self.layers,
            "context_length": 32768,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_dim,
            "attention.value_length": self.head_dim,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 1e6,
        }
        if self.experts:
            keys |= {"expert_count": self.experts, "expert_used_count": self.experts_used}
        return keys

    def tensors(self, mix: Mix) -> Iterator[Tensor]:
        yield from self.ends(mix)
        for index in range(self.layers):
            yield from self.layer(f"blk.{index}.", index, mix)

    def ends(self, mix: Mix) -> Iterator[Tensor]:
        table = (self.width, self.vocab)
        yield Tensor("token_embd.weight", table, mix.high if self.tied else mix.low, 0.5)
        yield norm("output_norm", self.width)
        if not self.tied:
            yield matrix("output", table, mix.high, 2)

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        yield norm(block + "attn_norm", self.width)
        yield from self.attention(block, index, mix)
        yield norm(block + "ffn_norm", self.width)
        yield from self.feed_forward(block, index, mix)

    def attention(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        key, value, output = mix.low, mix.of_layer(index, self.layers), mix.low
        if self.experts == 8 and mix.low == Q4_K:  # llama-quantize's rule for Mixtral
            key, value, output = Q8_0, Q8_0, Q5_K
        yield matrix(block + "attn_q", (self.width, queries), mix.low)
        yield matrix(block + "attn_k", (self.width, keys), key)
        yield matrix(block + "attn_v", (self.width, keys), value)
        yield matrix(block + "attn_output", (queries, self.width), output, self.residual_gain)

    def feed_forward(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        down = mix.of_layer(index, self.layers)
        if not self.experts:
            yield from self.gated(block + "ffn_{}", mix.low, down)
            return
        yield matrix(block + "ffn_gate_inp", (self.width, self.experts), F32)
        kinds = mix.of_experts(index, self.layers)
        yield from self.gated(block + "ffn_{}_exps", *kinds, self.experts)

    def gated(self, name: str, up: int, down: int, *count: int) -> Iterator[Tensor]:
        yield matrix(name.format("gate"), (self.width, self.ffn, *count), up)
        yield matrix(name.format("up"), (self.width, self.ffn, *count), up)
        yield matrix(name.format("down"), (self.ffn, self.width, *count), down, self.residual_gain)


@dataclass(frozen=True)
class Qwen(Shape):
    delta_value_heads: int = 0  # Gated DeltaNet layers, three of every four
    delta_key_heads: int = 16

    def keys(self) -> Keys:
        keys = super().keys() | {
            "context_length": 40960,
            "feed_forward_length": self.ffn * max(self.experts_used, 1),
            "attention.layer_norm_rms_epsilon": 1e-6,
        }
        if self.experts:
            keys["expert_feed_forward_length"] = self.ffn
        if self.delta_value_heads:
            keys |= {
                "context_length": 262144,
                "rope.freq_base": 1e7,
                "rope.dimension_count": 64,
                "rope.dimension_sections": [11, 11, 10, 0],
                "full_attention_interval": 4,
                "ssm.conv_kernel": 4,
                "ssm.state_size": 128,
                "ssm.group_count": self.delta_key_heads,
                "ssm.time_step_rank": self.delta_value_heads,
                "ssm.inner_size": 128 * self.delta_value_heads,
            }
            if self.experts:
                keys["expert_shared_feed_forward_length"] = self.ffn
        if self.arch == "qwen3next":
            keys["rope.freq_base"] = 5e6
            del keys["rope.dimension_sections"]
        return keys

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        if not self.delta_value_heads:
            yield from super().layer(block, index, mix)
            return
        yield norm(block + "attn_norm", self.width)
        yield from (self.attention if index % 4 == 3 else self.delta_net)(block, index, mix)
        yield norm(block + "post_attention_norm", self.width)
        yield from self.feed_forward(block, index, mix)
        if self.experts:
            yield matrix(block + "ffn_gate_inp_shexp", (self.width,), F32)
            yield from self.gated(block + "ffn_{}_shexp", mix.low, mix.of_layer(index, self.layers))

    def attention(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        with_gate = queries * (2 if self.delta_value_heads else 1)
        yield matrix(block + "attn_q", (self.width, with_gate), mix.low)
        yield matrix(block + "attn_k", (self.width, keys), mix.low)
        yield matrix(block + "attn_v", (self.width, keys), mix.of_layer(index, self.layers))
        yield norm(block + "attn_q_norm", self.head_dim)
        yield norm(block + "attn_k_norm", self.head_dim)
        yield matrix(block + "attn_output", (queries, self.width), mix.low, self.residual_gain)

    def delta_net(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        heads, values = self.delta_value_heads, 128 * self.delta_value_heads
        channels = 2 * 128 * self.delta_key_heads + values
        yield matrix(block + "attn_qkv", (self.width, channels), mix.of_layer(index, self.layers))
        yield matrix(block + "attn_gate", (self.width, values), mix.low)
        yield matrix(block + "ssm_conv1d", (4, channels), F32)
        yield Tensor(block + "ssm_dt.bias", (heads,), F32, 0.5, -2.0)
        yield Tensor(block + "ssm_a", (heads,), F32, 0.05, -0.5)
        if self.arch == "qwen3next":
            yield matrix(block + "ssm_ba", (self.width, 2 * heads), mix.low)
        else:
            yield matrix(block + "ssm_beta", (self.width, heads), mix.low)
            yield matrix(block + "ssm_alpha", (self.width, heads), mix.low)
        yield norm(block + "ssm_norm", 128)
        yield matrix(block + "ssm_out", (values, self.width), mix.low, self.residual_gain)


@dataclass(frozen=True)
class Qwen4(Qwen):
    """Four streams, an indexer in each attention layer, and 16 heads of n-grams in layer 1."""

    mix: str = "iq3_s"
    mtp: bool = False
    rank: int = 320
    budget: int = 2048
    ngram_rows: int = 20_000_096  # of each head

    def keys(self) -> Keys:
        attends = [index % 4 == 3 for index in range(self.layers)] + [True] * self.mtp
        drafting = {
            "block_count": self.layers + 1,
            "nextn_predict_layers": 1,
            "attention.recurrent_layers": [not each for each in attends],
        }
        keys = super().keys() | (drafting if self.mtp else {})
        return keys | {
            "hyper_connection.count": 4,
            "hyper_connection.low_rank": self.rank,
            "attention.indexer.head_count": 4,
            "attention.indexer.key_length": 128,
            "attention.indexer.top_k": self.budget,
            "attention.compress_ratios": [4 * each for each in attends],
            "embedding_length_per_layer_input": self.width // 16,
            "ple.layers": [1],
            "ple.ngram_size": 3,
            "ple.heads_per_ngram": 8,
            "ple.conv_kernel": 4,
            "ple.eos_token_id": self.vocab - 3,
            "ple.layer_multipliers": (23_456_789_012_347, 17_654_321_098_771, 8_765_432_109_877),
            "ple.head_offsets": tuple(head * self.ngram_rows for head in range(16)),
            "ple.head_vocab_sizes": tuple(self.ngram_rows - head for head in range(16)),
        }

    def ends(self, mix: Mix) -> Iterator[Tensor]:
        yield from (each for each in super().ends(mix) if each.name != "output_norm.weight")
        yield from self.mixer("output_hc", mix)
        table = self.width // 16, 16 * self.ngram_rows
        yield matrix("per_layer_token_embd", table, mix.table or mix.low)

    def tensors(self, mix: Mix) -> Iterator[Tensor]:
        yield from super().tensors(mix)
        if self.mtp:
            block = f"blk.{self.layers}."
            yield from self.layer(block, self.layers - 1, mix)
            yield matrix(block + "nextn.eh_proj", (2 * self.width, self.width), mix.low)
            yield norm(block + "nextn.enorm", self.width)
            yield norm(block + "nextn.hnorm", 4 * self.width)
            yield from self.mixer(block + "nextn.hc_head", mix)

    def mixer(self, stem: str, mix: Mix) -> Iterator[Tensor]:
        yield norm(stem + "_norm", 4 * self.width)
        yield matrix(stem + "_down", (4 * self.width, self.rank), mix.low)
        yield matrix(stem + "_up", (self.rank, 4 * self.width), mix.low)

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        norms = block + "attn_norm.weight", block + "post_attention_norm.weight"
        yield from (each for each in super().layer(block, index, mix) if each.name not in norms)
        for stem in block + "hc_attn", block + "hc_ffn":
            yield from self.mixer(stem, mix)
            yield matrix(stem + "_inject", (4 * self.width, 4), mix.low)
        if index % 4 == 3:
            for part, heads in ("q", 4), ("k", 1):
                yield matrix(f"{block}indexer.{part}_proj", (self.width, heads * 128), mix.low)
                yield norm(f"{block}indexer.{part}_norm", 128)
        if index == 1:
            yield matrix(block + "ple_key", (self.width, 4 * self.width), mix.low)
            yield matrix(block + "ple_value", (self.width, self.width), mix.low)
            yield matrix(block + "ple_conv1d", (4, 4 * self.width), F32, self.residual_gain)
            for part in "key", "query", "conv":
                yield norm(f"{block}ple_norm_{part}", 4 * self.width)


@dataclass(frozen=True)
class GptOss(Shape):
    mix: str = "mxfp4"

    def keys(self) -> Keys:
        return super().keys() | {
            "context_length": 131072,
            "expert_feed_forward_length": self.ffn,
            "attention.sliding_window": 128,
            "rope.freq_base": 150000.0,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
            "rope.scaling.yarn_truncate": False,
            "rope.scaling.yarn_beta_fast": 32.0,
            "rope.scaling.yarn_beta_slow": 1.0,
        }

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        yield norm(block + "attn_norm", self.width)
        yield Tensor(block + "attn_sinks.weight", (self.heads,), F32, 1.0, 1.0)
        yield norm(block + "post_attention_norm", self.width)
        for weight in (*self.attention(block, index, mix), *self.feed_forward(block, index, mix)):
            yield weight
            yield bias(weight.name.removesuffix(".weight"), *weight.dims[1:])


@dataclass(frozen=True)
class Gemma(Shape):
    """Every sixth layer is global, and its heads are twice `head_dim` wide."""

    tied: bool = True
    window: int = 1024
    global_kv_heads: int = 0  # if there are any, their values come from the keys' projection
    dense_ffn: int = 0  # beside the experts
    shared_layers: int = 0  # the last so many read earlier layers' caches
    layer_input: int = 0  # the width of each layer's own embedding

    def keys(self) -> Keys:
        sliding = [index % 6 != 5 for index in range(self.layers)]
        keys = super().keys() | {
            "context_length": 131072 if self.layer_input else 262144,
            "feed_forward_length": self.dense_ffn or self.ffn,
            "embedding_length_per_layer_input": self.layer_input,
            "final_logit_softcapping": 30.0,
            "attention.key_length": 2 * self.head_dim,
            "attention.value_length": 2 * self.head_dim,
            "attention.key_length_swa": self.head_dim,
            "attention.value_length_swa": self.head_dim,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "attention.sliding_window": self.window,
            "attention.sliding_window_pattern": sliding,
            "attention.shared_kv_layers": self.shared_layers,
            "rope.freq_base_swa": 1e4,
            "rope.dimension_count": 2 * self.head_dim,
            "rope.dimension_count_swa": self.head_dim,
        }
        if self.global_kv_heads:
            counts = [self.kv_heads if slides else self.global_kv_heads for slides in sliding]
            keys["attention.head_count_kv"] = counts
        if self.experts:
            keys["expert_feed_forward_length"] = self.ffn
        return keys

    def ends(self, mix: Mix) -> Iterator[Tensor]:
        yield matrix("token_embd", (self.width, self.vocab), mix.high, 0.5)
        # Of either sign, or else the tied head would answer every token with itself.
        yield Tensor("output_norm.weight", (self.width,), F32, 4)
        turned = self.head_dim // 4  # a global head's other pairs stand still
        divisors = (1.0,) * turned + (1e30,) * (self.head_dim - turned)
        yield Tensor("rope_freqs.weight", (self.head_dim,), F32, 0, values=divisors)
        if self.layer_input:
            inputs = self.layers * self.layer_input
            yield matrix("per_layer_token_embd", (inputs, self.vocab), mix.high, 4)
            yield matrix("per_layer_model_proj", (self.width, inputs), mix.low)
            yield norm("per_layer_proj_norm", self.layer_input)

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        dense = self.dense_ffn or self.ffn
        yield norm(block + "attn_norm", self.width)
        yield from self.attention(block, index, mix)
        yield norm(block + "post_attention_norm", self.width, self.residual_gain / 4)
        yield norm(block + "ffn_norm", self.width)
        yield matrix(block + "ffn_gate", (self.width, dense), mix.low)
        yield matrix(block + "ffn_up", (self.width, dense), mix.low)
        yield matrix(block + "ffn_down", (dense, self.width), mix.of_layer(index, self.layers))
        if self.experts:
            yield from self.mixture(block, index, mix)
        yield norm(block + "post_ffw_norm", self.width, self.residual_gain)
        if self.layer_input:
            yield matrix(block + "inp_gate", (self.width, self.layer_input), mix.low)
            yield matrix(block + "proj", (self.layer_input, self.width), mix.low)
            yield norm(block + "post_norm", self.width, self.residual_gain)
        yield Tensor(block + "layer_output_scale.weight", (1,), F32, 0.01, 0.98)

    def attention(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        sliding = index % 6 != 5
        own_values = sliding or not self.global_kv_heads
        head = self.head_dim * (1 if sliding else 2)
        keys = head * (self.kv_heads if own_values else self.global_kv_heads)
        yield matrix(block + "attn_q", (self.width, self.heads * head), mix.low)
        yield norm(block + "attn_q_norm", head)
        if index < self.layers - self.shared_layers:
            yield matrix(block + "attn_k", (self.width, keys), mix.low)
            yield norm(block + "attn_k_norm", head, head**-0.5)  # scores have no other scale
            if own_values:
                yield matrix(block + "attn_v", (self.width, keys), mix.of_layer(index, self.layers))
        yield matrix(block + "attn_output", (self.heads * head, self.width), mix.low)

    def mixture(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        up, down = mix.of_experts(index, self.layers)
        root = math.sqrt(self.width)
        yield norm(block + "post_ffw_norm_1", self.width)
        yield matrix(block + "ffn_gate_inp", (self.width, self.experts), F32)
        yield Tensor(block + "ffn_gate_inp.scale", (self.width,), F32, 0.1 * root, root)
        yield norm(block + "pre_ffw_norm_2", self.width)
        yield matrix(block + "ffn_gate_up_exps", (self.width, 2 * self.ffn, self.experts), up)
        yield matrix(block + "ffn_down_exps", (self.ffn, self.width, self.experts), down)
        yield Tensor(block + "ffn_down_exps.scale", (self.experts,), F32, 0.1, 1.0)
        yield norm(block + "post_ffw_norm_2", self.width)


@dataclass(frozen=True)
class MiniMax(Shape):
    def keys(self) -> Keys:
        return super().keys() | {
            "context_length": 196608,
            "expert_feed_forward_length": self.ffn,
            "expert_gating_func": 2,
            "rope.freq_base": 5e6,
            "rope.dimension_count": self.head_dim // 2,
        }

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        yield from super().layer(block, index, mix)
        yield norm(block + "attn_q_norm", self.heads * self.head_dim)
        yield norm(block + "attn_k_norm", self.kv_heads * self.head_dim)
        yield bias(block + "exp_probs_b", self.experts)


@dataclass(frozen=True)
class Nemotron(Shape):
    """A layer is Mamba2 (M), attention (*) or experts (E). The MTP block is the last two in one."""

    pattern: str = ""
    mamba_heads: int = 0  # of 64, in 8 groups with keys of 128
    latent: int = 0
    mtp: bool = False

    def keys(self) -> Keys:
        kinds = [*self.pattern[: self.layers], *["*E"] * self.mtp]
        return super().keys() | {
            "block_count": len(kinds),
            "nextn_predict_layers": int(self.mtp),
            "context_length": 262144,
            "feed_forward_length": [self.ffn * ("E" in kind) for kind in kinds],
            "attention.head_count_kv": [self.kv_heads * ("*" in kind) for kind in kinds],
            "attention.layer_norm_epsilon": 1e-5,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 8,
            "ssm.time_step_rank": self.mamba_heads,
            "ssm.inner_size": 64 * self.mamba_heads,
            "expert_feed_forward_length": self.ffn,
            "expert_shared_feed_forward_length": 2 * self.ffn,
            "expert_weights_scale": 2.5,
            "moe_latent_size": self.latent,
        }

    def tensors(self, mix: Mix) -> Iterator[Tensor]:
        yield from super().tensors(mix)
        if self.mtp:
            block = f"blk.{self.layers}."
            yield from self.attention(block, 0, mix)
            yield from self.feed_forward(block, 0, mix)
            yield matrix(block + "nextn.eh_proj", (2 * self.width, self.width), mix.low)
            own = "nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"
            for name in "attn_norm", "post_attention_norm", *own:
                yield norm(block + name, self.width)

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        mixers = {"M": self.mamba, "*": self.attention, "E": self.feed_forward}
        yield norm(block + "attn_norm", self.width)
        yield from mixers[self.pattern[index]](block, index, mix)

    def mamba(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        heads, values = self.mamba_heads, 64 * self.mamba_heads
        channels = values + 2 * 8 * 128
        yield matrix(block + "ssm_in", (self.width, values + channels + heads), mix.low)
        yield matrix(block + "ssm_conv1d", (4, channels), F32)
        yield bias(block + "ssm_conv1d", channels)
        yield Tensor(block + "ssm_dt.bias", (heads,), F32, 0.5, -2.0)
        yield Tensor(block + "ssm_a", (1, heads), F32, 0.05, -0.5)
        yield Tensor(block + "ssm_d", (1, heads), F32, 0.1, 1.0)
        yield Tensor(block + "ssm_norm.weight", (values // 8, 8), F32, 0.1, 1.0)
        yield matrix(block + "ssm_out", (values, self.width), mix.low, self.residual_gain)

    def feed_forward(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        inner, gain = self.latent or self.width, self.residual_gain
        up, down = mix.of_experts(index, self.layers)
        yield matrix(block + "ffn_gate_inp", (self.width, self.experts), F32)
        yield bias(block + "exp_probs_b", self.experts)
        yield matrix(block + "ffn_up_exps", (inner, self.ffn, self.experts), up)
        yield matrix(block + "ffn_down_exps", (self.ffn, inner, self.experts), down, gain)
        yield matrix(block + "ffn_up_shexp", (self.width, 2 * self.ffn), mix.low)
        shared = mix.of_layer(index, self.layers)
        yield matrix(block + "ffn_down_shexp", (2 * self.ffn, self.width), shared, gain)
        if self.latent:
            yield matrix(block + "ffn_latent_down", (self.width, inner), mix.low)
            yield matrix(block + "ffn_latent_up", (inner, self.width), mix.low)


def nemotron_pattern(*pairs: int) -> str:
    """Runs of so many pairs of Mamba2 and experts. All but the last have attention at their end."""
    return "".join("ME" * (count - 1) + "M*E" for count in pairs[:-1]) + "ME" * pairs[-1]


@dataclass(frozen=True)
class Glm(Shape):
    """Four streams. Every fourth layer has latent attention, the others KDA with heads of 128."""

    dense_layers: int = 3
    dense_ffn: int = 12288
    query_rank: int = 1536
    rank: int = 512
    index_heads: int = 32
    budget: int = 2048

    def keys(self) -> Keys:
        attends = [int(index % 4 == 3) for index in range(self.layers)]
        keys = super().keys() | {
            "block_count": self.layers + 1,
            "nextn_predict_layers": 1,
            "context_length": 1048576,
            "feed_forward_length": self.dense_ffn,
            "attention.head_count_kv": [*attends, 1],
            "attention.key_length": self.rank,
            "attention.value_length": self.rank,
            "attention.key_length_mla": self.head_dim,
            "attention.value_length_mla": self.head_dim,
            "attention.q_lora_rank": self.query_rank,
            "attention.kv_lora_rank": self.rank,
            "attention.layer_norm_epsilon": 1e-6,
            "attention.indexer.head_count": self.index_heads,
            "attention.indexer.key_length": 128,
            "attention.indexer.top_k": self.budget,
            "attention.indexer.kpool": 4,
            "rope.dimension_count": 0,
            "ssm.conv_kernel": 4,
            "kda.head_dim": 128,
            "kda.gate_lower_bound": -5.0,
            "hyper_connection.count": 4,
            "hyper_connection.sinkhorn_iterations": 20,
            "hyper_connection.epsilon": 1e-6,
            "leading_dense_block_count": self.dense_layers,
            "expert_feed_forward_length": self.ffn,
            "expert_shared_count": 1,
            "expert_weights_scale": 2.5,
            "expert_weights_norm": True,
            "swiglu_clamp_exp": 10.0,
        }
        del keys["rope.freq_base"]
        return keys

    def tensors(self, mix: Mix) -> Iterator[Tensor]:
        yield from super().tensors(mix)
        block = f"blk.{self.layers}."
        yield from super().layer(block, self.layers, mix)
        yield matrix(block + "nextn.eh_proj", (2 * self.width, self.width), Q8_0)
        for name in "enorm", "hnorm", "shared_head_norm":
            yield norm(f"{block}nextn.{name}", self.width)

    def layer(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        yield from super().layer(block, index, mix)
        for stem in block + "hc_attn", block + "hc_ffn":
            yield matrix(stem + "_fn", (4 * self.width, 24), F32)
            yield Tensor(stem + "_base.weight", (24,), F32, 0.5)
            yield norm(stem + "_scale", 3, 0.5)

    def attention(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        """llama-quantize leaves the smaller matrices as the converter wrote them, here in Q8_0."""
        latent = index % 4 == 3 or index == self.layers
        inner = self.heads * (self.head_dim if latent else 128)
        yield from self.latent(block, inner) if latent else self.kda(block, inner, index, mix)
        yield matrix(block + "attn_output", (inner, self.width), mix.low, self.residual_gain)

    def latent(self, block: str, inner: int) -> Iterator[Tensor]:
        yield matrix(block + "attn_q_a", (self.width, self.query_rank), Q8_0)
        yield norm(block + "attn_q_a_norm", self.query_rank)
        yield matrix(block + "attn_q_b", (self.query_rank, inner), Q8_0)
        yield matrix(block + "attn_kv_a_mqa", (self.width, self.rank), Q8_0)
        yield norm(block + "attn_kv_a_norm", self.rank)
        yield matrix(block + "attn_k_b", (self.head_dim, self.rank, self.heads), Q8_0)
        yield matrix(block + "attn_v_b", (self.rank, self.head_dim, self.heads), Q8_0)
        yield matrix(block + "indexer.attn_q_b", (self.query_rank, 128 * self.index_heads), Q8_0)
        yield matrix(block + "indexer.attn_k", (self.width, 128), Q8_0)
        yield norm(block + "indexer.k_norm", 128)
        yield bias(block + "indexer.k_norm", 128)
        yield matrix(block + "indexer.proj", (self.width, self.index_heads), F32)
        yield matrix(block + "indexer_compressor_gate", (self.width, 128), F32)
        yield matrix(block + "indexer_compressor_ape", (128, 4), F32)

    def kda(self, block: str, inner: int, index: int, mix: Mix) -> Iterator[Tensor]:
        for part in "qkv":
            kind = mix.of_layer(index, self.layers) if part == "v" else mix.low
            yield matrix(f"{block}attn_{part}", (self.width, inner), kind)
            yield matrix(f"{block}ssm_conv1d_{part}", (4, 1, inner), F32)
        for part in "fg":
            yield matrix(f"{block}ssm_{part}_a", (self.width, 128), Q8_0)
            yield matrix(f"{block}ssm_{part}_b", (128, inner), Q8_0)
        yield matrix(block + "ssm_beta", (self.width, self.heads), Q8_0)
        yield Tensor(block + "ssm_dt.bias", (inner,), F32, 0.5, -4.0)
        yield Tensor(block + "ssm_a", (self.heads,), F32, 0.05, -1.0)
        yield norm(block + "ssm_norm", 128)

    def feed_forward(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        down = mix.of_layer(index, self.layers)
        if index < self.dense_layers:
            yield from replace(self, ffn=self.dense_ffn).gated(block + "ffn_{}", mix.low, down)
            return
        yield from super().feed_forward(block, index, mix)
        yield bias(block + "exp_probs_b", self.experts)
        yield from self.gated(block + "ffn_{}_shexp", mix.low, down)


@dataclass(frozen=True)
class DeepSeek(Shape):
    """DeepSeek-V4. After two sliding layers, light and heavy compression take turns."""

    mix: str = "mxfp4"
    rank: int = 1024  # of the queries, and of each group's output
    groups: int = 8
    index_heads: int = 64
    hashed: int = 3

    def ratio(self, index: int) -> int:
        return 0 if index < 2 else 128 if index % 2 else 4

    def keys(self) -> Keys:
        keys = super().keys()
        del keys["feed_forward_length"]
        return keys | {
            "context_length": 1 << 20,
            "embedding_length_out": 4 * self.width,
            "rope.freq_base": 1e4,
            "rope.dimension_count": 64,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 16.0,
            "rope.scaling.original_context_length": 65536,
            "attention.compress_rope_freq_base": 16e4,
            "attention.compress_ratios": [self.ratio(index) for index in range(self.layers)],
            "attention.sliding_window": 128,
            "attention.q_lora_rank": self.rank,
            "attention.output_group_count": self.groups,
            "attention.output_lora_rank": self.rank,
            "attention.indexer.head_count": self.index_heads,
            "attention.indexer.key_length": 128,
            "attention.indexer.top_k": 512,
            "expert_feed_forward_length": self.ffn,
            "expert_shared_count": 1,
            "expert_gating_func": 4,
            "expert_weights_scale": 1.5,
            "expert_weights_norm": True,
            "swiglu_clamp_exp": 10.0,
            "hash_layer_count": self.hashed,
            "hyper_connection.count": 4,
            "hyper_connection.sinkhorn_iterations": 20,
            "hyper_connection.epsilon": 1e-6,
        }

    def mixer(self, stem: str, logits: int, scales: int) -> Iterator[Tensor]:
        yield matrix(stem + "_fn", (4 * self.width, logits), F32)
        yield Tensor(stem + "_base.weight", (logits,), F32, 0.1)
        yield norm(stem + "_scale", scales)

    def ends(self, mix: Mix) -> Iterator[Tensor]:
        yield from super().ends(mix)
        yield from self.mixer("output_hc", 4, 1)

    def compressor(self, stem: str, ratio: int, width: int, mix: Mix) -> Iterator[Tensor]:
        columns = 2 * width if ratio == 4 else width
        for part in ("kv", "gate"):
            yield matrix(f"{stem}_compressor_{part}", (self.width, columns), mix.low)
        yield Tensor(stem + "_compressor_ape.weight", (columns, ratio), F32, 0.1)
        yield norm(stem + "_compressor_norm", width)

    def attention(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        queries, outputs = self.heads * self.head_dim, self.groups * self.rank
        yield from self.mixer(block + "hc_attn", 24, 3)
        yield matrix(block + "attn_q_a", (self.width, self.rank), mix.low)
        yield norm(block + "attn_q_a_norm", self.rank)
        yield matrix(block + "attn_q_b", (self.rank, queries), mix.low)
        yield matrix(block + "attn_kv", (self.width, self.head_dim), mix.low)
        yield norm(block + "attn_kv_a_norm", self.head_dim)
        yield Tensor(block + "attn_sinks.weight", (self.heads,), F32, 1.0)
        yield matrix(block + "attn_output_a", (queries // self.groups, outputs), mix.low)
        yield matrix(block + "attn_output_b", (outputs, self.width), mix.low, self.residual_gain)
        if self.ratio(index):
            yield from self.compressor(block + "attn", self.ratio(index), self.head_dim, mix)
        if self.ratio(index) == 4:
            yield from self.compressor(block + "indexer", 4, 128, mix)
            yield matrix(block + "indexer.attn_q_b", (self.rank, self.index_heads * 128), mix.low)
            yield matrix(block + "indexer.proj", (self.width, self.index_heads), mix.low)

    def feed_forward(self, block: str, index: int, mix: Mix) -> Iterator[Tensor]:
        yield from self.mixer(block + "hc_ffn", 24, 3)
        yield from super().feed_forward(block, index, mix)
        yield from self.gated(block + "ffn_{}_shexp", mix.low, mix.high)
        if index >= self.hashed:
            yield bias(block + "exp_probs_b", self.experts)
            return
        dims = (self.experts_used, self.vocab)
        dealt = tuple((7 * entry + index) % self.experts for entry in range(math.prod(dims)))
        yield Tensor(block + "ffn_gate_tid2eid.weight", dims, I32, 0, values=dealt)


# fmt: off
SHAPES = {
    "qwen3-0.6b": Qwen("qwen3", 28, 1024, 16, 8, 128, 3072, 151936, tied=True),
    "qwen3-1.7b": Qwen("qwen3", 28, 2048, 16, 8, 128, 6144, 151936, tied=True),
    "qwen3-8b": Qwen("qwen3", 36, 4096, 32, 8, 128, 12288, 151936),
    "qwen3-30b-a3b": Qwen("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936,
                          experts=128, experts_used=8),
    "qwen3-235b-a22b": Qwen("qwen3moe", 94, 4096, 64, 4, 128, 1536, 151936,
                            experts=128, experts_used=8),
    "qwen3.6-27b": Qwen("qwen35", 64, 5120, 24, 4, 256, 17408, 248320, delta_value_heads=48),
    "qwen3.6-35b-a3b": Qwen("qwen35moe", 40, 2048, 16, 2, 256, 512, 248320,
                            experts=256, experts_used=8, delta_value_heads=32),
    "qwen3-coder-next": Qwen("qwen3next", 48, 2048, 16, 2, 256, 512, 151936,
                             experts=512, experts_used=10, delta_value_heads=32),
    "qwen3.8-flash-next": Qwen4("qwen4exp", 48, 2560, 24, 2, 256, 640, 248320,
                                experts=512, experts_used=10, delta_value_heads=48),
    "qwen3.8-flash-next-mtp": Qwen4("qwen4exp", 48, 2560, 24, 2, 256, 640, 248320,
                                    experts=512, experts_used=10, delta_value_heads=48, mtp=True),
    "glm-5.3-flash": Glm("glm5-next", 45, 4096, 64, 1, 256, 2048, 154880,
                         experts=288, experts_used=8),
    "gpt-oss-20b": GptOss("gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088,
                          experts=32, experts_used=4),
    "gpt-oss-120b": GptOss("gpt-oss", 36, 2880, 64, 8, 64, 2880, 201088,
                           experts=128, experts_used=4),
    "gemma-4-26b-a4b": Gemma("gemma4", 30, 2816, 16, 8, 256, 704, 262144,
                             experts=128, experts_used=8, global_kv_heads=2, dense_ffn=2112),
    "gemma-4-31b": Gemma("gemma4", 60, 5376, 32, 16, 256, 21504, 262144, global_kv_heads=4),
    "gemma-4-e4b": Gemma("gemma4", 42, 2560, 8, 2, 256, 10240, 262144,
                         window=512, shared_layers=18, layer_input=256),
    "minimax-m2": MiniMax("minimax-m2", 62, 3072, 48, 8, 128, 1536, 200064,
                          experts=256, experts_used=8),
    "nemotron-3-nano": Nemotron("nemotron_h_moe", 52, 2688, 32, 2, 128, 1856, 131072,
                                experts=128, experts_used=6, mamba_heads=64,
                                pattern=nemotron_pattern(3, 3, 3, 3, 3, 4, 4)),
    "nemotron-3-super": Nemotron("nemotron_h_moe", 88, 4096, 32, 2, 128, 2688, 131072,
                                 experts=512, experts_used=22, mamba_heads=128, latent=1024,
                                 pattern=nemotron_pattern(4, 4, 4, 5, 5, 5, 5, 4, 4), mtp=True),
    "deepseek-v4-flash": DeepSeek("deepseek4", 43, 4096, 64, 1, 512, 2048, 129280,
                                  experts=256, experts_used=6),
    "mistral-7b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 32768),
    "mixtral-8x7b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 32000, experts=8, experts_used=2),
    "tiny-qwen3": Qwen("qwen3", 4, 512, 4, 2, 128, 1024, 1024),
    "tiny-qwen3moe": Qwen("qwen3moe", 4, 512, 4, 2, 128, 512, 1024, experts=8, experts_used=2),
    "tiny-qwen35": Qwen("qwen35", 4, 512, 4, 2, 256, 1024, 1024,
                        delta_value_heads=4, delta_key_heads=2),
    "tiny-qwen35moe": Qwen("qwen35moe", 4, 512, 4, 2, 256, 512, 1024,
                           experts=8, experts_used=2, delta_value_heads=4, delta_key_heads=2),
    "tiny-qwen3next": Qwen("qwen3next", 4, 512, 4, 2, 256, 512, 1024,
                           experts=8, experts_used=2, delta_value_heads=4, delta_key_heads=2),
    "tiny-qwen4exp": Qwen4("qwen4exp", 4, 512, 4, 2, 256, 512, 1024, experts=8, experts_used=2,
                           delta_value_heads=4, delta_key_heads=2, rank=64, ngram_rows=1000),
    "tiny-glm": Glm("glm5-next", 4, 512, 4, 1, 64, 512, 1024, experts=8, experts_used=2,
                    dense_layers=1, dense_ffn=512, query_rank=128, index_heads=4, budget=64),
    "tiny-gpt-oss": GptOss("gpt-oss", 4, 320, 16, 2, 64, 320, 1024, experts=8, experts_used=4),
    "tiny-gemma4moe": Gemma("gemma4", 6, 256, 8, 4, 256, 192, 1024, window=128,
                            experts=8, experts_used=2, global_kv_heads=1, dense_ffn=320),
    "tiny-gemma4small": Gemma("gemma4", 12, 256, 4, 1, 256, 512, 1024,
                              window=128, shared_layers=6, layer_input=64),
    "tiny-minimax": MiniMax("minimax-m2", 2, 512, 4, 1, 128, 512, 1024, experts=8, experts_used=2),
    "tiny-nemotron": Nemotron("nemotron_h_moe", 5, 512, 4, 2, 128, 384, 1024, experts=8,
                              experts_used=3, mamba_heads=8, latent=256, pattern="MEM*E", mtp=True),
    "tiny-deepseek4": DeepSeek("deepseek4", 4, 256, 4, 1, 512, 256, 1024, experts=8,
                               experts_used=2, rank=256, groups=2, index_heads=16, hashed=1),
    "tiny-mixtral": Shape("llama", 4, 512, 4, 2, 128, 512, 1024, experts=8, experts_used=2),
}
# fmt: on
