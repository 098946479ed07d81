/* Mamba2's scan for a prompt. It is the delta rule of delta_chunks.cu with u[i] = step[i] * v[i],
 * so there is no system to solve. F16 would not hold the products of its queries and keys, so they
 * are normalized here. A key's length goes into its u, and a query's multiplies its y.
 *
 * A large step lets one key outweigh all others, and its product with a query may be far below
 * their lengths. So queries, keys and the state each enter as two F16: the value, and what rounding
 * left. */
#include "chunks.cuh"

/* It only keeps a length above zero. */
constexpr float length_epsilon = 1e-20F;

struct Scan : EvenDecay<2> {
    cuda_scan node;

    static constexpr float unit = operand_unit;
    static constexpr uint32_t planes = 2;

    struct alignas(16) Solution {
        uint4 answers[32]; /* y's sum, from u */
        float logs[chunk];
        float rates[chunk]; /* u over v */
        float sizes[chunk]; /* of the queries */
        float skip;
        uint32_t stored;
    };

    DEVICE const float *gates() const {
        return node.gate.values;
    }

    DEVICE void answer(const State &state, const Stage<Scan> &stage, Fragment &updates,
                       Fragment &answers) const {
        const Solution &solution = stage.solution;
        state.recall_finely(stage.keys, answers);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            uint32_t token = stage.token_of(index);
            updates[index / 4][index % 4] = stage.value(index) * solution.rates[token];
            answers[index / 4][index % 4] *= power_of_two(solution.logs[token]);
        }
        apply(answers, updates, solution.answers[threadIdx.x]);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float &y = answers[index / 4][index % 4];
            y = fmaf(y, solution.sizes[stage.token_of(index)], solution.skip * stage.value(index));
            y = gates() ? apply_gate(node.gate.activation, stage.value(index, 1), y) : y;
        }
    }
};
static_assert(sizeof(Scan::Keys) == CUDA_SCAN_KEY_BYTES &&
              sizeof(Scan::Solution) == CUDA_SCAN_VALUE_BYTES);

/* Lane j has token j, and like every lane it makes its own second operands. */
DEVICE void solve(Scan::Solution &solution, const cuda_scan &scan, uint32_t head,
                  const Taken &taken, const Square (&overlaps)[3],
                  const float (&lengths)[2][chunk]) {
    uint32_t lane = threadIdx.x;
    uint32_t own = lane % chunk;
    float step = softplus(scan.steps[taken.token(own) * scan.heads + head] + scan.step_bias[head]);
    float skip = scan.skip[head];
    float decay = scan.decay[head];
    uint32_t stored = taken.stored(scan.sequences);
    float log = running_log(decay * step, taken);
    auto pair = [&](uint32_t row, uint32_t first) {
        float later = __shfl_sync(all_lanes, log, row);
        float values[2];
#pragma unroll
        for (uint32_t index = 0; index < 2; index++) {
            uint32_t column = first + lane % 4 * 2 + index;
            float kept = power_of_two(later - __shfl_sync(all_lanes, log, column));
            float overlap =
                overlaps[0][row][column] + (overlaps[1][row][column] + overlaps[2][row][column]);
            values[index] = column <= row ? kept * overlap : 0;
        }
        return pair_of(values[0], values[1]);
    };
    uint32_t near = pair(lane / 4, 0);
    uint32_t across = pair(lane / 4 + 8, 0);
    solution.answers[lane] = {near, 0, across, pair(lane / 4 + 8, 8)};
    if (lane < chunk) {
        solution.logs[own] = log;
        solution.rates[own] = step * lengths[1][own] / Scan::unit;
        solution.sizes[own] = lengths[0][own] * Scan::unit;
    }
    if (lane == 0) {
        solution.skip = skip;
        solution.stored = stored;
    }
}

/* A block takes a chunk of one group, and its warps share out the heads of that. */
KERNEL(solve_scan, Scan, 32 * warps) {
    __shared__ uint4 room[sizeof(Scan::Keys) / 16];
    __shared__ Square overlaps[3];
    __shared__ float lengths[2][chunk];
    const cuda_scan &scan = arguments.node;
    auto &heads = place<Scan::Keys>(room, 0);
    await(turn);
    Taken taken(scan.sequences);
    if (taken.count <= 0) {
        return;
    }
    const float *keys = scan.x + scan.heads * scan.width + blockIdx.y * width;
    normalize_heads(heads, keys + scan.groups * width, keys, arguments.x_columns, taken,
                    length_epsilon, 1, [&](bool is_key, uint32_t token, float factor) {
                        if (threadIdx.x == 0) {
                            lengths[is_key][token] = 1 / factor;
                        }
                    });
    __syncthreads();
    if (uint32_t warp = threadIdx.y; warp < 3) {
        find_overlaps(overlaps[warp], heads[warp % 2].queries, heads[warp / 2].keys, threadIdx.x);
    }
    keep_heads(arguments, heads);
    __syncthreads();
    for (uint32_t index = threadIdx.y; index < arguments.value_run; index += warps) {
        uint32_t head = blockIdx.y * arguments.value_run + index;
        solve(place<Scan::Solution>(arguments.chunk_values, blockIdx.x * scan.heads + head), scan,
              head, taken, overlaps, lengths);
    }
}

void cuda_run_scan_chunks(cuda_queue *queue, const cuda_scan *scan, void *chunk_keys,
                          void *chunk_values) {
    Recurrence shared = {scan->sequences,
                         scan->x,
                         scan->heads * scan->width + 2 * scan->groups * width,
                         scan->y,
                         scan->groups,
                         scan->heads,
                         scan->width,
                         scan->heads / scan->groups,
                         chunk_keys,
                         chunk_values};
    run_chunks(queue, "scan solve", "scan carry", solve_scan, Scan{{shared}, *scan});
}
