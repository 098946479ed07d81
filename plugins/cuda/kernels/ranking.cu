/* Choosing the greatest: a token's candidates, the one of those that is drawn, a token's experts,
 * and each expert's tokens. */
#include "route.cuh"
#include "sampling.h"

#include <sparkplug/ops.h>

#include <math.h>

/* Orders values, and among equal ones puts the lower id higher. No key is 0. */
DEVICE uint64_t key_of(float value, uint32_t id) {
    return uint64_t(grade_of(value)) << 32 | ~id;
}

DEVICE float value_of(uint64_t key) {
    return value_of_grade(uint32_t(key >> 32));
}

DEVICE uint64_t greater(uint64_t one, uint64_t other) {
    return one > other ? one : other;
}

DEVICE uint64_t lanes_greatest(uint64_t key) {
    uint32_t high = __reduce_max_sync(all_lanes, uint32_t(key >> 32));
    return uint64_t(high) << 32 |
           __reduce_max_sync(all_lanes, key >> 32 == high ? uint32_t(key) : 0);
}

DEVICE uint32_t rank_among(const uint64_t *keys, uint32_t count, uint64_t key) {
    uint32_t rank = 0;
#pragma unroll 8
    for (uint32_t index = 0; index < count; index++) {
        rank += keys[index] > key;
    }
    return rank;
}

DEVICE float biased_logit(const cuda_top_k &top_k, uint32_t row, uint32_t id) {
    float logit = top_k.logits[size_t(row) * top_k.columns + id];
    int32_t low = top_k.bias_spans ? top_k.bias_spans[2 * row] : 0;
    int32_t high = top_k.bias_spans ? low + top_k.bias_spans[2 * row + 1] : 0;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        uint32_t found = top_k.bias_ids[middle];
        if (found == id) {
            return logit + top_k.bias_values[middle];
        }
        low = found < id ? middle + 1 : low;
        high = found < id ? high : middle;
    }
    return logit;
}

struct Ranking : cuda_top_k {
    const uint64_t *masks; /* see cuda_run_masked_top_k; or NULL */
};

/* A row's mask and scratch. */
struct Slices {
    uint32_t count;
    uint32_t output; /* its row of the logits */
    const uint64_t *record;
    uint64_t *keys;       /* each slice's greatest */
    uint64_t *contenders; /* those of them that may be among the greatest */
    float *sums;          /* of each slice's shares of its greatest */

    DEVICE Slices(const Ranking &top_k, uint32_t row) {
        count = divide_up(top_k.columns, CUDA_SLICE_COLUMNS);
        record = top_k.masks ? top_k.masks + size_t(row) * (1 + count) : NULL;
        output = record ? uint32_t(*record) : row;
        keys = &place<uint64_t>(top_k.scratch, size_t(row) * count * (CUDA_SLICE_BYTES / 8));
        contenders = keys + count;
        sums = &place<float>(contenders + count, 0);
    }

    DEVICE bool has(const Ranking &top_k, uint32_t id) const {
        static_assert(CUDA_SLICE_COLUMNS == 64, "a mask has a word for each slice");
        return id < top_k.columns && (!record || (record[1 + id / 64] >> id % 64 & 1));
    }
};

KERNEL(survey_slices, Ranking, 256) {
    uint32_t slice = blockIdx.y * 8 + threadIdx.y;
    await(turn);
    Slices slices(arguments, blockIdx.x);
    if (slice >= slices.count) {
        return;
    }
    float values[2];
    uint64_t key = 0;
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t id = slice * CUDA_SLICE_COLUMNS + 32 * half + threadIdx.x;
        bool counts = slices.has(arguments, id);
        values[half] = counts ? biased_logit(arguments, slices.output, id) : -INFINITY;
        key = greater(key, counts ? key_of(values[half], id) : 0);
    }
    key = lanes_greatest(key);
    float sum = lanes_sum(share_of(values[0], value_of(key)) + share_of(values[1], value_of(key)));
    if (threadIdx.x == 0) {
        slices.keys[slice] = key;
        slices.sums[slice] = sum;
    }
}

constexpr uint32_t pick_threads = 1024;
constexpr uint32_t pick_teams = 128;

struct Picking {
    uint64_t keys[SPK_MAX_CANDIDATES * CUDA_SLICE_COLUMNS];
    uint64_t leaders[pick_teams];
    uint64_t chosen[SPK_MAX_CANDIDATES]; /* the greatest slices' keys, in order */
    uint64_t bar;
    uint64_t greatest;
    float sums[32];
    uint32_t contender_count;
    uint32_t key_count;
};

/* The K-th greatest of 128 teams' greatest keys: at least K slices reach it, and few more. */
DEVICE void set_bar(Picking &shared, const Slices &slices, uint32_t count) {
    uint64_t key = 0;
    for (uint32_t slice = threadIdx.x; slice < slices.count; slice += pick_threads) {
        key = greater(key, slices.keys[slice]);
    }
    shared.keys[threadIdx.x] = key;
    if (threadIdx.x == 0) {
        shared.bar = shared.greatest = shared.contender_count = shared.key_count = 0;
    }
    __syncthreads();
    if (threadIdx.x < pick_teams) {
        for (uint32_t member = threadIdx.x; member < pick_threads; member += pick_teams) {
            key = greater(key, shared.keys[member]);
        }
        shared.leaders[threadIdx.x] = key;
    }
    __syncthreads();
    if (threadIdx.x < pick_teams && key != 0) {
        uint32_t rank = rank_among(shared.leaders, pick_teams, key);
        if (rank == 0) {
            shared.greatest = key;
        }
        if (rank == count - 1) {
            shared.bar = key;
        }
    }
    __syncthreads();
}

/* The K greatest logits all lie in the K slices whose own greatest are the greatest. */
KERNEL(pick_candidates, Ranking, pick_threads) {
    __shared__ Picking shared;
    uint32_t row = blockIdx.x;
    uint32_t count = arguments.count;
    await(turn);
    Slices slices(arguments, row);
    set_bar(shared, slices, count);

    float sum = 0;
    for (uint32_t slice = threadIdx.x; slice < slices.count; slice += pick_threads) {
        uint64_t key = slices.keys[slice];
        if (key == 0) {
            continue;
        }
        sum = fmaf(slices.sums[slice], share_of(value_of(key), value_of(shared.greatest)), sum);
        if (key >= shared.bar) {
            slices.contenders[atomicAdd(&shared.contender_count, 1U)] = key;
        }
    }
    sum = lanes_sum(sum);
    if (threadIdx.x % 32 == 0) {
        shared.sums[threadIdx.x / 32] = sum;
    }
    __syncthreads();
    sum = lanes_sum(shared.sums[threadIdx.x % 32]);
    if (threadIdx.x == 0) {
        arguments.log_sum[row] = value_of(shared.greatest) + logf(sum);
    }
    for (uint32_t index = threadIdx.x; index < shared.contender_count; index += pick_threads) {
        uint64_t key = slices.contenders[index];
        uint32_t rank = rank_among(slices.contenders, shared.contender_count, key);
        if (rank < count) {
            shared.chosen[rank] = key;
        }
    }
    __syncthreads();

    uint64_t bar = shared.contender_count >= count ? shared.chosen[count - 1] : 0;
    uint32_t items = least(count, shared.contender_count) * CUDA_SLICE_COLUMNS;
    for (uint32_t item = threadIdx.x; item < items; item += pick_threads) {
        uint32_t slice = ~uint32_t(shared.chosen[item / CUDA_SLICE_COLUMNS]) / CUDA_SLICE_COLUMNS;
        uint32_t id = slice * CUDA_SLICE_COLUMNS + item % CUDA_SLICE_COLUMNS;
        uint64_t key =
            slices.has(arguments, id) ? key_of(biased_logit(arguments, slices.output, id), id) : 0;
        if (key != 0 && key >= bar) {
            shared.keys[atomicAdd(&shared.key_count, 1U)] = key;
        }
    }
    __syncthreads();
    for (uint32_t index = threadIdx.x; index < shared.key_count; index += pick_threads) {
        uint64_t key = shared.keys[index];
        uint32_t rank = rank_among(shared.keys, shared.key_count, key);
        if (rank < count) {
            arguments.ids[size_t(row) * count + rank] = ~uint32_t(key);
            arguments.values[size_t(row) * count + rank] = value_of(key);
        }
    }
    if (threadIdx.x >= shared.key_count && threadIdx.x < count) {
        arguments.ids[size_t(row) * count + threadIdx.x] = -1;
    }
}

DEVICE uint64_t split_mix(uint64_t bits) {
    bits += 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
}

/* The noise that wins has u near 1, so it is made from 1 - u, of which a float keeps more. */
DEVICE float gumbel_noise(uint64_t key, int32_t token) {
    uint64_t bits = split_mix(key ^ split_mix(uint64_t(token)));
    return -logf(-log1pf(-(float(~bits >> 12) + 0.5F) * 0x1p-52F));
}

/* A warp takes a row, and a lane two neighbours among its candidates. */
KERNEL(draw_tokens, cuda_draw, 32) {
    static_assert(SPK_MAX_CANDIDATES == 64, "a lane has two candidates");
    spk_draw_row row = arguments.rows[blockIdx.x];
    await(turn);
    size_t first = size_t(row.output) * arguments.count;
    bool cut = row.top_k > 0 && row.top_k <= arguments.count;
    uint32_t count = row.temperature <= 0 ? 1 : cut ? row.top_k : arguments.count;
    float top = arguments.values[first];
    int32_t tokens[2];
    float logits[2];
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t place = 2 * threadIdx.x + half;
        uint32_t id = place < count ? arguments.ids[first + place] : 0;
        tokens[half] = arguments.table[id < arguments.table_count ? id : 0];
        logits[half] = place < count ? arguments.values[first + place] - top : -INFINITY;
    }
    float shares = expf(logits[0]) + expf(logits[1]);
    float all = cut ? lanes_sum(shares) : expf(arguments.log_sums[row.output] - top);
    float before = lanes_prefix(shares, threadIdx.x) - shares;
    uint64_t best = 0;
    for (uint32_t half = 0; half < 2; before += expf(logits[half++])) {
        uint32_t place = 2 * threadIdx.x + half;
        bool passes = (row.top_p >= 1 || before < row.top_p * all) &&
                      (row.min_p <= 0 || logits[half] >= logf(row.min_p));
        if (place == 0 || (place < count && passes)) {
            float score = logits[half] + row.temperature * gumbel_noise(row.key, tokens[half]);
            best = greater(best, key_of(score, place));
        }
    }
    uint32_t won = ~uint32_t(lanes_greatest(best));
    if (won / 2 == threadIdx.x) {
        arguments.tokens[blockIdx.x] = arguments.drawn[blockIdx.x] =
            won % 2 ? tokens[1] : tokens[0];
    }
}

template <int Held> KERNEL(route_rows, cuda_route, 128) {
    const cuda_route &route = arguments;
    size_t row = blockIdx.x * blockDim.y + threadIdx.y;
    await(turn);
    if (row < route.rows) {
        route_row<Held>(route, route.logits + row * route.expert_count, route.used,
                        route.experts + row * route.used, route.weights + row * route.used);
    }
}

constexpr uint32_t sort_threads = CUDA_MAX_EXPERTS / 2;

struct Sorting {
    cuda_fused_matmul fused;
    uint32_t batch_rows;
    uint32_t batch_limit;
};

/* A counting sort, in which a thread has two experts. Every block counts all the choices, and lists
 * those of some experts. The order within an expert varies, and changes no result. */
KERNEL(sort_choices, Sorting, sort_threads) {
    __shared__ uint32_t counts[CUDA_MAX_EXPERTS];
    __shared__ uint64_t warp_totals[32];
    const cuda_fused_matmul &fused = arguments.fused;
    uint32_t size = arguments.batch_rows;
    uint32_t lane = threadIdx.x % 32;
    uint32_t *own = counts + 2 * threadIdx.x;
    own[0] = own[1] = 0;
    __syncthreads();
    await(turn);
#pragma unroll 8
    for (uint32_t choice = threadIdx.x; choice < fused.rows; choice += sort_threads) {
        uint32_t expert = fused.experts[choice] - fused.first_expert;
        if (expert < fused.expert_count) {
            atomicAdd(&counts[expert], 1U);
        }
    }
    __syncthreads();
    /* Batches in the high half, and choices in the low. */
    uint64_t total =
        uint64_t(divide_up(own[0], size) + divide_up(own[1], size)) << 32 | (own[0] + own[1]);
    uint64_t through = lanes_prefix(total, lane);
    if (lane == 31) {
        warp_totals[threadIdx.x / 32] = through;
    }
    __syncthreads();
    uint64_t warps = lanes_prefix(warp_totals[lane], lane);
    uint64_t before =
        through - total + __shfl_sync(all_lanes, warps - warp_totals[lane], threadIdx.x / 32);
    uint32_t used = uint32_t(__shfl_sync(all_lanes, warps, 31) >> 32);
    uint32_t batch = uint32_t(before >> 32);
    uint32_t start = uint32_t(before);
    for (uint32_t index = 0; index < 2; index++) {
        uint32_t count = own[index];
        for (uint32_t done = 0; done < count && blockIdx.x == 0; done += size) {
            fused.batches[batch++] = {2 * threadIdx.x + index, start + done,
                                      least(size, count - done)};
        }
        own[index] = start;
        start += count;
    }
    for (batch = used + threadIdx.x; batch < arguments.batch_limit && blockIdx.x == 0;
         batch += sort_threads) {
        fused.batches[batch].count = 0;
    }
    __syncthreads();
#pragma unroll 8
    for (uint32_t choice = threadIdx.x; choice < fused.rows; choice += sort_threads) {
        uint32_t expert = fused.experts[choice] - fused.first_expert;
        if (expert < fused.expert_count && (expert & (gridDim.x - 1)) == blockIdx.x) {
            fused.order[atomicAdd(&counts[expert], 1U)] = choice;
        }
    }
}

void cuda_run_masked_top_k(cuda_queue *queue, const cuda_top_k *top_k, const uint64_t *masks) {
    dim3 grid(top_k->rows, divide_up(top_k->columns, 8 * CUDA_SLICE_COLUMNS));
    launch(queue, "survey", survey_slices, {grid, dim3(32, 8)}, Ranking{*top_k, masks});
    launch(queue, "pick", pick_candidates, {top_k->rows, pick_threads}, Ranking{*top_k, masks});
}

void cuda_run_top_k(cuda_queue *queue, const cuda_top_k *top_k) {
    cuda_run_masked_top_k(queue, top_k, NULL);
}

void cuda_run_draw(cuda_queue *queue, const cuda_draw *draw) {
    launch(queue, "draw", draw_tokens, {draw->row_count, 32}, *draw);
}

void cuda_run_route(cuda_queue *queue, const cuda_route *route) {
    auto kernel = route->expert_count <= 128   ? route_rows<4>
                  : route->expert_count <= 256 ? route_rows<8>
                  : route->expert_count <= 512 ? route_rows<16>
                                               : route_rows<CUDA_MAX_EXPERTS / 32>;
    launch(queue, "route", kernel, {divide_up(route->rows, 4), dim3(32, 4)}, *route);
}

void cuda_sort_choices(cuda_queue *queue, const cuda_fused_matmul *fused, uint32_t batch_rows) {
    launch(queue, "sort", sort_choices, {fused->rows > 2048 ? 16U : 1U, sort_threads},
           Sorting{*fused, batch_rows,
                   cuda_batch_limit(fused->rows, fused->expert_count, batch_rows)});
}
