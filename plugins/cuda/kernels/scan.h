/* Mamba2's selective scan. */
#ifndef SPK_CUDA_SCAN_H
#define SPK_CUDA_SCAN_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_MAX_SCAN_SIZE 256

typedef struct cuda_scan {
    const float *x;
    const float *steps;
    const float *decay;
    const float *step_bias;
    const float *skip;
    cuda_gate gate; /* of y; never for each row */
    float *y;
    cuda_sequences sequences;
    uint32_t heads;
    uint32_t width; /* of a head */
    uint32_t groups;
    uint32_t size; /* of a key; a multiple of 4 */
} cuda_scan;

void cuda_run_scan(cuda_queue *queue, const cuda_scan *scan);

#ifdef __cplusplus
}
#endif

#endif
