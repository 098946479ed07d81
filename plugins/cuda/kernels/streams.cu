/* The residual streams of hyper-connections: writing to them, reading them, and matching them. */
#include "chain.cuh"

constexpr uint32_t writing_threads = 640;
constexpr uint32_t writing_quads = CUDA_MAX_STREAM_WIDTH / 4 / writing_threads;
constexpr uint32_t reading_threads = 128;

struct Writing {
    cuda_stream_writing writing;
    uint32_t block_streams;
};

/* A block keeps a row of x in registers, and takes some of the row's streams in turn. */
template <bool Whole, bool Moe> KERNEL(write_streams, Writing, writing_threads, 1) {
    const cuda_stream_writing &writing = arguments.writing;
    const cuda_chain &after = writing.after;
    uint32_t width = writing.before.columns;
    uint32_t row = blockIdx.x;
    uint32_t stream = blockIdx.y * arguments.block_streams;
    uint32_t end = stream + arguments.block_streams;
    auto column = [](uint32_t index) { return 4 * (index * blockDim.x + threadIdx.x); };
    auto spot = [&](uint32_t run, uint32_t index) {
        return Spot{row, run * width + column(index), width - column(index)};
    };
    auto old = [&](uint32_t index) {
        Spot own = spot(stream, index);
        return writing.streams
                   ? load_quad<Whole>(writing.streams + size_t(row) * after.columns + own.column,
                                      own.count)
                   : Quad{};
    };
    auto gate = [&] { return writing.gates ? writing.gates[row * writing.count + stream] : 0; };
    Quad first_weights = load_weights<Whole>(after, stream, column(0));
    await(turn);
    /* These are on their way while x is summed. */
    Quad first_old = column(0) < width ? old(0) : Quad{};
    float logit = gate();
    Quad x[writing_quads];
#pragma unroll
    for (uint32_t index = 0; index < writing_quads; index++) {
        x[index] =
            column(index) < width ? add_up<Whole, Moe>(writing.before, spot(0, index)) : Quad{};
    }
#pragma unroll 1
    while (stream < end) {
        float share = writing.scale * (writing.gates ? sigmoid(writing.gate_scale * logit) : 1);
        Quad sums[writing_quads];
        float squares = 0;
#pragma unroll
        for (uint32_t index = 0; index < writing_quads; index++) {
            if (column(index) < width) {
                sums[index] = index == 0 ? first_old : old(index);
#pragma unroll
                for (uint32_t element = 0; element < 4; element++) {
                    float &value = sums[index].value[element];
                    value = Whole || column(index) + element < width
                                ? fmaf(share, x[index].value[element], value)
                                : 0;
                }
                squares = sum_of_squares(sums[index], squares);
            }
        }
        uint32_t own = stream++;
        Quad weights = first_weights;
        if (stream < end) {
            first_old = column(0) < width ? old(0) : Quad{};
            first_weights = load_weights<Whole>(after, stream, column(0));
            logit = gate();
        }
        float factor = after.norm_weight ? rsqrtf(run_sum(squares) / width + after.epsilon) : 1;
#pragma unroll
        for (uint32_t index = 0; index < writing_quads; index++) {
            if (column(index) < width) {
                finish<Whole>(after, spot(own, index), sums[index], factor,
                              index == 0 ? weights
                                         : load_weights<Whole>(after, own, column(index)));
            }
        }
        __syncthreads();
    }
}

template <bool Whole> KERNEL(read_streams, cuda_stream_reading, reading_threads) {
    const cuda_chain &after = arguments.after;
    uint32_t width = after.columns;
    uint32_t column = 4 * (blockIdx.y * reading_threads + threadIdx.x);
    await(turn);
    if (column >= width) {
        return;
    }
    Quad sum = {};
#pragma unroll 4
    for (uint32_t stream = 0; stream < arguments.count; stream++) {
        size_t index = (size_t(blockIdx.x) * arguments.count + stream) * width + column;
        Quad x = load_quad<Whole>(arguments.x + index, width - column);
        Quad gates = load_quad<Whole>(arguments.gates + index, width - column);
#pragma unroll
        for (uint32_t element = 0; element < 4; element++) {
            float &value = sum.value[element];
            value = fmaf(sigmoid(gates.value[element]), x.value[element], value);
        }
    }
#pragma unroll
    for (float &value : sum.value) {
        value *= arguments.scale;
    }
    finish<Whole>(after, {blockIdx.x, column, width - column}, sum, 1, {});
}

/* A block takes one stream of one row. */
KERNEL(match_streams, cuda_stream_match, 256) {
    size_t first = size_t(blockIdx.x) * arguments.width;
    await(turn);
    float sum = 0;
#pragma unroll 4
    for (uint32_t column = threadIdx.x; column < arguments.width; column += blockDim.x) {
        sum = fmaf(arguments.a[first + column], arguments.b[first + column], sum);
    }
    sum = run_sum(sum) * arguments.scale;
    if (threadIdx.x == 0) {
        float size = sqrtf(fmaxf(fabsf(sum), 1e-6F));
        arguments.y[blockIdx.x] = sum > 0 ? size : sum < 0 ? -size : sum;
    }
}

/* Few rows give each stream a block, and so sum x once for each. The bits are the same. */
void cuda_write_streams(cuda_queue *queue, const cuda_stream_writing *writing) {
    const cuda_chain &before = writing->before;
    bool whole = before.columns % 4 == 0;
    auto plain = whole ? write_streams<true, false> : write_streams<false, false>;
    auto moe = whole ? write_streams<true, true> : write_streams<false, true>;
    uint32_t blocks = before.rows * writing->count <= queue->multiprocessors ? writing->count : 1;
    launch(queue, "write streams", before.run_weights ? moe : plain,
           {dim3(before.rows, blocks), least(divide_up(before.columns, 128) * 32, writing_threads)},
           Writing{*writing, writing->count / blocks});
}

void cuda_read_streams(cuda_queue *queue, const cuda_stream_reading *reading) {
    const cuda_chain &after = reading->after;
    launch(queue, "read streams", after.columns % 4 == 0 ? read_streams<true> : read_streams<false>,
           {dim3(after.rows, divide_up(after.columns, 4 * reading_threads)), reading_threads},
           *reading);
}

void cuda_match_streams(cuda_queue *queue, const cuda_stream_match *match) {
    launch(queue, "match streams", match_streams, {match->count, 256}, *match);
}
