/* The two halves of a norm of queries and keys, between which a tensor split sums its ranks. */
#ifndef SPK_CUDA_WIDE_NORMS_H
#define SPK_CUDA_WIDE_NORMS_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each pair is for the queries and the keys. */
typedef struct cuda_wide_norms {
    const float *x[2];
    uint32_t columns[2];
    float *means;
    uint32_t rows;
    float scales[2];         /* for the first half */
    const float *weights[2]; /* these for the second */
    float *y[2];
    float epsilon;
} cuda_wide_norms;

void cuda_find_mean_squares(cuda_queue *queue, const cuda_wide_norms *norms);
void cuda_norm_by_means(cuda_queue *queue, const cuda_wide_norms *norms);

/* As cuda_store_heads, for heads of CUDA_WIDE_NORMED_HEAD that take these norms first. Their x is
 * the attention's own. Without `means`, it finds those too. */
#define CUDA_WIDE_NORMED_HEAD 128

void cuda_store_normed_heads(cuda_queue *queue, const cuda_attention *attention,
                             const cuda_wide_norms *norms);

#ifdef __cplusplus
}
#endif

#endif
