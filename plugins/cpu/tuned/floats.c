/* Multiplies F32, F16 and BF16 weights, in the file's layout, with float inputs. Each product has
 * one vector of sums to itself, so its bits do not depend on its neighbours. */
#include "cpu/tuned/tiles.h"

enum {
    ROWS = 4,
    TOKENS = SPK_REGISTERS == 32 ? 5 : 3
};

typedef struct float_job {
    const uint8_t *rows[ROWS];
    const float *const *inputs;
    size_t columns;
    size_t ahead; /* bytes from each row to the one that takes its place next */
    float *results;
} float_job;

SPK_INLINE size_t element_bytes(uint32_t type) {
    return type == SPK_TYPE_F32 ? 4 : 2;
}

SPK_INLINE spk_floats load_weights(const uint8_t *source, uint32_t type, size_t left) {
    uint8_t padded[SPK_VECTOR_BYTES];
    if (left < SPK_LANES) {
        memset(padded, 0, sizeof padded);
        source = memcpy(padded, source, left * element_bytes(type));
    }
    if (type == SPK_TYPE_F16) {
        return spk_load_f16(source);
    }
    return (spk_floats)(type == SPK_TYPE_F32 ? spk_load_words(source) : spk_load_u16(source) << 16);
}

SPK_INLINE void add_columns(const float_job *job, uint32_t type, int tokens, size_t column,
                            spk_floats sums[TOKENS][ROWS]) {
    SPK_UNROLL
    for (int row = 0; row < ROWS; row++) {
        const uint8_t *source = job->rows[row] + column * element_bytes(type);
        spk_floats weights = load_weights(source, type, SPK_LANES);
        if (tokens == 1) {
            __builtin_prefetch(source + job->ahead);
        }
        SPK_UNROLL
        for (int token = 0; token < tokens; token++) {
            sums[token][row] =
                spk_fma(weights, spk_load(job->inputs[token] + column), sums[token][row]);
        }
    }
}

SPK_INLINE void multiply_block(const float_job *job, uint32_t type, int tokens) {
    spk_floats sums[TOKENS][ROWS] = {0};
    for (size_t column = 0; column + SPK_LANES <= job->columns; column += SPK_LANES) {
        add_columns(job, type, tokens, column, sums);
    }
    SPK_UNROLL
    for (int token = 0; token < tokens; token++) {
        SPK_UNROLL
        for (int row = 0; row < ROWS; row++) {
            job->results[token * SPK_TASK_ROWS + row] = spk_sum_lanes(sums[token][row]);
        }
    }
}

/* The columns that do not fill a vector. */
static void add_last_columns(const float_job *job, uint32_t type, size_t tokens) {
    size_t left = job->columns % SPK_LANES;
    size_t column = job->columns - left;
    for (size_t row = 0; left && row < ROWS; row++) {
        spk_floats weights =
            load_weights(job->rows[row] + column * element_bytes(type), type, left);
        for (size_t token = 0; token < tokens; token++) {
            job->results[token * SPK_TASK_ROWS + row] +=
                spk_sum_lanes(weights * spk_load_some(job->inputs[token] + column, left));
        }
    }
}

SPK_INLINE void multiply_tokens(float_job job, uint32_t type, size_t count) {
    while (count) {
        size_t taken = count >= TOKENS ? TOKENS : spk_least(count, 2);
        if (taken == TOKENS) {
            multiply_block(&job, type, TOKENS);
        } else if (taken == 2) {
            multiply_block(&job, type, 2);
        } else {
            multiply_block(&job, type, 1);
        }
        count -= taken;
        job.inputs += taken;
        job.results += taken * SPK_TASK_ROWS;
    }
}

void spk_multiply_floats(const spk_tensor *matrix, const uint8_t *weights, size_t rows,
                         const float *const *inputs, size_t count, float *results) {
    size_t row_bytes = matrix->columns * element_bytes(matrix->type);
    for (size_t top = 0; top < rows; top += ROWS) {
        float_job job = {.inputs = inputs,
                         .columns = matrix->columns,
                         .ahead = ROWS * row_bytes,
                         .results = results + top};
        for (size_t row = 0; row < ROWS; row++) {
            job.rows[row] = weights + spk_least(top + row, rows - 1) * row_bytes;
        }
        if (matrix->type == SPK_TYPE_F32) {
            multiply_tokens(job, SPK_TYPE_F32, count);
        } else if (matrix->type == SPK_TYPE_F16) {
            multiply_tokens(job, SPK_TYPE_F16, count);
        } else {
            multiply_tokens(job, SPK_TYPE_BF16, count);
        }
        add_last_columns(&job, matrix->type, count);
    }
}
