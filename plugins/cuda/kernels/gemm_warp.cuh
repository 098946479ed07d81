/* The GEMM on mma.sync, for any GPU: a GB10 runs this. Weights go from L2 straight to
 * registers, a step ahead, so that shared memory holds activations alone. */
#ifndef SPK_CUDA_GEMM_WARP_CUH
#define SPK_CUDA_GEMM_WARP_CUH

#include "gemm.cuh"

/* How many steps ahead activations are copied. */
constexpr uint32_t gemm_lead = 3;

struct WarpStages {
    uint8_t x[gemm_lead + 1][stage_bytes];
    uint32_t offsets[CUDA_GEMM_TOKENS];
    uint32_t sources[CUDA_GEMM_TOKENS]; /* where each row's x starts, in 16 bytes */
};
static_assert(sizeof(WarpStages) <= CUDA_PORTABLE_SHARED_BYTES);

DEVICE void stage_activations(WarpStages &stages, const cuda_operand &x, uint32_t count,
                              uint32_t step) {
    uint32_t piece = threadIdx.x % 8;
    uint32_t row = threadIdx.x / 8;
    uint32_t stride = blockDim.x / 8;
    const uint4 *from = &at<uint4>(x.data, step * 8 + piece);
    uint8_t *to = stages.x[step % (gemm_lead + 1)] + (piece ^ row % 8) * 16;
    for (; step < steps_of(x.columns) && row < count; row += 4 * stride) {
        uint32_t sources[4];
#pragma unroll
        for (int index = 0; index < 4; index++) {
            sources[index] = stages.sources[row + index * stride];
        }
#pragma unroll
        for (int index = 0; index < 4; index++) {
            copy_start(to + (row + index * stride) * 128, from + sources[index], true);
        }
    }
    copy_commit();
}

DEVICE void multiply_four(GemmSums &sums, uint32_t first, const uint4 (&a)[2][2],
                          const uint8_t *row) {
    uint4 b[4];
#pragma unroll
    for (int group = 0; group < 4; group++) {
        b[group] = load_matrices(row + (first + group) * 1024);
    }
#pragma unroll
    for (int index = 0; index < 16; index++) {
        const uint4 &own = b[index / 2 % 4];
        multiply(sums[index % 2][first + index / 2 % 4], a[index % 2][index / 8],
                 index < 8 ? own.x : own.z, index < 8 ? own.y : own.w);
    }
}

template <class Format>
DEVICE void multiply_step(GemmSums &sums, const typename Format::Step (&weights)[2],
                          const uint8_t *stage, uint32_t count, uint32_t lane) {
#pragma unroll
    for (int run = 0; run < 2; run++) {
        uint4 a[2][2];
        unpack_run<Format>(weights[0], run, lane, a[0]);
        unpack_run<Format>(weights[1], run, lane, a[1]);
        const uint8_t *row = stage + lane % 8 * 128 + ((4 * run + lane / 8) ^ lane % 8) * 16;
#pragma unroll
        for (uint32_t first = 0; first < gemm_groups; first += 4) {
            if (first == 0 || 8 * first < count) {
                multiply_four(sums, first, a, row);
            }
        }
    }
}

template <class Format>
DEVICE void multiply_tiles(GemmSums &sums, const uint8_t *const (&tiles)[2], const cuda_operand &x,
                           WarpStages &stages, uint32_t count, uint32_t lane) {
    constexpr bool roomy = sizeof(typename Format::Step) <= 64;

    uint32_t steps = steps_of(x.columns);

    typename Format::Step next[2] = {load_step<Format>(tiles[0], 0, lane),
                                     load_step<Format>(tiles[1], 0, lane)};
#pragma unroll 1
    for (uint32_t step = 0; step < gemm_lead; step++) {
        stage_activations(stages, x, count, step);
    }
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step++) {
        copy_wait<gemm_lead - 1>();
        __syncthreads();
        typename Format::Step weights[2];

#pragma unroll
        for (int tile = 0; tile < 2; tile++) {
            weights[tile] = roomy ? next[tile] : load_step<Format>(tiles[tile], step, lane);
            next[tile] = roomy ? load_step<Format>(tiles[tile], least(step + 1, steps - 1), lane)
                               : next[tile];
        }
        prefetch_tiles<Format>(tiles, step, 4, steps, lane);
        multiply_step<Format>(sums, weights, stages.x[step % (gemm_lead + 1)], count, lane);
        stage_activations(stages, x, count, step + gemm_lead);
    }
}

template <class Format> KERNEL(warp_matmul, Gemm, 256, 1) {
    const cuda_fused_matmul &fused = arguments.fused;
    WarpStages &stages = place<WarpStages>(shared_memory(), 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    await(turn);
    GemmItem item(arguments, blockIdx.x);
    const cuda_batch &batch = item.batch;
    if (batch.count == 0) {
        return;
    }
    WarpTiles own(arguments, item.block, blockDim.x / 32, warp);
    list_rows(fused, own, batch, stages.offsets, stages.sources, steps_of(fused.x.columns) * 8);
    const uint8_t *const tiles[2] = {own.address(batch, 0), own.address(batch, 1)};
    GemmSums sums = {};
    multiply_tiles<Format>(sums, tiles, fused.x, stages, batch.count, lane);
    store_sums(own, batch, sums, stages.offsets, lane);
}

#define DEFINE_GEMM_KERNELS(name, LIST)                                                            \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    GemmKernel name(uint32_t type) {                                                               \
        GemmKernel kernel = {NULL, sizeof(WarpStages)};                                            \
        name##_formats(type,                                                                       \
                       [&](auto format) { kernel.function = warp_matmul<decltype(format)>; });     \
        return kernel;                                                                             \
    }

#endif
