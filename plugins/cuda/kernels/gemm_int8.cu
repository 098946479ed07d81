/* The GEMM of rounded operands (int8.cuh): on mma.sync for any GPU, and on Hopper's wgmma. */
#include "int8.cuh"

#include <int8_instructions.cuh>

constexpr uint32_t block_threads = 32 * block_warps;

template <int Groups> using IntegerSums = int32_t[2][Groups][4];

struct Sources {
    const uint8_t *weights;
    const uint8_t *x;

    DEVICE Sources(const Int8Gemm &int8, const GemmItem &item)
        : weights(int8.weights + size_t(item.block) * int8.steps * weight_step_bytes),
          x(int8.x + size_t(item.batch.first / CUDA_GEMM_TOKENS) * int8.steps * token_step_bytes) {
    }
};

/* The end of an item would otherwise wait for memory, with the tensor cores idle. */
DEVICE void prefetch_residual(const WarpTiles &tiles, uint32_t row) {
    const cuda_matmul &matmul = *tiles.matmul;
    uint32_t column = tiles.first * CUDA_TILE_ROWS;
    if (matmul.residual && matmul.weight.rows % 4 == 0) {
        prefetch_range(&at<uint8_t>(matmul.residual + row * matmul.weight.rows + column, 0),
                       least(CUDA_INT8_BLOCK_ROWS, matmul.weight.rows - column) * sizeof(float), 0);
    }
}

template <int Groups>
DEVICE void store_integers(const Int8Gemm &int8, uint32_t block, uint32_t warp,
                           const cuda_batch &batch, const IntegerSums<Groups> &integers,
                           const RowNotes &notes, uint32_t lane, uint32_t skipped = 0) {
    const float *scales = int8.weight_scales + block * CUDA_INT8_BLOCK_ROWS + lane / 4;
    Sums<Groups> sums;
#pragma unroll
    for (uint32_t row = 0; row < 4; row++) {
        float scale = scales[first_tile_row(warp, row / 2) + row % 2 * 8];
#pragma unroll
        for (uint32_t item = 0; item < 2 * Groups; item++) {
            uint32_t index = row % 2 * 2 + item % 2;
            sums[row / 2][item / 2][index] = float(integers[row / 2][item / 2][index]) * scale;
        }
    }
    store_sums(int8.gemm, WarpTiles(int8.gemm, block, warp), batch, sums, notes, lane, skipped);
}

constexpr uint32_t warp_stages = 4;
constexpr uint32_t half_batch = CUDA_GEMM_TOKENS / 2;

struct ByteStages {
    uint8_t steps[warp_stages][weight_step_bytes + token_step_bytes];
    RowNotes notes;
};
static_assert(sizeof(ByteStages) <= CUDA_PORTABLE_SHARED_BYTES);

DEVICE void stage_step(ByteStages &stages, const Sources &sources, uint32_t step, uint32_t steps) {
    uint8_t *to = stages.steps[step % warp_stages];
    auto copy = [&](const uint8_t *from, uint32_t bytes) {
#pragma unroll
        for (uint32_t offset = 0; offset < bytes; offset += 16 * block_threads) {
            copy_start(to + offset + 16 * threadIdx.x,
                       from + size_t(step) * bytes + offset + 16 * threadIdx.x, true);
        }
        to += bytes;
    };
    if (step < steps) {
        copy(sources.weights, weight_step_bytes);
        copy(sources.x, token_step_bytes);
    }
    copy_commit();
}

/* A run of 32 columns: of four tiles, and of half the tokens. That square reads the least. */
struct RunFragments {
    uint4 weights[4];
    uint4 x[4];

    DEVICE void load(const uint8_t *stage, uint32_t run, uint32_t warp, uint32_t lane) {
        const uint8_t *tiles = stage + first_tile_row(warp % 4 * 2, 0) * CUDA_STEP_COLUMNS +
                               piece_offset(lane % 16, 2 * run + lane / 16);
        const uint8_t *tokens =
            stage + weight_step_bytes +
            piece_offset(warp / 4 * half_batch + lane / 16 * 8 + lane % 8, 2 * run + lane / 8 % 2);
#pragma unroll
        for (uint32_t index = 0; index < 4; index++) {
            weights[index] =
                load_matrices(tiles + first_tile_row(index / 2, index % 2) * CUDA_STEP_COLUMNS);
            x[index] = load_matrices(tokens + index * 16 * CUDA_STEP_COLUMNS);
        }
    }
    DEVICE void multiply(IntegerSums<8> (&sums)[2]) const {
#pragma unroll
        for (uint32_t index = 0; index < 32; index++) {
            uint32_t tile = index % 4;
            uint32_t group = index / 4;
            const uint4 &b = x[group / 2];
            multiply_bytes(sums[tile / 2][tile % 2][group], weights[tile], group % 2 ? b.z : b.x,
                           group % 2 ? b.w : b.y);
        }
    }
};

KERNEL(warp_int8, Int8Gemm, block_threads, 1) {
    const Gemm &gemm = arguments.gemm;
    ByteStages &stages = place<ByteStages>(shared_memory(), 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    uint32_t steps = arguments.steps;
    GemmItem item(gemm, blockIdx.x);
    Sources sources(arguments, item);
    await(turn);
#pragma unroll
    for (uint32_t step = 0; step + 1 < warp_stages; step++) {
        stage_step(stages, sources, step, steps);
    }
    if (threadIdx.x < CUDA_GEMM_TOKENS) {
        WarpTiles tiles(gemm, item.block, 0);
        uint32_t row = row_of(gemm.fused, item.batch, threadIdx.x);
        stages.notes.note(gemm, tiles, threadIdx.x, row);
        prefetch_residual(tiles, row);
    }
    copy_wait<warp_stages - 2>();
    __syncthreads();
    IntegerSums<8> sums[2] = {};
    RunFragments runs[2];
    runs[0].load(stages.steps[0], 0, warp, lane);
#pragma unroll 1
    for (uint32_t first = 0; first < steps; first += warp_stages) {
#pragma unroll
        for (uint32_t stage = 0; stage < warp_stages; stage++) {
            runs[1].load(stages.steps[stage], 1, warp, lane);
            stage_step(stages, sources, first + stage + warp_stages - 1, steps);
            runs[0].multiply(sums);
            copy_wait<warp_stages - 2>();
            __syncthreads();
            runs[0].load(stages.steps[(stage + 1) % warp_stages], 0, warp, lane);
            runs[1].multiply(sums);
        }
    }
    uint32_t skipped = warp / 4 * half_batch;
    if (skipped < item.batch.count) {
#pragma unroll
        for (uint32_t index = 0; index < 2; index++) {
            store_integers(arguments, item.block, warp % 4 * 2 + index, item.batch, sums[index],
                           stages.notes, lane, skipped);
        }
    }
}

#if SPK_CUDA_WARPGROUPS

constexpr uint32_t ring_stages = 4;
constexpr uint32_t stage_steps = 2;

struct ByteRing {
    uint8_t weights[ring_stages][stage_steps * weight_step_bytes];
    uint8_t x[ring_stages][stage_steps * token_step_bytes];
    RowNotes notes[2][2]; /* of each warpgroup, for items in turn */
    uint64_t full[ring_stages];
    uint64_t empty[ring_stages];
};

/* One warp copies, and runs on into the next item. */
DEVICE void fill_ring(const Int8Gemm &int8, ByteRing &ring) {
    uint32_t filled = 0;
    for (uint32_t index = blockIdx.x; index < int8.gemm.blocks * int8.gemm.batches;
         index += gridDim.x) {
        Sources sources(int8, GemmItem(int8.gemm, index));
        for (size_t step = 0; step < int8.steps; step += stage_steps, filled++) {
            uint32_t stage = filled % ring_stages;
            barrier_wait(&ring.empty[stage], (filled / ring_stages + 1) % 2);
            if (threadIdx.x % 32 == 0) {
                bulk_copy(ring.weights[stage], sources.weights + step * weight_step_bytes,
                          sizeof ring.weights[0], &ring.full[stage]);
                bulk_copy(ring.x[stage], sources.x + step * token_step_bytes, sizeof ring.x[0],
                          &ring.full[stage]);
            }
            barrier_arrive(&ring.full[stage]);
        }
    }
}

DEVICE void multiply_item(IntegerSums<gemm_groups> &sums, ByteRing &ring, uint32_t &taken,
                          uint32_t steps, uint32_t warp) {
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step += stage_steps, taken++) {
        uint32_t stage = taken % ring_stages;
        barrier_wait(&ring.full[stage], taken / ring_stages % 2);
        warpgroup_begin();
#pragma unroll
        for (uint32_t index = 0; index < 4 * stage_steps; index++) {
            warpgroup_multiply_bytes(sums[index % 2],
                                     ring.weights[stage] + index / 4 * weight_step_bytes +
                                         first_tile_row(warp & 4, index % 2) * CUDA_STEP_COLUMNS,
                                     ring.x[stage] + index / 4 * token_step_bytes,
                                     index / 2 % 2 * 32);
        }
        warpgroup_commit();
        warpgroup_wait<1>();
        if (step > 0) {
            barrier_arrive(&ring.empty[(taken - 1) % ring_stages]);
        }
    }
    warpgroup_wait<0>();
#pragma unroll
    for (uint32_t index = 0; index < 8 * gemm_groups; index++) {
        pin(sums[index % 2][index / 8][index / 2 % 4]);
    }
    barrier_arrive(&ring.empty[(taken - 1) % ring_stages]);
}

DEVICE void drain_ring(const Int8Gemm &int8, ByteRing &ring, uint32_t warp) {
    const Gemm &gemm = int8.gemm;
    uint32_t taken = 0;
    for (uint32_t index = blockIdx.x, side = 0; index < gemm.blocks * gemm.batches;
         index += gridDim.x, side ^= 1) {
        GemmItem item(gemm, index);
        RowNotes &notes = ring.notes[warp / 4][side];
        WarpTiles tiles(gemm, item.block, 0);
        uint32_t row = row_of(gemm.fused, item.batch, threadIdx.x % CUDA_GEMM_TOKENS);
        notes.note(gemm, tiles, threadIdx.x % CUDA_GEMM_TOKENS, row);
        if (warp < 4) {
            prefetch_residual(tiles, row);
        }
        IntegerSums<gemm_groups> sums = {};
        multiply_item(sums, ring, taken, int8.steps, warp);
        warp < 4 ? meet_threads<1>(128) : meet_threads<2>(128);
        store_integers(int8, item.block, warp, item.batch, sums, notes, held_lane());
    }
}

KERNEL(warpgroup_int8, Int8Gemm, block_threads + 128, 1) {
    ByteRing &ring = place<ByteRing>(shared_memory(), 0);
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    if (threadIdx.x < ring_stages) {
        barrier_start(&ring.full[threadIdx.x], 32);
        barrier_start(&ring.empty[threadIdx.x], block_threads);
    }
    __syncthreads();
    await(turn);
    if (warp >= block_warps) {
        give_registers<40>();
        if (warp == block_warps) {
            fill_ring(arguments, ring);
        }
    } else {
        take_registers<232>();
        drain_ring(arguments, ring, warp);
    }
}

#endif

void cuda_run_int8(cuda_queue *queue, const cuda_fused_matmul *fused, void *scratch) {
    Int8Gemm int8 = {};
    Gemm &gemm = int8.gemm;
    gemm.fused = *fused;
    uint32_t items = divide_gemm(gemm, block_warps, CUDA_GEMM_TOKENS);
    int8.steps = divide_up(fused->x.columns, CUDA_INT8_SPAN) * span_steps;
    uint64_t weight_bytes = uint64_t(gemm.blocks) * int8.steps * weight_step_bytes;
    uint64_t batch_bytes = uint64_t(int8.steps) * token_step_bytes;
    gemm.band = choose_band(queue, gemm, weight_bytes, batch_bytes);
    int8.weights = static_cast<uint8_t *>(scratch);
    int8.x = int8.weights + weight_bytes;
    int8.weight_scales = reinterpret_cast<float *>(int8.x + gemm.batches * batch_bytes);
    gemm.factors = int8.weight_scales + gemm.blocks * CUDA_INT8_BLOCK_ROWS;
    round_operands(queue, int8);
#if SPK_CUDA_WARPGROUPS
    if (queue->warpgroups) {
        launch(queue, "gemm int8", warpgroup_int8,
               {least(items, queue->multiprocessors), block_threads + 128, sizeof(ByteRing)}, int8);
        return;
    }
#endif
    launch(queue, "gemm int8", warp_int8, {items, block_threads, sizeof(ByteStages)}, int8);
}
