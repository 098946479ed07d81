/* Layers of Gemma 4, node for node as the core builds them: a norm on either side of each branch,
 * two kinds of attention, and activations beyond the 65,504 that F16 can hold. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

#include <math.h>

/* The stream's outliers are about 90,000. So is one in a few hundred of a down projection's
 * inputs, which are products of two values of the second size. */
#define LARGE_STREAM 16000.0F
#define LARGE_INPUT 160.0F
#define LAYER_INPUT_WIDTH 64

enum {
    SLIDING = 1, /* or else it attends to all, and most of its rope frequencies are 0 */
    KEYS_AS_VALUES = 2,
    EXPERTS = 4,
    LAYER_INPUTS = 8,
    LARGE = 16,
    MANY_TOKENS = 32,
};

typedef struct layer_shape {
    uint32_t type;
    uint32_t down_type;
    uint32_t cache_type;
    uint32_t width;
    uint32_t hidden;
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_width;
    uint32_t traits;
} layer_shape;

static spk_tolerance begin(spk_trial *trial, const layer_shape *shape) {
    bool many = shape->traits & MANY_TOKENS;
    spk_traffic_shape traffic = spk_plain_traffic(trial, many);
    traffic.sequences = many ? 8 : 3;
    traffic.window = shape->traits & SLIDING ? (many ? 128 : 20) : 0;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%s and %s, width %u, hidden %u%s%s",
                       spk_format_of(shape->type)->name, spk_format_of(shape->down_type)->name,
                       shape->width, shape->hidden, shape->traits & EXPERTS ? ", experts" : "",
                       shape->traits & LARGE ? ", large activations" : "");
    if (shape->heads) {
        spk_trial_describe(trial, ", %u heads on %u of %u, window %u, %s cache", shape->heads,
                           shape->kv_heads, shape->head_width, traffic.window,
                           spk_format_of(shape->cache_type)->name);
    }
    return spk_layer_tolerance(shape->type);
}

static const spk_operand *add_stream(spk_trial *trial, const layer_shape *shape) {
    bool large = shape->traits & LARGE;
    return spk_trial_floats(trial, SPK_EXTENT_TOKENS, shape->width,
                            large ? SPK_FEED_OUTLIERS : SPK_FEED_NORMAL, large ? LARGE_STREAM : 1);
}

static spk_operand *add_branch(spk_trial *trial, const layer_shape *shape, const spk_operand *x,
                               const spk_operand *branch) {
    /* About the share of the stream that a branch has in the other layers' cases. */
    float size = (shape->traits & LARGE ? LARGE_STREAM : 1) / 2;
    return spk_add_sum(trial, x, spk_add_sized_norm(trial, branch, shape->width, size));
}

/* With an `owner`, the layer has no keys or values of its own. Returns its attention in `node`. */
static spk_operand *add_attention(spk_trial *trial, const layer_shape *shape, const spk_operand *x,
                                  const spk_node *owner, const spk_node **node) {
    uint32_t head = shape->head_width;
    uint32_t kv_columns = shape->kv_heads * head;
    const spk_operand *normed = spk_add_rms_norm(trial, x, shape->width);
    const spk_operand *q = spk_add_matmul(trial, shape->type, normed, shape->heads * head, 0);
    const spk_operand *k = owner ? NULL : spk_add_matmul(trial, shape->type, normed, kv_columns, 0);
    const spk_operand *v = owner || shape->traits & KEYS_AS_VALUES
                               ? k
                               : spk_add_matmul(trial, shape->down_type, normed, kv_columns, 0);
    q = spk_add_rms_norm(trial, q, head);
    if (!owner) {
        /* The attention's scale is 1, so it is this weight that keeps the scores small. */
        k = spk_add_sized_norm(trial, k, head, 1.2F / sqrtf((float)head));
        const spk_operand *ones = spk_trial_constant(trial, head, 1, 0);
        v = SPK_NODE(trial, SPK_OP_RMS_NORM, v, kv_columns, v, ones);
        spk_trial_parameters(trial)->rms_norm.epsilon = 1e-6F;
    }
    spk_operand *frequencies = spk_add_frequencies(trial, head / 2);
    frequencies->bound = shape->traits & SLIDING ? 0 : head / 8;
    q = spk_add_rope(trial, q, frequencies, head, 1);
    const spk_operand *mixed = NULL;
    if (owner) {
        mixed = spk_add_shared_attention(trial, q, owner);
    } else {
        k = spk_add_rope(trial, k, frequencies, head, 1);
        mixed = spk_add_attention(trial, q, k, v, shape->cache_type, head);
    }
    spk_trial_parameters(trial)->attention.scale = 1;
    if (shape->traits & SLIDING) {
        spk_set_window(trial);
    }
    *node = &trial->nodes[trial->node_count - 1];
    return add_branch(trial, shape, x, spk_add_matmul(trial, shape->type, mixed, shape->width, 0));
}

static const spk_operand *add_input_norm(spk_trial *trial, const layer_shape *shape,
                                         const spk_operand *x) {
    return spk_add_sized_norm(trial, x, shape->width, shape->traits & LARGE ? LARGE_INPUT : 1);
}

static const spk_operand *add_experts(spk_trial *trial, const layer_shape *shape,
                                      const spk_operand *x) {
    uint32_t planes = shape->traits & MANY_TOKENS ? 16 : 6;
    /* The model's experts are 704 wide, which is whole blocks of 32 but not of 128. */
    uint32_t hidden = spk_format_of(shape->down_type)->block_elements > 64 ? 256
                      : shape->width > 1024                                ? 704
                                                                           : 192;
    trial->router =
        spk_add_matmul(trial, SPK_TYPE_F32, spk_add_rms_norm(trial, x, shape->width), planes, 0);
    trial->router_used = planes / 2;
    trial->router_margin = shape->heads ? 0.1F : 0.01F;
    const spk_operand *experts = spk_add_route(trial, trial->router, trial->router_used, true);
    const spk_operand *normed = add_input_norm(trial, shape, x);
    const spk_operand *gate =
        spk_add_expert_matmul(trial, shape->type, normed, experts, planes, hidden, shape->width, 0);
    const spk_operand *up =
        spk_add_expert_matmul(trial, shape->type, normed, experts, planes, hidden, shape->width, 0);
    const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_GELU);
    const spk_operand *down = spk_add_expert_matmul(trial, shape->down_type, gated, experts, planes,
                                                    shape->width, hidden, SPK_WITH_SCALE);
    return SPK_NODE(trial, SPK_OP_EXPERT_SUM, down, shape->width, down, experts + 1);
}

static spk_operand *add_feed_forward(spk_trial *trial, const layer_shape *shape,
                                     const spk_operand *x) {
    const spk_operand *normed = add_input_norm(trial, shape, x);
    const spk_operand *gate = spk_add_matmul(trial, shape->type, normed, shape->hidden, 0);
    const spk_operand *up = spk_add_matmul(trial, shape->type, normed, shape->hidden, 0);
    const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_GELU);
    const spk_operand *branch = spk_add_matmul(trial, shape->down_type, gated, shape->width, 0);
    if (shape->traits & EXPERTS) {
        const spk_operand *dense = spk_add_rms_norm(trial, branch, shape->width);
        branch = spk_add_sum(trial, dense,
                             spk_add_rms_norm(trial, add_experts(trial, shape, x), shape->width));
    }
    return add_branch(trial, shape, x, branch);
}

/* The small models give each layer its own columns of one more embedding. */
static spk_operand *add_layer_input(spk_trial *trial, const layer_shape *shape,
                                    const spk_operand *x) {
    const spk_operand *all = spk_trial_tokens(trial, 3 * LAYER_INPUT_WIDTH, 1);
    const spk_operand *gate = spk_add_matmul(trial, shape->type, x, LAYER_INPUT_WIDTH, 0);
    const spk_operand *own =
        spk_add_select_columns(trial, all, LAYER_INPUT_WIDTH, LAYER_INPUT_WIDTH);
    const spk_operand *gated = spk_add_gate(trial, gate, own, SPK_ACTIVATION_GELU);
    uint32_t type = spk_format_of(shape->type)->block_elements > 64 ? SPK_TYPE_Q8_0 : shape->type;
    return add_branch(trial, shape, x, spk_add_matmul(trial, type, gated, shape->width, 0));
}

static spk_operand *add_layer(spk_trial *trial, const layer_shape *shape, const spk_operand *x,
                              const spk_node *owner, const spk_node **attention) {
    x = add_feed_forward(trial, shape, add_attention(trial, shape, x, owner, attention));
    x = shape->traits & LAYER_INPUTS ? add_layer_input(trial, shape, x) : x;
    return spk_add_scale(trial, x, 0.8F, 0);
}

void spk_case_gemma4_layer(spk_trial *trial) {
    static const layer_shape shapes[] = {
        {SPK_TYPES(Q4_K, Q8_0, F16), 256, 192, 2, 1, 256, SLIDING | EXPERTS | LARGE},
        {SPK_TYPES(F32, F32, F16), 72, 100, 2, 1, 512, KEYS_AS_VALUES | LAYER_INPUTS},
        {SPK_TYPES(BF16, BF16, F16), 256, 512, 8, 1, 512, KEYS_AS_VALUES | LARGE | MANY_TOKENS},
        {SPK_TYPES(Q4_K, Q6_K, I8), 512, 512, 4, 2, 256, SLIDING | EXPERTS | MANY_TOKENS},
        {SPK_TYPES(Q8_0, Q8_0, I8), 192, 352, 8, 1, 256, SLIDING | LAYER_INPUTS | LARGE},
        {SPK_TYPES(Q4_K, Q8_0, F16), 2816, 2112, 16, 2, 512, KEYS_AS_VALUES | EXPERTS | LARGE},
        {SPK_TYPES(Q4_K, Q5_0, F16), 2816, 2112, 16, 8, 256, SLIDING | EXPERTS},
    };
    const layer_shape *shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    spk_tolerance tolerance = begin(trial, shape);
    const spk_node *attention = NULL;
    spk_operand *y = add_layer(trial, shape, add_stream(trial, shape), NULL, &attention);
    spk_trial_check(y, tolerance);
}

void spk_case_large_feed_forward(spk_trial *trial) {
    uint32_t type = trial->format->type;
    const uint32_t traits[] = {0, EXPERTS | MANY_TOKENS, MANY_TOKENS, EXPERTS};
    const layer_shape shape = {type, type, .width = 256, .hidden = 256,
                               .traits = LARGE | traits[trial->variant % SPK_COUNT(traits)]};
    spk_tolerance tolerance = begin(trial, &shape);
    tolerance.share *= 0.75F;
    spk_trial_check(add_feed_forward(trial, &shape, add_stream(trial, &shape)), tolerance);
}

/* A whole model: a sliding layer, a full one, and one that reads the first one's cache. */
void spk_case_gemma4_model(spk_trial *trial) {
    static const layer_shape shapes[] = {
        {SPK_TYPES(F16, F16, F16), 64, 96, 2, 1, 64, SLIDING},
        {SPK_TYPES(Q8_0, Q8_0, F16), 256, 256, 4, 1, 256, SLIDING | MANY_TOKENS},
    };
    const layer_shape *sliding = &shapes[trial->variant % SPK_COUNT(shapes)];
    layer_shape full = *sliding;
    full.head_width *= 2;
    full.traits ^= SLIDING;
    spk_tolerance tolerance = begin(trial, sliding);
    tolerance.share *= 1.5F;
    uint32_t width = sliding->width;
    uint32_t words = spk_trial_between(trial, 300, 700);
    const spk_operand *table = spk_trial_matrix(trial, sliding->down_type, words, width, 1);
    const spk_operand *ids =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, 1, SPK_FEED_INDICES, words);
    const spk_operand *x = SPK_NODE(trial, SPK_OP_EMBED, ids, width, table, ids);
    x = spk_add_scale(trial, x, 2 * sqrtf((float)width), 0);
    const spk_node *attentions[3];
    x = add_layer(trial, sliding, x, NULL, &attentions[0]);
    x = add_layer(trial, &full, x, NULL, &attentions[1]);
    x = add_layer(trial, sliding, x, attentions[0], &attentions[2]);
    x = spk_add_rms_norm(trial, spk_add_select_rows(trial, x), width);
    x = SPK_NODE(trial, SPK_OP_MATMUL, x, words, table, x);
    const spk_operand *logits = spk_trial_check(spk_add_scale(trial, x, 1, 3), tolerance);
    spk_add_top_k(trial, logits, SPK_MAX_CANDIDATES, true, tolerance.share);
}
