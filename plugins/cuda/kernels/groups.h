/* What comes before a matmul of experts whose choices are not simply its planes. */
#ifndef SPK_CUDA_GROUPS_H
#define SPK_CUDA_GROUPS_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In a grouped matmul, every row chooses all planes in order. */
typedef struct cuda_groups {
    int32_t *choices;
    uint32_t count; /* of all rows */
    uint32_t groups;
} cuda_groups;

void cuda_number_groups(cuda_queue *queue, const cuda_groups *groups);

/* Gives their results to the choices of experts that a weight lacks. */
void cuda_clear_absent(cuda_queue *queue, const cuda_fused_matmul *fused);

#ifdef __cplusplus
}
#endif

#endif
