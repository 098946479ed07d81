/* Whole networks: a model's, and its MTP block's. */
#include "core/graph/builder.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

static spk_builder start(const spk_model *model, const spk_capacity *capacity,
                         spk_network *network) {
    network->model = model;
    network->capacity = *capacity;
    return (spk_builder){
        .network = network, .shape = &model->shape, .placeholder.tensor.columns = 1};
}

static spk_operand embed(spk_builder *builder, const spk_weight *table) {
    spk_operand ids = spk_build_input(builder, SPK_PORT_IDS);
    spk_recipe recipe = {.op = SPK_OP_EMBED,
                         .label = table->name,
                         .inputs = {spk_build_weight(builder, table), ids},
                         .like = ids,
                         .columns = {table->columns}};
    builder->network->embedding = table;
    spk_operand x = spk_build_node(builder, &recipe, NULL);
    if (builder->network->model->is_shard) {
        /* One rank has each token's row, and the others' sigmoid is zero. */
        x = spk_build_gate(builder, SPK_ACTIVATION_SIGMOID,
                           spk_build_input(builder, SPK_PORT_OWNED), x);
    }
    return spk_build_sum_of_ranks(builder, x);
}

static spk_status finish(spk_builder *builder, const spk_projection *head, spk_operand x,
                         spk_error *error) {
    spk_operand logits = spk_build_matmul(builder, head, x);
    builder->network->head = head->matrix;
    uint32_t candidates = SPK_MIN(head->matrix->rows, SPK_MAX_CANDIDATES);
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
    return builder->failed ? spk_fail_memory(error, "the model's graph") : SPK_OK;
}

spk_status spk_network_of_model(const spk_model *model, const spk_projection *head,
                                const spk_capacity *capacity, spk_network *network,
                                spk_error *error) {
    spk_builder builder = start(model, capacity, network);
    spk_operand x = embed(&builder, model->embedding);
    for (uint32_t i = 0; i < model->shape.layers; i++) {
        builder.layer = i;
        x = spk_build_layer(&builder, &model->layers[i], x,
                            i + 1 == model->shape.layers && !model->mtp);
    }
    x = spk_build_norm(&builder, x, model->norm);
    if (model->mtp) {
        spk_build_output(&builder, x, SPK_PORT_HIDDEN_OUT);
        x = spk_build_output_rows(&builder, x);
    }
    return finish(&builder, head, x, error);
}

spk_status spk_network_of_mtp(const spk_model *model, const spk_projection *head,
                              const spk_capacity *capacity, spk_network *network,
                              spk_error *error) {
    const spk_mtp_block *mtp = model->mtp;
    spk_builder builder = start(model, capacity, network);
    builder.layer = model->shape.layers;
    spk_operand token =
        spk_build_norm(&builder, embed(&builder, mtp->embedding), mtp->embedding_norm);
    spk_operand hidden =
        spk_build_norm(&builder, spk_build_input(&builder, SPK_PORT_HIDDEN_IN), mtp->hidden_norm);
    spk_recipe concat = {.op = SPK_OP_CONCAT,
                         .inputs = {token, hidden},
                         .like = token,
                         .columns = {2 * model->shape.width}};
    spk_operand x = spk_build_matmul(&builder, &mtp->join, spk_build_node(&builder, &concat, NULL));
    x = spk_build_norm(&builder, spk_build_layer(&builder, &mtp->layer, x, true), mtp->norm);
    spk_build_output(&builder, x, SPK_PORT_HIDDEN_OUT);
    return finish(&builder, head, x, error);
}

static spk_status add_ranks(spk_network *network, uint32_t count, spk_error *error) {
    network->ranks = spk_arena_allocate(&network->arena, count, sizeof *network->ranks);
    network->rank_count = network->ranks ? count : 0;
    return network->ranks ? SPK_OK : spk_fail_memory(error, "the model's graph");
}

spk_status spk_network_split(spk_network *network, spk_network *mtp, const spk_projection *mtp_head,
                             const double *shares, uint32_t count, spk_error *error) {
    SPK_TRY(spk_shard_model(network->model, mtp ? mtp_head : NULL, shares, count,
                            &network->sharding, error));
    SPK_TRY(add_ranks(network, count, error));
    SPK_TRY(mtp ? add_ranks(mtp, count, error) : SPK_OK);
    for (uint32_t r = 0; r < count; r++) {
        const spk_shard *shard = &network->sharding.shards[r];
        SPK_TRY(spk_network_of_model(&shard->model, &shard->model.head, &network->capacity,
                                     &network->ranks[r], error));
        if (mtp) {
            SPK_TRY(spk_network_of_mtp(&shard->model, &shard->draft_head, &mtp->capacity,
                                       &mtp->ranks[r], error));
        }
    }
    return SPK_OK;
}

void spk_network_free(spk_network *network) {
    for (uint32_t r = 0; r < network->rank_count; r++) {
        spk_network_free(&network->ranks[r]);
    }
    spk_arena_free(&network->sharding.arena);
    free(network->values);
    free(network->operations);
    spk_arena_free(&network->arena);
    memset(network, 0, sizeof *network);
}
