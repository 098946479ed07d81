/* The choices of a grouped matmul, and those of experts that another rank has. */
#include "groups.h"
#include "operand.cuh"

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

/* A block takes a choice. A matmul of experts has a launch to itself. */
KERNEL(clear_absent, cuda_fused_matmul, threads) {
    const cuda_matmul &matmul = arguments.matmuls[0];
    await(turn);
    if (arguments.experts[blockIdx.x] - arguments.first_expert < arguments.expert_count) {
        return;
    }
    if (matmul.up) {
        float gated = apply_gate(matmul.activation, 0, 0);
        for (uint32_t column = 2 * threadIdx.x; column < matmul.weight.rows;
             column += 2 * threads) {
            store_operand(matmul.gated, blockIdx.x, column, gated, gated);
        }
        return;
    }
    for (uint32_t column = threadIdx.x; column < matmul.weight.rows; column += threads) {
        matmul.y[size_t(blockIdx.x) * matmul.weight.rows + column] = 0;
    }
}

void cuda_clear_absent(cuda_queue *queue, const cuda_fused_matmul *fused) {
    launch(queue, "clear absent", clear_absent, {fused->rows, threads}, *fused);
}
