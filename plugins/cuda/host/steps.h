/* Turns a plan's steps into launches. */
#ifndef SPK_CUDA_STEPS_H
#define SPK_CUDA_STEPS_H

#include "plan.h"

/* No token of the submit attends to more pages. It takes few values, as each needs a recording. */
uint32_t cuda_page_bound(const spk_submit *submit);

spk_status cuda_queue_steps(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                            spk_error *error);

#endif
