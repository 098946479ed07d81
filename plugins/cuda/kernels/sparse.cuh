/* The positions that a token of sparse attention sees, renumbered from 0. */
#ifndef SPK_CUDA_SPARSE_CUH
#define SPK_CUDA_SPARSE_CUH

#include "attention.cuh"

/* The number of a token's own position among those that it sees. */
DEVICE int32_t last_seen(const cuda_attention &attention, uint32_t token) {
    uint32_t length = attention.positions[token] + 1;
    uint32_t whole = length >> attention.block_shift;
    uint32_t skipped = attention.blocks ? whole - least(whole, attention.block_count) : 0;
    return int32_t(length - (skipped << attention.block_shift)) - 1;
}

/* Gives page * 64 + row. */
DEVICE uint32_t find_cached(const cuda_attention &attention, uint32_t token, uint32_t seen) {
    uint32_t shift = attention.block_shift;
    uint32_t whole = uint32_t(attention.positions[token] + 1) >> shift;
    uint32_t block = seen >> shift;
    if (whole > attention.block_count) {
        const int32_t *blocks = attention.blocks + size_t(token) * attention.block_count;
        block = block < attention.block_count ? least(__ldcg(&blocks[block]), whole - 1) : whole;
    }
    uint32_t position = block << shift | (seen & ((1 << shift) - 1));
    return pages_of(attention, token)[position / 64] * 64 + position % 64;
}

#endif
