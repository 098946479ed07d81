/* Reference ops of encoders such as BERT: layer norm, GELU, and the sums that pool a text. */
#include "cpu-generic/reference.h"

#include <string.h>

static void layer_norm_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    const float *weight = spk_input(call, 1);
    const float *bias = spk_input(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        double mean = 0;
        double variance = 0;
        for (size_t index = 0; index < columns; index++) {
            mean += x[index] / (double)columns;
        }
        for (size_t index = 0; index < columns; index++) {
            variance += (x[index] - mean) * (x[index] - mean) / (double)columns;
        }
        double factor = 1 / sqrt(variance + call->nodes[0]->parameters.layer_norm.epsilon);
        for (size_t index = 0; index < columns; index++) {
            y[index] = (float)((x[index] - mean) * factor) * weight[index] + bias[index];
        }
    }
}

static void layer_norm(const spk_call *call) {
    spk_run_rows(call, layer_norm_rows);
}

static void gelu_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    const float *x = spk_input(call, 0);
    float *y = spk_output(call, 0);
    for (size_t index = first * columns; index < end * columns; index++) {
        float value = x[index];
        y[index] =
            call->nodes[0]->parameters.gelu.by_tanh
                ? value * spk_sigmoid(1.5957691216F * (value + 0.044715F * value * value * value))
                : value * 0.5F * erfcf(-value * (float)M_SQRT1_2);
    }
}

static void gelu(const spk_call *call) {
    spk_run_rows(call, gelu_rows);
}

static void sum_spans(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    for (size_t sequence = first; sequence < end; sequence++) {
        const int32_t *span = (const int32_t *)spk_input(call, 1) + 3 * sequence;
        const float *x = (const float *)spk_input(call, 0) + (size_t)span[0] * columns;
        float *y =
            memset((float *)spk_output(call, 0) + sequence * columns, 0, columns * sizeof *y);
        for (int32_t row = 0; row < span[1]; row++, x += columns) {
            for (size_t index = 0; index < columns; index++) {
                y[index] += x[index];
            }
        }
    }
}

static void sum_rows(const spk_call *call) {
    spk_pool_run(call->pool, spk_rows(call), sum_spans, call);
}

void spk_use_reference_encoders(spk_kernels *kernels) {
    kernels->ops[SPK_OP_SUM_ROWS] = (spk_kernel){sum_rows, NULL};
    kernels->ops[SPK_OP_LAYER_NORM] = (spk_kernel){layer_norm, NULL};
    kernels->ops[SPK_OP_GELU] = (spk_kernel){gelu, NULL};
}
