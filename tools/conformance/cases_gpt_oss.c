/* A layer of gpt-oss, node for node as the core builds it: biases everywhere, sinks, a window. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

#define HEAD_WIDTH 64
#define GROUP 8

typedef struct layer_shape {
    uint32_t type;
    uint32_t expert_type;
    uint32_t cache_type;
    uint32_t width; /* of the stream, and of an expert */
    uint32_t kv_heads;
    uint32_t window;
    uint32_t experts;
    uint32_t used;
    bool many_tokens;
} layer_shape;

static const layer_shape shapes[] = {
    {SPK_TYPES(Q8_0, MXFP4, F16), 192, 1, 24, 8, 2, false},
    {SPK_TYPES(F32, F32, F16), 72, 1, 0, 5, 3, false},
    {SPK_TYPES(BF16, MXFP4, I8), 320, 2, 128, 32, 4, true},
    {SPK_TYPES(F16, BF16, F16), 192, 1, 128, 8, 4, true},
    {SPK_TYPES(Q8_0, MXFP4, F16), 2880, 8, 128, 3, 2, false},
};

static const spk_operand *add_attention(spk_trial *trial, const layer_shape *shape,
                                        const spk_operand *x) {
    uint32_t kv_columns = shape->kv_heads * HEAD_WIDTH;
    const spk_operand *normed = spk_add_rms_norm(trial, x, shape->width);
    const spk_operand *q =
        spk_add_matmul(trial, shape->type, normed, GROUP * kv_columns, SPK_WITH_BIAS);
    const spk_operand *k = spk_add_matmul(trial, shape->type, normed, kv_columns, SPK_WITH_BIAS);
    const spk_operand *v = spk_add_matmul(trial, shape->type, normed, kv_columns, SPK_WITH_BIAS);
    const spk_operand *frequencies = spk_add_frequencies(trial, HEAD_WIDTH / 2);
    q = spk_add_rope(trial, q, frequencies, HEAD_WIDTH, 1.1F);
    k = spk_add_rope(trial, k, frequencies, HEAD_WIDTH, 1.1F);
    const spk_operand *mixed = spk_add_attention(trial, q, k, v, shape->cache_type, HEAD_WIDTH);
    spk_set_sinks(trial);
    if (shape->window) {
        spk_set_window(trial);
    }
    return spk_add_sum(trial, x,
                       spk_add_matmul(trial, shape->type, mixed, shape->width, SPK_WITH_BIAS));
}

static spk_operand *add_experts(spk_trial *trial, const layer_shape *shape, const spk_operand *x) {
    uint32_t width = shape->width;
    const spk_operand *normed = spk_add_rms_norm(trial, x, width);
    trial->router = spk_add_matmul(trial, SPK_TYPE_F32, normed, shape->experts, SPK_WITH_BIAS);
    trial->router_used = shape->used;
    trial->router_margin = 0.1F;
    const spk_operand *experts = spk_add_route(trial, trial->router, shape->used, true);
    const spk_operand *halves[2];
    for (int half = 0; half < 2; half++) {
        halves[half] = spk_add_expert_matmul(trial, shape->expert_type, normed, experts,
                                             shape->experts, width, width, SPK_WITH_BIAS);
    }
    const spk_operand *gated = spk_add_gate(trial, halves[0], halves[1], SPK_ACTIVATION_QUICK_GELU);
    /* The model's own limit is 7, which values of this size would never reach. */
    spk_trial_parameters(trial)->gate.limit = trial->variant == 4 ? 7 : 1;
    spk_trial_parameters(trial)->gate.offset = 1;
    const spk_operand *down = spk_add_expert_matmul(trial, shape->expert_type, gated, experts,
                                                    shape->experts, width, width, SPK_WITH_BIAS);
    return spk_add_sum(trial, x,
                       SPK_NODE(trial, SPK_OP_EXPERT_SUM, down, width, down, experts + 1));
}

void spk_case_gpt_oss_layer(spk_trial *trial) {
    const layer_shape *shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_plain_traffic(trial, shape->many_tokens);
    traffic.sequences = shape->many_tokens ? 8 : 3;
    traffic.window = shape->window;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%s, width %u, %u of %u experts in %s, window %u, %s cache",
                       spk_format_of(shape->type)->name, shape->width, shape->used, shape->experts,
                       spk_format_of(shape->expert_type)->name, shape->window,
                       spk_format_of(shape->cache_type)->name);
    spk_tolerance tolerance = spk_layer_tolerance(shape->expert_type);
    tolerance.share *= 0.75F;
    const spk_operand *x = spk_trial_tokens(trial, shape->width, 1);
    x = add_experts(trial, shape, add_attention(trial, shape, x));
    spk_trial_check(spk_add_rms_norm(trial, x, shape->width), tolerance);
}
