/* Leaves a GELU between two matmuls to the first of them, in a prompt that takes the GEMM whole. */
#ifndef SPK_CUDA_GELU_H
#define SPK_CUDA_GELU_H

#include "plan.h"

/* Scratch must have been placed. */
void cuda_try_deferring_gelu(spk_plan *plan, uint32_t index);

#endif
