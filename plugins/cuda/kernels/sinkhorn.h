/* The launches of COLLAPSE_STREAMS and MIX_STREAMS. */
#ifndef SPK_CUDA_SINKHORN_H
#define SPK_CUDA_SINKHORN_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Half a warp holds their matrix. */
#define CUDA_MAX_MIXED_STREAMS 4

/* Sinkhorn's iteration. In generation it is left to the mix, which has time for it while it waits
 * for its turn. Whichever of the two kernels does not run it is given no iterations. */
typedef struct cuda_balancing {
    uint32_t iterations;
    float epsilon;
} cuda_balancing;

typedef struct cuda_stream_collapse {
    const float *x;
    const float *logits;
    const float *scales;
    const float *biases;
    float *mixes; /* may be NULL */
    uint32_t count;
    cuda_balancing balancing;
    float norm_epsilon;
    cuda_chain after; /* its norm is as wide as a stream */
} cuda_stream_collapse;

void cuda_collapse_streams(cuda_queue *queue, const cuda_stream_collapse *collapse);

/* Of the sum that a chain makes, into the gate of another. */
typedef struct cuda_stream_mix {
    cuda_chain before;
    const float *mixes;
    const float *streams;
    uint32_t count;
    cuda_balancing balancing; /* with iterations, the kernel before does not write the mixes */
    cuda_chain after;         /* with no norm */
} cuda_stream_mix;

void cuda_mix_streams(cuda_queue *queue, const cuda_stream_mix *mix);

/* These two are a mix, the matmul that gives the next logits, and the collapse, whose `logits` they
 * do not use. Streams are whole slices, and `shares` has so many bytes for each slice of a row. */
#define CUDA_STREAM_SLICE 128
#define CUDA_SLICE_SHARE_BYTES 136

bool cuda_projects_slices(uint32_t type);
void cuda_mix_and_project(cuda_queue *queue, const cuda_stream_mix *mix, const cuda_matrix *weight,
                          float *shares);
void cuda_collapse_slices(cuda_queue *queue, const cuda_stream_collapse *collapse,
                          const float *shares);

#ifdef __cplusplus
}
#endif

#endif
