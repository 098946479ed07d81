/* Leaves work of encoders and towers to the matmuls before it, in a prompt that takes the GEMM
 * whole: a GELU, and the rounding of attention's heads. */
#ifndef SPK_CUDA_PLAN_ENCODERS_H
#define SPK_CUDA_PLAN_ENCODERS_H

#include "plan.h"

/* Scratch must have been placed. */
void cuda_plan_encoder_op(spk_plan *plan, uint32_t index);

#endif
