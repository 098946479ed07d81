/* What both kinds of attention are made of: a warp holds 16 queries, and folds runs of cached
 * positions, staged in shared memory, into a running softmax. */
#ifndef SPK_CUDA_ATTENTION_CUH
#define SPK_CUDA_ATTENTION_CUH

#include "formats/pair.cuh"
#include "operand.cuh"

#include <math.h>

/* Piece `piece` of a staged row. Pieces are 16 bytes, swizzled against bank conflicts. */
template <int Width> DEVICE uint32_t staged_offset(uint32_t row, uint32_t piece) {
    return row * Width * 2 + (piece ^ row % 8) * 16;
}

/* The same for a piece that is a constant, and a lane's few more within the same eight. Written so,
 * all but a few addresses are constants too. */
template <int Width> DEVICE uint32_t staged_offset(uint32_t row, uint32_t piece, uint32_t more) {
    return staged_offset<Width>(row, piece % 8 + more) + piece / 8 * 128;
}

/* Staged row r is row `first` + r of a slab, or of one part of it. */
struct Consecutive {
    const uint8_t *slab;
    int32_t first;

    DEVICE Consecutive around(uint32_t) const {
        return *this;
    }
};

/* Stages rows as F16, as one group of copies. `rows.around(r)` is a Consecutive that is right for
 * row r. Rows from `live` on, where a page holds another sequence's leavings, become zeros. */
template <int Width, int Rows, int Threads, class Source>
DEVICE void stage_rows(uint8_t *stage, const Source &rows, bool quantized, uint32_t live,
                       uint32_t thread) {
    if (!quantized) {
#pragma unroll
        for (uint32_t round = 0; round < Rows * Width / 8 / Threads; round++) {
            uint32_t item = round * Threads + thread;
            uint32_t row = item / (Width / 8);
            Consecutive own = rows.around(row);
            copy_start(stage + staged_offset<Width>(row, item % (Width / 8)),
                       own.slab + own.first * Width * 2 + item * 16, row < live);
        }
        copy_commit();
        return;
    }
    constexpr uint32_t rounds = Rows * Width / 16 / Threads;
    uint4 bytes[rounds];
    uint32_t scales[rounds];
#pragma unroll
    for (uint32_t round = 0; round < rounds; round++) {
        Consecutive own = rows.around((round * Threads + thread) / (Width / 16));
        uint32_t item = own.first * (Width / 16) + round * Threads + thread;
        bytes[round] = at<uint4>(own.slab, item);
        scales[round] = at<uint16_t>(own.slab + 64 * Width, item / 2);
    }
#pragma unroll
    for (uint32_t round = 0; round < rounds; round++) {
        uint32_t item = round * Threads + thread;
        uint32_t row = item / (Width / 16);
        uint32_t scale = row < live ? pair_low(scales[round]) : 0;
        uint32_t words[] = {bytes[round].x, bytes[round].y, bytes[round].z, bytes[round].w};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            place<uint4>(stage + staged_offset<Width>(row, item % (Width / 16) * 2 + half),
                         0) = {pair_multiply(byte_pair(words[2 * half], 0, 128), scale),
                               pair_multiply(byte_pair(words[2 * half], 1, 128), scale),
                               pair_multiply(byte_pair(words[2 * half + 1], 0, 128), scale),
                               pair_multiply(byte_pair(words[2 * half + 1], 1, 128), scale)};
        }
    }
    copy_commit();
}

/* The keys of a head in one of a token's pages. Unless they are latent, and so the values too, the
 * values are the next slab. */
template <bool Latent = false>
DEVICE const uint8_t *key_slab(const cuda_attention &attention, int32_t page, uint32_t kv_head) {
    return attention.cache +
           (size_t(page) * attention.kv_heads + kv_head) * (Latent ? 1 : 2) * attention.slab_bytes;
}

DEVICE const int32_t *pages_of(const cuda_attention &attention, uint32_t token) {
    return attention.page_table + size_t(attention.table_rows[token]) * attention.table_columns;
}

/* The first position that a token sees. */
DEVICE int32_t window_start(const cuda_attention &attention, int32_t position) {
    int32_t start = position - int32_t(attention.window - 1);
    return start > 0 ? start : 0;
}

DEVICE int32_t ahead_of(const cuda_attention &attention, uint32_t token) {
    return attention.aheads ? attention.aheads[token] : 0;
}

/* A head's sink as a score. */
DEVICE float sink_of(const cuda_attention &attention, uint32_t head) {
    return attention.sinks ? attention.sinks[head] * float(M_LOG2E) : -INFINITY;
}

/* The greatest score of a query that has seen no position yet. Unlike -infinity, it can be taken
 * from itself. */
constexpr float no_score = -1e30F;

/* The results of two `multiply`s, side by side, as the first operand of another. */
DEVICE uint4 as_first_operand(const float (&near)[4], const float (&far)[4]) {
    return {pair_of(near[0], near[1]), pair_of(near[2], near[3]), pair_of(far[0], far[1]),
            pair_of(far[2], far[3])};
}

/* Lane 4g + t holds queries g and g + 8. Scores are kept in powers of two. A head of 512 would not
 * fit a warp's registers, so two warps each take one part of it, and add up their scores. */
template <int Width, int Run> struct Softmax {
    uint4 queries[Width / 16];
    float outputs[Width / 8][4] = {};
    float greatest[2] = {no_score, no_score};
    float sums[2] = {}; /* of this lane's positions */
    float scores[Run / 8][4];

    DEVICE void load_queries(const uint16_t *first, const uint16_t *second, uint32_t lane) {
#pragma unroll
        for (uint32_t step = 0; step < Width / 16; step++) {
            uint32_t pair = 8 * step + lane % 4;
            queries[step] = {at<uint32_t>(first, pair), at<uint32_t>(second, pair),
                             at<uint32_t>(first, pair + 4), at<uint32_t>(second, pair + 4)};
        }
    }

    DEVICE void score(const uint8_t *keys, float scale, uint32_t lane) {
#pragma unroll
        for (uint32_t index = 0; index < Run / 2; index++) {
            scores[index / 4][index % 4] = 0;
        }
#pragma unroll
        for (uint32_t step = 0; step < Width / 32; step++) {
#pragma unroll
            for (uint32_t group = 0; group < Run / 8; group++) {
                uint4 b = load_matrices(keys + group * 16 * Width +
                                        staged_offset<Width>(lane % 8, 4 * step, lane / 8));
                multiply(scores[group], queries[2 * step], b.x, b.y);
                multiply(scores[group], queries[2 * step + 1], b.z, b.w);
            }
        }
#pragma unroll
        for (uint32_t index = 0; index < Run / 2; index++) {
            scores[index / 4][index % 4] *= scale * float(M_LOG2E);
        }
    }

    DEVICE void give_scores(void *to, uint32_t lane) const {
#pragma unroll
        for (uint32_t group = 0; group < Run / 8; group++) {
            const float *own = scores[group];
            place<float4>(to, 32 * group + lane) = {own[0], own[1], own[2], own[3]};
        }
    }

    DEVICE void add_scores(const void *from, uint32_t lane) {
#pragma unroll
        for (uint32_t group = 0; group < Run / 8; group++) {
            float4 other = at<float4>(from, 32 * group + lane);
            float *own = scores[group];
            own[0] += other.x;
            own[1] += other.y;
            own[2] += other.z;
            own[3] += other.w;
        }
    }

    /* Each of the lane's queries sees a window of the run's positions, up to its own `last`. */
    DEVICE void mask(int32_t first_last, int32_t second_last, uint32_t window, uint32_t lane) {
        mask(first_last, second_last, window, window, lane);
    }

    DEVICE void mask(int32_t first_last, int32_t second_last, uint32_t first_window,
                     uint32_t second_window, uint32_t lane) {
#pragma unroll
        for (uint32_t index = 0; index < Run / 2; index++) {
            int32_t position = index / 4 * 8 + lane % 4 * 2 + index % 2;
            if (uint32_t((index % 4 < 2 ? first_last : second_last) - position) >=
                (index % 4 < 2 ? first_window : second_window)) {
                scores[index / 4][index % 4] = -INFINITY;
            }
        }
    }

    DEVICE void exponentiate() {
        float shrink[2];
#pragma unroll
        for (int query = 0; query < 2; query++) {
            float top = greatest[query];
#pragma unroll
            for (uint32_t index = 0; index < Run / 4; index++) {
                top = fmaxf(top, scores[index / 2][2 * query + index % 2]);
            }
            top = lanes_max<4>(top);
            shrink[query] = power_of_two(greatest[query] - top);
            greatest[query] = top;
            sums[query] *= shrink[query];
#pragma unroll
            for (uint32_t index = 0; index < Run / 4; index++) {
                float &score = scores[index / 2][2 * query + index % 2];
                score = power_of_two(score - top);
                sums[query] += score;
            }
        }
        if (__ballot_sync(all_lanes, shrink[0] != 1 || shrink[1] != 1)) {
#pragma unroll
            for (uint32_t index = 0; index < Width / 2; index++) {
                outputs[index / 4][index % 4] *= shrink[index % 4 / 2];
            }
        }
    }

    DEVICE void add_values(const uint8_t *values, uint32_t lane) {
#pragma unroll
        for (uint32_t step = 0; step < Run / 16; step++) {
            uint4 a = as_first_operand(scores[2 * step], scores[2 * step + 1]);
#pragma unroll
            for (uint32_t group = 0; group < Width / 16; group++) {
                uint4 b =
                    load_matrices_transposed(values + step * 32 * Width +
                                             staged_offset<Width>(lane % 16, 2 * group, lane / 16));
                multiply(outputs[2 * group], a, b.x, b.y);
                multiply(outputs[2 * group + 1], a, b.z, b.w);
            }
        }
    }
};

#endif
