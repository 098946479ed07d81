/* How the steps of Sinkhorn hyper-connections share their work. */
#ifndef SPK_CUDA_STREAMS_H
#define SPK_CUDA_STREAMS_H

#include "plan.h"

/* For each step from the second on, once scratch has been placed. */
void cuda_plan_streams(spk_plan *plan, uint32_t index);

#endif
