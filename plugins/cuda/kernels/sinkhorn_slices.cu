/* A mix, the projection of its streams and their collapse, in two kernels. The first has a slice of
 * the columns in each block. It leaves the slice's share of the logits, and of the streams'
 * products with each other. Those give both norms, so the second needs no sum over a row. */
#include "formats/formats.cuh"
#include "sinkhorn.cuh"

constexpr uint32_t warps = 8;
constexpr uint32_t slice = CUDA_STREAM_SLICE;
constexpr uint32_t most_logits = most * (most + 2);
constexpr uint32_t products = most * (most + 1) / 2;
constexpr uint32_t share_floats = CUDA_SLICE_SHARE_BYTES / sizeof(float);
constexpr uint32_t prompt_rounds = 4; /* of a row for each warp */
static_assert(slice == 4 * 32 && warps * CUDA_STEP_COLUMNS == most * slice &&
              most_logits + products == share_floats);

#define PROJECTION_FORMATS(X) FLOAT_FORMATS(X) X(Q8_0)
DEFINE_VISITOR(DEVICE, with_projection_format, PROJECTION_FORMATS)
DEFINE_VISITOR(static, host_with_projection_format, PROJECTION_FORMATS)

bool cuda_projects_slices(uint32_t type) {
    return host_with_projection_format(type, [](auto) {});
}

struct Projecting {
    cuda_stream_mix mix;
    cuda_matrix weight;
    float *shares;
    uint32_t rounds;
};

/* Where the product of two streams is among the others. */
DEVICE constexpr uint32_t product_of(uint32_t later, uint32_t earlier) {
    return later * (later + 1) / 2 + earlier;
}

/* A warp's step of both tiles: half of the slice of one stream. */
struct Weights {
    uint4 runs[2][2][2] = {};

    DEVICE Weights(const Projecting &own) {
        uint32_t stream = threadIdx.y / 2;
        uint32_t step = (stream * gridDim.x + blockIdx.x) * 2 + threadIdx.y % 2;
        with_projection_format(own.weight.type, [&](auto format) {
            using Format = decltype(format);
#pragma unroll
            for (uint32_t tile = 0; tile < 2; tile++) {
                if (stream < own.mix.count && tile * CUDA_TILE_ROWS < own.weight.rows) {
                    auto loaded = load_step<Format>(own.weight.tiles + tile * own.weight.tile_bytes,
                                                    step, threadIdx.x);
                    unpack_run<Format>(loaded, 0, threadIdx.x, runs[tile][0]);
                    unpack_run<Format>(loaded, 1, threadIdx.x, runs[tile][1]);
                }
            }
        });
    }

    /* Of the lane's row of `x`, gives the sums of rows 2t and 2t + 1. */
    DEVICE void project(float2 (&sums)[warps][CUDA_TILE_ROWS], const uint4 *x) const {
        uint32_t lane = threadIdx.x;
#pragma unroll
        for (uint32_t tile = 0; tile < 2; tile++) {
            float own[4] = {};
#pragma unroll
            for (uint32_t run = 0; run < 2; run++) {
                uint4 b = x[8 * threadIdx.y + 4 * run + lane % 4];
                multiply(own, runs[tile][run][0], b.x, b.y);
                multiply(own, runs[tile][run][1], b.z, b.w);
            }
            sums[lane % 4 * 2][8 * tile + lane / 4] = {own[0], own[2]};
            sums[lane % 4 * 2 + 1][8 * tile + lane / 4] = {own[1], own[3]};
        }
    }
};

/* A warp mixes its row's slice, stages it as an operand, and stores its products. */
template <bool Moe>
DEVICE void mix_slice(const cuda_stream_mix &mix, uint32_t row, float own, uint4 *staged,
                      float *share) {
    uint32_t lane = threadIdx.x;
    Quad streams[most];
    mix_quads<true, Moe>(mix, row, blockIdx.x * slice + 4 * lane, true, own, streams);
    float mine = 0;
#pragma unroll
    for (uint32_t later = 0; later < most; later++) {
        const float *x = streams[later].value;
        place<uint2>(staged, 32 * later + lane) = {as_operand(x[0], x[1]), as_operand(x[2], x[3])};
#pragma unroll
        for (uint32_t earlier = 0; earlier <= later; earlier++) {
            const float *y = streams[earlier].value;
            float sum =
                lanes_sum(fmaf(x[3], y[3], fmaf(x[2], y[2], fmaf(x[1], y[1], x[0] * y[0]))));
            mine = lane == product_of(later, earlier) ? sum : mine;
        }
    }
    if (lane < products) {
        share[most_logits + lane] = mine;
    }
}

template <bool Moe> KERNEL(mix_and_project, Projecting, 32 * warps, 2) {
    __shared__ uint4 staged[warps][most * slice / 8 + 4];
    __shared__ float2 sums[warps][warps][CUDA_TILE_ROWS]; /* from each warp, for each row */
    const cuda_stream_mix &mix = arguments.mix;
    uint32_t lane = threadIdx.x;
    uint32_t warp = threadIdx.y;
    uint32_t rows = mix.after.rows;
    uint32_t first = blockIdx.y * arguments.rounds * warps;
    Weights weights(arguments);
    float early = first + warp < rows ? early_mix(mix, first + warp) : 0;
    await(turn);
#pragma unroll 1
    for (uint32_t round = 0; round < arguments.rounds && first < rows; round++, first += warps) {
        uint32_t row = first + warp;
        float *share = arguments.shares + (size_t(row) * gridDim.x + blockIdx.x) * share_floats;
        if (row < rows) {
            mix_slice<Moe>(mix, row, late_mix(mix, row, early), staged[warp], share);
        }
        __syncthreads();
        weights.project(sums[warp], staged[least(lane / 4, rows - 1 - first)]);
        __syncthreads();
        if (row < rows && lane < most_logits) {
            float logit = 0;
#pragma unroll
            for (uint32_t other = 0; other < warps; other++) {
                logit += at<float>(sums[other][warp], lane);
            }
            share[lane] = logit * operand_unit;
        }
    }
}

struct Collapsing {
    cuda_stream_collapse collapse;
    const float *shares;
};

/* A whole block adds up its row's shares. */
DEVICE void add_shares(float (&totals)[share_floats], const float *shares, uint32_t slices) {
    constexpr uint32_t teams = 32 * warps / share_floats;
    __shared__ float sums[teams * share_floats];
    shares += size_t(blockIdx.x) * slices * share_floats;
    if (threadIdx.x < teams * share_floats) {
        float sum = 0;
#pragma unroll 5
        for (uint32_t index = threadIdx.x; index < slices * share_floats;
             index += teams * share_floats) {
            sum += shares[index];
        }
        sums[threadIdx.x] = sum;
    }
    __syncthreads();
    if (threadIdx.x < share_floats) {
        float sum = 0;
#pragma unroll
        for (uint32_t team = 0; team < teams; team++) {
            sum += sums[team * share_floats + threadIdx.x];
        }
        totals[threadIdx.x] = sum;
    }
    __syncthreads();
}

/* A thread takes one quad of every stream. */
KERNEL(collapse_slices, Collapsing, 32 * warps) {
    __shared__ float totals[share_floats];
    const cuda_stream_collapse &collapse = arguments.collapse;
    const cuda_chain &after = collapse.after;
    uint32_t width = after.columns;
    uint32_t count = collapse.count;
    uint32_t column = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
    Quad norm_weights = load_weights<true>(after, 0, column);
    CollapseLane lane(collapse, blockIdx.y == 0 && threadIdx.x < 32);
    await(turn);
    Quad streams[most];
#pragma unroll
    for (uint32_t stream = 0; stream < most; stream++) {
        const float *x = collapse.x + (size_t(blockIdx.x) * count + stream) * width + column;
        streams[stream] = stream < count && column < width ? load_quad<true>(x, 4) : Quad{};
    }
    add_shares(totals, arguments.shares, width / slice);
    const float *overlaps = totals + most_logits;
    float squares = 0;
#pragma unroll
    for (uint32_t stream = 0; stream < most; stream++) {
        squares += overlaps[product_of(stream, stream)];
    }
    float factor = rsqrtf(squares / float(count * width) + collapse.norm_epsilon);
    float2 logits = lane.logits(totals);
    float own = lane.weight(collapse, logits.x * factor);
    float weights[most];
    Quad sum = {};
    squares = 0;
#pragma unroll
    for (uint32_t later = 0; later < most; later++) {
        weights[later] = __shfl_sync(all_lanes, own, later);
#pragma unroll
        for (uint32_t element = 0; element < 4; element++) {
            sum.value[element] =
                fmaf(weights[later], streams[later].value[element], sum.value[element]);
        }
#pragma unroll
        for (uint32_t earlier = 0; earlier <= later; earlier++) {
            squares = fmaf(weights[later] * weights[earlier] * (earlier < later ? 2 : 1),
                           overlaps[product_of(later, earlier)], squares);
        }
    }
    if (column < width) {
        finish<true>(after, {blockIdx.x, column, 4}, sum,
                     rsqrtf((squares < 0 ? 0 : squares) / width + after.epsilon), norm_weights);
    }
    lane.store_mixes(collapse, logits.y * factor);
}

void cuda_mix_and_project(cuda_queue *queue, const cuda_stream_mix *mix, const cuda_matrix *weight,
                          float *shares) {
    uint32_t rows = mix->after.rows;
    uint32_t slices = mix->before.columns / slice;
    bool ample = divide_up(rows, prompt_rounds * warps) * slices > 4 * queue->multiprocessors;
    uint32_t rounds = ample && !mix->balancing.iterations ? prompt_rounds : 1;
    launch(queue, "mix, project",
           mix->before.run_weights ? mix_and_project<true> : mix_and_project<false>,
           {dim3(slices, divide_up(rows, rounds * warps)), dim3(32, warps)},
           Projecting{*mix, *weight, shares, rounds});
}

void cuda_collapse_slices(cuda_queue *queue, const cuda_stream_collapse *collapse,
                          const float *shares) {
    const cuda_chain &after = collapse->after;
    launch(queue, "collapse slices", collapse_slices,
           {dim3(after.rows, divide_up(after.columns, 4 * 32 * warps)), 32 * warps},
           Collapsing{*collapse, shares});
}
