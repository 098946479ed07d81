/* Attention to a window and to compressed blocks. In generation the rows are dealt out to splits by
 * their place alone, and merged in order. */
#include "compression.cuh"

#include "shared_rows.cuh"

constexpr uint32_t deal = 2 * run;
constexpr uint32_t store_warps = compress_threads / 32;
static_assert(CUDA_COMPRESSED_WIDTH == CUDA_MAX_HEAD_WIDTH);

struct Batch {
    cuda_compressed_attention attention;
    uint32_t first_token;
    uint32_t splits;
};

/* A warp takes a head of the queries, or the key. */
DEVICE void store_head(const cuda_compressed_attention &own, uint32_t token, uint32_t head,
                       const Turn &turn) {
    constexpr uint32_t rounds = CUDA_COMPRESSED_WIDTH / 64;
    uint32_t lane = threadIdx.x % 32;
    uint32_t half = own.turns.width / 2;
    int32_t position = own.turns.positions[token];
    bool query = head < own.heads;
    size_t row = query ? size_t(token) * own.heads + head : token;
    void *to = query ? static_cast<void *>(own.queries + row * CUDA_COMPRESSED_WIDTH)
                     : row_of(own.near, token, position);
    const float *weight = query ? nullptr : own.k_norm.weight;
    float2 weights[rounds];
    float2 turns[rounds];
#pragma unroll
    for (uint32_t round = 0; round < rounds; round++) {
        uint32_t pair = 32 * round + lane;
        weights[round] = weight && pair < half ? at<float2>(weight, pair) : float2{1, 1};
        turns[round] = turn_of(own.turns, position, 2 * pair);
    }
    await(turn);
    const float2 *x = &at<float2>(query ? own.q : own.k, row * half);
    float2 pairs[rounds];
    float squares = 0;
#pragma unroll
    for (uint32_t round = 0; round < rounds; round++) {
        pairs[round] = 32 * round + lane < half ? x[32 * round + lane] : float2{};
        squares =
            fmaf(pairs[round].x, pairs[round].x, fmaf(pairs[round].y, pairs[round].y, squares));
    }
    float mean = lanes_sum(squares) / float(own.turns.width);
    float factor = query || weight ? rsqrtf(mean + (query ? own.epsilon : own.k_norm.epsilon)) : 1;
#pragma unroll
    for (uint32_t round = 0; round < rounds; round++) {
        float2 value = turned(
            {pairs[round].x * weights[round].x, pairs[round].y * weights[round].y}, turns[round]);
        if (query || 32 * round + lane < half) {
            place<uint32_t>(to, 32 * round + lane) = pair_of(value.x * factor, value.y * factor);
        }
    }
}

/* A token's first block takes its compressed row, and the others its heads. */
KERNEL(store_compressed, cuda_compressed_attention, compress_threads) {
    const cuda_compressed_attention &own = arguments;
    uint32_t token = blockIdx.x;
    if (!own.indices_ready) {
        await_predecessors();
    }
    if (blockIdx.y > 0) {
        if (uint32_t head = (blockIdx.y - 1) * store_warps + threadIdx.x / 32; head <= own.heads) {
            store_head(own, token, head, turn);
        }
        return;
    }
    uint32_t half = own.turns.width / 2;
    int32_t position = own.turns.positions[token];
    bool stores = own.block && (position + 1) % own.block == 0 && threadIdx.x < half;
    void *to = stores ? row_of(own.far, token, position) : nullptr;
    await(turn);
    float2 pair = own.compressor.values ? compress_token(own.compressor, token)
                  : stores ? at<float2>(own.compressed, size_t(token) * half + threadIdx.x)
                           : float2{};
    if (stores) {
        place<uint32_t>(to, threadIdx.x) = pair_of(pair.x, pair.y);
    }
}

/* The rows that a token sees: its window's, and then its blocks'. */
struct Sight {
    const cuda_compressed_attention &attention;
    uint32_t token;
    uint32_t splits;
    uint32_t width = attention.turns.width;
    uint32_t length = attention.turns.positions[token] + 1;
    uint32_t near = least(attention.window, length);
    uint32_t whole = attention.block ? length / attention.block : 0;
    uint32_t count = near + least(whole, attention.block_count);

    DEVICE uint32_t after(uint32_t start) const {
        return start + run + (start % deal ? (splits - 1) * deal : 0);
    }

    DEVICE const uint8_t *row(uint32_t place) const {
        uint32_t part = width > part_width ? threadIdx.y % 2 * part_width * 2 : 0;
        if (place < near) {
            return row_of(attention.near, token, length - near + place) + part;
        }
        uint32_t number = place - near;
        if (whole > attention.block_count) {
            number =
                least(__ldcg(&attention.blocks[size_t(token) * attention.block_count + number]),
                      whole - 1);
        }
        return row_of(attention.far, token, (number + 1) * attention.block - 1) + part;
    }
};

DEVICE float *partial_of(const Batch &batch, uint32_t head, uint32_t split) {
    return batch.attention.partials +
           ((size_t(blockIdx.x) * batch.attention.heads + head) * batch.splits + split) *
               CUDA_COMPRESSED_PARTIAL;
}

DEVICE void store_attended(const cuda_compressed_attention &attention, uint32_t token,
                           uint32_t head, uint32_t element, float2 pair) {
    uint32_t columns = attention.heads * attention.turns.width;
    uint32_t column = head * attention.turns.width + element;
    if (attention.y.plain) {
        place<float2>(attention.y.plain + size_t(token) * columns + column, 0) = pair;
    }
    if (attention.y.operand.data) {
        uint2 own = operand_spot(attention.y.operand, token, column, columns);
        store_operand(attention.y.operand, own.x, own.y, pair.x, pair.y);
    }
}

KERNEL(attend_compressed, Batch, 32 * most_warps, 1) {
    const cuda_compressed_attention &attention = arguments.attention;
    uint32_t token = arguments.first_token + blockIdx.x;
    if (!attention.indices_ready) {
        await_predecessors();
    }
    Sight sight = {attention, token, arguments.splits};
    if (blockIdx.z * deal >= sight.count) {
        return;
    }
    /* The blocks were listed before the kernel that stores the heads had its turn. */
    SharedSoftmax softmax;
    attend_rows(softmax, sight, blockIdx.z * deal,
                attention.queries + size_t(token) * attention.heads * CUDA_COMPRESSED_WIDTH,
                attention.heads, attention.scale, turn);
    auto factor = [&](uint32_t head, float greatest, float sum) {
        if (!attention.splits) {
            return 1 / (sum + power_of_two(attention.sinks[head] * float(M_LOG2E) - greatest));
        }
        if (threadIdx.y % 2 == 0 && threadIdx.x % 4 == 0) {
            place<float2>(partial_of(arguments, head, blockIdx.z) + CUDA_COMPRESSED_WIDTH,
                          0) = {greatest, sum};
        }
        return 1.0F;
    };
    store_rows(softmax, attention.heads, sight.width, factor, [&](uint32_t element) {
        float2 back = turn_of(attention.turns, 1 - int32_t(sight.length), element);
        return [&, element, back](uint32_t head, float2 pair) {
            if (attention.splits) {
                place<float2>(partial_of(arguments, head, blockIdx.z) + element, 0) =
                    turned(pair, back);
            } else {
                store_attended(attention, token, head, element, turned(pair, back));
            }
        };
    });
}

/* A block takes a head, and a thread a pair. */
KERNEL(merge_compressed, Batch, CUDA_COMPRESSED_WIDTH / 2) {
    const cuda_compressed_attention &attention = arguments.attention;
    uint32_t token = arguments.first_token + blockIdx.x;
    uint32_t element = 2 * threadIdx.x;
    float sink = attention.sinks[blockIdx.y] * float(M_LOG2E);
    if (!attention.indices_ready) {
        await_predecessors();
    }
    uint32_t splits = least(arguments.splits, divide_up(Sight{attention, token, 0}.count, deal));
    await(turn);
    if (element >= attention.turns.width) {
        return;
    }
    float2 parts[CUDA_COMPRESSED_SPLITS];
    float2 totals[CUDA_COMPRESSED_SPLITS];
    float greatest = sink;
#pragma unroll
    for (uint32_t split = 0; split < CUDA_COMPRESSED_SPLITS; split++) {
        const float *partial = partial_of(arguments, blockIdx.y, least(split, splits - 1));
        parts[split] = at<float2>(partial + element, 0);
        totals[split] = at<float2>(partial + CUDA_COMPRESSED_WIDTH, 0);
        greatest = fmaxf(greatest, totals[split].x);
    }
    float sum = power_of_two(sink - greatest);
    float2 pair = {};
#pragma unroll
    for (uint32_t split = 0; split < CUDA_COMPRESSED_SPLITS; split++) {
        float weight = split < splits ? power_of_two(totals[split].x - greatest) : 0;
        sum = fmaf(totals[split].y, weight, sum);
        pair = {fmaf(parts[split].x, weight, pair.x), fmaf(parts[split].y, weight, pair.y)};
    }
    store_attended(attention, token, blockIdx.y, element, {pair.x / sum, pair.y / sum});
}

void cuda_attend_compressed(cuda_queue *queue, const cuda_compressed_attention *attention) {
    launch(queue, "store compressed", store_compressed,
           {dim3(attention->tokens, 1 + divide_up(attention->heads + 1, store_warps)),
            compress_threads},
           *attention);
    uint32_t deals = attention->window / deal + attention->block_count / deal + 2;
    uint32_t splits = attention->splits ? least(deals, CUDA_COMPRESSED_SPLITS) : 1;
    uint32_t most = attention->splits ? CUDA_ATTENTION_TOKENS : attention->tokens;
    uint32_t all_warps = 2 * divide_up(attention->heads, 16);
    /* A head's bits do not depend on how many share its block. */
    uint32_t warps = least(all_warps, most_warps);
    while (warps % 4 == 0 &&
           attention->tokens * splits * divide_up(all_warps, warps) < queue->multiprocessors / 2) {
        warps /= 2;
    }
    for (uint32_t first = 0; first < attention->tokens; first += most) {
        Batch batch = {*attention, first, splits};
        uint32_t tokens = least(most, attention->tokens - first);
        launch(queue, "attend compressed", attend_compressed,
               {dim3(tokens, divide_up(all_warps, warps), splits), dim3(32, warps),
                shared_rows_bytes(warps)},
               batch);
        if (attention->splits) {
            launch(queue, "merge compressed", merge_compressed,
                   {dim3(tokens, attention->heads), 32 * divide_up(attention->turns.width, 64)},
                   batch);
        }
    }
}
