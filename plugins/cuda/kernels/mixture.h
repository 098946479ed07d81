/* The end of a generated row's mixture of experts, from their down projections on. */
#ifndef SPK_CUDA_MIXTURE_H
#define SPK_CUDA_MIXTURE_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_MAX_MIXED_CHOICES 11

/* The sums of a chain, which end in `sums.sum`, and the start of a norm of that. A side's gate has
 * one value for each row. */
typedef struct cuda_mixture {
    cuda_chain sums;
    cuda_norm_start norm;
} cuda_mixture;

/* `experts` makes the chain's x, and `shared` its side. Either may be NULL if that is made. */
void cuda_run_mixture(cuda_queue *queue, const cuda_mixture *mixture,
                      const cuda_fused_matmul *experts, const cuda_fused_matmul *shared);

#ifdef __cplusplus
}
#endif

#endif
