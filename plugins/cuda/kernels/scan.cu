/* Mamba2's selective scan, token by token in float32. A token takes three instructions for each
 * element of the state, and none waits for a sum over lanes. Long prompts have scan_chunks.cu.
 *
 * A block takes 64 rows of one head's state in registers: a warp has eight rows, and a lane four
 * adjacent elements in each 128 of those. */
#include "scan.h"

#include "delta_rule.cuh"
#include "pieces.cuh"

constexpr uint32_t warps = 8;
constexpr uint32_t warp_rows = 8;
constexpr uint32_t block_rows = warps * warp_rows;
constexpr uint32_t staged_tokens = 16;

template <int Parts> struct Stage {
    float4 keys[staged_tokens][32 * Parts];
    float4 queries[staged_tokens][32 * Parts];
    alignas(16) float values[staged_tokens][block_rows];
    float gates[staged_tokens][block_rows];
    float2 rates[staged_tokens]; /* the step, and what the state is multiplied by */
    int32_t targets[staged_tokens];
};

/* A warp stages a token, which counts from the sequence's own first, and journals the block's share
 * of it. An entry has the values and the keys as x has them, and then the steps. The `constants`
 * are the head's bias and decay. */
template <int Parts>
DEVICE void stage_token(Stage<Parts> &stage, uint32_t slot, const cuda_scan &scan, const Span &span,
                        const Replays &replays, float2 constants, int32_t token) {
    const cuda_sequences &sequences = scan.sequences;
    uint32_t lane = threadIdx.x % 32;
    uint32_t head = blockIdx.y;
    uint32_t run = scan.heads / scan.groups;
    uint32_t keys = scan.groups * scan.size;
    uint32_t kept = scan.heads * scan.width + keys;
    uint32_t key = kept - keys + head / run * scan.size;
    size_t index = span.first + token;
    const float *x = token < 0 ? sequences.journal + replays.entry_of(token) * (kept + scan.heads)
                               : scan.x + index * (kept + keys);
    int32_t entry = token >= 0 && sequences.journal ? sequences.entries[index] : -1;
    int32_t target = token < 0 ? -1 : sequences.targets[index];
    float raw = token < 0 ? x[kept + head] : scan.steps[index * scan.heads + head];
    float k[4 * Parts];
    float q[4 * Parts];
    float v[block_rows / 32];
    float gates[block_rows / 32];
#pragma unroll
    for (uint32_t part = 0; part < 4 * Parts; part++) {
        uint32_t element = 32 * part + lane;
        k[part] = element < scan.size ? x[key + element] : 0;
        q[part] = element < scan.size && token >= 0 ? x[key + keys + element] : 0;
    }
#pragma unroll
    for (uint32_t part = 0; part < block_rows / 32; part++) {
        uint32_t row = blockIdx.x * block_rows + 32 * part + lane;
        v[part] = row < scan.width ? x[head * scan.width + row] : 0;
        gates[part] = row < scan.width && token >= 0 && scan.gate.values
                          ? scan.gate.values[(index * scan.heads + head) * scan.width + row]
                          : 0;
    }
    float *journaled =
        entry < 0 ? nullptr : sequences.journal + size_t(entry) * (kept + scan.heads);
#pragma unroll
    for (uint32_t part = 0; part < 4 * Parts; part++) {
        uint32_t element = 32 * part + lane;
        place<float>(stage.keys[slot], element) = k[part];
        place<float>(stage.queries[slot], element) = q[part];
        if (journaled && blockIdx.x == 0 && head % run == 0 && element < scan.size) {
            journaled[key + element] = k[part];
        }
    }
#pragma unroll
    for (uint32_t part = 0; part < block_rows / 32; part++) {
        uint32_t row = blockIdx.x * block_rows + 32 * part + lane;
        stage.values[slot][32 * part + lane] = v[part];
        stage.gates[slot][32 * part + lane] = gates[part];
        if (journaled && row < scan.width) {
            journaled[head * scan.width + row] = v[part];
        }
    }
    if (lane == 0) {
        float step = softplus(raw + constants.x);
        stage.rates[slot] = {step, expf(constants.y * step)};
        stage.targets[slot] = target;
        if (journaled && blockIdx.x == 0) {
            journaled[kept + head] = raw;
        }
    }
}

template <int Parts> struct State {
    float4 rows[warp_rows][Parts] = {};

    /* Calls move(held, kept) for the thread's share of a slot. */
    template <class Move> DEVICE void visit(const cuda_scan &scan, size_t slot, Move move) {
        uint32_t first = blockIdx.x * block_rows + threadIdx.x / 32 * warp_rows;
        uint32_t element = threadIdx.x % 32 * 4;
        float *kept = scan.sequences.state + element +
                      ((slot * scan.heads + blockIdx.y) * scan.width + first) * scan.size;
#pragma unroll
        for (uint32_t row = 0; row < warp_rows; row++) {
#pragma unroll
            for (uint32_t part = 0; part < Parts; part++) {
                if (first + row < scan.width && 128 * part + element < scan.size) {
                    move(rows[row][part], place<float4>(kept + row * scan.size + 128 * part, 0));
                }
            }
        }
    }

    /* Gives the query's product with row `lane / 4` of the warp's. */
    DEVICE float advance(const Stage<Parts> &stage, uint32_t token) {
        uint32_t lane = threadIdx.x % 32;
        float2 rates = stage.rates[token];
        float4 near = at<float4>(stage.values[token], threadIdx.x / 32 * 2);
        float4 far = at<float4>(stage.values[token], threadIdx.x / 32 * 2 + 1);
        const float values[] = {near.x, near.y, near.z, near.w, far.x, far.y, far.z, far.w};
        float sums[warp_rows] = {};
#pragma unroll
        for (uint32_t part = 0; part < Parts; part++) {
            float4 k = stage.keys[token][32 * part + lane];
            float4 q = stage.queries[token][32 * part + lane];
            k = {k.x * rates.x, k.y * rates.x, k.z * rates.x, k.w * rates.x};
#pragma unroll
            for (uint32_t row = 0; row < warp_rows; row++) {
                float4 &m = rows[row][part];
                float v = values[row];
                m = {fmaf(v, k.x, m.x * rates.y), fmaf(v, k.y, m.y * rates.y),
                     fmaf(v, k.z, m.z * rates.y), fmaf(v, k.w, m.w * rates.y)};
                sums[row] =
                    fmaf(m.w, q.w, fmaf(m.z, q.z, fmaf(m.y, q.y, fmaf(m.x, q.x, sums[row]))));
            }
        }
        /* At each exchange a lane keeps half of its rows, and hands over the others. */
#pragma unroll
        for (uint32_t half = warp_rows / 2; half > 0; half /= 2) {
            bool upper = lane & 4 * half;
#pragma unroll
            for (uint32_t row = 0; row < half; row++) {
                sums[row] =
                    (upper ? sums[half + row] : sums[row]) +
                    __shfl_xor_sync(all_lanes, upper ? sums[row] : sums[half + row], 4 * half);
            }
        }
        return lanes_sum<4>(sums[0]);
    }
};

template <int Parts> KERNEL(selective_scan, cuda_scan, 32 * warps, Parts == 1 ? 3 : 1) {
    __shared__ Stage<Parts> stage;
    const cuda_scan &scan = arguments;
    if (!scan.sequences.ready) {
        await_predecessors();
    }
    Span span(scan.sequences, blockIdx.z);
    Replays replays(scan.sequences, blockIdx.z);
    State<Parts> state;
    if (span.source >= 0) {
        state.visit(scan, span.source, [](float4 &held, const float4 &kept) { held = kept; });
    }
    float skip = scan.skip[blockIdx.y];
    float2 constants = {scan.step_bias[blockIdx.y], scan.decay[blockIdx.y]};
    await(turn);
    uint32_t own = threadIdx.x / 4;
    uint32_t row = blockIdx.x * block_rows + own;
    uint32_t y_columns = scan.heads * scan.width;
    bool stores = threadIdx.x % 4 == 0 && row < scan.width;
    float *y = scan.y + size_t(span.first) * y_columns + blockIdx.y * scan.width + row;
    for (int32_t first = span.count ? -replays.count : 0; first < span.count;
         first += staged_tokens) {
        uint32_t count = least(staged_tokens, span.count - first);
#pragma unroll 1
        for (uint32_t token = threadIdx.x / 32; token < count; token += warps) {
            stage_token(stage, token, scan, span, replays, constants, first + int32_t(token));
        }
        __syncthreads();
#pragma unroll 1
        for (uint32_t token = 0; token < count; token++) {
            float result = fmaf(skip, stage.values[token][own], state.advance(stage, token));
            if (stores && first + int32_t(token) >= 0) {
                *y = scan.gate.values
                         ? apply_gate(scan.gate.activation, stage.gates[token][own], result)
                         : result;
                y += y_columns;
            }
            if (stage.targets[token] >= 0) {
                state.visit(scan, stage.targets[token],
                            [](const float4 &held, float4 &kept) { kept = held; });
            }
        }
        __syncthreads();
    }
}

void cuda_run_scan(cuda_queue *queue, const cuda_scan *scan) {
    dim3 grid(divide_up(scan->width, block_rows), scan->heads, scan->sequences.count);
    launch(queue, "scan", scan->size <= 128 ? selective_scan<1> : selective_scan<2>,
           {grid, 32 * warps}, *scan);
}
