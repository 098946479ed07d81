/* The GEMM on mma.sync, for any GPU: a GB10 runs this. Weights go from L2 straight to
 * registers, a step ahead, so that shared memory holds activations alone. */
#ifndef SPK_CUDA_GEMM_WARP_CUH
#define SPK_CUDA_GEMM_WARP_CUH

#include "gemm.cuh"

/* How many steps ahead activations are copied. */
constexpr uint32_t gemm_lead = 3;

struct WarpStages {
    uint8_t x[gemm_lead + 1][stage_bytes];
    RowNotes notes;
    uint32_t sources[CUDA_GEMM_TOKENS]; /* where each row's x starts, in 16 bytes */
};
static_assert(sizeof(WarpStages) <= CUDA_PORTABLE_SHARED_BYTES);

/* Rows beyond the batch are zeros. Copies of its last row would queue for one line of L2. */
DEVICE void stage_activations(WarpStages &stages, const cuda_operand &x, uint32_t count,
                              uint32_t step, uint32_t end) {
    uint32_t piece = threadIdx.x % 8;
    uint32_t row = threadIdx.x / 8;
    uint32_t stride = blockDim.x / 8;
    const uint4 *from = &at<uint4>(x.data, step * 8 + piece);
    uint8_t *to = stages.x[step % (gemm_lead + 1)] + (piece ^ row % 8) * 16;
    for (; step < end && row < count; row += 4 * stride) {
        uint32_t sources[4];
#pragma unroll
        for (int index = 0; index < 4; index++) {
            sources[index] = stages.sources[row + index * stride];
        }
#pragma unroll
        for (int index = 0; index < 4; index++) {
            copy_start(to + (row + index * stride) * 128, from + sources[index],
                       row + index * stride < count);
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

/* What a block multiplies. */
struct WarpWork {
    const uint8_t *tiles[2];
    uint32_t count; /* of rows */
    uint32_t end;   /* of its steps */
};

template <class Format>
DEVICE void multiply_steps(const Gemm &gemm, GemmSums &sums, const WarpWork &work,
                           WarpStages &stages, uint32_t step, uint32_t end, uint32_t lane) {
    constexpr bool roomy = sizeof(typename Format::Step) <= 64;
    typename Format::Step next[2] = {load_step<Format>(work.tiles[0], step, lane),
                                     load_step<Format>(work.tiles[1], step, lane)};
#pragma unroll 1
    for (; step < end; step++) {
        copy_wait<gemm_lead - 1>();
        __syncthreads();
        typename Format::Step weights[2];
#pragma unroll
        for (int tile = 0; tile < 2; tile++) {
            const uint8_t *own = work.tiles[tile];
            weights[tile] = roomy ? next[tile] : load_step<Format>(own, step, lane);
            next[tile] =
                roomy ? load_step<Format>(own, least(step + 1, end - 1), lane) : next[tile];
        }
        prefetch_tiles(gemm, work.tiles, step, 4, work.end, lane);
        multiply_step<Format>(sums, weights, stages.x[step % (gemm_lead + 1)], work.count, lane);
        stage_activations(stages, gemm.fused.x, work.count, step + gemm_lead, work.end);
    }
}

/* A small batch leaves the upper sums free, for the totals of the parts so far. After the last
 * part, those take the sums' place. */
DEVICE void add_part(GemmSums &sums, bool last) {
#pragma unroll
    for (uint32_t index = 0; index < in_turn_tokens; index++) {
        float &sum = sums[index % 2][index / 8][index / 2 % 4];
        float &total = sums[index % 2][in_turn_tokens / 8 + index / 8][index / 2 % 4];
        total += sum;
        sum = last ? total : 0;
    }
}

template <class Formats> KERNEL(warp_matmul, Gemm, 256, 1) {
    const Gemm &gemm = arguments;
    WarpStages &stages = place<WarpStages>(shared_memory(), 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    if (gemm.fused.experts) {
        await(turn, gemm.follows);
    }
    GemmItem item(gemm, blockIdx.x);
    if (!item.is_live()) {
        return;
    }
    const cuda_batch &batch = item.batch;
    WarpTiles own(gemm, item.block, blockDim.x / 32, warp);
    uint2 range = own.steps(gemm);
    WarpWork work = {{own.address(batch, 0), own.address(batch, 1)}, batch.count, range.y};
    for (const uint8_t *tile : work.tiles) {
        prefetch_steps(gemm, tile, range.x, least(range.x + 4, range.y), lane);
    }
    if (!gemm.fused.experts) {
        await(turn, gemm.follows);
    }
    list_rows(gemm, own, batch, stages.notes, stages.sources, steps_of(gemm.fused.x.columns) * 8);
#pragma unroll 1
    for (uint32_t ahead = 0; ahead < gemm_lead; ahead++) {
        stage_activations(stages, gemm.fused.x, batch.count, range.x + ahead, range.y);
    }
    GemmSums sums = {};
    for_parts(gemm, own, [&](uint32_t first, uint32_t end) INLINED {
        Formats::visit(own.matmul->weight.type, [&](auto format) INLINED {
            multiply_steps<decltype(format)>(gemm, sums, work, stages, first, end, lane);
        });
        if (gemm.summing == Summing::in_turn) {
            add_part(sums, end == range.y);
        }
    });
    store_sums(gemm, own, batch, sums, stages.notes, lane);
    end_turn();
}

#define DEFINE_GEMM_KERNEL(name, Formats, LIST)                                                    \
    struct Formats {                                                                               \
        DEFINE_VISITOR(static DEVICE, visit, LIST)                                                 \
    };                                                                                             \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    GemmKernel name(uint32_t type) {                                                               \
        return {name##_formats(type, [](auto) {}) ? warp_matmul<Formats> : NULL,                   \
                sizeof(WarpStages), 0};                                                            \
    }

#endif
