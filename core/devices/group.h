/* The ranks of a tensor split: devices, here or remote, that run one step together and add up
 * their parts as they go. One thread uses a group at a time. Messages name the device at fault. */
#ifndef SPK_CORE_GROUP_H
#define SPK_CORE_GROUP_H

#include "loader/devices.h"

#include <sparkplug/ext/remote.h>

typedef struct spk_group spk_group;

/* Rank r is devices[r]: 2 to SPK_MAX_RANKS distinct ones, each with SPK_CAPABILITY_ALL_REDUCE, that
 * outlive the group. `most_floats` is the greatest rows x columns of any SPK_OP_ALL_REDUCE; a rank
 * holds SPK_GROUP_BYTES for it. `collective` is placement.collective, or NULL for "auto". */
spk_status spk_group_open(spk_open_device *const *devices, uint32_t count, uint64_t most_floats,
                          const char *collective, spk_group **group, spk_error *error);
/* Its plans have been destroyed. NULL is fine. */
void spk_group_close(spk_group *group);

/* Of host memory, at most: the part, the sum, and what is on its way in and out. */
#define SPK_GROUP_BYTES(most_floats) ((uint64_t)(most_floats)*5 * sizeof(float))

uint32_t spk_group_size(const spk_group *group);
spk_open_device *spk_group_device(const spk_group *group, uint32_t rank);
uint64_t spk_group_capacity(const spk_group *group);

/* The plan is destroyed by its device's `destroy_plan`, and run only by spk_group_run. */
spk_status spk_group_compile(spk_group *group, uint32_t rank, const spk_graph *graph,
                             spk_plan **plan, spk_error *error);

/* Runs submits[r] on plans[r], all at once and to their end. The first failure cancels the other
 * ranks and is the one reported; every later step fails with it too. */
spk_status spk_group_run(spk_group *group, spk_plan *const *plans, const spk_submit *submits,
                         spk_error *error);

/* A reduction of B bytes a rank takes latency_seconds + B / bytes_per_second. */
typedef struct spk_group_speed {
    double latency_seconds;
    double bytes_per_second;
} spk_group_speed;

/* Times real plans, for some tens of milliseconds or some tens of round trips. The bandwidth is
 * good from a group of 2^18 floats up. */
spk_status spk_group_measure(spk_group *group, spk_group_speed *speed, spk_error *error);

#endif
