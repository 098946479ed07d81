/* The gated delta rule for a prompt. With M the state before a chunk, g the running sum of the logs
 * of its decays, and d(i, j) = exp(g[i] - g[j]):
 *   u[i] = beta[i] * (v[i] - exp(g[i]) k[i] M - sum over j < i of d(i, j) (k[i] . k[j]) u[j])
 *   y[i] = exp(g[i]) q[i] M + sum over j <= i of d(i, j) (q[i] . k[j]) u[j]
 *   the state after token i = exp(g[i]) M + sum over j <= i of d(i, j) outer(k[j], u[j])
 * The first kernel solves the first line's triangular system. */
#include "chunks.cuh"

struct Delta : EvenDecay<1> {
    cuda_delta_rule node;

    /* The matrices are each lane's second operands. */
    struct alignas(16) Solution {
        uint4 updates[32]; /* u, from v - exp(g) k M */
        uint4 answers[32]; /* y's sum, from u */
        float logs[chunk]; /* g, in powers of two */
        uint32_t stored;
    };

    /* Gives a chunk's u and y. */
    DEVICE void answer(const State &state, const Stage<Delta> &stage, Fragment &updates,
                       Fragment &answers) const {
        Fragment errors = {};
        state.recall(stage.keys[0].keys, errors);
        state.recall(stage.keys[0].queries, answers);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float decay = power_of_two(stage.solution.logs[stage.token_of(index)]);
            float &error = errors[index / 4][index % 4];
            error = fmaf(-decay, error, stage.value(index));
            answers[index / 4][index % 4] *= decay;
        }
        apply(updates, errors, stage.solution.updates[threadIdx.x]);
        apply(answers, updates, stage.solution.answers[threadIdx.x]);
    }
};
static_assert(sizeof(Heads) == CUDA_DELTA_KEY_BYTES &&
              sizeof(Delta::Solution) == CUDA_DELTA_VALUE_BYTES);

/* Lane j and lane 16 + j take column j of the keys' and of the queries' matrix. */
DEVICE void solve(Delta::Solution &solution, const cuda_delta_rule &rule, uint32_t head,
                  const Taken &taken, const Square (&overlaps)[2], Square (&work)[2]) {
    uint32_t lane = threadIdx.x;
    uint32_t own = lane % chunk;
    size_t gate = taken.token(own) * rule.value_heads + head;
    float step = rule.decay[head] * softplus(rule.alpha[gate] + rule.alpha_bias[head]);
    float rate = int32_t(own) < taken.count ? sigmoid(rule.beta[gate]) : 0;
    uint32_t stored = taken.stored(rule.sequences);
    float log = running_log(step, taken);
#pragma unroll
    for (uint32_t row = 0; row < chunk; row++) {
        float decay = power_of_two(__shfl_sync(all_lanes, log, row) - log);
        float row_rate = __shfl_sync(all_lanes, rate, row);
        float value = decay * overlaps[lane / chunk][row][own] * (lane < chunk ? row_rate : 1);
        work[lane / chunk][row][own] = own <= row ? value : 0;
    }
    invert(work[0], rate);
    solution.updates[lane] = as_second_operands(work[0], lane);
    solution.answers[lane] = as_second_operands(work[1], lane);
    if (lane < chunk) {
        solution.logs[own] = log;
    }
    if (lane == 0) {
        solution.stored = stored;
    }
    __syncwarp();
}

/* A block takes a chunk of one key head, and its warps share out the value heads of that. */
KERNEL(solve_chunks, Delta, 32 * warps) {
    __shared__ uint4 room[sizeof(Heads) / 16];
    __shared__ Square overlaps[2];
    __shared__ Square work[warps][2];
    const cuda_delta_rule &rule = arguments.node;
    auto &heads = place<Delta::Keys>(room, 0);
    uint32_t warp = threadIdx.y;
    await(turn);
    Taken taken(rule.sequences);
    if (taken.count <= 0) {
        return;
    }
    const float *queries = rule.x + blockIdx.y * width;
    normalize_heads(heads, queries, queries + rule.key_heads * width, arguments.x_columns, taken,
                    rule.epsilon, rsqrtf(float(width)), [](bool, uint32_t, float) {});
    __syncthreads();
    if (warp < 2) {
        find_overlaps(overlaps[warp], warp ? heads[0].queries : heads[0].keys, heads[0].keys,
                      threadIdx.x);
    }
    keep_heads(arguments, heads);
    __syncthreads();
    for (uint32_t index = warp;; index += warps) {
        uint32_t head = (index / rule.value_run * rule.key_heads + blockIdx.y) * rule.value_run +
                        index % rule.value_run;
        if (head >= rule.value_heads) {
            return;
        }
        solve(place<Delta::Solution>(rule.chunk_values, blockIdx.x * rule.value_heads + head), rule,
              head, taken, overlaps, work[warp]);
    }
}

void cuda_run_delta_chunks(cuda_queue *queue, const cuda_delta_rule *rule) {
    run_chunks(queue, "delta solve", "delta carry", solve_chunks,
               Delta{{recurrence_of(*rule)}, *rule});
}
