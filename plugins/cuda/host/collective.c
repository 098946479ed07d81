/* In generation, kernels wait for their sums, which a relay gets from the exchange, or which are
 * NCCL's. Otherwise the submitting thread waits for the GPU, reduces, and queues on. */
#include "collective.h"

#include "nccl.h"
#include "relay.h"
#include "submit.h"

#include <stdatomic.h>
#include <stdlib.h>

struct cuda_rank {
    const spk_exchange *exchange;
    cuda_rank *next;
    uint32_t plan_count;
    void *part; /* the GPU's addresses of the exchange's buffers; NULL until they are pinned */
    void *sum;
    cuda_communicator *communicator;
    cuda_relay *relay; /* NULL if it has an engine, or no graphs */
    cuda_exchange relayed;
    bool is_relaying;
    cudaEvent_t sent[CUDA_MAX_BANDS];
};

/* This process's ranks on each GPU. Where one waits in a kernel, another's calls of the driver may
 * wait for that kernel, and so for themselves. GPUs past the last share its count. */
#define COUNTED_GPUS 64
static atomic_uint ranks_on_gpus[COUNTED_GPUS];

static atomic_uint *ranks_on(const spk_device *device) {
    return &ranks_on_gpus[device->ordinal < COUNTED_GPUS ? device->ordinal : COUNTED_GPUS - 1];
}

static spk_status pin(spk_device *device, float *host, uint64_t count, void **mapped,
                      spk_error *error) {
    const char *doing = "pinning the buffers of a tensor split";
    SPK_TRY(cuda_check(device, cudaHostRegister(host, count * sizeof *host, cudaHostRegisterMapped),
                       doing, error));
    *mapped = host;
    return cuda_check(device, cudaHostGetDevicePointer(mapped, host, 0), doing, error);
}

spk_status cuda_rank_join(spk_device *device, const spk_exchange *exchange, cuda_rank **rank,
                          spk_error *error) {
    for (*rank = device->ranks; *rank; *rank = (*rank)->next) {
        if ((*rank)->exchange == exchange) {
            (*rank)->plan_count++;
            return SPK_OK;
        }
    }
    cuda_rank *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a rank");
    }
    *made = (cuda_rank){.exchange = exchange, .next = device->ranks, .plan_count = 1};
    device->ranks = *rank = made;
    ++*ranks_on(device);
    SPK_TRY(pin(device, exchange->part, exchange->capacity, &made->part, error));
    SPK_TRY(pin(device, exchange->sum, exchange->capacity, &made->sum, error));
    for (uint32_t band = 0; band < CUDA_MAX_BANDS; band++) {
        SPK_TRY(cuda_check(device,
                           cudaEventCreateWithFlags(&made->sent[band], cudaEventDisableTiming),
                           "preparing a rank's reductions", error));
    }
    made->relayed = (cuda_exchange){.part = made->part, .sum = made->sum};
    return device->graphs && !exchange->use_engine
               ? cuda_relay_open(device, exchange, &made->relayed, &made->relay, error)
               : SPK_OK;
}

void cuda_rank_leave(spk_device *device, cuda_rank *rank) {
    if (!rank || --rank->plan_count > 0) {
        return;
    }
    cuda_rank **link = &device->ranks;
    while (*link != rank) {
        link = &(*link)->next;
    }
    *link = rank->next;
    --*ranks_on(device);
    cuda_relay_close(rank->relay);
    cuda_nccl_close(rank->communicator);
    for (uint32_t band = 0; band < CUDA_MAX_BANDS && rank->sent[band]; band++) {
        cudaEventDestroy(rank->sent[band]);
    }
    if (rank->part) {
        cudaHostUnregister(rank->exchange->part);
    }
    if (rank->sum) {
        cudaHostUnregister(rank->exchange->sum);
    }
    free(rank);
}

bool cuda_rank_can_relay(const spk_device *device, const cuda_rank *rank) {
    return (rank->relay || rank->exchange->use_engine) && *ranks_on(device) == 1;
}

/* NCCL's kernels also end when they are aborted, and their results then mean nothing. */
static spk_status await_engine(spk_device *device, const cuda_rank *rank, spk_error *error) {
    SPK_TRY(cuda_check(device, cudaStreamSynchronize(device->queue.stream), "reducing", error));
    return rank->communicator ? cuda_nccl_check(rank->communicator, error) : SPK_OK;
}

spk_status cuda_rank_begin_relay(cuda_rank *rank, spk_error *error) {
    if (!rank->relay) {
        return rank->communicator ? cuda_nccl_check(rank->communicator, error) : SPK_OK;
    }
    SPK_TRY(cuda_relay_begin(rank->relay, error));
    rank->is_relaying = true;
    return SPK_OK;
}

spk_status cuda_rank_end_relay(spk_device *device, cuda_rank *rank, spk_status status,
                               spk_error *error) {
    rank->is_relaying = false;
    if (rank->relay) {
        return cuda_relay_end(device, rank->relay, status, error);
    }
    if (status != SPK_OK) { /* so that no kernel goes on waiting */
        rank->exchange->cancel(rank->exchange->context);
        return status;
    }
    return await_engine(device, rank, error);
}

/* Outside of a graph, nothing is queued behind one of NCCL's kernels: a later call of NCCL could
 * wait for it in the driver, and would keep the communicator from being aborted. */
static spk_status reduce_by_engine(spk_device *device, cuda_rank *rank, const float *x,
                                   const cuda_sum *sum, spk_error *error) {
    cudaStream_t stream = device->queue.stream;
    if (!rank->communicator) {
        SPK_TRY(cuda_nccl_join(rank->exchange, &rank->communicator, error));
    }
    SPK_TRY(cuda_nccl_reduce(rank->communicator, x, sum->y, sum->count, stream, error));
    device->queue.barrier = true;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    SPK_TRY(cuda_check(device, cudaStreamIsCapturing(stream, &capture), "reducing", error));
    SPK_TRY(capture == cudaStreamCaptureStatusNone ? await_engine(device, rank, error) : SPK_OK);
    if (sum->residual) {
        cuda_take_sum(&device->queue, sum->y, sum);
    }
    return SPK_OK;
}

spk_status cuda_rank_reduce(spk_device *device, cuda_rank *rank, const float *x,
                            const cuda_sum *sum, bool bf16, spk_error *error) {
    const spk_exchange *exchange = rank->exchange;
    bool halves = bf16 && !exchange->use_engine && spk_exchange_takes_bf16(exchange);
    if (bf16) {
        cuda_round_part(&device->queue, x, halves ? rank->part : NULL, sum->y, sum->count);
        x = sum->y;
    }
    SPK_TRY(cuda_check_queue(device, "launching kernels", error));
    if (rank->is_relaying) {
        cuda_run_exchange(&device->queue, &rank->relayed, x, sum);
        return SPK_OK;
    }
    if (exchange->use_engine) {
        return reduce_by_engine(device, rank, x, sum, error);
    }
    if (!halves) {
        cuda_queue_copy(&device->queue, rank->part, x, sum->count * sizeof *x);
    }
    SPK_TRY(cuda_check_queue(device, "reducing", error));
    SPK_TRY(cuda_check(device, cudaStreamSynchronize(device->queue.stream), "reducing", error));
    SPK_TRY(
        (halves ? exchange->reduce_bf16 : exchange->reduce)(exchange->context, sum->count, error));
    if (sum->residual) {
        cuda_take_sum(&device->queue, rank->sum, sum);
    } else {
        cuda_queue_copy(&device->queue, sum->y, rank->sum, sum->count * sizeof *sum->y);
    }
    return SPK_OK;
}

bool cuda_rank_takes_bands(const cuda_rank *rank) {
    return !rank->exchange->use_engine && spk_exchange_takes_ranges(rank->exchange);
}

spk_status cuda_rank_send(spk_device *device, cuda_rank *rank, const float *x, cuda_band band,
                          spk_error *error) {
    cuda_queue *queue = &device->queue;
    if (band.bf16) {
        cuda_round_part(queue, x, (uint16_t *)rank->part + band.first, NULL, (uint32_t)band.count);
    } else {
        cuda_queue_copy(queue, (float *)rank->part + band.first, x, band.count * sizeof *x);
    }
    queue->barrier = true;
    SPK_TRY(cuda_check_queue(device, "launching kernels", error));
    return cuda_check(device, cudaEventRecord(rank->sent[band.number], queue->stream), "reducing",
                      error);
}

spk_status cuda_rank_receive(spk_device *device, cuda_rank *rank, float *y, cuda_band band,
                             spk_error *error) {
    const spk_exchange *exchange = rank->exchange;
    SPK_TRY(cuda_check(device, cudaEventSynchronize(rank->sent[band.number]), "reducing", error));
    SPK_TRY(exchange->reduce_range(exchange->context, band.first, band.count, band.bf16, error));
    cuda_queue_copy(&device->queue, y, (float *)rank->sum + band.first, band.count * sizeof *y);
    return SPK_OK;
}
