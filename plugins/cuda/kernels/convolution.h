/* A convolution that reads the parts of a CONCAT where they are. */
#ifndef SPK_CUDA_CONVOLUTION_H
#define SPK_CUDA_CONVOLUTION_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_ROW_PARTS 3

/* From the last part of a row to its first. Those that it does not have are left as zeros. */
typedef struct cuda_row_parts {
    const float *x[CUDA_ROW_PARTS];
    uint32_t columns[CUDA_ROW_PARTS];
} cuda_row_parts;

/* The parts take the place of the convolution's own x. */
void cuda_convolve_parts(cuda_queue *queue, const cuda_convolution *convolution,
                         const cuda_row_parts *parts);

#ifdef __cplusplus
}
#endif

#endif
