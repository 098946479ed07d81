/* Reference ops on the residual streams of hyper-connections. */
#include "cpu-generic/reference.h"

static void read_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t all = node->inputs[0]->columns;
    size_t width = node->outputs[0]->columns;
    const float *x = spk_input(call, 0);
    const float *gates = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        for (size_t column = 0; column < width; column++) {
            float sum = 0;
            for (size_t at = row * all + column; at < (row + 1) * all; at += width) {
                sum += spk_sigmoid(gates[at]) * x[at];
            }
            y[row * width + column] = node->parameters.read_streams.scale * sum;
        }
    }
}

static void read_streams(const spk_call *call) {
    spk_run_rows(call, read_rows);
}

static void write_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t width = node->inputs[0]->columns;
    size_t count = node->outputs[0]->columns / width;
    const float *streams = spk_optional_input(call, 2);
    float *y = spk_output(call, 0);
    for (size_t run = first * count; run < end * count; run++) {
        const float *x = (const float *)spk_input(call, 0) + run / count * width;
        float weight = spk_stream_weight(call, run);
        for (size_t column = 0; column < width; column++) {
            size_t at = run * width + column;
            y[at] = (streams ? streams[at] : 0.0F) + weight * x[column];
        }
    }
}

static void write_streams(const spk_call *call) {
    spk_run_rows(call, write_rows);
}

static void match_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t count = node->outputs[0]->columns;
    size_t width = node->inputs[0]->columns / count;
    const float *a = spk_input(call, 0);
    const float *b = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t run = first * count; run < end * count; run++) {
        float dot = node->parameters.match_streams.scale *
                    spk_reference_dot(a + run * width, b + run * width, width);
        float size = fabsf(dot) < 1e-6F ? 1e-6F : fabsf(dot);
        y[run] = dot == 0 ? 0.0F : copysignf(sqrtf(size), dot);
    }
}

static void match_streams(const spk_call *call) {
    spk_run_light(call, spk_rows(call), call->nodes[0]->inputs[0]->columns, match_rows, call);
}

void spk_use_reference_streams(spk_kernels *kernels) {
    kernels->ops[SPK_OP_READ_STREAMS] = (spk_kernel){read_streams, NULL};
    kernels->ops[SPK_OP_WRITE_STREAMS] = (spk_kernel){write_streams, NULL};
    kernels->ops[SPK_OP_MATCH_STREAMS] = (spk_kernel){match_streams, NULL};
}
