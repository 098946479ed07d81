/* A long prompt's dense matmuls on the tensor cores for bytes. */
#ifndef SPK_CUDA_INT8_H
#define SPK_CUDA_INT8_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* So many columns are rotated together, and so many rows of weights multiplied together. */
#define CUDA_INT8_SPAN 256
#define CUDA_INT8_BLOCK_ROWS 256

/* The scratch for rows of weights or of x: their bytes, and a float for each. */
static inline uint64_t cuda_rounded_bytes(uint32_t rows, uint32_t columns) {
    uint64_t blocks = (rows + CUDA_INT8_BLOCK_ROWS - 1) / CUDA_INT8_BLOCK_ROWS;
    uint64_t spans = (columns + CUDA_INT8_SPAN - 1) / CUDA_INT8_SPAN;
    return blocks * CUDA_INT8_BLOCK_ROWS * (spans * CUDA_INT8_SPAN + sizeof(float));
}

/* The weights are quantized ones. The scratch has room for x, and for each weight and `up`. */
void cuda_run_int8(cuda_queue *queue, const cuda_fused_matmul *fused, void *scratch);

#ifdef __cplusplus
}
#endif

#endif
