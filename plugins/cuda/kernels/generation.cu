/* Chooses a generated row's parts, and gives few rows to the GEMV and many to the GEMM. */
#include "generation.cuh"

/* Divides each tile among as many warps as the GPU holds at once, at three blocks a multiprocessor:
 * a few blocks more would take a second round. */
static uint32_t choose_shift(const cuda_queue *queue, const cuda_fused_matmul &fused,
                             const cuda_matmul &matmul) {
    uint32_t tiles = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &other = fused.matmuls[index];
        tiles += divide_up(other.weight.rows, CUDA_TILE_ROWS) * (other.up ? 2 : 1);
    }
    tiles *= fused.choices;
    uint32_t steps = steps_of(fused.x.columns);
    uint32_t shift = 0;
    while (shift < (matmul.up ? 2U : 3U) && steps > 4U << shift &&
           tiles << (shift + 1) <= queue->multiprocessors * 3 * gemv_warps) {
        shift++;
    }
    return shift;
}

/* A few tiles of very long rows would keep as few multiprocessors busy, so there several blocks
 * share a tile. */
Parts choose_parts(const cuda_queue *queue, const cuda_fused_matmul &fused) {
    Parts parts = {{}, !fused.experts && steps_of(fused.x.columns) >= 2 * CUDA_SLICES * gemv_warps};
    uint32_t tiles = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        parts.shifts[index] = choose_shift(queue, fused, fused.matmuls[index]);
        parts.sliced = parts.sliced && 1U << parts.shifts[index] == gemv_warps;
        tiles += divide_up(fused.matmuls[index].weight.rows, CUDA_TILE_ROWS);
    }
    parts.sliced = parts.sliced && 4 * tiles <= least(queue->multiprocessors, CUDA_SLICED_TILES);
    return parts;
}

void cuda_run_invariant(cuda_queue *queue, const cuda_fused_matmul *fused) {
    (fused->x.gemm ? run_gemm_in_parts : run_gemv)(queue, *fused, choose_parts(queue, *fused));
}
