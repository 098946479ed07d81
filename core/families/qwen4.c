/* Qwen3.8-Flash-Next and Qwen4: the layers of Qwen3.5, joined by hyper-connections in place of
 * norms. Their attention is sparse, and one layer may add an n-gram embedding. */
#include "core/families/families.h"

#include <string.h>

typedef struct qwen4 {
    spk_streams streams;
    spk_attention attention;
    spk_delta_net delta;
    spk_mlp mlp; /* beside experts, the shared one */
    spk_experts experts;
    spk_ngrams ngrams;
    bool recurrent[SPK_MAX_LAYERS];
} qwen4;

/* GGUF has no key for it, and means the published model's. */
static spk_gating read_output_gate(spk_config *config) {
    const char *gate = spk_config_text(config, SPK_CHECKPOINT("output_gate_type"),
                                       config->root ? "silu" : "sigmoid");
    bool sigmoid = strcmp(gate, "sigmoid") == 0;
    spk_config_refuse(config, !sigmoid && strcmp(gate, "silu") != 0,
                      "an output_gate_type other than sigmoid or silu");
    return (spk_gating){.activation = sigmoid ? SPK_ACTIVATION_SIGMOID : SPK_ACTIVATION_SILU};
}

static void read_qwen4(spk_config *config, spk_model *model, void *hyperparameters) {
    qwen4 *own = hyperparameters;
    spk_shape *shape = &model->shape;
    own->streams = spk_streams_read(config);
    shape->streams = own->streams.count;
    own->attention = spk_attention_read(config, shape, (spk_rope_defaults){0});
    own->attention.head_norms = own->attention.gated = true;
    own->attention.indexer = spk_indexer_read(config, shape, &own->attention.rope);
    own->delta = spk_delta_net_read(config);
    own->delta.tiled = spk_config_flag(config, SPK_GGUF("ssm.v_head_reordered"), config->metadata);
    own->delta.gating = read_output_gate(config);
    config->full_attention = "indexed_attention";
    spk_read_recurrent_layers(config, shape->layers, own->recurrent);
    if (strcmp(config->architecture, "qwen4") == 0 ||
        strcmp(config->architecture, "qwen4_text") == 0) {
        own->mlp = spk_mlp_read(config);
        own->ngrams.layer = UINT32_MAX;
        return;
    }
    own->experts = spk_experts_read(config, true);
    own->mlp = spk_shared_expert_read(config);
    own->ngrams = spk_ngrams_read(config, shape);
}

static spk_operand build_layer(spk_builder *builder, const qwen4 *own, bool recurrent,
                               spk_operand x) {
    spk_stream_reading read = spk_build_stream_reading(
        builder, &own->streams, SPK_NAMES("hc_attn", "attn_hyper_connection"), true, x);
    spk_operand y = recurrent ? spk_build_delta_net(builder, &own->delta, read.input)
                              : spk_build_attention(builder, &own->attention, NULL, read.input);
    x = spk_build_stream_writing(builder, &own->streams, read.gates, y, x);
    read = spk_build_stream_reading(builder, &own->streams,
                                    SPK_NAMES("hc_ffn", "mlp_hyper_connection"), true, x);
    y = spk_build_feed_forward(builder, &own->experts, &own->mlp, read.input);
    return spk_build_stream_writing(builder, &own->streams, read.gates, y, x);
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const qwen4 *own = hyperparameters;
    spk_operand x = spk_build_streams(builder, &own->streams, spk_build_embedding(builder));
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        if (i == own->ngrams.layer) {
            builder->residual = x = spk_build_ngrams(builder, &own->ngrams, x);
        }
        x = build_layer(builder, own, own->recurrent[i], x);
    }
    spk_leave_layers(builder);
    x = spk_build_hidden_states(builder, x);
    const spk_names mixer = SPK_NAMES("output_hc", "hyper_connection_mixer");
    spk_build_logits(builder, 0,
                     spk_build_stream_reading(builder, &own->streams, mixer, false, x).input);
}

static spk_operand build_mtp_layer(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x) {
    return build_layer(builder, hyperparameters, false, x);
}

static spk_operand build_mtp_mixer(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x) {
    const qwen4 *own = hyperparameters;
    const spk_names mixer = SPK_NAMES("hc_head", "hyper_connection_mixer");
    return spk_build_stream_reading(builder, &own->streams, mixer, false, x).input;
}

const spk_family spk_family_qwen4 = {
    .architectures = "qwen4exp qwen4exp qwen4exp",
    .model_types = "qwen4_exp qwen4 qwen4_moe",
    .size = sizeof(qwen4),
    .read = read_qwen4,
    .build = build,
    .build_mtp_layer = build_mtp_layer,
    .build_mtp_mixer = build_mtp_mixer,
    .norms_less_one = true,
};
