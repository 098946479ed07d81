/* Reference ops of vision towers, and of the place where their results enter a model. */
#include "cpu-generic/reference.h"

#include <string.h>

void spk_turn_head(const spk_call *call, size_t row, const float *x, float *y) {
    const spk_parameters *parameters = &call->nodes[0]->parameters;
    size_t width = parameters->full_attention.head_width;
    size_t pairs = parameters->full_attention.pairs;
    if (pairs == 0) {
        memcpy(y, x, width * sizeof *y);
        return;
    }
    const float *turns = (const float *)spk_input(call, 4) + row * width;
    for (size_t run = 0; run < width; run += 2 * pairs) {
        for (size_t at = run; at < run + pairs; at++) {
            y[at] = x[at] * turns[at] - x[at + pairs] * turns[at + pairs];
            y[at + pairs] = x[at] * turns[at + pairs] + x[at + pairs] * turns[at];
        }
    }
}

/* The turned keys; and for a thread, the sums, a turned query and its scores. */
static spk_workspace attention_workspace(const spk_node *node) {
    const spk_tensor *y = node->outputs[0];
    uint64_t width = node->parameters.full_attention.head_width;
    return (spk_workspace){(uint64_t)y->rows * y->columns * sizeof(float),
                           width * sizeof(double) + (width + y->rows) * sizeof(float)};
}

static void turn_keys(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    size_t width = call->nodes[0]->parameters.full_attention.head_width;
    for (size_t at = first * columns; at < end * columns; at += width) {
        spk_turn_head(call, at / columns, (const float *)spk_input(call, 1) + at,
                      (float *)call->shared + at);
    }
}

/* `start` is the index of the head's first element. */
static void attend(const spk_call *call, size_t start, double *sums) {
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    size_t width = node->parameters.full_attention.head_width;
    const int32_t *span = spk_input(call, 3);
    while ((size_t)span[0] + (size_t)span[1] <= start / columns) {
        span += 3;
    }
    size_t rows = (size_t)span[1];
    size_t first = (size_t)span[0] * columns + start % columns;
    float *query = (float *)(sums + width);
    float *scores = query + width;
    const float *keys = (const float *)call->shared + first;
    const float *values = (const float *)spk_input(call, 2) + first;
    spk_turn_head(call, start / columns, (const float *)spk_input(call, 0) + start, query);
    float greatest = -INFINITY;
    for (size_t row = 0; row < rows; row++) {
        scores[row] = node->parameters.full_attention.scale *
                      spk_reference_dot(query, keys + row * columns, width);
        greatest = fmaxf(greatest, scores[row]);
    }
    double total = 0;
    memset(sums, 0, width * sizeof *sums);
    for (size_t row = 0; row < rows; row++) {
        double weight = expf(scores[row] - greatest);
        total += weight;
        for (size_t at = 0; at < width; at++) {
            sums[at] += weight * values[row * columns + at];
        }
    }
    for (size_t at = 0; at < width; at++) {
        ((float *)spk_output(call, 0))[start + at] = (float)(sums[at] / total);
    }
}

static void attend_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    size_t width = call->nodes[0]->parameters.full_attention.head_width;
    for (size_t at = first * columns; at < end * columns; at += width) {
        attend(call, at, spk_thread_space(call, thread));
    }
}

static void full_attention(const spk_call *call) {
    spk_run_rows(call, turn_keys);
    spk_pool_run(call->pool, spk_rows(call), attend_rows, call);
}

static void join_some_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->inputs[0]->columns;
    size_t count = call->nodes[0]->inputs[1]->columns;
    const int32_t *rows = spk_input(call, 1);
    for (size_t at = first * count; at < end * count; at++) {
        memcpy((float *)spk_output(call, 0) + at * columns,
               (const float *)spk_input(call, 0) + (size_t)rows[at] * columns,
               columns * sizeof(float));
    }
}

static void join_rows(const spk_call *call) {
    spk_run_rows(call, join_some_rows);
}

static void replace_some_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_tensor *others = call->nodes[0]->inputs[0];
    const uint32_t *rows = spk_input(call, 1);
    size_t columns = others->columns;
    for (size_t row = first; row < end; row++) {
        const float *source = rows[row] < others->rows
                                  ? (const float *)spk_input(call, 0) + rows[row] * columns
                                  : (const float *)spk_input(call, 2) + row * columns;
        memcpy((float *)spk_output(call, 0) + row * columns, source, columns * sizeof *source);
    }
}

static void replace_rows(const spk_call *call) {
    spk_run_rows(call, replace_some_rows);
}

static void clamp_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    float low = call->nodes[0]->parameters.clamp.low;
    float high = call->nodes[0]->parameters.clamp.high;
    const float *centres = spk_optional_input(call, 1);
    const float *factors = spk_optional_input(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        for (size_t at = 0; at < columns; at++) {
            float value = (x[at] - (centres ? centres[at] : 0)) * (factors ? factors[at] : 1);
            y[at] = value < low ? low : value > high ? high : value;
        }
    }
}

static void clamp(const spk_call *call) {
    spk_run_rows(call, clamp_rows);
}

void spk_use_reference_towers(spk_kernels *kernels) {
    kernels->ops[SPK_OP_FULL_ATTENTION] = (spk_kernel){full_attention, attention_workspace};
    kernels->ops[SPK_OP_JOIN_ROWS] = (spk_kernel){join_rows, NULL};
    kernels->ops[SPK_OP_REPLACE_ROWS] = (spk_kernel){replace_rows, NULL};
    kernels->ops[SPK_OP_CLAMP] = (spk_kernel){clamp, NULL};
}
