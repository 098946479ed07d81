/* Multiplies F32, F16 and BF16 weights that are in the file's layout: matrices too low for a tile,
 * and widened FP8. Each product has one vector of sums to itself, so its bits do not depend on its
 * neighbours. */
#include "cpu/tuned/tiles.h"

enum {
    ROWS = 4,
    TOKENS = SPK_REGISTERS == 32 ? 4 : 3,
    /* The last so many tokens, as of a step with drafts, go in one pass over half as many rows. */
    MOST_TOKENS = 5,
};

typedef struct float_job {
    const uint8_t *rows[ROWS];
    const float *inputs[MOST_TOKENS];
    size_t vectors; /* in a row */
    bool is_first;  /* of the tokens that meet these rows, so the next rows are still in memory */
    const uint8_t *next_rows;
    float *results;
} float_job;

SPK_INLINE size_t element_bytes(uint32_t type) {
    return type == SPK_TYPE_F16 || type == SPK_TYPE_BF16 ? 2 : 4;
}

SPK_INLINE spk_floats load_weights(const uint8_t *source, uint32_t type) {
    if (type == SPK_TYPE_F16) {
        return spk_load_f16(source);
    }
    return (spk_floats)(type == SPK_TYPE_BF16 ? spk_load_u16(source) << 16
                                              : spk_load_words(source));
}

SPK_INLINE size_t rows_for(size_t tokens) {
    return tokens > TOKENS ? ROWS / 2 : ROWS;
}

/* Whichever are fewer, the rows or the tokens, stay in registers. */
SPK_INLINE void add_columns(const float_job *job, uint32_t type, size_t tokens, size_t column,
                            spk_floats sums[MOST_TOKENS][ROWS]) {
    size_t rows = rows_for(tokens);
    bool by_token = tokens > TOKENS;
    SPK_UNROLL
    for (size_t at = 0; at < rows * tokens; at++) {
        size_t row = by_token ? at % rows : at / tokens;
        size_t token = by_token ? at / rows : at % tokens;
        spk_floats weights = load_weights(job->rows[row] + column * element_bytes(type), type);
        sums[token][row] =
            spk_fma(weights, spk_load(job->inputs[token] + column), sums[token][row]);
    }
}

SPK_INLINE void multiply_block(const float_job *job, uint32_t type, size_t tokens) {
    spk_floats sums[MOST_TOKENS][ROWS] = {0};
    size_t taken = rows_for(tokens) * SPK_LANES * element_bytes(type);
    const uint8_t *due = job->next_rows;
    size_t step = job->is_first ? taken : 0;
    for (size_t column = 0; column < job->vectors * SPK_LANES; column += SPK_LANES, due += step) {
        spk_prefetch(due, taken);
        add_columns(job, type, tokens, column, sums);
    }
    SPK_UNROLL
    for (size_t token = 0; token < tokens; token++) {
        SPK_UNROLL
        for (size_t row = 0; row < rows_for(tokens); row++) {
            job->results[token * SPK_TASK_ROWS + row] = spk_sum_lanes(sums[token][row]);
        }
    }
}

SPK_INLINE void multiply_rows(float_job job, uint32_t type, size_t tokens, const uint8_t *weights,
                              size_t rows, size_t row_bytes) {
    size_t height = rows_for(tokens);
    for (size_t top = 0; top < rows; top += height, job.results += height) {
        for (size_t row = 0; row < ROWS; row++) {
            job.rows[row] = weights + spk_least(top + row, rows - 1) * row_bytes;
        }
        job.next_rows = weights + (top + height) * row_bytes;
        if (tokens == MOST_TOKENS) {
            multiply_block(&job, type, MOST_TOKENS);
        } else if (tokens == 4) {
            multiply_block(&job, type, 4);
        } else if (tokens == 3) {
            multiply_block(&job, type, 3);
        } else if (tokens == 2) {
            multiply_block(&job, type, 2);
        } else {
            multiply_block(&job, type, 1);
        }
    }
}

/* Gives the number of columns that it has taken, which fill whole vectors. */
static size_t multiply_tokens(const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                              float_job job, size_t tokens) {
    size_t row_bytes = matrix->row_bytes;
    job.vectors = matrix->columns / SPK_LANES;
    if (matrix->type == SPK_TYPE_F32) {
        multiply_rows(job, SPK_TYPE_F32, tokens, weights, rows, row_bytes);
    } else if (matrix->type == SPK_TYPE_F16) {
        multiply_rows(job, SPK_TYPE_F16, tokens, weights, rows, row_bytes);
    } else {
        multiply_rows(job, SPK_TYPE_BF16, tokens, weights, rows, row_bytes);
    }
    return job.vectors * SPK_LANES;
}

static void add_last_columns(const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                             size_t first, const float *input, float *results) {
    size_t size = element_bytes(matrix->type);
    for (size_t column = first; column < matrix->columns; column += SPK_LANES) {
        size_t left = spk_least(matrix->columns - column, SPK_LANES);
        for (size_t row = 0; row < rows; row++) {
            uint8_t padded[SPK_VECTOR_BYTES] = {0};
            memcpy(padded, weights + (row * matrix->columns + column) * size, left * size);
            results[row] += spk_sum_lanes(load_weights(padded, matrix->type) *
                                          spk_load_some(input + column, left));
        }
    }
}

void spk_multiply_floats(const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                         const float *const *inputs, size_t count, float *results) {
    for (bool is_first = true; count; is_first = false) {
        size_t tokens = count <= MOST_TOKENS ? count : TOKENS;
        float_job job = {.is_first = is_first, .results = results};
        memcpy(job.inputs, inputs, tokens * sizeof *inputs);
        size_t taken = multiply_tokens(matrix, weights, rows, job, tokens);
        for (; tokens; tokens--, count--, results += SPK_TASK_ROWS) {
            add_last_columns(matrix, weights, rows, taken, *inputs++, results);
        }
    }
}
