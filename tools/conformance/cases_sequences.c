/* Cases for rope and the recurrences. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

spk_traffic_shape spk_busy_traffic(spk_trial *trial, bool large) {
    spk_traffic_shape shape = spk_plain_traffic(trial, large);
    shape.chunks = 2;
    shape.sequences = large ? spk_trial_between(trial, 9, 20) : spk_trial_between(trial, 3, 5);
    shape.generation_steps = trial->thorough ? 14 : 7;
    return shape;
}

void spk_case_rope(spk_trial *trial) {
    const uint32_t shapes[][2] = {{64, 32}, {128, 64}, {256, 32}, {7, 3}, {80, 40}, {34, 5}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_plain_traffic(trial, trial->variant == 4);
    traffic.depth = 262000;
    spk_trial_traffic(trial, traffic);
    uint32_t heads = spk_trial_between(trial, 1, 9);
    float scale = trial->variant % 2 ? 1.14F : 1;
    spk_trial_describe(trial, "%u heads of %u, %u frequencies, scale %g", heads, shape[0], shape[1],
                       (double)scale);
    const spk_operand *x = spk_trial_tokens(trial, heads * shape[0], 1);
    spk_trial_check(spk_add_rope(trial, x, spk_add_frequencies(trial, shape[1]), shape[0], scale),
                    (spk_tolerance){1e-3F, 0, 0});
}

void spk_case_convolution(spk_trial *trial) {
    const uint32_t shapes[][2] = {{512, 4}, {37, 4}, {5, 2}, {130, 7}, {8192, 4}, {1001, 3}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant >= 4);
    traffic.stale_nan = trial->variant == 1;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%u channels, kernel of %u", shape[0], shape[1]);
    spk_trial_check(spk_add_convolution(trial, spk_trial_tokens(trial, shape[0], 1), shape[1]),
                    (spk_tolerance){1e-3F, 1, 1});
}

void spk_case_block_convolution(spk_trial *trial) {
    /* Channels, taps and groups. */
    const uint32_t shapes[][3] = {{512, 2, 32}, {35, 4, 5}, {300, 1, 1}, {5120, 3, 320}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_busy_traffic(trial, trial->variant == 3));
    spk_trial_describe(trial, "%u channels, kernel of %u, %u groups", shape[0], shape[1], shape[2]);
    trial->has_blocks = true;
    const spk_operand *x = spk_trial_tokens(trial, shape[0], 1);
    const spk_operand *weights = spk_trial_tokens(trial, shape[1] * shape[2], 0.5F);
    spk_operand *kernel = spk_trial_constant(trial, shape[0], 0, 0.5F);
    kernel->tensor.rows = shape[1];
    const spk_operand *table_rows = spk_trial_shared(trial, SPK_FEED_TABLE_ROWS);
    spk_trial_check(
        SPK_NODE(trial, SPK_OP_BLOCK_CONVOLUTION, x, shape[0], x, weights, kernel, table_rows),
        (spk_tolerance){1e-3F, 1, 1});
}

/* Few sequences, so that their runs and their replays are long. */
spk_traffic_shape spk_replaying_traffic(const spk_trial *trial) {
    return (spk_traffic_shape){.tokens = 24,
                               .generation_tokens = 24,
                               .sequences = 3,
                               .generation_steps = trial->thorough ? 30 : 14,
                               .replays = true};
}

void spk_case_replayed_convolution(spk_trial *trial) {
    /* Channels, taps and the gap. */
    const uint32_t shapes[][3] = {{300, 4, 0}, {37, 2, 0},   {130, 4, 2},
                                  {5, 33, 0},  {8192, 4, 0}, {1001, 3, 0}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_replaying_traffic(trial));
    spk_trial_describe(trial, "%u channels, kernel of %u, gap %u", shape[0], shape[1], shape[2]);
    spk_trial_check(spk_add_convolution(trial, spk_trial_tokens(trial, shape[0], 1), shape[1]),
                    (spk_tolerance){1e-3F, 1, 1});
    trial->operands[trial->nodes[0].inputs[4]->index].tensor.rows *= shape[2] + 1;
    spk_trial_parameters(trial)->convolution.gap = shape[2];
}

static void check_delta_rule(spk_trial *trial, spk_delta_shape shape, float mean) {
    spk_trial_describe(trial, "%u key heads of %u, %u value heads of %u in runs of %u",
                       shape.key_heads, shape.key_width, shape.value_heads, shape.value_width,
                       shape.value_run);
    spk_operand *x = spk_trial_tokens(trial, spk_delta_channels(shape), 1);
    x->mean = mean;
    const spk_operand *alpha =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, shape.value_heads, SPK_FEED_WIDE, 1);
    const spk_operand *beta = spk_trial_tokens(trial, shape.value_heads, 2);
    /* One token's result has the size 1 / key_width. Chunked kernels multiply in 16 bits. */
    spk_trial_check(spk_add_delta_rule(trial, x, alpha, beta, shape),
                    (spk_tolerance){0.02F, 1 / (float)shape.key_width, shape.value_width});
}

void spk_case_replayed_delta_rule(spk_trial *trial) {
    const spk_delta_shape shapes[] = {{1, 128, 2, 64, 1},  {2, 32, 4, 40, 2},
                                      {2, 5, 4, 7, 1},     {2, 64, 2, 48, 1},
                                      {4, 128, 8, 128, 2}, {16, 128, 48, 128, 1}};
    spk_trial_traffic(trial, spk_replaying_traffic(trial));
    check_delta_rule(trial, shapes[trial->variant % SPK_COUNT(shapes)], 0);
}

void spk_case_delta_rule(spk_trial *trial) {
    const spk_delta_shape shapes[] = {{2, 128, 4, 128, 1}, {2, 32, 6, 32, 3},    {1, 5, 2, 7, 1},
                                      {2, 64, 2, 48, 1},   {4, 128, 8, 128, 2},  {3, 16, 6, 16, 1},
                                      {1, 256, 1, 64, 1},  {16, 128, 32, 128, 1}};
    spk_delta_shape shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant == 4 || trial->variant == 5);
    traffic.stale_nan = trial->variant == 1;
    traffic.tokens = trial->variant % 7 == 0 ? 70 : traffic.tokens; /* enough for chunked kernels */
    spk_trial_traffic(trial, traffic);
    /* Keys that are much alike, as in repeated text, make a chunk's tokens depend on each other. */
    check_delta_rule(trial, shape, trial->variant == 7 ? 2 : 0);
}
