/* A builder's place in the model, and the values and nodes that it appends. */
#include "core/graph/builder.h"

#include "support/fail.h"
#include "support/validate.h"

#include <string.h>

void spk_builder_start(spk_builder *builder, spk_model *model, spk_head_rows head,
                       const spk_capacity *capacity, spk_network *network, spk_error *error) {
    network->model = model;
    network->capacity = *capacity;
    memset(builder, 0, sizeof *builder);
    builder->network = network;
    builder->shape = &model->shape;
    builder->binder = (spk_binder){.model = model, .error = error};
    builder->head = head;
    builder->placeholder.tensor = (spk_tensor){.columns = 1, .rows = 1, .name = ""};
    builder->root = spk_text_model_prefix(model);
    spk_leave_layers(builder);
}

void spk_enter_layer(spk_builder *builder, uint32_t layer, spk_operand x) {
    const spk_model *model = builder->network->model;
    spk_bind_prefix(&builder->binder, "%s%s.%u.", builder->root,
                    model->source.checkpoint ? "layers" : "blk", layer);
    builder->layer = layer;
    builder->narrows = layer + 1 >= builder->shape->layers + model->has_mtp &&
                       model->pooling.kind != SPK_POOLING_MEAN;
    builder->residual = x;
    for (uint32_t i = 0; i < model->taps.count; i++) {
        builder->tapped[i] = model->taps.layers[i] == layer ? x : builder->tapped[i];
    }
}

void spk_leave_layers(spk_builder *builder) {
    spk_bind_prefix(&builder->binder, "%s", builder->root);
}

static bool has_failed(const spk_builder *builder) {
    return builder->binder.status != SPK_OK;
}

static void run_out(spk_builder *builder) {
    if (!has_failed(builder)) {
        builder->binder.status = spk_fail_memory(builder->binder.error, "the model's graph");
    }
}

static spk_operand add_value(spk_builder *builder, spk_value value) {
    value.layer = builder->layer;
    spk_operand added =
        has_failed(builder) ? NULL : spk_network_add_value(builder->network, &value);
    if (!added) {
        run_out(builder);
    }
    return added ? added : &builder->placeholder;
}

static const char *layer_name(spk_builder *builder, const char *what) {
    return spk_arena_format(&builder->network->arena, "layer %u %s", builder->layer, what);
}

spk_operand spk_build_port(spk_builder *builder, spk_port port, spk_tensor form) {
    spk_operand known = builder->network->ports[port];
    form.role = SPK_ROLE_EXCHANGE;
    return known ? known : add_value(builder, (spk_value){.tensor = form, .port = port});
}

spk_operand spk_build_input(spk_builder *builder, spk_port port) {
    spk_network *network = builder->network;
    const spk_capacity *most = &network->capacity;
    const spk_ngram_table *ngrams = network->ngrams;
    const struct {
        const char *name;
        uint32_t extent;
        uint32_t rows;
        uint32_t columns;
        bool floats;
    } inputs[SPK_PORT_COUNT] = {
        [SPK_PORT_IDS] = {"token ids", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_WHOLE_IDS] = {"whole token ids", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_POSITIONS] = {"positions", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_SEGMENTS] = {"token types", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_BLOCK_STARTS] = {"block starts", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_LAST_POSITIONS] = {"last positions", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_NGRAMS] = {"n-gram rows", SPK_EXTENT_TOKENS, most->tokens,
                             ngrams ? ngrams->heads * ngrams->width : 1, true},
        [SPK_PORT_TABLE_ROWS] = {"table rows", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_PAGE_TABLE] = {"page table", SPK_EXTENT_FIXED, most->sequences,
                                 most->sequence_pages, false},
        [SPK_PORT_WINDOW_TABLE] = {"window page table", SPK_EXTENT_FIXED, most->sequences,
                                   most->sequence_pages, false},
        [SPK_PORT_OUTPUT_ROWS] = {"output rows", SPK_EXTENT_OUTPUTS, most->outputs, 1, false},
        [SPK_PORT_BIAS_SPANS] = {"bias spans", SPK_EXTENT_OUTPUTS, most->outputs, 2, false},
        [SPK_PORT_BIAS_IDS] = {"bias ids", SPK_EXTENT_FIXED, most->bias_entries, 1, false},
        [SPK_PORT_BIAS_VALUES] = {"bias values", SPK_EXTENT_FIXED, most->bias_entries, 1, true},
        [SPK_PORT_SPANS] = {"spans", SPK_EXTENT_SEQUENCES, most->sequences, 3, false},
        [SPK_PORT_TARGETS] = {"target slots", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_REPLAYS] = {"replays", SPK_EXTENT_SEQUENCES, most->sequences, most->replays,
                              false},
        [SPK_PORT_ENTRIES] = {"journal entries", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_HIDDEN_ROWS] = {"hidden rows", SPK_EXTENT_TOKENS, most->tokens, 1, false},
        [SPK_PORT_HIDDEN_IN] = {"hidden states", SPK_EXTENT_FIXED, most->tokens,
                                builder->given_width, true},
    };
    return spk_build_port(builder, port,
                          (spk_tensor){.type = inputs[port].floats ? SPK_TYPE_F32 : SPK_TYPE_I32,
                                       .extent = inputs[port].extent,
                                       .columns = inputs[port].columns,
                                       .rows = inputs[port].rows,
                                       .name = inputs[port].name});
}

void spk_build_output(spk_builder *builder, spk_operand result, spk_port port) {
    if (!has_failed(builder)) {
        spk_value *value = builder->network->values[result->tensor.index];
        value->tensor.role = SPK_ROLE_EXCHANGE;
        value->port = port;
        builder->network->ports[port] = value;
    }
}

spk_operand spk_build_weight(spk_builder *builder, const spk_weight *weight,
                             spk_sharding sharding) {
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
    bool borrowed = network->capacity.borrow_experts && weight->planes > 1 && !weight->groups;
    spk_tensor tensor = {.role = borrowed ? SPK_ROLE_BORROWED : weight->role,
                         .type = weight->type,
                         .columns = weight->columns,
                         .rows = weight->rows,
                         .planes = weight->planes,
                         .name = weight->name};
    spk_value value = {
        .tensor = tensor, .weight = weight, .sharding = sharding, .next_in_bucket = *bucket};
    return *bucket = add_value(builder, value);
}

spk_operand spk_build_constant(spk_builder *builder, spk_constant constant, spk_sharding sharding) {
    return spk_build_weight(builder, spk_bind_constant(&builder->binder, &constant), sharding);
}

static spk_operand add_cache(spk_builder *builder, uint32_t role, spk_cache_group group,
                             uint32_t rows, uint32_t columns, spk_sharding sharding) {
    const spk_capacity *most = &builder->network->capacity;
    bool recurrent = group == SPK_CACHE_RECURRENT;
    uint32_t pages = group == SPK_CACHE_WINDOW ? most->window_pages : most->pages;
    spk_tensor tensor = {.role = role,
                         .type = recurrent ? SPK_TYPE_F32 : most->kv_type,
                         .columns = columns,
                         .rows = rows,
                         .planes = recurrent ? most->slots : pages,
                         .name = layer_name(builder, recurrent ? "recurrent state" : "KV cache")};
    return add_value(builder, (spk_value){.tensor = tensor, .group = group, .sharding = sharding});
}

spk_operand spk_build_cache(spk_builder *builder, spk_cache_group group, uint32_t rows,
                            uint32_t columns, spk_sharding sharding) {
    return add_cache(builder, group == SPK_CACHE_RECURRENT ? SPK_ROLE_STATE : SPK_ROLE_KV_CACHE,
                     group, rows, columns, sharding);
}

spk_operand spk_build_latent_cache(spk_builder *builder, spk_cache_group group, uint32_t width) {
    return add_cache(builder, SPK_ROLE_LATENT_CACHE, group, 1, width, SPK_WHOLE);
}

void spk_build_journal(spk_builder *builder, uint32_t rows, uint32_t columns, spk_sharding sharding,
                       spk_operand *inputs) {
    if (builder->network->capacity.replays == 0) {
        return;
    }
    spk_tensor tensor = {.role = SPK_ROLE_STATE,
                         .type = SPK_TYPE_F32,
                         .columns = columns,
                         .rows = rows,
                         .planes = builder->network->capacity.entries,
                         .name = layer_name(builder, "journal")};
    inputs[0] = spk_build_input(builder, SPK_PORT_REPLAYS);
    inputs[1] = spk_build_input(builder, SPK_PORT_ENTRIES);
    inputs[2] = add_value(
        builder, (spk_value){.tensor = tensor, .group = SPK_CACHE_JOURNAL, .sharding = sharding});
}

static spk_operand add_paged_rows(spk_builder *builder, const char *what, spk_cache_group group,
                                  uint32_t type, uint32_t block, uint32_t width) {
    const spk_capacity *most = &builder->network->capacity;
    spk_tensor tensor = {.role = SPK_ROLE_STATE,
                         .type = type,
                         .columns = width,
                         .rows = (SPK_PAGE_TOKENS - 1) / block + 1,
                         .planes = group == SPK_CACHE_WINDOW ? most->window_pages : most->pages,
                         .name = layer_name(builder, what)};
    return add_value(builder, (spk_value){.tensor = tensor, .group = group});
}

spk_operand spk_build_block_keys(spk_builder *builder, uint32_t block, uint32_t width) {
    builder->network->block = block;
    return add_paged_rows(builder, "indexer keys", SPK_CACHE_FULL, SPK_TYPE_F32, block, width);
}

spk_operand spk_build_paged_rows(spk_builder *builder, spk_cache_group group, uint32_t type,
                                 uint32_t block, uint32_t width) {
    return add_paged_rows(builder, "compressed cache", group, type, block, width);
}

const spk_partition *spk_build_partition(spk_builder *builder, spk_partition_kind kind,
                                         uint32_t items, uint32_t group) {
    spk_partition *partition = spk_arena_allocate(&builder->network->arena, 1, sizeof *partition);
    if (partition) {
        *partition = (spk_partition){builder->network->partition_count++, kind, items, group};
    } else {
        run_out(builder);
    }
    return partition;
}

spk_operand spk_build_node(spk_builder *builder, const spk_recipe *recipe, spk_operand *results) {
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
    if (!has_failed(builder) &&
        !spk_network_add_operation(builder->network, &node, builder->layer)) {
        run_out(builder);
    }
    return first;
}
