/* The GPU's side of a reduction. One block sends, waits and receives a token's sum. More tokens
 * take many blocks, and then two kernels, so that no block ever waits for another. */
#include "exchange.h"

#include "launch.cuh"

constexpr uint32_t exchange_threads = 1024;
constexpr uint32_t loads_in_flight = 8; /* of a thread: each is a round trip over the bus */
constexpr uint32_t block_floats = exchange_threads * loads_in_flight;

struct Reduction {
    cuda_exchange exchange;
    const float *x; /* NULL if the kernel before has sent it */
    float *y;       /* NULL if the next kernel receives it */
    uint32_t count;
};

template <class Load> DEVICE void copy_floats(float *to, uint32_t count, Load load) {
    for (uint32_t first = blockIdx.x * block_floats + threadIdx.x; first < count;
         first += gridDim.x * block_floats) {
        float values[loads_in_flight];
#pragma unroll
        for (uint32_t index = 0; index < loads_in_flight; index++) {
            uint32_t own = first + index * exchange_threads;
            values[index] = own < count ? load(own) : 0;
        }
#pragma unroll
        for (uint32_t index = 0; index < loads_in_flight; index++) {
            if (first + index * exchange_threads < count) {
                to[first + index * exchange_threads] = values[index];
            }
        }
    }
}

/* Every block makes the same request, as any of them may be the first to run. */
DEVICE void ask_and_wait(const cuda_exchange &exchange, uint32_t count) {
    cuda_mailbox &mailbox = *exchange.mailbox;
    if (exchange.state->expired) {
        return;
    }
    uint64_t sequence = exchange.state->sequence;
    release_to_host(&mailbox.request, sequence << 32 | count);
    uint64_t start = nanoseconds_now();
    for (;;) {
        uint64_t answer = acquire_from_host(&mailbox.answer);
        if (answer == sequence || answer == CUDA_EXCHANGE_ABORTED) {
            return;
        }
        if (int64_t(nanoseconds_now() - start) > CUDA_EXCHANGE_SECONDS * 1000000000LL) {
            atomicExch(&exchange.state->expired, 1U);
            release_to_host(&mailbox.expired, 1);
            return;
        }
    }
}

KERNEL(exchange_floats, Reduction, exchange_threads) {
    const cuda_exchange &exchange = arguments.exchange;
    await(turn);
    if (arguments.x) {
        copy_floats(exchange.part, arguments.count, [&](uint32_t own) { return arguments.x[own]; });
        if ((threadIdx.x | blockIdx.x) == 0) {
            exchange.state->sequence++;
        }
    }
    if (!arguments.y) {
        __threadfence_system();
    } else {
        __syncthreads();
        if (threadIdx.x == 0) {
            ask_and_wait(exchange, arguments.count);
        }
        __syncthreads();
        copy_floats(arguments.y, arguments.count,
                    [&](uint32_t own) { return load_from_host(exchange.sum + own); });
    }
}

void cuda_run_exchange(cuda_queue *queue, const cuda_exchange *exchange, const float *x, float *y,
                       uint32_t count) {
    Shape shape = {least(divide_up(count, block_floats), queue->multiprocessors), exchange_threads};
    if (shape.grid.x > 1) {
        launch(queue, "send part", exchange_floats, shape, Reduction{*exchange, x, NULL, count});
        x = NULL;
    }
    launch(queue, "exchange", exchange_floats, shape, Reduction{*exchange, x, y, count});
}

struct Rounding {
    const float *x;
    uint32_t *pairs;
    float *y;
    uint32_t count;
};

/* Its result is in the upper half. Rounding could turn a NaN into infinity. */
DEVICE uint32_t nearest_bf16(float value) {
    uint32_t bits = __float_as_uint(value);
    return (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
}

KERNEL(round_part, Rounding, 256) {
    uint32_t first = 2 * (blockIdx.x * 256 + threadIdx.x);
    await(turn);
    uint32_t pair = 0;
    for (uint32_t index = first; index < least(first + 2, arguments.count); index++) {
        uint32_t bits = nearest_bf16(arguments.x[index]);
        pair |= index == first ? bits >> 16 : bits;
        if (!arguments.pairs) {
            arguments.y[index] = __uint_as_float(bits);
        }
    }
    if (arguments.pairs && first < arguments.count) {
        arguments.pairs[first / 2] = pair;
    }
}

void cuda_round_part(cuda_queue *queue, const float *x, uint16_t *halves, float *y,
                     uint32_t count) {
    launch(queue, "round part", round_part, {divide_up(count, 512), 256},
           Rounding{x, reinterpret_cast<uint32_t *>(halves), y, count});
}
