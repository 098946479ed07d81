/* Multiplies FP8 weights, in the file's layout, with float inputs: their range is too wide for the
 * integer kernels. A few inputs take the weights as they are widened; more share rows that are
 * widened once. Either way a product is summed in the steps of floats.c. */
#include "cpu/tuned/tiles.h"
#include "support/blocks.h"

enum {
    ROWS = 4,
    TOKENS = 2,
    STEP = 32, /* the columns of one spk_load_e4m3 */
    VECTORS = STEP / SPK_LANES,
};

/* A block is its scale, if it has one, and then its codes. */
typedef struct layout {
    size_t columns;
    size_t scale_bytes;
} layout;

#define PLAIN ((layout){STEP, 0})
#define WITH_FLOAT(columns) ((layout){columns, sizeof(float)})
#define WITH_EXPONENT ((layout){32, 1})

/* A step of a block's weights, from a column on, over SPK_E4M3_OVER_HALF. */
SPK_INLINE void load_weights(layout form, const uint8_t *block, size_t column,
                             spk_floats weights[VECTORS]) {
    spk_load_e4m3(block + form.scale_bytes + column, weights);
    if (form.scale_bytes) {
        float scale = spk_bits_to_float((uint32_t)block[0] << 23);
        if (form.scale_bytes == sizeof scale) {
            memcpy(&scale, block, sizeof scale);
        }
        SPK_UNROLL
        for (size_t vector = 0; vector < VECTORS; vector++) {
            weights[vector] *= scale;
        }
    }
}

SPK_INLINE void add_step(layout form, const uint8_t *block, size_t column,
                         const float *const *inputs, size_t first, size_t tokens,
                         spk_floats sums[TOKENS]) {
    spk_floats weights[VECTORS];
    load_weights(form, block, column, weights);
    SPK_UNROLL
    for (size_t at = 0; at < VECTORS * tokens; at++) {
        size_t token = at % tokens;
        const float *x = inputs[token] + first + column + at / tokens * SPK_LANES;
        sums[token] = spk_fma(weights[at / tokens], spk_load(x), sums[token]);
        SPK_FINISH(sums[token]);
    }
}

SPK_INLINE void multiply_directly(layout form, const spk_matrix *matrix, const uint8_t *weights,
                                  size_t rows, const float *const *inputs, size_t tokens,
                                  float *results) {
    for (size_t top = 0; top < rows; top += ROWS) {
        const uint8_t *starts[ROWS];
        for (size_t row = 0; row < ROWS; row++) {
            starts[row] = weights + spk_least(top + row, rows - 1) * matrix->row_bytes;
        }
        spk_floats sums[ROWS][TOKENS] = {0};
        for (size_t column = 0, at = 0; column < matrix->columns;
             column += form.columns, at += form.scale_bytes + form.columns) {
            /* A row's sum is one chain, so the rows take turns. */
            SPK_KEEP_LOOP
            for (size_t within = 0; within < form.columns; within += STEP) {
                SPK_UNROLL
                for (size_t row = 0; row < ROWS; row++) {
                    spk_prefetch(starts[row] + at + within + ROWS * matrix->row_bytes, 1);
                    add_step(form, starts[row] + at, within, inputs, column, tokens, sums[row]);
                }
            }
        }
        SPK_UNROLL
        for (size_t at = 0; at < tokens * ROWS; at++) {
            results[at / ROWS * SPK_TASK_ROWS + top + at % ROWS] =
                spk_sum_lanes(sums[at % ROWS][at / ROWS]);
        }
    }
}

/* Only plain codes can end inside a block. */
SPK_INLINE void widen(layout form, const uint8_t *block, size_t count, float *values) {
    for (; count >= form.columns; count -= form.columns, block += form.scale_bytes + form.columns) {
        SPK_UNROLL
        for (size_t column = 0; column < form.columns; column += STEP, values += STEP) {
            spk_floats weights[VECTORS];
            load_weights(form, block, column, weights);
            SPK_UNROLL
            for (size_t vector = 0; vector < VECTORS; vector++) {
                spk_store(values + vector * SPK_LANES, weights[vector]);
            }
        }
    }
    for (size_t index = 0; index < count; index++) {
        values[index] = spk_e4m3_to_float(block[index]) / SPK_E4M3_OVER_HALF;
    }
}

SPK_INLINE void multiply(layout form, const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                         const float *const *inputs, size_t count, float *space, float *results) {
    if (count <= SPK_MOST_DIRECT && matrix->columns % form.columns == 0) {
        for (; count >= TOKENS; count -= TOKENS, inputs += TOKENS) {
            multiply_directly(form, matrix, weights, rows, inputs, TOKENS, results);
            results += TOKENS * SPK_TASK_ROWS;
        }
        if (count) {
            multiply_directly(form, matrix, weights, rows, inputs, 1, results);
        }
        return;
    }
    const spk_matrix wide = {NULL, SPK_TYPE_F32, matrix->columns, matrix->columns * sizeof(float),
                             0};
    for (size_t top = 0; top < rows; top += SPK_WIDENED_ROWS) {
        size_t some = spk_least(SPK_WIDENED_ROWS, rows - top);
        widen(form, weights + top * matrix->row_bytes, some * matrix->columns, space);
        spk_multiply_floats(&wide, (const uint8_t *)space, some, inputs, count, results + top);
    }
}

void spk_multiply_fp8(const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                      const float *const *inputs, size_t count, float *space, float *results) {
    if (matrix->type == SPK_TYPE_F8_E4M3) {
        multiply(PLAIN, matrix, weights, rows, inputs, count, space, results);
    } else if (matrix->type == SPK_TYPE_F8_BLOCK) {
        multiply(WITH_FLOAT(64), matrix, weights, rows, inputs, count, space, results);
    } else if (matrix->type == SPK_TYPE_F8_G128) {
        multiply(WITH_FLOAT(128), matrix, weights, rows, inputs, count, space, results);
    } else {
        multiply(WITH_EXPONENT, matrix, weights, rows, inputs, count, space, results);
    }
    for (size_t token = 0; token < count; token++, results += SPK_TASK_ROWS) {
        for (size_t row = 0; row < rows; row++) {
            results[row] *= SPK_E4M3_OVER_HALF;
        }
    }
}
