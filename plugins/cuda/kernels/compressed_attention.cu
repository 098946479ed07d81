/* Attention to a window and to compressed blocks. In generation the rows are dealt out to splits by
 * their place alone, and merged in order. */
#include "compression.cuh"

#include "shared_rows.cuh"

constexpr uint32_t deal = 8 * most_warps;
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
    uint32_t width = attention.turns.width;
    uint32_t length = attention.turns.positions[token] + 1;
    uint32_t near = least(attention.window, length);
    uint32_t whole = attention.block ? length / attention.block : 0;
    uint32_t count = near + least(whole, attention.block_count);

    static constexpr uint32_t part_bytes = 2 * part_width;

    DEVICE const uint8_t *row(uint32_t place) const {
        if (place < near) {
            return row_of(attention.near, token, length - near + place);
        }
        uint32_t number = place - near;
        if (whole > attention.block_count) {
            number =
                least(__ldcg(&attention.blocks[size_t(token) * attention.block_count + number]),
                      whole - 1);
        }
        return row_of(attention.far, token, (number + 1) * attention.block - 1);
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

/* In a prompt, a block takes a token and up to 64 of its heads. */
KERNEL(attend_compressed, cuda_compressed_attention, 32 * most_warps, 1) {
    const cuda_compressed_attention &attention = arguments;
    uint32_t token = blockIdx.x;
    await(turn);
    Sight sight = {attention, token};
    SharedSoftmax softmax;
    attend_rows(softmax, sight,
                attention.queries + size_t(token) * attention.heads * CUDA_COMPRESSED_WIDTH,
                attention.heads, attention.scale);
    auto factor = [&](uint32_t head, float greatest, float sum) {
        return 1 / (sum + power_of_two(attention.sinks[head] * float(M_LOG2E) - greatest));
    };
    store_rows(softmax, attention.heads, sight.width, factor, [&](uint32_t element) {
        float2 back = turn_of(attention.turns, 1 - int32_t(sight.length), element);
        return [&, element, back](uint32_t head, float2 pair) {
            store_attended(attention, token, head, element, turned(pair, back));
        };
    });
}

/* A deal's rows and 16 queries are each staged in eight strips of 64 elements. */
constexpr uint32_t strip = CUDA_COMPRESSED_WIDTH / most_warps;

template <int Rows> using Strips = uint8_t[most_warps][Rows * strip * 2];

struct DealStage {
    Strips<deal> rows;
    Strips<16> queries;
    float4 scores[most_warps][32];
};

DEVICE const uint8_t *address_of_lane(const uint8_t *own, uint32_t lane) {
    uint64_t address = reinterpret_cast<uint64_t>(own);
    return global_address(uint64_t(__shfl_sync(all_lanes, uint32_t(address >> 32), lane)) << 32 |
                          __shfl_sync(all_lanes, uint32_t(address), lane));
}

/* A warp copies a row, or zeros beyond `width`. */
template <int Rows>
DEVICE void stage_strips(Strips<Rows> &strips, uint32_t row, const void *from, uint32_t width) {
#pragma unroll
    for (uint32_t piece = threadIdx.x; piece < CUDA_COMPRESSED_WIDTH / 8; piece += 32) {
        copy_start(strips[piece / 8] + staged_offset<strip>(row, piece % 8),
                   &at<uint4>(from, 8 * piece < width ? piece : 0), 8 * piece < width);
    }
}

/* A warp scores its own eight rows. */
DEVICE float4 score_rows(const DealStage &stage, float scale) {
    uint32_t lane = threadIdx.x;
    float sums[2][4] = {};
#pragma unroll 4
    for (uint32_t index = 0; index < 2 * most_warps; index++) {
        uint32_t piece = index % 2 * 4;
        uint4 b = load_matrices(stage.rows[index / 2] +
                                staged_offset<strip>(8 * threadIdx.y + lane % 8, piece + lane / 8));
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            uint4 a = load_matrices(stage.queries[index / 2] +
                                    staged_offset<strip>(lane % 16, piece + 2 * half + lane / 16));
            multiply(sums[half], a, half ? b.z : b.x, half ? b.w : b.y);
        }
    }
    scale *= float(M_LOG2E);
    return {(sums[0][0] + sums[1][0]) * scale, (sums[0][1] + sums[1][1]) * scale,
            (sums[0][2] + sums[1][2]) * scale, (sums[0][3] + sums[1][3]) * scale};
}

/* In generation, a block takes 16 heads and a split. Its warps divide a deal's rows to score them,
 * and then the width to add them up. */
KERNEL(attend_deals, Batch, 32 * most_warps) {
    const cuda_compressed_attention &attention = arguments.attention;
    DealStage &stage = place<DealStage>(shared_memory(), 0);
    uint32_t lane = threadIdx.x;
    uint32_t warp = threadIdx.y;
    uint32_t token = arguments.first_token + blockIdx.x;
    if (!attention.indices_ready) {
        await_predecessors();
    }
    Sight sight = {attention, token};
    uint32_t start = blockIdx.z * deal;
    if (start >= sight.count) {
        return;
    }
    auto find = [&](uint32_t first) {
        return sight.row(least(first + 8 * warp + lane % 8, sight.count - 1));
    };
    /* The blocks were listed before the kernel that stores the heads had its turn. */
    const uint8_t *own = find(start);
#pragma unroll
    for (uint32_t row = 0; row < 8; row++) {
        prefetch_range(address_of_lane(own, row), 2 * sight.width, lane);
    }
    await(turn);
#pragma unroll
    for (uint32_t row = 2 * warp; row < 2 * warp + 2; row++) {
        size_t head =
            size_t(token) * attention.heads + least(16 * blockIdx.y + row, attention.heads - 1);
        stage_strips<16>(stage.queries, row, attention.queries + head * CUDA_COMPRESSED_WIDTH,
                         CUDA_COMPRESSED_WIDTH);
    }
    Softmax<strip, deal> softmax;
#pragma unroll 1
    for (; start < sight.count; start += arguments.splits * deal) {
#pragma unroll
        for (uint32_t row = 0; row < 8; row++) {
            stage_strips<deal>(stage.rows, 8 * warp + row, address_of_lane(own, row),
                               start + 8 * warp + row < sight.count ? sight.width : 0);
        }
        copy_commit();
        own = find(start + arguments.splits * deal);
        copy_wait<0>();
        __syncthreads();
        stage.scores[warp][lane] = score_rows(stage, attention.scale);
        __syncthreads();
#pragma unroll
        for (uint32_t index = 0; index < deal / 2; index++) {
            softmax.scores[index / 4][index % 4] = 0;
        }
        softmax.add_scores(stage.scores, lane);
        int32_t last = int32_t(sight.count - 1 - start);
        softmax.mask(last, last, INT32_MAX, lane);
        softmax.exponentiate();
        softmax.add_values(stage.rows[warp], lane);
        __syncthreads();
    }
#pragma unroll
    for (uint32_t index = 0; index < 2; index++) {
        uint32_t head = 16 * blockIdx.y + 8 * index + lane / 4;
        float sum = lanes_sum<4>(softmax.sums[index]);
        float *partial = partial_of(arguments, head, blockIdx.z);
#pragma unroll
        for (uint32_t step = 0; step < strip / 8 && head < attention.heads; step++) {
            place<float2>(partial + warp * strip, 4 * step + lane % 4) = {
                softmax.outputs[step][2 * index], softmax.outputs[step][2 * index + 1]};
        }
        if (head < attention.heads && warp == 0 && lane % 4 == 0) {
            place<float2>(partial + CUDA_COMPRESSED_WIDTH, 0) = {softmax.greatest[index], sum};
        }
    }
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
    Sight sight = {attention, token};
    uint32_t splits = least(arguments.splits, divide_up(sight.count, deal));
    float2 back = turn_of(attention.turns, 1 - int32_t(sight.length), element);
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
    store_attended(attention, token, blockIdx.y, element,
                   turned({pair.x / sum, pair.y / sum}, back));
}

void cuda_attend_compressed(cuda_queue *queue, const cuda_compressed_attention *attention) {
    launch(queue, "store compressed", store_compressed,
           {dim3(attention->tokens, 1 + divide_up(attention->heads + 1, store_warps)),
            compress_threads},
           *attention);
    if (!attention->splits) {
        launch(queue, "attend compressed", attend_compressed,
               shape_of_tokens(attention->tokens, attention->heads), *attention);
        return;
    }
    uint32_t splits =
        least(attention->window / deal + attention->block_count / deal + 2, CUDA_COMPRESSED_SPLITS);
    for (uint32_t first = 0; first < attention->tokens; first += CUDA_ATTENTION_TOKENS) {
        Batch batch = {*attention, first, splits};
        uint32_t tokens = least(CUDA_ATTENTION_TOKENS, attention->tokens - first);
        launch(queue, "attend deals", attend_deals,
               {dim3(tokens, divide_up(attention->heads, 16), splits), dim3(32, most_warps),
                sizeof(DealStage)},
               batch);
        launch(queue, "merge compressed", merge_compressed,
               {dim3(tokens, attention->heads), 32 * divide_up(attention->turns.width, 64)}, batch);
    }
}
