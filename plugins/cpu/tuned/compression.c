/* Vector versions of the pool of COMPRESS, and of the softmax of COMPRESSED_ATTENTION. That one
 * converts a few rows at a time, which then serve all of a task's heads as keys and as values. */
#include "cpu-generic/compression.h"

#include "cpu/tuned/tuned.h"

#include <math.h>

enum {
    ROWS = SPK_COMPRESSED_ROWS,
    TILE_HEADS = 4,
    TILE_OTHERS =
        SPK_REGISTERS == 32 ? 4 : 2, /* rows in a tile of scores; vectors in one of sums */
};

SPK_INLINE spk_floats gates_of(const spk_pooled_row *row, size_t at, size_t left) {
    return spk_load_some(row->gates + at, left) + spk_load_some(row->biases + at, left);
}

static void pool(const spk_pooled_row *rows, size_t count, size_t width, float *mean) {
    for (size_t at = 0; at < width; at += SPK_LANES) {
        size_t left = width - at;
        spk_floats greatest = spk_splat(-INFINITY);
        for (const spk_pooled_row *row = rows; row < rows + count; row++) {
            greatest = spk_max(greatest, gates_of(row, at, left));
        }
        spk_floats total = {0};
        spk_floats sum = {0};
        for (const spk_pooled_row *row = rows; row < rows + count; row++) {
            spk_floats weight = spk_exp(gates_of(row, at, left) - greatest);
            total += weight;
            sum = spk_fma(weight, spk_load_some(row->values + at, left), sum);
        }
        spk_store_some(mean + at, sum / total, left);
    }
}

static void compress(const spk_call *call) {
    spk_compress(call, pool);
}

/* Rows past the last, and the padding of each, become zeros. */
static void widen_rows(const spk_compressed_heads *heads, size_t first, size_t count) {
    size_t whole = heads->width / SPK_LANES * SPK_LANES;
    for (size_t row = 0; row < count; row++) {
        const uint8_t *halves = spk_seen_row(&heads->sight, first + row);
        float *floats = heads->rows + row * heads->stride;
        if (first + row + ROWS < heads->sight.count) {
            spk_prefetch(spk_seen_row(&heads->sight, first + row + ROWS), 2 * heads->width);
        }
        for (size_t at = 0; at < whole; at += SPK_LANES) {
            spk_store(floats + at, spk_load_f16(halves + 2 * at));
        }
        if (whole < heads->stride) {
            uint8_t rest[2 * SPK_LANES] = {0};
            memcpy(rest, halves + 2 * whole, 2 * (heads->width - whole));
            memset(floats + whole, 0, (heads->stride - whole) * sizeof *floats);
            spk_store(floats + whole, spk_load_f16(rest));
        }
    }
    memset(heads->rows + count * heads->stride, 0, (ROWS - count) * heads->stride * sizeof(float));
}

SPK_INLINE void score_tile(const float *queries, const float *rows, size_t stride, float *scores) {
    spk_floats sums[TILE_HEADS][TILE_OTHERS] = {0};
    for (size_t at = 0; at < stride; at += SPK_LANES) {
        SPK_UNROLL
        for (size_t head = 0; head < TILE_HEADS; head++) {
            spk_floats query = spk_load(queries + head * stride + at);
            SPK_UNROLL
            for (size_t row = 0; row < TILE_OTHERS; row++) {
                sums[head][row] =
                    spk_fma(query, spk_load(rows + row * stride + at), sums[head][row]);
            }
        }
    }
    SPK_UNROLL
    for (size_t head = 0; head < TILE_HEADS; head++) {
        SPK_UNROLL
        for (size_t row = 0; row < TILE_OTHERS; row++) {
            scores[head * ROWS + row] = spk_sum_lanes(sums[head][row]);
        }
    }
}

/* Turns a head's scores into weights, and gives what they make of its earlier sums. */
SPK_INLINE float weigh(spk_compressed_heads *heads, size_t head, size_t count, float *scores) {
    spk_floats before = spk_splat(heads->greatest[head]);
    spk_floats greatest = before;
    for (int32_t at = 0; at < ROWS; at += SPK_LANES) {
        spk_floats seen = spk_select(spk_lane_numbers() + at < (int32_t)count,
                                     spk_load(scores + at), spk_splat(-INFINITY));
        spk_store(scores + at, seen);
        greatest = spk_max(greatest, seen);
    }
    float top = heads->greatest[head] = spk_max_lane(greatest);
    spk_floats total = {0};
    for (size_t at = 0; at < ROWS; at += SPK_LANES) {
        spk_floats weight = spk_exp(spk_load(scores + at) - top);
        spk_store(scores + at, weight);
        total += weight;
    }
    float shrink = spk_exp(before - top)[0];
    heads->totals[head] = heads->totals[head] * shrink + spk_sum_lanes(total);
    return shrink;
}

SPK_INLINE void add_tile(float *sums, const float *rows, size_t stride, const float *weights,
                         const float *shrinks) {
    spk_floats tile[TILE_HEADS * TILE_OTHERS];
    SPK_UNROLL
    for (size_t at = 0; at < (size_t)TILE_HEADS * TILE_OTHERS; at++) {
        size_t head = at / TILE_OTHERS;
        tile[at] = spk_load(sums + head * stride + at % TILE_OTHERS * SPK_LANES) * shrinks[head];
    }
    SPK_KEEP_LOOP
    for (size_t row = 0; row < ROWS; row++) {
        SPK_UNROLL
        for (size_t at = 0; at < (size_t)TILE_HEADS * TILE_OTHERS; at++) {
            tile[at] = spk_fma(spk_load(rows + row * stride + at % TILE_OTHERS * SPK_LANES),
                               spk_splat(weights[at / TILE_OTHERS * ROWS + row]), tile[at]);
        }
    }
    SPK_UNROLL
    for (size_t at = 0; at < (size_t)TILE_HEADS * TILE_OTHERS; at++) {
        spk_store(sums + at / TILE_OTHERS * stride + at % TILE_OTHERS * SPK_LANES, tile[at]);
    }
}

static void attend(spk_compressed_heads *heads) {
    size_t stride = heads->stride;
    for (size_t first = 0; first < heads->sight.count; first += ROWS) {
        size_t count = spk_least(ROWS, heads->sight.count - first);
        widen_rows(heads, first, count);
        for (size_t head = 0; head < heads->count; head += TILE_HEADS) {
            float scores[TILE_HEADS * ROWS];
            float shrinks[TILE_HEADS];
            for (size_t row = 0; row < ROWS; row += TILE_OTHERS) {
                score_tile(heads->queries + head * stride, heads->rows + row * stride, stride,
                           scores + row);
            }
            for (size_t own = 0; own < TILE_HEADS; own++) {
                shrinks[own] = weigh(heads, head + own, count, scores + own * ROWS);
            }
            for (size_t at = 0; at < heads->width; at += (size_t)TILE_OTHERS * SPK_LANES) {
                add_tile(heads->sums + head * stride + at, heads->rows + at, stride, scores,
                         shrinks);
            }
        }
    }
}

static void compressed_attention(const spk_call *call) {
    spk_attend_compressed(call, attend);
}

void spk_use_tuned_compression(spk_kernels *kernels) {
    kernels->ops[SPK_OP_COMPRESS].run = compress;
    kernels->ops[SPK_OP_COMPRESSED_ATTENTION].run = compressed_attention;
}
