/* The two ends of a network: the embedding and the head; and the MTP block, which has both. */
#include "core/graph/blocks/blocks.h"
#include "core/graph/blocks/mtp_layout.h"
#include "core/graph/blocks/vision.h"
#include "core/graph/family.h"
#include "loader/base/array.h"
#include "support/fail.h"

/* These are as the files spell them, where the builder is. */
#define EMBEDDING spk_bind_embedding(&builder->binder)
#define FINAL_NORM                                                                                 \
    spk_bind_either(&builder->binder, SPK_NAMES("output_norm.weight", "norm.weight"),              \
                    "norm_f.weight")
#define HEAD spk_bind_either(&builder->binder, SPK_NAMES("output", "lm_head"), "head")

/* All tables of the whole vocabulary are divided alike, so that a tied one stays one weight. */
static spk_sharding by_tokens(spk_builder *builder, uint32_t rows) {
    bool whole = rows == builder->shape->vocabulary;
    const spk_partition *partition = whole ? builder->vocabulary : NULL;
    if (!partition) {
        partition = spk_build_partition(builder, SPK_PARTITION_VOCABULARY, rows, 1);
    }
    builder->vocabulary = whole ? partition : builder->vocabulary;
    return spk_by_rows(partition, 1);
}

spk_operand spk_build_lookup(spk_builder *builder, spk_names names, uint32_t columns) {
    spk_matrix matrix = {
        .rows = builder->shape->vocabulary, .columns = columns, .at = {{.names = names}}};
    spk_projection table = spk_bind_projection(&builder->binder, &matrix);
    if (table.scale || table.bias) {
        builder->binder.status = spk_fail(builder->binder.error, SPK_ERROR_UNSUPPORTED,
                                          "an embedding table with a scale or a bias is not "
                                          "supported. Use a file that keeps it in another type.");
    }
    spk_operand ids = spk_build_input(builder, SPK_PORT_IDS);
    spk_recipe recipe = spk_recipe_of_projection(builder, SPK_OP_EMBED, table,
                                                 by_tokens(builder, matrix.rows), ids);
    recipe.columns[0] = columns;
    builder->network->embedding = table.matrix;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_embedding(spk_builder *builder) {
    return spk_build_pictures(builder, spk_build_lookup(builder, EMBEDDING, builder->shape->width));
}

spk_names spk_find_head(spk_builder *builder) {
    spk_bind_prefix(&builder->binder, "%s", "");
    bool checkpoint = builder->binder.model->source.checkpoint;
    if (checkpoint ? !builder->shape->tied : spk_bind_find(&builder->binder, HEAD) != NULL) {
        return HEAD;
    }
    spk_bind_unread(&builder->binder, HEAD);
    spk_leave_layers(builder);
    return EMBEDDING;
}

/* `rows` are those that the head has in its file. */
static void build_candidates(spk_builder *builder, spk_names names, uint32_t rows, double cap,
                             spk_operand x) {
    spk_matrix head = {.rows = builder->head.ids ? builder->head.count : rows,
                       .at = {{names, rows, {.list = builder->head.ids}, false}}};
    spk_operand logits = spk_build_projection(builder, head, by_tokens(builder, head.rows), x);
    spk_network *network = builder->network;
    network->head_ids = builder->head.ids;
    if (builder->binder.status == SPK_OK) {
        const spk_node *matmul = &network->operations[network->operation_count - 1].node;
        network->head = spk_value_of(matmul->inputs[0])->weight;
    }
    logits = spk_build_scale(builder, 1, cap, logits);
    uint32_t candidates = SPK_MIN(head.rows, SPK_MAX_CANDIDATES);
    spk_recipe recipe = {.op = SPK_OP_TOP_K,
                         .label = "candidates",
                         .inputs = {logits, spk_build_input(builder, SPK_PORT_BIAS_SPANS)},
                         .like = logits,
                         .columns = {candidates, candidates, 1},
                         .gives_indices = true};
    recipe.inputs[2] = spk_build_input(builder, SPK_PORT_BIAS_IDS);
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_BIAS_VALUES);
    spk_operand results[SPK_MAX_OUTPUTS] = {0};
    spk_build_node(builder, &recipe, results);
    spk_build_output(builder, logits, SPK_PORT_LOGITS);
    spk_build_output(builder, results[0], SPK_PORT_TOP_IDS);
    spk_build_output(builder, results[1], SPK_PORT_TOP_VALUES);
    spk_build_output(builder, results[2], SPK_PORT_LOG_SUM);
}

spk_operand spk_build_hidden_states(spk_builder *builder, spk_operand x) {
    if (builder->network->model->has_mtp) {
        spk_build_output(builder, x, SPK_PORT_HIDDEN_OUT);
        x = spk_build_output_rows(builder, x);
    }
    return x;
}

void spk_build_head(spk_builder *builder, double cap, spk_operand x) {
    spk_leave_layers(builder);
    x = spk_build_norm(builder, FINAL_NORM, x);
    spk_build_logits(builder, cap, spk_build_hidden_states(builder, x));
}

void spk_build_logits(spk_builder *builder, double cap, spk_operand x) {
    if (builder->network->model->pooling.kind) {
        spk_build_pooling(builder, x);
        return;
    }
    build_candidates(builder, spk_find_head(builder), builder->shape->vocabulary, cap, x);
}

/* From here on, names are those outside the layers of this model. */
static void enter_model(spk_builder *builder, spk_model *model) {
    builder->binder.model = model;
    builder->shape = &model->shape;
    builder->root = spk_text_model_prefix(model);
    spk_leave_layers(builder);
}

spk_operand spk_build_draft_embedding(spk_builder *builder, bool may_have_own) {
    spk_model *model = builder->network->model;
    spk_leave_layers(builder);
    bool has_own = may_have_own && spk_bind_find(&builder->binder, EMBEDDING);
    spk_bind_unread(&builder->binder, EMBEDDING);
    enter_model(builder, has_own ? model : model->draft.target);
    spk_operand x = spk_build_lookup(builder, EMBEDDING, model->shape.width);
    enter_model(builder, model);
    return x;
}

void spk_build_draft_logits(spk_builder *builder, double cap, spk_operand x) {
    spk_model *model = builder->network->model;
    const spk_draft_traits *draft = &model->draft;
    spk_bind_prefix(&builder->binder, "%s", "");
    if (draft->head_ids) {
        build_candidates(builder, HEAD, draft->head_rows, cap, x);
        builder->network->head_ids = draft->head_ids;
    } else if (spk_bind_find(&builder->binder, HEAD)) {
        build_candidates(builder, HEAD, model->shape.vocabulary, cap, x);
    } else {
        enter_model(builder, draft->target);
        spk_build_logits(builder, cap, x);
    }
    enter_model(builder, model);
}

/* Whether the MTP block has a tensor of this name. If not, the builder is left outside it. */
static bool enter_mtp(spk_builder *builder, const spk_mtp_layout *layout, const char *name) {
    spk_mtp_enter(&builder->binder, layout);
    bool found = spk_bind_find(&builder->binder, spk_mtp_name(name)) != NULL;
    if (!found) {
        spk_leave_layers(builder);
    }
    return found;
}

/* Projects each stream of the hidden state together with the token. */
static spk_operand join_streams(spk_builder *builder, const spk_mtp_names *names, spk_operand token,
                                spk_operand hidden) {
    uint32_t width = builder->shape->width;
    uint32_t streams = hidden->tensor.columns / width;
    spk_operand own = streams > 1 && names->token_half
                          ? spk_build_linear(builder, spk_mtp_name(names->token_half), width, token)
                          : NULL;
    spk_operand all = NULL;
    for (uint32_t i = 0; i < streams; i++) {
        spk_operand x = streams > 1 ? spk_build_columns(builder, i * width, width, hidden) : hidden;
        x = own ? spk_build_add(
                      builder, own,
                      spk_build_linear(builder, spk_mtp_name(names->hidden_half), width, x))
                : spk_build_linear(builder, spk_mtp_name(names->joint), width,
                                   spk_build_concat(builder, token, x));
        all = all ? spk_build_concat(builder, all, x) : x;
    }
    return all ? all : hidden;
}

/* The streams may share one weight. */
static spk_operand norm_given_states(spk_builder *builder, spk_names names, uint32_t streams) {
    uint32_t width = builder->shape->width;
    const spk_stored_tensor *weight = spk_bind_find(&builder->binder, names);
    spk_operand x = spk_build_given_states(builder, streams * width);
    return weight && weight->shape[0] == width ? spk_build_run_norm(builder, names, width, x)
                                               : spk_build_stream_norm(builder, names, x);
}

/* It predicts the token after next, from the final hidden state and the next token. Where it has
 * no embedding, final norm or head of its own, it uses the model's. */
void spk_build_mtp(spk_builder *builder) {
    const spk_model *model = builder->network->model;
    const spk_mtp_layout *layout = spk_mtp_layout_of(model);
    const spk_mtp_names *names = layout->names;
    uint32_t streams = model->family->build_mtp_mixer ? builder->shape->streams : 1;
    builder->layer = builder->shape->layers;
    spk_operand token = spk_build_lookup(
        builder,
        enter_mtp(builder, layout, names->embedding) ? spk_mtp_name(names->embedding) : EMBEDDING,
        builder->shape->width);
    spk_mtp_enter(&builder->binder, layout);
    token = spk_build_norm(builder, spk_mtp_name(names->token_norm), token);
    spk_operand hidden = norm_given_states(builder, spk_mtp_name(names->hidden_norm), streams);
    spk_operand x = join_streams(builder, names, token, hidden);
    spk_enter_layer(builder, builder->layer, x);
    if (layout->layer_prefix) {
        spk_bind_prefix(&builder->binder, "%s", layout->layer_prefix);
    }
    x = model->family->build_mtp_layer(builder, model->hyperparameters, x);
    if (model->family->build_mtp_mixer) {
        spk_build_output(builder, x, SPK_PORT_HIDDEN_OUT);
        spk_mtp_enter(&builder->binder, layout);
        x = model->family->build_mtp_mixer(builder, model->hyperparameters, x);
    } else {
        x = spk_build_norm(builder,
                           layout->layer_norm ? spk_mtp_name(layout->layer_norm)
                           : enter_mtp(builder, layout, names->norm) ? spk_mtp_name(names->norm)
                                                                     : FINAL_NORM,
                           x);
        spk_build_output(builder, x, SPK_PORT_HIDDEN_OUT);
    }
    build_candidates(builder,
                     enter_mtp(builder, layout, names->head) ? spk_mtp_name(names->head)
                                                             : spk_find_head(builder),
                     builder->shape->vocabulary, 0, x);
}
