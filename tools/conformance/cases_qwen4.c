/* Cases for what Qwen3.8-Flash-Next adds: hyper-connections, sparse attention, and dilated and
 * linear convolutions. Where a result is a choice, or steep, the inputs lie on a grid, so that it
 * does not depend on the order of a sum. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

static spk_operand *add_tokens(spk_trial *trial, uint32_t columns, spk_feed feed, float deviation) {
    return spk_trial_floats(trial, SPK_EXTENT_TOKENS, columns, feed, deviation);
}

static spk_operand *add_writing(spk_trial *trial, const spk_operand *x, const spk_operand *gates,
                                const spk_operand *streams, uint32_t count) {
    spk_operand *y =
        SPK_NODE(trial, SPK_OP_WRITE_STREAMS, x, count * x->tensor.columns, x, gates, streams);
    spk_trial_parameters(trial)->write_streams.scale = gates ? 2 : 0.75F;
    spk_trial_parameters(trial)->write_streams.gate_scale = 0.25F;
    return y;
}

typedef struct streams_shape {
    uint32_t count;
    uint32_t width;
    uint32_t all;
} streams_shape;

static const spk_tolerance near = {2e-3F, 1, 0};

static streams_shape begin_streams(spk_trial *trial) {
    const uint32_t shapes[][2] = {{4, 64}, {3, 37}, {2, 5}, {4, 2560}, {1, 130}, {16, 96}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant == 3));
    spk_trial_describe(trial, "%u streams of %u", shape[0], shape[1]);
    return (streams_shape){shape[0], shape[1], shape[0] * shape[1]};
}

void spk_case_read_streams(spk_trial *trial) {
    streams_shape shape = begin_streams(trial);
    const spk_operand *streams = add_tokens(trial, shape.all, SPK_FEED_NORMAL, 1);
    spk_operand *normed = spk_trial_check(spk_add_rms_norm(trial, streams, shape.all), near);
    spk_trial_parameters(trial)->rms_norm.run = shape.width;
    const spk_operand *gates = add_tokens(trial, shape.all, SPK_FEED_WIDE, 2);
    spk_trial_check(SPK_NODE(trial, SPK_OP_READ_STREAMS, normed, shape.width, normed, gates), near);
    spk_trial_parameters(trial)->read_streams.scale = 1 / (float)shape.count;
}

void spk_case_write_streams(spk_trial *trial) {
    streams_shape shape = begin_streams(trial);
    const spk_operand *x = add_tokens(trial, shape.width, SPK_FEED_NORMAL, 1);
    const spk_operand *gates = add_tokens(trial, shape.count, SPK_FEED_WIDE, 6);
    const spk_operand *streams = add_tokens(trial, shape.all, SPK_FEED_NORMAL, 1);
    spk_trial_check(add_writing(trial, x, gates, streams, shape.count), near);
    spk_trial_check(add_writing(trial, x, gates, NULL, shape.count), near);
    spk_trial_check(add_writing(trial, x, NULL, NULL, shape.count), near);
}

void spk_case_match_streams(spk_trial *trial) {
    streams_shape shape = begin_streams(trial);
    const spk_operand *a = add_tokens(trial, shape.all, SPK_FEED_GRID, 1);
    const spk_operand *b = add_tokens(trial, shape.all, SPK_FEED_GRID, 1);
    spk_trial_check(SPK_NODE(trial, SPK_OP_MATCH_STREAMS, a, shape.count, a, b), near);
    spk_trial_parameters(trial)->match_streams.scale = 0.3F;
}

/* One sublayer's hyper-connection: gives its input, and the gates for its result. */
static spk_operand *add_reading(spk_trial *trial, uint32_t type, streams_shape shape, uint32_t rank,
                                const spk_operand *streams, const spk_operand **gates) {
    const spk_operand *normed = spk_add_rms_norm(trial, streams, shape.all);
    spk_trial_parameters(trial)->rms_norm.run = shape.width;
    const spk_operand *low = spk_add_matmul(trial, type, normed, rank, 0);
    *gates = spk_add_matmul(trial, type, normed, shape.count, 0);
    /* Larger than a model's, so that the mix depends on it. */
    low = spk_add_scale(trial, low, 2, 0);
    low = spk_add_gate(trial, low, low, SPK_ACTIVATION_SIGMOID);
    const spk_operand *mix = spk_add_matmul(trial, type, low, shape.all, 0);
    spk_operand *input = SPK_NODE(trial, SPK_OP_READ_STREAMS, normed, shape.width, normed, mix);
    spk_trial_parameters(trial)->read_streams.scale = 1;
    return input;
}

/* Two sublayers in the core's order, so that fusions run: a projection, and then experts. */
void spk_case_streams_layer(spk_trial *trial) {
    /* The type, the streams, their width, and the rank. */
    const uint32_t shapes[][4] = {{SPK_TYPE_Q8_0, 4, 128, 64},
                                  {SPK_TYPE_F32, 3, 37, 10},
                                  {SPK_TYPE_Q8_0, 4, 2560, 320},
                                  {SPK_TYPE_F16, 2, 2752, 128}};
    const uint32_t *own = shapes[trial->variant % SPK_COUNT(shapes)];
    uint32_t type = own[0];
    streams_shape shape = {own[1], own[2], own[1] * own[2]};
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant == 2));
    spk_trial_describe(trial, "%u streams of %u, rank %u", shape.count, shape.width, own[3]);
    const spk_operand *gates = NULL;
    const spk_operand *x = add_tokens(trial, shape.width, SPK_FEED_NORMAL, 1);
    const spk_operand *streams = add_writing(trial, x, NULL, NULL, shape.count);
    x = add_reading(trial, type, shape, own[3], streams, &gates);
    x = spk_add_matmul(trial, type, x, shape.width, 0);
    streams = add_writing(trial, x, gates, streams, shape.count);
    x = add_reading(trial, type, shape, own[3], streams, &gates);
    const spk_operand *experts =
        spk_add_route(trial, add_tokens(trial, 12, SPK_FEED_GRID, 1), 10, true);
    const spk_operand *each =
        spk_add_expert_matmul(trial, type, x, experts, 12, shape.width, shape.width, 0);
    const spk_operand *sum =
        SPK_NODE(trial, SPK_OP_EXPERT_SUM, each, shape.width, each, experts + 1);
    const spk_operand *weight = spk_add_matmul(trial, SPK_TYPE_F32, x, 1, 0);
    sum = spk_add_sum(trial, sum, spk_add_gate(trial, weight, x, SPK_ACTIVATION_SIGMOID));
    streams = add_writing(trial, sum, gates, streams, shape.count);
    spk_trial_check(add_reading(trial, type, shape, own[3], streams, &gates),
                    spk_layer_tolerance(type));
}

void spk_case_general_convolution(spk_trial *trial) {
    /* Channels, taps, the gap, and whether it is linear. */
    const uint32_t shapes[][4] = {{300, 4, 2, 0}, {37, 4, 0, 1},    {5, 2, 6, 1},
                                  {128, 4, 0, 1}, {10240, 4, 2, 0}, {130, 64, 0, 1}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, trial->variant == 4);
    traffic.stale_nan = trial->variant == 1;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%u channels, kernel of %u, gap %u%s", shape[0], shape[1], shape[2],
                       shape[3] ? ", linear" : "");
    const spk_operand *x = add_tokens(trial, shape[0], SPK_FEED_NORMAL, 1);
    spk_trial_check(spk_add_convolution(trial, x, shape[1]), (spk_tolerance){1e-3F, 1, 1});
    const spk_tensor *state = trial->nodes[0].inputs[4];
    trial->operands[state->index].tensor.rows *= shape[2] + 1;
    spk_trial_parameters(trial)->convolution.gap = shape[2];
    spk_trial_parameters(trial)->convolution.linear = shape[3];
}

typedef struct sparse_shape {
    uint32_t block;
    uint32_t blocks;
    uint32_t depth;
    uint32_t index_heads;
    uint32_t index_width;
    bool weighted;
    uint32_t kv_heads;
    uint32_t group;
    uint32_t width;
} sparse_shape;

static const sparse_shape *begin_sparse(spk_trial *trial) {
    static const sparse_shape shapes[] = {
        {4, 8, 0, 4, 32, false, 2, 3, 64},       {2, 150, 1216, 5, 19, true, 1, 2, 40},
        {64, 2, 640, 1, 8, false, 1, 1, 32},     {4, 512, 16320, 4, 128, false, 2, 12, 256},
        {1, 100, 4032, 16, 64, true, 1, 8, 128}, {16, 40, 131008, 4, 128, false, 1, 4, 128}};
    const sparse_shape *shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_busy_traffic(trial, false);
    traffic.tokens = trial->variant == 0 || trial->variant >= 3 ? 150 : 70;
    traffic.depth = shape->depth;
    traffic.stale_nan = shape->depth == 0;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "%u blocks of %u", shape->blocks, shape->block);
    return shape;
}

static spk_operand *add_selection(spk_trial *trial, const sparse_shape *shape) {
    spk_trial_describe(trial, ", picked by %u heads of %u", shape->index_heads, shape->index_width);
    const spk_operand *q =
        add_tokens(trial, shape->index_heads * shape->index_width, SPK_FEED_GRID, 1);
    const spk_operand *k = add_tokens(trial, shape->index_width, SPK_FEED_GRID, 1);
    const spk_operand *weights =
        shape->weighted ? add_tokens(trial, shape->index_heads, SPK_FEED_GRID, 1) : NULL;
    const spk_operand *positions = spk_trial_shared(trial, SPK_FEED_POSITIONS);
    const spk_operand *table_rows = spk_trial_shared(trial, SPK_FEED_TABLE_ROWS);
    const spk_operand *table = spk_trial_shared(trial, SPK_FEED_PAGE_TABLE);
    spk_operand *keys = spk_trial_state(trial, SPK_PAGE_TOKENS / shape->block, shape->index_width);
    keys->tensor.planes = trial->traffic.lanes * trial->traffic.own_pages;
    spk_operand *blocks = SPK_NODE(trial, SPK_OP_SELECT_BLOCKS, q, shape->blocks, q, k, weights,
                                   positions, table_rows, table, keys);
    blocks->tensor.type = SPK_TYPE_I32;
    return blocks;
}

void spk_case_select_blocks(spk_trial *trial) {
    spk_trial_check(add_selection(trial, begin_sparse(trial)), (spk_tolerance){0});
}

/* In odd variants the blocks are in any order, and many lie past a token's last. */
void spk_case_sparse_attention(spk_trial *trial) {
    const sparse_shape *shape = begin_sparse(trial);
    const spk_operand *blocks =
        trial->variant % 2 ? spk_trial_integers(trial, SPK_EXTENT_TOKENS, shape->blocks,
                                                SPK_FEED_DISTINCT, shape->depth / shape->block)
                           : add_selection(trial, shape);
    uint32_t columns = shape->kv_heads * shape->width;
    spk_trial_describe(trial, ", %u heads on %u KV heads of %u", shape->kv_heads * shape->group,
                       shape->kv_heads, shape->width);
    const spk_operand *q = add_tokens(trial, shape->group * columns, SPK_FEED_NORMAL, 1.7F);
    const spk_operand *k = add_tokens(trial, columns, SPK_FEED_NORMAL, 1);
    const spk_operand *v = add_tokens(trial, columns, SPK_FEED_NORMAL, 1);
    uint32_t type = trial->format->type;
    spk_trial_check(spk_add_attention(trial, q, k, v, type, shape->width),
                    (spk_tolerance){type == SPK_TYPE_I8 ? 0.2F : 0.03F, 0, shape->width});
    trial->nodes[trial->node_count - 1].inputs[8] = &blocks->tensor;
    spk_trial_parameters(trial)->attention.block = shape->block;
}
