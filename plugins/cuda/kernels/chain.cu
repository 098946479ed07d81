/* Elementwise work on rows: any part of a chain of sums, norm and gates in one pass, and copies. */
#include "chain.cuh"

/* A thread takes four columns at a time, and keeps this many such quads across the norm's sum. */
constexpr uint32_t kept_quads = 2;

struct Chain {
    cuda_chain chain;
    uint32_t run_width;
    uint32_t runs; /* in a row */
};

/* `Whole` promises whole quads. Only a `Moe` has runs and a side, which take many registers. */
template <bool Whole, bool Moe> KERNEL(run_chain, Chain, 512, Moe ? 1 : 3) {
    const cuda_chain &chain = arguments.chain;
    uint32_t width = arguments.run_width;
    uint32_t run = blockIdx.y * blockDim.y + threadIdx.y;
    uint32_t stride = 4 * blockDim.x;
    uint32_t first = 4 * threadIdx.x;
    auto spot = [&](uint32_t column) {
        return Spot{blockIdx.x, run * width + column, width - column};
    };
    auto weight = [&](uint32_t column) { return load_weights<Whole>(chain, run, column); };
    Quad weights[kept_quads] = {weight(first), weight(first + stride)};
    await(turn);
    if (run >= arguments.runs) {
        return;
    }
    Quad kept[kept_quads];
#pragma unroll
    for (uint32_t index = 0; index < kept_quads; index++) {
        uint32_t column = first + index * stride;
        kept[index] = column < width ? add_up<Whole, Moe>(chain, spot(column)) : Quad{};
    }
    float factor = 1;
    if (chain.norm_weight) {
        float squares = sum_of_squares(kept[1], sum_of_squares(kept[0], 0));
        for (uint32_t column = first + kept_quads * stride; column < width; column += stride) {
            squares = sum_of_squares(add_up<Whole, Moe>(chain, spot(column)), squares);
        }
        factor = rsqrtf(run_sum(squares) / width + chain.epsilon);
    }
#pragma unroll
    for (uint32_t index = 0; index < kept_quads; index++) {
        if (first + index * stride < width) {
            finish<Whole>(chain, spot(first + index * stride), kept[index], factor, weights[index]);
        }
    }
    for (uint32_t column = first + kept_quads * stride; column < width; column += stride) {
        finish<Whole>(chain, spot(column), add_up<Whole, Moe>(chain, spot(column)), factor,
                      weight(column));
    }
    /* Only a chain that does nothing else is given an operand that needs padding. */
    uint32_t padded =
        chain.y.operand.columns % CUDA_STEP_COLUMNS ? steps_of(width) * CUDA_STEP_COLUMNS : 0;
    for (uint32_t column = divide_up(width, 4) * 4 + first / 2; column < padded; column += 64) {
        store_operand(chain.y.operand, blockIdx.x * arguments.runs + run, column, 0, 0);
    }
}

KERNEL(scale_values, cuda_scale, 256) {
    size_t first = size_t(blockIdx.x) * 1024 + threadIdx.x;
    float cap = arguments.cap;
    await(turn);
    float values[4];
#pragma unroll
    for (uint32_t index = 0; index < 4; index++) {
        values[index] =
            first + 256 * index < arguments.count ? arguments.x[first + 256 * index] : 0;
    }
#pragma unroll
    for (uint32_t index = 0; index < 4; index++) {
        float value = arguments.factor * values[index];
        if (first + 256 * index < arguments.count) {
            arguments.y[first + 256 * index] = cap > 0 ? cap * tanhf(value / cap) : value;
        }
    }
}

KERNEL(gather_rows, cuda_gather, 256) {
    await(turn);
    size_t row = arguments.picks ? arguments.picks[blockIdx.x] : blockIdx.x;
    uint32_t column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column < arguments.columns) {
        arguments.y[size_t(blockIdx.x) * arguments.y_columns + column] =
            arguments.x[row * arguments.x_columns + column];
    }
}

KERNEL(copy_words, cuda_copies, 256) {
    const auto &copy = arguments.items[blockIdx.y];
    await(turn);
    for (uint32_t word = blockIdx.x * 256 + threadIdx.x; word < copy.words;
         word += gridDim.x * 256) {
        copy.to[word] = copy.from[word];
    }
}

void cuda_run_chain(cuda_queue *queue, const cuda_chain *chain) {
    uint32_t width = chain->norm_weight      ? chain->norm_width
                     : chain->y.operand.data ? chain->y.operand.columns
                                             : chain->columns;
    while (!chain->norm_weight && width > 2048 && width % (2 * CUDA_STEP_COLUMNS) == 0) {
        width /= 2;
    }
    uint32_t runs = chain->columns / width;
    uint32_t quads = chain->run_weights ? 1 : kept_quads;
    uint32_t threads = least(divide_up(width, 128 * quads) * 32, 512);
    dim3 block(threads, threads == 32 ? least(runs, 8) : 1);
    auto plain = width % 4 == 0 ? run_chain<true, false> : run_chain<false, false>;
    auto moe = width % 4 == 0 ? run_chain<true, true> : run_chain<false, true>;
    launch(queue, "chain", chain->run_weights ? moe : plain,
           {dim3(chain->rows, divide_up(runs, block.y)), block}, Chain{*chain, width, runs});
}

void cuda_run_scale(cuda_queue *queue, const cuda_scale *scale) {
    launch(queue, "scale", scale_values, {(scale->count - 1) / 1024 + 1, 256}, *scale);
}

void cuda_run_gather(cuda_queue *queue, const cuda_gather *gather) {
    launch(queue, "gather", gather_rows, {dim3(gather->rows, divide_up(gather->columns, 256)), 256},
           *gather);
}

void cuda_run_copies(cuda_queue *queue, const cuda_copies *copies) {
    uint32_t words = 1;
    for (uint32_t index = 0; index < copies->count; index++) {
        words = copies->items[index].words > words ? copies->items[index].words : words;
    }
    launch(queue, "copies", copy_words,
           {dim3(least(divide_up(words, 256), 64), copies->count), 256}, *copies);
}

cudaError_t cuda_probe_kernels(bool *can_overlap) {
    cudaFuncAttributes attributes = {};
    cudaError_t result = cudaFuncGetAttributes(&attributes, copy_words);
    *can_overlap = attributes.ptxVersion >= 90;
    return result;
}
