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

static void read_hybrid(spk_config *config, spk_model *model, void *hyperparameters) {
    hybrid *own = hyperparameters;
    bool next = strcmp(model->architecture, "qwen3next") == 0;
    own->attention = spk_attention_read(config, &model->shape, (spk_rope_defaults){.part = 0.25});
    own->attention.head_norms = own->attention.gated = true;
    own->delta = spk_delta_net_read(config);
    own->delta.tiled =
        spk_config_flag(config, SPK_GGUF("ssm.v_head_reordered"), config->metadata && !next);
    spk_read_recurrent_layers(config, model->shape.layers, own->recurrent);
    if (strcmp(model->architecture, "qwen35") == 0) {
        own->mlp = spk_mlp_read(config);
        return;
    }
    own->experts = spk_experts_read(config, true);
    own->experts.normalize |= !next;
    own->mlp = spk_shared_expert_read(config);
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
    return spk_build_add(builder, x, spk_build_feed_forward(builder, &own->experts, &own->mlp, y));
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
