/* The GPU's side of a reduction: one kernel sends, and the next waits and receives, so that no
 * block ever waits for another. The second starts while the host is at work. */
#include "exchange.h"

#include "operand.cuh"

constexpr uint32_t exchange_threads = 256;
constexpr uint32_t loads_in_flight = 8; /* of a thread: each is a round trip over the bus */

struct Reduction {
    cuda_exchange exchange; /* without a mailbox, the sum is there already */
    const float *x;
    cuda_sum sum;
};

template <class Load, class Store> DEVICE void move_floats(uint32_t count, Load load, Store store) {
    uint32_t stride = gridDim.x * exchange_threads;
    for (uint32_t first = blockIdx.x * exchange_threads + threadIdx.x; first < count;
         first += loads_in_flight * stride) {
        decltype(load(0)) values[loads_in_flight];
#pragma unroll
        for (uint32_t index = 0; index < loads_in_flight; index++) {
            uint32_t own = first + index * stride;
            values[index] = own < count ? load(own) : decltype(load(0)){};
        }
#pragma unroll
        for (uint32_t index = 0; index < loads_in_flight; index++) {
            uint32_t own = first + index * stride;
            if (own < count) {
                store(own, values[index]);
            }
        }
    }
}

KERNEL(send_part, Reduction, exchange_threads) {
    const cuda_exchange &exchange = arguments.exchange;
    await(turn);
    uint32_t sequence = exchange.state->received + 1;
    bool expired = exchange.state->expired;
    move_floats(
        arguments.sum.count, [&](uint32_t own) { return arguments.x[own]; },
        [&](uint32_t own, float value) { exchange.part[own] = value; });
    __syncthreads();
    if (threadIdx.x == 0 && !expired) {
        release_to_host(&exchange.mailbox->requests[blockIdx.x].value,
                        uint64_t(sequence) << 32 | arguments.sum.count);
    }
    if ((threadIdx.x | blockIdx.x) == 0) {
        exchange.state->sent = sequence;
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

DEVICE void await_answer(const cuda_exchange &exchange) {
    cuda_mailbox &mailbox = *exchange.mailbox;
    uint32_t sequence = exchange.state->sent;
    if (blockIdx.x == 0) {
        exchange.state->received = sequence;
    }
    if (exchange.state->expired) {
        return;
    }
    uint64_t start = nanoseconds_now();
    for (;;) {
        uint64_t answer = acquire_from_host(&mailbox.answers[blockIdx.x].value);
        if (answer == sequence || answer == CUDA_EXCHANGE_ABORTED) {
            return;
        }
        if (int64_t(nanoseconds_now() - start) > CUDA_EXCHANGE_SECONDS * 1000000000LL) {
            atomicExch(&exchange.state->expired, 1U);
            release_to_host(&mailbox.expired.value, 1);
            return;
        }
    }
}

KERNEL(receive_sum, Reduction, exchange_threads) {
    await(turn);
    if (arguments.exchange.mailbox && threadIdx.x == 0) {
        await_answer(arguments.exchange);
    }
    __syncthreads();
    receive(arguments.exchange.sum, arguments.sum);
}

void cuda_run_exchange(cuda_queue *queue, const cuda_exchange *exchange, const float *x,
                       const cuda_sum *sum) {
    Shape shape = {cuda_exchange_blocks(sum->count), exchange_threads};
    launch(queue, "send part", send_part, shape, Reduction{*exchange, x, *sum});
    launch(queue, "await sum", receive_sum, shape, Reduction{*exchange, x, *sum});
}

void cuda_take_sum(cuda_queue *queue, const float *from, const cuda_sum *sum) {
    launch(queue, "take sum", receive_sum, {cuda_exchange_blocks(sum->count), exchange_threads},
           Reduction{{NULL, NULL, NULL, from}, NULL, *sum});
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
