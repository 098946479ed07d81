/* The matmul for generation, which is bound by reading the weights. Tokens take the narrow side of
 * the tensor cores, so eight cost what one does. A block's warps each take a part of a tile's
 * columns (generation.cuh). */
#ifndef SPK_CUDA_GEMV_CUH
#define SPK_CUDA_GEMV_CUH

#include "mixture.cuh"
#include "route.cuh"

struct Gemv {
    cuda_fused_matmul fused;
    uint32_t first_block[CUDA_MAX_MATMULS];
    uint32_t split_shift[CUDA_MAX_MATMULS]; /* log2 of the warps that share a tile */
    uint32_t lead_bytes; /* how much of its weights a warp asks L2 for ahead of its turn */
    uint32_t warps;      /* that multiply: gemv_warps, or fewer where that loads the GPU evenly */
    uint32_t repeats; /* how many consecutive shares a block takes; 1 unless there is one matmul */
    uint32_t first_row;
    cuda_slice_sums *slices; /* NULL unless CUDA_SLICES blocks, along z, share each tile */
    uint32_t
        row_shift[CUDA_MAX_MATMULS]; /* for routers: log2 of the blocks that share a tile's rows */
    bool prefetches;                 /* as its warps go */
    uint32_t down_share;             /* what a block prefetches of `down_bytes`; 0 for none */
};

/* A kernel that has the registers has one more warp, the first. It readies the end of the block's
 * work while the others multiply. */
struct GemvKernel {
    void (*function)(Gemv, Turn);
    uint32_t extra_warps;
};

/* The kernels that take a few formats, which leaves them registers for more blocks or more loads.
 */
struct TunedKernels {
    GemvKernel usual;
    GemvKernel deep;       /* for few blocks */
    GemvKernel repeating;  /* for the many small shares of several tokens' experts */
    GemvKernel two_groups; /* of eight rows */
    GemvKernel deep_two_groups;
    void (*mixing)(Mixing, Turn);
};

TunedKernels find_tuned_kernels(const cuda_fused_matmul &fused);
GemvKernel router_gemv_kernel(const cuda_fused_matmul &fused);

/* Each has NULL functions unless it knows the formats of all the matmuls, and none is borrowed. */
TunedKernels common_gemv_kernels(const cuda_fused_matmul &fused);
TunedKernels small_block_gemv_kernels(const cuda_fused_matmul &fused);
TunedKernels low_bit_gemv_kernels(const cuda_fused_matmul &fused);
TunedKernels checkpoint_gemv_kernels(const cuda_fused_matmul &fused);

/* The kernels that take every format, for so many groups of eight rows. */
GemvKernel general_gemv_kernel(uint32_t groups);

/* Choices that share an expert are taken together, `Capacity` at a time, by the block of the first
 * of them. Returns how many this block takes, and lists them. */
template <uint32_t Capacity>
DEVICE uint32_t gather_choices(const cuda_fused_matmul &fused, uint32_t *list, uint32_t lane) {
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
    uint32_t tiles;
    uint32_t plane;
    uint32_t count;       /* of rows */
    const uint32_t *list; /* of them; NULL if they are consecutive */
    uint32_t first_row;
    uint32_t first_lane; /* it takes those of a tile's rows that so many lanes have */
    uint32_t lanes;

    DEVICE uint32_t row(uint32_t index) const {
        return list ? list[index] : first_row + index;
    }
    DEVICE uint32_t source(const cuda_fused_matmul &fused, uint32_t index) const {
        return fused.choices_per_x > 1 ? row(index) / fused.choices_per_x : row(index);
    }
};

template <int Groups> struct GemvShared {
    float2 partials[gemv_warps][8 * Groups][8];
    float factors[8 * Groups];
    uint32_t lists[gemv_warps + 1][8 * Groups];
    int32_t chosen[CUDA_ROUTED_CHOICES];
    uint32_t arrival;
};

/* All but its tile. */
template <int Groups>
DEVICE Stretch<Groups> stretch_of(const Gemv &gemv, const Share &share, uint32_t warp,
                                  uint32_t lane) {
    Stretch<Groups> stretch;
    stretch.steps = steps_of(gemv.fused.x.columns);
    stretch.shift = share.split_shift;
    stretch.prefetches = gemv.prefetches;
    stretch.part = (warp & ((1 << stretch.shift) - 1)) + blockIdx.z * gemv_warps;
    stretch.shift += gemv.slices ? slice_shift : 0;
#pragma unroll
    for (int group = 0; group < Groups; group++) {
        uint32_t row = share.source(gemv.fused, least(8 * group + lane / 4, share.count - 1));
        stretch.x[group] = first_activations(share.matmul->x, stretch.steps, row, lane);
    }
    return stretch;
}

template <bool Borrows> DEVICE const uint8_t *tile_of(const Share &share, uint32_t warp) {
    const cuda_matmul &matmul = *share.matmul;
    uint32_t tiles = divide_up(matmul.weight.rows, CUDA_TILE_ROWS);
    return tile_of<Borrows>(matmul, matmul.up && (warp >> share.split_shift & 1), share.plane,
                            least(share.first_tile + (warp >> share.team_shift), tiles - 1));
}

template <bool SplitsRows> DEVICE Share first_share(const Gemv &gemv, uint32_t capacity) {
    const cuda_fused_matmul &fused = gemv.fused;
    uint32_t which = 0;
#pragma unroll
    for (uint32_t index = 1; index < CUDA_MAX_MATMULS; index++) {
        which += blockIdx.y >= gemv.first_block[index];
    }
    uint32_t block = blockIdx.y - gemv.first_block[which];
    uint32_t row_shift = SplitsRows ? gemv.row_shift[which] : 0;
    Share share = {};
    share.matmul = &fused.matmuls[which];
    share.split_shift = gemv.split_shift[which];
    share.team_shift = share.split_shift + (share.matmul->up ? 1 : 0);
    share.tiles = gemv.warps >> share.team_shift;
    share.first_tile = (block >> row_shift) * gemv.repeats * share.tiles;
    share.lanes = 32 >> row_shift;
    share.first_lane = block * share.lanes % 32;
    share.first_row = fused.experts ? blockIdx.x : gemv.first_row + blockIdx.x * capacity;
    share.count = fused.experts ? 1 : least(capacity, fused.rows - share.first_row);
    return share;
}

/* These are read once a token, so they would come from memory when all else is done. */
DEVICE void prefetch_constants(const Share &share, uint32_t lane) {
    const cuda_matmul &matmul = *share.matmul;
    uint32_t column = share.first_tile * CUDA_TILE_ROWS;
    size_t own = size_t(share.plane) * matmul.weight.rows + column;
    const float *constants = lane == 0   ? matmul.norm.weight
                             : lane == 1 ? matmul.bias
                             : lane == 2 ? matmul.up_bias
                                         : NULL;
    if (constants && matmul.weight.rows % 4 == 0) {
        uint32_t count = least(share.tiles * CUDA_TILE_ROWS, matmul.weight.rows - column);
        prefetch_range(&at<uint8_t>(constants + own, 0), count * sizeof(float), 0);
    }
}

/* Where this kernel routes, the next learns its experts only in its turn, and memory would be idle
 * between the two. So a block that has read its own weights asks L2 for a share of the next. */
DEVICE void prefetch_down(const Gemv &gemv, uint32_t plane, uint32_t lane) {
    size_t first = plane * gemv.fused.down_bytes + blockIdx.y * gemv.down_share;
    prefetch_range(gemv.fused.down + first, gemv.down_share, lane);
}

template <int Groups>
DEVICE void share_sums(GemvShared<Groups> &shared, const float (&sums)[Groups][4], uint32_t warp,
                       uint32_t lane) {
#pragma unroll
    for (int index = 0; index < 2 * Groups; index++) {
        shared.partials[warp][index / 2 * 8 + lane % 4 * 2 + index % 2][lane / 4] = {
            sums[index / 2][index % 2], sums[index / 2][2 + index % 2]};
    }
}

/* The warp that does not multiply has time for the first few rows. */
template <int Groups, uint32_t Extra>
DEVICE void share_factors(GemvShared<Groups> &shared, const Gemv &gemv, const Share &share,
                          uint32_t warp, uint32_t lane) {
    const cuda_fused_matmul &fused = gemv.fused;
    constexpr uint32_t few = 4 * Extra;
    bool extra = warp == gemv_warps;
    uint32_t end = !fused.x_squares ? 0 : extra ? least(few, share.count) : share.count;
#pragma unroll 1
    for (uint32_t index = extra ? 0 : few + warp; index < end; index += extra ? 1 : gemv.warps) {
        float factor = norm_factor(fused, share.source(fused, index), lane);
        if (lane == 0) {
            shared.factors[index] = factor;
        }
    }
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

/* For one token, each block finds its own choice, and one of them stores them all. */
DEVICE uint32_t choose_expert(const cuda_route &route, int32_t *chosen) {
    if (threadIdx.x < 32) {
        bool stores = blockIdx.x + 1 == route.used && blockIdx.y == 0;
        float *weights = stores ? route.weights : NULL;
        if (route.expert_count <= 128) {
            route_row<4>(route, route.logits, blockIdx.x + 1, chosen, weights);
        } else if (route.expert_count <= 256) {
            route_row<8>(route, route.logits, blockIdx.x + 1, chosen, weights);
        } else {
            route_row<CUDA_ROUTED_EXPERTS / 32>(route, route.logits, blockIdx.x + 1, chosen,
                                                weights);
        }
        __syncwarp();
        if (stores && threadIdx.x < route.used) {
            route.experts[threadIdx.x] = chosen[threadIdx.x];
        }
    }
    __syncthreads();
    return chosen[blockIdx.x];
}

/* Finds the block's expert, and its other rows if there are several tokens. Returns whether the
 * block has any work. */
template <int Groups, bool Routes>
DEVICE bool find_expert(const cuda_fused_matmul &fused, const Turn &turn, Share &share,
                        GemvShared<Groups> &shared, uint32_t warp, uint32_t lane) {
    if (!fused.experts_ready) {
        await_predecessors();
    }
    share.plane = (Routes && fused.route.logits ? choose_expert(fused.route, shared.chosen)
                                                : __ldcg(&fused.experts[blockIdx.x])) -
                  fused.first_expert;
    if (share.plane >= fused.expert_count) {
        await(turn); /* there may be no other block to wait for the kernel before */
        return false;
    }
    if (fused.rows > fused.choices) {
        share.list = shared.lists[warp];
        share.count = gather_choices<8 * Groups>(fused, shared.lists[warp], lane);
    }
    return share.count > 0;
}

/* The parts of two columns of a row, and those of its `up`. */
template <int Groups>
DEVICE void add_parts(const Share &share, const GemvShared<Groups> &shared, uint32_t index,
                      uint32_t pair, float2 (&totals)[2]) {
    uint32_t parts = 1 << share.split_shift;
    uint32_t first = pair / 8 << share.team_shift;
#pragma unroll
    for (uint32_t side = 0; side < 2; side++) {
        uint32_t count = side == 0 || share.team_shift > share.split_shift ? parts : 0;
#pragma unroll
        for (uint32_t part = 0; part < gemv_warps >> side; part++) {
            if (part < count) {
                float2 own = shared.partials[first + side * parts + part][index][pair % 8];
                totals[side] = {totals[side].x + own.x, totals[side].y + own.y};
            }
        }
    }
}

/* A thread takes two columns of a row, and eight threads a tile's. */
template <int Groups, bool Slices>
DEVICE void store_share(const Gemv &gemv, const Share &share, GemvShared<Groups> &shared) {
    const cuda_matmul &matmul = *share.matmul;
    uint32_t pair_shift = 6 - share.team_shift;
    uint32_t items = share.count << pair_shift;
#pragma unroll 1
    for (uint32_t item = threadIdx.x; item == threadIdx.x || item / 32 * 32 < items;
         item += blockDim.x) {
        uint32_t index = least(item >> pair_shift, share.count - 1);
        uint32_t pair = item & ((1 << pair_shift) - 1);
        uint32_t column = share.first_tile * CUDA_TILE_ROWS + 2 * pair;
        bool live = item < items && pair / 8 < share.tiles && column < matmul.weight.rows &&
                    pair % 8 * 4 - share.first_lane < share.lanes;
        PairEnd end = live ? PairEnd(matmul, share.plane, share.row(index), column) : PairEnd();
        if (item == threadIdx.x) {
            __syncthreads();
            if (Slices && gemv.slices && !meet_slices(shared, *gemv.slices)) {
                return;
            }
        }
        if (item / 32 * 32 < items) {
            float2 totals[2] = {};
            add_parts(share, shared, index, pair, totals);
            end.store(totals, gemv.fused.x_squares ? shared.factors[index] : 1);
        }
    }
}

/* `Extra` counts the warp that does not multiply. Only a kernel that `Repeats` heeds
 * `gemv.repeats`, which costs registers. */
template <class Formats, int Groups, int Depth, int Lead, uint32_t Extra, bool Repeats = false>
DEVICE void multiply_shares(const Gemv &gemv, const Turn &turn) {
    __shared__ GemvShared<Groups> shared;
    constexpr bool awaits_first = Formats::borrows || Repeats; /* before it loads any weights */
    const cuda_fused_matmul &fused = gemv.fused;
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(
        all_lanes, Extra && threadIdx.x < 32 ? gemv_warps : threadIdx.x / 32 - Extra, 0);
    Share share = first_share<Formats::splits_rows>(gemv, 8 * Groups);
    Stretch<Groups> stretch = stretch_of<Groups>(gemv, share, warp, lane);
    if (fused.experts) {
        constexpr bool routes = Groups == 1 && !Repeats;
        if (!find_expert<Groups, routes>(fused, turn, share, shared, warp, lane)) {
            return;
        }
        stretch = share.list ? stretch_of<Groups>(gemv, share, warp, lane) : stretch;
    }
    const cuda_matrix &weight = share.matmul->weight;
    bool hit = Formats::borrows && fused.follows_fetch && !is_missed(*share.matmul, share.plane);
    if (warp < gemv_warps) {
        stretch.tile = tile_of<Formats::borrows>(share, warp);
        prefetch_stretch(stretch, weight.tile_bytes, 0, gemv.lead_bytes, lane);
    }
    if (threadIdx.x < 32) {
        prefetch_constants(share, lane);
    }
    if (awaits_first || warp == gemv_warps) {
        await(turn, hit);
    }
#pragma unroll 1
    for (uint32_t repeat = 1;; repeat++) {
        uint32_t next_row = (share.first_tile + share.tiles) * CUDA_TILE_ROWS;
        bool more = Repeats && repeat < gemv.repeats && next_row < weight.rows;
        if (more && next_row + share.tiles * CUDA_TILE_ROWS <= weight.rows) {
            prefetch_stretch(stretch, weight.tile_bytes, share.tiles, gemv.lead_bytes, lane);
        }
        if (!Extra || warp < gemv_warps) {
            float sums[Groups][4] = {};
            uint32_t weight_lane = share.first_lane + (lane & (share.lanes - 1));
            Formats::visit(weight.type, [&](auto format) {
                accumulate<decltype(format), Depth, Lead>(sums, stretch, weight_lane, [&] {
                    if (!awaits_first) {
                        await(turn);
                    }
                });
            });
            if (!Repeats && gemv.down_share > 0 && warp == 0) {
                prefetch_down(gemv, share.plane, lane);
            }
            share_sums(shared, sums, warp, lane);
        }
        share_factors<Groups, Extra>(shared, gemv, share, warp, lane);
        store_share<Groups, !Repeats>(gemv, share, shared);
        if (hit && (blockIdx.x | blockIdx.y) == 0) {
            end_turn();
        }
        if (!more) {
            return;
        }
        __syncthreads();
        share.first_tile += share.tiles;
        stretch.tile = tile_of<Formats::borrows>(share, warp);
    }
}

template <class Formats, int Groups, int Depth, int Lead, int Blocks, uint32_t Extra, bool Repeats>
KERNEL(gemv_kernel, Gemv, 32 * (gemv_warps + Extra), Blocks) {
    multiply_shares<Formats, Groups, Depth, Lead, Extra, Repeats>(arguments, turn);
}

template <class Formats, int Groups, int Depth, int Lead, int Blocks, uint32_t Extra = 0,
          bool Repeats = false>
GemvKernel gemv_kernel_of() {
    return {gemv_kernel<Formats, Groups, Depth, Lead, Blocks, Extra, Repeats>, Extra};
}

/* What a kernel's formats let it do. */
struct ResidentFormats {
    static constexpr bool borrows = false;
    static constexpr bool splits_rows = false;
};

#define DEFINE_TUNED_KERNELS(name, Formats, LIST)                                                  \
    struct Formats : ResidentFormats {                                                             \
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
        return {                                                                                   \
            gemv_kernel_of<Formats, 1, 2, 2, 3, 1>(),       gemv_kernel_of<Formats, 1, 4, 4, 2>(), \
            gemv_kernel_of<Formats, 1, 2, 2, 3, 0, true>(), gemv_kernel_of<Formats, 2, 2, 1, 3>(), \
            gemv_kernel_of<Formats, 2, 4, 2, 2>(),          mix_experts<Formats>};                 \
    }

#endif
