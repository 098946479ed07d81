/* Adding operands and nodes to a trial. */
#include "tools/conformance/trial.h"

#include "loader/base/array.h"
#include "support/validate.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void spk_trial_describe(spk_trial *trial, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t used = strlen(trial->shape);
    vsnprintf(trial->shape + used, sizeof trial->shape - used, format, arguments);
    va_end(arguments);
}

uint32_t spk_trial_between(spk_trial *trial, uint32_t least, uint32_t most) {
    return spk_dice_between(&trial->dice, least, most);
}

void spk_trial_traffic(spk_trial *trial, spk_traffic_shape shape) {
    if (trial->pieces) {
        shape.pieces = true;
        shape.sequences = SPK_MAX(shape.sequences, 3U);
        shape.tokens = SPK_MAX(shape.tokens, trial->thorough ? 600U : 3 * SPK_PAGE_TOKENS + 23);
        shape.generation_tokens = SPK_MAX(shape.generation_tokens, trial->thorough ? 150U : 20U);
        shape.outputs = shape.sequences;
        shape.chunks = 1;
    }
    spk_traffic_plan(&trial->traffic, &shape, &trial->dice);
}

static spk_operand *add_operand(spk_trial *trial, const char *kind, uint32_t role, uint32_t rows,
                                uint32_t columns) {
    assert(trial->operand_count < SPK_TRIAL_OPERANDS);
    uint32_t index = trial->operand_count++;
    spk_operand *operand = &trial->operands[index];
    snprintf(operand->name, sizeof operand->name, "%s.%u", kind, index);
    operand->tensor = (spk_tensor){.size = sizeof(spk_tensor),
                                   .index = index,
                                   .role = role,
                                   .type = SPK_TYPE_F32,
                                   .columns = columns,
                                   .rows = rows,
                                   .planes = 1,
                                   .name = operand->name};
    return operand;
}

spk_operand *spk_trial_floats(spk_trial *trial, uint32_t extent, uint32_t columns, spk_feed feed,
                              float deviation) {
    const spk_traffic_shape *shape = &trial->traffic.shape;
    const uint32_t rows[] = {[SPK_EXTENT_FIXED] = 5,
                             [SPK_EXTENT_TOKENS] = shape->tokens,
                             [SPK_EXTENT_SEQUENCES] = shape->sequences,
                             [SPK_EXTENT_OUTPUTS] = shape->outputs};
    spk_operand *input = add_operand(trial, "input", SPK_ROLE_EXCHANGE, rows[extent], columns);
    input->tensor.extent = extent;
    input->feed = feed;
    input->deviation = deviation;
    return input;
}

spk_operand *spk_trial_tokens(spk_trial *trial, uint32_t columns, float deviation) {
    return spk_trial_floats(trial, SPK_EXTENT_TOKENS, columns, SPK_FEED_NORMAL, deviation);
}

spk_operand *spk_trial_integers(spk_trial *trial, uint32_t extent, uint32_t columns, spk_feed feed,
                                uint32_t bound) {
    spk_operand *input = spk_trial_floats(trial, extent, columns, feed, 0);
    input->tensor.type = SPK_TYPE_I32;
    input->bound = bound;
    return input;
}

spk_operand *spk_trial_shared(spk_trial *trial, spk_feed feed) {
    if (trial->shared[feed]) {
        return trial->shared[feed];
    }
    spk_operand *input = NULL;
    if (feed == SPK_FEED_PAGE_TABLE || feed == SPK_FEED_WINDOW_TABLE) {
        input = spk_trial_integers(trial, SPK_EXTENT_FIXED, trial->traffic.table_columns, feed, 0);
        input->tensor.rows = trial->traffic.lanes;
    } else if (feed == SPK_FEED_SPANS || feed == SPK_FEED_REPLAYS) {
        uint32_t columns = feed == SPK_FEED_SPANS ? 3 : SPK_TRAFFIC_REPLAYS;
        input = spk_trial_integers(trial, SPK_EXTENT_SEQUENCES, columns, feed, 0);
    } else {
        uint32_t extent = feed == SPK_FEED_OUTPUT_ROWS ? SPK_EXTENT_OUTPUTS : SPK_EXTENT_TOKENS;
        input = spk_trial_integers(trial, extent, 1, feed, 0);
    }
    trial->shared[feed] = input;
    return input;
}

spk_operand *spk_trial_constant(spk_trial *trial, uint32_t columns, float mean, float deviation) {
    spk_operand *constant = add_operand(trial, "constant", SPK_ROLE_CONSTANT, 1, columns);
    constant->feed = SPK_FEED_NORMAL;
    constant->mean = mean;
    constant->deviation = deviation;
    return constant;
}

spk_operand *spk_trial_matrix(spk_trial *trial, uint32_t type, uint32_t rows, uint32_t columns,
                              float gain) {
    spk_operand *matrix = add_operand(trial, "matrix", SPK_ROLE_MATRIX, rows, columns);
    matrix->tensor.type = type;
    matrix->deviation = gain / sqrtf((float)columns);
    return matrix;
}

spk_operand *spk_trial_cache(spk_trial *trial, uint32_t type, uint32_t heads, uint32_t width) {
    spk_operand *cache = add_operand(trial, "cache", SPK_ROLE_KV_CACHE, heads, width);
    cache->tensor.type = type;
    cache->tensor.planes = trial->traffic.lanes * trial->traffic.own_pages;
    return cache;
}

spk_operand *spk_trial_state(spk_trial *trial, uint32_t rows, uint32_t columns) {
    spk_operand *state = add_operand(trial, "state", SPK_ROLE_STATE, rows, columns);
    state->tensor.planes = trial->traffic.lanes * SPK_TRAFFIC_SLOTS;
    return state;
}

static spk_operand *add_output(spk_trial *trial, const spk_tensor *like, uint32_t columns) {
    spk_node *node = &trial->nodes[trial->node_count - 1];
    spk_operand *output =
        add_operand(trial, spk_op_name(node->op), SPK_ROLE_TEMPORARY, like->rows, columns);
    output->tensor.extent = like->extent;
    int place = 0;
    while (node->outputs[place]) {
        place++;
    }
    node->outputs[place] = &output->tensor;
    return output;
}

spk_operand *spk_trial_node(spk_trial *trial, uint32_t op, const spk_operand *like,
                            uint32_t columns, const spk_operand *const inputs[SPK_MAX_INPUTS]) {
    assert(trial->node_count < SPK_TRIAL_NODES);
    spk_node *node = &trial->nodes[trial->node_count++];
    node->size = sizeof *node;
    node->op = op;
    for (int place = 0; place < SPK_MAX_INPUTS; place++) {
        node->inputs[place] = inputs[place] ? &inputs[place]->tensor : NULL;
    }
    return add_output(trial, &like->tensor, columns);
}

spk_operand *spk_trial_output(spk_trial *trial, uint32_t columns) {
    return add_output(trial, trial->nodes[trial->node_count - 1].outputs[0], columns);
}

spk_parameters *spk_trial_parameters(spk_trial *trial) {
    return &trial->nodes[trial->node_count - 1].parameters;
}

spk_operand *spk_trial_check(spk_operand *output, spk_tolerance tolerance) {
    output->tensor.role = SPK_ROLE_EXCHANGE;
    output->checked = true;
    output->tolerance = tolerance;
    return output;
}

bool spk_trial_expose(spk_trial *trial) {
    float loosest = 0;
    for (uint32_t index = 0; index < trial->operand_count; index++) {
        loosest = SPK_MAX(loosest, trial->operands[index].tolerance.share);
    }
    bool found = false;
    for (uint32_t index = 0; index < trial->operand_count; index++) {
        spk_operand *operand = &trial->operands[index];
        if (operand->tensor.role == SPK_ROLE_TEMPORARY && operand->tensor.type == SPK_TYPE_F32) {
            /* With no residual stream to dilute it, a branch's error is a greater share. */
            spk_trial_check(operand, (spk_tolerance){2 * loosest, 0.25F, 0})->intermediate = true;
            found = true;
        }
    }
    return found;
}
