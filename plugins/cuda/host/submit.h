/* Running a plan for one step, and waiting for it. */
#ifndef SPK_CUDA_SUBMIT_H
#define SPK_CUDA_SUBMIT_H

#include "device.h"

spk_status cuda_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                       uint64_t *ticket, spk_error *error);
spk_status cuda_wait(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error);

/* Between the GPU's memory and pinned memory, in whichever way is the faster. */
void cuda_queue_copy(cuda_queue *queue, void *to, const void *from, uint64_t bytes);

#endif
