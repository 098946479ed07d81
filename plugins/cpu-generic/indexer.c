/* Reference SELECT_BLOCKS. The keys are [page][block][element].
 *
 * A block's score and number make one integer, its rank, and a heap keeps the greatest ranks. No
 * two are equal, so the result is the same however a token's blocks are shared among tasks. */
#include "cpu-generic/reference.h"

#include <string.h>

enum {
    WAVE_HEAPS = 128, /* that are filled at once */
    SPLITS = 8,       /* heaps for each token, where there are few tokens */
};

typedef struct index_job {
    const spk_call *call;
    spk_block_score *score;
    size_t block; /* positions in each */
    size_t kept;
    size_t first_token;
    size_t splits;
} index_job;

/* Above 0, which marks an empty place. */
static uint64_t rank_of(float score, size_t block) {
    uint32_t bits = 0;
    score += 0.0F; /* so that no zero is negative */
    memcpy(&bits, &score, sizeof bits);
    uint32_t ordered = isnan(score) ? 0 : bits >> 31 ? ~bits : bits | 1U << 31;
    return (uint64_t)ordered << 32 | (UINT32_MAX - block);
}

/* Puts a value in place of the least, which is the first. */
static void replace_least(uint64_t *heap, size_t count, uint64_t value) {
    size_t place = 0;
    for (size_t child = 1; child < count; child = 2 * place + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= value) {
            break;
        }
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = value;
}

static void offer(uint64_t *heap, size_t count, uint64_t value) {
    if (value > heap[0]) {
        replace_least(heap, count, value);
    }
}

static size_t length_of(const index_job *job, size_t token) {
    return (size_t)((const int32_t *)spk_input(job->call, 3))[token] + 1;
}

static float *key_of(const index_job *job, size_t token, size_t block) {
    const spk_node *node = job->call->nodes[0];
    const spk_tensor *keys = node->inputs[6];
    size_t row = (size_t)((const int32_t *)spk_input(job->call, 4))[token];
    const int32_t *pages =
        (const int32_t *)spk_input(job->call, 5) + row * node->inputs[5]->columns;
    size_t place = (size_t)pages[block / keys->rows] * keys->rows + block % keys->rows;
    return (float *)spk_input(job->call, 6) + place * keys->columns;
}

static void score_tasks(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const index_job *job = argument;
    const spk_node *node = job->call->nodes[0];
    size_t width = node->inputs[6]->columns;
    size_t page_blocks = node->inputs[6]->rows;
    size_t heads = node->inputs[0]->columns / width;
    const float *weights = spk_optional_input(job->call, 2);
    for (size_t task = first; task < end; task++) {
        size_t token = job->first_token + task / job->splits;
        size_t whole = length_of(job, token) / job->block;
        if (whole <= job->kept) {
            continue;
        }
        const float *queries = (const float *)spk_input(job->call, 0) + token * heads * width;
        const float *own_weights = weights ? weights + token * heads : NULL;
        uint64_t *heap = (uint64_t *)job->call->shared + task * job->kept;
        memset(heap, 0, job->kept * sizeof *heap);
        for (size_t start = task % job->splits * page_blocks; start < whole;
             start += job->splits * page_blocks) {
            const float *key = key_of(job, token, start);
            for (size_t block = start; block < spk_least(start + page_blocks, whole); block++) {
                float score = job->score(queries, own_weights, heads, key, width);
                offer(heap, job->kept, rank_of(score, block));
                key += width;
            }
        }
    }
}

/* Merges a token's heaps, and sorts their blocks in a second heap. */
static void list_best(const index_job *job, uint64_t *heap, uint64_t *sorter, int32_t *blocks) {
    size_t kept = job->kept;
    for (size_t at = kept; at < job->splits * kept; at++) {
        offer(heap, kept, heap[at]);
    }
    memset(sorter, 0, kept * sizeof *sorter);
    for (size_t at = 0; at < kept; at++) {
        replace_least(sorter, kept, (uint64_t)(UINT32_MAX - (uint32_t)heap[at]) + 1);
    }
    for (size_t at = 0; at < kept; at++) {
        blocks[at] = (int32_t)(sorter[0] - 1);
        replace_least(sorter, kept, UINT64_MAX);
    }
}

static void list_tasks(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    const index_job *job = argument;
    for (size_t task = first; task < end; task++) {
        size_t token = job->first_token + task;
        size_t whole = length_of(job, token) / job->block;
        int32_t *blocks = (int32_t *)spk_output(job->call, 0) + token * job->kept;
        if (whole > job->kept) {
            list_best(job, (uint64_t *)job->call->shared + task * job->splits * job->kept,
                      spk_thread_space(job->call, thread), blocks);
            continue;
        }
        for (size_t at = 0; at < job->kept; at++) {
            blocks[at] = at < whole ? (int32_t)at : -1;
        }
    }
}

void spk_select_blocks(const spk_call *call, spk_block_score *score) {
    const spk_node *node = call->nodes[0];
    size_t tokens = spk_rows(call);
    size_t width = node->inputs[6]->columns;
    index_job job = {.call = call,
                     .score = score,
                     .block = SPK_PAGE_TOKENS / node->inputs[6]->rows,
                     .kept = node->outputs[0]->columns,
                     .splits = tokens * SPLITS <= WAVE_HEAPS ? SPLITS : 1};
    for (size_t token = 0; token < tokens; token++) {
        size_t length = length_of(&job, token);
        if (length % job.block == 0) {
            memcpy(key_of(&job, token, length / job.block - 1),
                   (const float *)spk_input(call, 1) + token * width, width * sizeof(float));
        }
    }
    for (; job.first_token < tokens; job.first_token += WAVE_HEAPS) {
        size_t count = spk_least(WAVE_HEAPS, tokens - job.first_token);
        spk_pool_run(call->pool, (uint32_t)(count * job.splits), score_tasks, &job);
        spk_pool_run(call->pool, (uint32_t)count, list_tasks, &job);
    }
}

static float plain_score(const float *queries, const float *weights, size_t heads, const float *key,
                         size_t width) {
    float total = 0;
    for (size_t head = 0; head < heads; head++) {
        total += (weights ? weights[head] : 1.0F) *
                 spk_relu(spk_reference_dot(queries + head * width, key, width));
    }
    return total;
}

static void select_blocks(const spk_call *call) {
    spk_select_blocks(call, plain_score);
}

static spk_workspace workspace(const spk_node *node) {
    uint64_t heap_bytes = node->outputs[0]->columns * sizeof(uint64_t);
    return (spk_workspace){WAVE_HEAPS * heap_bytes, heap_bytes};
}

void spk_use_reference_indexer(spk_kernels *kernels) {
    kernels->ops[SPK_OP_SELECT_BLOCKS] = (spk_kernel){select_blocks, workspace};
}
