/* Hyper-connections whose streams are mixed by Sinkhorn's iteration. The collapse includes its
 * norm, and the mix its experts' sum. Between two sublayers, sinkhorn_slices.cu takes their place.
 */
#include "sinkhorn.cuh"

constexpr uint32_t collapse_threads = 1024;
constexpr uint32_t collapse_quads = divide_up(CUDA_MAX_STREAM_WIDTH, 4 * collapse_threads);
constexpr uint32_t mix_threads = 128;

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
    CollapseLane lane(arguments, threadIdx.x < 32);
    await(turn);
    float2 logits = lane.logits(arguments.logits +
                                size_t(blockIdx.x) * count * (arguments.mixes ? count + 2 : 1));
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
    float weight = lane.weight(arguments, logits.x * factor);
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
    lane.store_mixes(arguments, logits.y * factor);
}

/* A thread takes one quad of every stream. */
template <bool Whole, bool Moe> KERNEL(mix_streams, cuda_stream_mix, mix_threads) {
    uint32_t column = 4 * (blockIdx.y * mix_threads + threadIdx.x);
    bool live = column < arguments.before.columns;
    float early = early_mix(arguments, blockIdx.x);
    await(turn);
    Quad sums[most];
    mix_quads<Whole, Moe>(arguments, blockIdx.x, live ? column : 0, live,
                          late_mix(arguments, blockIdx.x, early), sums);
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
