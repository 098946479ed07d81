/* One rank of a tensor split: sums through the host's exchange, or through NCCL. */
#ifndef SPK_CUDA_COLLECTIVE_H
#define SPK_CUDA_COLLECTIVE_H

#include "../kernels/exchange.h"
#include "device.h"

#include <sparkplug/ext/collective.h>

/* A device's end of an exchange, which its plans share. */
spk_status cuda_rank_join(spk_device *device, const spk_exchange *exchange, cuda_rank **rank,
                          spk_error *error);
/* The stream is idle, and the plan has no graphs. `rank` may be NULL. */
void cuda_rank_leave(spk_device *device, cuda_rank *rank);

/* Between the next two, reductions are only kernels, and so may be part of a graph. */
bool cuda_rank_can_relay(const spk_device *device, const cuda_rank *rank);
spk_status cuda_rank_begin_relay(cuda_rank *rank, spk_error *error);
/* Waits for the step, whose queueing gave `status`. */
spk_status cuda_rank_end_relay(spk_device *device, cuda_rank *rank, spk_status status,
                               spk_error *error);

/* Queues the sum of every rank's x. Unless it goes to a relay or into a graph, it waits for all
 * that was queued before, and leaves nothing on the stream that waits for another rank. */
spk_status cuda_rank_reduce(spk_device *device, cuda_rank *rank, const float *x,
                            const cuda_sum *sum, bool bf16, spk_error *error);

#define CUDA_MAX_BANDS 4U

/* A range of a reduction, as the exchange's `reduce_range` takes it. */
typedef struct cuda_band {
    uint32_t number;
    uint64_t first;
    uint64_t count;
    bool bf16;
} cuda_band;

/* A reduction in bands: all are sent, and then all are received, in order. Sending only queues.
 * Receiving waits for that band's sum, while the GPU goes on. x and y are the band's own. */
bool cuda_rank_takes_bands(const cuda_rank *rank);
spk_status cuda_rank_send(spk_device *device, cuda_rank *rank, const float *x, cuda_band band,
                          spk_error *error);
spk_status cuda_rank_receive(spk_device *device, cuda_rank *rank, float *y, cuda_band band,
                             spk_error *error);

#endif
