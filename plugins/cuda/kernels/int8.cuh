/* What the kernels of the int8 matmul share.
 *
 * Both operands are first rotated and rounded, each row with one scale, so that the GEMM has only
 * integers to sum. They lie in scratch as the GEMM stages them: for each block of weights or batch
 * of tokens, and each step, rows of 64 bytes whose four pieces are swizzled. */
#ifndef SPK_CUDA_INT8_CUH
#define SPK_CUDA_INT8_CUH

#include "gemm.cuh"
#include "int8.h"

constexpr uint32_t span_steps = CUDA_INT8_SPAN / CUDA_STEP_COLUMNS;
constexpr uint32_t block_warps = CUDA_INT8_BLOCK_ROWS / CUDA_TILE_ROWS / 2;
constexpr uint32_t weight_step_bytes = CUDA_INT8_BLOCK_ROWS * CUDA_STEP_COLUMNS;
constexpr uint32_t token_step_bytes = CUDA_GEMM_TOKENS * CUDA_STEP_COLUMNS;

struct Int8Gemm {
    Gemm gemm;      /* its factors are the scales of x */
    uint32_t steps; /* whole spans of them */
    uint8_t *weights;
    uint8_t *x;
    float *weight_scales;
};

DEVICE uint32_t piece_offset(uint32_t row, uint32_t piece) {
    return row * CUDA_STEP_COLUMNS + (piece ^ row / 2 % 4) * 16;
}

/* Where in a block one of a warp's two tiles starts. Its even rows come first, and the like tiles
 * of four warps lie together, as wgmma takes them. */
DEVICE uint32_t first_tile_row(uint32_t warp, uint32_t index) {
    return (warp / 4 * 8 + index * 4 + warp % 4) * CUDA_TILE_ROWS;
}

void round_operands(cuda_queue *queue, const Int8Gemm &int8);

#endif
