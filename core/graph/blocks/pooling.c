/* The end of a model that embeds or reranks. It gives out a row for each piece of a text. */
#include "core/graph/blocks/blocks.h"

#include "loader/base/array.h"
#include "support/fail.h"

uint32_t spk_stored_rows_of(const spk_builder *builder, spk_names names) {
    const spk_stored_tensor *tensor = spk_bind_find(&builder->binder, names);
    return tensor ? (uint32_t)SPK_MIN(SPK_MAX(tensor->shape[1], 1), UINT16_MAX) : 1;
}

spk_operand spk_build_classifier(spk_builder *builder, spk_names names, spk_operand x) {
    spk_bind_prefix(&builder->binder, "%s", "");
    uint32_t labels = spk_stored_rows_of(builder, names);
    if (labels > 2 && builder->binder.status == SPK_OK) {
        builder->binder.status =
            spk_fail(builder->binder.error, SPK_ERROR_UNSUPPORTED,
                     "it classifies into %u labels, and a reranker has one or two. Use another "
                     "model.",
                     labels);
    }
    spk_matrix matrix = {.rows = labels, .exact = true, .at = {{.names = names}}};
    return spk_build_projection(builder, matrix, SPK_WHOLE, x);
}

void spk_build_pooled_rows(spk_builder *builder, spk_operand x) {
    if (builder->network->model->pooling.kind == SPK_POOLING_MEAN) {
        spk_operand spans = spk_build_input(builder, SPK_PORT_SPANS);
        spk_recipe sum = {.op = SPK_OP_SUM_ROWS,
                          .inputs = {x, spans},
                          .like = spans,
                          .columns = {x->tensor.columns}};
        x = spk_build_node(builder, &sum, NULL);
    }
    spk_build_output(builder, x, SPK_PORT_HIDDEN_OUT);
}

void spk_build_pooling(spk_builder *builder, spk_operand x) {
    const spk_names classifier = SPK_NAMES("cls.output", "score");
    const spk_pooling *pooling = &builder->network->model->pooling;
    spk_bind_prefix(&builder->binder, "%s", "");
    if (pooling->kind == SPK_POOLING_RANK && spk_bind_find(&builder->binder, classifier)) {
        x = spk_build_classifier(builder, classifier, x);
    } else if (pooling->kind == SPK_POOLING_RANK) {
        spk_matrix answers = {.rows = SPK_COUNT(pooling->answers),
                              .at = {{spk_find_head(builder),
                                      builder->shape->vocabulary,
                                      {.list = pooling->answers},
                                      false}}};
        x = spk_build_projection(builder, answers, SPK_WHOLE, x);
    }
    spk_build_pooled_rows(builder, x);
}
