/* Multiplies a float tile (float_tiles.h) with a group of inputs. A product is summed in the order
 * of its columns, a panel at a time, so its bits do not depend on its neighbours. */
#include "cpu/tuned/float_tiles.h"

enum {
    STRIP_VECTORS = SPK_FLOAT_STRIP_ROWS / SPK_LANES,
    TILE_VECTORS = SPK_TASK_ROWS / SPK_LANES,
    MOST_SUMS = SPK_REGISTERS * 3 / 4,
    MOST_TOKENS = SPK_LANES == 16 ? 12 : 6,
};

/* A panel of a tile, and the tokens that meet it next. */
typedef struct panel_job {
    const uint8_t *weights;
    size_t strip_bytes;
    size_t words;
    size_t ahead; /* from the weights to those that are worth fetching; 0 once that is done */
    const float *inputs;
    float *results;
} panel_job;

static void copy_panel(const float *input, size_t left, bool pairs, float *copy) {
    for (size_t at = 0; at < SPK_PANEL_COLUMNS; at += SPK_LANES) {
        spk_store(copy + at, at < left ? spk_load_some(input + at, left - at) : spk_splat(0.0F));
    }
#ifdef SPK_BF16_PAIRS
    for (size_t at = 0; pairs && at < SPK_PANEL_COLUMNS; at += 2 * SPK_LANES) {
        spk_store(copy + at / 2, (spk_floats)spk_to_bf16_pairs(spk_load(copy + at),
                                                               spk_load(copy + at + SPK_LANES)));
    }
#endif
    (void)pairs;
}

void spk_copy_inputs(const spk_matrix *matrix, const spk_rounded *copies,
                     const float *const *inputs, size_t first) {
    size_t end = spk_least(first + SPK_ROUNDED_TOGETHER, copies->count);
    for (size_t token = first; token < end; token++) {
        for (size_t column = 0; column < matrix->columns; column += SPK_PANEL_COLUMNS) {
            copy_panel(inputs[token] + column, matrix->columns - column,
                       spk_takes_pairs(matrix->type),
                       (float *)copies->spans + column * copies->count + token * SPK_PANEL_COLUMNS);
        }
    }
}

/* The multiplications that a word takes. */
SPK_INLINE size_t steps_of(uint32_t type) {
    return type == SPK_TYPE_F32 || spk_takes_pairs(type) ? 1 : 2;
}

SPK_INLINE spk_floats load_weights(uint32_t type, const uint8_t *line, size_t vector, size_t step) {
    if (type == SPK_TYPE_F16) {
        return spk_load_f16(line + (step * SPK_FLOAT_STRIP_ROWS + vector * SPK_LANES) * 2);
    }
    spk_words words = spk_load_words(line + vector * SPK_VECTOR_BYTES);
    return (spk_floats)(steps_of(type) == 1 ? words : step ? words & 0xFFFF0000 : words << 16);
}

SPK_INLINE spk_floats multiply_add(uint32_t type, spk_floats a, spk_floats b, spk_floats sum) {
#ifdef SPK_BF16_PAIRS
    if (spk_takes_pairs(type)) {
        return spk_dot_bf16_pairs(a, b, sum);
    }
#endif
    (void)type;
    return spk_fma(a, b, sum);
}

/* Whichever are fewer, the weights or the inputs, stay in registers. */
SPK_INLINE void add_step(uint32_t type, const uint8_t *line, size_t strip_bytes, size_t step,
                         const float *inputs, size_t tokens, size_t vectors,
                         spk_floats sums[MOST_TOKENS][TILE_VECTORS]) {
    bool by_token = tokens > vectors;
    size_t more = by_token ? tokens : vectors;
    size_t fewer = by_token ? vectors : tokens;
    SPK_UNROLL
    for (size_t outer = 0; outer < more; outer++) {
        SPK_UNROLL
        for (size_t inner = 0; inner < fewer; inner++) {
            size_t token = by_token ? outer : inner;
            size_t vector = by_token ? inner : outer;
            spk_floats weights = load_weights(type, line + vector / STRIP_VECTORS * strip_bytes,
                                              vector % STRIP_VECTORS, step);
            sums[token][vector] = multiply_add(
                type, weights, spk_splat(inputs[token * SPK_PANEL_COLUMNS]), sums[token][vector]);
        }
    }
}

SPK_INLINE void multiply_strips(const panel_job *job, uint32_t type, size_t tokens, size_t first,
                                size_t strips) {
    size_t vectors = strips * STRIP_VECTORS;
    size_t steps = steps_of(type);
    spk_floats sums[MOST_TOKENS][TILE_VECTORS] = {0};
    const uint8_t *line = job->weights + first * job->strip_bytes;
    const float *inputs = job->inputs;
    SPK_KEEP_LOOP
    for (size_t word = 0; word < job->words; word++, line += SPK_CACHE_LINE) {
        SPK_UNROLL
        for (size_t strip = 0; strip < strips; strip++) {
            spk_prefetch(line + strip * job->strip_bytes + job->ahead, 1);
        }
        SPK_UNROLL
        for (size_t step = 0; step < steps; step++) {
            add_step(type, line, job->strip_bytes, step, inputs++, tokens, vectors, sums);
        }
    }
    SPK_UNROLL
    for (size_t token = 0; token < tokens; token++) {
        SPK_UNROLL
        for (size_t vector = 0; vector < vectors; vector++) {
            float *result = job->results + token * SPK_TASK_ROWS + first * SPK_FLOAT_STRIP_ROWS +
                            vector * SPK_LANES;
            spk_store(result, spk_load(result) + sums[token][vector]);
        }
    }
}

SPK_INLINE void multiply_tokens(panel_job *job, uint32_t type, size_t tokens) {
    size_t strips = tokens * TILE_VECTORS <= MOST_SUMS ? 2 : 1;
    SPK_KEEP_LOOP
    for (size_t first = 0; first < 2; first += strips) {
        multiply_strips(job, type, tokens, first, strips);
    }
    job->inputs += tokens * SPK_PANEL_COLUMNS;
    job->results += tokens * SPK_TASK_ROWS;
    job->ahead = 0;
}

SPK_INLINE void multiply_panel(panel_job job, uint32_t type, size_t count) {
    for (; count >= MOST_TOKENS; count -= MOST_TOKENS) {
        multiply_tokens(&job, type, MOST_TOKENS);
    }
    if (MOST_TOKENS > 6 && count >= 6) {
        multiply_tokens(&job, type, 6);
        count -= 6;
    }
    if (count == 5) {
        multiply_tokens(&job, type, 5);
    } else if (count == 4) {
        multiply_tokens(&job, type, 4);
    } else if (count == 3) {
        multiply_tokens(&job, type, 3);
    } else if (count == 2) {
        multiply_tokens(&job, type, 2);
    } else if (count == 1) {
        multiply_tokens(&job, type, 1);
    }
}

void spk_multiply_float_tile(const spk_matrix *matrix, const uint8_t *tile,
                             const spk_rounded *copies, float *results) {
    size_t count = copies->count;
    size_t words = matrix->float_tile_words;
    size_t panel_words = SPK_PANEL_COLUMNS / (matrix->type == SPK_TYPE_F32 ? 1U : 2U);
    panel_job job = {.strip_bytes = words * SPK_CACHE_LINE,
                     .inputs = (const float *)copies->spans,
                     .results = results};
    memset(results, 0, count * SPK_TASK_ROWS * sizeof *results);
    for (size_t word = 0; word < words; word += panel_words) {
        job.weights = tile + word * SPK_CACHE_LINE;
        job.words = spk_least(panel_words, words - word);
        job.ahead = job.words * SPK_CACHE_LINE + (word + job.words == words ? job.strip_bytes : 0);
        if (matrix->type == SPK_TYPE_F32) {
            multiply_panel(job, SPK_TYPE_F32, count);
        } else if (matrix->type == SPK_TYPE_F16) {
            multiply_panel(job, SPK_TYPE_F16, count);
        } else {
            multiply_panel(job, SPK_TYPE_BF16, count);
        }
        job.inputs += count * SPK_PANEL_COLUMNS;
    }
}
