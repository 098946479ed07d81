/* Divides a GEMM into items, and launches them. */
#include "gemm.cuh"

#include <initializer_list>

constexpr uint32_t small_batch = 2 * CUDA_LEAST_BATCH;

uint32_t divide_gemm(Gemm &gemm, uint32_t pairs, uint32_t batch_rows) {
    const cuda_fused_matmul &fused = gemm.fused;
    gemm.pairs = pairs;
    gemm.blocks = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        gemm.first_block[index] = gemm.blocks;
        gemm.blocks += divide_up(matmul.weight.rows, CUDA_TILE_ROWS * pairs * (matmul.up ? 1 : 2))
                       << (gemm.summing == Summing::apart ? gemm.part_shifts[index] : 0);
    }
    gemm.batch_rows = batch_rows;
    gemm.batches = fused.experts ? cuda_batch_limit(fused.rows, fused.expert_count, batch_rows)
                                 : divide_up(fused.rows - gemm.first_row, batch_rows);
    return gemm.blocks * gemm.batches;
}

/* The multiprocessors that the matmuls of one format and operand have to themselves. */
struct Room {
    uint32_t first;
    uint32_t count;
    bool can_cut; /* nothing that runs beside it uses their handovers */
};

/* A way to launch the matmuls of one format and operand. */
struct Division {
    GemmKernel kernel;
    uint32_t pairs;
    uint32_t batch_rows;
    uint32_t items;
    bool cuts;       /* its last items, as stream_k.cuh does */
    uint64_t cycles; /* roughly, on an H100 */
};

static GemmKernel find_kernel(const cuda_queue *queue, uint32_t type, uint32_t rows) {
    GemmKernel kernel = {};
    for (auto find :
         {common_warpgroup_kernel, low_bit_warpgroup_kernel, checkpoint_warpgroup_kernel}) {
        kernel = kernel.function || !queue->warpgroups ? kernel : find(type, rows);
    }
    for (auto find : {common_gemm_kernel, scaled_gemm_kernel, grid_gemm_kernel}) {
        kernel = kernel.function ? kernel : find(type, rows);
    }
    return kernel;
}

static Division weigh(const cuda_queue *queue, Gemm &gemm, const Room &room, uint32_t pairs,
                      uint32_t batch_rows) {
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t items = divide_gemm(gemm, pairs, batch_rows);
    uint32_t rows = least(batch_rows, fused.rows - gemm.first_row);
    GemmKernel kernel = find_kernel(queue, fused.matmuls[0].weight.type, rows);
    uint32_t shift = gemm.summing == Summing::apart ? gemm.part_shifts[0] : 0;
    uint64_t step = kernel.step_cycles * (pairs + 2) / (most_pairs + 2);
    uint32_t steps = divide_up(steps_of(fused.x.columns), 1 << shift);
    uint64_t item = steps * step + 1500 + 30 * rows;
    uint64_t whole = divide_up(items, room.count) * item;
    uint64_t cut = items * item / room.count + 5000 + 40 * rows;
    bool cuts = room.can_cut && items > room.count && cut < whole - whole / 32;
    return {kernel, pairs, batch_rows, items, cuts, cuts ? cut : whole};
}

/* Few experts have many more choices than the mean. Only wgmma gains from the least batch. */
uint32_t most_batch_rows(const cuda_queue *queue, const Gemm &gemm) {
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t mean = fused.experts ? divide_up(fused.rows, fused.expert_count) : UINT32_MAX;
    return mean <= 4 && queue->warpgroups                   ? CUDA_LEAST_BATCH
           : mean <= 24                                     ? small_batch
           : mean <= 48 || gemm.summing == Summing::in_turn ? in_turn_tokens
                                                            : CUDA_GEMM_TOKENS;
}

/* Large items read the least, but small ones may be needed to fill the GPU. */
static Division choose_division(const cuda_queue *queue, Gemm &gemm, const Room &room) {
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t most = most_batch_rows(queue, gemm);
    Division best = weigh(queue, gemm, room, most_pairs, most);
    for (uint32_t rows = most; rows >= small_batch && !fused.experts; rows /= 2) {
        for (uint32_t pairs = most_pairs; pairs >= most_pairs / 2; pairs -= 2) {
            Division other = weigh(queue, gemm, room, pairs, rows);
            bool possible = pairs == most_pairs || (other.kernel.narrows && !fused.fp4_scratch);
            best = possible && other.cycles < best.cycles ? other : best;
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

/* In any unit. A weight of more bytes takes longer to unpack, and to read. */
static uint64_t work_of(const cuda_fused_matmul &fused) {
    uint64_t work = weight_bytes(fused);
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        uint64_t weights = uint64_t(matmul.weight.rows) * fused.x.columns * (matmul.up ? 2 : 1);
        work += weights * divide_up(least(fused.rows, CUDA_GEMM_TOKENS), 32);
    }
    return work;
}

/* Calls `visit` with the matmuls of each format and operand. Where kernels overlap, dense ones
 * run side by side, each in a room of its own. */
template <class Visit>
static void for_kinds(const cuda_queue *queue, const Gemm &all, Visit visit) {
    const cuda_matmul *matmuls = all.fused.matmuls;
    uint32_t all_room = queue->multiprocessors;
    bool shares = queue->overlap && !all.fused.experts && !all.fused.fp4_scratch &&
                  all_room >= all.fused.matmul_count;
    Room room = {0, 0, !all.fused.experts && !all.follows};
    uint64_t work = work_of(all.fused);
    uint32_t left = all.fused.matmul_count;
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
            uint64_t own = work_of(gemm.fused);
            left -= count;
            room.first += shares ? room.count : 0;
            room.count = all_room - room.first;
            if (shares) {
                uint32_t fair = (2 * own * room.count + work) / (2 * work);
                room.count = least(fair > 0 ? fair : 1, room.count - left);
            }
            work -= own;
            visit(gemm, room, shares);
            room.can_cut = room.can_cut && shares;
        }
    }
}

uint64_t estimate_gemm(const cuda_queue *queue, const Gemm &all) {
    uint64_t cycles = 0;
    for_kinds(queue, all, [&](Gemm &gemm, const Room &room, bool shares) {
        uint64_t own = choose_division(queue, gemm, room).cycles;
        cycles = !shares ? cycles + own : own > cycles ? own : cycles;
    });
    return cycles;
}

void run_gemm(cuda_queue *queue, const Gemm &all) {
    for_kinds(queue, all, [&](Gemm &gemm, const Room &room, bool) {
        Division division = choose_division(queue, gemm, room);
        GemmKernel &kernel = division.kernel;
        if (gemm.fused.fp4_scratch && gemm.fused.matmuls[0].weight.type == SPK_TYPE_NVFP4) {
            kernel = prepare_fp4_kernel(queue, gemm.fused);
            gemm.follows = false;
        }
        divide_gemm(gemm, division.pairs, division.batch_rows);
        gemm.band = gemm.fused.experts ? 1
                                       : choose_band(queue, gemm, weight_bytes(gemm.fused),
                                                     2ULL * gemm.batch_rows * gemm.fused.x.columns);
        gemm.reads_once = gemm.fused.experts || gemm.batches == 1;
        gemm.handovers = queue->handovers + room.first;
        gemm.whole_rounds = division.cuts ? division.items / room.count - 1 : UINT32_MAX;
        Shape shape = {kernel.persistent ? least(division.items, room.count) : division.items,
                       32 * kernel.warps, kernel.shared_bytes};
        launch(queue, gemm.summing == Summing::apart ? "gemm parts" : "gemm", kernel.function,
               shape, gemm);
    });
}
