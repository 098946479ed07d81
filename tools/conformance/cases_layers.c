/* Cases of whole layers, node for node as the core builds them, so that fused kernels run. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

#include <math.h>

typedef struct layer_shape {
    uint32_t type;
    uint32_t wide_type; /* of the value and down projections, which mixes keep in more bits */
    uint32_t cache_type;
    uint32_t width;
    uint32_t hidden;
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_width;
    enum {
        LLAMA,
        QWEN2,
        QWEN3,
        QWEN35
    } family;
    enum {
        FEW_TOKENS,
        MANY_TOKENS,
        ONE_RANK
    } setting;
} layer_shape;

static const layer_shape dense_shapes[] = {
    {SPK_TYPES(Q8_0, Q8_0, F16), 192, 352, 3, 1, 64, LLAMA, FEW_TOKENS},
    {SPK_TYPES(Q4_K, Q6_K, F16), 256, 512, 4, 2, 128, QWEN3, FEW_TOKENS},
    {SPK_TYPES(F16, F16, F16), 128, 200, 2, 2, 64, QWEN2, FEW_TOKENS},
    {SPK_TYPES(Q5_0, Q8_0, I8), 256, 256, 2, 1, 128, QWEN3, FEW_TOKENS},
    {SPK_TYPES(BF16, BF16, F16), 576, 1536, 9, 3, 64, LLAMA, MANY_TOKENS},
    {SPK_TYPES(F32, F32, F16), 100, 150, 4, 2, 32, QWEN3, FEW_TOKENS},
    {SPK_TYPES(Q4_0, Q6_K, F16), 1024, 2816, 14, 2, 64, QWEN2, MANY_TOKENS},
    {SPK_TYPES(Q4_K, Q6_K, I8), 2048, 6144, 16, 8, 128, QWEN3, FEW_TOKENS},
    {SPK_TYPES(Q4_K, Q6_K, F16), 4096, 12288, 32, 8, 128, QWEN3, FEW_TOKENS},
};

static const layer_shape hybrid_shapes[] = {
    {SPK_TYPES(Q4_K, Q6_K, F16), 256, 256, 2, 1, 256, QWEN35, FEW_TOKENS},
    {SPK_TYPES(F32, F32, F16), 96, 128, 4, 2, 64, QWEN35, FEW_TOKENS},
    {SPK_TYPES(IQ3_S, Q5_K, I8), 512, 512, 6, 1, 256, QWEN35, MANY_TOKENS},
    {SPK_TYPES(Q8_0, Q8_0, F16), 2048, 512, 16, 2, 256, QWEN35, FEW_TOKENS},
};

spk_tolerance spk_layer_tolerance(uint32_t type) {
    return (spk_tolerance){spk_format_of(type)->block_elements > 1 ? 0.2F : 0.04F, 0, 0};
}

/* Sets the traffic, and gives the tolerance. */
static spk_tolerance begin(spk_trial *trial, const layer_shape *shape, uint32_t outputs) {
    spk_traffic_shape traffic = spk_plain_traffic(trial, shape->setting == MANY_TOKENS);
    traffic.sequences = shape->setting == MANY_TOKENS ? 8 : 3;
    traffic.outputs = SPK_MIN(outputs, traffic.tokens);
    spk_trial_traffic(trial, traffic);
    return spk_layer_tolerance(shape->type);
}

static spk_tolerance begin_layer(spk_trial *trial, const layer_shape *shape, uint32_t outputs) {
    spk_trial_describe(trial, "%s and %s, width %u, hidden %u, %u heads on %u of %u, %s cache",
                       spk_format_of(shape->type)->name, spk_format_of(shape->wide_type)->name,
                       shape->width, shape->hidden, shape->heads, shape->kv_heads,
                       shape->head_width, spk_format_of(shape->cache_type)->name);
    return begin(trial, shape, outputs);
}

static spk_operand *add_stream(spk_trial *trial, uint32_t width) {
    return spk_trial_tokens(trial, width, 1);
}

static spk_operand *add_norm(spk_trial *trial, const spk_operand *x) {
    return spk_add_rms_norm(trial, x, x->tensor.columns);
}

/* A rank of a tensor split has only its part of a branch. */
static spk_operand *add_residual(spk_trial *trial, const layer_shape *shape, const spk_operand *x,
                                 const spk_operand *branch) {
    if (shape->setting == ONE_RANK) {
        branch = SPK_NODE(trial, SPK_OP_ALL_REDUCE, branch, shape->width, branch);
    }
    return spk_add_sum(trial, x, branch);
}

static spk_operand *add_gated_unit(spk_trial *trial, const layer_shape *shape,
                                   const spk_operand *normed) {
    const spk_operand *gate = spk_add_matmul(trial, shape->type, normed, shape->hidden, 0);
    const spk_operand *up = spk_add_matmul(trial, shape->type, normed, shape->hidden, 0);
    const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_SILU);
    return spk_add_matmul(trial, shape->wide_type, gated, shape->width, 0);
}

static spk_operand *add_feed_forward(spk_trial *trial, const layer_shape *shape,
                                     const spk_operand *x) {
    return add_residual(trial, shape, x, add_gated_unit(trial, shape, add_norm(trial, x)));
}

/* With `selects`, as in the last layer, only the output rows go on. */
static spk_operand *add_attention_block(spk_trial *trial, const layer_shape *shape,
                                        const spk_operand *x, bool selects) {
    uint32_t head = shape->head_width;
    uint32_t extras = shape->family == QWEN2 ? SPK_WITH_BIAS : 0;
    bool gated = shape->family == QWEN35;
    const spk_operand *normed = add_norm(trial, x);
    const spk_operand *q = spk_add_matmul(trial, shape->type, normed, shape->heads * head, extras);
    const spk_operand *gate =
        gated ? spk_add_matmul(trial, shape->type, normed, shape->heads * head, 0) : NULL;
    const spk_operand *k =
        spk_add_matmul(trial, shape->type, normed, shape->kv_heads * head, extras);
    const spk_operand *v =
        spk_add_matmul(trial, shape->wide_type, normed, shape->kv_heads * head, extras);
    if (shape->family >= QWEN3) {
        q = spk_add_rms_norm(trial, q, head);
        k = spk_add_rms_norm(trial, k, head);
    }
    const spk_operand *frequencies = spk_add_frequencies(trial, head / (gated ? 8 : 2));
    float scale = shape->family == QWEN2 ? 1.1F : 1;
    q = spk_add_rope(trial, q, frequencies, head, scale);
    k = spk_add_rope(trial, k, frequencies, head, scale);
    const spk_operand *mixed = spk_add_attention(trial, q, k, v, shape->cache_type, head);
    if (gate) {
        mixed = spk_add_gate(trial, gate, mixed, SPK_ACTIVATION_SIGMOID);
    }
    if (selects) {
        mixed = spk_add_select_rows(trial, mixed);
        x = spk_add_select_rows(trial, x);
    }
    return add_residual(trial, shape, x,
                        spk_add_matmul(trial, shape->type, mixed, shape->width, 0));
}

static spk_operand *add_delta_block(spk_trial *trial, const layer_shape *shape,
                                    const spk_operand *x) {
    uint32_t head = shape->head_width / 2;
    spk_delta_shape delta = {shape->kv_heads, head, shape->heads, head, 1};
    const spk_operand *normed = add_norm(trial, x);
    const spk_operand *mixed =
        spk_add_matmul(trial, shape->wide_type, normed, spk_delta_channels(delta), 0);
    const spk_operand *z = spk_add_matmul(trial, shape->type, normed, shape->heads * head, 0);
    const spk_operand *alpha = spk_add_matmul(trial, shape->type, normed, shape->heads, 0);
    const spk_operand *beta = spk_add_matmul(trial, shape->type, normed, shape->heads, 0);
    mixed = spk_add_convolution(trial, mixed, 4);
    mixed = spk_add_rms_norm(trial, spk_add_delta_rule(trial, mixed, alpha, beta, delta), head);
    /* A head's first result is near zero when q and k happen to be orthogonal, and a small epsilon
     * would blow its rounding up to full size. */
    spk_trial_parameters(trial)->rms_norm.epsilon = 8 / (float)(head * head);
    mixed = spk_add_gate(trial, z, mixed, SPK_ACTIVATION_SILU);
    return add_residual(trial, shape, x,
                        spk_add_matmul(trial, shape->type, mixed, shape->width, 0));
}

static spk_operand *add_mixture(spk_trial *trial, const layer_shape *shape, const spk_operand *x,
                                uint32_t planes, uint32_t used) {
    const spk_operand *normed = add_norm(trial, x);
    trial->router = spk_add_matmul(trial, SPK_TYPE_F32, normed, planes, 0);
    trial->router_used = used;
    const spk_operand *experts = spk_add_route(trial, trial->router, used, true);
    const spk_operand *gate = spk_add_expert_matmul(trial, shape->type, normed, experts, planes,
                                                    shape->hidden, shape->width, 0);
    const spk_operand *up = spk_add_expert_matmul(trial, shape->type, normed, experts, planes,
                                                  shape->hidden, shape->width, 0);
    const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_SILU);
    const spk_operand *down = spk_add_expert_matmul(trial, shape->wide_type, gated, experts, planes,
                                                    shape->width, shape->hidden, 0);
    const spk_operand *sum =
        SPK_NODE(trial, SPK_OP_EXPERT_SUM, down, shape->width, down, experts + 1);
    if (shape->family == QWEN35) {
        const spk_operand *shared = add_gated_unit(trial, shape, normed);
        const spk_operand *weight = spk_add_matmul(trial, SPK_TYPE_F32, normed, 1, 0);
        sum = spk_add_sum(trial, sum, spk_add_gate(trial, weight, shared, SPK_ACTIVATION_SIGMOID));
    }
    return spk_add_sum(trial, x, sum);
}

void spk_case_feed_forward(spk_trial *trial) {
    uint32_t type = trial->format->type;
    uint32_t scale = trial->variant + 1;
    layer_shape shape = {.type = type,
                         .wide_type = type,
                         .width = 256 * scale,
                         .hidden = 256 * (2 * scale - 1),
                         .setting = trial->variant == 1 ? MANY_TOKENS : FEW_TOKENS};
    spk_tolerance tolerance = begin(trial, &shape, 0);
    spk_trial_describe(trial, "width %u, hidden %u", shape.width, shape.hidden);
    tolerance.share *= 0.75F;
    spk_trial_check(add_feed_forward(trial, &shape, add_stream(trial, shape.width)), tolerance);
}

void spk_case_dense_layer(spk_trial *trial) {
    const layer_shape *shape = &dense_shapes[trial->variant % SPK_COUNT(dense_shapes)];
    spk_tolerance tolerance = begin_layer(trial, shape, 0);
    const spk_operand *x =
        add_attention_block(trial, shape, add_stream(trial, shape->width), false);
    spk_trial_check(add_feed_forward(trial, shape, x), tolerance);
}

/* A whole model of two layers, whose head is its embedding table. One with an MTP block keeps every
 * token's final hidden state, and selects the outputs from those. */
void spk_case_last_layer(spk_trial *trial) {
    const layer_shape *shape = &dense_shapes[trial->variant % SPK_COUNT(dense_shapes)];
    spk_tolerance tolerance = begin_layer(trial, shape, shape->setting == MANY_TOKENS ? 128 : 12);
    tolerance.share *= 1.5F;
    uint32_t words = spk_trial_between(trial, 300, shape->setting == MANY_TOKENS ? 5000 : 700);
    spk_operand *table = spk_trial_matrix(trial, shape->wide_type, words, shape->width, 1);
    table->deviation = 1; /* the stream's size; the last norm scales down, to keep logits near 1 */
    const spk_operand *ids =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, 1, SPK_FEED_INDICES, words);
    const spk_operand *x = SPK_NODE(trial, SPK_OP_EMBED, ids, shape->width, table, ids);
    bool drafts = trial->variant % 3 == 2;
    for (int layer = 0; layer < 2; layer++) {
        x = add_feed_forward(trial, shape,
                             add_attention_block(trial, shape, x, layer == 1 && !drafts));
    }
    float gain = 1 / sqrtf((float)shape->width);
    const spk_operand *weight = spk_trial_constant(trial, shape->width, gain, gain / 4);
    spk_operand *hidden = SPK_NODE(trial, SPK_OP_RMS_NORM, x, shape->width, x, weight);
    x = drafts ? spk_add_select_rows(trial, spk_trial_check(hidden, tolerance)) : hidden;
    const spk_operand *logits =
        spk_trial_check(SPK_NODE(trial, SPK_OP_MATMUL, x, words, table, x), tolerance);
    spk_add_top_k(trial, logits, SPK_MAX_CANDIDATES, true, tolerance.share);
}

void spk_case_hybrid_layer(spk_trial *trial) {
    const layer_shape *shape = &hybrid_shapes[trial->variant % SPK_COUNT(hybrid_shapes)];
    spk_tolerance tolerance = begin_layer(trial, shape, 0);
    const spk_operand *x = add_delta_block(trial, shape, add_stream(trial, shape->width));
    x = add_attention_block(trial, shape, add_feed_forward(trial, shape, x), false);
    spk_trial_check(add_feed_forward(trial, shape, x), tolerance);
}

void spk_case_mixture_layer(spk_trial *trial) {
    static const struct {
        layer_shape layer;
        uint32_t planes;
        uint32_t used;
    } shapes[] = {
        {{SPK_TYPES(Q4_K, Q6_K, F16), 256, 256, 2, 1, 128, QWEN3, FEW_TOKENS}, 8, 2},
        {{SPK_TYPES(Q8_0, Q8_0, F16), 128, 96, 2, 1, 64, QWEN35, FEW_TOKENS}, 32, 4},
        {{SPK_TYPES(F32, F32, F16), 72, 40, 2, 1, 64, QWEN35, FEW_TOKENS}, 5, 3},
        {{SPK_TYPES(IQ3_S, IQ4_XS, F16), 512, 256, 2, 1, 256, QWEN35, MANY_TOKENS}, 8, 2},
        {{SPK_TYPES(NVFP4, MXFP4, F16), 256, 192, 2, 1, 128, QWEN3, MANY_TOKENS}, 64, 4},
        {{SPK_TYPES(Q4_K, Q6_K, F16), 2048, 768, 32, 4, 128, QWEN3, FEW_TOKENS}, 32, 8},
        {{SPK_TYPES(Q4_K, Q5_K, F16), 512, 512, 2, 1, 256, QWEN35, FEW_TOKENS}, 256, 8},
        /* Qwen3.8-Flash-Next's types, with its experts' size and then with their number. */
        {{SPK_TYPES(IQ3_S, Q2_0, F16), 2560, 640, 2, 1, 256, QWEN35, FEW_TOKENS}, 16, 10},
        {{SPK_TYPES(IQ2_S, IQ4_NL, F16), 2560, 640, 2, 1, 256, QWEN35, FEW_TOKENS}, 16, 10},
        {{SPK_TYPES(IQ4_XS, Q2_0, F16), 256, 640, 2, 1, 256, QWEN35, MANY_TOKENS}, 512, 10},
    };
    uint32_t variant = trial->variant % SPK_COUNT(shapes);
    const layer_shape *shape = &shapes[variant].layer;
    /* Among many experts, the rounding of an attention block would put most rows in doubt. */
    bool attends = shapes[variant].planes <= 8;
    spk_tolerance tolerance = begin_layer(trial, shape, 0);
    tolerance.share *= 0.75F;
    trial->router_margin = attends ? 0.1F : 0.01F;
    const spk_operand *x = add_stream(trial, shape->width);
    x = attends ? add_attention_block(trial, shape, x, variant == 2)
                : spk_add_sum(trial, x, add_stream(trial, shape->width));
    x = add_mixture(trial, shape, x, shapes[variant].planes, shapes[variant].used);
    spk_trial_check(add_norm(trial, x), tolerance);
}

/* A mixture and what a model has after it: a norm that is only multiplied, or nothing. */
void spk_case_mixture_end(spk_trial *trial) {
    static const struct {
        layer_shape layer;
        uint32_t used;
    } shapes[] = {
        {{SPK_TYPES(Q8_0, Q8_0, F16), 128, 64, 2, 1, 64, QWEN35, FEW_TOKENS}, 3},
        {{SPK_TYPES(Q5_0, MXFP4, F16), 64, 320, 2, 1, 64, QWEN3, FEW_TOKENS}, 2},
        {{SPK_TYPES(Q4_K, Q6_K, F16), 2048, 512, 2, 1, 64, QWEN35, FEW_TOKENS}, 8},
        {{SPK_TYPES(IQ3_S, Q2_0, F16), 512, 640, 2, 1, 64, QWEN35, MANY_TOKENS}, 10},
        {{SPK_TYPES(NVFP4, BF16, F16), 256, 1088, 2, 1, 64, QWEN35, FEW_TOKENS}, 11},
        {{SPK_TYPES(Q4_K, Q4_K, F16), 2048, 768, 2, 1, 64, QWEN3, MANY_TOKENS}, 8},
    };
    uint32_t variant = trial->variant % SPK_COUNT(shapes);
    const layer_shape *shape = &shapes[variant].layer;
    spk_tolerance tolerance = begin_layer(trial, shape, 0);
    tolerance.share *= 0.75F;
    trial->router_margin = 0.01F;
    const spk_operand *x =
        spk_add_sum(trial, add_stream(trial, shape->width), add_stream(trial, shape->width));
    spk_operand *y = add_mixture(trial, shape, x, shapes[variant].used + 4, shapes[variant].used);
    spk_trial_check(y, tolerance);
    if (variant != 1) {
        spk_trial_check(spk_add_matmul(trial, shape->type, add_norm(trial, y), 96, 0), tolerance);
    }
}

void spk_case_split_layer(spk_trial *trial) {
    layer_shape shape = dense_shapes[(trial->variant + 1) % SPK_COUNT(dense_shapes)];
    shape.setting = ONE_RANK;
    spk_tolerance tolerance = begin_layer(trial, &shape, 0);
    const spk_operand *x = add_stream(trial, shape.width);
    x = add_attention_block(trial, &shape, x, trial->variant % 2 == 1);
    spk_trial_check(add_norm(trial, add_feed_forward(trial, &shape, x)), tolerance);
}

/* Graphs that are not the core's, in which a fusion that takes too much for granted goes wrong. */
void spk_case_plans(spk_trial *trial) {
    const layer_shape *shape = &dense_shapes[1];
    spk_tolerance tolerance = begin(trial, shape, 0);
    spk_operand *input = add_stream(trial, shape->width);
    if (trial->variant == 0) {
        spk_trial_describe(trial, "a second plan that reads the first's result, as a draft does");
        const spk_operand *x = spk_trial_check(add_feed_forward(trial, shape, input), tolerance);
        trial->cut = trial->node_count;
        const spk_operand *left = add_norm(trial, x);
        const spk_operand *right = add_norm(trial, input);
        x = SPK_NODE(trial, SPK_OP_CONCAT, x, 2 * shape->width, left, right);
        x = spk_add_matmul(trial, shape->type, x, shape->width, 0);
        spk_trial_check(add_attention_block(trial, shape, x, false), tolerance);
    } else if (trial->variant == 1) {
        spk_trial_describe(trial, "a result in the buffer of an earlier input");
        spk_operand *y =
            spk_add_matmul(trial, shape->type, add_norm(trial, input), shape->width, 0);
        spk_trial_check(y, tolerance)->aliases = input;
    } else {
        spk_trial_describe(trial, "temporaries with a second reader, and a result with a reader");
        const spk_operand *normed = add_norm(trial, input);
        const spk_operand *gate = spk_add_matmul(trial, shape->type, normed, shape->width, 0);
        spk_operand *up = spk_add_matmul(trial, shape->type, normed, shape->width, 0);
        const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_SILU);
        const spk_operand *down = spk_add_matmul(trial, shape->type, gated, shape->width, 0);
        const spk_operand *sum = spk_add_sum(trial, down, normed);
        if (trial->variant == 3) {
            spk_trial_check(up, tolerance);
        }
        sum = spk_add_sum(trial, spk_add_sum(trial, sum, gate), gated);
        spk_trial_check(spk_add_sum(trial, sum, down), tolerance);
    }
}
