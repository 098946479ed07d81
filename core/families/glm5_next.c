/* GLM-5.3-Flash: KDA layers between layers of sparse latent attention, joined by Sinkhorn
 * hyper-connections. A few dense layers come before those with experts. Its MTP block has one
 * plain residual, and is given the final hidden state. */
#include "core/families/families.h"
#include "core/graph/blocks/kda.h"
#include "core/graph/blocks/latent.h"
#include "core/graph/blocks/sinkhorn.h"

#include <string.h>

typedef struct layer_kind {
    bool recurrent;
    bool dense;
    bool shares_blocks; /* it attends to what the last indexer before it has picked */
} layer_kind;

typedef struct glm5_next {
    spk_sinkhorn connections;
    spk_kda kda;
    spk_latent_attention attention;
    spk_mlp mlp;
    spk_experts experts;
    spk_mlp shared;
    layer_kind layers[SPK_MAX_LAYERS];
} glm5_next;

static float read_limit(spk_config *config, const char *key, double absent) {
    const spk_names names = SPK_NAMES(key, "swiglu_limit");
    double limit = spk_config_number(config, names, absent);
    spk_config_require(config, limit >= 0 && limit < 1e6, "limit of its gates is out of range");
    return config->status == SPK_OK ? (float)limit : 0;
}

static const char *listed(const spk_config *config, const char *list, uint32_t layer) {
    return json_string_value(json_array_get(json_object_get(config->text, list), layer));
}

static bool read_sharing(spk_config *config, uint32_t layer) {
    const char *stated = listed(config, "indexer_types", layer);
    const json_t *pattern = json_object_get(config->text, "index_topk_pattern");
    spk_config_refuse(config,
                      !stated &&
                          ((pattern && !json_is_null(pattern)) ||
                           spk_config_count(config, SPK_CHECKPOINT("index_topk_freq"), 1) > 1),
                      "shared indexers that indexer_types does not list");
    return stated ? strcmp(stated, "shared") == 0
                  : !spk_config_layer_count(config, SPK_GGUF("attention.indexer.types"), layer, 1);
}

static void read_layers(spk_config *config, uint32_t count, layer_kind *layers) {
    uint32_t leading =
        spk_config_count(config, SPK_NAMES("leading_dense_block_count", "first_k_dense_replace"),
                         config->root ? 3 : 0);
    bool indexed = false;
    for (uint32_t i = 0; i < count; i++) {
        const char *type = listed(config, "layer_types", i);
        const char *mlp = listed(config, "mlp_layer_types", i);
        bool older = type && strcmp(type, "deepseek_sparse_attention") == 0;
        config->full_attention = older ? type : "indexed_attention";
        bool usual =
            !spk_config_layer_count(config, SPK_GGUF("attention.head_count_kv"), i, i % 4 == 3);
        layers[i].recurrent =
            spk_config_layer_is(config, SPK_CHECKPOINT("linear_attention"), i, usual);
        layers[i].dense = mlp ? strcmp(mlp, "sparse") != 0 : i < leading;
        layers[i].shares_blocks = read_sharing(config, i) && !layers[i].recurrent;
        spk_config_require(config, indexed || !layers[i].shares_blocks,
                           "first layer of attention has no indexer");
        indexed |= !layers[i].recurrent;
    }
}

static void read_glm5_next(spk_config *config, spk_model *model, void *hyperparameters) {
    glm5_next *own = hyperparameters;
    spk_shape *shape = &model->shape;
    if (config->root) {
        shape->epsilon = json_object_get(config->text, "rms_norm_eps") ? shape->epsilon : 1e-5;
    }
    own->connections = spk_sinkhorn_read(config, shape);
    own->kda = spk_kda_read(config);
    own->attention = spk_latent_attention_read(config);
    own->mlp = spk_mlp_read(config);
    own->experts = spk_scored_experts_read(config, SPK_SCORING_SIGMOID, 2.5);
    own->shared = spk_counted_shared_experts_read(config, &own->experts);
    float limit = read_limit(config, "swiglu_clamp_exp", config->root ? 10 : 0);
    own->experts.gating.limit = limit;
    own->mlp.gating.limit = own->shared.gating.limit =
        read_limit(config, "swiglu_clamp_shexp", limit);
    read_layers(config, shape->layers, own->layers);
}

static spk_operand mix_tokens(spk_builder *builder, const glm5_next *own, layer_kind kind,
                              spk_operand *blocks, spk_operand x) {
    x = spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), x);
    if (kind.recurrent) {
        return spk_build_kda(builder, &own->kda, x);
    }
    *blocks = kind.shares_blocks ? *blocks : NULL;
    return spk_build_latent_attention(builder, &own->attention, blocks, x);
}

static spk_operand feed_forward(spk_builder *builder, const glm5_next *own, layer_kind kind,
                                spk_operand x) {
    x = spk_build_norm(builder, SPK_NAMES("ffn_norm.weight", "post_attention_layernorm.weight"), x);
    return kind.dense ? spk_build_mlp(builder, &own->mlp, x)
                      : spk_build_feed_forward(builder, &own->experts, &own->shared, x);
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const glm5_next *own = hyperparameters;
    const spk_sinkhorn *connections = &own->connections;
    spk_operand x = spk_build_streams(builder, &connections->streams, spk_build_embedding(builder));
    spk_operand blocks = NULL;
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        spk_stream_reading read = spk_build_sinkhorn_reading(builder, connections, "hc_attn", x);
        spk_operand y = mix_tokens(builder, own, own->layers[i], &blocks, read.input);
        x = spk_build_sinkhorn_writing(builder, read.gates, y, x);
        read = spk_build_sinkhorn_reading(builder, connections, "hc_ffn", x);
        y = feed_forward(builder, own, own->layers[i], read.input);
        x = spk_build_sinkhorn_writing(builder, read.gates, y, x);
    }
    spk_build_head(builder, 0, spk_build_stream_mean(builder, x));
}

static spk_operand build_mtp_layer(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x) {
    const layer_kind kind = {0};
    spk_operand blocks = NULL;
    x = spk_build_add(builder, x, mix_tokens(builder, hyperparameters, kind, &blocks, x));
    return spk_build_add(builder, x, feed_forward(builder, hyperparameters, kind, x));
}

const spk_family spk_family_glm5_next = {
    .architectures = "glm5-next",
    .model_types = "glm5_next",
    .size = sizeof(glm5_next),
    .read = read_glm5_next,
    .build = build,
    .build_mtp_layer = build_mtp_layer,
};
