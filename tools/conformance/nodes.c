/* Weights are sized so that every result is about as large as its input. */
#include "tools/conformance/nodes.h"

#include "loader/base/array.h"

#include <math.h>

spk_operand *spk_add_rms_norm(spk_trial *trial, const spk_operand *x, uint32_t run) {
    return spk_add_sized_norm(trial, x, run, 1);
}

spk_operand *spk_add_sized_norm(spk_trial *trial, const spk_operand *x, uint32_t run, float size) {
    const spk_operand *weight = spk_trial_constant(trial, run, size, size / 4);
    spk_operand *y = SPK_NODE(trial, SPK_OP_RMS_NORM, x, x->tensor.columns, x, weight);
    spk_trial_parameters(trial)->rms_norm.epsilon = 1e-5F;
    return y;
}

/* Gives NULL or the constant, and the gain that a weight needs to make up for it. */
static const spk_operand *add_scales(spk_trial *trial, uint32_t type, uint32_t extras,
                                     uint32_t count, float *gain) {
    if (type != SPK_TYPE_NVFP4 && !(extras & SPK_WITH_SCALE)) {
        *gain = 1;
        return NULL;
    }
    *gain = type == SPK_TYPE_NVFP4 ? (float)SPK_PICK(trial, 3, 100, 3000) : 3;
    return spk_trial_constant(trial, count, 1 / *gain, 0.1F / *gain);
}

spk_operand *spk_add_matmul(spk_trial *trial, uint32_t type, const spk_operand *x, uint32_t rows,
                            uint32_t extras) {
    float gain = 1;
    const spk_operand *scale = add_scales(trial, type, extras, 1, &gain);
    const spk_operand *bias =
        extras & SPK_WITH_BIAS ? spk_trial_constant(trial, rows, 0, 0.5F) : NULL;
    const spk_operand *weight = spk_trial_matrix(trial, type, rows, x->tensor.columns, gain);
    return SPK_NODE(trial, SPK_OP_MATMUL, x, rows, weight, x, bias, scale);
}

spk_operand *spk_add_expert_matmul(spk_trial *trial, uint32_t type, const spk_operand *x,
                                   const spk_operand *experts, uint32_t planes, uint32_t rows,
                                   uint32_t columns, uint32_t extras) {
    float gain = 1;
    const spk_operand *scales = add_scales(trial, type, extras, planes, &gain);
    spk_operand *weight = spk_trial_matrix(trial, type, rows, columns, gain);
    weight->tensor.planes = planes;
    spk_operand *biases = NULL;
    if (extras & SPK_WITH_BIAS) {
        biases = spk_trial_constant(trial, rows, 0, 0.5F);
        biases->tensor.rows = planes;
    }
    return SPK_NODE(trial, SPK_OP_EXPERT_MATMUL, x, experts->tensor.columns * rows, weight, x,
                    experts, scales, biases);
}

spk_operand *spk_add_frequencies(spk_trial *trial, uint32_t count) {
    spk_operand *frequencies = spk_trial_constant(trial, count, 0, 0);
    frequencies->feed = SPK_FEED_FREQUENCIES;
    return frequencies;
}

spk_operand *spk_add_rope(spk_trial *trial, const spk_operand *x, const spk_operand *frequencies,
                          uint32_t head_width, float scale) {
    const spk_operand *positions = spk_trial_shared(trial, SPK_FEED_POSITIONS);
    spk_operand *y = SPK_NODE(trial, SPK_OP_ROPE, x, x->tensor.columns, x, positions, frequencies);
    spk_trial_parameters(trial)->rope.head_width = head_width;
    spk_trial_parameters(trial)->rope.scale = scale;
    return y;
}

spk_operand *spk_add_attention(spk_trial *trial, const spk_operand *q, const spk_operand *k,
                               const spk_operand *v, uint32_t cache_type, uint32_t head_width) {
    const spk_operand *positions = spk_trial_shared(trial, SPK_FEED_POSITIONS);
    const spk_operand *table_rows = spk_trial_shared(trial, SPK_FEED_TABLE_ROWS);
    const spk_operand *table = spk_trial_shared(trial, SPK_FEED_PAGE_TABLE);
    const spk_operand *cache =
        spk_trial_cache(trial, cache_type, k->tensor.columns / head_width, head_width);
    spk_operand *y = SPK_NODE(trial, SPK_OP_ATTENTION, q, q->tensor.columns, q, k, v, positions,
                              table_rows, table, cache);
    /* Not quite the usual scale, which a kernel might take for granted. */
    spk_trial_parameters(trial)->attention.scale = 1.2F / sqrtf((float)head_width);
    return y;
}

spk_operand *spk_add_shared_attention(spk_trial *trial, const spk_operand *q,
                                      const spk_node *owner) {
    const spk_tensor *const *in = owner->inputs;
    spk_operand *y = SPK_NODE(trial, SPK_OP_ATTENTION, q, q->tensor.columns, q, NULL, NULL,
                              spk_operand_of(in[3]), spk_operand_of(in[4]), spk_operand_of(in[5]),
                              spk_operand_of(in[6]));
    *spk_trial_parameters(trial) = owner->parameters;
    spk_trial_parameters(trial)->attention.reads_only = 1;
    return y;
}

void spk_set_window(spk_trial *trial) {
    spk_node *node = &trial->nodes[trial->node_count - 1];
    node->inputs[5] = &spk_trial_shared(trial, SPK_FEED_WINDOW_TABLE)->tensor;
    node->parameters.attention.window = trial->traffic.shape.window;
}

void spk_set_sinks(spk_trial *trial) {
    spk_node *node = &trial->nodes[trial->node_count - 1];
    uint32_t heads = node->inputs[0]->columns / node->inputs[6]->columns;
    /* About as much as a few dozen positions weigh together. */
    node->inputs[7] = &spk_trial_constant(trial, heads, 4, 1.5F)->tensor;
}

spk_operand *spk_add_gate(spk_trial *trial, const spk_operand *gate, const spk_operand *x,
                          uint32_t activation) {
    spk_operand *y = SPK_NODE(trial, SPK_OP_GATE, x, x->tensor.columns, gate, x);
    spk_trial_parameters(trial)->gate.activation = activation;
    return y;
}

spk_operand *spk_add_scale(spk_trial *trial, const spk_operand *x, float factor, float cap) {
    spk_operand *y = SPK_NODE(trial, SPK_OP_SCALE, x, x->tensor.columns, x);
    spk_trial_parameters(trial)->scale.factor = factor;
    spk_trial_parameters(trial)->scale.cap = cap;
    return y;
}

spk_operand *spk_add_select_columns(spk_trial *trial, const spk_operand *x, uint32_t first,
                                    uint32_t count) {
    spk_operand *y = SPK_NODE(trial, SPK_OP_SELECT_COLUMNS, x, count, x);
    spk_trial_parameters(trial)->select_columns.first = first;
    return y;
}

spk_operand *spk_add_sum(spk_trial *trial, const spk_operand *a, const spk_operand *b) {
    return SPK_NODE(trial, SPK_OP_ADD, a, a->tensor.columns, a, b);
}

spk_operand *spk_add_select_rows(spk_trial *trial, const spk_operand *x) {
    const spk_operand *rows = spk_trial_shared(trial, SPK_FEED_OUTPUT_ROWS);
    return SPK_NODE(trial, SPK_OP_SELECT_ROWS, rows, x->tensor.columns, x, rows);
}

void spk_add_top_k(spk_trial *trial, const spk_operand *logits, uint32_t count, bool biased,
                   float tolerance) {
    spk_operand *spans = NULL;
    spk_operand *bias_ids = NULL;
    spk_operand *biases = NULL;
    if (biased) {
        uint32_t width = logits->tensor.columns;
        uint32_t entries = spk_trial_between(trial, 1, SPK_MIN(width, 600U));
        spans = spk_trial_integers(trial, logits->tensor.extent, 2, SPK_FEED_BIAS_SPANS, entries);
        bias_ids = spk_trial_integers(trial, SPK_EXTENT_FIXED, 1, SPK_FEED_BIAS_IDS, width);
        biases = spk_trial_floats(trial, SPK_EXTENT_FIXED, 1, SPK_FEED_GRID, tolerance > 0 ? 1 : 6);
        bias_ids->tensor.rows = biases->tensor.rows = entries;
    }
    spk_operand *ids =
        SPK_NODE(trial, SPK_OP_TOP_K, logits, count, logits, spans, bias_ids, biases);
    spk_operand *values = spk_trial_output(trial, count);
    spk_operand *log_sum = spk_trial_output(trial, 1);
    ids->tensor.type = SPK_TYPE_I32;
    spk_trial_check(ids, (spk_tolerance){0});
    spk_trial_check(values, (spk_tolerance){tolerance, 1, 0});
    spk_trial_check(log_sum, (spk_tolerance){SPK_MAX(tolerance / 4, 1e-4F), 1, 0});
    if (tolerance > 0) {
        ids->ranks = values;
    } else {
        ids->void_if = values->void_if = log_sum;
    }
}

spk_operand *spk_add_route(spk_trial *trial, const spk_operand *logits, uint32_t used,
                           bool normalize) {
    spk_operand *experts = SPK_NODE(trial, SPK_OP_ROUTE, logits, used, logits);
    experts->tensor.type = SPK_TYPE_I32;
    spk_trial_output(trial, used);
    spk_trial_parameters(trial)->route.normalize = normalize;
    return experts;
}

void spk_add_journal(spk_trial *trial, uint32_t place, uint32_t columns) {
    if (trial->traffic.shape.replays) {
        const spk_tensor **inputs = trial->nodes[trial->node_count - 1].inputs + place;
        spk_operand *journal = spk_trial_state(trial, 1, columns);
        journal->tensor.planes = trial->traffic.shape.sequences * SPK_TRAFFIC_ENTRIES;
        inputs[0] = &spk_trial_shared(trial, SPK_FEED_REPLAYS)->tensor;
        inputs[1] = &spk_trial_shared(trial, SPK_FEED_ENTRIES)->tensor;
        inputs[2] = &journal->tensor;
    }
}

/* A node that looks back over so many rows of x, its own among them. */
static spk_operand *add_window(spk_trial *trial, uint32_t op, const spk_operand *x,
                               const spk_operand *kernel, uint32_t width, uint32_t columns) {
    uint32_t channels = x->tensor.columns;
    const spk_operand *spans = spk_trial_shared(trial, SPK_FEED_SPANS);
    const spk_operand *targets = spk_trial_shared(trial, SPK_FEED_TARGETS);
    const spk_operand *state = spk_trial_state(trial, width - 1, channels);
    spk_operand *y = SPK_NODE(trial, op, x, columns, x, kernel, spans, targets, state);
    spk_add_journal(trial, 5, channels);
    return y;
}

spk_operand *spk_add_convolution(spk_trial *trial, const spk_operand *x, uint32_t width) {
    spk_operand *kernel = spk_trial_constant(trial, width, 0, 1.5F / sqrtf((float)width));
    kernel->tensor.rows = x->tensor.columns;
    return add_window(trial, SPK_OP_CONVOLUTION, x, kernel, width, x->tensor.columns);
}

spk_operand *spk_add_gated_pool(spk_trial *trial, const spk_operand *x, uint32_t rows) {
    spk_operand *biases = spk_trial_constant(trial, x->tensor.columns / 2, 0, 1);
    biases->tensor.rows = rows;
    return add_window(trial, SPK_OP_GATED_POOL, x, biases, rows, x->tensor.columns / 2);
}

uint32_t spk_delta_channels(spk_delta_shape shape) {
    return 2 * shape.key_heads * shape.key_width + shape.value_heads * shape.value_width;
}

spk_operand *spk_add_delta_rule(spk_trial *trial, const spk_operand *x, const spk_operand *alpha,
                                const spk_operand *beta, spk_delta_shape shape) {
    spk_operand *decay = spk_trial_constant(trial, shape.value_heads, 0, 0);
    decay->feed = SPK_FEED_DECAY;
    const spk_operand *bias = spk_trial_constant(trial, alpha->tensor.columns, -1, 1);
    const spk_operand *spans = spk_trial_shared(trial, SPK_FEED_SPANS);
    const spk_operand *targets = spk_trial_shared(trial, SPK_FEED_TARGETS);
    const spk_operand *state =
        spk_trial_state(trial, shape.value_heads, shape.key_width * shape.value_width);
    spk_operand *y = SPK_NODE(trial, SPK_OP_DELTA_RULE, x, shape.value_heads * shape.value_width, x,
                              alpha, beta, decay, bias, spans, targets, state);
    spk_add_journal(trial, 8,
                    shape.key_heads * shape.key_width +
                        shape.value_heads * (shape.value_width + 1) + alpha->tensor.columns);
    spk_parameters *parameters = spk_trial_parameters(trial);
    parameters->delta_rule.key_heads = shape.key_heads;
    parameters->delta_rule.key_width = shape.key_width;
    parameters->delta_rule.value_run = shape.value_run;
    parameters->delta_rule.epsilon = 1e-6F;
    return y;
}
