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
static_assert(block_columns == CUDA_DELTA_COLUMNS);

using Chunks = Tiles<chunk>;
using Rows = uint8_t[chunk * width * 2]; /* staged */
using Square = float[chunk][chunk + 1];
using Fragment = float[2][4]; /* of a warp's 16 columns, for a chunk's tokens */

/* A chunk's normalized queries and keys. Where 11 bits are too few, a second part has what rounding
 * leaves of them. */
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
    /* A second plane is for the `gates` of y, which may be NULL. */
    static constexpr uint32_t planes = 1;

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

/* What rounding to a pair leaves of two values. */
DEVICE uint32_t rest_of(uint32_t pair, float first, float second) {
    float2 rounded = pair_floats(pair);
    return pair_of(first - rounded.x, second - rounded.y);
}

DEVICE uint4 rest_of(const uint4 &a, const float (&near)[4], const float (&far)[4]) {
    return {rest_of(a.x, near[0], near[1]), rest_of(a.y, near[2], near[3]),
            rest_of(a.z, far[0], far[1]), rest_of(a.w, far[2], far[3])};
}

/* A block stages a head's queries and keys, which are in rows of x, at a length of 1. Queries are
 * then scaled. It calls note(is_key, token, 1 / length) for each. */
template <int Parts, class Note>
DEVICE void normalize_heads(Heads (&heads)[Parts], const float *queries, const float *keys,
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
        float4 x = own[index];
        float factor = inverse_length({x.x, x.y, x.z, x.w}, epsilon);
        note(index % 2, token, factor);
        factor *= token >= taken.count ? 0 : index % 2 ? 1 : scale;
        x = {x.x * factor, x.y * factor, x.z * factor, x.w * factor};
        uint2 pairs = {pair_of(x.x, x.y), pair_of(x.z, x.w)};
#pragma unroll
        for (Heads &part : heads) {
            uint8_t *rows = index % 2 ? part.keys : part.queries;
            place<uint2>(rows + staged_offset<width>(token, lane / 2), lane % 2) = pairs;
            pairs = {rest_of(pairs.x, x.x, x.y), rest_of(pairs.y, x.z, x.w)};
        }
    }
}

/* Leaves them for the second kernel. */
template <class Keys> DEVICE void keep_heads(const Recurrence &rule, const Keys &heads) {
    Keys &kept = place<Keys>(rule.chunk_keys, blockIdx.x * rule.key_heads + blockIdx.y);
    for (uint32_t piece = 32 * threadIdx.y + threadIdx.x; piece < sizeof(Keys) / 16;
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
    return lanes_prefix<chunk>(log * float(M_LOG2E), own);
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
    float values[Rule::planes][chunk][block_columns + 4];

    /* For element `index` of a lane's fragment. */
    DEVICE float value(uint32_t index, uint32_t plane = 0) const {
        return values[plane][token_of(index)]
                     [16 * threadIdx.y + threadIdx.x / 4 + index % 4 / 2 * 8];
    }

    static DEVICE uint32_t token_of(uint32_t index) {
        return index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2;
    }
};

/* One is in use, and the others are on their way. */
template <class Rule>
constexpr uint32_t stages = least(CUDA_PORTABLE_SHARED_BYTES / sizeof(Stage<Rule>), 4);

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
    Stage<Rule> &stage = place<Stage<Rule>>(shared_memory(), index % stages<Rule>);
    if (index * chunk < tokens) {
        stage_part(stage.keys, rule.chunk_keys, solved * rule.key_heads + key_head);
        stage_part(stage.solution, rule.chunk_values, solved * rule.value_heads + blockIdx.y);
        uint32_t column = threadIdx.x % 16 * 4;
        uint32_t own = blockIdx.y * rule.value_width + blockIdx.x * block_columns + column;
#pragma unroll
        for (uint32_t round = 0; round < 2; round++) {
            uint32_t row = 8 * round + 2 * threadIdx.y + threadIdx.x / 16;
            uint32_t token = index * chunk + row;
            size_t from = span.first + least(token, tokens - 1);
            copy_start(&stage.values[0][row][column], rule.values + from * rule.x_columns + own,
                       token < tokens);
            if constexpr (Rule::planes > 1) {
                if (const float *gates = rule.gates()) {
                    copy_start(&stage.values[1][row][column],
                               gates + from * rule.value_heads * rule.value_width + own, true);
                }
            }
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

    /* Its rows from `32 * run` on, as first operands. */
    DEVICE void round(uint4 (&a)[2], uint32_t run) const {
        a[0] = as_first_operand(rows[4 * run], rows[4 * run + 1]);
        a[1] = as_first_operand(rows[4 * run + 2], rows[4 * run + 3]);
    }

    /* Adds its products with a chunk's queries, or keys. */
    DEVICE void recall(const Rows &staged, Fragment &sums) const {
#pragma unroll
        for (uint32_t run = 0; run < width / 32; run++) {
            uint4 a[2];
            round(a, run);
            multiply_rows(sums, a, staged, run, threadIdx.x);
        }
    }

    /* With queries in two parts. It adds back its own rounding too. */
    DEVICE void recall_finely(const Heads (&parts)[2], Fragment &sums) const {
        Fragment rests[2] = {};
#pragma unroll
        for (uint32_t run = 0; run < width / 32; run++) {
            uint4 a[2];
            round(a, run);
            const uint4 left[] = {rest_of(a[0], rows[4 * run], rows[4 * run + 1]),
                                  rest_of(a[1], rows[4 * run + 2], rows[4 * run + 3])};
            multiply_rows(sums, a, parts[0].queries, run, threadIdx.x);
            multiply_rows(rests[0], a, parts[1].queries, run, threadIdx.x);
            multiply_rows(rests[1], left, parts[0].queries, run, threadIdx.x);
        }
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            sums[index / 4][index % 4] +=
                rests[0][index / 4][index % 4] + rests[1][index / 4][index % 4];
        }
    }

    /* Calls take(group, elements) with the state times decays(group), which are for the lane's two
     * rows, plus the outer products of the keys and the updates. */
    template <int Parts, class Decays, class Take>
    DEVICE void grow(const uint8_t *const (&keys)[Parts], const Fragment &updates, Decays decays,
                     Take take) const {
        uint4 a = as_first_operand(updates[0], updates[1]);
#pragma unroll
        for (uint32_t pair = 0; pair < width / 16; pair++) {
            uint4 parts[Parts];
#pragma unroll
            for (uint32_t part = 0; part < Parts; part++) {
                parts[part] = load_matrices_transposed(
                    keys[part] +
                    staged_offset<width>(threadIdx.x % 16, 2 * pair + threadIdx.x / 16));
            }
#pragma unroll
            for (uint32_t half = 0; half < 2; half++) {
                const float *old = rows[2 * pair + half];
                float2 decay = decays(2 * pair + half);
                float sums[] = {old[0] * decay.x, old[1] * decay.y, old[2] * decay.x,
                                old[3] * decay.y};
#pragma unroll
                for (const uint4 &b : parts) {
                    multiply(sums, a, half ? b.z : b.x, half ? b.w : b.y);
                }
                take(2 * pair + half, sums);
            }
        }
    }
};

/* A rule whose heads have one decay for each token. Its solutions have their running `logs`. */
template <int Parts> struct EvenDecay : Recurrence {
    using Keys = Heads[Parts];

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
        const uint8_t *keys[Parts];
#pragma unroll
        for (uint32_t part = 0; part < Parts; part++) {
            keys[part] = stage.keys[part].keys;
        }
        state.grow(
            keys, kept,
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
    constexpr uint32_t lead = stages<Rule> - 1;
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
        const Stage<Rule> &stage = at<Stage<Rule>>(shared_memory(), index % stages<Rule>);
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
            dim3(32, warps), stages<Rule> * sizeof(Stage<Rule>)},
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
