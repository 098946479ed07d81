/* A grouped matmul runs as one of experts, in which every row chooses all planes in order. */
#ifndef SPK_CUDA_GROUPS_H
#define SPK_CUDA_GROUPS_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cuda_groups {
    int32_t *choices;
    uint32_t count; /* of all rows */
    uint32_t groups;
} cuda_groups;

void cuda_number_groups(cuda_queue *queue, const cuda_groups *groups);

#ifdef __cplusplus
}
#endif

#endif
