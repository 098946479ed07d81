/* Values, nodes, and the ops that every part of a model uses. */
#include "core/graph/builder.h"

#include "loader/base/array.h"
#include "support/validate.h"

static spk_operand add_value(spk_builder *builder, spk_value value) {
    spk_network *network = builder->network;
    spk_value *added = spk_arena_allocate(&network->arena, 1, sizeof *added);
    if (!added || !value.tensor.name ||
        !SPK_RESERVE(network->values, network->value_capacity, network->value_count + 1)) {
        builder->failed = true;
        return &builder->placeholder;
    }
    *added = value;
    added->tensor.size = sizeof(spk_tensor);
    added->tensor.index = (uint32_t)network->value_count;
    added->tensor.planes = SPK_MAX(value.tensor.planes, 1);
    network->values[network->value_count++] = added;
    return added;
}

static const char *layer_name(spk_builder *builder, const char *what) {
    return spk_arena_format(&builder->network->arena, "layer %u %s", builder->layer, what);
}

spk_operand spk_build_input(spk_builder *builder, spk_port port) {
    spk_network *network = builder->network;
    const spk_capacity *most = &network->capacity;
    const struct {
        const char *name;
        uint32_t extent;
        uint32_t rows;
        uint32_t columns;
        bool floats;
    } inputs[SPK_PORT_COUNT] = {
        [SPK_PORT_IDS] = {"token ids", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_OWNED] = {"owned ids", SPK_EXTENT_TOKENS, most->tokens, 1, true},
        [SPK_PORT_POSITIONS] = {"positions", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_TABLE_ROWS] = {"table rows", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_PAGE_TABLE] = {"page table", SPK_EXTENT_FIXED, most->sequences,
                                 most->sequence_pages, false},
        [SPK_PORT_OUTPUT_ROWS] = {"output rows", SPK_EXTENT_OUTPUTS, most->outputs, 1, false},
        [SPK_PORT_BIAS_SPANS] = {"bias spans", SPK_EXTENT_OUTPUTS, most->outputs, 2, false},
        [SPK_PORT_BIAS_IDS] = {"bias ids", SPK_EXTENT_FIXED, most->bias_entries, 1, false},
        [SPK_PORT_BIAS_VALUES] = {"bias values", SPK_EXTENT_FIXED, most->bias_entries, 1, true},
        [SPK_PORT_SPANS] = {"spans", SPK_EXTENT_SEQUENCES, most->sequences, 3, false},
        [SPK_PORT_TARGETS] = {"target slots", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_HIDDEN_IN] = {"hidden states", SPK_EXTENT_TOKENS, most->tokens,
                                builder->shape->width, true},
    };
    if (!network->ports[port]) {
        spk_tensor tensor = {.role = SPK_ROLE_EXCHANGE,
                             .type = inputs[port].floats ? SPK_TYPE_F32 : SPK_TYPE_I32,
                             .extent = inputs[port].extent,
                             .columns = inputs[port].columns,
                             .rows = inputs[port].rows,
                             .name = inputs[port].name};
        network->ports[port] = add_value(builder, (spk_value){.tensor = tensor, .port = port});
    }
    return network->ports[port];
}

void spk_build_output(spk_builder *builder, spk_operand result, spk_port port) {
    if (!builder->failed) {
        spk_value *value = builder->network->values[result->tensor.index];
        value->tensor.role = SPK_ROLE_EXCHANGE;
        value->port = port;
        builder->network->ports[port] = value;
    }
}

spk_operand spk_build_weight(spk_builder *builder, const spk_weight *weight) {
    const spk_network *network = builder->network;
    if (!weight) {
        return NULL;
    }
    uint64_t hash = (uintptr_t)weight * UINT64_C(0x9E3779B97F4A7C15);
    spk_operand *bucket = &builder->weights[hash >> (64 - SPK_WEIGHT_BUCKET_BITS)];
    for (spk_operand known = *bucket; known; known = known->next_in_bucket) {
        if (known->weight == weight) {
            return known;
        }
    }
    bool borrowed = network->capacity.borrow_experts && weight->planes > 1;
    spk_tensor tensor = {.role = borrowed ? SPK_ROLE_BORROWED : weight->role,
                         .type = weight->type,
                         .columns = weight->columns,
                         .rows = weight->rows,
                         .planes = weight->planes,
                         .name = weight->name};
    spk_value value = {.tensor = tensor, .weight = weight, .next_in_bucket = *bucket};
    return *bucket = add_value(builder, value);
}

spk_operand spk_build_memory(spk_builder *builder, uint32_t role, uint32_t rows, uint32_t columns) {
    const spk_capacity *most = &builder->network->capacity;
    bool cache = role == SPK_ROLE_KV_CACHE;
    spk_tensor tensor = {.role = role,
                         .type = cache ? most->kv_type : SPK_TYPE_F32,
                         .columns = columns,
                         .rows = rows,
                         .planes = cache ? most->pages : most->slots,
                         .name = layer_name(builder, cache ? "KV cache" : "recurrent state")};
    return add_value(builder, (spk_value){.tensor = tensor});
}

spk_operand spk_build_node(spk_builder *builder, const spk_recipe *recipe, spk_operand *results) {
    spk_network *network = builder->network;
    spk_node node = {.size = sizeof node, .op = recipe->op, .parameters = recipe->parameters};
    for (size_t i = 0; i < SPK_MAX_INPUTS; i++) {
        node.inputs[i] = recipe->inputs[i] ? &recipe->inputs[i]->tensor : NULL;
    }
    spk_operand first = &builder->placeholder;
    for (size_t i = 0; i < SPK_MAX_OUTPUTS && recipe->columns[i]; i++) {
        spk_tensor tensor = {.type = i == 0 && recipe->gives_indices ? SPK_TYPE_I32 : SPK_TYPE_F32,
                             .extent = recipe->like->tensor.extent,
                             .columns = recipe->columns[i],
                             .rows = recipe->like->tensor.rows,
                             .name = recipe->label ? recipe->label
                                                   : layer_name(builder, spk_op_name(recipe->op))};
        spk_operand result = add_value(builder, (spk_value){.tensor = tensor});
        node.outputs[i] = &result->tensor;
        first = i == 0 ? result : first;
        if (results) {
            results[i] = result;
        }
    }
    if (SPK_RESERVE(network->operations, network->operation_capacity,
                    network->operation_count + 1)) {
        network->operations[network->operation_count++] =
            (spk_operation){.node = node, .layer = builder->layer};
    } else {
        builder->failed = true;
    }
    return first;
}

spk_operand spk_build_norm(spk_builder *builder, spk_operand x, const spk_weight *weight) {
    spk_recipe recipe = {.op = SPK_OP_RMS_NORM,
                         .label = weight->name,
                         .inputs = {x, spk_build_weight(builder, weight)},
                         .like = x,
                         .columns = {x->tensor.columns}};
    recipe.parameters.rms_norm.epsilon = (float)builder->shape->epsilon;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_matmul(spk_builder *builder, const spk_projection *projection,
                             spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_MATMUL,
                         .label = projection->matrix->name,
                         .inputs = {spk_build_weight(builder, projection->matrix), x},
                         .like = x,
                         .columns = {projection->matrix->rows}};
    recipe.inputs[2] = spk_build_weight(builder, projection->bias);
    recipe.inputs[3] = spk_build_weight(builder, projection->scale);
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_gate(spk_builder *builder, uint32_t activation, spk_operand gate,
                           spk_operand x) {
    spk_recipe recipe = {
        .op = SPK_OP_GATE, .inputs = {gate, x}, .like = x, .columns = {x->tensor.columns}};
    recipe.parameters.gate.activation = activation;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_add(spk_builder *builder, spk_operand a, spk_operand b) {
    spk_recipe recipe = {
        .op = SPK_OP_ADD, .inputs = {a, b}, .like = a, .columns = {a->tensor.columns}};
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_sum_of_ranks(spk_builder *builder, spk_operand x) {
    spk_recipe recipe = {
        .op = SPK_OP_ALL_REDUCE, .inputs = {x}, .like = x, .columns = {x->tensor.columns}};
    return builder->network->model->is_shard ? spk_build_node(builder, &recipe, NULL) : x;
}

spk_operand spk_build_output_rows(spk_builder *builder, spk_operand x) {
    spk_operand rows = spk_build_input(builder, SPK_PORT_OUTPUT_ROWS);
    spk_recipe recipe = {.op = SPK_OP_SELECT_ROWS,
                         .inputs = {x, rows},
                         .like = rows,
                         .columns = {x->tensor.columns}};
    return spk_build_node(builder, &recipe, NULL);
}
