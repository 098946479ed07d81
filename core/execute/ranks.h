/* Runs the ranks of a tensor split as if they were the whole network: each gets its part of the
 * ids and biases, and their candidates are merged. */
#ifndef SPK_CORE_RANKS_H
#define SPK_CORE_RANKS_H

#include "core/execute/program.h"

typedef struct spk_ranks spk_ranks;

/* `network` has ranks, and the devices their group. */
spk_status spk_ranks_create(const spk_network *network, const spk_device_set *devices,
                            spk_weight_store *weight_store, spk_ranks **ranks, spk_error *error);
/* NULL is fine. */
void spk_ranks_destroy(spk_ranks *ranks);

/* For what every rank has alike. */
spk_program *spk_ranks_first(spk_ranks *ranks);
uint32_t spk_ranks_slices(const spk_ranks *ranks);
/* The step's ranges are of the whole network's ports. */
spk_status spk_ranks_run(spk_ranks *ranks, const spk_step *step, spk_error *error);
spk_status spk_ranks_logits(spk_ranks *ranks, uint32_t output, float *logits, spk_error *error);

#endif
