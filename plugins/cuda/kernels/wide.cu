/* Launches the wide product, and holds its kernels for the common formats. */
#include "wide.cuh"

#include <initializer_list>

#define FORMATS(X) COMMON_FORMATS(X) FLOAT_FORMATS(X)

DEFINE_WIDE_KERNELS(common_wide_kernel, WarpEngine, FORMATS)

static WideKernel choose_kernel(const cuda_queue *queue, uint32_t type, bool warpgroups) {
    WideKernel kernel =
        queue->warpgroups && warpgroups ? warpgroup_wide_kernel(type) : WideKernel{};
    for (auto find : {common_wide_kernel, scaled_wide_kernel, grid_wide_kernel}) {
        kernel = kernel.function ? kernel : find(type);
    }
    return kernel;
}

static uint32_t number_blocks(Wide &wide, uint32_t warps) {
    uint32_t blocks = 0;
    for (uint32_t index = 0; index < wide.matmul.product_count; index++) {
        const cuda_product &product = wide.matmul.products[index];
        wide.first_block[index] = blocks;
        blocks += divide_up(product.weight.rows, CUDA_TILE_ROWS * warps * (product.up ? 1 : 2));
    }
    return blocks;
}

static void run_one_format(cuda_queue *queue, Wide &wide) {
    const cuda_matmul &matmul = wide.matmul;
    uint32_t batches = matmul.experts ? cuda_batch_limit(matmul.rows, matmul.expert_count)
                                      : divide_up(matmul.rows, CUDA_WIDE_TOKENS);
    /* Eight warps read half the activations that two blocks of four would. */
    uint32_t warps = 2 * number_blocks(wide, 8) * batches > queue->multiprocessors ? 8 : 4;
    if (queue->tune[4] & (matmul.experts ? 1 : 2)) {
        warps = 4;
    }
    uint32_t blocks = number_blocks(wide, warps);
    WideKernel kernel = choose_kernel(queue, matmul.products[0].weight.type,
                                      !matmul.experts || !(queue->tune[4] & 4));
    launch(queue, "wide", kernel.function,
           {matmul.experts ? dim3(blocks, batches) : dim3(batches, blocks), 32 * warps,
            uint32_t(kernel.stages * stage_bytes + sizeof(WideRows))},
           wide);
}

void cuda_run_wide(cuda_queue *queue, const cuda_matmul *matmul) {
    if (matmul->experts) {
        cuda_sort_choices(queue, matmul);
    }
    bool done[CUDA_MAX_PRODUCTS] = {};
    for (uint32_t first = 0; first < matmul->product_count; first++) {
        Wide wide = {*matmul, {}, queue->tune[4] & 8};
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
