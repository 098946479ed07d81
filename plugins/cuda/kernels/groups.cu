/* The choices of a grouped matmul. */
#include "groups.h"
#include "launch.cuh"

constexpr uint32_t threads = 256;

KERNEL(number_groups, cuda_groups, threads) {
    await(turn);
    uint32_t choice = blockIdx.x * threads + threadIdx.x;
    if (choice < arguments.count) {
        arguments.choices[choice] = int32_t(choice % arguments.groups);
    }
}

void cuda_number_groups(cuda_queue *queue, const cuda_groups *groups) {
    launch(queue, "number groups", number_groups, {divide_up(groups->count, threads), threads},
           *groups);
}
