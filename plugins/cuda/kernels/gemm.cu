/* Launches the GEMM, and holds its kernels for the common formats. */
#include "gemm_warp.cuh"

#include <initializer_list>

#define FORMATS(X) COMMON_FORMATS(X) FLOAT_FORMATS(X)

DEFINE_GEMM_KERNELS(common_gemm_kernel, FORMATS)

/* Returns the number of items. */
static uint32_t divide(Gemm &gemm, uint32_t warps, uint32_t batch_rows) {
    const cuda_fused_matmul &fused = gemm.fused;
    gemm.blocks = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        gemm.first_block[index] = gemm.blocks;
        gemm.blocks += divide_up(matmul.weight.rows, CUDA_TILE_ROWS * warps * (matmul.up ? 1 : 2));
    }
    gemm.batch_rows = batch_rows;
    gemm.batches = fused.experts ? cuda_batch_limit(fused.rows, fused.expert_count)
                                 : divide_up(fused.rows, batch_rows);
    return gemm.blocks * gemm.batches;
}

static void run_one_format(cuda_queue *queue, Gemm &gemm) {
    uint32_t type = gemm.fused.matmuls[0].weight.type;
    uint32_t places = queue->multiprocessors;
    GemmKernel kernel = queue->warpgroups ? warpgroup_gemm_kernel(type) : GemmKernel{};
    if (kernel.function) {
        /* A half batch takes about two thirds of the time of a whole one. */
        bool halves = 2 * divide_up(divide(gemm, 8, CUDA_GEMM_TOKENS / 2), places) <
                      3 * divide_up(divide(gemm, 8, CUDA_GEMM_TOKENS), places);
        uint32_t items = divide(gemm, 8, CUDA_GEMM_TOKENS / (halves ? 2 : 1));
        launch(queue, "gemm", kernel.function, {least(items, places), 384, kernel.shared_bytes},
               gemm);
        return;
    }
    if (queue->fp4 && cuda_is_fp4(type)) {
        kernel = prepare_fp4_kernel(queue, gemm.fused);
    }
    for (auto find : {common_gemm_kernel, scaled_gemm_kernel, grid_gemm_kernel}) {
        kernel = kernel.function ? kernel : find(type);
    }
    /* Large items read the least, but small ones may be needed to fill the GPU. */
    uint32_t warps = 2 * divide(gemm, 8, CUDA_GEMM_TOKENS) > places ? 8 : 4;
    uint32_t items = divide(gemm, warps, CUDA_GEMM_TOKENS);
    while (2 * items <= places && gemm.batch_rows > 32) {
        items = divide(gemm, warps, gemm.batch_rows / 2);
    }
    launch(queue, "gemm", kernel.function, {items, 32 * warps, kernel.shared_bytes}, gemm);
}

void cuda_run_gemm(cuda_queue *queue, const cuda_fused_matmul *fused) {
    if (fused->experts && !fused->sorted) {
        cuda_sort_choices(queue, fused);
    }
    bool done[CUDA_MAX_MATMULS] = {};
    for (uint32_t first = 0; first < fused->matmul_count; first++) {
        Gemm gemm = {};
        gemm.fused = *fused;
        gemm.fused.matmul_count = 0;
        for (uint32_t index = first; index < fused->matmul_count; index++) {
            const cuda_matmul &matmul = fused->matmuls[index];
            if (!done[index] && matmul.weight.type == fused->matmuls[first].weight.type) {
                gemm.fused.matmuls[gemm.fused.matmul_count++] = matmul;
                done[index] = true;
            }
        }
        if (gemm.fused.matmul_count > 0) {
            run_one_format(queue, gemm);
        }
    }
}
