/* Cases for attention to a window and to compressed blocks, and for routing by a table. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

#include <math.h>

static const spk_tolerance near = {2e-3F, 1, 0};

static spk_operand *add_pages(spk_trial *trial, uint32_t type, uint32_t rows, uint32_t columns) {
    spk_operand *cache = spk_trial_cache(trial, type, rows, columns);
    cache->tensor.role = SPK_ROLE_STATE;
    return cache;
}

/* A deep sequence repeats the first prompt's pages, which then must be whole blocks. */
static void begin(spk_trial *trial, uint32_t window, uint32_t tokens, uint32_t depth) {
    spk_traffic_shape traffic = spk_plain_traffic(trial, false);
    traffic.tokens = tokens;
    traffic.chunks = 1;
    traffic.window = window;
    traffic.depth = depth;
    traffic.taken_nan = true;
    spk_trial_traffic(trial, traffic);
}

void spk_case_tail_rope(spk_trial *trial) {
    /* Heads, their width, and the pairs that turn. */
    const uint32_t shapes[][3] = {{3, 22, 4}, {9, 128, 32}, {1, 16, 8}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_plain_traffic(trial, false));
    spk_trial_describe(trial, "%u heads of %u, %u pairs", shape[0], shape[1], shape[2]);
    const spk_operand *x = spk_trial_tokens(trial, shape[0] * shape[1], 1);
    const spk_operand *positions = spk_trial_shared(trial, SPK_FEED_POSITIONS);
    const spk_operand *frequencies = spk_add_frequencies(trial, shape[2]);
    spk_trial_check(
        SPK_NODE(trial, SPK_OP_TAIL_ROPE, x, x->tensor.columns, x, positions, frequencies), near);
    spk_trial_parameters(trial)->tail_rope.head_width = shape[1];
}

void spk_case_compress(spk_trial *trial) {
    static const struct {
        uint32_t block, runs, width, tokens, depth;
    } shapes[] = {{4, 2, 22, 70, 0},
                  {128, 1, 40, 140, 0},
                  {4, 2, 512, 128, 4096},
                  {128, 1, 512, 256, 1024},
                  {64, 2, 128, 200, 0}};
    __typeof__(&shapes[0]) shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    uint32_t columns = shape->runs * shape->width;
    begin(trial, shape->runs * shape->block, shape->tokens, shape->depth);
    spk_trial_describe(trial, "%u blocks of %u into %u", shape->runs, shape->block, shape->width);
    const spk_operand *values = spk_trial_tokens(trial, columns, 1);
    const spk_operand *gates =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, columns, SPK_FEED_WIDE, 2);
    spk_operand *biases = spk_trial_constant(trial, columns, 0, 1);
    biases->tensor.rows = shape->block;
    const spk_operand *positions = spk_trial_shared(trial, SPK_FEED_POSITIONS);
    const spk_operand *table_rows = spk_trial_shared(trial, SPK_FEED_TABLE_ROWS);
    const spk_operand *table = spk_trial_shared(trial, SPK_FEED_WINDOW_TABLE);
    const spk_operand *kept = add_pages(trial, SPK_TYPE_F32, SPK_PAGE_TOKENS, 2 * columns);
    const spk_operand *weight = spk_trial_constant(trial, shape->width, 1, 0.3F);
    const spk_operand *frequencies = spk_add_frequencies(trial, shape->width / 8);
    spk_trial_check(SPK_NODE(trial, SPK_OP_COMPRESS, values, shape->width, values, gates, biases,
                             positions, table_rows, table, kept, weight, frequencies),
                    near);
    spk_trial_parameters(trial)->compress.epsilon = 0.1F;
}

/* Listed blocks are in any order, and many lie past a token's last. */
void spk_case_compressed_attention(spk_trial *trial) {
    static const struct {
        uint32_t heads, width, window, block, listed, tokens, depth;
    } shapes[] = {{3, 40, 9, 4, 5, 64, 0},
                  {2, 16, 70, 128, 0, 128, 512},
                  {2, 8, 5, 0, 0, 30, 0},
                  {20, 512, 128, 4, 512, 128, 4096},
                  {64, 512, 128, 128, 0, 128, 262016},
                  {40, 264, 20, 2, 0, 70, 0},
                  {2, 8, 5, 2, 0, 64, 8192}};
    __typeof__(&shapes[0]) shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    uint32_t width = shape->width;
    begin(trial, shape->window, shape->tokens, shape->depth);
    spk_trial_describe(trial, "%u heads of %u, window %u, blocks of %u, %u listed", shape->heads,
                       width, shape->window, shape->block, shape->listed);
    const spk_operand *in[SPK_MAX_INPUTS] = {spk_trial_tokens(trial, shape->heads * width, 3)};
    in[1] = spk_trial_tokens(trial, width, 1);
    in[2] = spk_add_frequencies(trial, width / 8);
    in[3] = spk_trial_shared(trial, SPK_FEED_POSITIONS);
    in[4] = spk_trial_shared(trial, SPK_FEED_TABLE_ROWS);
    in[5] = spk_trial_shared(trial, SPK_FEED_WINDOW_TABLE);
    in[6] = add_pages(trial, SPK_TYPE_F16, SPK_PAGE_TOKENS, width);
    in[7] = spk_trial_constant(trial, shape->heads, 2, 1);
    if (shape->block) {
        in[8] = spk_trial_tokens(trial, width, 1);
        in[9] = spk_trial_shared(trial, SPK_FEED_PAGE_TABLE);
        in[10] = add_pages(trial, SPK_TYPE_F16, SPK_MAX(SPK_PAGE_TOKENS / shape->block, 1), width);
    }
    if (shape->block && shape->listed) {
        in[11] = spk_trial_integers(trial, SPK_EXTENT_TOKENS, shape->listed, SPK_FEED_DISTINCT,
                                    (shape->depth + shape->tokens) / shape->block);
    }
    spk_trial_check(
        spk_trial_node(trial, SPK_OP_COMPRESSED_ATTENTION, in[0], shape->heads * width, in),
        (spk_tolerance){0.03F, 0, width});
    spk_parameters *parameters = spk_trial_parameters(trial);
    parameters->compressed_attention.scale = 2.4F / sqrtf((float)width);
    parameters->compressed_attention.window = shape->window;
    parameters->compressed_attention.epsilon = 3;
    parameters->compressed_attention.block = shape->block;
}

/* The table has repeats and entries out of range, and some ids lie past it. */
void spk_case_hash_route(spk_trial *trial) {
    const uint32_t shapes[][2] = {{8, 3}, {256, 6}, {40, 32}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_plain_traffic(trial, false));
    spk_trial_describe(trial, "%u of %u", shape[1], shape[0]);
    const spk_operand *logits = spk_trial_tokens(trial, shape[0], 2);
    const spk_operand *ids = spk_trial_integers(trial, SPK_EXTENT_TOKENS, 1, SPK_FEED_INDICES, 55);
    spk_operand *table =
        spk_trial_constant(trial, shape[1], (float)shape[0] / 2, (float)shape[0] / 3);
    table->tensor.rows = 50;
    spk_operand *experts = SPK_NODE(trial, SPK_OP_HASH_ROUTE, logits, shape[1], logits, ids, table);
    experts->tensor.type = SPK_TYPE_I32;
    spk_trial_parameters(trial)->hash_route.scale = 1.5F;
    spk_trial_check(spk_trial_output(trial, shape[1]), (spk_tolerance){1e-4F, 0, 0});
    spk_trial_check(experts, (spk_tolerance){0});
}
