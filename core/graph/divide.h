/* Deals the items of a network's partitions out to the ranks of a tensor split. */
#ifndef SPK_CORE_DIVIDE_H
#define SPK_CORE_DIVIDE_H

#include "core/graph/shard.h"

typedef struct spk_division {
    const spk_partition *partition;
    uint32_t unit;    /* the fewest items that end on the edge of a block, in every matrix */
    uint32_t experts; /* whose columns the items are, or 0; */
    uint32_t used;    /* and how many a token chooses */
    bool by_experts;  /* the runs are of whole experts instead */
    spk_range runs[SPK_MAX_RANKS];
} spk_division;

/* Sets divisions[i] for each value i that is sharded. What does not divide evenly goes to each rank
 * in turn, layer by layer. */
spk_status spk_divide(const spk_network *network, const double *shares, uint32_t count,
                      bool whole_experts, spk_arena *arena, spk_division **divisions,
                      spk_error *error);

/* Of so many choices of experts, about how many fall to the busiest of the ranks that hold those
 * whole, in equal numbers. */
double spk_most_choices(double choices, double ranks);

#endif
