/* Routing by a softmax. A warp takes a token, and a lane every 32nd of its choices. */
#ifndef SPK_CUDA_ROUTE_CUH
#define SPK_CUDA_ROUTE_CUH

#include "ranking.cuh"

#include <math.h>

/* exp(value - greatest), which is 0 for -infinity even when all are. */
DEVICE float share_of(float value, float greatest) {
    return value == -INFINITY ? 0 : __expf(value - greatest);
}

DEVICE float share_of_grade(uint32_t grade, uint32_t greatest) {
    return grade ? share_of(value_of_grade(grade), value_of_grade(greatest)) : 0;
}

/* Stores the first `used` choices, and unless `weights` is NULL, what each weighs among those. */
template <int Held>
DEVICE void route_row(const cuda_route &route, const float *logits, uint32_t used, int32_t *experts,
                      float *weights) {
    uint32_t grades[Held];
#pragma unroll
    for (uint32_t index = 0; index < Held; index++) {
        uint32_t id = Held * threadIdx.x + index;
        grades[index] = id < route.expert_count ? grade_of(logits[id]) : 0;
    }
    uint32_t greatest = 0;
    float sum = 0;
    float first_share = 0;
    for (uint32_t first = 0; first < used; first += 32) {
        uint32_t mine = 0;
#pragma unroll 1
        for (uint32_t rank = first; rank < least(first + 32, used); rank++) {
            uint32_t grade = take_greatest(grades, experts[rank]);
            greatest = rank == 0 ? grade : greatest;
            mine = rank == first + threadIdx.x ? grade : mine;
        }
        if (!weights) {
            return;
        }
        float share = share_of_grade(mine, greatest);
        sum += share;
        if (first == 0) {
            first_share = share;
        } else if (first + threadIdx.x < used) {
            weights[first + threadIdx.x] = share;
        }
    }
    if (!route.normalize) {
#pragma unroll
        for (uint32_t grade : grades) {
            sum += share_of_grade(grade, greatest);
        }
    }
    sum = lanes_sum(sum);
    for (uint32_t rank = threadIdx.x; rank < used; rank += 32) {
        weights[rank] = (rank < 32 ? first_share : weights[rank]) / sum;
    }
}

#endif
