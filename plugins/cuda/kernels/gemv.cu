/* Launches the GEMV, and holds its kernels for the common formats. */
#include "gemv.cuh"

DEFINE_TUNED_KERNELS(common_gemv_kernels, CommonFormats, COMMON_FORMATS)

/* About 64 KiB for a multiprocessor. More would hold up the loads that are needed first. */
static uint32_t choose_lead(const cuda_queue *queue, uint32_t warps) {
    uint32_t bytes = (64 << 10) * queue->multiprocessors / warps / 16 * 16;
    return bytes > 2048 ? bytes : 2048;
}

static void launch_sliced(cuda_queue *queue, GemvKernel kernel, Gemv gemv, dim3 grid,
                          uint32_t block_rows) {
    uint32_t most = CUDA_SLICED_TILES / grid.y;
    gemv.slices = queue->slice_sums;
    for (uint32_t first = 0; first < grid.x; first += most) {
        gemv.first_row = first * block_rows;
        launch(queue, "gemv", kernel.function,
               {dim3(least(most, grid.x - first), grid.y, CUDA_SLICES),
                32 * (gemv.warps + kernel.extra_warps)},
               gemv);
    }
}

TunedKernels find_tuned_kernels(const cuda_fused_matmul &fused) {
    TunedKernels tuned = common_gemv_kernels(fused);
    tuned = tuned.mixing ? tuned : small_block_gemv_kernels(fused);
    tuned = tuned.mixing ? tuned : low_bit_gemv_kernels(fused);
    return tuned.mixing ? tuned : checkpoint_gemv_kernels(fused);
}

/* Returns the number of blocks. The rows of routers are split so many times. */
static uint32_t divide(Gemv &gemv, const Parts &parts, uint32_t row_shift) {
    uint32_t blocks = 0;
    for (uint32_t index = 0; index < CUDA_MAX_MATMULS; index++) {
        const cuda_matmul &matmul = gemv.fused.matmuls[index];
        uint32_t shift = parts.shifts[index];
        bool real = index < gemv.fused.matmul_count;
        bool router = matmul.weight.type == SPK_TYPE_F32 && !matmul.norm.weight;
        gemv.first_block[index] = real ? blocks : UINT32_MAX;
        gemv.split_shift[index] = shift;
        gemv.row_shift[index] = router ? row_shift : 0;
        blocks += real ? divide_up(divide_up(matmul.weight.rows, CUDA_TILE_ROWS),
                                   gemv.warps >> (shift + (matmul.up ? 1 : 0)))
                             << gemv.row_shift[index]
                       : 0;
    }
    return blocks;
}

/* Unpacking keeps a multiprocessor nearly as busy as memory does, so the one with the most warps
 * ends last. Where no more than two warps make a tile, smaller blocks may give it fewer. */
static uint32_t choose_warps(const cuda_queue *queue, Gemv gemv, const Parts &parts) {
    auto most_blocks = [&](uint32_t warps) {
        gemv.warps = warps;
        return divide_up(divide(gemv, parts, 0), queue->multiprocessors);
    };
    const cuda_fused_matmul &fused = gemv.fused;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        if (fused.experts || parts.shifts[index] + (fused.matmuls[index].up ? 1 : 0) > 1) {
            return gemv_warps;
        }
    }
    return most_blocks(6) == 3 && most_blocks(gemv_warps) == 3 ? 6 : gemv_warps;
}

void run_gemv(cuda_queue *queue, const cuda_fused_matmul &fused, const Parts &parts) {
    Gemv gemv = {};
    gemv.fused = fused;
    gemv.repeats = 1;
    gemv.warps = choose_warps(queue, gemv, parts);
    uint32_t rows_per_plane = fused.experts ? fused.rows / fused.expert_count : fused.rows;
    uint32_t groups = rows_per_plane > 8 ? 2 : 1;
    dim3 grid(fused.experts ? fused.rows : divide_up(fused.rows, 8 * groups),
              divide(gemv, parts, 0));
    /* Few blocks have registers for a deeper queue. Short parts leave them to the next kernel. */
    bool few = grid.x * grid.y <= 2 * queue->multiprocessors;
    bool deep = few && steps_of(fused.x.columns) > 8U << parts.shifts[0];
    TunedKernels tuned = find_tuned_kernels(fused);
    GemvKernel kernel = !tuned.mixing ? general_gemv_kernel(groups)
                        : groups == 2 ? (few ? tuned.deep_two_groups : tuned.two_groups)
                        : deep        ? tuned.deep
                                      : tuned.usual;
    if (!tuned.mixing && few && groups == 1 && !parts.sliced &&
        router_gemv_kernel(fused).function) {
        kernel = router_gemv_kernel(fused);
        uint32_t row_shift = 3;
        while ((grid.y = divide(gemv, parts, row_shift)) > queue->multiprocessors &&
               row_shift > 0) {
            row_shift--;
        }
    }
    gemv.lead_bytes = choose_lead(queue, grid.x * grid.y * gemv.warps);
    /* In many rounds of blocks, those that begin ask for enough. */
    gemv.prefetches = grid.x * grid.y <= 6 * queue->multiprocessors;
    if (parts.sliced) {
        launch_sliced(queue, kernel, gemv, grid, 8 * groups);
        return;
    }
    uint32_t repeats = least(grid.x * grid.y / (9 * queue->multiprocessors), 8);
    if (fused.experts && tuned.mixing && groups == 1 && repeats > 1 && !fused.route.logits) {
        kernel = tuned.repeating;
        gemv.repeats = repeats;
        gemv.lead_bytes = 4096;
        grid.y = divide_up(grid.y, repeats);
    }
    /* More would hold up the blocks that are still reading. */
    if (4 * fused.down_bytes * grid.x <= queue->cache_bytes) {
        gemv.down_share = uint32_t(fused.down_bytes) / grid.y / 16 * 16;
    }
    /* Registers would let four small blocks crowd onto a multiprocessor, but not this much shared
     * memory. */
    uint32_t unused_bytes = gemv.warps == gemv_warps ? 0 : queue->shared_bytes / 4 - 4096;
    launch(queue, "gemv", kernel.function,
           {grid, 32 * (gemv.warps + kernel.extra_warps), unused_bytes}, gemv);
}
