/* Divides a GEMM into items, and launches them. */
#include "gemm.cuh"

#include <initializer_list>

uint32_t divide_gemm(Gemm &gemm, uint32_t warps, uint32_t batch_rows) {
    const cuda_fused_matmul &fused = gemm.fused;
    gemm.blocks = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        gemm.first_block[index] = gemm.blocks;
        gemm.blocks += divide_up(matmul.weight.rows, CUDA_TILE_ROWS * warps * (matmul.up ? 1 : 2))
                       << (gemm.summing == Summing::apart ? gemm.part_shifts[index] : 0);
    }
    gemm.batch_rows = batch_rows;
    gemm.batches = fused.experts ? cuda_batch_limit(fused.rows, fused.expert_count, batch_rows)
                                 : divide_up(fused.rows - gemm.first_row, batch_rows);
    return gemm.blocks * gemm.batches;
}

/* A way to launch the matmuls of one format and operand. */
struct Division {
    GemmKernel kernel;
    uint32_t warps; /* that multiply */
    uint32_t batch_rows;
    uint32_t items;
    uint64_t cycles; /* roughly, on an H100 */
};

static GemmKernel find_kernel(const cuda_queue *queue, uint32_t type, uint32_t rows) {
    GemmKernel kernel = {};
    for (auto find :
         {common_warpgroup_kernel, low_bit_warpgroup_kernel, checkpoint_warpgroup_kernel}) {
        kernel = kernel.function || !queue->warpgroups ? kernel : find(type, rows);
    }
    for (auto find : {common_gemm_kernel, scaled_gemm_kernel, grid_gemm_kernel}) {
        kernel = kernel.function ? kernel : find(type);
    }
    return kernel;
}

static Division weigh(const cuda_queue *queue, Gemm &gemm, uint32_t warps, uint32_t batch_rows) {
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t items = divide_gemm(gemm, warps, batch_rows);
    uint32_t rows = least(batch_rows, fused.rows - gemm.first_row);
    GemmKernel kernel = find_kernel(queue, fused.matmuls[0].weight.type, rows);
    uint32_t shift = gemm.summing == Summing::apart ? gemm.part_shifts[0] : 0;
    uint64_t step = kernel.persistent_warps ? (rows > 64   ? 1080
                                               : rows > 32 ? 700
                                                           : 560)
                                            : (warps + 2) * (40 + divide_up(rows, 32) * 32);
    uint64_t item = divide_up(steps_of(fused.x.columns), 1 << shift) * step + 1500 + 20 * rows;
    return {kernel, warps, batch_rows, items, divide_up(items, queue->multiprocessors) * item};
}

/* Few experts have many more choices than the mean. */
uint32_t most_batch_rows(const Gemm &gemm) {
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t mean = fused.experts ? divide_up(fused.rows, fused.expert_count) : UINT32_MAX;
    return mean <= 24                                       ? CUDA_LEAST_BATCH
           : mean <= 48 || gemm.summing == Summing::in_turn ? in_turn_tokens
                                                            : CUDA_GEMM_TOKENS;
}

/* Large items read the least, but small ones may be needed to fill the GPU. */
static Division choose_division(const cuda_queue *queue, Gemm &gemm) {
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t most = most_batch_rows(gemm);
    Division best = weigh(queue, gemm, 8, most);
    for (uint32_t rows = most; rows >= 32 && !fused.experts; rows /= 2) {
        for (uint32_t warps = 8; warps >= (best.kernel.persistent_warps ? 8 : 4); warps /= 2) {
            Division other = weigh(queue, gemm, warps, rows);
            best = other.cycles < best.cycles ? other : best;
        }
    }
    return best;
}

/* Each band reads all the weights, and its tokens once if they stay in L2, or else once for each
 * round of items. This finds the band that reads the least. */
uint32_t choose_band(const cuda_queue *queue, const Gemm &gemm, uint64_t weights, uint64_t batch) {
    auto bytes = [&](uint32_t band) {
        bool stays = 2 * band * batch <= queue->cache_bytes;
        uint32_t rounds = stays ? 1 : divide_up(gemm.blocks * band, queue->multiprocessors);
        return divide_up(gemm.batches, band) * weights + rounds * gemm.batches * batch;
    };
    uint32_t best = gemm.batches;
    for (uint32_t band = least(gemm.batches, queue->multiprocessors); band > 0; band--) {
        best = bytes(band) < bytes(best) ? band : best;
    }
    return best;
}

static uint64_t weight_bytes(const cuda_fused_matmul &fused) {
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        bytes += uint64_t(divide_up(matmul.weight.rows, CUDA_TILE_ROWS)) *
                 matmul.weight.tile_bytes * (matmul.up ? 2 : 1);
    }
    return bytes;
}

/* Calls `visit` with the matmuls of each format and operand. */
template <class Visit> static void for_kinds(const Gemm &all, Visit visit) {
    const cuda_matmul *matmuls = all.fused.matmuls;
    bool done[CUDA_MAX_MATMULS] = {};
    for (uint32_t first = 0; first < all.fused.matmul_count; first++) {
        Gemm gemm = all;
        gemm.fused.x.data = const_cast<uint16_t *>(matmuls[first].x);
        gemm.follows = all.follows || first > 0;
        host_with_format(matmuls[first].weight.type, [&](auto format) {
            gemm.block_shift = __builtin_ctz(format.block_steps);
            gemm.block_bytes = format.block_bytes;
        });
        uint32_t &count = gemm.fused.matmul_count = 0;
        for (uint32_t index = first; index < all.fused.matmul_count; index++) {
            if (!done[index] && matmuls[index].weight.type == matmuls[first].weight.type &&
                matmuls[index].x == matmuls[first].x) {
                gemm.part_shifts[count] = all.part_shifts[index];
                gemm.first_partial[count] = all.first_partial[index];
                gemm.fused.matmuls[count++] = matmuls[index];
                done[index] = true;
            }
        }
        if (count > 0) {
            visit(gemm);
        }
    }
}

uint64_t estimate_gemm(const cuda_queue *queue, const Gemm &all) {
    uint64_t cycles = 0;
    for_kinds(all, [&](Gemm &gemm) { cycles += choose_division(queue, gemm).cycles; });
    return cycles;
}

void run_gemm(cuda_queue *queue, const Gemm &all) {
    for_kinds(all, [&](Gemm &gemm) {
        Division division = choose_division(queue, gemm);
        GemmKernel &kernel = division.kernel;
        if (gemm.fused.fp4_scratch && gemm.fused.matmuls[0].weight.type == SPK_TYPE_NVFP4) {
            kernel = prepare_fp4_kernel(queue, gemm.fused);
            gemm.follows = false;
        }
        divide_gemm(gemm, division.warps, division.batch_rows);
        gemm.band = gemm.fused.experts ? 1
                                       : choose_band(queue, gemm, weight_bytes(gemm.fused),
                                                     2ULL * gemm.batch_rows * gemm.fused.x.columns);
        gemm.reads_once = gemm.fused.experts || gemm.batches == 1;
        Shape shape = {division.items, 32 * division.warps, kernel.shared_bytes};
        if (kernel.persistent_warps) {
            shape.grid = least(division.items, queue->multiprocessors);
            shape.block = 32 * kernel.persistent_warps;
        }
        launch(queue, gemm.summing == Summing::apart ? "gemm parts" : "gemm", kernel.function,
               shape, gemm);
    });
}

/* A matrix of few rows, such as a router, would keep few multiprocessors busy even with many
 * tokens, and most matrices would in a short prompt. So their columns are divided, by their shapes
 * alone. Matrices of one format share a launch, and count together. */
static uint32_t choose_prompt_shift(const cuda_queue *queue, const cuda_fused_matmul &fused,
                                    uint32_t type) {
    uint32_t rows = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        rows += matmul.weight.type == type ? matmul.weight.rows * (matmul.up ? 2 : 1) : 0;
    }
    bool flat = rows <= (type == SPK_TYPE_F32 ? 640 : 384);
    uint32_t places = fused.short_prompt ? queue->multiprocessors : flat ? 16 : 0;
    uint32_t least_steps = flat ? 4 : 16;
    uint32_t shift = 0;
    while (!fused.experts && shift < 3 && divide_up(rows, 256) << (shift + 1) <= places &&
           steps_of(fused.x.columns) >= least_steps << (shift + 1)) {
        shift++;
    }
    return shift;
}

void cuda_run_gemm(cuda_queue *queue, const cuda_fused_matmul *fused) {
    Gemm whole = {};
    whole.fused = *fused;
    whole.fused.matmul_count = 0;
    Gemm divided = whole;
    for (uint32_t index = 0; index < fused->matmul_count; index++) {
        const cuda_matmul &matmul = fused->matmuls[index];
        bool narrows = matmul.halves || (matmul.gated.data && !matmul.up); /* parts cannot */
        uint32_t shift = narrows ? 0 : choose_prompt_shift(queue, *fused, matmul.weight.type);
        Gemm &gemm = shift > 0 ? divided : whole;
        gemm.part_shifts[gemm.fused.matmul_count] = shift;
        gemm.fused.matmuls[gemm.fused.matmul_count++] = matmul;
    }
    if (fused->experts && !fused->sorted) {
        cuda_sort_choices(queue, fused, most_batch_rows(whole));
    }
    run_gemm(queue, whole);
    if (divided.fused.matmul_count > 0) {
        divided.follows = whole.fused.matmul_count > 0;
        run_apart(queue, divided);
    }
}
