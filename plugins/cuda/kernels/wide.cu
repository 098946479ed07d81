/* Launches the wide product, and holds its kernels for the common formats. */
#include "wide_warp.cuh"

#include <initializer_list>

#define FORMATS(X) COMMON_FORMATS(X) FLOAT_FORMATS(X)

DEFINE_WIDE_KERNELS(common_wide_kernel, FORMATS)

/* Returns the number of items. */
static uint32_t divide(Wide &wide, uint32_t warps, uint32_t batch_rows) {
    const cuda_matmul &matmul = wide.matmul;
    wide.blocks = 0;
    for (uint32_t index = 0; index < matmul.product_count; index++) {
        const cuda_product &product = matmul.products[index];
        wide.first_block[index] = wide.blocks;
        wide.blocks +=
            divide_up(product.weight.rows, CUDA_TILE_ROWS * warps * (product.up ? 1 : 2));
    }
    wide.batch_rows = batch_rows;
    wide.batches = matmul.experts ? cuda_batch_limit(matmul.rows, matmul.expert_count)
                                  : divide_up(matmul.rows, batch_rows);
    return wide.blocks * wide.batches;
}

static void run_one_format(cuda_queue *queue, Wide &wide) {
    uint32_t type = wide.matmul.products[0].weight.type;
    uint32_t places = queue->multiprocessors;
    WideKernel kernel = queue->warpgroups ? warpgroup_wide_kernel(type) : WideKernel{};
    if (kernel.function) {
        /* A half batch takes about two thirds of the time of a whole one. */
        bool halves = 2 * divide_up(divide(wide, 8, CUDA_WIDE_TOKENS / 2), places) <
                      3 * divide_up(divide(wide, 8, CUDA_WIDE_TOKENS), places);
        uint32_t items = divide(wide, 8, CUDA_WIDE_TOKENS / (halves ? 2 : 1));
        launch(queue, "wide", kernel.function, {least(items, places), 384, kernel.shared_bytes},
               wide);
        return;
    }
    if (queue->fp4 && cuda_is_fp4(type)) {
        kernel = prepare_fp4_kernel(queue, wide.matmul);
    }
    for (auto find : {common_wide_kernel, scaled_wide_kernel, grid_wide_kernel}) {
        kernel = kernel.function ? kernel : find(type);
    }
    /* Large items read the least, but small ones may be needed to fill the GPU. */
    uint32_t warps = 2 * divide(wide, 8, CUDA_WIDE_TOKENS) > places ? 8 : 4;
    uint32_t items = divide(wide, warps, CUDA_WIDE_TOKENS);
    while (2 * items <= places && wide.batch_rows > 32) {
        items = divide(wide, warps, wide.batch_rows / 2);
    }
    launch(queue, "wide", kernel.function, {items, 32 * warps, kernel.shared_bytes}, wide);
}

void cuda_run_wide(cuda_queue *queue, const cuda_matmul *matmul) {
    if (matmul->experts && !matmul->sorted) {
        cuda_sort_choices(queue, matmul);
    }
    bool done[CUDA_MAX_PRODUCTS] = {};
    for (uint32_t first = 0; first < matmul->product_count; first++) {
        Wide wide = {};
        wide.matmul = *matmul;
        wide.matmul.product_count = 0;
        for (uint32_t index = first; index < matmul->product_count; index++) {
            const cuda_product &product = matmul->products[index];
            if (!done[index] && product.weight.type == matmul->products[first].weight.type) {
                wide.matmul.products[wide.matmul.product_count++] = product;
                done[index] = true;
            }
        }
        if (wide.matmul.product_count > 0) {
            run_one_format(queue, wide);
        }
    }
}
