/* Lets a matmul write the operand of a later one, which saves the kernel between them. */
#ifndef SPK_CUDA_FEED_H
#define SPK_CUDA_FEED_H

#include "plan.h"

/* The step is that of the later matmul if it would convert its x, or else a gate before it. Scratch
 * must have been placed. */
void cuda_try_feeding(spk_plan *plan, uint32_t index);

#endif
