/* What the steps of a mixture of experts leave to one another. */
#ifndef SPK_CUDA_MIXTURES_H
#define SPK_CUDA_MIXTURES_H

#include "plan.h"

/* Looks at a step and those before it, once scratch has been placed. */
void cuda_plan_mixture(spk_plan *plan, uint32_t index);
/* Finds the values that are `apart_from_experts`, once all else is planned. */
void cuda_separate_layouts(spk_plan *plan);

#endif
