/* Vector versions of the ops that read and write the streams of hyper-connections. */
#include "cpu-generic/reference.h"
#include "cpu/tuned/tuned.h"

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
        for (size_t column = 0; column < width; column += SPK_LANES) {
            size_t left = width - column;
            spk_floats sum = {0};
            for (size_t at = row * all + column; at < (row + 1) * all; at += width) {
                sum = spk_fma(spk_activate(spk_load_some(gates + at, left), false),
                              spk_load_some(x + at, left), sum);
            }
            spk_store_some(y + row * width + column, sum * node->parameters.read_streams.scale,
                           left);
        }
    }
}

static void read_streams(const spk_call *call) {
    spk_run_rows(call, read_rows);
}

static void write_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t width = call->nodes[0]->inputs[0]->columns;
    size_t count = call->nodes[0]->outputs[0]->columns / width;
    const float *streams = spk_optional_input(call, 2);
    float *y = spk_output(call, 0);
    for (size_t run = first * count; run < end * count; run++) {
        const float *x = (const float *)spk_input(call, 0) + run / count * width;
        spk_floats weight = spk_splat(spk_stream_weight(call, run));
        for (size_t column = 0; column < width; column += SPK_LANES) {
            size_t at = run * width + column;
            size_t left = width - column;
            spk_floats before = streams ? spk_load_some(streams + at, left) : spk_splat(0.0F);
            spk_store_some(y + at, spk_fma(spk_load_some(x + column, left), weight, before), left);
        }
    }
}

static void write_streams(const spk_call *call) {
    spk_run_rows(call, write_rows);
}

void spk_use_tuned_streams(spk_kernels *kernels) {
    kernels->ops[SPK_OP_READ_STREAMS].run = read_streams;
    kernels->ops[SPK_OP_WRITE_STREAMS].run = write_streams;
}
