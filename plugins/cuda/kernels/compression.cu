/* The compressor of blocks, and the rotation of heads' tails. A thread takes a pair. */
#include "compression.cuh"

#include "indexer.cuh"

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

/* A block takes a token. */
KERNEL(compress_blocks, cuda_compression, compress_threads) {
    await(turn);
    float2 y = compress_token(arguments, blockIdx.x);
    if (uint32_t half = arguments.turns.width / 2; threadIdx.x < half) {
        place<float2>(arguments.y, size_t(blockIdx.x) * half + threadIdx.x) = y;
    }
}

void cuda_compress(cuda_queue *queue, const cuda_compression *compression) {
    launch(queue, "compress", compress_blocks,
           {compression->tokens, 32 * divide_up(compression->turns.width, 64)}, *compression);
}

struct Indexing {
    cuda_selection selection;
    cuda_tail_rope queries;
    cuda_compression keys;
};

constexpr uint32_t head_pairs = CUDA_MAX_INDEX_WIDTH / 2;
constexpr uint32_t thread_heads = 4; /* which share their sines */
constexpr uint32_t block_heads = thread_heads * compress_threads / head_pairs;

/* A token's first block takes its key, and the others its queries. */
KERNEL(store_compressed_index, Indexing, compress_threads) {
    const cuda_selection &selection = arguments.selection;
    const cuda_tail_rope &rope = arguments.queries;
    uint32_t token = blockIdx.x;
    await(turn);
    if (blockIdx.y == 0) {
        float2 key = compress_token(arguments.keys, token);
        uint32_t blocks = whole_blocks(selection, token);
        if (blocks << selection.block_shift == uint32_t(selection.positions[token] + 1) &&
            threadIdx.x < 4 * key_pieces(selection)) {
            place<uint32_t>(key_of_block(selection, token, blocks - 1), threadIdx.x) =
                pair_of(key.x, key.y);
        }
        return;
    }
    uint32_t pair = threadIdx.x % head_pairs;
    uint32_t first = (blockIdx.y - 1) * block_heads + threadIdx.x / head_pairs * thread_heads;
    size_t row = size_t(token) * selection.heads + first;
    uint32_t half = selection.width / 2;
    float2 pairs[thread_heads];
#pragma unroll
    for (uint32_t index = 0; index < thread_heads; index++) {
        pairs[index] = first + index < selection.heads && pair < half
                           ? at<float2>(rope.x, (row + index) * half + pair)
                           : float2{};
    }
    float2 by = turn_of(rope.turns, rope.turns.positions[token], 2 * pair);
#pragma unroll
    for (uint32_t index = 0; index < thread_heads && first + index < selection.heads; index++) {
        float2 value = turned(pairs[index], by);
        place<uint32_t>(selection.queries, (row + index) * head_pairs + pair) =
            pair_of(value.x, value.y);
    }
}

void cuda_store_compressed_index(cuda_queue *queue, const cuda_selection *selection,
                                 const cuda_tail_rope *queries, const cuda_compression *keys) {
    launch(
        queue, "store index", store_compressed_index,
        {dim3(selection->tokens, 1 + divide_up(selection->heads, block_heads)), compress_threads},
        Indexing{*selection, *queries, *keys});
}
