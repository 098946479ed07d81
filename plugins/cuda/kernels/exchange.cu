/* The GPU's side of a reduction. One block sends, waits and receives a token's sum. More tokens
 * take many blocks, and then two kernels, so that no block ever waits for another. */
#include "exchange.h"

#include "operand.cuh"

constexpr uint32_t exchange_threads = 1024;
constexpr uint32_t loads_in_flight = 8; /* of a thread: each is a round trip over the bus */
constexpr uint32_t block_floats = exchange_threads * loads_in_flight;

struct Reduction {
    cuda_exchange exchange; /* without a mailbox, the sum is there already */
    const float *x;         /* NULL if it has been sent */
    cuda_sum sum;
    bool receives; /* or else the next kernel does */
};

template <class Load, class Store> DEVICE void move_floats(uint32_t count, Load load, Store store) {
    for (uint32_t first = blockIdx.x * block_floats + threadIdx.x; first < count;
         first += gridDim.x * block_floats) {
        decltype(load(0)) values[loads_in_flight];
#pragma unroll
        for (uint32_t index = 0; index < loads_in_flight; index++) {
            uint32_t own = first + index * exchange_threads;
            values[index] = own < count ? load(own) : decltype(load(0)){};
        }
#pragma unroll
        for (uint32_t index = 0; index < loads_in_flight; index++) {
            uint32_t own = first + index * exchange_threads;
            if (own < count) {
                store(own, values[index]);
            }
        }
    }
}

struct Addends {
    float sum;
    float residual;
    float weight;
};

/* Whole warps call this, with consecutive columns of one row. */
DEVICE void start_norm(const cuda_sum &sum, uint32_t own, const Addends &addends) {
    float total = addends.sum + addends.residual;
    if (sum.total) {
        sum.total[own] = total;
    }
    float weighted = total * (addends.weight * sum.norm.shrink);
    float next = __shfl_xor_sync(all_lanes, weighted, 1);
    float squares = lanes_sum<CUDA_TILE_ROWS>(total * total);
    if (own % 2 == 0) {
        store_operand(sum.norm.operand, own / sum.columns, own % sum.columns, weighted, next);
    }
    if (own % CUDA_TILE_ROWS == 0) {
        sum.norm.squares[own / CUDA_TILE_ROWS] = squares;
    }
}

DEVICE void receive(const float *from, const cuda_sum &sum) {
    if (!sum.residual) {
        move_floats(
            sum.count, [&](uint32_t own) { return load_from_host(from + own); },
            [&](uint32_t own, float value) { sum.y[own] = value; });
        return;
    }
    move_floats(
        sum.count,
        [&](uint32_t own) {
            return Addends{load_from_host(from + own), sum.residual[own],
                           sum.norm.weight[own % sum.columns]};
        },
        [&](uint32_t own, const Addends &addends) { start_norm(sum, own, addends); });
}

/* Every block makes the same request, as any of them may be the first to run. */
DEVICE void ask_and_wait(const cuda_exchange &exchange, cuda_exchange_state state, uint32_t count) {
    cuda_mailbox &mailbox = *exchange.mailbox;
    if (state.expired) {
        return;
    }
    uint64_t sequence = state.sequence;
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
    cuda_exchange_state state = {};
    if (exchange.mailbox && threadIdx.x == 0) {
        state = *exchange.state;
    }
    if (arguments.x) {
        move_floats(
            arguments.sum.count, [&](uint32_t own) { return arguments.x[own]; },
            [&](uint32_t own, float value) { exchange.part[own] = value; });
        if ((threadIdx.x | blockIdx.x) == 0) {
            exchange.state->sequence = ++state.sequence;
        }
    }
    if (!arguments.receives) {
        __threadfence_system();
        return;
    }
    if (exchange.mailbox) {
        __syncthreads();
        if (threadIdx.x == 0) {
            ask_and_wait(exchange, state, arguments.sum.count);
        }
        __syncthreads();
    }
    receive(exchange.sum, arguments.sum);
}

static Shape shape_of(const cuda_queue *queue, const cuda_sum *sum) {
    return {least(divide_up(sum->count, block_floats), queue->multiprocessors), exchange_threads};
}

void cuda_run_exchange(cuda_queue *queue, const cuda_exchange *exchange, const float *x,
                       const cuda_sum *sum) {
    Shape shape = shape_of(queue, sum);
    if (shape.grid.x > 1) {
        launch(queue, "send part", exchange_floats, shape, Reduction{*exchange, x, *sum, false});
        x = NULL;
    }
    launch(queue, "exchange", exchange_floats, shape, Reduction{*exchange, x, *sum, true});
}

void cuda_take_sum(cuda_queue *queue, const float *from, const cuda_sum *sum) {
    launch(queue, "take sum", exchange_floats, shape_of(queue, sum),
           Reduction{{NULL, NULL, NULL, from}, NULL, *sum, true});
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
