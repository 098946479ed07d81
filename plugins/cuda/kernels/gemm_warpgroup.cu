/* The GEMM on Hopper. One block stays on each multiprocessor. Four of its warps copy
 * activations and packed weights to shared memory, running on into the next item; the other eight
 * unpack one run of columns while wgmma multiplies the run before. */
#include "gemm.cuh"

bool cuda_has_warpgroups(void) {
    return SPK_CUDA_WARPGROUPS;
}

#if SPK_CUDA_WARPGROUPS

constexpr uint32_t workers = 8;
constexpr uint32_t feeders = 4;
/* A step is handed over once so many later ones have been started. */
constexpr uint32_t handover_lag = 2;

template <class Format> struct Pipeline {
    static constexpr uint32_t stages =
        Format::block_steps == 1 && Format::block_bytes > 1536 ? 4 : 5;
    /* A block of weights comes with its first step. By then the one that it replaces is done. */
    static constexpr uint32_t slots = divide_up(stages - 1, Format::block_steps) + 1;

    uint8_t x[stages][stage_bytes];
    uint8_t weights[slots][2 * workers][Format::block_bytes];
    uint32_t offsets[workers][CUDA_GEMM_TOKENS];
    uint64_t full[stages];
    uint64_t empty[stages];
};

/* A place in the pipeline, which the two kinds of warp count alike. */
template <class Format> struct Cursor {
    uint32_t stage = 0;
    uint32_t phase = 0;
    uint32_t slot = 0;

    DEVICE uint32_t behind(uint32_t steps) const {
        return stage >= steps ? stage - steps : stage + Pipeline<Format>::stages - steps;
    }
    DEVICE void leave(uint32_t step) {
        stage = stage + 1 == Pipeline<Format>::stages ? 0 : stage + 1;
        phase ^= stage == 0;
        if ((step + 1) % Format::block_steps == 0) {
            slot = slot + 1 == Pipeline<Format>::slots ? 0 : slot + 1;
        }
    }
};

/* Calls visit(batch, block) for each of this block's items. */
template <class Visit> DEVICE void for_items(const Gemm &gemm, Visit visit) {
    for (uint32_t index = blockIdx.x; index < gemm.batches * gemm.blocks; index += gridDim.x) {
        GemmItem item(gemm, index);
        if (item.batch.count == 0) {
            return;
        }
        visit(item.batch, item.block);
    }
}

template <int Pending> DEVICE void hand_over(uint64_t *full, uint32_t lane) {
    copy_wait<Pending>();
    warpgroup_publish();
    __syncwarp();
    if (lane == 0) {
        barrier_arrive(full);
    }
}

template <class Format>
DEVICE void feed(const Gemm &gemm, Pipeline<Format> &pipeline, uint32_t warp, uint32_t lane) {
    constexpr uint32_t own_tiles = 2 * workers / feeders;
    const cuda_fused_matmul &fused = gemm.fused;
    uint32_t steps = steps_of(fused.x.columns);
    uint32_t row = 4 * warp + lane / 8;
    uint32_t offset = row * 128 + (lane % 8 ^ row % 8) * 16;
    Cursor<Format> cursor;
    uint32_t started = 0;
    for_items(gemm, [&](const cuda_batch &batch, uint32_t block) {
        uint32_t sources[8];
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            uint32_t source = row_of(fused, batch, row + 16 * index) / fused.choices_per_x;
            sources[index] = source * steps * 8 + lane % 8;
        }
        uint32_t tile = warp * own_tiles + lane % own_tiles;
        const uint8_t *weights = WarpTiles(gemm, block, workers, tile / 2).address(batch, tile % 2);
#pragma unroll 1
        for (uint32_t step = 0; step < steps; step++, started++) {
            uint64_t *full = &pipeline.full[cursor.stage];
            barrier_wait(&pipeline.empty[cursor.stage], cursor.phase ^ 1);
            if (step % Format::block_steps == 0 && lane < own_tiles) {
                bulk_copy(pipeline.weights[cursor.slot][tile], weights + block_offset<Format>(step),
                          Format::block_bytes, full);
            }
#pragma unroll
            for (uint32_t index = 0; index < 8; index++) {
                if (index < 4 || batch.count > 64) {
                    copy_start(pipeline.x[cursor.stage] + offset + index * 2048,
                               &at<uint4>(fused.x.data, sources[index] + step * 8), true);
                }
            }
            copy_commit();
            if (started >= handover_lag) {
                hand_over<handover_lag>(&pipeline.full[cursor.behind(handover_lag)], lane);
            }
            cursor.leave(step);
        }
    });
    for (uint32_t lag = least(started, handover_lag); lag > 0; lag--) {
        hand_over<0>(&pipeline.full[cursor.behind(lag)], lane);
    }
}

template <class Format, int Groups>
DEVICE void multiply_item(GemmSums &sums, Pipeline<Format> &pipeline, Cursor<Format> &cursor,
                          uint32_t steps, uint32_t warp, uint32_t lane) {
#pragma unroll 1
    for (uint32_t step = 0; step < steps; cursor.leave(step++)) {
        barrier_wait(&pipeline.full[cursor.stage], cursor.phase);
        const uint8_t *block = pipeline.weights[cursor.slot][2 * warp];
        typename Format::Step weights[2] = {
            Format::load(block, step % Format::block_steps, lane),
            Format::load(block + Format::block_bytes, step % Format::block_steps, lane)};
#pragma unroll
        for (int run = 0; run < 2; run++) {
            uint4 a[2][2];
            warpgroup_wait<1>();
            if (run == 1 && step > 0) {
                barrier_arrive(&pipeline.empty[cursor.behind(1)]);
            }
            unpack_run<Format>(weights[0], run, lane, a[0]);
            unpack_run<Format>(weights[1], run, lane, a[1]);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                pin(a[index % 2][index / 2]);
            }
            warpgroup_begin();
#pragma unroll
            for (int index = 0; index < 4; index++) {
                warpgroup_multiply<Groups>(sums[index % 2], a[index % 2][index / 2],
                                           pipeline.x[cursor.stage], (2 * run + index / 2) * 32);
            }
            warpgroup_commit();
        }
    }
    warpgroup_wait<0>();
#pragma unroll
    for (uint32_t index = 0; index < 8 * Groups; index++) {
        pin(sums[index / 4 / Groups][index / 4 % Groups][index % 4]);
    }
    barrier_arrive(&pipeline.empty[cursor.behind(1)]);
}

template <class Format> KERNEL(warpgroup_matmul, Gemm, 32 * (workers + feeders), 1) {
    const Gemm &gemm = arguments;
    auto &pipeline = place<Pipeline<Format>>(shared_memory(), 0);
    uint32_t lane = held_lane();
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    if (threadIdx.x < pipeline.stages) {
        barrier_start(&pipeline.full[threadIdx.x], feeders);
        /* Each thread arrives for its own reads. A __syncwarp() there would serialize wgmma. */
        barrier_start(&pipeline.empty[threadIdx.x], 32 * workers);
    }
    __syncthreads();
    await(turn);
    if (warp >= workers) {
        give_registers<40>();
        feed(gemm, pipeline, warp - workers, lane);
    } else {
        take_registers<232>();
        Cursor<Format> cursor;
        for_items(gemm, [&](const cuda_batch &batch, uint32_t block) {
            uint32_t steps = steps_of(gemm.fused.x.columns);
            WarpTiles own(gemm, block, workers, warp);
            __syncwarp();
            for (uint32_t index = lane; index < CUDA_GEMM_TOKENS; index += 32) {
                pipeline.offsets[warp][index] =
                    result_offset(*own.matmul, row_of(gemm.fused, batch, index));
            }
            __syncwarp();
            GemmSums sums = {};
            if (batch.count > 64) {
                multiply_item<Format, 16>(sums, pipeline, cursor, steps, warp, lane);
            } else {
                multiply_item<Format, 8>(sums, pipeline, cursor, steps, warp, lane);
            }
            store_sums(own, batch, sums, pipeline.offsets[warp], lane);
        });
    }
}

/* Not F16. With nothing to unpack, the assembler loads it straight into the operands' registers,
 * ahead of the wait, while wgmma still reads them. The tests look for that in every format. */
#define FORMATS(X)                                                                                 \
    COMMON_FORMATS(X)                                                                              \
    X(BF16) X(Q4_0) X(Q5_0) X(MXFP4) X(Q2_0) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(IQ4_NL) X(IQ4_XS)

DEFINE_VISITOR(static, with_warpgroup_format, FORMATS)

GemmKernel warpgroup_gemm_kernel(uint32_t type) {
    GemmKernel kernel = {};
    with_warpgroup_format(type, [&](auto format) {
        kernel = {warpgroup_matmul<decltype(format)>, sizeof(Pipeline<decltype(format)>)};
    });
    return kernel;
}

#else

GemmKernel warpgroup_gemm_kernel(uint32_t) {
    return {};
}

#endif
