/* Cases for what Nemotron and MiniMax bring: Mamba2's scan and its biased convolution, the squared
 * ReLU, and norms over all heads. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

typedef struct scan_shape {
    uint32_t heads;
    uint32_t width;
    uint32_t groups;
    uint32_t size;
} scan_shape;

static uint32_t channels_of(scan_shape shape) {
    return shape.heads * shape.width + 2 * shape.groups * shape.size;
}

static spk_operand *add_scan(spk_trial *trial, const spk_operand *x, const spk_operand *steps,
                             scan_shape shape) {
    spk_trial_describe(trial, "%u heads of %u in %u groups, keys of %u", shape.heads, shape.width,
                       shape.groups, shape.size);
    spk_operand *decay = spk_trial_constant(trial, shape.heads, 0, 0);
    decay->feed = SPK_FEED_DECAY;
    const spk_operand *bias = spk_trial_constant(trial, shape.heads, -2, 1);
    const spk_operand *skip = spk_trial_constant(trial, shape.heads, 1, 0.5F);
    const spk_operand *spans = spk_trial_shared(trial, SPK_FEED_SPANS);
    const spk_operand *targets = spk_trial_shared(trial, SPK_FEED_TARGETS);
    const spk_operand *state = spk_trial_state(trial, shape.heads, shape.width * shape.size);
    spk_operand *y = SPK_NODE(trial, SPK_OP_SCAN, x, shape.heads * shape.width, x, steps, decay,
                              bias, skip, spans, targets, state);
    spk_add_journal(trial, 8, shape.heads * (shape.width + 1) + shape.groups * shape.size);
    return y;
}

static void check_scan(spk_trial *trial) {
    const scan_shape shapes[] = {{4, 64, 2, 128}, {3, 7, 1, 20},   {2, 80, 2, 256},
                                 {2, 5, 2, 9},    {6, 33, 3, 132}, {64, 64, 8, 128}};
    scan_shape shape = shapes[trial->variant % SPK_COUNT(shapes)];
    const spk_operand *x = spk_trial_tokens(trial, channels_of(shape), 1);
    const spk_operand *steps =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, shape.heads, SPK_FEED_WIDE, 1);
    /* A chunked kernel may multiply in 16 bits. */
    spk_trial_check(add_scan(trial, x, steps, shape), (spk_tolerance){0.02F, 1, shape.width});
}

void spk_case_scan(spk_trial *trial) {
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant == 4);
    traffic.stale_nan = trial->variant == 1;
    traffic.tokens = trial->variant % 5 == 0 ? 70 : traffic.tokens; /* enough for chunked kernels */
    spk_trial_traffic(trial, traffic);
    check_scan(trial);
}

void spk_case_replayed_scan(spk_trial *trial) {
    spk_trial_traffic(trial, spk_replaying_traffic(trial));
    check_scan(trial);
}

static spk_operand *add_biased_convolution(spk_trial *trial, const spk_operand *x, uint32_t taps) {
    const spk_operand *bias = spk_trial_constant(trial, x->tensor.columns, 0, 1);
    spk_operand *y = spk_add_convolution(trial, x, taps);
    trial->nodes[trial->node_count - 1].inputs[8] = &bias->tensor;
    return y;
}

void spk_case_biased_convolution(spk_trial *trial) {
    const uint32_t shapes[][2] = {{300, 4}, {37, 7}, {10240, 4}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_busy_traffic(trial, trial->variant == 2));
    spk_trial_describe(trial, "%u channels, kernel of %u", shape[0], shape[1]);
    spk_trial_check(add_biased_convolution(trial, spk_trial_tokens(trial, shape[0], 1), shape[1]),
                    (spk_tolerance){1e-3F, 1, 1});
}

void spk_case_relu(spk_trial *trial) {
    uint32_t columns = trial->variant % 2 ? 77 : 512;
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant >= 2));
    spk_trial_describe(trial, "%u columns", columns);
    const spk_operand *gate = spk_trial_floats(trial, SPK_EXTENT_TOKENS, columns, SPK_FEED_WIDE, 1);
    const spk_operand *x = trial->variant % 2 ? spk_trial_tokens(trial, columns, 1) : gate;
    spk_trial_check(spk_add_gate(trial, gate, x, SPK_ACTIVATION_RELU),
                    (spk_tolerance){1e-5F, 0, 1});
}

static spk_operand *add_squared(spk_trial *trial, const spk_operand *x) {
    return spk_add_gate(trial, x, x, SPK_ACTIVATION_RELU);
}

/* A layer of Mamba2, and one of latent experts with a shared one. */
void spk_case_nemotron_layers(spk_trial *trial) {
    const uint32_t types[] = {SPK_TYPE_F16, SPK_TYPE_Q8_0, SPK_TYPE_NVFP4};
    uint32_t type = types[trial->variant % SPK_COUNT(types)];
    const scan_shape shape = {4, 64, 2, trial->variant % 2 ? 128 : 32};
    const uint32_t width = 128;
    const uint32_t latent = 64;
    const uint32_t inner = 192;
    const uint32_t count = 6;
    uint32_t values = shape.heads * shape.width;
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant >= 3);
    traffic.tokens = trial->variant == 1 ? 70 : traffic.tokens;
    spk_trial_traffic(trial, traffic);
    const spk_operand *x = spk_trial_tokens(trial, width, 1);
    const spk_operand *experts =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, 3, SPK_FEED_DISTINCT, count);
    const spk_operand *weights = spk_trial_tokens(trial, 3, 0.4F);
    const spk_operand *normed = spk_add_rms_norm(trial, x, width);
    const spk_operand *gate = spk_add_matmul(trial, type, normed, values, 0);
    const spk_operand *y = spk_add_matmul(trial, type, normed, channels_of(shape), 0);
    const spk_operand *steps = spk_add_matmul(trial, type, normed, shape.heads, 0);
    y = add_scan(trial, add_biased_convolution(trial, y, 4), steps, shape);
    y = spk_add_rms_norm(trial, spk_add_gate(trial, gate, y, SPK_ACTIVATION_SILU), values);
    spk_trial_parameters(trial)->rms_norm.run = values / shape.groups;
    x = spk_add_sum(trial, x, spk_add_matmul(trial, type, y, width, 0));
    normed = spk_add_rms_norm(trial, x, width);
    y = spk_add_matmul(trial, type, normed, latent, 0);
    const spk_operand *shared = add_squared(trial, spk_add_matmul(trial, type, normed, inner, 0));
    shared = spk_add_matmul(trial, type, shared, width, 0);
    y = add_squared(trial, spk_add_expert_matmul(trial, type, y, experts, count, inner, latent, 0));
    y = spk_add_expert_matmul(trial, type, y, experts, count, latent, inner, 0);
    y = spk_add_matmul(trial, type, SPK_NODE(trial, SPK_OP_EXPERT_SUM, y, latent, y, weights),
                       width, 0);
    y = spk_add_sum(trial, y, shared);
    spk_trial_check(spk_add_sum(trial, x, y), spk_layer_tolerance(type));
}

static spk_operand *add_means(spk_trial *trial, uint32_t queries, uint32_t keys) {
    spk_trial_describe(trial, "queries of %u, keys of %u", queries, keys);
    const spk_operand *q = spk_trial_tokens(trial, queries, 1);
    /* So small that epsilon counts. */
    const spk_operand *k = spk_trial_tokens(trial, keys, 0.01F);
    spk_operand *means = SPK_NODE(trial, SPK_OP_MEAN_SQUARES, q, 2, q, k);
    spk_trial_parameters(trial)->mean_squares.scales[0] = 0.5F / (float)queries;
    spk_trial_parameters(trial)->mean_squares.scales[1] = 0.5F / (float)keys;
    return means;
}

/* After the first node's means. Returns the queries; the keys are the operand after them. */
static spk_operand *add_norm_by(spk_trial *trial) {
    const spk_operand *q = spk_operand_of(trial->nodes[0].inputs[0]);
    const spk_operand *k = spk_operand_of(trial->nodes[0].inputs[1]);
    const spk_operand *means = spk_operand_of(trial->nodes[0].outputs[0]);
    const spk_operand *q_weight = spk_trial_constant(trial, q->tensor.columns, 1, 0.25F);
    const spk_operand *k_weight = spk_trial_constant(trial, k->tensor.columns, 1, 0.25F);
    spk_operand *normed =
        SPK_NODE(trial, SPK_OP_NORM_BY, q, q->tensor.columns, q, k, means, q_weight, k_weight);
    spk_trial_output(trial, k->tensor.columns);
    spk_trial_parameters(trial)->norm_by.epsilon = 1e-5F;
    return normed;
}

void spk_case_mean_squares(spk_trial *trial) {
    const uint32_t shapes[][2] = {{6144, 1024}, {37, 5}, {256, 2500}, {3072, 512}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant == 3));
    spk_trial_check(add_means(trial, shape[0], shape[1]), (spk_tolerance){1e-4F, 0, 1});
}

void spk_case_norm_by(spk_trial *trial) {
    spk_case_mean_squares(trial);
    const spk_tolerance rounding = {1e-4F, 0, 0};
    spk_trial_check(spk_trial_check(add_norm_by(trial), rounding) + 1, rounding);
}

/* Odd variants keep the means, as a tensor split does to sum them. */
void spk_case_minimax_attention(spk_trial *trial) {
    const uint32_t shapes[][2] = {{6, 2}, {3, 1}, {48, 8}};
    const uint32_t *heads = shapes[trial->variant % SPK_COUNT(shapes)];
    const uint32_t width = 128;
    spk_traffic_shape traffic = spk_plain_traffic(trial, false);
    traffic.tokens = trial->variant == 2 ? 600 : traffic.tokens;
    spk_trial_traffic(trial, traffic);
    spk_operand *means = add_means(trial, heads[0] * width, heads[1] * width);
    if (trial->variant % 2) {
        spk_trial_check(means, (spk_tolerance){1e-4F, 0, 1});
    }
    const spk_operand *normed = add_norm_by(trial);
    const spk_operand *frequencies = spk_add_frequencies(trial, width / 4);
    const spk_operand *q = spk_add_rope(trial, normed, frequencies, width, 1);
    const spk_operand *k = spk_add_rope(trial, normed + 1, frequencies, width, 1);
    const spk_operand *v = spk_trial_tokens(trial, heads[1] * width, 1);
    spk_trial_check(spk_add_attention(trial, q, k, v, SPK_TYPE_F16, width),
                    (spk_tolerance){0.03F, 0, width});
}
