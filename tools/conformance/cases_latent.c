/* Cases for latent attention, for the grouped matmuls on either side of it, for its indexer's pool,
 * and for the delta rule with a decay for each channel. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

static spk_tensor *input_of_last(spk_trial *trial, uint32_t place) {
    return &trial->operands[trial->nodes[trial->node_count - 1].inputs[place]->index].tensor;
}

void spk_case_latent_attention(spk_trial *trial) {
    static const struct {
        uint32_t kv_heads;
        uint32_t group;
        uint32_t width;
        uint32_t tokens;
        uint32_t depth;
        uint32_t window; /* and sinks */
        uint32_t blocks; /* of four positions */
    } shapes[] = {{2, 3, 40, 70, 0, 0, 0},        {1, 2, 512, 70, 0, 0, 3},
                  {1, 18, 64, 70, 192, 0, 50},    {1, 4, 512, 70, 128, 100, 0},
                  {1, 64, 512, 80, 4032, 0, 512}, {1, 32, 512, 130, 640, 0, 0},
                  {2, 5, 130, 70, 0, 0, 6}};
    __typeof__(shapes[0]) shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, false);
    traffic.tokens = shape.tokens;
    traffic.depth = shape.depth;
    traffic.window = shape.window;
    traffic.stale_nan = shape.depth == 0;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%u heads on %u latents of %u, window %u, %u blocks",
                       shape.kv_heads * shape.group, shape.kv_heads, shape.width, shape.window,
                       shape.blocks);
    uint32_t columns = shape.kv_heads * shape.width;
    const spk_operand *q = spk_trial_tokens(trial, shape.group * columns, 1.7F);
    const spk_operand *k =
        spk_add_rms_norm(trial, spk_trial_tokens(trial, columns, 3), shape.width);
    uint32_t type = trial->format->type;
    spk_trial_check(spk_add_attention(trial, q, k, NULL, type, shape.width),
                    (spk_tolerance){type == SPK_TYPE_I8 ? 0.2F : 0.03F, 0, shape.width});
    input_of_last(trial, 6)->role = SPK_ROLE_LATENT_CACHE;
    if (shape.window) {
        spk_set_window(trial);
        spk_set_sinks(trial);
    }
    if (shape.blocks) {
        trial->nodes[trial->node_count - 1].inputs[8] =
            &spk_trial_integers(trial, SPK_EXTENT_TOKENS, shape.blocks, SPK_FEED_DISTINCT,
                                shape.depth / 4 + 2 * shape.blocks)
                 ->tensor;
        spk_trial_parameters(trial)->attention.block = 4;
    }
}

static spk_operand *add_groups(spk_trial *trial, uint32_t type, const spk_operand *x,
                               uint32_t groups, uint32_t rows) {
    const spk_operand *scales = spk_trial_constant(trial, groups, 1, 0.3F);
    spk_operand *weight = spk_trial_matrix(trial, type, rows, x->tensor.columns / groups, 1);
    weight->tensor.planes = groups;
    spk_operand *y =
        SPK_NODE(trial, SPK_OP_EXPERT_MATMUL, x, groups * rows, weight, x, NULL, scales);
    spk_trial_parameters(trial)->expert_matmul.grouped = 1;
    return y;
}

/* Two in a row, the second of which takes each group back to its first width. */
void spk_case_grouped_matmul(spk_trial *trial) {
    /* The type, the groups, their columns and their rows. */
    const uint32_t shapes[][4] = {{SPK_TYPE_F32, 3, 37, 10},     {SPK_TYPE_Q8_0, 4, 64, 96},
                                  {SPK_TYPE_F16, 1, 24, 40},     {SPK_TYPE_BF16, 64, 256, 512},
                                  {SPK_TYPE_Q4_K, 8, 1024, 256}, {SPK_TYPE_F8_BLOCK, 5, 128, 64}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_plain_traffic(trial, trial->variant == 4);
    traffic.tokens = trial->variant == 1 ? 70 : traffic.tokens;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%u groups of %u x %u", shape[1], shape[3], shape[2]);
    const spk_operand *x = spk_trial_tokens(trial, shape[1] * shape[2], 1);
    x = add_groups(trial, shape[0], x, shape[1], shape[3]);
    spk_trial_check(add_groups(trial, shape[0], x, shape[1], shape[2]),
                    spk_layer_tolerance(shape[0]));
}

/* Odd variants replay drafts. */
void spk_case_gated_pool(spk_trial *trial) {
    const uint32_t shapes[][2] = {{37, 4}, {130, 4}, {5, 2}, {128, 64}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, false);
    traffic.stale_nan = true;
    spk_trial_traffic(trial, trial->variant % 2 ? spk_replaying_traffic(trial) : traffic);
    spk_trial_describe(trial, "%u channels, over %u rows", shape[0], shape[1]);
    const spk_operand *x =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, 2 * shape[0], SPK_FEED_WIDE, 2);
    spk_trial_check(spk_add_gated_pool(trial, x, shape[1]), (spk_tolerance){1e-3F, 1, 1});
}

/* Odd variants replay drafts, and every third has no floor. */
void spk_case_channel_decay(spk_trial *trial) {
    const spk_delta_shape shapes[] = {{1, 128, 1, 64, 1},  {2, 37, 2, 40, 1},     {2, 16, 4, 16, 2},
                                      {2, 128, 2, 128, 1}, {16, 128, 16, 128, 1}, {1, 5, 2, 7, 1}};
    spk_delta_shape shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant == 4);
    traffic.tokens = trial->variant == 0 ? 70 : traffic.tokens;
    spk_trial_traffic(trial, trial->variant % 2 ? spk_replaying_traffic(trial) : traffic);
    float floor = trial->variant % 3 == 2 ? 0 : -0.7F;
    spk_trial_describe(trial, "%u key heads of %u, %u value heads of %u, floor %g", shape.key_heads,
                       shape.key_width, shape.value_heads, shape.value_width, (double)floor);
    uint32_t alphas = shape.value_heads * shape.key_width;
    const spk_operand *x = spk_trial_tokens(trial, spk_delta_channels(shape), 1);
    const spk_operand *alpha = spk_trial_floats(trial, SPK_EXTENT_TOKENS, alphas, SPK_FEED_WIDE, 2);
    const spk_operand *beta = spk_trial_tokens(trial, shape.value_heads, 2);
    spk_trial_check(spk_add_delta_rule(trial, x, alpha, beta, shape),
                    (spk_tolerance){2e-3F, 1 / (float)shape.key_width, shape.value_width});
    spk_trial_parameters(trial)->delta_rule.per_channel = 1;
    spk_trial_parameters(trial)->delta_rule.floor = floor;
}

/* In the core's order, with queries, keys and values that could not be stacked. */
void spk_case_kda_layer(spk_trial *trial) {
    uint32_t type = trial->variant % 2 ? SPK_TYPE_Q8_0 : SPK_TYPE_F16;
    uint32_t heads = trial->variant < 2 ? 1 : 4;
    const spk_delta_shape shape = {heads, 128, heads, 64, 1};
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant == 2);
    traffic.tokens = trial->variant == 0 ? 70 : traffic.tokens;
    spk_trial_traffic(trial, trial->variant % 2 ? spk_replaying_traffic(trial) : traffic);
    spk_trial_describe(trial, "%u heads", heads);
    const spk_operand *x = spk_trial_tokens(trial, 128, 1);
    const spk_operand *alpha = spk_add_matmul(trial, type, x, 64, 0);
    const spk_operand *gate = spk_add_matmul(trial, type, x, 64, 0);
    const spk_operand *beta = spk_add_matmul(trial, type, x, heads, 0);
    const spk_operand *y = spk_add_matmul(trial, type, x, heads * shape.key_width, 0);
    for (uint32_t part = 0; part < 2; part++) {
        uint32_t columns = heads * (part ? shape.value_width : shape.key_width);
        const spk_operand *next = spk_add_matmul(trial, type, x, columns, 0);
        y = SPK_NODE(trial, SPK_OP_CONCAT, y, y->tensor.columns + columns, y, next);
    }
    y = spk_add_convolution(trial, y, 4);
    alpha = spk_add_matmul(trial, type, alpha, heads * shape.key_width, 0);
    gate = spk_add_matmul(trial, type, gate, heads * shape.value_width, 0);
    y = spk_add_delta_rule(trial, y, alpha, beta, shape);
    spk_trial_parameters(trial)->delta_rule.per_channel = 1;
    spk_trial_parameters(trial)->delta_rule.floor = -5;
    spk_tolerance tolerance = spk_layer_tolerance(type);
    tolerance.floor = 0.25F / (float)shape.key_width; /* the size of one token's result */
    spk_trial_check(spk_add_gate(trial, gate, y, SPK_ACTIVATION_SIGMOID), tolerance);
}
