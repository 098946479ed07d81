/* The compressor of blocks, and the rotation of heads' tails. A thread takes a pair. */
#include "compression.cuh"

#include "chain.cuh"

KERNEL(turn_tails, cuda_tail_rope, 256) {
    uint32_t column = 2 * (blockIdx.y * blockDim.x + threadIdx.x);
    await(turn);
    if (column < arguments.columns) {
        size_t pair = (size_t(blockIdx.x) * arguments.columns + column) / 2;
        const cuda_tail_turns &turns = arguments.turns;
        place<float2>(arguments.y, pair) =
            turned(at<float2>(arguments.x, pair),
                   turn_of(turns, turns.positions[blockIdx.x], column % turns.width));
    }
}

void cuda_turn_tails(cuda_queue *queue, const cuda_tail_rope *rope) {
    launch(queue, "turn tails", turn_tails,
           {dim3(rope->tokens, divide_up(rope->columns, 512)), 256}, *rope);
}

/* A softmax in one pass. */
struct WeightedMean {
    float greatest = -INFINITY;
    float total = 0;
    float sum = 0;

    DEVICE void add(float value, float gate) {
        float top = fmaxf(greatest, gate);
        float shrink = power_of_two((greatest - top) * float(M_LOG2E));
        float weight = power_of_two((gate - top) * float(M_LOG2E));
        greatest = top;
        total = fmaf(total, shrink, weight);
        sum = fmaf(sum, shrink, weight * value);
    }
};

/* A block takes a token. What is in the submit is read from there, so no block waits for another's
 * store. */
KERNEL(compress_blocks, cuda_compression, CUDA_COMPRESSED_WIDTH / 2) {
    const cuda_compression &own = arguments;
    uint32_t token = blockIdx.x;
    uint32_t half = own.turns.width / 2;
    uint32_t pairs = own.runs * half;
    uint32_t pair = least(threadIdx.x, half - 1);
    bool live = threadIdx.x < half;
    await(turn);
    uint32_t length = own.turns.positions[token] + 1;
    void *kept = row_of(own.kept, token, length - 1);
    for (uint32_t each = threadIdx.x; each < pairs; each += blockDim.x) {
        place<float2>(kept, each) = at<float2>(own.values, size_t(token) * pairs + each);
        place<float2>(kept, pairs + each) = at<float2>(own.gates, size_t(token) * pairs + each);
    }
    float2 y = {};
    if (length % own.block == 0) {
        WeightedMean means[2];
#pragma unroll 4
        for (uint32_t back = 0; back < least(own.runs * own.block, length); back++) {
            uint32_t position = length - 1 - back;
            uint32_t column = (back < own.block ? pairs - half : 0) + pair;
            const float2 *values = &at<float2>(row_of(own.kept, token, position), 0);
            const float2 *gates = values + pairs;
            if (back <= token && own.kept.table_rows[token - back] == own.kept.table_rows[token]) {
                values = &at<float2>(own.values, size_t(token - back) * pairs);
                gates = &at<float2>(own.gates, size_t(token - back) * pairs);
            }
            float2 value = values[column];
            float2 gate = gates[column];
            float2 bias = at<float2>(own.biases, (position & (own.block - 1)) * pairs + column);
            means[0].add(value.x, gate.x + bias.x);
            means[1].add(value.y, gate.y + bias.y);
        }
        y = {means[0].sum / means[0].total, means[1].sum / means[1].total};
        float squares = run_sum(live ? fmaf(y.x, y.x, y.y * y.y) : 0);
        float factor = rsqrtf(squares / float(own.turns.width) + own.epsilon);
        float2 weight = at<float2>(own.weight, pair);
        y = turned({y.x * factor * weight.x, y.y * factor * weight.y},
                   turn_of(own.turns, int32_t(length - own.block), 2 * pair));
    }
    if (live) {
        place<float2>(own.y, size_t(token) * half + pair) = y;
    }
}

void cuda_compress(cuda_queue *queue, const cuda_compression *compression) {
    launch(queue, "compress", compress_blocks,
           {compression->tokens, 32 * divide_up(compression->turns.width, 64)}, *compression);
}
