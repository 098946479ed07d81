/* Causal convolution, which reads the parts of a CONCAT where they are. */
#ifndef SPK_CUDA_CONVOLUTION_H
#define SPK_CUDA_CONVOLUTION_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_ROW_PARTS 3

/* Of x, from the last part of a row to its first. Those that it lacks are left as zeros. */
typedef struct cuda_row_parts {
    const float *x[CUDA_ROW_PARTS];
    uint32_t columns[CUDA_ROW_PARTS];
} cuda_row_parts;

typedef struct cuda_convolution {
    const float *kernel;
    float *y;
    cuda_sequences sequences;
    uint32_t columns;
    uint32_t width;
    uint32_t dilation;
    bool linear;
    bool pools; /* it is a GATED_POOL: `columns` are those of y, and the kernel is its biases */
    const float *bias; /* may be NULL */
} cuda_convolution;

void cuda_run_convolution(cuda_queue *queue, const cuda_convolution *convolution,
                          const cuda_row_parts *parts);

#ifdef __cplusplus
}
#endif

#endif
