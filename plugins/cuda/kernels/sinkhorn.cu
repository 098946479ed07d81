/* Hyper-connections whose streams are mixed by Sinkhorn's iteration. With the projection, a
 * sublayer takes three kernels: the collapse includes its norm, and the mix its experts' sum. */
#include "sinkhorn.h"

#include "chain.cuh"

constexpr uint32_t most = CUDA_MAX_MIXED_STREAMS;
constexpr uint32_t collapse_threads = 1024;
constexpr uint32_t collapse_quads = divide_up(CUDA_MAX_STREAM_WIDTH, 4 * collapse_threads);
constexpr uint32_t mix_threads = 128;

DEVICE float column_sum(float value) {
    value += __shfl_xor_sync(all_lanes, value, most);
    return value + __shfl_xor_sync(all_lanes, value, 2 * most);
}

/* A lane's place among a row's mixes. The first 16 lanes hold the matrix, and the next four the
 * gates. */
struct MixLane {
    uint32_t count;
    uint32_t from = threadIdx.x % 32 / most;
    uint32_t to = threadIdx.x % most;
    bool in_matrix = from < count && to < count;
    bool is_gate = from == most && to < count;
    uint32_t index = in_matrix ? (from + 1) * count + to : is_gate ? to : 0;

    /* Gates stay as they are. */
    DEVICE float balanced(float mix, const cuda_balancing &balancing) const {
        float value = in_matrix ? mix : 0;
        auto over = [&](float sum) {
            return in_matrix ? value * reciprocal(sum + balancing.epsilon) : 0;
        };
#pragma unroll 1
        for (uint32_t iteration = 0; iteration < balancing.iterations; iteration++) {
            if (iteration > 0) {
                value = over(lanes_sum<most>(value));
            }
            value = over(column_sum(value));
        }
        return is_gate ? mix : value;
    }
};

/* For one warp, whose logits have been scaled and biased. */
DEVICE void store_mixes(const cuda_stream_collapse &collapse, const MixLane &lane, float logit) {
    float greatest = lanes_max<most>(lane.in_matrix ? logit : -INFINITY);
    float value = lane.in_matrix ? power_of_two((logit - greatest) * float(M_LOG2E)) : 0;
    value = fmaf(value, reciprocal(lanes_sum<most>(value)), collapse.balancing.epsilon);
    value = lane.balanced(lane.is_gate ? 2 * sigmoid(logit) : value, collapse.balancing);
    if (lane.in_matrix || lane.is_gate) {
        collapse.mixes[size_t(blockIdx.x) * lane.count * (lane.count + 1) + lane.index] = value;
    }
}

/* A block takes a row. A thread keeps its first quad of each stream, which up to a width of 4,096
 * is its only one, and loads any others twice. */
template <bool Whole> KERNEL(collapse_streams, cuda_stream_collapse, collapse_threads, 1) {
    const cuda_chain &after = arguments.after;
    uint32_t width = after.columns;
    uint32_t count = arguments.count;
    auto column = [](uint32_t index) { return 4 * (index * blockDim.x + threadIdx.x); };
    auto load = [&](uint32_t stream, uint32_t index) {
        const float *x = arguments.x + (size_t(blockIdx.x) * count + stream) * width;
        return stream < count && column(index) < width
                   ? load_quad<Whole>(x + column(index), width - column(index))
                   : Quad{};
    };
    Quad first_weights = load_weights<Whole>(after, 0, column(0));
    uint32_t own = least(threadIdx.x % most, count - 1);
    float bias = arguments.biases[own];
    float scale = arguments.scales[0];
    MixLane lane = {count};
    bool mixes = arguments.mixes && threadIdx.x < 32;
    float mix_bias = mixes ? arguments.biases[count + lane.index] : 0;
    float mix_scale = mixes ? arguments.scales[lane.in_matrix ? 2 : 1] : 0;
    await(turn);
    const float *logits =
        arguments.logits + size_t(blockIdx.x) * count * (arguments.mixes ? count + 2 : 1);
    float logit = logits[own];
    float mix_logit = mixes ? logits[count + lane.index] : 0;
    Quad firsts[most];
    float squares = 0;
#pragma unroll
    for (uint32_t stream = 0; stream < most; stream++) {
        firsts[stream] = load(stream, 0);
    }
#pragma unroll
    for (uint32_t stream = 0; stream < most; stream++) {
        squares = sum_of_squares(firsts[stream], squares);
#pragma unroll 1
        for (uint32_t index = 1; column(index) < width; index++) {
            squares = sum_of_squares(load(stream, index), squares);
        }
    }
    float factor = rsqrtf(run_sum(squares) / float(count * width) + arguments.norm_epsilon);
    float weight = sigmoid(fmaf(logit * factor, scale, bias)) + arguments.balancing.epsilon;
    Quad sums[collapse_quads] = {};
#pragma unroll
    for (uint32_t stream = 0; stream < most; stream++) {
        float share = __shfl_sync(all_lanes, weight, stream);
#pragma unroll
        for (uint32_t index = 0; index < collapse_quads; index++) {
            Quad x = index == 0 ? firsts[stream] : load(stream, index);
#pragma unroll
            for (uint32_t element = 0; element < 4; element++) {
                sums[index].value[element] =
                    fmaf(share, x.value[element], sums[index].value[element]);
            }
        }
    }
    squares = 0;
#pragma unroll
    for (const Quad &sum : sums) {
        squares = sum_of_squares(sum, squares);
    }
    __syncthreads();
    float norm = after.norm_weight ? rsqrtf(run_sum(squares) / width + after.epsilon) : 1;
#pragma unroll
    for (uint32_t index = 0; index < collapse_quads; index++) {
        if (column(index) < width) {
            finish<Whole>(
                after, {blockIdx.x, column(index), width - column(index)}, sums[index], norm,
                index == 0 ? first_weights : load_weights<Whole>(after, 0, column(index)));
        }
    }
    if (mixes) {
        store_mixes(arguments, lane, fmaf(mix_logit * factor, mix_scale, mix_bias));
    }
}

/* A thread takes one quad of every stream. */
template <bool Whole, bool Moe> KERNEL(mix_streams, cuda_stream_mix, mix_threads) {
    uint32_t width = arguments.before.columns;
    uint32_t count = arguments.count;
    uint32_t row = blockIdx.x;
    uint32_t column = 4 * (blockIdx.y * mix_threads + threadIdx.x);
    MixLane lane = {count};
    const float *own = arguments.mixes + size_t(row) * count * (count + 1) + lane.index;
    float mix =
        arguments.balancing.iterations ? lane.balanced(__ldcg(own), arguments.balancing) : 0;
    await(turn);
    mix = arguments.balancing.iterations ? mix : *own;
    bool live = column < width;
    column = live ? column : 0;
    const float *streams = arguments.streams + size_t(row) * count * width + column;
    Quad sources[1 + most];
#pragma unroll
    for (uint32_t from = 0; from < most; from++) {
        sources[1 + from] =
            from < count ? load_quad<Whole>(streams + from * width, width - column) : Quad{};
    }
    sources[0] = add_up<Whole, Moe>(arguments.before, {row, column, width - column});
#pragma unroll
    for (uint32_t to = 0; to < most; to++) {
        Quad sum = {};
#pragma unroll
        for (uint32_t source = 0; source <= most; source++) {
            float share = __shfl_sync(all_lanes, mix, (source ? source - 1 : most) * most + to);
#pragma unroll
            for (uint32_t element = 0; element < 4 && source <= count; element++) {
                sum.value[element] =
                    fmaf(share, sources[source].value[element], sum.value[element]);
            }
        }
        if (live && to < count) {
            finish<Whole>(arguments.after, {row, to * width + column, width - column}, sum, 1, {});
        }
    }
}

void cuda_collapse_streams(cuda_queue *queue, const cuda_stream_collapse *collapse) {
    const cuda_chain &after = collapse->after;
    launch(queue, "collapse streams",
           after.columns % 4 == 0 ? collapse_streams<true> : collapse_streams<false>,
           {after.rows, least(divide_up(after.columns, 128) * 32, collapse_threads)}, *collapse);
}

void cuda_mix_streams(cuda_queue *queue, const cuda_stream_mix *mix) {
    const cuda_chain &before = mix->before;
    bool whole = before.columns % 4 == 0;
    auto plain = whole ? mix_streams<true, false> : mix_streams<false, false>;
    auto moe = whole ? mix_streams<true, true> : mix_streams<false, true>;
    launch(queue, "mix streams", before.run_weights ? moe : plain,
           {dim3(before.rows, divide_up(before.columns, 4 * mix_threads)), mix_threads}, *mix);
}
