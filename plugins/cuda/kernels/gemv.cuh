/* The matmul for generation, which is bound by reading the weights. Tokens take the narrow side of
 * the tensor cores, so eight cost what one does. A block's warps each take a part of a tile's
 * columns (generation.cuh). Weights go straight from L2 to registers, a few steps ahead. */
#ifndef SPK_CUDA_GEMV_CUH
#define SPK_CUDA_GEMV_CUH

#include "formats/formats.cuh"
#include "generation.cuh"

struct Gemv {
    cuda_fused_matmul fused;
    uint32_t first_block[CUDA_MAX_MATMULS];
    uint32_t split_shift[CUDA_MAX_MATMULS]; /* log2 of the warps that share a tile */
    uint32_t lead_bytes; /* how much of its weights a warp asks L2 for ahead of its turn */
    uint32_t repeats; /* how many consecutive shares a block takes; 1 unless there is one matmul */
    uint32_t first_row;
    cuda_slice_sums *slices; /* NULL unless CUDA_SLICES blocks, along z, share each tile */
};

using GemvKernel = void (*)(Gemv, Turn);

/* The kernels that take a few formats, which leaves them registers for more blocks or more loads.
 */
struct TunedKernels {
    GemvKernel usual;
    GemvKernel deep;       /* for few blocks */
    GemvKernel repeating;  /* for the many small shares of several tokens' experts */
    GemvKernel two_groups; /* of eight rows */
};

/* Each has NULL functions unless it knows the formats of all the matmuls, and none is borrowed. */
TunedKernels common_gemv_kernels(const cuda_fused_matmul &fused);
TunedKernels small_block_gemv_kernels(const cuda_fused_matmul &fused);
TunedKernels low_bit_gemv_kernels(const cuda_fused_matmul &fused);
TunedKernels checkpoint_gemv_kernels(const cuda_fused_matmul &fused);

/* The kernels that take every format, for so many groups of eight rows. */
GemvKernel general_gemv_kernel(uint32_t groups);

/* A warp's share of a tile: one of 2^shift parts of its steps. */
template <int Groups> struct Stretch {
    const uint8_t *tile;
    uint32_t steps;
    uint32_t part;
    uint32_t shift;
    const uint4 *x[Groups]; /* the lane's activations in the first run */
};

template <int Groups> struct Activations {
    uint4 runs[2][Groups];

    DEVICE void load(const uint4 *const (&x)[Groups], uint32_t step) {
#pragma unroll
        for (int index = 0; index < 2 * Groups; index++) {
            runs[index % 2][index / 2] = x[index / 2][(2 * step + index % 2) * 32];
        }
    }
};

template <class Format, int Groups>
DEVICE void multiply_step(float (&sums)[Groups][4], const typename Format::Step &weights,
                          const Activations<Groups> &x, uint32_t lane) {
#pragma unroll
    for (int run = 0; run < 2; run++) {
        uint4 a[2];
        unpack_run<Format>(weights, run, lane, a);
#pragma unroll
        for (int group = 0; group < Groups; group++) {
            multiply(sums[group], a[0], x.runs[run][group].x, x.runs[run][group].y);
            multiply(sums[group], a[1], x.runs[run][group].z, x.runs[run][group].w);
        }
    }
}

/* The loop takes a round of steps at a time, so that every offset in it is a constant. Only formats
 * of small blocks can end in the middle of one. `Depth` steps are on their way to registers. */
template <class Format, int Depth, int Groups>
DEVICE void accumulate(float (&sums)[Groups][4], Stretch<Groups> stretch, uint32_t lane) {
    constexpr bool whole = Format::block_steps >= Depth;
    constexpr int round = whole ? Format::block_steps : Depth;
    constexpr uint32_t round_bytes = block_offset<Format>(round);
    uint32_t blocks = stretch.steps / Format::block_steps;
    uint32_t first = part_start(blocks, stretch.part, stretch.shift) * Format::block_steps;
    int32_t left =
        part_start(blocks, stretch.part + 1, stretch.shift) * Format::block_steps - first;
    if (left <= 0) {
        return;
    }
    const uint8_t *block = stretch.tile + block_offset<Format>(first);

#pragma unroll
    for (const uint4 *&start : stretch.x) {
        start += first * 64;
    }
    typename Format::Step weights[Depth];
    Activations<Groups> x[Depth];
#pragma unroll
    for (int step = 0; step < Depth; step++) {
        weights[step] = load_step<Format>(block, whole || step < left ? step : 0, lane);
        x[step].load(stretch.x, whole || step < left ? step : 0);
    }
#pragma unroll 1
    for (; left > 0; left -= round, block += round_bytes) {
#pragma unroll
        for (int step = 0; step < round; step++) {
            if (whole || step == 0 || step < left) {
                multiply_step<Format>(sums, weights[step % Depth], x[step % Depth], lane);
            }
            if (step + Depth < round || left > (whole ? round : step + Depth)) {
                weights[step % Depth] = load_step<Format>(block, step + Depth, lane);
                x[step % Depth].load(stretch.x, step + Depth);
            }
            if (step + 1 < round) {
                issue_loads(stretch.steps);
            }
        }

#pragma unroll
        for (const uint4 *&start : stretch.x) {
            start += round * 64;
        }
    }
}

/* Choices that share an expert are taken together, `Capacity` at a time, by the block of the first
 * of them. Returns how many this block takes, and lists them. */
template <uint32_t Capacity>
DEVICE uint32_t gather_choices(const cuda_fused_matmul &fused, uint32_t *list, uint32_t lane) {
    if (fused.rows == fused.choices) { /* one token */
        list[0] = blockIdx.x;
        __syncwarp();
        return 1;
    }
    int32_t expert = __ldcg(&fused.experts[blockIdx.x]);
    uint32_t earlier = 0;
    uint32_t count = 0;
    for (uint32_t base = 0; base < fused.rows; base += 32) {
        uint32_t choice = base + lane;
        bool same = choice < fused.rows && __ldcg(&fused.experts[choice]) == expert;
        bool mine = same && choice >= blockIdx.x;
        uint32_t taken = __ballot_sync(all_lanes, mine);
        earlier += __popc(__ballot_sync(all_lanes, same) & ~taken);
        uint32_t index = count + __popc(taken & ((1U << lane) - 1));
        if (mine && index < Capacity) {
            list[index] = choice;
        }
        count += __popc(taken);
    }
    __syncwarp();
    return earlier % Capacity == 0 ? least(count, Capacity) : 0;
}

/* What a block works on. */
struct Share {
    const cuda_matmul *matmul;
    uint32_t split_shift;
    uint32_t team_shift; /* log2 of the warps that make one tile of results */
    uint32_t first_tile;
    uint32_t plane;
    uint32_t count;       /* of rows */
    const uint32_t *list; /* of them; NULL if they are consecutive */
    uint32_t first_row;

    DEVICE uint32_t tiles() const {
        return gemv_warps >> team_shift;
    }
    DEVICE uint32_t row(uint32_t index) const {
        return list ? list[index] : first_row + index;
    }
    DEVICE uint32_t source(const cuda_fused_matmul &fused, uint32_t index) const {
        return list ? list[index] / fused.choices_per_x : first_row + index;
    }
};

template <int Groups> struct GemvShared {
    float2 partials[gemv_warps][8 * Groups][8];
    float factors[8 * Groups];
    uint32_t lists[gemv_warps][8 * Groups];
    uint32_t arrival;
};

/* A thread adds up two columns of a row, and eight threads a tile's. */
template <int Groups>
DEVICE void store_share(const Share &share, const GemvShared<Groups> &shared) {
    const cuda_matmul &matmul = *share.matmul;
    uint32_t pair_shift = 6 - share.team_shift;
    uint32_t items = share.count << pair_shift;
#pragma unroll 1
    for (uint32_t item = threadIdx.x; item / 32 * 32 < items; item += 32 * gemv_warps) {
        uint32_t index = least(item >> pair_shift, share.count - 1);
        uint32_t pair = item & ((1 << pair_shift) - 1);
        float2 totals[2] = {};
#pragma unroll
        for (uint32_t member = 0; member < gemv_warps; member++) {
            uint32_t side = member >> share.split_shift;
            float2 partial =
                member >> share.team_shift
                    ? float2{}
                    : shared.partials[(pair / 8 << share.team_shift) + member][index][pair % 8];
            totals[0] = side ? totals[0] : float2{totals[0].x + partial.x, totals[0].y + partial.y};
            totals[1] = side ? float2{totals[1].x + partial.x, totals[1].y + partial.y} : totals[1];
        }
        uint32_t row = share.row(index);
        uint32_t column = share.first_tile * CUDA_TILE_ROWS + 2 * pair;
        bool live = item < items && column < matmul.weight.rows;
        float squares =
            live ? store_pair(matmul, share.plane, row, column, shared.factors[index], totals) : 0;
        store_squares(matmul, row, column, live, squares);
    }
}

template <int Groups, bool Borrows>
DEVICE Stretch<Groups> stretch_of(const Gemv &gemv, const Share &share, uint32_t warp,
                                  uint32_t lane) {
    const cuda_matmul &matmul = *share.matmul;
    uint32_t tiles = divide_up(matmul.weight.rows, CUDA_TILE_ROWS);
    uint32_t tile = least(share.first_tile + (warp >> share.team_shift), tiles - 1);
    bool up = matmul.up && (warp >> share.split_shift & 1);
    Stretch<Groups> stretch;
    stretch.tile = tile_of<Borrows>(matmul, up, share.plane, tile);
    stretch.steps = steps_of(gemv.fused.x.columns);
    stretch.shift = share.split_shift;
    stretch.part = (warp & ((1 << stretch.shift) - 1)) + blockIdx.z * gemv_warps;
    stretch.shift += gemv.slices ? slice_shift : 0;

#pragma unroll
    for (int group = 0; group < Groups; group++) {
        uint32_t row = share.source(gemv.fused, least(8 * group + lane / 4, share.count - 1));
        stretch.x[group] =
            &at<uint4>(matmul.x, (row / 8 * stretch.steps * 16 + row % 8) * 4 + lane % 4);
    }
    return stretch;
}

/* Asks for about the start of a stretch, so many tiles on: only the format knows exactly where. */
template <int Groups>
DEVICE void prefetch_stretch(const Stretch<Groups> &stretch, uint32_t tile_bytes, uint32_t tiles,
                             uint32_t lead_bytes, uint32_t lane) {
    uint32_t bytes = tile_bytes >> stretch.shift & ~15;
    prefetch_range(stretch.tile + tiles * tile_bytes + stretch.part * bytes,
                   least(bytes, lead_bytes), lane);
}

/* These are read once a token, so they would come from memory when all else is done. */
DEVICE void prefetch_constants(const Share &share, uint32_t warp, uint32_t lane) {
    const cuda_matmul &matmul = *share.matmul;
    uint32_t column = share.first_tile * CUDA_TILE_ROWS;
    size_t own = size_t(share.plane) * matmul.weight.rows + column;
    const float *constants = warp == 0   ? matmul.norm.weight
                             : warp == 1 ? matmul.bias
                             : warp == 2 ? matmul.up_bias
                                         : NULL;
    if (constants && matmul.weight.rows % 4 == 0) {
        uint32_t count = least(share.tiles() * CUDA_TILE_ROWS, matmul.weight.rows - column);
        prefetch_range(&at<uint8_t>(constants + own, 0), count * sizeof(float), lane);
    }
}

DEVICE Share first_share(const Gemv &gemv, uint32_t capacity) {
    const cuda_fused_matmul &fused = gemv.fused;
    uint32_t which = 0;
    while (which + 1 < fused.matmul_count && blockIdx.y >= gemv.first_block[which + 1]) {
        which++;
    }
    Share share = {};
    share.matmul = &fused.matmuls[which];
    share.split_shift = gemv.split_shift[which];
    share.team_shift = share.split_shift + (share.matmul->up ? 1 : 0);
    share.first_tile = (blockIdx.y - gemv.first_block[which]) * gemv.repeats * share.tiles();
    share.first_row = gemv.first_row + blockIdx.x * capacity;
    share.count = least(capacity, fused.rows - share.first_row);
    return share;
}

template <int Groups>
DEVICE void share_sums(GemvShared<Groups> &shared, const float (&sums)[Groups][4],
                       const cuda_fused_matmul &fused, const Share &share, uint32_t warp,
                       uint32_t lane) {
#pragma unroll
    for (int index = 0; index < 2 * Groups; index++) {
        shared.partials[warp][index / 2 * 8 + lane % 4 * 2 + index % 2][lane / 4] = {
            sums[index / 2][index % 2], sums[index / 2][2 + index % 2]};
    }
#pragma unroll 1
    for (uint32_t index = warp; index < share.count; index += gemv_warps) {
        float factor = fused.x_squares ? norm_factor(fused, share.source(fused, index), lane) : 1;
        if (lane == 0) {
            shared.factors[index] = factor;
        }
    }
    __syncthreads();
}

/* Returns whether this block is the last of its tile's. That one then has each block's sums in the
 * place of a warp's. */
template <int Groups> DEVICE bool meet_slices(GemvShared<Groups> &shared, cuda_slice_sums &slices) {
    static_assert(CUDA_SLICES == gemv_warps);
    uint32_t tile = blockIdx.x * gridDim.y + blockIdx.y;
    uint32_t item = threadIdx.x;
    bool live = item < 8 * Groups * CUDA_TILE_ROWS;
    if (live) {
        float sum = 0;
#pragma unroll
        for (uint32_t warp = 0; warp < gemv_warps; warp++) {
            sum += at<float>(shared.partials[warp], item);
        }
        slices.sums[tile][blockIdx.z][item] = sum;
    }
    __syncthreads();
    if (item == 0) {
        shared.arrival = arrive(&slices.arrivals[tile]);
    }
    __syncthreads();
    if (shared.arrival + 1 < CUDA_SLICES) {
        return false;
    }
#pragma unroll
    for (uint32_t slice = 0; live && slice < CUDA_SLICES; slice++) {
        place<float>(shared.partials[slice], item) = __ldcg(&slices.sums[tile][slice][item]);
    }
    if (item == 0) {
        slices.arrivals[tile] = 0;
    }
    __syncthreads();
    return true;
}

/* Whether the fetch that is under way brings some of an expert's weights. */
DEVICE bool is_missed(const cuda_matmul &matmul, uint32_t expert) {
    auto missed = [&](uint8_t *const *planes) {
        return planes && __ldcg(&at<cuda_ledger>(planes, 0).missed[expert]);
    };
    return missed(matmul.planes[0]) || missed(matmul.planes[1]);
}

/* Only a kernel that `Repeats` heeds `gemv.repeats`, which costs registers. */
template <int Groups, int Depth, class Formats, bool Repeats = false>
DEVICE void multiply_shares(const Gemv &gemv, const Turn &turn) {
    __shared__ GemvShared<Groups> shared;
    const cuda_fused_matmul &fused = gemv.fused;
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    Share share = first_share(gemv, 8 * Groups);
    if (fused.experts) {
        if (!fused.experts_ready) {
            await_predecessors();
        }
        share.plane = __ldcg(&fused.experts[blockIdx.x]) - fused.first_expert;
        if (share.plane >= fused.expert_count) {
            await(turn); /* there may be no other block to wait for the kernel before */
            return;
        }
        share.list = shared.lists[warp];
        share.count = gather_choices<8 * Groups>(fused, shared.lists[warp], lane);
        if (share.count == 0) {
            return;
        }
    }
    const cuda_matrix &weight = share.matmul->weight;
    bool hit = Formats::borrows && fused.follows_fetch && !is_missed(*share.matmul, share.plane);
    Stretch<Groups> stretch = stretch_of<Groups, Formats::borrows>(gemv, share, warp, lane);
    prefetch_stretch(stretch, weight.tile_bytes, 0, gemv.lead_bytes, lane);
    prefetch_constants(share, warp, lane);
    await(turn, hit);
#pragma unroll 1
    for (uint32_t repeat = 1;; repeat++) {
        uint32_t next_row = (share.first_tile + share.tiles()) * CUDA_TILE_ROWS;
        bool more = Repeats && repeat < gemv.repeats && next_row < weight.rows;
        if (more && next_row + share.tiles() * CUDA_TILE_ROWS <= weight.rows) {
            prefetch_stretch(stretch, weight.tile_bytes, share.tiles(), gemv.lead_bytes, lane);
        }
        float sums[Groups][4] = {};
        Formats::visit(weight.type, [&](auto format) {
            accumulate<decltype(format), Depth>(sums, stretch, lane);
        });
        share_sums(shared, sums, fused, share, warp, lane);
        if (!Repeats && gemv.slices && !meet_slices(shared, *gemv.slices)) {
            return;
        }
        store_share(share, shared);
        if (hit && (blockIdx.x | blockIdx.y) == 0) {
            end_turn();
        }
        if (!more) {
            return;
        }
        __syncthreads();
        share.first_tile += share.tiles();
        stretch = stretch_of<Groups, Formats::borrows>(gemv, share, warp, lane);
    }
}

template <class Formats, int Groups, int Depth, int Blocks, bool Repeats = false>
KERNEL(gemv_tuned, Gemv, 32 * gemv_warps, Blocks) {
    multiply_shares<Groups, Depth, Formats, Repeats>(arguments, turn);
}

#define DEFINE_TUNED_KERNELS(name, Formats, LIST)                                                  \
    struct Formats {                                                                               \
        static constexpr bool borrows = false;                                                     \
        DEFINE_VISITOR(static DEVICE, visit, LIST)                                                 \
    };                                                                                             \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    TunedKernels name(const cuda_fused_matmul &fused) {                                            \
        for (uint32_t index = 0; index < fused.matmul_count; index++) {                            \
            const cuda_matmul &matmul = fused.matmuls[index];                                      \
            if (matmul.planes[0] || matmul.planes[1] ||                                            \
                !name##_formats(matmul.weight.type, [](auto) {})) {                                \
                return {};                                                                         \
            }                                                                                      \
        }                                                                                          \
        return {gemv_tuned<Formats, 1, 2, 3>, gemv_tuned<Formats, 1, 4, 2>,                        \
                gemv_tuned<Formats, 1, 2, 3, true>, gemv_tuned<Formats, 2, 2, 2>};                 \
    }

#endif
