/* Vector versions of layer norm and GELU. */
#include "cpu/tuned/gate.h"
#include "cpu/tuned/tuned.h"
#include "cpu/tuned/vector.h"

#include <math.h>

/* Lanes past the end are zero. */
SPK_INLINE spk_floats centred(const float *x, size_t left, float mean) {
    spk_ints live = spk_lane_numbers() < (int32_t)spk_least(left, SPK_LANES);
    return spk_select(live, spk_load_some(x, left) - mean, spk_splat(0));
}

static void layer_norm_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    float epsilon = call->nodes[0]->parameters.layer_norm.epsilon;
    const float *weight = spk_input(call, 1);
    const float *bias = spk_input(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        spk_floats sum = {0};
        spk_floats squares = {0};
        for (size_t at = 0; at < columns; at += SPK_LANES) {
            sum += spk_load_some(x + at, columns - at);
        }
        float mean = spk_sum_lanes(sum) / (float)columns;
        for (size_t at = 0; at < columns; at += SPK_LANES) {
            spk_floats value = centred(x + at, columns - at, mean);
            squares = spk_fma(value, value, squares);
        }
        float factor = 1.0F / sqrtf(spk_sum_lanes(squares) / (float)columns + epsilon);
        for (size_t at = 0; at < columns; at += SPK_LANES) {
            size_t left = columns - at;
            spk_store_some(y + at,
                           spk_fma((spk_load_some(x + at, left) - mean) * factor,
                                   spk_load_some(weight + at, left),
                                   spk_load_some(bias + at, left)),
                           left);
        }
    }
}

static void layer_norm(const spk_call *call) {
    spk_run_rows(call, layer_norm_rows);
}

/* The normal distribution's tail beyond |x|, within 1e-7 (Abramowitz and Stegun, 26.2.17). */
SPK_INLINE spk_floats normal_tail(spk_floats x) {
    spk_floats t = 1.0F / spk_fma(spk_abs(x), spk_splat(0.2316419F), spk_splat(1.0F));
    spk_floats series = spk_fma(t, spk_splat(1.330274429F), spk_splat(-1.821255978F));
    series = spk_fma(series, t, spk_splat(1.781477937F));
    series = spk_fma(series, t, spk_splat(-0.356563782F));
    series = spk_fma(series, t, spk_splat(0.319381530F));
    return series * t * 0.398942280F * spk_exp(-0.5F * x * x);
}

static void gelu_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    const float *x = spk_input(call, 0);
    float *y = spk_output(call, 0);
    bool by_tanh = call->nodes[0]->parameters.gelu.by_tanh;
    spk_gate gate = spk_gate_of(&(spk_parameters){.gate.activation = SPK_ACTIVATION_GELU});
    for (size_t at = first * columns, stop = end * columns; at < stop; at += SPK_LANES) {
        spk_floats value = spk_load_some(x + at, stop - at);
        if (by_tanh) {
            spk_store_some(y + at, spk_apply_gate(&gate, value, spk_splat(1.0F)), stop - at);
            continue;
        }
        spk_floats tail = normal_tail(value);
        spk_store_some(y + at, value * spk_select(value > 0, 1.0F - tail, tail), stop - at);
    }
}

static void gelu(const spk_call *call) {
    spk_run_rows(call, gelu_rows);
}

void spk_use_tuned_encoders(spk_kernels *kernels) {
    kernels->ops[SPK_OP_LAYER_NORM].run = layer_norm;
    kernels->ops[SPK_OP_GELU].run = gelu;
}
