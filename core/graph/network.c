/* Whole networks: a model's and its MTP block's, and what their nodes show of the model. */
#include "core/graph/blocks/blocks.h"
#include "core/graph/family.h"
#include "loader/base/array.h"
#include "support/format.h"
#include "support/validate.h"

#include <stdlib.h>
#include <string.h>

spk_value *spk_network_add_value(spk_network *network, const spk_value *value) {
    spk_value *added = spk_arena_allocate(&network->arena, 1, sizeof *added);
    if (!added || !value->tensor.name ||
        !SPK_RESERVE(network->values, network->value_capacity, network->value_count + 1)) {
        return NULL;
    }
    *added = *value;
    added->users = 0;
    added->twin = NULL;
    added->tensor.size = sizeof(spk_tensor);
    added->tensor.index = (uint32_t)network->value_count;
    added->tensor.planes = SPK_MAX(value->tensor.planes, 1);
    network->values[network->value_count++] = added;
    if (added->port) {
        network->ports[added->port] = added;
    }
    return added;
}

spk_operation *spk_network_add_operation(spk_network *network, const spk_node *node,
                                         uint32_t layer) {
    if (!SPK_RESERVE(network->operations, network->operation_capacity,
                     network->operation_count + 1)) {
        return NULL;
    }
    for (size_t i = 0; i < SPK_MAX_INPUTS; i++) {
        if (node->inputs[i]) {
            network->values[node->inputs[i]->index]->users++;
        }
    }
    spk_operation *added = &network->operations[network->operation_count++];
    *added = (spk_operation){.node = *node, .layer = layer};
    return added;
}

spk_status spk_network_of_model(spk_model *model, spk_head_rows head, const spk_capacity *capacity,
                                spk_network *network, spk_error *error) {
    spk_builder builder;
    spk_builder_start(&builder, model, head, capacity, network, error);
    network->takes_pictures = model->tower.kind != NULL;
    model->family->build(&builder, model->hyperparameters);
    spk_build_taps(&builder);
    return builder.binder.status;
}

spk_status spk_network_of_second(spk_model *model, spk_head_rows head, const spk_capacity *capacity,
                                 spk_network *network, spk_error *error) {
    spk_builder builder;
    spk_builder_start(&builder, model, head, capacity, network, error);
    model->family->build_second(&builder, model->hyperparameters);
    return builder.binder.status;
}

spk_status spk_network_of_mtp(spk_model *model, spk_head_rows head, const spk_capacity *capacity,
                              spk_network *network, spk_error *error) {
    spk_builder builder;
    spk_builder_start(&builder, model, head, capacity, network, error);
    spk_build_mtp(&builder);
    return builder.binder.status;
}

static uint32_t slice_of(const spk_network *network, size_t operation) {
    uint32_t layers = network->operations[network->operation_count - 1].layer + 1;
    return network->operations[operation].layer * network->capacity.slices / layers;
}

bool spk_network_starts_slice(const spk_network *network, size_t operation) {
    return operation == 0 || slice_of(network, operation) != slice_of(network, operation - 1);
}

const spk_value *spk_node_cache(const spk_node *node) {
    for (size_t i = 0; i < SPK_MAX_INPUTS; i++) {
        if (node->inputs[i] && spk_value_of(node->inputs[i])->group != SPK_CACHE_NONE) {
            return spk_value_of(node->inputs[i]);
        }
    }
    return NULL;
}

static void note_matmul(const spk_node *node, spk_traits *traits) {
    const spk_partition *partition = spk_value_of(node->inputs[0])->sharding.partition;
    bool multiplies = node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL;
    bool experts = node->op == SPK_OP_EXPERT_MATMUL && !node->parameters.expert_matmul.grouped;
    bool mlp = node->op == SPK_OP_MATMUL && partition && partition->kind == SPK_PARTITION_COLUMNS;
    if (experts ? !traits->experts : mlp && traits->typical_rows == 0) {
        traits->typical_type = node->inputs[0]->type;
        traits->typical_rows = node->outputs[0]->columns;
    }
    traits->experts |= experts;
    if (multiplies) {
        uint64_t used = spk_planes_used(node);
        traits->step_bytes += spk_plain_bytes(node->inputs[0]) / node->inputs[0]->planes * used;
    }
}

/* Of a node that has a cache in the window's pages. */
static uint32_t window_of(const spk_node *node) {
    switch (node->op) {
    case SPK_OP_COMPRESS:
        return node->inputs[0]->columns / node->outputs[0]->columns * node->inputs[2]->rows;
    case SPK_OP_COMPRESSED_ATTENTION:
        return node->parameters.compressed_attention.window;
    default:
        return node->parameters.attention.window;
    }
}

void spk_network_find_traits(const spk_network *network, spk_traits *traits) {
    const spk_weight *head = network->head;
    traits->step_bytes = 0;
    traits->head_bytes = head ? head->rows * spk_row_bytes(head->type, head->columns) : 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_value *cache = spk_node_cache(&operation->node);
        note_matmul(&operation->node, traits);
        if (!cache) {
            continue;
        }
        traits->compressed |= operation->node.op == SPK_OP_COMPRESSED_ATTENTION;
        traits->recurrent |= cache->group == SPK_CACHE_RECURRENT;
        if (cache->group == SPK_CACHE_WINDOW) {
            traits->window = SPK_MAX(traits->window, window_of(&operation->node));
        }
        for (uint32_t layer = operation->layer; layer > cache->layer; layer--) {
            traits->joined[layer] = true;
        }
    }
}

void spk_network_free(spk_network *network) {
    for (uint32_t r = 0; r < network->rank_count; r++) {
        spk_network_free(&network->ranks[r]);
    }
    free(network->values);
    free(network->operations);
    spk_arena_free(&network->arena);
    memset(network, 0, sizeof *network);
}
