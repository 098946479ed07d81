/* The gated delta rule for a prompt, on the tensor cores, 16 tokens at a time. With M the state
 * before a chunk, g the running sum of the logs of its decays, and d(i, j) = exp(g[i] - g[j]):
 *   u[i] = beta[i] * (v[i] - exp(g[i]) k[i] M - sum over j < i of d(i, j) (k[i] . k[j]) u[j])
 *   y[i] = exp(g[i]) q[i] M + sum over j <= i of d(i, j) (q[i] . k[j]) u[j]
 *   the state after token i = exp(g[i]) M + sum over j <= i of d(i, j) outer(k[j], u[j])
 * One kernel solves the first line's triangular system for all chunks at once, as that needs no
 * state. Another takes the chunks in turn. The state stays F32, and is rounded only as an operand.
 */
#include "attention.cuh"
#include "delta_rule.cuh"
#include "pieces.cuh"

constexpr uint32_t chunk = CUDA_DELTA_CHUNK;
constexpr uint32_t width = CUDA_MAX_KEY_WIDTH;
constexpr uint32_t warps = 4;

using Chunks = Tiles<chunk>;

/* A chunk's normalized queries and keys of one key head, as staged rows. */
struct Heads {
    uint8_t queries[chunk * width * 2];
    uint8_t keys[chunk * width * 2];
};

/* A chunk of one value head. The matrices are each lane's second operands. */
struct alignas(16) Solution {
    uint4 updates[32]; /* u, from v - exp(g) k M */
    uint4 answers[32]; /* y's sum, from u */
    float logs[chunk]; /* g, in powers of two */
    uint32_t stored;   /* a bit for each token that has a target */
};
static_assert(sizeof(Heads) == CUDA_DELTA_KEY_BYTES && sizeof(Solution) == CUDA_DELTA_VALUE_BYTES);

using Square = float[chunk][chunk + 1];

DEVICE uint32_t x_columns(const cuda_delta_rule &rule) {
    return 2 * rule.key_heads * width + rule.value_heads * rule.value_width;
}

/* Lane 4g + t gets columns 2t and 2t + 1 of rows g and g + 8, and likewise 8 columns on. */
DEVICE uint4 as_second_operands(const Square &matrix, uint32_t lane) {
    const float *near = matrix[lane / 4] + lane % 4 * 2;
    const float *far = matrix[lane / 4 + 8] + lane % 4 * 2;
    return {pair_of(near[0], near[1]), pair_of(near[8], near[9]), pair_of(far[0], far[1]),
            pair_of(far[8], far[9])};
}

/* Adds the products of 32 elements, from `32 * run` on, with those of each of 16 staged rows. */
DEVICE void multiply_rows(float (&sums)[2][4], const uint4 (&a)[2], const uint8_t *rows,
                          uint32_t run, uint32_t lane) {
#pragma unroll
    for (uint32_t group = 0; group < 2; group++) {
        uint4 b = load_matrices(rows + group * 16 * width +
                                staged_offset<width>(lane % 8, 4 * run + lane / 8));
        multiply(sums[group], a[0], b.x, b.y);
        multiply(sums[group], a[1], b.z, b.w);
    }
}

DEVICE void normalize_heads(Heads &heads, const cuda_delta_rule &rule, uint32_t first,
                            uint32_t count) {
    constexpr uint32_t together = 2 * chunk / warps;
    uint32_t lane = threadIdx.x;
    float4 own[together];
#pragma unroll
    for (uint32_t index = 0; index < together; index++) {
        uint32_t token = index / 2 * warps + threadIdx.y;
        const float *x = rule.x + size_t(first + token) * x_columns(rule) +
                         (index % 2 * rule.key_heads + blockIdx.y) * width;
        own[index] = token < count ? at<float4>(x, lane) : float4{};
    }
#pragma unroll
    for (uint32_t index = 0; index < together; index++) {
        uint32_t token = index / 2 * warps + threadIdx.y;
        const float x[] = {own[index].x, own[index].y, own[index].z, own[index].w};
        float4 unit = normalized(x, rule.epsilon, index % 2 ? 1 : rsqrtf(float(width)));
        uint8_t *rows = index % 2 ? heads.keys : heads.queries;
        place<uint2>(rows + staged_offset<width>(token, lane / 2), lane % 2) =
            token < count ? uint2{pair_of(unit.x, unit.y), pair_of(unit.z, unit.w)} : uint2{};
    }
}

DEVICE void find_overlaps(Square &overlaps, const uint8_t *rows, const uint8_t *keys,
                          uint32_t lane) {
    float sums[2][4] = {};
#pragma unroll
    for (uint32_t run = 0; run < width / 32; run++) {
        const uint4 a[] = {
            load_matrices(rows + staged_offset<width>(lane % 16, 4 * run + lane / 16)),
            load_matrices(rows + staged_offset<width>(lane % 16, 4 * run + 2 + lane / 16))};
        multiply_rows(sums, a, keys, run, lane);
    }
#pragma unroll
    for (uint32_t index = 0; index < 8; index++) {
        overlaps[lane / 4 + index % 4 / 2 * 8][index / 4 * 8 + lane % 4 * 2 + index % 2] =
            sums[index / 4][index % 4];
    }
}

/* Lane j and lane 16 + j take column j of the keys' and of the queries' matrix. */
DEVICE void solve(Solution &solution, const cuda_delta_rule &rule, uint32_t head, uint32_t first,
                  uint32_t count, const Square (&overlaps)[2], Square (&work)[2]) {
    uint32_t lane = threadIdx.x;
    uint32_t own = lane % chunk;
    uint32_t token = first + least(own, count - 1);
    size_t gate = size_t(token) * rule.value_heads + head;
    float step = rule.decay[head] * softplus(rule.alpha[gate] + rule.alpha_bias[head]);
    float rate = own < count ? sigmoid(rule.beta[gate]) : 0;
    /* A state is forgotten long before this, and the sums' differences stay precise. */
    float log = own >= count ? 0 : step < -60 ? -60 : step;
    log *= float(M_LOG2E);
#pragma unroll
    for (uint32_t distance = 1; distance < chunk; distance *= 2) {
        float earlier = __shfl_sync(all_lanes, log, (lane - distance) % 32);
        log += own >= distance ? earlier : 0;
    }
#pragma unroll
    for (uint32_t row = 0; row < chunk; row++) {
        float decay = power_of_two(__shfl_sync(all_lanes, log, row) - log);
        float row_rate = __shfl_sync(all_lanes, rate, row);
        float value = decay * overlaps[lane / chunk][row][own] * (lane < chunk ? row_rate : 1);
        work[lane / chunk][row][own] = own <= row ? value : 0;
    }
    __syncwarp();
    float column[chunk];
#pragma unroll
    for (uint32_t row = 0; row < chunk; row++) {
        column[row] = row == own ? rate : 0;
#pragma unroll
        for (uint32_t earlier = 0; earlier < row; earlier++) {
            column[row] = fmaf(-work[0][row][earlier], column[earlier], column[row]);
        }
    }
    uint32_t stored = __ballot_sync(all_lanes, lane < count && rule.sequences.targets[token] >= 0);
    __syncwarp();
    if (lane < chunk) {
#pragma unroll
        for (uint32_t row = 0; row < chunk; row++) {
            work[0][row][own] = column[row];
        }
        solution.logs[own] = log;
    }
    __syncwarp();
    solution.updates[lane] = as_second_operands(work[0], lane);
    solution.answers[lane] = as_second_operands(work[1], lane);
    if (lane == 0) {
        solution.stored = stored;
    }
    __syncwarp();
}

/* A block takes a chunk of one key head, and its warps share out the value heads of that. */
KERNEL(solve_chunks, cuda_delta_rule, 32 * warps) {
    __shared__ uint4 room[sizeof(Heads) / 16];
    __shared__ Square overlaps[2];
    __shared__ Square work[warps][2];
    const cuda_delta_rule &rule = arguments;
    Heads &heads = place<Heads>(room, 0);
    uint32_t warp = threadIdx.y;
    await(turn);
    uint32_t sequence = Chunks::span_of(rule.sequences, blockIdx.x);
    Span span(rule.sequences, sequence);
    int32_t start = (blockIdx.x - Chunks::first_of(rule.sequences, sequence)) * chunk;
    if (start >= span.count) {
        return;
    }
    uint32_t first = span.first + start;
    uint32_t count = least(chunk, span.count - start);
    normalize_heads(heads, rule, first, count);
    __syncthreads();
    if (warp < 2) {
        find_overlaps(overlaps[warp], warp ? heads.queries : heads.keys, heads.keys, threadIdx.x);
    }
    Heads &kept = place<Heads>(rule.chunk_keys, blockIdx.x * rule.key_heads + blockIdx.y);
    for (uint32_t piece = 32 * warp + threadIdx.x; piece < sizeof(Heads) / 16;
         piece += 32 * warps) {
        place<uint4>(&kept, piece) = room[piece];
    }
    __syncthreads();
    for (uint32_t index = warp;; index += warps) {
        uint32_t head = (index / rule.value_run * rule.key_heads + blockIdx.y) * rule.value_run +
                        index % rule.value_run;
        if (head >= rule.value_heads) {
            return;
        }
        solve(place<Solution>(rule.chunk_values, blockIdx.x * rule.value_heads + head), rule, head,
              first, count, overlaps, work[warp]);
    }
}

constexpr uint32_t block_columns = 16 * warps;
constexpr uint32_t lead = 3; /* chunks that are on their way */
static_assert(block_columns == CUDA_DELTA_COLUMNS);

struct Stage {
    Heads heads;
    Solution solution;
    float values[chunk][block_columns + 4];
};

template <class Part> DEVICE void stage_part(Part &to, const void *parts, size_t index) {
#pragma unroll
    for (uint32_t round = 0; round < divide_up(sizeof(Part) / 16, 32 * warps); round++) {
        uint32_t piece = round * 32 * warps + 32 * threadIdx.y + threadIdx.x;
        if (piece < sizeof(Part) / 16) {
            copy_start(&place<uint4>(&to, piece), &at<uint4>(&at<Part>(parts, index), piece), true);
        }
    }
}

DEVICE void stage_chunk(const cuda_delta_rule &rule, const Span &span, uint32_t key_head,
                        uint32_t index) {
    uint32_t tokens = span.count;
    uint32_t solved = Chunks::first_of(span.first, blockIdx.z) + index;
    Stage &stage = place<Stage>(shared_memory(), index % (lead + 1));
    if (index * chunk < tokens) {
        stage_part(stage.heads, rule.chunk_keys, solved * rule.key_heads + key_head);
        stage_part(stage.solution, rule.chunk_values, solved * rule.value_heads + blockIdx.y);
        uint32_t column = threadIdx.x % 16 * 4;
        const float *values = rule.x + 2 * rule.key_heads * width + blockIdx.y * rule.value_width +
                              blockIdx.x * block_columns + column;
#pragma unroll
        for (uint32_t round = 0; round < 2; round++) {
            uint32_t row = 8 * round + 2 * threadIdx.y + threadIdx.x / 16;
            uint32_t token = index * chunk + row;
            copy_start(&stage.values[row][column],
                       values + size_t(span.first + least(token, tokens - 1)) * x_columns(rule),
                       token < tokens);
        }
    }
    copy_commit();
}

/* Everything is transposed: lane 4g + t holds columns g and g + 8 of the warp's 16, and of each 8
 * tokens, or rows of the state, the two from 2t. */
struct State {
    float rows[width / 8][4] = {};

    static DEVICE uint32_t token_of(uint32_t group, uint32_t index) {
        return 8 * group + threadIdx.x % 4 * 2 + index % 2;
    }

    /* Where the lane's first element is in a slot. */
    static DEVICE float *in_slot(const cuda_delta_rule &rule, size_t slot) {
        uint32_t column = blockIdx.x * block_columns + 16 * threadIdx.y + threadIdx.x / 4;
        return rule.sequences.state + threadIdx.x % 4 * 2 +
               ((slot * rule.value_heads + blockIdx.y) * rule.value_width + column) * width;
    }

    DEVICE void load(const float *slot) {
#pragma unroll
        for (uint32_t group = 0; group < width / 8; group++) {
            float2 near = at<float2>(slot, 4 * group);
            float2 far = at<float2>(slot + 8 * width, 4 * group);
            rows[group][0] = near.x;
            rows[group][1] = near.y;
            rows[group][2] = far.x;
            rows[group][3] = far.y;
        }
    }

    /* Gives a chunk's u and y. */
    DEVICE void answer(const Stage &stage, float (&updates)[2][4], float (&answers)[2][4]) const {
        uint32_t lane = threadIdx.x;
        float errors[2][4] = {};
#pragma unroll
        for (uint32_t run = 0; run < width / 32; run++) {
            const uint4 a[] = {as_first_operand(rows[4 * run], rows[4 * run + 1]),
                               as_first_operand(rows[4 * run + 2], rows[4 * run + 3])};
            multiply_rows(errors, a, stage.heads.keys, run, lane);
            multiply_rows(answers, a, stage.heads.queries, run, lane);
        }
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            uint32_t token = token_of(index / 4, index);
            float decay = power_of_two(stage.solution.logs[token]);
            float value = stage.values[token][16 * threadIdx.y + lane / 4 + index % 4 / 2 * 8];
            errors[index / 4][index % 4] = fmaf(-decay, errors[index / 4][index % 4], value);
            answers[index / 4][index % 4] *= decay;
        }
        auto apply = [](float(&sums)[2][4], const float(&from)[2][4], uint4 matrix) {
            uint4 a = as_first_operand(from[0], from[1]);
            multiply(sums[0], a, matrix.x, matrix.y);
            multiply(sums[1], a, matrix.z, matrix.w);
        };
        apply(updates, errors, stage.solution.updates[lane]);
        apply(answers, updates, stage.solution.answers[lane]);
    }

    /* Calls take(group, elements) with the state after one of the chunk's tokens. */
    template <class Take>
    DEVICE void after(const Stage &stage, const float (&updates)[2][4], uint32_t last, Take take) {
        float log = stage.solution.logs[last];
        float decay = power_of_two(log);
        float kept[2][4];
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            uint32_t token = token_of(index / 4, index);
            float own =
                updates[index / 4][index % 4] * power_of_two(log - stage.solution.logs[token]);
            kept[index / 4][index % 4] = token <= last ? own : 0;
        }
        uint4 a = as_first_operand(kept[0], kept[1]);
#pragma unroll
        for (uint32_t pair = 0; pair < width / 16; pair++) {
            uint4 b = load_matrices_transposed(
                stage.heads.keys +
                staged_offset<width>(threadIdx.x % 16, 2 * pair + threadIdx.x / 16));
#pragma unroll
            for (uint32_t half = 0; half < 2; half++) {
                const float *old = rows[2 * pair + half];
                float sums[] = {old[0] * decay, old[1] * decay, old[2] * decay, old[3] * decay};
                multiply(sums, a, half ? b.z : b.x, half ? b.w : b.y);
                take(2 * pair + half, sums);
            }
        }
    }
};

/* A block takes 64 columns of one head's state through a whole piece. */
KERNEL(carry_state, cuda_delta_rule, 32 * warps) {
    const cuda_delta_rule &rule = arguments;
    uint32_t key_head = blockIdx.y / rule.value_run % rule.key_heads;
    size_t y_columns = rule.value_heads * rule.value_width;
    await(turn);
    Span span(rule.sequences, blockIdx.z);
    uint32_t tokens = span.count;
    float *y = rule.y + span.first * y_columns + blockIdx.y * rule.value_width +
               blockIdx.x * block_columns + 16 * threadIdx.y + threadIdx.x / 4;
    for (uint32_t index = 0; index < lead; index++) {
        stage_chunk(rule, span, key_head, index);
    }
    State state;
    if (span.source >= 0) {
        state.load(State::in_slot(rule, span.source));
    }
#pragma unroll 1
    for (uint32_t index = 0; index * chunk < tokens; index++) {
        copy_wait<lead - 1>();
        __syncthreads();
        stage_chunk(rule, span, key_head, index + lead);
        const Stage &stage = at<Stage>(shared_memory(), index % (lead + 1));
        float updates[2][4] = {};
        float answers[2][4] = {};
        state.answer(stage, updates, answers);
        for (uint32_t left = stage.solution.stored; left; left &= left - 1) {
            uint32_t last = __ffs(left) - 1;
            float *slot =
                State::in_slot(rule, rule.sequences.targets[span.first + index * chunk + last]);
            state.after(stage, updates, last, [&](uint32_t group, const float *own) {
                place<float2>(slot, 4 * group) = {own[0], own[1]};
                place<float2>(slot + 8 * width, 4 * group) = {own[2], own[3]};
            });
        }
        state.after(stage, updates, chunk - 1, [&](uint32_t group, const float *own) {
#pragma unroll
            for (uint32_t element = 0; element < 4; element++) {
                state.rows[group][element] = own[element];
            }
        });
#pragma unroll
        for (uint32_t item = 0; item < 8; item++) {
            uint32_t token = index * chunk + State::token_of(item / 4, item);
            if (token < tokens) {
                y[token * y_columns + item % 4 / 2 * 8] = answers[item / 4][item % 4];
            }
        }
    }
}

void cuda_run_delta_chunks(cuda_queue *queue, const cuda_delta_rule *rule) {
    launch(queue, "delta solve", solve_chunks,
           {dim3(Chunks::count(rule->sequences), rule->key_heads), dim3(32, warps)}, *rule);
    launch(queue, "delta carry", carry_state,
           {dim3(rule->value_width / block_columns, rule->value_heads, rule->sequences.count),
            dim3(32, warps), (lead + 1) * sizeof(Stage)},
           *rule);
}
