/* The GEMM for generation, which unpacks each weight once for many rows. An item sums its parts in
 * turn where items are enough to fill the GPU. Otherwise each part is an item, and a second kernel
 * adds them up. That one also makes the results that a GEMM cannot, such as the start of a norm. */
#include "gemm.cuh"

constexpr uint32_t adding_threads = 256;

struct Factoring {
    cuda_fused_matmul fused;
    float *factors;
    bool follows;
};

KERNEL(find_factors, Factoring, 256) {
    uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
    await(turn, arguments.follows);
    if (row < arguments.fused.x.rows) {
        arguments.factors[row] = norm_factor(arguments.fused, row, threadIdx.x);
    }
    end_turn();
}

/* Up to eight parts, in order. */
DEVICE float2 add_parts(const float *first, uint32_t stride, uint32_t count) {
    float2 parts[gemv_warps];
#pragma unroll
    for (uint32_t part = 0; part < gemv_warps; part++) {
        parts[part] = part < count ? at<float2>(first + part * stride, 0) : float2{};
    }
    float2 total = {};
#pragma unroll
    for (const float2 &part : parts) {
        total = {total.x + part.x, total.y + part.y};
    }
    return total;
}

/* A thread takes two columns of a row. `first_block` counts this kernel's blocks. */
KERNEL(add_partials, Gemm, adding_threads) {
    const Gemm &gemm = arguments;
    uint32_t which = matmul_of_block(gemm, blockIdx.x);
    const cuda_matmul &matmul = gemm.fused.matmuls[which];
    uint32_t padded = divide_up(matmul.weight.rows, CUDA_TILE_ROWS) * CUDA_TILE_ROWS;
    uint32_t column = 2 * ((blockIdx.x - gemm.first_block[which]) * adding_threads + threadIdx.x);
    uint32_t row = gemm.first_row + blockIdx.y;
    uint32_t parts = 1 << gemm.part_shifts[which];
    bool live = column < matmul.weight.rows;
    const float *first = gemm.partials + size_t(blockIdx.y) * gemm.partial_columns +
                         gemm.first_partial[which] + (live ? column : 0);
    await(turn);
    if (column / 64 * 64 >= matmul.weight.rows) {
        return;
    }
    PairEnd end = live ? PairEnd(matmul, 0, row, column) : PairEnd();
    float2 totals[2] = {add_parts(first, padded, parts),
                        add_parts(first + parts * padded, padded, matmul.up ? parts : 0)};
    for (uint32_t part = gemv_warps; part < parts; part += gemv_warps) {
        float2 slice = add_parts(first + part * padded, padded, gemv_warps);
        totals[0] = {totals[0].x + slice.x, totals[0].y + slice.y};
    }
    float factor = gemm.fused.x_squares ? norm_factor(gemm.fused, row, threadIdx.x % 32) : 1;
    end.store(totals, factor);
}

/* The same for results that are not gated, where a thread takes four columns and needs a fifth
 * of the instructions. */
KERNEL(add_plain_partials, Gemm, adding_threads, 4) {
    const Gemm &gemm = arguments;
    uint32_t which = matmul_of_block(gemm, blockIdx.x);
    const cuda_matmul &matmul = gemm.fused.matmuls[which];
    uint32_t columns = matmul.weight.rows;
    uint32_t start = 4 * (blockIdx.x - gemm.first_block[which]) * adding_threads;
    uint32_t own = start + 4 * threadIdx.x;
    uint32_t column = least(own, columns - 4);
    uint32_t row = gemm.first_row + blockIdx.y;
    const float *first = gemm.partials + size_t(blockIdx.y) * gemm.partial_columns +
                         gemm.first_partial[which] + column;
    float scale = operand_unit * (matmul.scale ? matmul.scale[0] : 1);
    float4 bias = matmul.bias ? at<float4>(matmul.bias + column, 0) : float4{};
    if (matmul.norm.weight && blockIdx.y == 0 && threadIdx.x < 32) {
        prefetch_range(&at<uint8_t>(matmul.norm.weight + start, 0),
                       least(4 * adding_threads, columns - start) * sizeof(float), threadIdx.x);
    }
    await(turn);
    if (own / 128 * 128 >= columns) {
        return;
    }
    float4 parts[gemv_warps];
#pragma unroll
    for (uint32_t part = 0; part < gemv_warps; part++) {
        parts[part] =
            part >> gemm.part_shifts[which] ? float4{} : at<float4>(first + part * columns, 0);
    }
    uint32_t index = row * columns + column;
    float4 residual = matmul.residual ? at<float4>(matmul.residual + index, 0) : float4{};
    float factor = gemm.fused.x_squares ? norm_factor(gemm.fused, row, threadIdx.x % 32) : 1;
    float4 total = {};
#pragma unroll
    for (const float4 &part : parts) {
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    total = {fmaf(total.x * factor, scale, bias.x) + residual.x,
             fmaf(total.y * factor, scale, bias.y) + residual.y,
             fmaf(total.z * factor, scale, bias.z) + residual.z,
             fmaf(total.w * factor, scale, bias.w) + residual.w};
    if (own < columns) {
        place<float4>(matmul.y + index, 0) = total;
    }
    if (matmul.norm.weight) {
        NormedPair normed[2];
        if (own < columns) {
            normed[0] = NormedPair(matmul.norm, columns, row, column);
            normed[1] = NormedPair(matmul.norm, columns, row, column + 2);
        }
        normed[0].store(normed[1], total);
    }
}

static bool are_plain(const Gemm &gemm) {
    bool plain = true;
    for (uint32_t index = 0; index < gemm.fused.matmul_count; index++) {
        const cuda_matmul &matmul = gemm.fused.matmuls[index];
        plain = plain && !matmul.gated.data && matmul.weight.rows % CUDA_TILE_ROWS == 0 &&
                1U << gemm.part_shifts[index] <= gemv_warps;
    }
    return plain;
}

/* Log2 of how many sums the GEMM leaves for each result. */
static uint32_t partial_shift(const Gemm &gemm, uint32_t index) {
    return gemm.summing == Summing::apart ? gemm.part_shifts[index] : 0;
}

static Gemm with_partials(const cuda_queue *queue, Gemm gemm) {
    gemm.fused.fp4_scratch = NULL;
    gemm.partials = queue->partials;
    for (uint32_t index = 0; index < gemm.fused.matmul_count; index++) {
        const cuda_matmul &matmul = gemm.fused.matmuls[index];
        gemm.first_partial[index] = gemm.partial_columns;
        gemm.partial_columns += divide_up(matmul.weight.rows, CUDA_TILE_ROWS) * CUDA_TILE_ROWS
                                << partial_shift(gemm, index) << (matmul.up ? 1 : 0);
    }
    return gemm;
}

void run_with_adding(cuda_queue *queue, Gemm gemm) {
    gemm = with_partials(queue, gemm);
    Gemm adding = gemm;
    for (uint32_t index = 0; index < gemm.fused.matmul_count; index++) {
        adding.part_shifts[index] = partial_shift(gemm, index);
    }
    bool plain = are_plain(adding);
    uint32_t blocks = 0;
    for (uint32_t index = 0; index < gemm.fused.matmul_count; index++) {
        adding.first_block[index] = blocks;
        blocks +=
            divide_up(gemm.fused.matmuls[index].weight.rows, (plain ? 4 : 2) * adding_threads);
    }
    uint32_t rows = gemm.fused.rows;
    uint32_t room = CUDA_PARTIAL_BYTES / sizeof(float) / gemm.partial_columns;
    room -= room > CUDA_GEMM_TOKENS ? room % CUDA_GEMM_TOKENS : 0;
    for (uint32_t first = 0; first < rows; first += room) {
        adding.first_row = gemm.first_row = first;
        gemm.fused.rows = least(first + room, rows);
        run_gemm(queue, gemm);
        gemm.follows = false;
        launch(queue, "add parts", plain ? add_plain_partials : add_partials,
               {dim3(blocks, gemm.fused.rows - first), adding_threads}, adding);
    }
}

static void run_in_turn(cuda_queue *queue, Gemm gemm) {
    const cuda_fused_matmul &fused = gemm.fused;
    bool sorts = fused.experts && !fused.sorted;
    if (sorts) {
        cuda_sort_choices(queue, &fused, most_batch_rows(queue, gemm));
    }
    if (fused.x_squares) {
        gemm.factors = queue->partials;
        launch(queue, "norm factors", find_factors, {divide_up(fused.x.rows, 8), dim3(32, 8)},
               Factoring{fused, queue->partials, sorts});
    }
    run_gemm(queue, gemm);
}

/* A launch takes about 4,000 cycles, and a multiprocessor adds up three sums in each, or half as
 * many that it gates. */
static uint64_t estimate_with_adding(const cuda_queue *queue, const Gemm &gemm) {
    uint64_t sums = uint64_t(gemm.fused.rows) * with_partials(queue, gemm).partial_columns *
                    (gemm.fused.matmuls[0].up ? 2 : 1);
    return estimate_gemm(queue, gemm) + 4000 + sums / 3 / queue->multiprocessors;
}

void run_gemm_in_parts(cuda_queue *queue, const cuda_fused_matmul &fused, const Parts &parts) {
    Gemm gemm = {};
    gemm.fused = fused;
    gemm.fused.fp4_scratch = NULL;
    bool divided = fused.experts != NULL;
    bool needs_adding = false;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        gemm.part_shifts[index] = parts.shifts[index] + (parts.sliced ? slice_shift : 0);
        divided = divided || parts.shifts[index] > 0;
        needs_adding = needs_adding || matmul.norm.weight || (matmul.gated.data && !matmul.up);
    }
    Gemm apart = gemm;
    apart.summing = Summing::apart;
    gemm.summing = divided ? Summing::in_turn : Summing::whole;
    if (fused.experts) {
        run_in_turn(queue, gemm);
        return;
    }
    uint64_t in_turn = needs_adding ? estimate_with_adding(queue, gemm)
                                    : estimate_gemm(queue, gemm) + (fused.x_squares ? 4000 : 0);
    if (parts.sliced || estimate_with_adding(queue, apart) < in_turn) {
        run_with_adding(queue, apart);
    } else {
        (needs_adding ? run_with_adding : run_in_turn)(queue, gemm);
    }
}
