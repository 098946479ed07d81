/* Reference ops of attention to a window and to compressed blocks. */
#include "cpu-generic/compression.h"

#include "cpu-generic/reference.h"
#include "support/format.h"

#include <string.h>

void spk_find_turns(const spk_call *call, uint32_t place, int32_t position, spk_turns *turns) {
    const float *frequencies = spk_input(call, place);
    turns->count = call->nodes[0]->inputs[place]->columns;
    for (size_t pair = 0; pair < turns->count; pair++) {
        float angle = (float)position * frequencies[pair];
        turns->pairs[pair][0] = cosf(angle);
        turns->pairs[pair][1] = sinf(angle);
    }
}

void spk_turn_tail(const spk_turns *turns, float *head, size_t width) {
    float *pair = head + width - 2 * turns->count;
    for (size_t index = 0; index < turns->count; index++, pair += 2) {
        const float *turn = turns->pairs[index];
        float first = pair[0];
        pair[0] = first * turn[0] - pair[1] * turn[1];
        pair[1] = first * turn[1] + pair[1] * turn[0];
    }
}

static int32_t index_at(const spk_call *call, uint32_t place, size_t token) {
    return ((const int32_t *)spk_input(call, place))[token];
}

static void turn_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->inputs[0]->columns;
    size_t width = call->nodes[0]->parameters.tail_rope.head_width;
    for (size_t token = first; token < end; token++) {
        float *y = (float *)spk_output(call, 0) + token * columns;
        memcpy(y, (const float *)spk_input(call, 0) + token * columns, columns * sizeof *y);
        spk_turns turns;
        spk_find_turns(call, 2, index_at(call, 1, token), &turns);
        for (size_t at = 0; at < columns; at += width) {
            spk_turn_tail(&turns, y + at, width);
        }
    }
}

static void tail_rope(const spk_call *call) {
    spk_run_rows(call, turn_rows);
}

/* The row that stands for a position, in the cache whose table is in this place. */
static void *cached_row(const spk_call *call, uint32_t place, size_t token, size_t position) {
    const spk_tensor *const *in = call->nodes[0]->inputs + place;
    const int32_t *pages =
        (const int32_t *)spk_input(call, place) + (size_t)index_at(call, 4, token) * in[0]->columns;
    size_t row = (size_t)pages[position / SPK_PAGE_TOKENS] * in[1]->rows +
                 position % SPK_PAGE_TOKENS * in[1]->rows / SPK_PAGE_TOKENS;
    size_t bytes = in[1]->type == SPK_TYPE_F16 ? sizeof(uint16_t) : sizeof(float);
    return (uint8_t *)spk_input(call, place + 1) + row * in[1]->columns * bytes;
}

static float norm_factor(const float *x, size_t width, float epsilon) {
    float squares[8] = {0};
    for (size_t start = 0; start < width; start += 8) {
        for (size_t at = 0; at < spk_least(8, width - start); at++) {
            squares[at] += x[start + at] * x[start + at];
        }
    }
    float sum = 0;
    for (size_t at = 0; at < 8; at++) {
        sum += squares[at];
    }
    return 1 / sqrtf(sum / (float)width + epsilon);
}

typedef struct compression_job {
    const spk_call *call;
    spk_row_pooling *pool;
    spk_heads_attending *attend;
    size_t task_heads;
} compression_job;

static void keep_inputs(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->inputs[0]->columns;
    for (size_t token = first; token < end; token++) {
        float *row = cached_row(call, 5, token, (size_t)index_at(call, 3, token));
        for (uint32_t place = 0; place < 2; place++) {
            memcpy(row + place * columns, (const float *)spk_input(call, place) + token * columns,
                   columns * sizeof *row);
        }
    }
}

static void compress_tokens(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    const compression_job *job = argument;
    const spk_call *call = job->call;
    const spk_node *node = call->nodes[0];
    size_t columns = node->inputs[0]->columns;
    size_t width = node->outputs[0]->columns;
    size_t block = node->inputs[2]->rows;
    size_t span = columns / width * block;
    spk_pooled_row *rows = spk_thread_space(call, thread);
    for (size_t token = first; token < end; token++) {
        size_t length = (size_t)index_at(call, 3, token) + 1;
        float *y = (float *)spk_output(call, 0) + token * width;
        if (length % block != 0) {
            memset(y, 0, width * sizeof *y);
            continue;
        }
        size_t count = 0;
        for (size_t position = length - spk_least(span, length); position < length; position++) {
            size_t run = (position + span - length) / block * width;
            const float *row = (const float *)cached_row(call, 5, token, position) + run;
            const float *biases = (const float *)spk_input(call, 2) + position % block * columns;
            rows[count++] = (spk_pooled_row){row, row + columns, biases + run};
        }
        job->pool(rows, count, width, y);
        float factor = norm_factor(y, width, node->parameters.compress.epsilon);
        const float *weight = spk_input(call, 7);
        for (size_t at = 0; at < width; at++) {
            y[at] *= factor * weight[at];
        }
        spk_turns turns;
        spk_find_turns(call, 8, (int32_t)(length - block), &turns);
        spk_turn_tail(&turns, y, width);
    }
}

void spk_compress(const spk_call *call, spk_row_pooling *pool) {
    size_t columns = call->nodes[0]->inputs[6]->columns;
    spk_run_light(call, spk_rows(call), columns, keep_inputs, call);
    spk_run_light(call, spk_rows(call), columns, compress_tokens,
                  &(compression_job){.call = call, .pool = pool});
}

static void pool_plainly(const spk_pooled_row *rows, size_t count, size_t width, float *mean) {
    for (size_t at = 0; at < width; at++) {
        float greatest = -INFINITY;
        for (const spk_pooled_row *row = rows; row < rows + count; row++) {
            greatest = fmaxf(greatest, row->gates[at] + row->biases[at]);
        }
        float total = 0;
        float sum = 0;
        for (const spk_pooled_row *row = rows; row < rows + count; row++) {
            float weight = expf(row->gates[at] + row->biases[at] - greatest);
            total += weight;
            sum += weight * row->values[at];
        }
        mean[at] = sum / total;
    }
}

static void compress(const spk_call *call) {
    spk_compress(call, pool_plainly);
}

static spk_workspace compress_workspace(const spk_node *node) {
    return (spk_workspace){.per_thread = 2 * sizeof(spk_pooled_row) * node->inputs[2]->rows};
}

static size_t stride_of(const spk_node *node) {
    return spk_round_up(node->inputs[1]->columns, 64);
}

static spk_workspace attention_workspace(const spk_node *node) {
    size_t rows = 2 * SPK_COMPRESSED_HEADS + SPK_COMPRESSED_ROWS;
    return (spk_workspace){.per_thread = rows * stride_of(node) * sizeof(float)};
}

static void store_tokens(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t width = call->nodes[0]->inputs[1]->columns;
    size_t block = call->nodes[0]->parameters.compressed_attention.block;
    const spk_format *half = spk_format_of(SPK_TYPE_F16);
    float *key = spk_thread_space(call, thread);
    for (size_t token = first; token < end; token++) {
        size_t position = (size_t)index_at(call, 3, token);
        memcpy(key, (const float *)spk_input(call, 1) + token * width, width * sizeof *key);
        spk_turns turns;
        spk_find_turns(call, 2, (int32_t)position, &turns);
        spk_turn_tail(&turns, key, width);
        half->encode(key, cached_row(call, 5, token, position), width);
        if (block && (position + 1) % block == 0) {
            half->encode((const float *)spk_input(call, 8) + token * width,
                         cached_row(call, 9, token, position), width);
        }
    }
}

static spk_compressed_sight sight_of(const spk_call *call, size_t token) {
    const spk_node *node = call->nodes[0];
    size_t length = (size_t)index_at(call, 3, token) + 1;
    size_t block = node->parameters.compressed_attention.block;
    size_t near = spk_least(node->parameters.compressed_attention.window, length);
    size_t whole = block ? length / block : 0;
    spk_compressed_sight sight = {call, token, length - near, near, whole, near + whole, NULL};
    if (node->inputs[11] && whole > node->inputs[11]->columns) {
        sight.count = near + node->inputs[11]->columns;
        sight.blocks = (const int32_t *)spk_input(call, 11) + token * node->inputs[11]->columns;
    }
    return sight;
}

const void *spk_seen_row(const spk_compressed_sight *sight, size_t place) {
    if (place < sight->near) {
        return cached_row(sight->call, 5, sight->token, sight->first + place);
    }
    size_t number = place - sight->near;
    number = sight->blocks ? spk_least((uint32_t)sight->blocks[number], sight->whole - 1) : number;
    size_t block = sight->call->nodes[0]->parameters.compressed_attention.block;
    return cached_row(sight->call, 9, sight->token, (number + 1) * block - 1);
}

static void attend_heads(const compression_job *job, size_t token, size_t first, float *space) {
    const spk_call *call = job->call;
    const spk_node *node = call->nodes[0];
    size_t width = node->inputs[1]->columns;
    size_t stride = stride_of(node);
    size_t start = token * node->inputs[0]->columns + first * width;
    spk_compressed_heads heads = {.sight = sight_of(call, token),
                                  .count =
                                      spk_least(job->task_heads, node->inputs[7]->columns - first),
                                  .width = width,
                                  .stride = stride,
                                  .queries = space,
                                  .sums = space + job->task_heads * stride,
                                  .rows = space + 2 * job->task_heads * stride};
    memset(space, 0, 2 * job->task_heads * stride * sizeof *space);
    spk_turns turns;
    spk_find_turns(call, 2, index_at(call, 3, token), &turns);
    for (size_t head = 0; head < heads.count; head++) {
        const float *q = (const float *)spk_input(call, 0) + start + head * width;
        float factor = node->parameters.compressed_attention.scale *
                       norm_factor(q, width, node->parameters.compressed_attention.epsilon);
        for (size_t at = 0; at < width; at++) {
            heads.queries[head * stride + at] = q[at] * factor;
        }
        spk_turn_tail(&turns, heads.queries + head * stride, width);
        heads.greatest[head] = ((const float *)spk_input(call, 7))[first + head];
        heads.totals[head] = 1;
    }
    job->attend(&heads);
    for (size_t pair = 0; pair < turns.count; pair++) {
        turns.pairs[pair][1] = -turns.pairs[pair][1];
    }
    for (size_t head = 0; head < heads.count; head++) {
        float *y = (float *)spk_output(call, 0) + start + head * width;
        float factor = 1 / heads.totals[head];
        for (size_t at = 0; at < width; at++) {
            y[at] = heads.sums[head * stride + at] * factor;
        }
        spk_turn_tail(&turns, y, width);
    }
}

static void attend_tasks(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    const compression_job *job = argument;
    size_t each = spk_divide_up(job->call->nodes[0]->inputs[7]->columns, job->task_heads);
    for (size_t task = first; task < end; task++) {
        attend_heads(job, task / each, task % each * job->task_heads,
                     spk_thread_space(job->call, thread));
    }
}

/* A task converts each row once for all its heads, so it has as many as leave no thread idle. */
void spk_attend_compressed(const spk_call *call, spk_heads_attending *attend) {
    size_t heads = call->nodes[0]->inputs[7]->columns;
    compression_job job = {.call = call, .attend = attend, .task_heads = SPK_COMPRESSED_HEADS};
    while (job.task_heads > 4 && spk_rows(call) * heads < 2 * job.task_heads * call->threads) {
        job.task_heads /= 2;
    }
    spk_run_light(call, spk_rows(call), 4 * (size_t)call->nodes[0]->inputs[1]->columns,
                  store_tokens, call);
    spk_pool_run(call->pool, spk_rows(call) * (uint32_t)spk_divide_up(heads, job.task_heads),
                 attend_tasks, &job);
}

static void attend_plainly(spk_compressed_heads *heads) {
    for (size_t place = 0; place < heads->sight.count; place++) {
        spk_format_of(SPK_TYPE_F16)
            ->decode(spk_seen_row(&heads->sight, place), heads->rows, heads->width);
        for (size_t head = 0; head < heads->count; head++) {
            float score =
                spk_reference_dot(heads->queries + head * heads->stride, heads->rows, heads->width);
            float greatest = fmaxf(heads->greatest[head], score);
            float shrink = expf(heads->greatest[head] - greatest);
            float weight = expf(score - greatest);
            heads->greatest[head] = greatest;
            heads->totals[head] = heads->totals[head] * shrink + weight;
            float *sums = heads->sums + head * heads->stride;
            for (size_t at = 0; at < heads->width; at++) {
                sums[at] = sums[at] * shrink + weight * heads->rows[at];
            }
        }
    }
}

static void compressed_attention(const spk_call *call) {
    spk_attend_compressed(call, attend_plainly);
}

void spk_use_reference_compression(spk_kernels *kernels) {
    kernels->ops[SPK_OP_TAIL_ROPE] = (spk_kernel){tail_rope, NULL};
    kernels->ops[SPK_OP_COMPRESS] = (spk_kernel){compress, compress_workspace};
    kernels->ops[SPK_OP_COMPRESSED_ATTENTION] =
        (spk_kernel){compressed_attention, attention_workspace};
}
