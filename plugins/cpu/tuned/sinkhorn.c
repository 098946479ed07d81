/* Vector versions of the ops that collapse and mix the streams of hyper-connections. */
#include "cpu-generic/sinkhorn.h"

#include "cpu/tuned/tuned.h"

/* y = `weight` * x, plus each of the streams times its weight; those lie `stride` apart. */
SPK_INLINE void combine(float *y, size_t width, const float *x, float weight, const float *streams,
                        size_t count, const float *weights, size_t stride) {
    for (size_t column = 0; column < width; column += SPK_LANES) {
        size_t left = width - column;
        spk_floats sum = spk_load_some(x + column, left) * weight;
        for (size_t stream = 0; stream < count; stream++) {
            sum = spk_fma(spk_load_some(streams + stream * width + column, left),
                          spk_splat(weights[stream * stride]), sum);
        }
        spk_store_some(y + column, sum, left);
    }
}

static float sum_of_squares(const float *x, size_t count) {
    spk_floats sums[4] = {0};
    size_t at = 0;
    for (; at + 4 * SPK_LANES <= count; at += 4 * SPK_LANES) {
        SPK_UNROLL
        for (size_t part = 0; part < 4; part++) {
            spk_floats value = spk_load(x + at + part * SPK_LANES);
            sums[part] = spk_fma(value, value, sums[part]);
        }
    }
    for (; at < count; at += SPK_LANES) {
        spk_floats value = spk_load_some(x + at, count - at);
        sums[0] = spk_fma(value, value, sums[0]);
    }
    return spk_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void collapse_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t all = call->nodes[0]->inputs[0]->columns;
    size_t width = call->nodes[0]->outputs[0]->columns;
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * all;
        float weights[SPK_MAX_MIXED_STREAMS] = {0};
        spk_weigh_streams(call, row, sum_of_squares(x, all), weights);
        combine((float *)spk_output(call, 0) + row * width, width, x, weights[0], x + width,
                all / width - 1, weights + 1, 1);
    }
}

static void collapse_streams(const spk_call *call) {
    spk_run_light(call, spk_rows(call), call->nodes[0]->inputs[0]->columns, collapse_rows, call);
}

/* A task is one stream of one row, so that a single token has several. */
static void mix_runs(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t width = call->nodes[0]->inputs[0]->columns;
    size_t count = call->nodes[0]->outputs[0]->columns / width;
    for (size_t run = first; run < end; run++) {
        size_t row = run / count;
        const float *mixes =
            (const float *)spk_input(call, 1) + row * (count + 1) * count + run % count;
        combine((float *)spk_output(call, 0) + run * width, width,
                (const float *)spk_input(call, 0) + row * width, mixes[0],
                (const float *)spk_input(call, 2) + row * count * width, count, mixes + count,
                count);
    }
}

static void mix_streams(const spk_call *call) {
    uint32_t width = call->nodes[0]->inputs[0]->columns;
    uint32_t count = call->nodes[0]->outputs[0]->columns / width;
    spk_run_light(call, spk_rows(call) * count, width, mix_runs, call);
}

void spk_use_tuned_sinkhorn(spk_kernels *kernels) {
    kernels->ops[SPK_OP_COLLAPSE_STREAMS].run = collapse_streams;
    kernels->ops[SPK_OP_MIX_STREAMS].run = mix_streams;
}
