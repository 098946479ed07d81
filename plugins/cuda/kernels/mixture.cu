/* Launches the end of a mixture: as one kernel for a few tokens, or else as matmuls and a sum. */
#include "gemv.cuh"

#include <initializer_list>

constexpr uint32_t summing_threads = 128;

KERNEL(sum_experts, cuda_mixture, summing_threads) {
    const cuda_chain &sums = arguments.sums;
    uint32_t row = blockIdx.x;
    uint32_t column = 2 * (blockIdx.y * summing_threads + threadIdx.x);
    await(turn);
    if (column >= sums.columns) {
        return;
    }
    float2 side = sums.side ? at<float2>(sums.side + row * sums.columns + column, 0) : float2{};
    const float *results = sums.x + size_t(row) * sums.run_count * sums.columns + column;
    MixedPair(arguments, row, column, true).finish(sums, side, [&](uint32_t choice) {
        return at<float2>(results + choice * sums.columns, 0);
    });
}

/* Returns whether one kernel can do it all. */
static bool run_together(cuda_queue *queue, const cuda_mixture &mixture,
                         const cuda_fused_matmul &experts, const cuda_fused_matmul *shared) {
    Mixing mixing = {mixture, {}, experts.experts, 0, 0, experts.experts_ready};
    cuda_fused_matmul both = {};
    for (const cuda_fused_matmul *fused : {&experts, shared}) {
        if (fused) {
            Parts parts = choose_parts(queue, *fused);
            if (parts.sliced || fused->x.gemm) {
                return false;
            }
            mixing.projections[both.matmul_count] = {fused->matmuls[0], parts.shifts[0]};
            mixing.parts += fused->choices << parts.shifts[0];
            both.matmuls[both.matmul_count++] = fused->matmuls[0];
        }
    }
    auto kernel = find_tuned_kernels(both).mixing;
    if (!kernel || (mixture.sums.side && !shared)) {
        return false;
    }
    /* A multiprocessor holds one block of the most warps, or two of half as many. */
    dim3 grid(mixture.sums.rows, mixture.sums.columns / CUDA_TILE_ROWS);
    bool roomy = grid.x * grid.y <= queue->multiprocessors;
    if (!roomy && 4 * grid.x * grid.y < 7 * queue->multiprocessors) {
        return false; /* those with two blocks would take longer than the kernel that is saved */
    }
    mixing.each = divide_up(mixing.parts, roomy ? mixing_warps : mixing_warps / 2);
    launch(queue, "mix experts", kernel, {grid, 32 * (1 + divide_up(mixing.parts, mixing.each))},
           mixing);
    return true;
}

void cuda_run_mixture(cuda_queue *queue, const cuda_mixture *mixture,
                      const cuda_fused_matmul *experts, const cuda_fused_matmul *shared) {
    if (experts && run_together(queue, *mixture, *experts, shared)) {
        return;
    }
    for (const cuda_fused_matmul *fused : {experts, shared}) {
        if (fused) {
            cuda_run_invariant(queue, fused);
        }
    }
    const cuda_chain &sums = mixture->sums;
    launch(queue, "sum experts", sum_experts,
           {dim3(sums.rows, divide_up(sums.columns, 2 * summing_threads)), summing_threads},
           *mixture);
}
