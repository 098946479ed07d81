/* Norms of queries and keys over all their heads. */
#include "wide_norms.h"

#include "launch.cuh"

constexpr uint32_t warps = 8;
constexpr uint32_t threads = 32 * warps;
constexpr uint32_t held = 8; /* loads that a thread has on their way */

/* A block takes a row's queries, or its keys. */
KERNEL(mean_squares, cuda_wide_norms, threads) {
    __shared__ float sums[warps];
    uint32_t part = blockIdx.y;
    uint32_t columns = arguments.columns[part];
    const float *x = arguments.x[part] + size_t(blockIdx.x) * columns;
    await(turn);
    float sum = 0;
    for (uint32_t first = threadIdx.x; first < columns; first += held * threads) {
        float own[held];
#pragma unroll
        for (uint32_t index = 0; index < held; index++) {
            own[index] = first + index * threads < columns ? x[first + index * threads] : 0;
        }
#pragma unroll
        for (uint32_t index = 0; index < held; index++) {
            sum = fmaf(own[index], own[index], sum);
        }
    }
    sum = lanes_sum(sum);
    if (threadIdx.x % 32 == 0) {
        sums[threadIdx.x / 32] = sum;
    }
    __syncthreads();
    sum = lanes_sum<warps>(sums[threadIdx.x % warps]);
    if (threadIdx.x == 0) {
        arguments.means[2 * blockIdx.x + part] = sum * arguments.scales[part];
    }
}

/* A row's blocks take runs of its queries, and then of its keys. */
KERNEL(norm_by_means, cuda_wide_norms, threads) {
    uint32_t query_blocks = divide_up(arguments.columns[0], held * threads);
    uint32_t part = blockIdx.x >= query_blocks;
    uint32_t columns = arguments.columns[part];
    uint32_t first = (blockIdx.x - part * query_blocks) * held * threads + threadIdx.x;
    size_t start = size_t(blockIdx.y) * columns;
    float own[held];
#pragma unroll
    for (uint32_t index = 0; index < held; index++) {
        own[index] = arguments.weights[part][least(first + index * threads, columns - 1)];
    }
    await(turn);
    float factor = rsqrtf(arguments.means[2 * blockIdx.y + part] + arguments.epsilon);
#pragma unroll
    for (uint32_t index = 0; index < held; index++) {
        own[index] *= arguments.x[part][start + least(first + index * threads, columns - 1)];
    }
#pragma unroll
    for (uint32_t index = 0; index < held; index++) {
        if (first + index * threads < columns) {
            arguments.y[part][start + first + index * threads] = own[index] * factor;
        }
    }
}

void cuda_find_mean_squares(cuda_queue *queue, const cuda_wide_norms *norms) {
    launch(queue, "mean squares", mean_squares, {dim3(norms->rows, 2), threads}, *norms);
}

void cuda_norm_by_means(cuda_queue *queue, const cuda_wide_norms *norms) {
    uint32_t blocks =
        divide_up(norms->columns[0], held * threads) + divide_up(norms->columns[1], held * threads);
    launch(queue, "norm by means", norm_by_means, {dim3(blocks, norms->rows), threads}, *norms);
}
