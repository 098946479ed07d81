/* Routing by sigmoid or softplus scores. A block takes a token, and a thread an expert, or a few.
 */
#include "routing.h"

#include "ranking.cuh"
#include "scoring.cuh"

constexpr uint32_t most_threads = 512;
constexpr uint32_t most_held = CUDA_MAX_EXPERTS / most_threads;

/* Thread g judges group g, by the sum of its two greatest values. Gives a bit for each kept one. */
DEVICE uint32_t best_groups(const cuda_scored_route &scored, const uint32_t *grades) {
    uint32_t size = scored.route.expert_count / scored.groups;
    uint32_t lane = threadIdx.x % 32;
    uint2 best = {};
    for (uint32_t index = 0; index < size && lane < scored.groups; index++) {
        uint32_t grade = grades[lane * size + index];
        best =
            grade > best.x ? uint2{grade, best.x} : uint2{best.x, grade > best.y ? grade : best.y};
    }
    uint32_t own = grade_of(value_of_grade(best.x) + value_of_grade(best.y));
    uint32_t rank = 0;
    for (uint32_t group = 0; group < scored.groups; group++) {
        uint32_t other = __shfl_sync(all_lanes, own, group);
        rank += other > own || (other == own && group < lane);
    }
    return __ballot_sync(all_lanes, rank < scored.groups_used);
}

/* A grade that all chosen experts reach, and few others: of the greatest in each of 32 sets, the
 * one that `used` of those reach. Each warp finds it. */
DEVICE uint32_t least_grade(const cuda_route &route, const uint32_t *grades) {
    uint32_t own = 0;
#pragma unroll 4
    for (uint32_t id = threadIdx.x % 32; id < route.expert_count; id += 32) {
        own = grades[id] > own ? grades[id] : own;
    }
    uint32_t reaching = 0;
#pragma unroll
    for (uint32_t lane = 0; lane < 32; lane++) {
        reaching += __shfl_sync(all_lanes, own, lane) >= own;
    }
    return __reduce_max_sync(all_lanes, reaching >= route.used ? own : 0);
}

/* For one warp, from the chosen experts' scores. */
DEVICE void weigh(const cuda_scored_route &scored, const float *scores) {
    const cuda_route &route = scored.route;
    float sum = 0;
    for (uint32_t rank = threadIdx.x; rank < route.used; rank += 32) {
        sum += scores[rank];
    }
    float divisor = route.normalize ? lanes_sum(sum) + 1e-20F : 1;
    for (uint32_t rank = threadIdx.x; rank < route.used; rank += 32) {
        route.weights[size_t(blockIdx.x) * route.used + rank] =
            scores[rank] / divisor * scored.scale;
    }
}

/* Shared memory has each expert's grade, later the chosen ones' scores, and after those the
 * candidates, each as its grade above its id's complement. */
template <int Held> KERNEL(route_by_scores, cuda_scored_route, most_threads) {
    __shared__ uint32_t candidate_count;
    const cuda_route &route = arguments.route;
    uint32_t *grades = &place<uint32_t>(shared_memory(), 0);
    uint64_t *candidates = &place<uint64_t>(shared_memory(), divide_up(route.expert_count, 2));
    auto each = [&](auto visit) {
#pragma unroll
        for (uint32_t index = 0; index < Held; index++) {
            if (uint32_t id = index * blockDim.x + threadIdx.x; id < route.expert_count) {
                visit(index, id);
            }
        }
    };
    float biases[Held];
    float scores[Held];
    uint32_t own[Held];
    each([&](uint32_t index, uint32_t id) {
        biases[index] = arguments.bias ? arguments.bias[id] : 0;
    });
    if (threadIdx.x == 0) {
        candidate_count = 0;
    }
    await(turn);
    each([&](uint32_t index, uint32_t id) {
        scores[index] =
            score_of(arguments.scoring, route.logits[size_t(blockIdx.x) * route.expert_count + id]);
        grades[id] = own[index] = grade_of(scores[index] + biases[index]);
    });
    __syncthreads();
    if (arguments.groups) {
        uint32_t kept = best_groups(arguments, grades);
        __syncthreads();
        each([&](uint32_t index, uint32_t id) {
            uint32_t group = id / (route.expert_count / arguments.groups);
            grades[id] = own[index] = kept >> group & 1 ? own[index] : 0;
        });
        __syncthreads();
    }
    uint32_t least = least_grade(route, grades);
    each([&](uint32_t index, uint32_t id) {
        if (own[index] >= least) {
            candidates[atomicAdd(&candidate_count, 1U)] = uint64_t(own[index]) << 32 | ~id;
        }
    });
    __syncthreads();
    each([&](uint32_t index, uint32_t id) {
        uint32_t count = own[index] >= least ? candidate_count : 0;
        uint32_t rank = 0;
#pragma unroll 4
        for (uint32_t other = 0; other < count; other++) {
            rank += candidates[other] > (uint64_t(own[index]) << 32 | ~id);
        }
        if (count > 0 && rank < route.used) {
            route.experts[size_t(blockIdx.x) * route.used + rank] = int32_t(id);
            place<float>(grades, rank) = scores[index];
        }
    });
    __syncthreads();
    if (threadIdx.x < 32) {
        weigh(arguments, &at<float>(grades, 0));
    }
}

void cuda_route_by_scores(cuda_queue *queue, const cuda_scored_route *scored) {
    uint32_t count = scored->route.expert_count;
    bool few = count <= most_threads && scored->route.rows <= queue->multiprocessors;
    launch(queue, "route", few ? route_by_scores<1> : route_by_scores<most_held>,
           {scored->route.rows, 32 * divide_up(count, few ? 32 : 32 * most_held),
            (divide_up(count, 2) + count) * uint32_t(sizeof(uint64_t))},
           *scored);
}
