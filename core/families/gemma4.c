/* Gemma 4. Sliding and full layers have heads of different widths, and every sublayer has a norm
 * after it as well as before. A layer may have experts beside its MLP. The small models give each
 * layer an embedding of its own, and their later layers read earlier layers' keys and values. */
#include "core/families/families.h"

#include <math.h>
#include <string.h>

#define MAX_LAYER_INPUT 4096U

typedef struct gemma4 {
    spk_attention kinds[2]; /* full, then sliding */
    bool sliding[SPK_MAX_LAYERS];
    uint32_t intermediate[SPK_MAX_LAYERS];
    uint32_t caching_layers; /* the first so many have keys and values of their own */
    uint32_t layer_input;    /* the width of a layer's own embedding, or 0 */
    spk_experts experts;
    double logit_cap;
} gemma4;

static const spk_gating gelu = {.activation = SPK_ACTIVATION_GELU};

/* Older checkpoints state the full layers' sizes as global_*, and newer ones by layer. */
static spk_attention read_attention(spk_config *config, spk_shape *shape, uint32_t layer,
                                    bool sliding) {
    bool value_is_key =
        !sliding && spk_config_flag(config, SPK_CHECKPOINT("attention_k_eq_v"), false);
    uint32_t width = spk_config_layer_count(
        config,
        SPK_NAMES(sliding ? "attention.key_length_swa" : "attention.key_length", "head_dim"), layer,
        256);
    uint32_t kv_heads = spk_config_layer_count(
        config, SPK_NAMES("attention.head_count_kv", "num_key_value_heads"), layer, 4);
    if (config->root && !sliding && !json_object_get(config->text, "per_layer_config")) {
        width = spk_config_count(config, SPK_CHECKPOINT("global_head_dim"), 512);
        spk_names heads = SPK_CHECKPOINT(value_is_key ? "num_global_key_value_heads" : NULL);
        kv_heads = spk_config_count(config, heads, kv_heads);
    }
    spk_names values = SPK_GGUF(sliding ? "attention.value_length_swa" : "attention.value_length");
    spk_config_refuse(config, spk_config_count(config, values, width) != width,
                      "values of another width than its keys");
    spk_attention attention =
        spk_attention_of(config, shape, kv_heads, width, (spk_rope_defaults){.sliding = sliding});
    attention.scale = 1;
    attention.head_norms = attention.value_norm = true;
    attention.value_is_key = value_is_key;
    uint32_t window =
        spk_config_count(config, SPK_NAMES("attention.sliding_window", "sliding_window"), 512);
    attention.window =
        sliding ? spk_config_limit(config, "sliding window", window, SPK_MAX_CONTEXT) : 0;
    return attention;
}

static void read_layers(spk_config *config, spk_shape *shape, gemma4 *own) {
    const spk_names pattern = SPK_NAMES("attention.sliding_window_pattern", "sliding_attention");
    uint32_t shared = spk_config_count(
        config, SPK_NAMES("attention.shared_kv_layers", "num_kv_shared_layers"), 0);
    own->caching_layers = shared < shape->layers ? shape->layers - shared : 0;
    bool doubled = spk_config_flag(config, SPK_CHECKPOINT("use_double_wide_mlp"), false);
    for (uint32_t i = 0; i < shape->layers; i++) {
        bool sliding = spk_config_layer_is(config, pattern, i, (i + 1) % 6 != 0);
        own->sliding[i] = sliding = sliding && i + 1 < shape->layers;
        if (own->kinds[sliding].heads == 0) {
            spk_config_require(config, i < own->caching_layers,
                               "shared layers have no cache to read");
            own->kinds[sliding] = read_attention(config, shape, i, sliding);
        }
        uint32_t size = spk_config_layer_count(
            config, SPK_NAMES("feed_forward_length", "intermediate_size"), i, 0);
        size = spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE);
        own->intermediate[i] = doubled && i >= own->caching_layers ? 2 * size : size;
    }
}

static void read_gemma4(spk_config *config, spk_model *model, void *hyperparameters) {
    gemma4 *own = hyperparameters;
    const char *activation =
        spk_config_text(config, SPK_CHECKPOINT("hidden_activation"), "gelu_pytorch_tanh");
    spk_config_refuse(config, strcmp(activation, "gelu_pytorch_tanh") != 0,
                      "a hidden_activation other than gelu_pytorch_tanh");
    const char *both_ways =
        spk_config_text(config, SPK_CHECKPOINT("use_bidirectional_attention"), "");
    spk_config_refuse(config, strcmp(both_ways, "all") == 0, "attention in both directions");
    read_layers(config, &model->shape, own);
    own->layer_input = spk_config_count(
        config, SPK_NAMES("embedding_length_per_layer_input", "hidden_size_per_layer_input"), 0);
    spk_config_require(config, own->layer_input <= MAX_LAYER_INPUT, "per-layer input is too wide");
    if (spk_config_flag(config, SPK_NAMES("expert_count", "enable_moe_block"), false)) {
        own->experts = spk_experts_read(config, true);
        own->experts.gating = gelu;
    }
    own->logit_cap = spk_config_number(
        config, SPK_NAMES("final_logit_softcapping", "final_logit_softcapping"), 0);
    spk_config_require(config, own->logit_cap >= 0 && isfinite((float)own->logit_cap),
                       "final_logit_softcapping is out of range");
}

/* Every layer's own input, side by side: a row of a table, and a projection of the embedding. */
static spk_operand build_layer_inputs(spk_builder *builder, const gemma4 *own, spk_operand x) {
    uint32_t all = builder->shape->layers * own->layer_input;
    spk_operand rows =
        spk_build_lookup(builder, SPK_NAMES("per_layer_token_embd", "embed_tokens_per_layer"), all);
    rows = spk_build_scale(builder, sqrt(own->layer_input / 2.0), 0, rows);
    spk_operand y = spk_build_linear(
        builder, SPK_NAMES("per_layer_model_proj", "per_layer_model_projection"), all, x);
    y = spk_build_scale(builder, 1 / sqrt(builder->shape->width), 0, y);
    spk_constant norm = {
        .names = SPK_NAMES("per_layer_proj_norm.weight", "per_layer_projection_norm.weight"),
        .columns = own->layer_input,
        .factor = (float)M_SQRT1_2};
    y = spk_build_norm_with(builder, spk_bind_constant(&builder->binder, &norm), y);
    return spk_build_add(builder, rows, y);
}

static spk_operand add_layer_input(spk_builder *builder, const gemma4 *own, spk_operand inputs,
                                   spk_operand x) {
    uint32_t width = own->layer_input;
    spk_operand gate =
        spk_build_linear(builder, SPK_NAMES("inp_gate", "per_layer_input_gate"), width, x);
    spk_operand y = spk_build_columns(builder, builder->layer * width, width, inputs);
    y = spk_build_gate(builder, gelu, gate, y);
    y = spk_build_linear(builder, SPK_NAMES("proj", "per_layer_projection"), builder->shape->width,
                         y);
    y = spk_build_norm(builder, SPK_NAMES("post_norm.weight", "post_per_layer_input_norm.weight"),
                       y);
    return spk_build_add(builder, x, y);
}

static spk_operand build_feed_forward(spk_builder *builder, const gemma4 *own, spk_operand x) {
    spk_mlp mlp = {.intermediate = own->intermediate[builder->layer], .gating = gelu};
    spk_operand dense = spk_build_norm(
        builder, SPK_NAMES("ffn_norm.weight", "pre_feedforward_layernorm.weight"), x);
    dense = spk_build_mlp(builder, &mlp, dense);
    if (own->experts.count == 0) {
        return dense;
    }
    dense = spk_build_norm(
        builder, SPK_NAMES("post_ffw_norm_1.weight", "post_feedforward_layernorm_1.weight"), dense);
    spk_constant norm = {.names = SPK_NAMES("ffn_gate_inp.scale", "router.scale"),
                         .columns = builder->shape->width,
                         .factor = (float)(1 / sqrt(builder->shape->width))};
    spk_operand y = spk_build_norm_with(builder, spk_bind_constant(&builder->binder, &norm), x);
    spk_routing routing = spk_build_router(builder, &own->experts, y);
    y = spk_build_norm(builder,
                       SPK_NAMES("pre_ffw_norm_2.weight", "pre_feedforward_layernorm_2.weight"), x);
    y = spk_build_experts(builder, &own->experts, routing, y);
    y = spk_build_norm(
        builder, SPK_NAMES("post_ffw_norm_2.weight", "post_feedforward_layernorm_2.weight"), y);
    return spk_build_add(builder, dense, y);
}

/* `caches` holds the last cache of each kind. */
static spk_operand build_attention(spk_builder *builder, const gemma4 *own, spk_operand *caches,
                                   spk_operand x) {
    bool sliding = own->sliding[builder->layer];
    spk_attention attention = own->kinds[sliding];
    /* GGUF says so only by leaving the tensor out. */
    attention.value_is_key |= spk_bind_find(&builder->binder, SPK_GGUF("attn_k")) &&
                              !spk_bind_find(&builder->binder, SPK_GGUF("attn_v")) && !sliding;
    if (builder->layer < own->caching_layers) {
        caches[sliding] = NULL;
    }
    spk_operand y =
        spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), x);
    y = spk_build_attention(builder, &attention, &caches[sliding], y);
    return spk_build_norm(
        builder, SPK_NAMES("post_attention_norm.weight", "post_attention_layernorm.weight"), y);
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const gemma4 *own = hyperparameters;
    spk_operand x =
        spk_build_scale(builder, sqrt(builder->shape->width), 0, spk_build_embedding(builder));
    spk_operand inputs = own->layer_input ? build_layer_inputs(builder, own, x) : NULL;
    spk_operand caches[2] = {0};
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        x = spk_build_add(builder, x, build_attention(builder, own, caches, x));
        spk_operand y = spk_build_norm(
            builder, SPK_NAMES("post_ffw_norm.weight", "post_feedforward_layernorm.weight"),
            build_feed_forward(builder, own, x));
        x = spk_build_add(builder, x, y);
        x = inputs ? add_layer_input(builder, own, inputs, x) : x;
        float factor = spk_bind_number(&builder->binder,
                                       SPK_NAMES("layer_output_scale.weight", "layer_scalar"), 1);
        x = spk_build_scale(builder, factor, 0, x);
    }
    spk_build_head(builder, own->logit_cap, x);
}

const spk_family spk_family_gemma4 = {
    .architectures = "gemma4 gemma4",
    .model_types = "gemma4 gemma4_unified",
    .size = sizeof(gemma4),
    .read = read_gemma4,
    .build = build,
    .tied_by_default = true,
};
