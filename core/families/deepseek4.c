/* DeepSeek-V4: compressed attention and experts, joined by Sinkhorn hyper-connections. In the first
 * layers, a token's id decides its experts. */
#include "core/families/families.h"
#include "core/graph/blocks/compression.h"
#include "core/graph/blocks/sinkhorn.h"

#include <string.h>

typedef struct deepseek4 {
    spk_sinkhorn sinkhorn;
    spk_compressed_attention attention;
    spk_experts experts;
    spk_mlp shared;
    bool hashed[SPK_MAX_LAYERS + 1];
} deepseek4;

static void read_hashed_layers(spk_config *config, uint32_t layers, bool *hashed) {
    uint32_t first = spk_config_count(config, SPK_NAMES("hash_layer_count", "num_hash_layers"),
                                      config->root ? 3 : 0);
    const json_t *kinds = json_object_get(config->text, "mlp_layer_types");
    for (uint32_t i = 0; i < layers; i++) {
        const char *kind = json_string_value(json_array_get(kinds, i));
        hashed[i] = kind ? strcmp(kind, "hash_moe") == 0 : i < first;
        spk_config_refuse(config, kind && !hashed[i] && strcmp(kind, "moe") != 0,
                          "mlp_layer_types other than moe and hash_moe");
    }
}

static float read_limit(spk_config *config, const char *key, double absent) {
    double limit = spk_config_number(config, SPK_NAMES(key, "swiglu_limit"), absent);
    spk_config_require(config, limit >= 0 && limit < 1e30, "swiglu_limit is out of range");
    return (float)limit;
}

static void read_deepseek4(spk_config *config, spk_model *model, void *hyperparameters) {
    deepseek4 *own = hyperparameters;
    spk_shape *shape = &model->shape;
    own->sinkhorn = spk_sinkhorn_read(config, shape);
    uint32_t all = shape->streams * shape->width;
    spk_config_require(config,
                       spk_config_count(config, SPK_GGUF("embedding_length_out"), all) == all,
                       "embedding_length_out is not the width of its streams");
    spk_compressed_attention_read(config, shape, &own->attention);
    own->experts = spk_scored_experts_read(config, SPK_SCORING_SQRT_SOFTPLUS, 1.5);
    spk_config_refuse(config, !own->experts.normalize,
                      "weights of experts that are not normalized");
    own->experts.gating.limit = read_limit(config, "swiglu_clamp_exp", config->root ? 10 : 0);
    own->shared = spk_counted_shared_experts_read(config, &own->experts);
    own->shared.gating.limit = read_limit(config, "swiglu_clamp_shexp", own->experts.gating.limit);
    read_hashed_layers(config, shape->layers, own->hashed);
}

static spk_operand build_layer(spk_builder *builder, const void *hyperparameters, spk_operand x) {
    const deepseek4 *own = hyperparameters;
    spk_experts experts = own->experts;
    experts.hashed = own->hashed[builder->layer];
    /* A table needs the id of every row. */
    bool narrows_later = builder->narrows && experts.hashed;
    builder->narrows &= !experts.hashed;
    spk_stream_reading read = spk_build_sinkhorn_reading(builder, &own->sinkhorn, "hc_attn", x);
    spk_operand y =
        spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "attn_norm.weight"), read.input);
    y = spk_build_compressed_attention(builder, &own->attention, y);
    x = spk_build_sinkhorn_writing(builder, read.gates, y, x);
    read = spk_build_sinkhorn_reading(builder, &own->sinkhorn, "hc_ffn", x);
    y = spk_build_norm(builder, SPK_NAMES("ffn_norm.weight", "ffn_norm.weight"), read.input);
    y = spk_build_feed_forward(builder, &experts, &own->shared, y);
    x = spk_build_sinkhorn_writing(builder, read.gates, y, x);
    return narrows_later ? spk_build_output_rows(builder, x) : x;
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const deepseek4 *own = hyperparameters;
    spk_operand x =
        spk_build_streams(builder, &own->sinkhorn.streams, spk_build_embedding(builder));
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        x = build_layer(builder, own, x);
    }
    spk_leave_layers(builder);
    bool saved = spk_bind_find(&builder->binder, SPK_CHECKPOINT("hc_head.hc_fn"));
    x = spk_build_sinkhorn_end(builder, &own->sinkhorn,
                               SPK_NAMES("output_hc", saved ? "hc_head.hc" : "hc_head"),
                               spk_build_hidden_states(builder, x));
    spk_build_logits(builder, 0,
                     spk_build_norm(builder, SPK_NAMES("output_norm.weight", "norm.weight"), x));
}

/* The converter writes the block's mixer in the model's place, in the block's own file. */
static spk_operand build_mtp_mixer(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x) {
    const deepseek4 *own = hyperparameters;
    spk_binder *binder = &builder->binder;
    char block[sizeof binder->prefix];
    memcpy(block, binder->prefix, sizeof block);
    if (!binder->model->source.checkpoint) {
        spk_leave_layers(builder);
    }
    binder->in_mtp_file = true;
    x = spk_build_sinkhorn_end(builder, &own->sinkhorn, SPK_NAMES("output_hc", "hc_head"), x);
    binder->in_mtp_file = false;
    spk_bind_prefix(binder, "%s", block);
    return spk_build_norm(builder, SPK_NAMES("shared_head_norm.weight", "norm.weight"), x);
}

const spk_family spk_family_deepseek4 = {
    .architectures = "deepseek4",
    .model_types = "deepseek_v4",
    .size = sizeof(deepseek4),
    .read = read_deepseek4,
    .build = build,
    .build_mtp_layer = build_layer,
    .build_mtp_mixer = build_mtp_mixer,
};
