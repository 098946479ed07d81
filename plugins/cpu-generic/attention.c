/* Reference attention. The cache is [page][KV head][position][key, value], each a row of F16, or
 * of bytes followed by a float scale for every 32 of them. A latent cache has one row for both. */
#include "cpu-generic/reference.h"
#include "support/format.h"

#include <string.h>

enum {
    KEY = 0,
    VALUE = 1,
    SCALE_RUN = 32
};

static size_t row_bytes(const spk_tensor *cache) {
    size_t width = cache->columns;
    return cache->type == SPK_TYPE_F16 ? 2 * width
                                       : width + sizeof(float) * spk_divide_up(width, SCALE_RUN);
}

static uint64_t cache_bytes(const spk_tensor *cache) {
    return (uint64_t)cache->planes * cache->rows * SPK_PAGE_TOKENS *
           spk_cached_vectors(cache->role) * row_bytes(cache);
}

static uint8_t *cache_row(const spk_call *call, size_t token, size_t head, size_t position,
                          size_t which) {
    const spk_tensor *cache = call->nodes[0]->inputs[6];
    const int32_t *table_rows = spk_input(call, 4);
    const int32_t *table = spk_input(call, 5);
    const int32_t *pages = table + (size_t)table_rows[token] * call->nodes[0]->inputs[5]->columns;
    size_t page = (size_t)pages[position / SPK_PAGE_TOKENS];
    size_t place = (page * cache->rows + head) * SPK_PAGE_TOKENS + position % SPK_PAGE_TOKENS;
    size_t row = cache->role == SPK_ROLE_LATENT_CACHE ? place : 2 * place + which;
    return (uint8_t *)spk_input(call, 6) + row * row_bytes(cache);
}

static void write_row(const spk_tensor *cache, const float *values, uint8_t *row) {
    size_t width = cache->columns;
    if (cache->type == SPK_TYPE_F16) {
        spk_format_of(SPK_TYPE_F16)->encode(values, row, width);
        return;
    }
    for (size_t start = 0; start < width; start += SCALE_RUN) {
        size_t end = spk_least(start + SCALE_RUN, width);
        float greatest = 0;
        for (size_t index = start; index < end; index++) {
            float size = fabsf(values[index]);
            greatest = size > greatest || isnan(size) ? size : greatest;
        }
        float scale = greatest / 127;
        memcpy(row + width + start / SCALE_RUN * sizeof scale, &scale, sizeof scale);
        for (size_t index = start; index < end; index++) {
            row[index] = (uint8_t)(isnormal(scale) ? lrintf(values[index] / scale) : 0);
        }
    }
}

static void read_row(const spk_tensor *cache, const uint8_t *row, float *values) {
    size_t width = cache->columns;
    if (cache->type == SPK_TYPE_F16) {
        spk_format_of(SPK_TYPE_F16)->decode(row, values, width);
        return;
    }
    for (size_t index = 0; index < width; index++) {
        float scale;
        memcpy(&scale, row + width + index / SCALE_RUN * sizeof scale, sizeof scale);
        values[index] = scale * (float)(int8_t)row[index];
    }
}

static void store_tokens(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_tensor *cache = call->nodes[0]->inputs[6];
    const float *keys = spk_input(call, 1);
    const float *values = spk_optional_input(call, 2);
    const int32_t *positions = spk_input(call, 3);
    for (size_t token = first; token < end; token++) {
        size_t position = (size_t)positions[token];
        for (size_t head = 0; head < cache->rows; head++) {
            size_t start = (token * cache->rows + head) * cache->columns;
            write_row(cache, keys + start, cache_row(call, token, head, position, KEY));
            if (values) {
                write_row(cache, values + start, cache_row(call, token, head, position, VALUE));
            }
        }
    }
}

/* A softmax in one pass, so that memory does not grow with the context. */
typedef struct softmax {
    double total; /* of exp(score - greatest) */
    float greatest;
} softmax;

static void take_position(softmax *state, float score, const float *value, size_t width,
                          double *sums) {
    if (score > state->greatest) {
        double shrink = exp((double)state->greatest - score);
        state->total *= shrink;
        for (size_t index = 0; index < width; index++) {
            sums[index] *= shrink;
        }
        state->greatest = score;
    }
    double weight = expf(score - state->greatest);
    state->total += weight;
    for (size_t index = 0; index < width; index++) {
        sums[index] += weight * value[index];
    }
}

static size_t group_size(const spk_node *node) {
    return node->inputs[0]->columns / node->inputs[6]->columns / node->inputs[6]->rows;
}

static spk_workspace workspace(const spk_node *node) {
    size_t width = node->inputs[6]->columns;
    size_t each_head = sizeof(softmax) + width * sizeof(double);
    return (spk_workspace){.per_thread = group_size(node) * each_head + 2 * width * sizeof(float)};
}

static size_t ahead_of(const spk_call *call, size_t token) {
    const int32_t *aheads = spk_optional_input(call, 9);
    return aheads ? (size_t)aheads[token] : 0;
}

spk_sight spk_sight_of(const spk_call *call, size_t token) {
    const spk_node *node = call->nodes[0];
    size_t count = (size_t)((const int32_t *)spk_input(call, 3))[token] + 1;
    size_t block = node->parameters.attention.block;
    if (block == 0 || count / block <= node->inputs[8]->columns) {
        return (spk_sight){.count = count + ahead_of(call, token)};
    }
    size_t listed = node->inputs[8]->columns;
    return (spk_sight){.blocks = (const int32_t *)spk_input(call, 8) + token * listed,
                       .listed = listed,
                       .block = block,
                       .whole = count / block,
                       .count = listed * block + count % block};
}

/* All of a token's heads that share one KV head. */
static void attend(const spk_call *call, size_t token, size_t kv_head, softmax *states) {
    const spk_node *node = call->nodes[0];
    const spk_tensor *cache = node->inputs[6];
    size_t width = cache->columns;
    size_t group = group_size(node);
    size_t start = (token * cache->rows + kv_head) * group * width;
    const float *queries = (const float *)spk_input(call, 0) + start;
    double *sums = (double *)(states + group);
    float *key = (float *)(sums + group * width);
    float *value = key + width;
    const float *sinks = spk_optional_input(call, 7);
    memset(sums, 0, group * width * sizeof *sums);
    for (size_t head = 0; head < group; head++) {
        states[head] = sinks ? (softmax){.total = 1, .greatest = sinks[kv_head * group + head]}
                             : (softmax){.greatest = -INFINITY};
    }
    spk_sight sight = spk_sight_of(call, token);
    size_t end = sight.count;
    size_t window = node->parameters.attention.window;
    window += ahead_of(call, token);
    for (size_t place = window ? end - spk_least(window, end) : 0; place < end; place++) {
        size_t position = spk_seen_position(&sight, place);
        read_row(cache, cache_row(call, token, kv_head, position, KEY), key);
        read_row(cache, cache_row(call, token, kv_head, position, VALUE), value);
        for (size_t head = 0; head < group; head++) {
            float score = node->parameters.attention.scale *
                          spk_reference_dot(queries + head * width, key, width);
            take_position(&states[head], score, value, width, sums + head * width);
        }
    }
    float *y = (float *)spk_output(call, 0) + start;
    for (size_t index = 0; index < group * width; index++) {
        y[index] = (float)(sums[index] / states[index / width].total);
    }
}

static void attend_tasks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    uint32_t kv_heads = call->nodes[0]->inputs[6]->rows;
    for (uint32_t task = first; task < end; task++) {
        attend(call, task / kv_heads, task % kv_heads, spk_thread_space(call, thread));
    }
}

static void attention(const spk_call *call) {
    if (!call->nodes[0]->parameters.attention.reads_only) {
        spk_run_rows(call, store_tokens);
    }
    spk_pool_run(call->pool, spk_rows(call) * call->nodes[0]->inputs[6]->rows, attend_tasks, call);
}

void spk_use_reference_attention(spk_kernels *kernels) {
    kernels->cache_bytes = cache_bytes;
    kernels->ops[SPK_OP_ATTENTION] = (spk_kernel){attention, workspace};
}
