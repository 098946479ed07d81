/* ATTENTION: cuts it into tasks. A task takes adjacent tokens of one sequence through the pages of
 * one KV head.
 *
 * Generation has too few of those to fill the cores, so there the pages are also dealt out to a
 * fixed number of splits, by position alone, and the splits are merged in order. Thus neither the
 * bits nor the workspace depend on the submit or on the length of the context. Pages before
 * a window are never read.
 *
 * A token that sees only listed blocks is a task by itself. It gathers them into one page after
 * another, and attends to those as if they were its sequence. */
#include "cpu-generic/reference.h"
#include "cpu/tuned/cache.h"

#include <float.h>
#include <math.h>

enum {
    TASK_QUERIES = 64,
    SPLITS = 8,
    SPLIT_PAGES = 4,  /* dealt at a time */
    WAVE_TOKENS = 16, /* whose splits are kept at once */
};

typedef struct stretch {
    uint32_t first;
    uint32_t count;
} stretch;

typedef struct attention_job {
    const spk_call *call;
    spk_page_layout layout;
    size_t kv_heads;
    size_t group; /* query heads for each of those */
    uint32_t window;
    const float *sinks; /* NULL for none */
    const int32_t *positions;
    const int32_t *table_rows;
    stretch *stretches;
    uint32_t stretch_count;
    uint32_t splits; /* that this wave reaches */
    float *parts;    /* [token of the wave][head][split][greatest, total, sums]; NULL in a prompt */
    uint32_t wave_start;
} attention_job;

static size_t group_size(const spk_node *node) {
    return node->inputs[0]->columns / node->inputs[6]->columns / node->inputs[6]->rows;
}

static size_t stretch_tokens(size_t group) {
    return group < TASK_QUERIES ? TASK_QUERIES / group : 1;
}

static size_t stretches_bytes(const spk_node *node) {
    return spk_round_up(node->outputs[0]->rows * sizeof(stretch), SPK_CPU_ALIGNMENT);
}

/* What comes first in a thread's space. */
static size_t gathered_bytes(const spk_node *node, const spk_page_layout *layout) {
    return node->inputs[8] ? spk_round_up(layout->size, SPK_CPU_ALIGNMENT) : 0;
}

static spk_workspace workspace(const spk_node *node) {
    spk_page_layout layout = spk_page_layout_of(node->inputs[6]);
    size_t group = group_size(node);
    size_t parts = WAVE_TOKENS * group * node->inputs[6]->rows * SPLITS * (2 + layout.width);
    return (spk_workspace){stretches_bytes(node) + parts * sizeof(float),
                           gathered_bytes(node, &layout) +
                               spk_queries_floats(&layout, stretch_tokens(group) * group) *
                                   sizeof(float)};
}

static uint64_t cache_bytes(const spk_tensor *cache) {
    return (uint64_t)cache->planes * cache->rows * spk_page_layout_of(cache).size;
}

/* One head's part of page `number` of a token's sequence. */
static uint8_t *page_of(const attention_job *job, size_t token, size_t kv_head, size_t number) {
    const int32_t *table = spk_input(job->call, 5);
    size_t pages = job->call->nodes[0]->inputs[5]->columns;
    size_t page = (size_t)table[(size_t)job->table_rows[token] * pages + number];
    return (uint8_t *)spk_input(job->call, 6) + (page * job->kv_heads + kv_head) * job->layout.size;
}

/* Neighbouring positions share cache lines, so tasks go head by head. */
static void store_tokens(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const attention_job *job = argument;
    size_t tokens = spk_rows(job->call);
    const float *keys = spk_input(job->call, 1);
    const float *values = job->layout.latent ? keys : spk_input(job->call, 2);
    for (size_t task = first; task < end; task++) {
        size_t token = task % tokens;
        size_t position = (size_t)job->positions[token];
        size_t start = (token * job->kv_heads + task / tokens) * job->layout.width;
        spk_store_position(&job->layout,
                           page_of(job, token, task / tokens, position / SPK_PAGE_TOKENS),
                           position % SPK_PAGE_TOKENS, keys + start, values + start);
    }
}

static int32_t last_place(const attention_job *job, size_t token) {
    return (int32_t)spk_sight_of(job->call, token).count - 1;
}

static bool is_sparse(const attention_job *job, size_t token) {
    return spk_sight_of(job->call, token).blocks != NULL;
}

/* Fills a page with places `number * 64` and on of what a sparse token sees. */
static void gather(const attention_job *job, size_t token, size_t kv_head, size_t number,
                   uint8_t *page) {
    spk_sight sight = spk_sight_of(job->call, token);
    size_t start = number * SPK_PAGE_TOKENS;
    for (size_t at = 0; at < spk_least(SPK_PAGE_TOKENS, sight.count - start); at += sight.block) {
        size_t position = spk_seen_position(&sight, start + at);
        spk_copy_positions(&job->layout, page_of(job, token, kv_head, position / SPK_PAGE_TOKENS),
                           position % SPK_PAGE_TOKENS, page, at, sight.block);
    }
}

static size_t last_page(const attention_job *job, size_t first, size_t end) {
    int32_t last = 0;
    for (size_t token = first; token < end; token++) {
        int32_t place = last_place(job, token);
        last = place > last ? place : last;
    }
    return (size_t)last / SPK_PAGE_TOKENS;
}

static size_t first_page(const attention_job *job, size_t first, size_t end) {
    int32_t least = INT32_MAX;
    for (size_t token = first; token < end; token++) {
        least = job->positions[token] < least ? job->positions[token] : least;
    }
    return spk_first_position(least, job->window) / SPK_PAGE_TOKENS;
}

/* The first page from `number` on that is dealt to a split. */
static size_t next_page(const attention_job *job, size_t number, size_t split) {
    size_t deal = number / SPLIT_PAGES;
    size_t skipped = job->parts ? (split + SPLITS - deal % SPLITS) % SPLITS : 0;
    return skipped ? (deal + skipped) * SPLIT_PAGES : number;
}

/* A query's row of q and y, counted in heads. */
static size_t head_row(const attention_job *job, stretch own, size_t kv_head, size_t query) {
    size_t token = own.first + query / job->group;
    return (token * job->kv_heads + kv_head) * job->group + query % job->group;
}

static float *part_of(const attention_job *job, size_t row, size_t split) {
    size_t within = row - job->wave_start * job->kv_heads * job->group;
    return job->parts + (within * SPLITS + split) * (2 + job->layout.width);
}

static void write_result(const attention_job *job, size_t row, const float *sums, float greatest,
                         float total) {
    if (job->sinks) {
        total += expf(job->sinks[row % (job->kv_heads * job->group)] - greatest);
    }
    size_t width = job->layout.width;
    float *y = (float *)spk_output(job->call, 0) + row * width;
    for (size_t at = 0; at < width; at += SPK_LANES) {
        spk_store_some(y + at, spk_load_some(sums + at, width - at) * (1.0F / total), width - at);
    }
}

static void attend(const attention_job *job, stretch own, size_t kv_head, size_t split,
                   uint8_t *space) {
    size_t last = last_page(job, own.first, own.first + own.count);
    size_t number = next_page(job, first_page(job, own.first, own.first + own.count), split);
    if (number > last) {
        return; /* and no token of the stretch will merge this split */
    }
    const spk_page_layout *layout = &job->layout;
    spk_queries queries =
        spk_queries_place(layout, own.count * job->group,
                          (float *)(space + gathered_bytes(job->call->nodes[0], layout)));
    queries.scale = job->call->nodes[0]->parameters.attention.scale;
    const float *q = spk_input(job->call, 0);
    for (size_t query = 0; query < queries.count; query++) {
        queries.rows[query] = q + head_row(job, own, kv_head, query) * layout->width;
        queries.positions[query] = last_place(job, own.first + query / job->group);
        queries.firsts[query] = (int32_t)spk_first_position(
            job->positions[own.first + query / job->group], job->window);
        queries.greatest[query] = -FLT_MAX; /* finite, so that an unseen page changes nothing */
    }
    bool sparse = is_sparse(job, own.first);
    while (number <= last) {
        size_t next = next_page(job, number + 1, split);
        if (sparse) {
            gather(job, own.first, kv_head, number, space);
        }
        spk_attend_page(layout, sparse ? space : page_of(job, own.first, kv_head, number),
                        sparse ? space
                               : page_of(job, own.first, kv_head, next <= last ? next : number),
                        (int32_t)number * SPK_PAGE_TOKENS, &queries);
        number = next;
    }
    for (size_t query = 0; query < queries.count; query++) {
        size_t row = head_row(job, own, kv_head, query);
        const float *sums = queries.sums + query * layout->padded_width;
        float total = spk_sum_lanes(queries.totals[query]);
        if (job->parts) {
            float *part = part_of(job, row, split);
            part[0] = queries.greatest[query];
            part[1] = total;
            memcpy(part + 2, sums, layout->width * sizeof *sums);
        } else {
            write_result(job, row, sums, queries.greatest[query], total);
        }
    }
}

/* Later tokens see more, so they go first. */
static void attend_tasks(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    const attention_job *job = argument;
    for (size_t task = first; task < end; task++) {
        size_t back = task / job->splits % job->stretch_count;
        attend(job, job->stretches[job->stretch_count - 1 - back],
               task / job->splits / job->stretch_count, task % job->splits,
               spk_thread_space(job->call, thread));
    }
}

static uint32_t splits_reached(size_t page) {
    return (uint32_t)spk_least(page / SPLIT_PAGES + 1, SPLITS);
}

static void merge_splits(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const attention_job *job = argument;
    size_t heads = job->kv_heads * job->group;
    size_t width = job->layout.width;
    for (size_t row = job->wave_start * heads + first; row < job->wave_start * heads + end; row++) {
        size_t token = row / heads;
        size_t deal = first_page(job, token, token + 1) / SPLIT_PAGES;
        size_t last = spk_least(last_page(job, token, token + 1) / SPLIT_PAGES, deal + SPLITS - 1);
        float *merged = part_of(job, row, deal % SPLITS);
        while (deal++ < last) {
            const float *part = part_of(job, row, deal % SPLITS);
            float greatest = fmaxf(merged[0], part[0]);
            float kept = expf(merged[0] - greatest);
            float added = expf(part[0] - greatest);
            merged[0] = greatest;
            for (size_t at = 1; at < 2 + width; at++) {
                merged[at] = kept * merged[at] + added * part[at];
            }
        }
        write_result(job, row, merged + 2, merged[0], merged[1]);
    }
}

static void run_wave(attention_job *job, uint32_t first, uint32_t end) {
    job->wave_start = first;
    job->splits = job->parts ? splits_reached(last_page(job, first, end)) : 1;
    job->stretch_count = 0;
    for (uint32_t token = first; token < end;) {
        stretch next = {token++, 1};
        while (token < end && next.count < stretch_tokens(job->group) &&
               job->table_rows[token] == job->table_rows[next.first] &&
               !is_sparse(job, next.first) && !is_sparse(job, token)) {
            token++;
            next.count++;
        }
        job->stretches[job->stretch_count++] = next;
    }
    uint32_t kv_heads = (uint32_t)job->kv_heads;
    spk_pool_run(job->call->pool, job->stretch_count * kv_heads * job->splits, attend_tasks, job);
    if (job->parts) {
        spk_run_light(job->call, (end - first) * kv_heads * (uint32_t)job->group,
                      job->splits * job->layout.width, merge_splits, job);
    }
}

static void attention(const spk_call *call) {
    const spk_node *node = call->nodes[0];
    bool generating = call->submit->phase == SPK_PHASE_GENERATION;
    attention_job job = {
        .call = call,
        .layout = spk_page_layout_of(node->inputs[6]),
        .kv_heads = node->inputs[6]->rows,
        .group = group_size(node),
        .window = node->parameters.attention.window,
        .sinks = spk_optional_input(call, 7),
        .positions = spk_input(call, 3),
        .table_rows = spk_input(call, 4),
        .stretches = (stretch *)call->shared,
        .parts = generating ? (float *)(call->shared + stretches_bytes(node)) : NULL,
    };
    uint32_t tokens = spk_rows(call);
    if (!node->parameters.attention.reads_only) {
        /* Each element of a key misses the cache by itself, so even one token is worth sharing. */
        spk_run_light(call, tokens * (uint32_t)job.kv_heads, 32 * job.layout.width, store_tokens,
                      &job);
    }
    uint32_t wave = generating ? WAVE_TOKENS : tokens;
    for (uint32_t first = 0; first < tokens; first += wave) {
        run_wave(&job, first, (uint32_t)spk_least(first + wave, tokens));
    }
}

void spk_use_tuned_attention(spk_kernels *kernels) {
    kernels->cache_bytes = cache_bytes;
    kernels->ops[SPK_OP_ATTENTION] = (spk_kernel){attention, workspace};
}
