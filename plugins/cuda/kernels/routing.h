/* Routing by a score for each expert, in place of a softmax. */
#ifndef SPK_CUDA_ROUTING_H
#define SPK_CUDA_ROUTING_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_MAX_EXPERT_GROUPS 32

typedef struct cuda_scored_route {
    cuda_route route;
    const float *bias; /* may be NULL */
    uint32_t scoring;
    float scale;
    uint32_t groups; /* 0 for none */
    uint32_t groups_used;
} cuda_scored_route;

void cuda_route_by_scores(cuda_queue *queue, const cuda_scored_route *scored);

#ifdef __cplusplus
}
#endif

#endif
