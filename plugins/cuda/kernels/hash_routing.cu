/* Routing by a table. A warp takes a token, and a lane one of its entries. */
#include "compression.h"

#include "scoring.cuh"

KERNEL(route_by_hash, cuda_hash_route, 128) {
    const cuda_route &route = arguments.route;
    size_t row = blockIdx.x * blockDim.y + threadIdx.y;
    uint32_t lane = threadIdx.x;
    await(turn);
    if (row >= route.rows) {
        return;
    }
    size_t id = least(arguments.ids[row], arguments.table_rows - 1);
    float entry = arguments.table[id * route.used + least(lane, route.used - 1)];
    uint32_t expert = uint32_t(fminf(fmaxf(entry, 0), float(route.expert_count - 1)));
    float logit = route.logits[row * route.expert_count + expert];
    float score = lane < route.used ? score_of(SPK_SCORING_SQRT_SOFTPLUS, logit) : 0;
    float factor = arguments.scale / (lanes_sum(score) + 1e-20F);
    /* Of the first 32 experts, enough are spare for any repeats. */
    uint32_t taken = 0;
    float weight = 0;
    bool first = true;
    for (uint32_t other = 0; other < route.used; other++) {
        uint32_t named = __shfl_sync(all_lanes, expert, other);
        float its = __shfl_sync(all_lanes, score, other);
        taken |= named < 32 ? 1U << named : 0;
        weight += named == expert ? its : 0;
        first = first && (named != expert || other >= lane);
    }
    uint32_t firsts = __ballot_sync(all_lanes, first);
    uint32_t rank = __popc((first ? firsts : ~firsts) & ((1U << lane) - 1));
    if (lane >= route.used) {
        return;
    }
    for (uint32_t passed = 0; !first && passed < rank; passed++) {
        taken |= taken + 1;
    }
    size_t index = row * route.used + (first ? rank : __popc(firsts) + rank);
    route.experts[index] = first ? int32_t(expert) : __ffs(~taken) - 1;
    route.weights[index] = first ? weight * factor : 0;
}

void cuda_route_by_hash(cuda_queue *queue, const cuda_hash_route *hashed) {
    launch(queue, "route", route_by_hash, {divide_up(hashed->route.rows, 4), dim3(32, 4)}, *hashed);
}
