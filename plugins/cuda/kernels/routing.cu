/* Routing by sigmoid or softplus scores. A warp takes a token, and a lane some adjacent experts. */
#include "routing.h"

#include "ranking.cuh"
#include "scoring.cuh"

/* The sum of the two greatest values among `size` experts from `first` on. */
template <int Held>
DEVICE float worth_of_group(const uint32_t (&grades)[Held], uint32_t first, uint32_t size) {
    uint32_t members[Held];
#pragma unroll
    for (uint32_t index = 0; index < Held; index++) {
        members[index] = Held * threadIdx.x + index - first < size ? grades[index] : 0;
    }
    int32_t id;
    float greatest = value_of_grade(take_greatest(members, id));
    return greatest + value_of_grade(take_greatest(members, id));
}

/* Lane g judges group g. */
template <int Held>
DEVICE void keep_best_groups(const cuda_scored_route &scored, uint32_t (&grades)[Held]) {
    uint32_t size = scored.route.expert_count / scored.groups;
    uint32_t own = 0;
#pragma unroll 1
    for (uint32_t group = 0; group < scored.groups; group++) {
        uint32_t grade = grade_of(worth_of_group(grades, group * size, size));
        own = group == threadIdx.x ? grade : own;
    }
    uint32_t rank = 0;
    for (uint32_t group = 0; group < scored.groups; group++) {
        uint32_t other = __shfl_sync(all_lanes, own, group);
        rank += other > own || (other == own && group < threadIdx.x);
    }
    uint32_t kept = __ballot_sync(all_lanes, rank < scored.groups_used);
#pragma unroll
    for (uint32_t index = 0; index < Held; index++) {
        uint32_t group = (Held * threadIdx.x + index) / size;
        grades[index] = kept >> group % 32 & 1 ? grades[index] : 0;
    }
}

/* From the row's experts, which the warp has stored. */
DEVICE void weigh_by_scores(const cuda_scored_route &scored, size_t row) {
    const cuda_route &route = scored.route;
    const float *logits = route.logits + row * route.expert_count;
    float *weights = route.weights + row * route.used;
    float sum = 0;
    float first = 0;
    for (uint32_t rank = threadIdx.x; rank < route.used; rank += 32) {
        float score = score_of(scored.scoring, logits[route.experts[row * route.used + rank]]);
        sum += score;
        if (rank < 32) {
            first = score;
        } else {
            weights[rank] = score;
        }
    }
    float divisor = route.normalize ? lanes_sum(sum) + 1e-20F : 1;
    for (uint32_t rank = threadIdx.x; rank < route.used; rank += 32) {
        weights[rank] = (rank < 32 ? first : weights[rank]) / divisor * scored.scale;
    }
}

template <int Held> KERNEL(route_by_scores, cuda_scored_route, 128) {
    const cuda_route &route = arguments.route;
    size_t row = blockIdx.x * blockDim.y + threadIdx.y;
    await(turn);
    if (row >= route.rows) {
        return;
    }
    uint32_t grades[Held];
#pragma unroll
    for (uint32_t index = 0; index < Held; index++) {
        uint32_t id = least(Held * threadIdx.x + index, route.expert_count - 1);
        float biased = score_of(arguments.scoring, route.logits[row * route.expert_count + id]) +
                       (arguments.bias ? arguments.bias[id] : 0);
        grades[index] = id == Held * threadIdx.x + index ? grade_of(biased) : 0;
    }
    if (arguments.groups) {
        keep_best_groups(arguments, grades);
    }
#pragma unroll 1
    for (uint32_t rank = 0; rank < route.used; rank++) {
        take_greatest(grades, route.experts[row * route.used + rank]);
    }
    __syncwarp();
    weigh_by_scores(arguments, row);
}

void cuda_route_by_scores(cuda_queue *queue, const cuda_scored_route *scored) {
    uint32_t count = scored->route.expert_count;
    auto kernel = count <= 256   ? route_by_scores<8>
                  : count <= 512 ? route_by_scores<16>
                                 : route_by_scores<CUDA_MAX_EXPERTS / 32>;
    launch(queue, "route", kernel, {divide_up(scored->route.rows, 4), dim3(32, 4)}, *scored);
}
