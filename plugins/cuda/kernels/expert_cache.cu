/* The GPU keeps its caches of experts by itself, so that a step needs no host and replays as a
 * graph. A cache holds the experts that have been chosen most often of late: a miss takes the slot
 * of one that has been chosen less, or else passes through scratch. An expert has the same bits in
 * any place, so nothing here changes a result. */
#include "launch.cuh"

#include <math.h>

constexpr uint32_t threads = 512;
/* In tokens. A long prompt counts as its last few hundred would. */
constexpr float half_life = 256;

/* How many items are less than this one, or equal and before it. */
DEVICE uint32_t rank_of(const float *items, uint32_t count, uint32_t own) {
    uint32_t rank = 0;
#pragma unroll 8
    for (uint32_t other = 0; other < count; other++) {
        rank += items[other] < items[own] || (items[other] == items[own] && other < own);
    }
    return rank;
}

struct Placing {
    uint32_t counts[CUDA_MAX_EXPERTS];
    float slot_worths[CUDA_MAX_EXPERTS];
    float miss_worths[CUDA_MAX_EXPERTS]; /* negated, so that the best come first */
    uint16_t misses[CUDA_MAX_EXPERTS];
    uint32_t hit_count;
    uint32_t miss_count;
    uint32_t admitted;
};

DEVICE void count_choices(Placing &shared, const cuda_fetch &fetch, const Turn &turn) {
    for (uint32_t index = threadIdx.x; index < CUDA_MAX_EXPERTS; index += threads) {
        shared.counts[index] = 0;
        shared.slot_worths[index] = -1; /* an empty one takes any miss */
    }
    if (threadIdx.x == 0) {
        shared.hit_count = shared.miss_count = shared.admitted = 0;
    }
    __syncthreads();
    await(turn);
    for (uint32_t choice = threadIdx.x; choice < fetch.choice_count; choice += threads) {
        atomicAdd(&shared.counts[fetch.choices[choice]], 1U);
    }
    __syncthreads();
}

/* Adds this step's choices of an expert to its uses, and returns those. */
DEVICE float note_uses(const Placing &shared, const cuda_fetch &fetch, cuda_ledger &ledger,
                       uint32_t expert) {
    if (!fetch.choices) {
        return ledger.uses[expert];
    }
    float age = fetch.tokens / half_life;
    float fading = power_of_two(-age);
    return ledger.uses[expert] =
               fmaf(ledger.uses[expert], fading, (1 - fading) / age * shared.counts[expert]);
}

/* Notes what each expert is worth as a miss or in its slot. A chosen one stays. */
DEVICE void appraise(Placing &shared, const cuda_fetch &fetch, const cuda_expert_cache &cache) {
    cuda_ledger &ledger = *cache.ledger;
    for (uint32_t expert = threadIdx.x; expert < cache.expert_count; expert += threads) {
        uint32_t slot = ledger.slot_of[expert];
        float uses = note_uses(shared, fetch, ledger, expert);
        bool chosen = !fetch.choices || shared.counts[expert] > 0;
        ledger.missed[expert] = !slot;
        if (slot) {
            shared.slot_worths[slot - 1] = chosen ? INFINITY : uses;
        }
        if (chosen && slot) {
            atomicAdd(&shared.hit_count, 1U);
        } else if (chosen) {
            uint32_t miss = atomicAdd(&shared.miss_count, 1U);
            shared.misses[miss] = uint16_t(expert);
            shared.miss_worths[miss] = -uses;
        }
    }
}

/* The best miss meets the worst slot, the second best the second worst, and so on. */
DEVICE void admit(Placing &shared, const cuda_expert_cache &cache) {
    cuda_ledger &ledger = *cache.ledger;
    size_t bytes = size_t(divide_up(cache.slots.rows, CUDA_TILE_ROWS)) * cache.slots.tile_bytes;
    uint32_t misses = shared.miss_count;
    uint32_t *ranked = shared.counts;
    for (uint32_t miss = threadIdx.x; miss < misses; miss += threads) {
        ranked[rank_of(shared.miss_worths, misses, miss)] = miss;
    }
    __syncthreads();
    for (uint32_t slot = threadIdx.x; misses > 0 && slot < cache.slot_count; slot += threads) {
        uint32_t rank = rank_of(shared.slot_worths, cache.slot_count, slot);
        if (rank < misses && shared.slot_worths[slot] < -shared.miss_worths[ranked[rank]]) {
            uint32_t expert = shared.misses[ranked[rank]];
            if (uint32_t former = ledger.expert_of[slot]) {
                ledger.slot_of[former - 1] = 0;
            }
            ledger.expert_of[slot] = uint16_t(expert + 1);
            ledger.slot_of[expert] = uint16_t(slot + 1);
            ledger.planes[expert] = cache.slots.tiles + slot * bytes;
            atomicAdd(&shared.admitted, 1U);
        }
    }
    __syncthreads();
    for (uint32_t rank = threadIdx.x; rank < misses; rank += threads) {
        uint32_t expert = shared.misses[ranked[rank]];
        ledger.misses[rank] = uint16_t(expert);
        if (rank >= shared.admitted) {
            ledger.planes[expert] = cache.spare + (rank - shared.admitted) * bytes;
        }
    }
}

/* A block takes one cache. */
KERNEL(place_experts, cuda_fetch, threads) {
    __shared__ Placing shared;
    const cuda_expert_cache &cache = arguments.caches[blockIdx.x];
    count_choices(shared, arguments, turn);
    appraise(shared, arguments, cache);
    __syncthreads();
    admit(shared, cache);
    if (threadIdx.x == 0) {
        cache.ledger->miss_count = shared.miss_count;
        if (turn.timeline) {
            atomicAdd(&turn.timeline->expert_hits, 1ULL * shared.hit_count);
            atomicAdd(&turn.timeline->expert_misses, 1ULL * shared.miss_count);
        }
    }
}

KERNEL(count_uses, cuda_fetch, threads) {
    __shared__ Placing shared;
    const cuda_expert_cache &cache = arguments.caches[blockIdx.x];
    count_choices(shared, arguments, turn);
    for (uint32_t expert = threadIdx.x; expert < cache.expert_count; expert += threads) {
        note_uses(shared, arguments, *cache.ledger, expert);
    }
}

void cuda_count_uses(cuda_queue *queue, const cuda_fetch *fetch) {
    launch(queue, "count uses", count_uses, {fetch->cache_count, threads}, *fetch);
}

void cuda_place_experts(cuda_queue *queue, const cuda_fetch *fetch) {
    launch(queue, "place", place_experts, {fetch->cache_count, threads}, *fetch);
}
