/* The memory model. Sizes of packed weights and of scratch come from the plugins themselves. */
#include "core/place/budget.h"

#include "core/graph/shard.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of a device's room, a cache that nobody asked for takes so much; and less where the memory is a
 * machine's own, which its other programs share. */
#define UNASKED_SHARE 0.85
#define UNASKED_HOST_SHARE 0.5

typedef struct value_note {
    uint32_t counted; /* a bit for each device */
    size_t last_use;
} value_note;

uint64_t spk_usage_total(const spk_usage *usage) {
    return usage->weights + usage->cache + usage->state + usage->scratch;
}

static bool uses_weight(const spk_network *network, const spk_weight *weight, uint32_t device) {
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        for (size_t j = 0; operation->device == device && j < SPK_MAX_INPUTS; j++) {
            const spk_tensor *input = operation->node.inputs[j];
            if (input && spk_value_of(input)->weight == weight) {
                return true;
            }
        }
    }
    return false;
}

static void count_input(const spk_network *const *networks, size_t index, const spk_tensor *input,
                        uint64_t bytes, uint32_t device, spk_budget *budget) {
    spk_usage *usage = &budget->devices[device];
    const spk_weight *weight = spk_value_of(input)->weight;
    if (spk_value_of(input)->twin) {
        return;
    }
    for (size_t i = 0; weight && i < index; i++) {
        if (uses_weight(networks[i], weight, device)) {
            return;
        }
    }
    if (input->role == SPK_ROLE_MATRIX || input->role == SPK_ROLE_CONSTANT) {
        usage->weights += bytes;
        budget->upload_bytes += spk_plain_bytes(input);
    } else if (spk_value_of(input)->group == SPK_CACHE_FULL) {
        usage->cache += bytes;
    } else if (spk_value_of(input)->group != SPK_CACHE_NONE) {
        usage->state += bytes;
    } else if (input->role == SPK_ROLE_EXCHANGE) {
        usage->scratch += bytes;
    }
}

/* Ports that a node reads are counted as its inputs. */
static uint64_t unread_port_bytes(const spk_value *result) {
    return result->port == SPK_PORT_HIDDEN_OUT && result->users == 0 && !result->twin
               ? spk_plain_bytes(&result->tensor)
               : 0;
}

static void note_last_uses(const spk_network *network, value_note *notes) {
    for (size_t i = 0; i < network->operation_count; i++) {
        for (size_t j = 0; j < SPK_MAX_INPUTS; j++) {
            const spk_tensor *input = network->operations[i].node.inputs[j];
            if (input) {
                notes[input->index].last_use = i;
            }
        }
    }
}

static spk_status measure_network(const spk_device_set *devices, const spk_network *const *networks,
                                  size_t index, value_note *notes, spk_budget *budget,
                                  spk_error *error) {
    const spk_network *network = networks[index];
    note_last_uses(network, notes);
    uint64_t live = 0;
    uint64_t peaks[SPK_MAX_DEVICES] = {0};
    uint64_t between_slices = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_node *node = &network->operations[i].node;
        uint32_t device = network->operations[i].device;
        between_slices =
            spk_network_starts_slice(network, i) ? SPK_MAX(between_slices, live) : between_slices;
        spk_support support;
        spk_status status = spk_device_ask(devices->all[device], node, &support, error);
        SPK_TRY(spk_device_result(devices->all[device], status, error));
        for (size_t j = 0; j < SPK_MAX_OUTPUTS && node->outputs[j]; j++) {
            bool temporary = node->outputs[j]->role == SPK_ROLE_TEMPORARY;
            live += temporary ? spk_plain_bytes(node->outputs[j]) : 0;
            budget->devices[device].scratch += unread_port_bytes(spk_value_of(node->outputs[j]));
        }
        peaks[device] = SPK_MAX(peaks[device], live + support.scratch_bytes);
        for (size_t j = 0; j < SPK_MAX_INPUTS; j++) {
            const spk_tensor *input = node->inputs[j];
            value_note *note = input ? &notes[input->index] : NULL;
            if (note && input->role == SPK_ROLE_TEMPORARY) {
                live -= note->last_use == i ? spk_plain_bytes(input) : 0;
                note->last_use += note->last_use == i; /* a node may read it twice */
            } else if (note && !(note->counted & (1U << device))) {
                note->counted |= 1U << device;
                count_input(networks, index, input, support.input_bytes[j], device, budget);
            }
        }
    }
    for (size_t d = 0; d < devices->count; d++) {
        budget->devices[d].scratch += peaks[d];
    }
    /* On each track, and on one for steps that are not interrupted, a slice reads one set of
     * buffers and writes another. */
    budget->devices[network->operations[0].device].scratch +=
        between_slices * 2 * (network->is_tower ? 1 : SPK_TRACKS + 1);
    return SPK_OK;
}

spk_status spk_budget_measure(const spk_device_set *devices, const spk_network *networks,
                              size_t count, spk_budget *budget, spk_error *error) {
    memset(budget, 0, sizeof *budget);
    const spk_network *placed[SPK_NETWORKS * SPK_MAX_RANKS];
    size_t placed_count = 0;
    for (size_t i = 0; i < count; i++) {
        for (uint32_t r = 0; r < SPK_MAX(networks[i].rank_count, 1); r++) {
            placed[placed_count++] = networks[i].ranks ? &networks[i].ranks[r] : &networks[i];
        }
    }
    if (networks[SPK_TOWER].operation_count > 0) {
        placed[placed_count++] = &networks[SPK_TOWER];
    }
    for (uint32_t r = 0; r < networks->rank_count; r++) {
        budget->devices[r].scratch =
            SPK_GROUP_BYTES((uint64_t)networks->capacity.tokens * spk_network_widest_sum(networks));
    }
    for (size_t i = 0; i < placed_count; i++) {
        value_note *notes = calloc(placed[i]->value_count, sizeof *notes);
        if (!notes) {
            return spk_fail_memory(error, "the memory plan");
        }
        spk_status status = measure_network(devices, placed, i, notes, budget, error);
        free(notes);
        SPK_TRY(status);
    }
    return SPK_OK;
}

uint64_t spk_headroom_shortfall(const spk_headroom *headroom) {
    uint64_t total = spk_usage_total(&headroom->usage);
    return total - SPK_MIN(total, headroom->room);
}

static void keep_tighter(spk_headroom *tightest, size_t device, spk_usage usage, uint64_t room,
                         double share) {
    double spare = share * ((double)room - (double)(spk_usage_total(&usage) - usage.cache));
    double caches = usage.cache ? spare / (double)usage.cache : copysign(INFINITY, spare);
    if (caches < tightest->caches) {
        *tightest = (spk_headroom){caches, device, usage, room};
    }
}

bool spk_is_host_pool(const char *pool) {
    return strcmp(pool, SPK_HOST_POOL) == 0 ||
           strncmp(pool, SPK_HOST_POOL "@", sizeof SPK_HOST_POOL) == 0;
}

static spk_headroom find_tightest(const spk_device_set *devices, const spk_budget *budget,
                                  double share, double host_share) {
    spk_headroom tightest = {.caches = INFINITY};
    for (size_t d = 0; d < devices->count; d++) {
        const spk_open_device *device = devices->all[d];
        if (spk_usage_total(&budget->devices[d]) == 0) {
            continue;
        }
        spk_usage pool = {0};
        for (size_t other = 0; other < devices->count; other++) {
            if (strcmp(devices->all[other]->info.pool, device->info.pool) == 0) {
                pool.weights += budget->devices[other].weights;
                pool.cache += budget->devices[other].cache;
                pool.state += budget->devices[other].state;
                pool.scratch += budget->devices[other].scratch;
            }
        }
        keep_tighter(&tightest, d, pool, spk_pool_room(device),
                     spk_is_host_pool(device->info.pool) ? host_share : share);
        if (device->memory_cap) {
            keep_tighter(&tightest, d, budget->devices[d], device->memory_cap, share);
        }
    }
    return tightest;
}

spk_headroom spk_budget_headroom(const spk_device_set *devices, const spk_budget *budget) {
    return find_tightest(devices, budget, 1, 1);
}

double spk_budget_unasked_caches(const spk_device_set *devices, const spk_budget *budget) {
    return find_tightest(devices, budget, UNASKED_SHARE, UNASKED_HOST_SHARE).caches;
}
