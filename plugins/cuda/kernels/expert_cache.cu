/* The GPU keeps its caches of experts by itself, so that a step needs no host and replays as a
 * graph. A miss takes the slot that has been unused the longest. An expert has the same bits in any
 * place, so nothing here changes a result. */
#include "launch.cuh"

constexpr uint32_t threads = 512;

/* How many slots have been unused for longer, or as long and come before this one. */
DEVICE uint32_t rank_by_age(const uint32_t *ages, uint32_t count, uint32_t slot) {
    uint32_t rank = 0;
#pragma unroll 8
    for (uint32_t other = 0; other < count; other++) {
        rank += ages[other] > ages[slot] || (ages[other] == ages[slot] && other < slot);
    }
    return rank;
}

/* A block takes one cache. No expert that these choices name loses its slot. */
KERNEL(place_experts, cuda_fetch, threads) {
    __shared__ uint32_t chosen[CUDA_MAX_EXPERTS];
    __shared__ uint32_t ages[CUDA_MAX_EXPERTS];
    __shared__ uint32_t hit_count;
    __shared__ uint32_t miss_count;
    const cuda_expert_cache &cache = arguments.caches[blockIdx.x];
    cuda_ledger &ledger = *cache.ledger;
    size_t plane_bytes =
        size_t(divide_up(cache.slots.rows, CUDA_TILE_ROWS)) * cache.slots.tile_bytes;
    for (uint32_t expert = threadIdx.x; expert < cache.expert_count; expert += threads) {
        chosen[expert] = 0;
    }
    if (threadIdx.x == 0) {
        hit_count = miss_count = 0;
    }
    await(turn);
    uint32_t now = ledger.clock + 1;
    for (uint32_t slot = threadIdx.x; slot < cache.slot_count; slot += threads) {
        ages[slot] =
            (now - ledger.last_use[slot]) | 0x80000000; /* never 0, however the clock wraps */
    }
    __syncthreads();
    for (uint32_t choice = threadIdx.x; choice < arguments.choice_count; choice += threads) {
        uint32_t expert = arguments.choices[choice];
        if (atomicExch(&chosen[expert], 1U)) {
            continue;
        }
        if (uint32_t slot = ledger.slot_of[expert]) {
            ledger.last_use[slot - 1] = now;
            ages[slot - 1] = 0;
            atomicAdd(&hit_count, 1U);
        } else {
            ledger.misses[atomicAdd(&miss_count, 1U)] = uint16_t(expert);
        }
    }
    __syncthreads();
    uint32_t taken = least(miss_count, cache.slot_count - hit_count);
    for (uint32_t slot = threadIdx.x; taken > 0 && slot < cache.slot_count; slot += threads) {
        uint32_t rank = rank_by_age(ages, cache.slot_count, slot);
        if (rank < taken) {
            uint32_t expert = ledger.misses[rank];
            if (uint32_t former = ledger.expert_of[slot]) {
                ledger.slot_of[former - 1] = 0;
            }
            ledger.expert_of[slot] = uint16_t(expert + 1);
            ledger.slot_of[expert] = uint16_t(slot + 1);
            ledger.last_use[slot] = now;
            ledger.planes[expert] = cache.slots.tiles + slot * plane_bytes;
        }
    }
    for (uint32_t miss = taken + threadIdx.x; miss < miss_count; miss += threads) {
        ledger.planes[ledger.misses[miss]] = cache.spare + (miss - taken) * plane_bytes;
    }
    if (threadIdx.x == 0) {
        ledger.clock = now;
        ledger.miss_count = miss_count;
        if (turn.timeline) {
            atomicAdd(&turn.timeline->expert_hits, 1ULL * hit_count);
            atomicAdd(&turn.timeline->expert_misses, 1ULL * miss_count);
        }
    }
}

void cuda_place_experts(cuda_queue *queue, const cuda_fetch *fetch) {
    launch(queue, "place", place_experts, {fetch->cache_count, threads}, *fetch);
}
