/* The two halves of a norm of queries and keys, between which a tensor split sums its ranks. */
#include "cpu-generic/reference.h"

static void square_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    float *means = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        for (uint32_t part = 0; part < 2; part++) {
            size_t columns = node->inputs[part]->columns;
            const float *x = (const float *)spk_input(call, part) + row * columns;
            means[2 * row + part] =
                spk_reference_dot(x, x, columns) * node->parameters.mean_squares.scales[part];
        }
    }
}

static void mean_squares(const spk_call *call) {
    spk_run_light(call, spk_rows(call), call->nodes[0]->inputs[0]->columns, square_rows, call);
}

static void norm_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    const float *means = spk_input(call, 2);
    for (size_t row = first; row < end; row++) {
        for (uint32_t part = 0; part < 2; part++) {
            size_t columns = node->inputs[part]->columns;
            const float *x = (const float *)spk_input(call, part) + row * columns;
            const float *weight = spk_input(call, 3 + part);
            float *y = (float *)spk_output(call, part) + row * columns;
            float factor = 1.0F / sqrtf(means[2 * row + part] + node->parameters.norm_by.epsilon);
            for (size_t index = 0; index < columns; index++) {
                y[index] = x[index] * factor * weight[index];
            }
        }
    }
}

static void norm_by(const spk_call *call) {
    spk_run_rows(call, norm_rows);
}

void spk_use_reference_wide_norms(spk_kernels *kernels) {
    kernels->ops[SPK_OP_MEAN_SQUARES] = (spk_kernel){mean_squares, NULL};
    kernels->ops[SPK_OP_NORM_BY] = (spk_kernel){norm_by, NULL};
}
