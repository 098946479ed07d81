/* Cases for attention, in each type of cache. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

typedef struct attention_shape {
    uint32_t kv_heads;
    uint32_t group;
    uint32_t width;
} attention_shape;

/* Scores of deviation 2 favour a few positions, so that each of them shows in some result. */
static const spk_operand *add_queries(spk_trial *trial, attention_shape shape) {
    return spk_trial_tokens(trial, shape.kv_heads * shape.group * shape.width, 1.7F);
}

/* How an I8 cache is scaled is the plugin's choice, so its rounding is not the reference's. */
static void check_heads(spk_trial *trial, spk_operand *y, attention_shape shape) {
    bool rounds = trial->format->type == SPK_TYPE_I8;
    spk_trial_check(y, (spk_tolerance){rounds ? 0.2F : 0.03F, 0, shape.width});
}

/* It has the traffic's window, if there is one. */
static void add_attention(spk_trial *trial, attention_shape shape) {
    uint32_t columns = shape.kv_heads * shape.width;
    spk_trial_describe(trial, "%u heads on %u KV heads of %u", shape.kv_heads * shape.group,
                       shape.kv_heads, shape.width);
    const spk_operand *q = add_queries(trial, shape);
    const spk_operand *k = spk_trial_tokens(trial, columns, 1);
    const spk_operand *v = spk_trial_tokens(trial, columns, 1);
    check_heads(trial, spk_add_attention(trial, q, k, v, trial->format->type, shape.width), shape);
    if (trial->traffic.shape.window) {
        spk_set_window(trial);
        spk_trial_describe(trial, ", window %u", trial->traffic.shape.window);
    }
}

void spk_case_attention(spk_trial *trial) {
    const attention_shape shapes[] = {{3, 3, 64},  {2, 2, 128}, {1, 6, 256},  {2, 1, 32},
                                      {1, 5, 80},  {3, 2, 18},  {1, 16, 128}, {2, 7, 64},
                                      {8, 4, 128}, {2, 8, 256}, {4, 1, 96},   {1, 20, 128}};
    spk_trial_traffic(trial, spk_busy_traffic(trial, trial->variant >= 7 && trial->variant <= 9));
    add_attention(trial, shapes[trial->variant % SPK_COUNT(shapes)]);
}

void spk_case_long_attention(spk_trial *trial) {
    const attention_shape shapes[] = {{1, 2, 128}, {2, 3, 64}, {2, 4, 128}, {1, 2, 256}};
    const uint32_t depths[] = {4032, 16320, 33000, 262000};
    uint32_t variant = trial->variant % SPK_COUNT(shapes);
    spk_trial_traffic(trial, (spk_traffic_shape){.tokens = variant == 0 ? 128 : 512,
                                                 .generation_tokens = variant == 3 ? 5 : 12,
                                                 .sequences = variant == 3 ? 2 : 4,
                                                 .chunks = variant == 1 ? 4 : 2,
                                                 .generation_steps = 6,
                                                 .depth = depths[variant]});
    add_attention(trial, shapes[variant]);
}

/* Long runs of drafts, deep enough for a GPU to share its reading of the cache among them. */
void spk_case_drafts_attention(spk_trial *trial) {
    const attention_shape shapes[] = {{1, 6, 256}, {2, 4, 128}, {1, 16, 128}};
    spk_trial_traffic(trial, (spk_traffic_shape){.tokens = SPK_PAGE_TOKENS,
                                                 .generation_tokens = 17,
                                                 .sequences = 2,
                                                 .chunks = 1,
                                                 .generation_steps = 3,
                                                 .depth = trial->variant == 1 ? 33000 : 2112});
    add_attention(trial, shapes[trial->variant % SPK_COUNT(shapes)]);
}

void spk_case_stale_attention(spk_trial *trial) {
    spk_traffic_shape traffic = spk_busy_traffic(trial, false);
    traffic.stale_nan = true;
    traffic.sequences = 2;
    spk_trial_traffic(trial, traffic);
    add_attention(trial, (attention_shape){1, 2, 64U << trial->variant % 3});
}

void spk_case_wide_attention(spk_trial *trial) {
    const attention_shape shapes[] = {{1, 8, 512}, {2, 8, 64},  {1, 16, 512}, {1, 16, 256},
                                      {2, 8, 512}, {2, 4, 512}, {8, 8, 64}};
    spk_traffic_shape traffic = trial->variant < 2 ? spk_plain_traffic(trial, false)
                                                   : spk_busy_traffic(trial, trial->variant >= 4);
    traffic.depth = trial->variant == 4 ? 9000 : 0;
    spk_trial_traffic(trial, traffic);
    add_attention(trial, shapes[trial->variant % SPK_COUNT(shapes)]);
}

typedef struct window_shape {
    attention_shape heads;
    uint32_t window;
    uint32_t tokens;
    uint32_t chunks;
    uint32_t depth;
} window_shape;

static void add_windowed(spk_trial *trial, const window_shape *shape) {
    spk_traffic_shape traffic = spk_busy_traffic(trial, shape->tokens > 200);
    traffic.tokens = shape->tokens;
    traffic.chunks = shape->chunks;
    traffic.depth = shape->depth;
    traffic.window = shape->window;
    traffic.taken_nan = true;
    traffic.stale_nan = shape->depth == 0 && shape->tokens <= 200;
    spk_trial_traffic(trial, traffic);
    add_attention(trial, shape->heads);
}

void spk_case_window_attention(spk_trial *trial) {
    static const window_shape shapes[] = {
        {{2, 2, 64}, 9, 50, 3, 0},           {{1, 8, 64}, 128, 70, 2, 640},
        {{1, 2, 128}, 100, 200, 1, 64},      {{1, 2, 64}, 1024, 64, 2, 131008},
        {{2, 3, 32}, 1, 40, 3, 0},           {{1, 4, 128}, 64, 64, 3, 256},
        {{1, 5, 80}, 65, 129, 2, 0},         {{8, 8, 64}, 128, 512, 2, 33000},
        {{2, 2, 256}, 1024, 512, 4, 262000}, {{1, 8, 256}, 512, 300, 3, 4032},
        {{1, 8, 512}, 333, 256, 2, 1024},    {{2, 4, 128}, 4096, 512, 2, 16320},
        {{1, 2, 64}, UINT32_MAX, 70, 2, 0}};
    add_windowed(trial, &shapes[trial->variant % SPK_COUNT(shapes)]);
}

void spk_case_sink_attention(spk_trial *trial) {
    /* A long context is split among threads or blocks, of which only one may count the sink. */
    static const window_shape shapes[] = {
        {{1, 8, 64}, 128, 64, 1, 4032}, {{2, 3, 32}, 0, 64, 1, 1216}, {{8, 8, 64}, 128, 300, 2, 0},
        {{2, 8, 64}, 0, 512, 2, 33000}, {{1, 5, 128}, 30, 45, 2, 0},  {{1, 16, 512}, 0, 70, 2, 0}};
    add_windowed(trial, &shapes[trial->variant % SPK_COUNT(shapes)]);
    spk_set_sinks(trial);
    spk_trial_describe(trial, ", sinks");
}

/* As DFlash has it: one node only stores, and the next lets each token see its whole block. */
void spk_case_block_attention(spk_trial *trial) {
    static const window_shape shapes[] = {
        {{2, 2, 64}, 0, 64, 1, 192}, {{1, 4, 128}, 0, 64, 2, 256}, {{8, 4, 128}, 0, 128, 1, 4032}};
    const window_shape *shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    add_windowed(trial, shape);
    spk_trial_parameters(trial)->attention.window = 1;
    trial->has_blocks = true;
    const spk_operand *q = add_queries(trial, shape->heads);
    const spk_operand *last = spk_trial_shared(trial, SPK_FEED_LAST_POSITIONS);
    check_heads(trial, spk_add_shared_attention(trial, q, &trial->nodes[0]), shape->heads);
    trial->nodes[1].inputs[3] = &last->tensor;
    spk_trial_parameters(trial)->attention.window = trial->variant % 2 * 40;
    spk_trial_describe(trial, ", in blocks");
}

/* As Gemma 4 has it for the tokens of a picture. */
void spk_case_ahead_attention(spk_trial *trial) {
    static const window_shape shapes[] = {
        {{1, 2, 64}, 20, 100, 1, 0}, {{1, 2, 32}, 3, 50, 2, 0}, {{2, 2, 256}, 1024, 512, 3, 0}};
    add_windowed(trial, &shapes[trial->variant % SPK_COUNT(shapes)]);
    trial->nodes[0].inputs[9] = &spk_trial_shared(trial, SPK_FEED_AHEADS)->tensor;
    spk_trial_describe(trial, ", looking ahead");
}

void spk_case_shared_attention(spk_trial *trial) {
    static const window_shape shapes[] = {{{2, 2, 64}, 0, 64, 1, 192},
                                          {{1, 2, 128}, 40, 64, 2, 256},
                                          {{1, 8, 256}, 512, 300, 2, 4032},
                                          {{1, 8, 512}, 0, 256, 1, 4032}};
    const window_shape *shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    add_windowed(trial, shape);
    trial->cut = trial->variant % 2 ? trial->node_count : 0;
    spk_trial_describe(trial, ", read again in %s plan", trial->cut ? "another" : "the same");
    const spk_operand *q = add_queries(trial, shape->heads);
    check_heads(trial, spk_add_shared_attention(trial, q, &trial->nodes[0]), shape->heads);
}
