/* What placed networks will take of each device's memory, before anything is allocated. */
#ifndef SPK_CORE_BUDGET_H
#define SPK_CORE_BUDGET_H

#include "core/devices/device_set.h"
#include "core/graph/network.h"

/* The drafter, where it is a network, keeps its keys, values and states under the same page and
 * slot numbers as the target, so that one sequence state serves both. It may have a second network
 * over the same caches, which only generates. */
enum {
    SPK_TARGET,
    SPK_DRAFTER,
    SPK_SECOND_DRAFTER,
    SPK_TOWER, /* it has no sequences, so no count of networks includes it; empty without one */
    SPK_NETWORKS
};

typedef struct spk_usage {
    uint64_t weights; /* as packed; of mapped experts, only a cache */
    uint64_t cache;   /* what grows with the context */
    uint64_t state;   /* what does not: recurrent state, and the sliding layers' keys and values */
    uint64_t scratch; /* temporaries, exchange buffers, and what kernels ask for */
} spk_usage;

typedef struct spk_budget {
    spk_usage devices[SPK_MAX_DEVICES];
    uint64_t upload_bytes; /* what loading will read */
} spk_budget;

/* A weight that several of the networks use on one device counts once. */
spk_status spk_budget_measure(const spk_device_set *devices, const spk_network *networks,
                              size_t count, spk_budget *budget, spk_error *error);

uint64_t spk_usage_total(const spk_usage *usage);

/* A machine's own memory. Another machine's is "host@MACHINE". */
bool spk_is_host_pool(const char *pool);

/* The limit that binds first: a device's cap, or the pool that it may share with others. */
typedef struct spk_headroom {
    double caches; /* how many times the budget's KV cache fits beside all the rest */
    size_t device;
    spk_usage usage; /* of all that the limit covers */
    uint64_t room;
} spk_headroom;

/* The bytes by which it is passed; 0 if it is not. */
uint64_t spk_headroom_shortfall(const spk_headroom *headroom);
spk_headroom spk_budget_headroom(const spk_device_set *devices, const spk_budget *budget);
/* How many times the budget's KV cache may be taken for a context that nobody asked for. */
double spk_budget_unasked_caches(const spk_device_set *devices, const spk_budget *budget);

#endif
