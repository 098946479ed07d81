/* BERT, and RoBERTa and XLM-RoBERTa, whose positions begin after the padding token's id. They are
 * encoders: each sublayer's sum is normalized, and attention goes both ways. */
#include "core/families/families.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdio.h>
#include <string.h>

#define MOST_POSITIONS 8192U /* a text is one chunk */

typedef struct bert {
    spk_attention attention;
    uint32_t intermediate;
    uint32_t first_position; /* the row of the table that a text begins with */
    uint32_t positions;      /* its rows */
} bert;

static void read_bert(spk_config *config, spk_model *model, void *hyperparameters) {
    bert *own = hyperparameters;
    spk_shape *shape = &model->shape;
    const char *activation =
        spk_config_text(config, SPK_NAMES("hidden_activation", "hidden_act"), "gelu");
    spk_config_refuse(config, strcmp(activation, "gelu") != 0, "another activation than gelu");
    const char *kind =
        spk_config_text(config, SPK_CHECKPOINT("position_embedding_type"), "absolute");
    spk_config_refuse(config, strcmp(kind, "absolute") != 0, "positions that are not absolute");
    spk_config_refuse(config, spk_config_flag(config, SPK_CHECKPOINT("is_decoder"), false),
                      "is_decoder");
    own->attention = spk_encoder_attention_read(config, shape);
    own->intermediate = spk_config_size(config, "feed-forward width",
                                        SPK_NAMES("feed_forward_length", "intermediate_size"),
                                        SPK_MAX_INTERMEDIATE);
    if (config->root && strstr(config->architecture, "roberta")) {
        own->first_position = spk_config_count(config, SPK_CHECKPOINT("pad_token_id"), 1) + 1;
    }
    own->positions = shape->context;
    shape->context -= SPK_MIN(own->first_position, shape->context);
    shape->context = SPK_MIN(shape->context, MOST_POSITIONS);
}

static spk_operand add_rows(spk_builder *builder, spk_matrix table, spk_port port, spk_operand x) {
    table.columns = builder->shape->width;
    table.exact = true;
    spk_projection bound = {.matrix = spk_bind_projection(&builder->binder, &table).matrix};
    spk_recipe recipe = spk_recipe_of_projection(builder, SPK_OP_EMBED, bound, SPK_WHOLE,
                                                 spk_build_input(builder, port));
    recipe.columns[0] = table.columns;
    return spk_build_add(builder, x, spk_build_node(builder, &recipe, NULL));
}

/* Early checkpoints call the weight gamma, and the bias beta. */
static spk_operand parameter(spk_builder *builder, spk_names stems, const char *name,
                             const char *early_name) {
    char gguf[64];
    char checkpoint[64];
    snprintf(gguf, sizeof gguf, "%s.%s", stems.gguf, name);
    snprintf(checkpoint, sizeof checkpoint, "%s.LayerNorm.%s", stems.checkpoint, early_name);
    if (!spk_bind_find(&builder->binder, SPK_CHECKPOINT(checkpoint))) {
        snprintf(checkpoint, sizeof checkpoint, "%s.LayerNorm.%s", stems.checkpoint, name);
    }
    spk_constant constant = {.names = {gguf, checkpoint}, .columns = builder->shape->width};
    return spk_build_constant(builder, constant, SPK_WHOLE);
}

static spk_operand layer_norm(spk_builder *builder, spk_names stems, spk_operand x) {
    spk_operand weight = parameter(builder, stems, "weight", "gamma");
    spk_operand bias = parameter(builder, stems, "bias", "beta");
    return spk_build_layer_norm_with(builder, weight, bias, builder->shape->epsilon, x);
}

static spk_operand embed(spk_builder *builder, const bert *own) {
    const spk_names types = SPK_NAMES("token_types", "embeddings.token_type_embeddings");
    spk_operand x = spk_build_lookup(builder, SPK_ENCODER_EMBEDDING, builder->shape->width);
    uint32_t count = spk_stored_rows_of(builder, types);
    builder->network->segments = count;
    x = add_rows(builder, (spk_matrix){.rows = count, .at = {{.names = types}}}, SPK_PORT_SEGMENTS,
                 x);
    spk_matrix positions = {.rows = builder->shape->context,
                            .at = {{SPK_NAMES("position_embd", "embeddings.position_embeddings"),
                                    own->positions,
                                    {.spans = {{.first = own->first_position}}},
                                    false}}};
    x = add_rows(builder, positions, SPK_PORT_POSITIONS, x);
    return layer_norm(builder, SPK_NAMES("token_embd_norm", "embeddings"), x);
}

static spk_operand feed_forward(spk_builder *builder, const bert *own, spk_operand x) {
    spk_sharding by_rows =
        spk_by_rows(spk_build_partition(builder, SPK_PARTITION_COLUMNS, own->intermediate, 1), 1);
    spk_matrix up = {.rows = own->intermediate,
                     .at = {{.names = SPK_NAMES("ffn_up", "intermediate.dense")}}};
    spk_matrix down = {.rows = builder->shape->width,
                       .at = {{.names = SPK_NAMES("ffn_down", "output.dense")}}};
    x = spk_build_gelu(builder, false, spk_build_projection(builder, up, by_rows, x));
    return spk_build_projection(builder, down, spk_by_columns(by_rows), x);
}

/* BERT's goes through its pooler. RoBERTa's has a layer of its own in that place. */
static spk_operand classify(spk_builder *builder, spk_operand x) {
    const spk_names own_dense = SPK_NAMES("cls", "classifier.dense");
    spk_bind_prefix(&builder->binder, "%s", "");
    bool has_own = spk_bind_find(&builder->binder, own_dense);
    if (!has_own && !builder->network->model->source.checkpoint && !builder->binder.status) {
        builder->binder.status = spk_fail(builder->binder.error, SPK_ERROR_UNSUPPORTED,
                                          "it lacks the pooler that its scores go through, which "
                                          "the converter leaves out. Use the model's checkpoint.");
    }
    if (!has_own) {
        spk_leave_layers(builder);
    }
    x = spk_build_linear(builder, has_own ? own_dense : SPK_CHECKPOINT("pooler.dense"),
                         builder->shape->width, x);
    return spk_build_classifier(
        builder, SPK_NAMES("cls.output", has_own ? "classifier.out_proj" : "classifier"),
        spk_build_scale(builder, 1, 1, x));
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const bert *own = hyperparameters;
    const spk_model *model = builder->network->model;
    spk_operand x = embed(builder, own);
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        if (model->source.checkpoint) {
            spk_bind_prefix(&builder->binder, "%sencoder.layer.%u.", builder->root, i);
        }
        x = spk_build_add(builder, x, spk_build_encoder_attention(builder, &own->attention, x));
        x = layer_norm(builder, SPK_NAMES("attn_output_norm", "attention.output"), x);
        x = spk_build_add(builder, x, feed_forward(builder, own, x));
        x = layer_norm(builder, SPK_NAMES("layer_output_norm", "output"), x);
    }
    spk_build_pooled_rows(builder,
                          model->pooling.kind == SPK_POOLING_RANK ? classify(builder, x) : x);
}

const spk_family spk_family_bert = {
    .architectures = "bert bert bert",
    .model_types = "bert roberta xlm-roberta",
    .size = sizeof(bert),
    .read = read_bert,
    .build = build,
    .is_encoder = true,
};
