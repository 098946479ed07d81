/* The GEMM on mma.sync, for any GPU: a GB10 runs this. Weights go from L2 straight to
 * registers, a step ahead, so that shared memory holds activations alone. */
#ifndef SPK_CUDA_GEMM_WARP_CUH
#define SPK_CUDA_GEMM_WARP_CUH

#include "stream_k.cuh"

/* How many steps ahead activations are copied. */
constexpr uint32_t gemm_lead = 3;

struct ItemRows {
    RowNotes notes;
    /* Where each row's x starts, in 16 bytes. A thread copies four rows that lie 32 apart. */
    uint4 sources[CUDA_GEMM_TOKENS / 4];
};

struct WarpStages {
    uint8_t x[gemm_lead + 1][stage_bytes];
    ItemRows rows[3]; /* of items in turn */
};
static_assert(sizeof(WarpStages) <= CUDA_PORTABLE_SHARED_BYTES);

/* What a warp multiplies. */
struct WarpWork {
    const uint8_t *tiles[2];
    const ItemRows *rows;
    uint32_t count; /* of them */
    uint2 steps;
    bool leads;

    DEVICE WarpWork(const Gemm &gemm, const Leg &leg, const GemmItem &item, const ItemRows &own,
                    uint32_t warp)
        : rows(&own), count(item.batch.count), leads(warp >= most_pairs / 2) {
        WarpTiles pair(gemm, item.block, warp);
        tiles[0] = pair.address(item.batch, 0);
        tiles[1] = pair.address(item.batch, 1);
        steps = leg.steps(pair.steps(gemm));
    }
};

/* Rows beyond the batch are zeros. Copies of its last row would queue for one line of L2. */
DEVICE void stage_activations(const Gemm &gemm, WarpStages &stages, const WarpWork &work,
                              uint32_t step) {
    uint32_t piece = threadIdx.x % 8;
    uint32_t row = threadIdx.x / 8;
    uint8_t *to = stages.x[step % (gemm_lead + 1)] + row * 128 + (piece ^ row % 8) * 16;
    uint4 four = work.rows->sources[row];
    uint32_t sources[] = {four.x, four.y, four.z, four.w};
    uint32_t count = step < work.steps.y ? work.count : 0;
#pragma unroll
    for (uint32_t index = 0; index < 4; index++) {
        copy_start(to + index * 32 * 128,
                   &at<uint4>(gemm.fused.x.data, sources[index] + step * 8 + piece),
                   row + 32 * index < count);
    }
    copy_commit();
}

/* A run of 32 columns, for four groups of eight tokens. */
struct TokenFragments {
    uint4 groups[4];

    DEVICE TokenFragments(const uint8_t *stage, uint32_t first, uint32_t run, uint32_t lane) {
        const uint8_t *row = stage + lane % 8 * 128 + ((4 * run + lane / 8) ^ lane % 8) * 16;
#pragma unroll
        for (int group = 0; group < 4; group++) {
            groups[group] = load_matrices(row + (first + group) * 1024);
        }
    }
    DEVICE void multiply_with(GemmSums &sums, uint32_t first, const uint4 (&a)[2][2]) const {
#pragma unroll
        for (int index = 0; index < 16; index++) {
            const uint4 &own = groups[index / 2 % 4];
            multiply(sums[index % 2][first + index / 2 % 4], a[index % 2][index / 8],
                     index < 8 ? own.x : own.z, index < 8 ? own.y : own.w);
        }
    }
};

DEVICE void multiply_step(GemmSums &sums, const uint4 (&a)[2][2][2], const uint8_t *stage,
                          uint32_t count, uint32_t lane) {
    TokenFragments early(stage, 0, 0, lane);
#pragma unroll
    for (uint32_t first = 0; first < gemm_groups; first += 4) {
        if (first > 0 && 8 * first >= count) {
            break;
        }
        TokenFragments late(stage, first, 1, lane);
        early.multiply_with(sums, first, a[0]);
        if (first + 4 < gemm_groups) {
            early = TokenFragments(stage, first + 4, 0, lane);
        }
        late.multiply_with(sums, first, a[1]);
    }
}

/* Two warps share a tensor core, and one is to multiply while the other unpacks. So one that
 * `leads` unpacks a step before the block meets for it, and the other after. */
DEVICE void meet_for_step(bool now) {
    if (now) {
        copy_wait<gemm_lead - 1>();
        meet_threads(32 * most_pairs);
    }
}

template <class Format>
DEVICE void multiply_steps(const Gemm &gemm, GemmSums &sums, const WarpWork &work,
                           WarpStages &stages, uint32_t step, uint32_t end, uint32_t lane) {
    constexpr bool roomy = sizeof(typename Format::Step) <= 40;
    typename Format::Step weights[2];
    auto load = [&](uint32_t which) INLINED {
        weights[0] = load_step<Format>(work.tiles[0], which, lane);
        weights[1] = load_step<Format>(work.tiles[1], which, lane);
    };
    if (roomy) {
        load(step);
    }
#pragma unroll 1
    for (; step < end; step++) {
        meet_for_step(!work.leads);
        if (!roomy) {
            load(step);
        }
        stage_activations(gemm, stages, work, step + gemm_lead - work.leads);
        uint4 a[2][2][2];
#pragma unroll
        for (int index = 0; index < 4; index++) {
            unpack_run<Format>(weights[index % 2], index / 2, lane, a[index / 2][index % 2]);
        }
        if (step + 1 < end) {
            if (roomy) {
                load(step + 1);
            }
        }
        prefetch_tiles(gemm, work.tiles, step, 4, work.steps.y, lane);
        meet_for_step(work.leads);
        multiply_step(sums, a, stages.x[step % (gemm_lead + 1)], work.count, lane);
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

DEVICE void prefetch_start(const Gemm &gemm, const WarpWork &work, uint32_t lane) {
    for (const uint8_t *tile : work.tiles) {
        prefetch_steps(gemm, tile, work.steps.x, least(work.steps.x + 4, work.steps.y), lane);
    }
}

/* Notes an item's rows, and starts to copy them once every warp has left the stages. */
DEVICE void begin_item(const Gemm &gemm, const GemmItem &item, const WarpWork &work,
                       WarpStages &stages, ItemRows &rows) {
    if (uint32_t index = threadIdx.x; index < CUDA_GEMM_TOKENS) {
        uint32_t source = rows.notes.note(gemm, WarpTiles(gemm, item.block, 0), index,
                                          row_of(gemm.fused, item.batch, index));
        place<uint32_t>(rows.sources, index % 32 * 4 + index / 32) =
            source * steps_of(gemm.fused.x.columns) * 8;
    }
    copy_wait<0>();
    __syncthreads();
#pragma unroll 1
    for (uint32_t ahead = 0; ahead + work.leads < gemm_lead; ahead++) {
        stage_activations(gemm, stages, work, work.steps.x + ahead);
    }
}

/* A block takes item after item. One's first steps are on their way while the last is stored. */
template <class Formats> KERNEL(warp_matmul, Gemm, 32 * most_pairs, 1) {
    const Gemm &gemm = arguments;
    WarpStages &stages = place<WarpStages>(shared_memory(), 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    if (gemm.fused.experts) {
        await(turn, gemm.follows);
    }
    GemmItem item(gemm, Leg(gemm, 0).item);
    if (!item.is_live()) {
        return;
    }
    WarpWork work(gemm, Leg(gemm, 0), item, stages.rows[0], warp);
    prefetch_start(gemm, work, lane);
    if (!gemm.fused.experts) {
        await(turn, gemm.follows);
    }
    begin_item(gemm, item, work, stages, stages.rows[0]);
    for (uint32_t done = 1; item.batch.count > 0; done++) {
        GemmItem next(gemm, Leg(gemm, done).item);
        WarpTiles own(gemm, item.block, warp);
        GemmSums sums = {};
        Leg leg(gemm, done - 1);
        if (leg.resumes()) {
            Handover(gemm, blockIdx.x - 1, most_pairs, warp, lane).take(sums[0], sums[1]);
        }
        bool hands_over = leg.hands_over();
        for_parts(gemm, own, work.steps, [&](uint32_t first, uint32_t end, bool whole) INLINED {
            Formats::visit(own.matmul->weight.type, [&](auto format) INLINED {
                multiply_steps<decltype(format)>(gemm, sums, work, stages, first, end, lane);
            });
            if (gemm.summing == Summing::in_turn && whole) {
                add_part(sums, end == work.steps.y && !hands_over);
            }
        });
        const RowNotes &notes = work.rows->notes;
        if (next.is_live()) {
            work = WarpWork(gemm, Leg(gemm, done), next, stages.rows[done % 3], warp);
            prefetch_start(gemm, work, lane);
            begin_item(gemm, next, work, stages, stages.rows[done % 3]);
        }
        if (hands_over) {
            Handover(gemm, blockIdx.x, most_pairs, warp, lane).give(sums[0], sums[1]);
        } else {
            store_sums(gemm, own, item.batch, sums, notes, lane);
        }
        item = next;
    }
    copy_wait<0>();
    end_turn();
}

#define DEFINE_GEMM_KERNEL(name, Formats, LIST)                                                    \
    struct Formats {                                                                               \
        DEFINE_VISITOR(static DEVICE, visit, LIST)                                                 \
    };                                                                                             \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    GemmKernel name(uint32_t type, uint32_t rows) {                                                \
        return {name##_formats(type, [](auto) {}) ? warp_matmul<Formats> : NULL,                   \
                sizeof(WarpStages),                                                                \
                most_pairs,                                                                        \
                true,                                                                              \
                false,                                                                             \
                700 + divide_up(rows, 32) * 450};                                                  \
    }

#endif
