/* Mapped experts on devices that keep a cache of them: how large it is, and what its misses cost.
 */
#ifndef SPK_CORE_EXPERT_CACHE_H
#define SPK_CORE_EXPERT_CACHE_H

#include "core/place/budget.h"
#include "core/place/cost.h"

typedef struct spk_expert_cache {
    uint64_t mapped; /* what all the device's mapped experts would take there; 0 for no cache */
    double chosen;   /* the bytes of those that one token uses */
    double share;    /* of them that it keeps */
    bool may_lock;   /* the host has room to keep them all in memory */
} spk_expert_cache;

bool spk_device_caches_experts(const spk_open_device *device);

/* Gives each cache the memory that the budget leaves, and adds that to its device's weights. */
spk_status spk_expert_caches_size(const spk_device_set *devices, const spk_network *networks,
                                  size_t count, spk_budget *budget, spk_expert_cache *caches,
                                  spk_error *error);

/* Adds the time of the misses that cross a bus, if tokens choose experts evenly. That of misses
 * which may need the disk is not known. */
void spk_expert_caches_cost(const spk_device_set *devices, const spk_expert_cache *caches,
                            uint32_t chunk, spk_cost *cost);

#endif
