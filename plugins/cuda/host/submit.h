/* Running a plan for one step, and waiting for it. */
#ifndef SPK_CUDA_SUBMIT_H
#define SPK_CUDA_SUBMIT_H

#include "device.h"

spk_status cuda_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                       uint64_t *ticket, spk_error *error);
spk_status cuda_wait(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error);

/* The two ends of a submit. Its pinned memory has so many bytes, and begins with the reads. After a
 * failure, the end only makes sure that nothing of it still runs. */
spk_status cuda_begin_submission(spk_device *device, const spk_transfer *reads, uint32_t read_count,
                                 size_t bytes, cuda_submission **begun, spk_error *error);
spk_status cuda_end_submission(spk_device *device, cuda_submission *submission, spk_status status,
                               uint64_t *ticket, spk_error *error);

/* Between the GPU's memory and pinned memory, in whichever way is the faster. */
void cuda_queue_copy(cuda_queue *queue, void *to, const void *from, uint64_t bytes);

#endif
