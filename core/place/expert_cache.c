/* Sizes the caches of mapped experts. */
#include "core/place/expert_cache.h"

#include "loader/base/array.h"
#include "loader/host/host.h"
#include "support/fail.h"

#include <sparkplug/ext/borrow.h>

#include <math.h>
#include <string.h>

/* Of a machine's own memory, which its other programs and the page cache need too. */
#define HOST_SHARE 0.8

bool spk_device_caches_experts(const spk_open_device *device) {
    return spk_device_extension(device, SPK_EXTENSION_BORROW_CACHE) != NULL;
}

static spk_status count_mapped(const spk_device_set *devices, const spk_network *network,
                               bool decodes, spk_expert_cache *caches, spk_error *error) {
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_node *node = &operation->node;
        const spk_open_device *device = devices->all[operation->device];
        if (node->inputs[0]->role != SPK_ROLE_BORROWED || !spk_device_caches_experts(device)) {
            continue;
        }
        spk_support support;
        SPK_TRY(spk_device_result(device, spk_device_ask(device, node, &support, error), error));
        double used = decodes ? (double)node->inputs[2]->columns / node->inputs[0]->planes : 0;
        caches[operation->device].mapped += support.input_bytes[0];
        caches[operation->device].chosen += used * (double)support.input_bytes[0];
    }
    return SPK_OK;
}

static double spare_bytes(const spk_device_set *devices, const spk_budget *budget, size_t d) {
    const spk_open_device *device = devices->all[d];
    double spare = (double)spk_pool_room(device);
    for (size_t other = 0; other < devices->count; other++) {
        if (strcmp(devices->all[other]->info.pool, device->info.pool) == 0) {
            spare -= (double)spk_usage_total(&budget->devices[other]);
        }
    }
    spare *= spk_is_host_pool(device->info.pool) ? HOST_SHARE : 1;
    double capped = (double)spk_device_room(device) - (double)spk_usage_total(&budget->devices[d]);
    return fmax(fmin(spare, capped), 0);
}

spk_status spk_expert_caches_size(const spk_device_set *devices, const spk_network *networks,
                                  size_t count, spk_budget *budget, spk_expert_cache *caches,
                                  spk_error *error) {
    memset(caches, 0, SPK_MAX_DEVICES * sizeof *caches);
    for (size_t i = 0; i < count; i++) {
        SPK_TRY(count_mapped(devices, &networks[i], i == SPK_TARGET, caches, error));
    }
    double mapped = 0;
    for (size_t d = 0; d < devices->count; d++) {
        mapped += (double)caches[d].mapped;
    }
    uint64_t total = 0;
    uint64_t available = 0;
    if (mapped > 0) {
        spk_host_memory("", &total, &available);
    }
    for (size_t d = 0; d < devices->count; d++) {
        spk_expert_cache *cache = &caches[d];
        if (cache->mapped > 0) {
            cache->share = fmin(spare_bytes(devices, budget, d) / (double)cache->mapped, 1);
            /* On unified memory, that would hold a cached expert twice. */
            cache->may_lock = !spk_is_host_pool(devices->all[d]->info.pool) &&
                              mapped <= HOST_SHARE * (double)available;
            budget->devices[d].weights += (uint64_t)(cache->share * (double)cache->mapped);
        }
    }
    return SPK_OK;
}

/* A long chunk of a prompt chooses every expert. */
void spk_expert_caches_cost(const spk_device_set *devices, const spk_expert_cache *caches,
                            uint32_t chunk, spk_cost *cost) {
    uint32_t chunks = (SPK_PLANNED_PROMPT + chunk - 1) / chunk;
    for (size_t d = 0; d < devices->configured_count; d++) {
        if (caches[d].mapped > 0 && caches[d].share < 1) {
            double rate = caches[d].may_lock ? devices->rates[d].link : 0;
            double seconds = rate > 0 ? (1 - caches[d].share) / rate : NAN;
            cost->prefill += seconds * (double)caches[d].mapped * chunks;
            cost->decode += seconds * caches[d].chosen;
            cost->links += seconds * caches[d].chosen;
        }
    }
}
