/* Launching a kernel, and what every kernel shares.
 *
 * A kernel may start once the one before it has had its turn. Until it has called `await`, which
 * every thread that touches activations must do, it may read only what that one does not write. */
#ifndef SPK_CUDA_LAUNCH_CUH
#define SPK_CUDA_LAUNCH_CUH

#include "kernels.h"

#include <instructions.cuh>

#define KERNEL(name, Arguments, ...)                                                               \
    static __global__ void __launch_bounds__(__VA_ARGS__)                                          \
        name(const __grid_constant__ Arguments arguments, const __grid_constant__ Turn turn)

/* For a large lambda, whose captures would otherwise leave their registers. */
#define INLINED __attribute__((always_inline))

constexpr uint32_t all_lanes = 0xFFFFFFFF;

struct Turn {
    cuda_timeline *timeline;
    uint32_t slot;
};

/* Threads that `follow` need nothing of the kernel before theirs, and run beside it. Some of them
 * must then call `end_turn`, so that the next kernel waits for both. */
DEVICE void await(const Turn &turn, bool follow = false) {
    if (!follow) {
        await_predecessors();
    }
    release_successor();
    if (turn.timeline && (threadIdx.x | threadIdx.y | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
        cuda_timeline &timeline = *turn.timeline;
        unsigned long long now = nanoseconds_now() * CUDA_PROFILE_SLOTS + turn.slot;
        unsigned long long last = atomicExch(&timeline.last_start, now);
        atomicAdd(&timeline.nanoseconds[last % CUDA_PROFILE_SLOTS],
                  now / CUDA_PROFILE_SLOTS - last / CUDA_PROFILE_SLOTS);
        atomicAdd(&timeline.launches[turn.slot], 1ULL);
    }
}

DEVICE void end_turn() {
    await_predecessors();
}

struct Shape {
    dim3 grid;
    dim3 block;
    uint32_t shared_bytes = 0;
};

template <class Arguments>
void launch(cuda_queue *queue, const char *name, void (*kernel)(Arguments, Turn), Shape shape,
            const Arguments &arguments) {
    if (queue->status == cudaSuccess && shape.shared_bytes > 32 * 1024) {
        queue->status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             static_cast<int>(shape.shared_bytes));
    }
    if (queue->status != cudaSuccess) {
        return;
    }
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = queue->overlap && !queue->barrier;
    /* Kernels share a multiprocessor only if they divide its L1 and shared memory alike. */
    attributes[1].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[1].val.sharedMemCarveout = queue->carveout;
    cudaLaunchConfig_t configuration = {shape.grid,    shape.block, shape.shared_bytes,
                                        queue->stream, attributes,  2};
    Turn turn = {queue->timeline, queue->timeline ? cuda_profile_slot(queue->profile, name) : 0};
    queue->status = cudaLaunchKernelEx(&configuration, kernel, arguments, turn);
    queue->barrier = false;
}

__host__ DEVICE constexpr uint32_t divide_up(uint32_t count, uint32_t size) {
    return (count + size - 1) / size;
}

__host__ DEVICE constexpr uint32_t least(uint32_t one, uint32_t other) {
    return one < other ? one : other;
}

/* Both give every one of each `Lanes` neighbours the same bits. */
template <int Lanes = 32> DEVICE float lanes_sum(float value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(all_lanes, value, distance);
    }
    return value;
}

template <int Lanes = 32> DEVICE float lanes_max(float value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        value = fmaxf(value, __shfl_xor_sync(all_lanes, value, distance));
    }
    return value;
}

/* The sum of the values up to this lane's, which is the `lane`-th of its `Lanes` neighbours. */
template <int Lanes = 32, class Value> DEVICE Value lanes_prefix(Value value, uint32_t lane) {
#pragma unroll
    for (uint32_t distance = 1; distance < Lanes; distance *= 2) {
        Value other = __shfl_sync(all_lanes, value, (threadIdx.x - distance) % 32);
        value += lane >= distance ? other : 0;
    }
    return value;
}

/* Grades are in the order of their values. No number has the grade 0. */
DEVICE uint32_t grade_of(float value) {
    uint32_t bits = __float_as_uint(value == 0 ? 0 : value);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

template <class Value> DEVICE const Value &at(const void *base, size_t index) {
    return static_cast<const Value *>(base)[index];
}

template <class Value> DEVICE Value &place(void *base, size_t index) {
    return static_cast<Value *>(base)[index];
}

#endif
