/* Qwen3-Next and Qwen3.5 to 3.8: Gated DeltaNet layers between layers of gated attention. Their
 * experts have a gated shared one beside them, and they may have an MTP block. */
#include "core/families/families.h"

#include <string.h>

typedef struct hybrid {
    spk_attention attention;
    spk_delta_net delta;
    spk_mlp mlp; /* beside experts, the shared one */
    spk_experts experts;
    bool recurrent[SPK_MAX_LAYERS];
} hybrid;

/* Files list the recurrent layers, or give them no KV heads, or say how often the others come. */
static void read_layer_kinds(spk_config *config, uint32_t layers, bool *recurrent) {
    uint32_t interval = spk_config_count(
        config, SPK_NAMES("full_attention_interval", "full_attention_interval"), 4);
    for (uint32_t i = 0; i < layers; i++) {
        bool usual = interval == 0 || (i + 1) % interval != 0 ||
                     spk_config_layer_count(config, SPK_GGUF("attention.head_count_kv"), i, 1) == 0;
        recurrent[i] = spk_config_layer_is(
            config, SPK_NAMES("attention.recurrent_layers", "linear_attention"), i, usual);
    }
}

static void read_hybrid(spk_config *config, spk_model *model, void *hyperparameters) {
    hybrid *own = hyperparameters;
    bool next = strcmp(model->architecture, "qwen3next") == 0;
    own->attention = spk_attention_read(config, &model->shape, (spk_rope_defaults){.part = 0.25});
    own->attention.head_norms = own->attention.gated = true;
    own->delta = spk_delta_net_read(config);
    own->delta.tiled =
        spk_config_flag(config, SPK_GGUF("ssm.v_head_reordered"), config->metadata && !next);
    read_layer_kinds(config, model->shape.layers, own->recurrent);
    if (strcmp(model->architecture, "qwen35") == 0) {
        own->mlp = spk_mlp_read(config);
        return;
    }
    own->experts = spk_experts_read(config, true);
    own->experts.normalize |= !next;
    uint32_t size = spk_config_count(config, SPK_GGUF("feed_forward_length"), 0);
    size = spk_config_count(
        config, SPK_NAMES("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
        size);
    own->mlp.intermediate =
        spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE);
    own->mlp.shared = true;
}

static spk_operand build_feed_forward(spk_builder *builder, const hybrid *own, spk_operand x) {
    if (own->experts.count == 0) {
        return spk_build_mlp(builder, &own->mlp, x);
    }
    spk_operand routed = spk_build_moe(builder, &own->experts, x);
    spk_operand shared = spk_build_mlp(builder, &own->mlp, x);
    spk_matrix matrix = {
        .rows = 1,
        .exact = true,
        .at = {{.names = SPK_NAMES("ffn_gate_inp_shexp", "mlp.shared_expert_gate")}}};
    spk_operand gate = spk_build_projection(builder, matrix, SPK_WHOLE, x);
    shared =
        spk_build_gate(builder, (spk_gating){.activation = SPK_ACTIVATION_SIGMOID}, gate, shared);
    return spk_build_add(builder, routed, shared);
}

static spk_operand build_layer(spk_builder *builder, const hybrid *own, bool recurrent,
                               spk_operand x) {
    spk_operand y =
        spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), x);
    y = recurrent ? spk_build_delta_net(builder, &own->delta, y)
                  : spk_build_attention(builder, &own->attention, NULL, y);
    x = spk_build_add(builder, x, y);
    y = spk_build_norm(
        builder, SPK_NAMES("post_attention_norm.weight", "post_attention_layernorm.weight"), x);
    return spk_build_add(builder, x, build_feed_forward(builder, own, y));
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const hybrid *own = hyperparameters;
    spk_operand x = spk_build_embedding(builder);
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        x = build_layer(builder, own, own->recurrent[i], x);
    }
    spk_build_head(builder, 0, x);
}

static spk_operand build_mtp_layer(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x) {
    return build_layer(builder, hyperparameters, false, x);
}

const spk_family spk_family_qwen_hybrid = {
    .architectures = "qwen35 qwen35moe qwen3next",
    .model_types = "qwen3_5 qwen3_5_moe qwen3_next",
    .size = sizeof(hybrid),
    .read = read_hybrid,
    .build = build,
    .build_mtp_layer = build_mtp_layer,
    .norms_less_one = true,
};
