/* The vector arithmetic of Mamba2's selective scan. */
#include "cpu-generic/scan.h"
#include "cpu/tuned/tuned.h"

/* Rows that share each load of the key and the query. */
#define TOGETHER 4

SPK_INLINE void advance_lanes(const spk_scan_token *token, int rows, size_t size, size_t at,
                              size_t left, const float *from, float *to, const spk_floats *inputs,
                              spk_floats *sums) {
    spk_floats key = spk_load_some(token->key + at, left);
    spk_floats query = spk_load_some(token->query + at, left);
    SPK_UNROLL
    for (int row = 0; row < rows; row++) {
        size_t place = (size_t)row * size + at;
        spk_floats state =
            spk_fma(inputs[row], key, spk_load_some(from + place, left) * token->retention);
        spk_store_some(to + place, state, left);
        sums[row] = spk_fma(state, query, sums[row]);
    }
}

/* The token is a copy, which no store to the state can change. */
SPK_INLINE void advance_together(spk_scan_token token, size_t first, int rows, size_t size,
                                 const float *from, float *to) {
    const float *values = token.value + first;
    spk_floats inputs[TOGETHER];
    spk_floats sums[TOGETHER] = {0};
    SPK_UNROLL
    for (int row = 0; row < rows; row++) {
        inputs[row] = spk_splat(token.step * values[row]);
    }
    size_t at = 0;
    for (; at + SPK_LANES <= size; at += SPK_LANES) {
        advance_lanes(&token, rows, size, at, SPK_LANES, from, to, inputs, sums);
    }
    if (at < size) {
        advance_lanes(&token, rows, size, at, size - at, from, to, inputs, sums);
    }
    if (token.y) {
        SPK_UNROLL
        for (int row = 0; row < rows; row++) {
            token.y[first + (size_t)row] = spk_sum_lanes(sums[row]) + token.skip * values[row];
        }
    }
}

static void advance_rows(const spk_scan_token *token, size_t first, size_t count, size_t size,
                         const float *from, float *to) {
    size_t done = 0;
    for (; done + TOGETHER <= count; done += TOGETHER) {
        advance_together(*token, first + done, TOGETHER, size, from + done * size,
                         to + done * size);
    }
    for (; done < count; done++) {
        advance_together(*token, first + done, 1, size, from + done * size, to + done * size);
    }
}

static void scan(const spk_call *call) {
    spk_scan(call, advance_rows);
}

void spk_use_tuned_scan(spk_kernels *kernels) {
    kernels->ops[SPK_OP_SCAN] = (spk_kernel){scan, spk_scan_workspace};
}
