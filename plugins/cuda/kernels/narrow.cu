/* Launches the narrow product, and holds its kernels for the common formats. */
#include "narrow.cuh"

DEFINE_TUNED_KERNELS(common_narrow_kernels, CommonFormats, COMMON_FORMATS)

/* Divides each tile among as many warps as it takes to fill the GPU. The count of rows must play no
 * part, as the division orders the sums. */
static uint32_t choose_split_shift(const cuda_queue *queue, const cuda_matmul &matmul,
                                   const cuda_product &product) {
    uint32_t tiles = 0;
    for (uint32_t index = 0; index < matmul.product_count; index++) {
        const cuda_product &other = matmul.products[index];
        tiles += divide_up(other.weight.rows, CUDA_TILE_ROWS) * (other.up ? 2 : 1);
    }
    tiles *= matmul.choices;
    uint32_t steps = steps_of(matmul.x.columns);
    uint32_t shift = 0;
    while (shift < (product.up ? 2U : 3U) && steps > 4U << shift &&
           tiles << shift < queue->multiprocessors * 16) {
        shift++;
    }
    return shift;
}

/* About 64 KiB for a multiprocessor. More would hold up the loads that are needed first. */
static uint32_t choose_lead(const cuda_queue *queue, uint32_t blocks) {
    uint32_t bytes = (64 << 10) / narrow_warps * queue->multiprocessors / blocks / 16 * 16;
    return bytes > 2048 ? bytes : 2048;
}

void cuda_run_narrow(cuda_queue *queue, const cuda_matmul *matmul) {
    Narrow narrow = {*matmul, {}, {}, 0, 1};
    uint32_t blocks = 0;
    for (uint32_t index = 0; index < matmul->product_count; index++) {
        const cuda_product &product = matmul->products[index];
        uint32_t shift = choose_split_shift(queue, *matmul, product);
        narrow.first_block[index] = blocks;
        narrow.split_shift[index] = shift;
        blocks += divide_up(divide_up(product.weight.rows, CUDA_TILE_ROWS),
                            narrow_warps >> (shift + (product.up ? 1 : 0)));
    }
    uint32_t rows_per_plane = matmul->experts ? matmul->rows / matmul->expert_count : matmul->rows;
    uint32_t groups = rows_per_plane > 8 ? 2 : 1;
    dim3 grid(matmul->experts ? matmul->rows : divide_up(matmul->rows, 8 * groups), blocks);
    /* Few blocks have registers for a deeper queue, and so cannot crowd onto a multiprocessor. */
    bool few = grid.x * grid.y <= 2 * queue->multiprocessors;
    TunedKernels tuned = common_narrow_kernels(*matmul);
    tuned = tuned.usual ? tuned : small_block_narrow_kernels(*matmul);
    tuned = tuned.usual ? tuned : low_bit_narrow_kernels(*matmul);
    NarrowKernel kernel = !tuned.usual  ? general_narrow_kernel(groups)
                          : groups == 2 ? tuned.two_groups
                          : few         ? tuned.deep
                                        : tuned.usual;
    narrow.lead_bytes = choose_lead(queue, grid.x * grid.y);
    uint32_t repeats = least(grid.x * grid.y / (9 * queue->multiprocessors), 8);
    if (matmul->experts && tuned.usual && groups == 1 && repeats > 1) {
        kernel = tuned.repeating;
        narrow.repeats = repeats;
        narrow.lead_bytes = 4096;
        grid.y = divide_up(blocks, repeats);
    }
    launch(queue, "narrow", kernel, {grid, 32 * narrow_warps}, narrow);
}
