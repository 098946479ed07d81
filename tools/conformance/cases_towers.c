/* Cases for text encoders and vision towers, and for what pictures ask of a text model. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

#include <math.h>

static const spk_tolerance exact = {0, 0, 0};

static spk_operand *add_fixed_rows(spk_trial *trial, uint32_t rows, uint32_t columns) {
    spk_operand *x = spk_trial_floats(trial, SPK_EXTENT_FIXED, columns, SPK_FEED_NORMAL, 1);
    x->tensor.rows = rows;
    return x;
}

static spk_operand *add_full_attention(spk_trial *trial, const spk_operand *const *parts,
                                       uint32_t width, uint32_t pairs) {
    const spk_operand *spans = spk_trial_shared(trial, SPK_FEED_SPANS);
    const spk_operand *turns = pairs ? spk_trial_tokens(trial, width, 0.7F) : NULL;
    spk_operand *y = SPK_NODE(trial, SPK_OP_FULL_ATTENTION, parts[0], parts[0]->tensor.columns,
                              parts[0], parts[1], parts[2], spans, turns);
    spk_trial_parameters(trial)->full_attention.head_width = width;
    spk_trial_parameters(trial)->full_attention.scale = 1.2F / sqrtf((float)width);
    spk_trial_parameters(trial)->full_attention.pairs = pairs;
    return y;
}

static spk_operand *add_gelu(spk_trial *trial, const spk_operand *x, bool by_tanh) {
    spk_operand *y = SPK_NODE(trial, SPK_OP_GELU, x, x->tensor.columns, x);
    spk_trial_parameters(trial)->gelu.by_tanh = by_tanh;
    return y;
}

static spk_operand *add_clamp(spk_trial *trial, const spk_operand *x, bool standardizes, float low,
                              float high) {
    uint32_t columns = x->tensor.columns;
    const spk_operand *centres = standardizes ? spk_trial_constant(trial, columns, 0, 0.5F) : NULL;
    const spk_operand *factors = standardizes ? spk_trial_constant(trial, columns, 1, 0.3F) : NULL;
    spk_operand *y = SPK_NODE(trial, SPK_OP_CLAMP, x, columns, x, centres, factors);
    spk_trial_parameters(trial)->clamp.low = low;
    spk_trial_parameters(trial)->clamp.high = high;
    return y;
}

/* For ops that take each span as a whole. */
static void begin_spans(spk_trial *trial, uint32_t tokens) {
    trial->has_blocks = true;
    spk_trial_traffic(trial, (spk_traffic_shape){.tokens = tokens,
                                                 .generation_tokens = 20,
                                                 .sequences = 3,
                                                 .generation_steps = 3});
}

void spk_case_full_attention(spk_trial *trial) {
    /* Rows, heads, their width, and pairs. */
    const uint32_t shapes[][4] = {{70, 2, 72, 36},  {5, 3, 8, 0},    {129, 1, 64, 16},
                                  {64, 1, 96, 0},   {40, 5, 26, 0},  {1, 2, 18, 9},
                                  {333, 4, 72, 18}, {1024, 2, 64, 0}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    begin_spans(trial, shape[0]);
    spk_trial_describe(trial, "%u rows, %u heads of %u, runs of %u pairs", shape[0], shape[1],
                       shape[2], shape[3]);
    const spk_operand *parts[3];
    for (size_t i = 0; i < 3; i++) {
        parts[i] = spk_trial_tokens(trial, shape[1] * shape[2], i == 0 ? 2 : 1);
    }
    spk_trial_check(add_full_attention(trial, parts, shape[2], shape[3]),
                    (spk_tolerance){0.02F, 0, shape[2]});
}

void spk_case_sum_rows(spk_trial *trial) {
    uint32_t columns = trial->variant % 2 ? 384 : 131;
    begin_spans(trial, 70);
    spk_trial_describe(trial, "%u columns", columns);
    const spk_operand *x = spk_trial_tokens(trial, columns, 1);
    const spk_operand *spans = spk_trial_shared(trial, SPK_FEED_SPANS);
    spk_trial_check(SPK_NODE(trial, SPK_OP_SUM_ROWS, spans, columns, x, spans),
                    (spk_tolerance){1e-5F, 1, 0});
}

static uint32_t begin_rows(spk_trial *trial) {
    uint32_t columns = SPK_PICK(trial, 3, 131, 1152);
    spk_trial_traffic(trial, spk_plain_traffic(trial, false));
    spk_trial_describe(trial, "%u columns", columns);
    return columns;
}

void spk_case_join_rows(spk_trial *trial) {
    uint32_t columns = begin_rows(trial);
    uint32_t count = trial->variant % 2 ? 9 : 4;
    const spk_operand *x = add_fixed_rows(trial, 11, columns);
    const spk_operand *rows =
        spk_trial_integers(trial, SPK_EXTENT_OUTPUTS, count, SPK_FEED_INDICES, 11);
    spk_trial_check(SPK_NODE(trial, SPK_OP_JOIN_ROWS, rows, count * columns, x, rows), exact);
}

void spk_case_replace_rows(spk_trial *trial) {
    uint32_t columns = begin_rows(trial);
    const spk_operand *others = add_fixed_rows(trial, 7, columns);
    const spk_operand *rows = spk_trial_integers(trial, SPK_EXTENT_TOKENS, 1, SPK_FEED_INDICES, 14);
    const spk_operand *x = spk_trial_tokens(trial, columns, 1);
    spk_trial_check(SPK_NODE(trial, SPK_OP_REPLACE_ROWS, x, columns, others, rows, x), exact);
}

void spk_case_clamp(spk_trial *trial) {
    const spk_operand *x = spk_trial_tokens(trial, begin_rows(trial), 1);
    spk_trial_check(add_clamp(trial, x, trial->variant % 2 == 0, -0.5F,
                              trial->variant % 3 == 2 ? INFINITY : 1.25F),
                    (spk_tolerance){1e-5F, 1, 1});
}

void spk_case_tanh_gelu(spk_trial *trial) {
    const spk_operand *x =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, begin_rows(trial), SPK_FEED_WIDE, 3);
    spk_trial_check(add_gelu(trial, x, true), (spk_tolerance){5e-5F, 1, 1});
}

/* Each of the ops that may hand its result to a matmul in another form does. The large towers'
 * hidden width is no multiple of 32. */
void spk_case_tower_layer(spk_trial *trial) {
    uint32_t rows = trial->variant % 2 ? 12 : 72;
    uint32_t hidden = trial->variant % 2 ? 128 : 144;
    uint32_t width = 16U << trial->variant % 3; /* of a head; only the first has turns */
    begin_spans(trial, rows);
    spk_trial_describe(trial, "%u patches, heads of %u, hidden width %u", rows, width, hidden);
    const spk_operand *x = spk_trial_tokens(trial, 64, 1);
    const spk_operand *weight = spk_trial_constant(trial, 64, 1, 0.25F);
    const spk_operand *bias = spk_trial_constant(trial, 64, 0, 0.25F);
    const spk_operand *y = SPK_NODE(trial, SPK_OP_LAYER_NORM, x, 64, x, weight, bias);
    spk_trial_parameters(trial)->layer_norm.epsilon = 1e-6F;
    const spk_operand *parts[3];
    for (size_t i = 0; i < 3; i++) {
        parts[i] = spk_add_matmul(trial, SPK_TYPE_F16, y, 64, SPK_WITH_BIAS);
    }
    y = spk_add_matmul(trial, SPK_TYPE_F16,
                       add_full_attention(trial, parts, width, width == 16 ? 4 : 0), 64, 0);
    x = spk_add_sum(trial, x, y);
    y = spk_add_matmul(trial, SPK_TYPE_F16, add_clamp(trial, x, false, -2, 2), hidden,
                       SPK_WITH_BIAS);
    y = spk_add_matmul(trial, SPK_TYPE_F16, add_gelu(trial, y, trial->variant % 2 == 0), 64,
                       SPK_WITH_BIAS);
    spk_trial_check(spk_add_sum(trial, x, y), (spk_tolerance){0.02F, 0, 0});
}

static spk_operand *add_offset_rope(spk_trial *trial, const spk_operand *x,
                                    const spk_operand *frequencies, const spk_operand *offsets,
                                    uint32_t width) {
    spk_operand *y = spk_add_rope(trial, x, frequencies, width, 1);
    trial->nodes[trial->node_count - 1].inputs[3] = &offsets->tensor;
    spk_trial_parameters(trial)->rope.sections[0] = 7;
    spk_trial_parameters(trial)->rope.sections[1] = 3;
    return y;
}

/* By itself, and where a plugin may fuse it into attention. */
void spk_case_offset_rope(spk_trial *trial) {
    spk_trial_traffic(trial, spk_plain_traffic(trial, false));
    spk_trial_describe(trial, trial->variant % 2 ? "before attention" : "alone");
    const spk_operand *frequencies = spk_add_frequencies(trial, 24);
    const spk_operand *offsets =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, 3, SPK_FEED_INDICES, 3000);
    spk_operand *parts[3];
    for (size_t i = 0; i < (trial->variant % 2 ? 3U : 1U); i++) {
        parts[i] = spk_trial_tokens(trial, 128, 1);
        parts[i] = i < 2 ? add_offset_rope(trial, parts[i], frequencies, offsets, 64) : parts[i];
    }
    if (trial->variant % 2) {
        spk_trial_check(spk_add_attention(trial, parts[0], parts[1], parts[2], SPK_TYPE_F16, 64),
                        (spk_tolerance){0.02F, 0, 64});
    } else {
        spk_trial_check(parts[0], (spk_tolerance){1e-3F, 0, 0});
    }
}
