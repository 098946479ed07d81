/* One rank of a tensor split: sums through the host's exchange, or through NCCL. */
#ifndef SPK_CUDA_COLLECTIVE_H
#define SPK_CUDA_COLLECTIVE_H

#include "device.h"

#include <sparkplug/ext/collective.h>

/* A device's end of an exchange, which its plans share. */
spk_status cuda_rank_join(spk_device *device, const spk_exchange *exchange, cuda_rank **rank,
                          spk_error *error);
/* The stream is idle. `rank` may be NULL. */
void cuda_rank_leave(spk_device *device, cuda_rank *rank);

/* Between the next two, reductions are only kernels, and so may be part of a graph. */
bool cuda_rank_can_relay(const spk_device *device, const cuda_rank *rank);
spk_status cuda_rank_begin_relay(cuda_rank *rank, spk_error *error);
/* Waits for the step, whose queueing gave `status`. */
spk_status cuda_rank_end_relay(spk_device *device, cuda_rank *rank, spk_status status,
                               spk_error *error);

/* Queues y = the sum of every rank's x. Without a relay, it waits for all that was queued before,
 * and leaves nothing on the stream that waits for another rank. */
spk_status cuda_rank_reduce(spk_device *device, cuda_rank *rank, const float *x, float *y,
                            uint64_t count, bool bf16, spk_error *error);

#endif
