/* What the compressor and compressed attention share. */
#ifndef SPK_CUDA_COMPRESSION_CUH
#define SPK_CUDA_COMPRESSION_CUH

#include "compression.h"

#include "chain.cuh"
#include "weighted_mean.cuh"

#include <math.h>

/* The cosine and the sine for the pair that begins at this element. A negative position turns back.
 */
DEVICE float2 turn_of(const cuda_tail_turns &turns, int32_t position, uint32_t element) {
    uint32_t pair = (element + 2 * turns.pairs - turns.width) / 2;
    float2 turn = {1, 0};
    if (pair < turns.pairs) {
        sincosf(float(position) * turns.frequencies[pair], &turn.y, &turn.x);
    }
    return turn;
}

DEVICE float2 turned(float2 pair, float2 turn) {
    return {fmaf(pair.x, turn.x, -pair.y * turn.y), fmaf(pair.y, turn.x, pair.x * turn.y)};
}

/* The row that stands for a position of a token's sequence. */
DEVICE uint8_t *row_of(const cuda_paged_rows &cache, uint32_t token, uint32_t position) {
    size_t page =
        cache.table[size_t(cache.table_rows[token]) * cache.table_columns + position / 64];
    return static_cast<uint8_t *>(cache.memory) +
           (page * cache.rows + position % 64 * cache.rows / 64) * cache.row_bytes;
}

constexpr uint32_t compress_threads = CUDA_COMPRESSED_WIDTH / 2;

/* A whole block keeps a token's values and gates, and each thread gets a pair of the result, or
 * zeros beyond it. What is in the submit is read from there, so no block waits for another's store.
 */
DEVICE float2 compress_token(const cuda_compression &own, uint32_t token) {
    uint32_t half = own.turns.width / 2;
    uint32_t pairs = own.runs * half;
    uint32_t pair = least(threadIdx.x, half - 1);
    bool live = threadIdx.x < half;
    uint32_t length = own.turns.positions[token] + 1;
    void *kept = row_of(own.kept, token, length - 1);
    for (uint32_t each = threadIdx.x; each < pairs; each += blockDim.x) {
        place<float2>(kept, each) = at<float2>(own.values, size_t(token) * pairs + each);
        place<float2>(kept, pairs + each) = at<float2>(own.gates, size_t(token) * pairs + each);
    }
    float2 y = {};
    if (length % own.block == 0) {
        float2 weight = at<float2>(own.weight, pair);
        WeightedMean means[2];
#pragma unroll 8
        for (uint32_t back = 0; back < least(own.runs * own.block, length); back++) {
            uint32_t position = length - 1 - back;
            uint32_t column = (back < own.block ? pairs - half : 0) + pair;
            const float2 *values = &at<float2>(row_of(own.kept, token, position), 0);
            const float2 *gates = values + pairs;
            if (back <= token && own.kept.table_rows[token - back] == own.kept.table_rows[token]) {
                values = &at<float2>(own.values, size_t(token - back) * pairs);
                gates = &at<float2>(own.gates, size_t(token - back) * pairs);
            }
            float2 value = values[column];
            float2 gate = gates[column];
            float2 bias = at<float2>(own.biases, (position & (own.block - 1)) * pairs + column);
            means[0].add(value.x, gate.x + bias.x);
            means[1].add(value.y, gate.y + bias.y);
        }
        y = {means[0].sum / means[0].total, means[1].sum / means[1].total};
        float squares = run_sum(live ? fmaf(y.x, y.x, y.y * y.y) : 0);
        float factor = rsqrtf(squares / float(own.turns.width) + own.epsilon);
        y = turned({y.x * factor * weight.x, y.y * factor * weight.y},
                   turn_of(own.turns, int32_t(length - own.block), 2 * pair));
    }
    return live ? y : float2{};
}

#endif
