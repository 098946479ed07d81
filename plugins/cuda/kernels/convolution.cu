/* Causal convolution, which does the same arithmetic however a sequence is cut. */
#include "convolution.h"

#include "operand.cuh"
#include "pieces.cuh"
#include "weighted_mean.cuh"

constexpr uint32_t convolution_threads = 128;
constexpr uint32_t convolution_tokens = 16;
constexpr int usual_taps = 4;

using Runs = Tiles<convolution_tokens>;

/* A column of x, from a span's first token on. */
struct Column {
    const float *first;
    size_t stride;

    DEVICE float operator[](int32_t token) const {
        return first[token * stride];
    }
};

struct Convolution : cuda_convolution {
    cuda_row_parts parts;

    DEVICE Column column_of(const Span &span, uint32_t column) const {
        uint32_t part = CUDA_ROW_PARTS - 1;
        for (; part > 0 && column >= parts.columns[part]; part--) {
            column -= parts.columns[part];
        }
        return {parts.x[part] + size_t(span.first) * parts.columns[part] + column,
                parts.columns[part]};
    }
};

/* Where spans are long, a grid with room for the longest would be mostly idle. */
__host__ DEVICE bool numbers_runs(const cuda_sequences &sequences) {
    return sequences.count > 1 && sequences.tokens >= 64 * sequences.count;
}

/* A convolution's block takes run `y` of span `x`. */
DEVICE uint2 place_of_block(const cuda_sequences &sequences) {
    if (!numbers_runs(sequences)) {
        return {blockIdx.y, blockIdx.z};
    }
    uint32_t span = Runs::span_of(sequences, blockIdx.z);
    return {span, blockIdx.z - Runs::first_of(sequences, span)};
}

/* A thread takes one column of a run of tokens. Its window is padded in front to usual_taps. The
 * threads of a sequence's first run, which alone read its state, also store all its new states. */
KERNEL(convolve, Convolution, convolution_threads) {
    int32_t width = arguments.width;
    size_t columns = arguments.columns;
    uint32_t own = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t column = least(own, arguments.columns - 1);
    float bias = arguments.bias ? arguments.bias[column] : 0;
    float taps[usual_taps];
#pragma unroll
    for (int tap = 0; tap < usual_taps; tap++) {
        taps[tap] = tap + width >= usual_taps
                        ? arguments.kernel[column * width + tap + width - usual_taps]
                        : 0;
    }
    if (!arguments.sequences.ready) {
        await_predecessors();
    }
    auto [sequence, run] = place_of_block(arguments.sequences);
    Span span(arguments.sequences, sequence);
    int32_t start = run * convolution_tokens;
    if (start >= span.count) {
        return;
    }
    Column x = arguments.column_of(span, column);
    float *states = arguments.sequences.state + column;
    int32_t first_target =
        arguments.sequences.targets[span.first + least(threadIdx.x % 32, span.count - 1)];
    Replays replays(arguments.sequences, sequence);
    float *journal = arguments.sequences.journal;
    int32_t own_token = start + threadIdx.x % convolution_tokens;
    int32_t own_entry = journal && own_token < span.count
                            ? arguments.sequences.entries[span.first + own_token]
                            : -1;
    /* The state is fetched ahead of the turn, and the tokens after it. */
    float window[usual_taps - 1 + convolution_tokens] = {};
#pragma unroll
    for (int index = 0; index < usual_taps - 1; index++) {
        int32_t token = start + index - (usual_taps - 1);
        int32_t older = token + replays.count;
        if (token >= 0 || token <= -width) {
            continue;
        }
        if (older >= 0) {
            window[index] = journal[replays.entry_of(token) * columns + column];
        } else if (span.source >= 0) {
            window[index] = states[((span.source + 1) * size_t(width - 1) + older) * columns];
        }
    }
    await(turn);
#pragma unroll
    for (int index = 0; index < usual_taps - 1 + int(convolution_tokens); index++) {
        int32_t token = start + index - (usual_taps - 1);
        window[index] = token >= 0 && token < span.count ? x[token] : window[index];
    }
#pragma unroll
    for (int index = 0; index < int(convolution_tokens); index++) {
        if (index % 8 == 1 && start + index >= span.count) {
            break;
        }
        float sum = bias;
#pragma unroll
        for (int tap = 0; tap < usual_taps; tap++) {
            sum = fmaf(taps[tap], window[index + tap], sum);
        }
        if (start + index < span.count && own == column) {
            arguments.y[(span.first + start + index) * columns + column] =
                arguments.linear ? sum : silu(sum);
        }
    }
    if (journal && __ballot_sync(all_lanes, own_entry >= 0)) {
#pragma unroll
        for (int index = 0; index < int(convolution_tokens); index++) {
            int32_t entry = __shfl_sync(all_lanes, own_entry, index);
            if (entry >= 0 && own == column) {
                journal[entry * columns + column] = window[usual_taps - 1 + index];
            }
        }
    }
    for (int32_t base = 0; start == 0 && base < span.count; base += 32) {
        int32_t mine = base + threadIdx.x % 32;
        int32_t target = mine >= span.count ? -1
                         : base == 0        ? first_target
                                            : arguments.sequences.targets[span.first + mine];
        for (uint32_t left = __ballot_sync(all_lanes, target >= 0); left; left &= left - 1) {
            int32_t lane = __ffs(left) - 1;
            size_t slot = __shfl_sync(all_lanes, target, lane);
            for (int32_t row = 0; row < width - 1 && own == column; row++) {
                int32_t token = base + lane - (width - 2) + row;
                float value = token >= 0 ? x[token] : 0;
#pragma unroll
                for (int index = 0; index < usual_taps - 1; index++) {
                    value = token == index - (usual_taps - 1) ? window[index] : value;
                }
                states[(slot * (width - 1) + row) * columns] = value;
            }
        }
    }
}

/* `input` gives a row of the window, in this column or so many further on. */
template <class Input>
DEVICE float gated_mean(const cuda_convolution &pool, uint32_t column, Input input) {
    WeightedMean mean;
    for (uint32_t row = 0; row < pool.width; row++) {
        mean.add(input(row, 0),
                 input(row, pool.columns) + pool.kernel[row * pool.columns + column]);
    }
    return mean.sum / mean.total;
}

/* For any taps and dilation. A sequence's first run takes every token that reads the state.
 * With `Pools` it is a GATED_POOL, whose thread takes a column of the values and one of the gates.
 */
template <bool Pools> KERNEL(convolve_general, Convolution, convolution_threads) {
    constexpr uint32_t halves = Pools ? 2 : 1;
    size_t results = arguments.columns;
    size_t columns = halves * results;
    uint32_t column = blockIdx.x * blockDim.x + threadIdx.x;
    int32_t history = (arguments.width - 1) * arguments.dilation;
    await(turn);
    const cuda_sequences &sequences = arguments.sequences;
    uint2 own = place_of_block(sequences);
    uint32_t sequence = own.x;
    uint32_t run = own.y;
    Span span(sequences, sequence);
    int32_t replayed = Replays(sequences, sequence).count;
    if (column >= results) {
        return;
    }
    Column x = arguments.column_of(span, column);
    Column gates = Pools ? arguments.column_of(span, column + results) : x;
    float *states = arguments.sequences.state + column;
    auto input = [&](int32_t token, size_t offset = 0) {
        int32_t older = token + replayed;
        if (token < 0 && older >= 0) {
            size_t entry = sequences.replays[sequence * sequences.replay_columns + older];
            return sequences.journal[entry * columns + column + offset];
        }
        return token >= 0 ? (offset ? gates : x)[token]
               : span.source >= 0
                   ? states[((span.source + 1) * size_t(history) + older) * columns + offset]
                   : 0;
    };
    int32_t end = least(history + (run + 1) * convolution_tokens, span.count);
    for (int32_t token = run ? history + run * convolution_tokens : 0; token < end; token++) {
        float sum = arguments.bias ? arguments.bias[column] : 0;
        if constexpr (Pools) {
            sum = gated_mean(arguments, column, [&](uint32_t row, size_t offset) {
                return input(token - history + int32_t(row), offset);
            });
        } else {
#pragma unroll 4
            for (uint32_t tap = 0; tap < arguments.width; tap++) {
                sum = fmaf(arguments.kernel[column * arguments.width + tap],
                           input(token - history + int32_t(tap * arguments.dilation)), sum);
            }
        }
        arguments.y[(span.first + token) * results + column] = arguments.linear ? sum : silu(sum);
        int32_t entry = sequences.journal ? sequences.entries[span.first + token] : -1;
        for (uint32_t half = 0; half < halves && entry >= 0; half++) {
            sequences.journal[entry * columns + column + half * results] =
                (half ? gates : x)[token];
        }
    }
    /* Rows move up as they are stored, and the source's own slot is stored last. */
    auto store = [&](int32_t token, size_t slot) {
        for (int32_t row = 0; row < history; row++) {
            for (uint32_t half = 0; half < halves; half++) {
                states[(slot * history + row) * columns + half * results] =
                    input(token + 1 - history + row, half * results);
            }
        }
    };
    int32_t last = -1;
    for (int32_t token = 0; run == 0 && token < span.count; token++) {
        int32_t target = __ldg(&arguments.sequences.targets[span.first + token]);
        if (target >= 0 && target == span.source) {
            last = token;
        } else if (target >= 0) {
            store(token, target);
        }
    }
    if (last >= 0) {
        store(last, span.source);
    }
}

void cuda_run_convolution(cuda_queue *queue, const cuda_convolution *convolution,
                          const cuda_row_parts *parts) {
    const cuda_sequences &sequences = convolution->sequences;
    dim3 grid(divide_up(convolution->columns, convolution_threads), sequences.count,
              divide_up(sequences.tokens - sequences.count + 1, convolution_tokens));
    if (numbers_runs(sequences)) {
        grid = dim3(grid.x, 1, Runs::count(sequences));
    }
    bool usual = convolution->width <= usual_taps && convolution->dilation == 1;
    launch(queue, "convolve",
           convolution->pools ? convolve_general<true>
           : usual            ? convolve
                              : convolve_general<false>,
           {grid, convolution_threads}, Convolution{*convolution, *parts});
}
