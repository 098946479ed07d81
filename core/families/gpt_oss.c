/* gpt-oss: attention with sinks, in a sliding window in every other layer, and experts with biases
 * and a clamped gate. */
#include "core/families/families.h"

#include <math.h>

typedef struct gpt_oss {
    spk_attention attention;
    spk_experts experts;
    uint32_t windows[SPK_MAX_LAYERS];
} gpt_oss;

static void read_gpt_oss(spk_config *config, spk_model *model, void *hyperparameters) {
    gpt_oss *own = hyperparameters;
    spk_rope_defaults rope = {.base = 150000, .untruncated = true};
    own->attention = spk_attention_read(config, &model->shape, rope);
    own->attention.sinks = true;
    uint32_t window =
        spk_config_count(config, SPK_NAMES("attention.sliding_window", "sliding_window"), 128);
    window = spk_config_limit(config, "sliding window", window, SPK_MAX_CONTEXT);
    const spk_names sliding = SPK_NAMES("attention.sliding_window_pattern", "sliding_attention");
    for (uint32_t i = 0; i < model->shape.layers; i++) {
        own->windows[i] = spk_config_layer_is(config, sliding, i, i % 2 == 0) ? window : 0;
    }
    own->experts = spk_experts_read(config, true);
    own->experts.interleaved = true;
    double limit = spk_config_number(config, SPK_CHECKPOINT("swiglu_limit"), 7);
    spk_config_require(config, limit > 0 && isfinite((float)limit), "swiglu_limit is out of range");
    spk_config_refuse(config,
                      spk_config_number(config, SPK_CHECKPOINT("swiglu_alpha"), 1.702) != 1.702,
                      "a swiglu_alpha other than 1.702");
    own->experts.gating = (spk_gating){SPK_ACTIVATION_QUICK_GELU, (float)limit, 1};
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const gpt_oss *own = hyperparameters;
    spk_attention attention = own->attention;
    spk_operand x = spk_build_embedding(builder);
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        attention.window = own->windows[i];
        spk_operand y =
            spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), x);
        x = spk_build_add(builder, x, spk_build_attention(builder, &attention, NULL, y));
        y = spk_build_norm(
            builder, SPK_NAMES("post_attention_norm.weight", "post_attention_layernorm.weight"), x);
        x = spk_build_add(builder, x, spk_build_moe(builder, &own->experts, y));
    }
    spk_build_head(builder, 0, x);
}

const spk_family spk_family_gpt_oss = {
    .architectures = "gpt-oss",
    .model_types = "gpt_oss",
    .size = sizeof(gpt_oss),
    .read = read_gpt_oss,
    .build = build,
};
