/* What the compressor and compressed attention share. */
#ifndef SPK_CUDA_COMPRESSION_CUH
#define SPK_CUDA_COMPRESSION_CUH

#include "compression.h"

#include "launch.cuh"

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

#endif
