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

/* Queues y = the sum of every rank's x. It waits for all that was queued before, and leaves
 * nothing on the stream that waits for another rank. */
spk_status cuda_rank_reduce(spk_device *device, cuda_rank *rank, const float *x, float *y,
                            uint64_t count, spk_error *error);

#endif
