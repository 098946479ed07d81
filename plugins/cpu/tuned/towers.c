/* Vector versions of a tower's ops. FULL_ATTENTION lays its keys and values out as pages of an F16
 * cache, a head's side by side, and then takes a block of one head's queries through its span's.
 */
#include "cpu-generic/reference.h"
#include "cpu/tuned/cache.h"

#include <float.h>

enum {
    TASK_QUERIES = 96,
    ROWS_AHEAD = 4,
};

static spk_page_layout layout_of(const spk_node *node) {
    return spk_page_layout_of(&(spk_tensor){.role = SPK_ROLE_KV_CACHE,
                                            .type = SPK_TYPE_F16,
                                            .columns = node->parameters.full_attention.head_width});
}

/* What comes first in a thread's space. */
static size_t turned_floats(const spk_page_layout *layout) {
    return spk_round_up(TASK_QUERIES * layout->width, SPK_CPU_ALIGNMENT);
}

/* Each span is cut into tiles from its own start. They are numbered through the submit, and after
 * a span one number may go unused. */
typedef struct tile {
    size_t first; /* of its rows */
    size_t count;
    size_t span_rows;
    size_t first_page; /* of its span */
} tile;

static uint32_t count_tiles(size_t rows, size_t spans, size_t size) {
    return (uint32_t)(spk_divide_up(rows, size) + spans - 1);
}

static uint32_t live_tiles(const spk_call *call, size_t size) {
    return count_tiles(spk_rows(call), call->submit->sequence_count, size);
}

static tile tile_at(const spk_call *call, size_t size, size_t number) {
    const int32_t *spans = spk_input(call, 3);
    size_t own = call->submit->sequence_count - 1;
    while ((size_t)spans[3 * own] / size + own > number) {
        own--;
    }
    size_t start = (size_t)spans[3 * own];
    size_t rows = (size_t)spans[3 * own + 1];
    size_t before = spk_least((number - start / size - own) * size, rows);
    return (tile){start + before, spk_least(rows - before, size), rows,
                  start / SPK_PAGE_TOKENS + own};
}

static spk_workspace attention_workspace(const spk_node *node) {
    const spk_tensor *y = node->outputs[0];
    spk_page_layout layout = layout_of(node);
    uint64_t pages = count_tiles(y->rows, node->inputs[3]->rows, SPK_PAGE_TOKENS);
    return (spk_workspace){pages * (y->columns / layout.width) * layout.size,
                           (turned_floats(&layout) + spk_queries_floats(&layout, TASK_QUERIES)) *
                               sizeof(float)};
}

/* A head's rows are too far apart for a prefetcher. */
static void fetch_head(const spk_call *call, uint32_t input, size_t at, size_t width) {
    spk_prefetch((const uint8_t *)spk_input(call, input) + at * sizeof(float),
                 width * sizeof(float));
}

static void store_pages(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    spk_page_layout layout = layout_of(call->nodes[0]);
    size_t columns = call->nodes[0]->outputs[0]->columns;
    size_t pages = live_tiles(call, SPK_PAGE_TOKENS);
    float *key = spk_thread_space(call, thread);
    for (size_t task = first; task < end; task++) {
        uint8_t *page = call->shared + task * layout.size;
        tile own = tile_at(call, SPK_PAGE_TOKENS, task % pages);
        memset(page, 0, own.count > 0 ? layout.size : 0);
        for (size_t row = own.first; row < own.first + own.count; row++) {
            size_t at = row * columns + task / pages * layout.width;
            fetch_head(call, 1, at + ROWS_AHEAD * columns, layout.width);
            fetch_head(call, 2, at + ROWS_AHEAD * columns, layout.width);
            spk_turn_head(call, row, (const float *)spk_input(call, 1) + at, key);
            spk_store_position(&layout, page, row - own.first, key,
                               (const float *)spk_input(call, 2) + at);
        }
    }
}

static void attend(const spk_call *call, size_t head, tile own, float *space) {
    spk_page_layout layout = layout_of(call->nodes[0]);
    size_t columns = call->nodes[0]->outputs[0]->columns;
    size_t start = own.first * columns + head * layout.width;
    spk_queries queries = spk_queries_place(&layout, own.count, space + turned_floats(&layout));
    queries.scale = call->nodes[0]->parameters.full_attention.scale;
    for (size_t i = 0; i < queries.count; i++) {
        fetch_head(call, 0, start + (i + ROWS_AHEAD) * columns, layout.width);
        spk_turn_head(call, own.first + i, (const float *)spk_input(call, 0) + start + i * columns,
                      space + i * layout.width);
        queries.rows[i] = space + i * layout.width;
        queries.firsts[i] = 0;
        queries.positions[i] = (int32_t)own.span_rows - 1;
        queries.greatest[i] = -FLT_MAX;
    }
    size_t pages = spk_divide_up(own.span_rows, SPK_PAGE_TOKENS);
    const uint8_t *page =
        call->shared + (head * live_tiles(call, SPK_PAGE_TOKENS) + own.first_page) * layout.size;
    for (size_t number = 0; number < pages; number++, page += layout.size) {
        spk_attend_page(&layout, page, number + 1 < pages ? page + layout.size : page,
                        (int32_t)number * SPK_PAGE_TOKENS, &queries);
    }
    for (size_t i = 0; i < queries.count; i++) {
        const float *sums = queries.sums + i * layout.padded_width;
        float *y = (float *)spk_output(call, 0) + start + i * columns;
        float factor = 1.0F / spk_sum_lanes(queries.totals[i]);
        for (size_t at = 0; at < layout.width; at += SPK_LANES) {
            spk_store_some(y + at, spk_load(sums + at) * factor, layout.width - at);
        }
    }
}

static void attend_blocks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t blocks = live_tiles(call, TASK_QUERIES);
    for (size_t task = first; task < end; task++) {
        tile own = tile_at(call, TASK_QUERIES, task % blocks);
        if (own.count > 0) {
            attend(call, task / blocks, own, spk_thread_space(call, thread));
        }
    }
}

static void full_attention(const spk_call *call) {
    const spk_node *node = call->nodes[0];
    uint32_t heads = node->outputs[0]->columns / node->parameters.full_attention.head_width;
    spk_pool_run(call->pool, heads * live_tiles(call, SPK_PAGE_TOKENS), store_pages, call);
    spk_pool_run(call->pool, heads * live_tiles(call, TASK_QUERIES), attend_blocks, call);
}

static void clamp_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    spk_floats low = spk_splat(call->nodes[0]->parameters.clamp.low);
    spk_floats high = spk_splat(call->nodes[0]->parameters.clamp.high);
    const float *centres = spk_optional_input(call, 1);
    const float *factors = spk_optional_input(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        for (size_t at = 0; at < columns; at += SPK_LANES) {
            size_t left = columns - at;
            spk_floats value = spk_load_some(x + at, left);
            value -= centres ? spk_load_some(centres + at, left) : spk_splat(0);
            value *= factors ? spk_load_some(factors + at, left) : spk_splat(1);
            spk_store_some(
                y + at, spk_select(value < low, low, spk_select(value > high, high, value)), left);
        }
    }
}

static void clamp(const spk_call *call) {
    spk_run_rows(call, clamp_rows);
}

void spk_use_tuned_towers(spk_kernels *kernels) {
    kernels->ops[SPK_OP_FULL_ATTENTION] = (spk_kernel){full_attention, attention_workspace};
    kernels->ops[SPK_OP_CLAMP].run = clamp;
}
