/* What the kernels that choose the greatest grades share. */
#ifndef SPK_CUDA_RANKING_CUH
#define SPK_CUDA_RANKING_CUH

#include "launch.cuh"

DEVICE float value_of_grade(uint32_t grade) {
    return __uint_as_float(grade >> 31 ? grade & 0x7FFFFFFF : ~grade);
}

/* Takes the greatest of the warp's grades out, and stores its id. Each lane holds `Held`
 * consecutive ones, so the first of equals has the lowest id. */
template <int Held> DEVICE uint32_t take_greatest(uint32_t (&grades)[Held], int32_t &id) {
    uint32_t best = 0;
#pragma unroll
    for (uint32_t grade : grades) {
        best = grade > best ? grade : best;
    }
    uint32_t greatest = __reduce_max_sync(all_lanes, best);
    int found = 0;
#pragma unroll
    for (int index = Held - 1; index >= 0; index--) {
        found = grades[index] == best ? index : found;
    }
    bool won = __ballot_sync(all_lanes, best == greatest) << (31 - threadIdx.x) == 1U << 31;
#pragma unroll
    for (int index = 0; index < Held; index++) {
        grades[index] = won && index == found ? 0 : grades[index];
    }
    if (won) {
        id = Held * threadIdx.x + found;
    }
    return greatest;
}

#endif
