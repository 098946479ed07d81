/* Cases for hyper-connections whose streams are mixed by Sinkhorn's iteration. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

static const spk_tolerance near = {2e-3F, 1, 0};

/* With iterations, the mixes are the operand after its result. The epsilons are large, to show. */
static spk_operand *add_collapse(spk_trial *trial, const spk_operand *x, const spk_operand *logits,
                                 uint32_t count, uint32_t iterations) {
    const spk_operand *scales = spk_trial_constant(trial, iterations ? 3 : 1, 1, 0.4F);
    const spk_operand *biases = spk_trial_constant(trial, logits->tensor.columns, 0, 1);
    spk_operand *y = SPK_NODE(trial, SPK_OP_COLLAPSE_STREAMS, x, x->tensor.columns / count, x,
                              logits, scales, biases);
    spk_trial_parameters(trial)->collapse_streams.norm_epsilon = 0.5F;
    spk_trial_parameters(trial)->collapse_streams.epsilon = 0.02F;
    spk_trial_parameters(trial)->collapse_streams.iterations = iterations;
    if (iterations) {
        spk_trial_output(trial, count + count * count);
    }
    return y;
}

static spk_operand *add_mix(spk_trial *trial, const spk_operand *x, const spk_operand *mixes,
                            const spk_operand *streams) {
    return SPK_NODE(trial, SPK_OP_MIX_STREAMS, x, streams->tensor.columns, x, mixes, streams);
}

void spk_case_sinkhorn(spk_trial *trial) {
    /* Streams, their width, and iterations. */
    const uint32_t shapes[][3] = {{4, 64, 3},    {3, 37, 20},  {4, 130, 0},
                                  {4, 4096, 20}, {2, 9000, 1}, {8, 96, 2}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    uint32_t count = shape[0];
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant == 3));
    spk_trial_describe(trial, "%u streams of %u, %u iterations", count, shape[1], shape[2]);
    const spk_operand *x = spk_trial_tokens(trial, count * shape[1], 2);
    const spk_operand *logits = spk_trial_floats(
        trial, SPK_EXTENT_TOKENS, shape[2] ? count * (count + 2) : count, SPK_FEED_WIDE, 4);
    spk_operand *y = spk_trial_check(add_collapse(trial, x, logits, count, shape[2]), near);
    if (shape[2]) {
        spk_trial_check(y + 1, (spk_tolerance){2e-3F, 0.1F, 0});
        spk_trial_check(add_mix(trial, spk_trial_tokens(trial, shape[1], 1), y + 1, x), near);
    }
}

/* Gives a sublayer's normalized input, and the mixes unless it is the last reading. */
static spk_operand *add_reading(spk_trial *trial, const spk_operand *streams, uint32_t count,
                                const spk_operand **mixes) {
    const spk_operand *logits =
        spk_add_matmul(trial, SPK_TYPE_F32, streams, mixes ? count * (count + 2) : count, 0);
    const spk_operand *y = add_collapse(trial, streams, logits, count, mixes ? 20 : 0);
    if (mixes) {
        *mixes = y + 1;
    }
    return spk_add_rms_norm(trial, y, y->tensor.columns);
}

/* Two sublayers in the core's order, so that fusions run: a projection, and then experts. */
void spk_case_sinkhorn_layer(spk_trial *trial) {
    /* The type, the streams, and their width. */
    const uint32_t shapes[][3] = {
        {SPK_TYPE_Q8_0, 4, 128}, {SPK_TYPE_F32, 3, 37}, {SPK_TYPE_Q8_0, 4, 4096}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    uint32_t width = shape[2];
    spk_trial_traffic(trial, spk_plain_traffic(trial, false));
    spk_trial_describe(trial, "%u streams of %u", shape[1], width);
    const spk_operand *mixes = NULL;
    const spk_operand *streams = spk_trial_tokens(trial, shape[1] * width, 1);
    const spk_operand *x = add_reading(trial, streams, shape[1], &mixes);
    x = spk_add_matmul(trial, shape[0], x, width, 0);
    streams = add_mix(trial, x, mixes, streams);
    x = add_reading(trial, streams, shape[1], &mixes);
    const spk_operand *logits = spk_trial_floats(trial, SPK_EXTENT_TOKENS, 3, SPK_FEED_GRID, 1);
    const spk_operand *experts = spk_add_route(trial, logits, 2, true);
    const spk_operand *each =
        spk_add_expert_matmul(trial, shape[0], x, experts, 3, width, width, 0);
    const spk_operand *sum = SPK_NODE(trial, SPK_OP_EXPERT_SUM, each, width, each, experts + 1);
    streams = add_mix(trial, spk_add_sum(trial, sum, x), mixes, streams);
    spk_trial_check(add_reading(trial, streams, shape[1], NULL), spk_layer_tolerance(shape[0]));
}
