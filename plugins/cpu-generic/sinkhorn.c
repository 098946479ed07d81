/* Reference ops of hyper-connections whose streams are mixed by Sinkhorn's iteration. */
#include "cpu-generic/sinkhorn.h"

#include "cpu-generic/reference.h"

/* Divides each line of a square matrix by its sum. Its elements lie `along` apart in a line. */
static void normalize(float *matrix, size_t count, size_t along, size_t across, float epsilon) {
    for (float *line = matrix; line < matrix + count * across; line += across) {
        float sum = 0;
        for (size_t at = 0; at < count; at++) {
            sum += line[at * along];
        }
        for (size_t at = 0; at < count; at++) {
            line[at * along] /= sum + epsilon;
        }
    }
}

static void balance(float *matrix, size_t count, uint32_t iterations, float epsilon) {
    for (float *row = matrix; row < matrix + count * count; row += count) {
        float greatest = row[0];
        for (size_t at = 1; at < count; at++) {
            greatest = fmaxf(greatest, row[at]);
        }
        for (size_t at = 0; at < count; at++) {
            row[at] = expf(row[at] - greatest);
        }
    }
    normalize(matrix, count, 1, count, 0);
    for (size_t at = 0; at < count * count; at++) {
        matrix[at] += epsilon;
    }
    for (uint32_t iteration = 0; iteration < iterations; iteration++) {
        if (iteration > 0) {
            normalize(matrix, count, 1, count, epsilon);
        }
        normalize(matrix, count, count, 1, epsilon);
    }
}

void spk_weigh_streams(const spk_call *call, size_t row, float squares, float *weights) {
    const spk_node *node = call->nodes[0];
    size_t all = node->inputs[0]->columns;
    size_t count = all / node->outputs[0]->columns;
    size_t columns = node->inputs[1]->columns;
    const float *logits = (const float *)spk_input(call, 1) + row * columns;
    const float *scales = spk_input(call, 2);
    const float *biases = spk_input(call, 3);
    float epsilon = node->parameters.collapse_streams.epsilon;
    float factor = 1 / sqrtf(squares / (float)all + node->parameters.collapse_streams.norm_epsilon);
    for (size_t at = 0; at < count; at++) {
        weights[at] = spk_sigmoid(logits[at] * factor * scales[0] + biases[at]) + epsilon;
    }
    if (!node->outputs[1]) {
        return;
    }
    float *mixes = (float *)spk_output(call, 1) + row * (columns - count);
    for (size_t at = count; at < columns; at++) {
        bool gate = at < 2 * count;
        float logit = logits[at] * factor * scales[gate ? 1 : 2] + biases[at];
        mixes[at - count] = gate ? 2 * spk_sigmoid(logit) : logit;
    }
    balance(mixes + count, count, node->parameters.collapse_streams.iterations, epsilon);
}

static void collapse_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t all = call->nodes[0]->inputs[0]->columns;
    size_t width = call->nodes[0]->outputs[0]->columns;
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * all;
        float *y = (float *)spk_output(call, 0) + row * width;
        float weights[SPK_MAX_MIXED_STREAMS] = {0};
        spk_weigh_streams(call, row, spk_reference_dot(x, x, all), weights);
        for (size_t column = 0; column < width; column++) {
            y[column] = 0;
            for (size_t stream = 0; stream < all / width; stream++) {
                y[column] += weights[stream] * x[stream * width + column];
            }
        }
    }
}

static void collapse_streams(const spk_call *call) {
    spk_run_light(call, spk_rows(call), call->nodes[0]->inputs[0]->columns, collapse_rows, call);
}

static void mix_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t width = call->nodes[0]->inputs[0]->columns;
    size_t count = call->nodes[0]->outputs[0]->columns / width;
    for (size_t run = first * count; run < end * count; run++) {
        size_t row = run / count;
        const float *x = (const float *)spk_input(call, 0) + row * width;
        const float *mixes =
            (const float *)spk_input(call, 1) + row * (count + 1) * count + run % count;
        const float *streams = (const float *)spk_input(call, 2) + row * count * width;
        float *y = (float *)spk_output(call, 0) + run * width;
        for (size_t column = 0; column < width; column++) {
            y[column] = mixes[0] * x[column];
            for (size_t from = 0; from < count; from++) {
                y[column] += mixes[(from + 1) * count] * streams[from * width + column];
            }
        }
    }
}

static void mix_streams(const spk_call *call) {
    spk_run_rows(call, mix_rows);
}

void spk_use_reference_sinkhorn(spk_kernels *kernels) {
    kernels->ops[SPK_OP_COLLAPSE_STREAMS] = (spk_kernel){collapse_streams, NULL};
    kernels->ops[SPK_OP_MIX_STREAMS] = (spk_kernel){mix_streams, NULL};
}
