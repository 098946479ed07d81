/* The delta rule for a prompt, with a decay for each channel. It follows delta_chunks.cu, but the
 * decays go into the queries and keys, element by element, before any product is taken.
 *
 * F16 does not hold exp(-g[j]), so d(i, j) is only ever split into two factors below 1: the decay
 * from j up to a border between the two, and that from there to i. Halving a chunk again and again
 * gives four sets of borders, and every two tokens are parted first by one of them. What goes
 * straight into y enters as two F16, which keeps y within 0.2% of the rule in F32. */
#include "chunks.cuh"

struct Channels : Recurrence {
    cuda_delta_rule node;

    struct Keys {
        Heads heads[2]; /* queries decayed from the chunk's start, and keys to its end */
        Rows starts;    /* the keys, decayed from its start */
        float decays[width];
    };

    struct alignas(16) Solution {
        uint4 updates[32]; /* without its diagonal, which is the rates */
        uint4 answers[32];
        float rates[chunk];
        float factors[chunk]; /* that normalize the keys */
        uint32_t stored;
    };

    /* Of a value head, in the first row of x. Its keys follow all the queries. */
    DEVICE const float *queries_of(uint32_t head) const {
        return node.x + head / node.value_run % node.key_heads * width;
    }

    DEVICE void answer(const State &state, const Stage<Channels> &stage, Fragment &updates,
                       Fragment &answers) const {
        Fragment errors = {};
        state.recall(stage.keys.starts, errors);
        state.recall_finely(stage.keys.heads, answers);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float &error = errors[index / 4][index % 4];
            error = stage.value(index) - error;
            updates[index / 4][index % 4] = error * stage.solution.rates[stage.token_of(index)];
        }
        apply(updates, errors, stage.solution.updates[threadIdx.x]);
        apply(answers, updates, stage.solution.answers[threadIdx.x]);
    }

    template <class Take>
    static DEVICE void grow(const State &state, const uint8_t *const (&keys)[2],
                            const float *decays, const Fragment &updates, Take take) {
        state.grow(
            keys, updates,
            [&](uint32_t group) { return at<float2>(decays, 4 * group + threadIdx.x % 4); }, take);
    }

    template <class Take>
    DEVICE void advance(const State &state, const Stage<Channels> &stage, const Fragment &updates,
                        Take take) const {
        grow(state, {stage.keys.heads[0].keys, stage.keys.heads[1].keys}, stage.keys.decays,
             updates, take);
    }

    /* Few states are stored, so the block decays the keys anew for each. A thread takes a channel.
     */
    template <class Take>
    DEVICE void after(const State &state, const Stage<Channels> &stage, const Fragment &updates,
                      uint32_t first, uint32_t last, Take take) const {
        __shared__ uint4 room[2 * sizeof(Rows) / 16];
        __shared__ float2 decays[width / 2];
        auto &ends = place<Rows[2]>(room, 0);
        uint32_t own = 32 * threadIdx.y + threadIdx.x;
        uint32_t channel = blockIdx.y * width + own;
        const float *keys = queries_of(blockIdx.y) + node.key_heads * width + own;
        float kept = 1;
#pragma unroll 4
        for (uint32_t row = chunk; row-- > 0;) {
            size_t token = first + least(row, last);
            float key = keys[token * x_columns] * stage.solution.factors[row] * kept;
            float alpha = node.alpha[token * value_heads * width + channel];
            float decay =
                channel_decay(node, node.decay[blockIdx.y], alpha + node.alpha_bias[channel]);
            key = row <= last ? key : 0;
            uint32_t offset = staged_offset<width>(row, own / 8);
            place<uint16_t>(ends[0] + offset, own % 8) = uint16_t(pair_of(key, 0));
            place<uint16_t>(ends[1] + offset, own % 8) = uint16_t(rest_of(pair_of(key, 0), key, 0));
            kept *= row <= last ? decay : 1;
        }
        place<float>(decays, own) = kept;
        __syncthreads();
        grow(state, {ends[0], ends[1]}, &decays[0].x, updates, take);
        __syncthreads();
    }
};
static_assert(sizeof(Channels::Keys) == CUDA_CHANNEL_KEY_BYTES &&
              sizeof(Channels::Solution) == CUDA_CHANNEL_VALUE_BYTES && width == 32 * warps);

/* Lane 4g + t has token g of half a chunk, and of its warp's 32 channels the eight from 8t. */
using Eight = float[8];

DEVICE void load_eight(Eight &to, const float *from) {
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        float4 four = at<float4>(from + 32 * threadIdx.y + threadIdx.x % 4 * 8, half);
        to[4 * half] = four.x;
        to[4 * half + 1] = four.y;
        to[4 * half + 2] = four.z;
        to[4 * half + 3] = four.w;
    }
}

/* Eight products, in two parts. */
struct Decayed {
    uint4 parts[2];

    DEVICE Decayed(const Eight &x, const Eight &by) {
        const float near[] = {x[0] * by[0], x[1] * by[1], x[2] * by[2], x[3] * by[3]};
        const float far[] = {x[4] * by[4], x[5] * by[5], x[6] * by[6], x[7] * by[7]};
        parts[0] = as_first_operand(near, far);
        parts[1] = rest_of(parts[0], near, far);
    }
};

/* The decays within a run of tokens, which starts as the lane's own and doubles. */
struct Run {
    Eight since; /* from its start through the lane's token */
    Eight until; /* from there to its end */
    Eight total;

    DEVICE void join(uint32_t index, bool later, float other) {
        since[index] *= later ? other : 1;
        until[index] *= later ? 1 : other;
        total[index] *= other;
    }
};

struct Half {
    Eight q;
    Eight k;
    Run run;
};

/* Stores the products of eight tokens' keys, and of their queries, with eight tokens' keys, where
 * wanted(row, column) says so. */
template <class Wanted>
DEVICE void store_overlaps(Square (&overlaps)[2], uint2 corner, const Decayed &keys,
                           const Decayed &queries, const Decayed &earlier, Wanted wanted) {
    float sums[4] = {};
#pragma unroll
    for (uint32_t term = 0; term < 3; term++) {
        uint4 k = keys.parts[term % 2];
        uint4 q = queries.parts[term % 2];
        uint4 b = earlier.parts[term / 2];
        multiply(sums, {k.x, q.x, k.y, q.y}, b.x, b.y);
        multiply(sums, {k.z, q.z, k.w, q.w}, b.z, b.w);
    }
#pragma unroll
    for (uint32_t index = 0; index < 4; index++) {
        uint32_t row = threadIdx.x / 4;
        uint32_t column = threadIdx.x % 4 * 2 + index % 2;
        if (wanted(row, column)) {
            overlaps[index / 2][corner.x + row][corner.y + column] = sums[index];
        }
    }
}

/* Leaves the run as long as the half. */
DEVICE void overlap_within(Square (&overlaps)[2], Half &half, uint32_t first) {
    const Eight ones = {1, 1, 1, 1, 1, 1, 1, 1};
    Decayed keys(half.k, ones);
    store_overlaps(overlaps, {first, first}, keys, Decayed(half.q, ones), keys,
                   [](uint32_t row, uint32_t column) { return row == column; });
#pragma unroll
    for (uint32_t size = 1; size < chunk / 2; size *= 2) {
        bool later = threadIdx.x / 4 & size;
        Eight by;
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            by[index] = later ? half.run.since[index] : half.run.until[index];
            half.run.join(index, later,
                          __shfl_xor_sync(all_lanes, half.run.total[index], 4 * size));
        }
        keys = Decayed(half.k, by);
        store_overlaps(overlaps, {first, first}, keys, Decayed(half.q, by), keys,
                       [&](uint32_t row, uint32_t column) { return (row ^ column) / size == 1; });
    }
}

/* A whole block. Tokens beyond the last have no query, no key and no decay. */
DEVICE void load_halves(Half (&halves)[2], const Channels &rule, const Taken &taken,
                        Channels::Solution &solution) {
    __shared__ float2 squares[chunk][warps];
    const cuda_delta_rule &node = rule.node;
    uint32_t head = blockIdx.y;
    Eight bias;
    load_eight(bias, node.alpha_bias + head * width);
    float decay = node.decay[head];
#pragma unroll
    for (uint32_t part = 0; part < 2; part++) {
        size_t token = taken.token(8 * part + threadIdx.x / 4);
        const float *queries = rule.queries_of(head) + token * rule.x_columns;
        load_eight(halves[part].q, queries);
        load_eight(halves[part].k, queries + node.key_heads * width);
        load_eight(halves[part].run.total, node.alpha + (token * rule.value_heads + head) * width);
    }
#pragma unroll
    for (uint32_t part = 0; part < 2; part++) {
        float2 sum = {};
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            sum = {fmaf(halves[part].q[index], halves[part].q[index], sum.x),
                   fmaf(halves[part].k[index], halves[part].k[index], sum.y)};
        }
        sum = {lanes_sum<4>(sum.x), lanes_sum<4>(sum.y)};
        if (threadIdx.x % 4 == 0) {
            squares[8 * part + threadIdx.x / 4][threadIdx.y] = sum;
        }
    }
    __syncthreads();
#pragma unroll
    for (uint32_t part = 0; part < 2; part++) {
        Half &half = halves[part];
        int32_t token = 8 * part + threadIdx.x / 4;
        bool live = token < taken.count;
        float2 sum = squares[token][threadIdx.x % warps];
        float2 factors = {rsqrtf(lanes_sum<warps>(sum.x) + node.epsilon) * rsqrtf(float(width)),
                          rsqrtf(lanes_sum<warps>(sum.y) + node.epsilon)};
        if (threadIdx.y == 0 && threadIdx.x % 4 == 0) {
            solution.factors[token] = factors.y;
        }
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float own = channel_decay(node, decay, half.run.total[index] + bias[index]);
            half.q[index] *= live ? factors.x : 0;
            half.k[index] *= live ? factors.y : 0;
            half.run.since[index] = half.run.total[index] = live ? own : 1;
            half.run.until[index] = 1;
        }
    }
}

/* A block takes a chunk of one value head, and each warp 32 of its channels. */
KERNEL(solve_channels, Channels, 32 * warps, 4) {
    __shared__ Square overlaps[warps][2];
    const Channels &rule = arguments;
    uint32_t lane = threadIdx.x;
    uint32_t warp = threadIdx.y;
    size_t solved = size_t(blockIdx.x) * rule.value_heads + blockIdx.y;
    auto &solution = place<Channels::Solution>(rule.chunk_values, solved);
    auto &kept = place<Channels::Keys>(rule.chunk_keys, solved);
    await(turn);
    Taken taken(rule.sequences);
    if (taken.count <= 0) {
        return;
    }
    uint32_t own = lane % chunk;
    float beta = rule.node.beta[taken.token(own) * rule.value_heads + blockIdx.y];
    Half halves[2];
    load_halves(halves, rule, taken, solution);
    auto &[near, far] = halves;
    overlap_within(overlaps[warp], near, 0);
    overlap_within(overlaps[warp], far, 8);
    store_overlaps(overlaps[warp], {8, 0}, Decayed(far.k, far.run.since),
                   Decayed(far.q, far.run.since), Decayed(near.k, near.run.until),
                   [](uint32_t, uint32_t) { return true; });
#pragma unroll
    for (uint32_t index = 0; index < 8; index++) {
        far.run.since[index] *= near.run.total[index];
        near.run.join(index, false, far.run.total[index]);
        if (lane < 4) {
            kept.decays[32 * warp + 8 * lane + index] = near.run.total[index];
        }
    }
#pragma unroll
    for (uint32_t part = 0; part < 2; part++) {
        const Half &half = halves[part];
        uint32_t offset = staged_offset<width>(8 * part + lane / 4, 4 * warp + lane % 4);
        Decayed queries(half.q, half.run.since);
        Decayed ends(half.k, half.run.until);
#pragma unroll
        for (uint32_t index = 0; index < 2; index++) {
            place<uint4>(kept.heads[index].queries + offset, 0) = queries.parts[index];
            place<uint4>(kept.heads[index].keys + offset, 0) = ends.parts[index];
        }
        place<uint4>(kept.starts + offset, 0) = Decayed(half.k, half.run.since).parts[0];
    }
    __syncthreads();
    if (warp > 0) {
        return;
    }
    /* Lane j and lane 16 + j add up column j of the keys' and of the queries' matrix. */
    uint32_t stored = taken.stored(rule.sequences);
    float rate = int32_t(own) < taken.count ? sigmoid(beta) : 0;
#pragma unroll
    for (uint32_t row = 0; row < chunk; row++) {
        float row_rate = __shfl_sync(all_lanes, rate, row);
        float sum = 0;
#pragma unroll
        for (uint32_t other = 0; other < warps; other++) {
            sum += own <= row ? overlaps[other][lane / chunk][row][own] : 0;
        }
        overlaps[0][lane / chunk][row][own] = sum * (lane < chunk ? row_rate : 1);
    }
    invert(overlaps[0][0], rate);
    if (lane < chunk) {
        overlaps[0][0][own][own] = 0;
        solution.rates[own] = rate;
    }
    __syncwarp();
    solution.updates[lane] = as_second_operands(overlaps[0][0], lane);
    solution.answers[lane] = as_second_operands(overlaps[0][1], lane);
    if (lane == 0) {
        solution.stored = stored;
    }
}

void cuda_run_channel_chunks(cuda_queue *queue, const cuda_delta_rule *rule) {
    Channels channels = {recurrence_of(*rule), *rule};
    channels.key_heads = rule->value_heads;
    channels.value_run = 1;
    run_chunks(queue, "delta solve", "delta carry", solve_channels, channels);
}
