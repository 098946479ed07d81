/* What the recurrences share when they take a prompt on the tensor cores, 16 tokens at a time. One
 * kernel solves all chunks at once, as far as that needs no state. Another, which is here, takes
 * the chunks in turn. The state stays F32, and is rounded only as an operand. */
#ifndef SPK_CUDA_CHUNKS_CUH
#define SPK_CUDA_CHUNKS_CUH

#include "attention.cuh"
#include "chunks.h"
#include "delta_rule.cuh"
#include "pieces.cuh"

constexpr uint32_t chunk = CUDA_DELTA_CHUNK;
constexpr uint32_t width = CUDA_MAX_KEY_WIDTH;
constexpr uint32_t warps = 4;
constexpr uint32_t block_columns = 16 * warps;
constexpr uint32_t lead = 3; /* chunks that are on their way */
static_assert(block_columns == CUDA_DELTA_COLUMNS);

using Chunks = Tiles<chunk>;
using Rows = uint8_t[chunk * width * 2]; /* staged */
using Square = float[chunk][chunk + 1];
using Fragment = float[2][4]; /* of a warp's 16 columns, for a chunk's tokens */

/* A chunk's normalized queries and keys. */
struct Heads {
    Rows queries;
    Rows keys;
};

/* What both kernels need of any rule. Each rule adds its types `Keys` and `Solution`, which the
 * first kernel leaves for each chunk of each key head and of each value head. */
struct Recurrence {
    cuda_sequences sequences;
    const float *values; /* within x */
    uint32_t x_columns;
    float *y;
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t value_width;
    uint32_t value_run;
    void *chunk_keys;
    void *chunk_values;

    /* The state is held in this unit. */
    static constexpr float unit = 1;

    DEVICE uint32_t key_head(uint32_t head) const {
        return head / value_run % key_heads;
    }
};

/* The tokens of the chunk that a block of the first kernel takes. There may be none. */
struct Taken {
    uint32_t first;
    int32_t count;

    DEVICE Taken(const cuda_sequences &sequences) {
        uint32_t sequence = Chunks::span_of(sequences, blockIdx.x);
        Span span(sequences, sequence);
        int32_t start = (blockIdx.x - Chunks::first_of(sequences, sequence)) * chunk;
        first = span.first + start;
        count = span.count - start < int32_t(chunk) ? span.count - start : chunk;
    }

    /* The last token stands in for those beyond it. */
    DEVICE size_t token(uint32_t index) const {
        return first + least(index, count - 1);
    }

    /* A bit for each token that has a target. A whole warp asks. */
    DEVICE uint32_t stored(const cuda_sequences &sequences) const {
        int32_t lane = threadIdx.x;
        return __ballot_sync(all_lanes, lane < count && sequences.targets[token(lane)] >= 0);
    }
};

/* Lane 4g + t gets columns 2t and 2t + 1 of rows g and g + 8, and likewise 8 columns on. */
DEVICE uint4 as_second_operands(const Square &matrix, uint32_t lane) {
    const float *near = matrix[lane / 4] + lane % 4 * 2;
    const float *far = matrix[lane / 4 + 8] + lane % 4 * 2;
    return {pair_of(near[0], near[1]), pair_of(near[8], near[9]), pair_of(far[0], far[1]),
            pair_of(far[8], far[9])};
}

/* Adds a matrix's product with a fragment. */
DEVICE void apply(Fragment &sums, const Fragment &from, uint4 matrix) {
    uint4 a = as_first_operand(from[0], from[1]);
    multiply(sums[0], a, matrix.x, matrix.y);
    multiply(sums[1], a, matrix.z, matrix.w);
}

/* Adds the products of 32 elements, from `32 * run` on, with those of each of 16 staged rows. */
DEVICE void multiply_rows(Fragment &sums, const uint4 (&a)[2], const uint8_t *rows, uint32_t run,
                          uint32_t lane) {
#pragma unroll
    for (uint32_t group = 0; group < 2; group++) {
        uint4 b = load_matrices(rows + group * 16 * width +
                                staged_offset<width>(lane % 8, 4 * run + lane / 8));
        multiply(sums[group], a[0], b.x, b.y);
        multiply(sums[group], a[1], b.z, b.w);
    }
}

/* A block stages a head's queries and keys, which are in rows of x, at a length of 1. Queries are
 * then scaled. It calls note(is_key, token, 1 / length) for each. */
template <class Note>
DEVICE void normalize_heads(Heads &heads, const float *queries, const float *keys,
                            uint32_t x_columns, const Taken &taken, float epsilon, float scale,
                            Note note) {
    constexpr uint32_t together = 2 * chunk / warps;
    uint32_t lane = threadIdx.x;
    float4 own[together];
#pragma unroll
    for (uint32_t index = 0; index < together; index++) {
        size_t token = taken.token(index / 2 * warps + threadIdx.y);
        own[index] = at<float4>((index % 2 ? keys : queries) + token * x_columns, lane);
    }
#pragma unroll
    for (uint32_t index = 0; index < together; index++) {
        int32_t token = index / 2 * warps + threadIdx.y;
        const float x[] = {own[index].x, own[index].y, own[index].z, own[index].w};
        float factor = inverse_length(x, epsilon);
        note(index % 2, token, factor);
        factor *= index % 2 ? 1 : scale;
        uint8_t *rows = index % 2 ? heads.keys : heads.queries;
        place<uint2>(rows + staged_offset<width>(token, lane / 2), lane % 2) =
            token < taken.count ? uint2{pair_of(x[0] * factor, x[1] * factor),
                                        pair_of(x[2] * factor, x[3] * factor)}
                                : uint2{};
    }
}

/* Leaves them for the second kernel. */
DEVICE void keep_heads(const Recurrence &rule, const Heads &heads) {
    Heads &kept = place<Heads>(rule.chunk_keys, blockIdx.x * rule.key_heads + blockIdx.y);
    for (uint32_t piece = 32 * threadIdx.y + threadIdx.x; piece < sizeof(Heads) / 16;
         piece += 32 * warps) {
        place<uint4>(&kept, piece) = at<uint4>(&heads, piece);
    }
}

DEVICE void find_overlaps(Square &overlaps, const uint8_t *rows, const uint8_t *keys,
                          uint32_t lane) {
    Fragment sums = {};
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

/* From the natural log of the decay of token `lane % 16`, the running sum in powers of two. A state
 * is forgotten long before the least log, and so the sums' differences stay precise. */
DEVICE float running_log(float step, const Taken &taken) {
    uint32_t own = threadIdx.x % chunk;
    float log = int32_t(own) >= taken.count ? 0 : step < -60 ? -60 : step;
    log *= float(M_LOG2E);
#pragma unroll
    for (uint32_t distance = 1; distance < chunk; distance *= 2) {
        float earlier = __shfl_sync(all_lanes, log, (threadIdx.x - distance) % 32);
        log += own >= distance ? earlier : 0;
    }
    return log;
}

/* A warp solves the delta rule's triangular system. It has written how much each token's u takes
 * from each earlier one. That becomes the matrix which gives u from the errors, and lane j has the
 * rate of token j. */
DEVICE void invert(Square &matrix, float rate) {
    uint32_t own = threadIdx.x % chunk;
    float column[chunk];
    __syncwarp();
#pragma unroll
    for (uint32_t row = 0; row < chunk; row++) {
        column[row] = row == own ? rate : 0;
#pragma unroll
        for (uint32_t earlier = 0; earlier < row; earlier++) {
            column[row] = fmaf(-matrix[row][earlier], column[earlier], column[row]);
        }
    }
    __syncwarp();
    if (threadIdx.x < chunk) {
#pragma unroll
        for (uint32_t row = 0; row < chunk; row++) {
            matrix[row][own] = column[row];
        }
    }
    __syncwarp();
}

template <class Rule> struct Stage {
    typename Rule::Keys keys;
    typename Rule::Solution solution;
    float values[chunk][block_columns + 4];

    /* For element `index` of a lane's fragment. */
    DEVICE float value(uint32_t index) const {
        return values[token_of(index)][16 * threadIdx.y + threadIdx.x / 4 + index % 4 / 2 * 8];
    }

    static DEVICE uint32_t token_of(uint32_t index) {
        return index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2;
    }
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

template <class Rule>
DEVICE void stage_chunk(const Rule &rule, const Span &span, uint32_t key_head, uint32_t index) {
    uint32_t tokens = span.count;
    uint32_t solved = Chunks::first_of(span.first, blockIdx.z) + index;
    Stage<Rule> &stage = place<Stage<Rule>>(shared_memory(), index % (lead + 1));
    if (index * chunk < tokens) {
        stage_part(stage.keys, rule.chunk_keys, solved * rule.key_heads + key_head);
        stage_part(stage.solution, rule.chunk_values, solved * rule.value_heads + blockIdx.y);
        uint32_t column = threadIdx.x % 16 * 4;
        const float *values =
            rule.values + blockIdx.y * rule.value_width + blockIdx.x * block_columns + column;
#pragma unroll
        for (uint32_t round = 0; round < 2; round++) {
            uint32_t row = 8 * round + 2 * threadIdx.y + threadIdx.x / 16;
            uint32_t token = index * chunk + row;
            copy_start(&stage.values[row][column],
                       values + size_t(span.first + least(token, tokens - 1)) * rule.x_columns,
                       token < tokens);
        }
    }
    copy_commit();
}

/* Everything is transposed: lane 4g + t holds columns g and g + 8 of the warp's 16, and of each 8
 * tokens, or rows of the state, the two from 2t. */
struct State {
    float rows[width / 8][4] = {};

    /* Where the lane's first element is in a slot. */
    static DEVICE float *in_slot(const Recurrence &rule, size_t slot) {
        uint32_t column = blockIdx.x * block_columns + 16 * threadIdx.y + threadIdx.x / 4;
        return rule.sequences.state + threadIdx.x % 4 * 2 +
               ((slot * rule.value_heads + blockIdx.y) * rule.value_width + column) * width;
    }

    DEVICE void load(const float *slot, float factor) {
#pragma unroll
        for (uint32_t group = 0; group < width / 8; group++) {
            float2 near = at<float2>(slot, 4 * group);
            float2 far = at<float2>(slot + 8 * width, 4 * group);
            rows[group][0] = near.x * factor;
            rows[group][1] = near.y * factor;
            rows[group][2] = far.x * factor;
            rows[group][3] = far.y * factor;
        }
    }

    /* Adds its products with the queries, and with `Keys` those with the keys. */
    template <bool Keys>
    DEVICE void recall(const Heads &heads, Fragment &answers, Fragment &recalled) const {
#pragma unroll
        for (uint32_t run = 0; run < width / 32; run++) {
            const uint4 a[] = {as_first_operand(rows[4 * run], rows[4 * run + 1]),
                               as_first_operand(rows[4 * run + 2], rows[4 * run + 3])};
            if constexpr (Keys) {
                multiply_rows(recalled, a, heads.keys, run, threadIdx.x);
            }
            multiply_rows(answers, a, heads.queries, run, threadIdx.x);
        }
    }

    /* Calls take(group, elements) with the state times decays(group), which are for the lane's two
     * rows, plus the outer products of the keys and the updates. */
    template <class Decays, class Take>
    DEVICE void grow(const Rows &keys, const Fragment &updates, Decays decays, Take take) const {
        uint4 a = as_first_operand(updates[0], updates[1]);
#pragma unroll
        for (uint32_t pair = 0; pair < width / 16; pair++) {
            uint4 b = load_matrices_transposed(
                keys + staged_offset<width>(threadIdx.x % 16, 2 * pair + threadIdx.x / 16));
#pragma unroll
            for (uint32_t half = 0; half < 2; half++) {
                const float *old = rows[2 * pair + half];
                float2 decay = decays(2 * pair + half);
                float sums[] = {old[0] * decay.x, old[1] * decay.y, old[2] * decay.x,
                                old[3] * decay.y};
                multiply(sums, a, half ? b.z : b.x, half ? b.w : b.y);
                take(2 * pair + half, sums);
            }
        }
    }
};

/* A rule whose heads have one decay for each token. Its solutions have their running `logs`. */
struct EvenDecay : Recurrence {
    using Keys = Heads;

    /* Calls take(group, elements) with the state after one of the chunk's tokens. */
    template <class Stage, class Take>
    DEVICE void after(const State &state, const Stage &stage, const Fragment &updates, uint32_t,
                      uint32_t last, Take take) const {
        float log = stage.solution.logs[last];
        float decay = power_of_two(log);
        Fragment kept;
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            uint32_t token = Stage::token_of(index);
            float own =
                updates[index / 4][index % 4] * power_of_two(log - stage.solution.logs[token]);
            kept[index / 4][index % 4] = token <= last ? own : 0;
        }
        state.grow(
            stage.keys.keys, kept,
            [&](uint32_t) {
                return float2{decay, decay};
            },
            take);
    }

    /* Likewise after the whole chunk. */
    template <class Stage, class Take>
    DEVICE void advance(const State &state, const Stage &stage, const Fragment &updates,
                        Take take) const {
        after(state, stage, updates, 0, chunk - 1, take);
    }
};

/* A block takes 64 columns of one head's state through a whole piece. */
template <class Rule> KERNEL(carry_state, Rule, 32 * warps) {
    const Rule &rule = arguments;
    uint32_t key_head = rule.key_head(blockIdx.y);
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
        state.load(State::in_slot(rule, span.source), 1 / Rule::unit);
    }
#pragma unroll 1
    for (uint32_t index = 0; index * chunk < tokens; index++) {
        copy_wait<lead - 1>();
        __syncthreads();
        stage_chunk(rule, span, key_head, index + lead);
        const Stage<Rule> &stage = at<Stage<Rule>>(shared_memory(), index % (lead + 1));
        Fragment updates = {};
        Fragment answers = {};
        rule.answer(state, stage, updates, answers);
        for (uint32_t left = stage.solution.stored; left; left &= left - 1) {
            uint32_t first = span.first + index * chunk;
            uint32_t last = __ffs(left) - 1;
            float *slot = State::in_slot(rule, rule.sequences.targets[first + last]);
            rule.after(state, stage, updates, first, last, [&](uint32_t group, const float *own) {
                place<float2>(slot, 4 * group) = {own[0] * Rule::unit, own[1] * Rule::unit};
                place<float2>(slot + 8 * width, 4 * group) = {own[2] * Rule::unit,
                                                              own[3] * Rule::unit};
            });
        }
        rule.advance(state, stage, updates, [&](uint32_t group, const float *own) {
#pragma unroll
            for (uint32_t element = 0; element < 4; element++) {
                state.rows[group][element] = own[element];
            }
        });
#pragma unroll
        for (uint32_t item = 0; item < 8; item++) {
            uint32_t token = index * chunk + Stage<Rule>::token_of(item);
            if (token < tokens) {
                y[token * y_columns + item % 4 / 2 * 8] = answers[item / 4][item % 4];
            }
        }
    }
}

template <class Rule>
void run_chunks(cuda_queue *queue, const char *solving, const char *carrying,
                void (*solve)(Rule, Turn), const Rule &rule) {
    launch(queue, solving, solve,
           {dim3(Chunks::count(rule.sequences), rule.key_heads), dim3(32, warps)}, rule);
    launch(queue, carrying, carry_state<Rule>,
           {dim3(rule.value_width / block_columns, rule.value_heads, rule.sequences.count),
            dim3(32, warps), (lead + 1) * sizeof(Stage<Rule>)},
           rule);
}

static inline Recurrence recurrence_of(const cuda_delta_rule &rule) {
    uint32_t heads = 2 * rule.key_heads * width;
    return {rule.sequences,   rule.x + heads, heads + rule.value_heads * rule.value_width,
            rule.y,           rule.key_heads, rule.value_heads,
            rule.value_width, rule.value_run, rule.chunk_keys,
            rule.chunk_values};
}

#endif
