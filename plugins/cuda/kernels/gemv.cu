/* Launches the GEMV, and holds its kernels for the common formats. */
#include "gemv.cuh"

DEFINE_TUNED_KERNELS(common_gemv_kernels, CommonFormats, COMMON_FORMATS)

/* About 64 KiB for a multiprocessor. More would hold up the loads that are needed first. */
static uint32_t choose_lead(const cuda_queue *queue, uint32_t blocks) {
    uint32_t bytes = (64 << 10) / gemv_warps * queue->multiprocessors / blocks / 16 * 16;
    return bytes > 2048 ? bytes : 2048;
}

static void launch_sliced(cuda_queue *queue, GemvKernel kernel, Gemv gemv, dim3 grid,
                          uint32_t block_rows) {
    uint32_t most = CUDA_SLICED_TILES / grid.y;
    gemv.slices = queue->slice_sums;
    for (uint32_t first = 0; first < grid.x; first += most) {
        gemv.first_row = first * block_rows;
        launch(queue, "gemv", kernel,
               {dim3(least(most, grid.x - first), grid.y, CUDA_SLICES), 32 * gemv_warps}, gemv);
    }
}

void run_gemv(cuda_queue *queue, const cuda_fused_matmul &fused, const Parts &parts) {
    Gemv gemv = {fused, {}, {}, 0, 1, 0, NULL};
    uint32_t blocks = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        uint32_t shift = parts.shifts[index];
        gemv.first_block[index] = blocks;
        gemv.split_shift[index] = shift;
        blocks += divide_up(divide_up(matmul.weight.rows, CUDA_TILE_ROWS),
                            gemv_warps >> (shift + (matmul.up ? 1 : 0)));
    }
    uint32_t rows_per_plane = fused.experts ? fused.rows / fused.expert_count : fused.rows;
    uint32_t groups = rows_per_plane > 8 ? 2 : 1;
    dim3 grid(fused.experts ? fused.rows : divide_up(fused.rows, 8 * groups), blocks);
    /* Few blocks have registers for a deeper queue, and so cannot crowd onto a multiprocessor. */
    bool few = grid.x * grid.y <= 2 * queue->multiprocessors;
    TunedKernels tuned = common_gemv_kernels(fused);
    tuned = tuned.usual ? tuned : small_block_gemv_kernels(fused);
    tuned = tuned.usual ? tuned : low_bit_gemv_kernels(fused);
    tuned = tuned.usual ? tuned : checkpoint_gemv_kernels(fused);
    GemvKernel kernel = !tuned.usual  ? general_gemv_kernel(groups)
                        : groups == 2 ? tuned.two_groups
                        : few         ? tuned.deep
                                      : tuned.usual;
    gemv.lead_bytes = choose_lead(queue, grid.x * grid.y);
    if (parts.sliced) {
        launch_sliced(queue, kernel, gemv, grid, 8 * groups);
        return;
    }
    uint32_t repeats = least(grid.x * grid.y / (9 * queue->multiprocessors), 8);
    if (fused.experts && tuned.usual && groups == 1 && repeats > 1) {
        kernel = tuned.repeating;
        gemv.repeats = repeats;
        gemv.lead_bytes = 4096;
        grid.y = divide_up(blocks, repeats);
    }
    launch(queue, "gemv", kernel, {grid, 32 * gemv_warps}, gemv);
}
