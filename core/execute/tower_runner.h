/* Runs a vision tower on one view at a time, a slice of its layers at a time. */
#ifndef SPK_CORE_TOWER_RUNNER_H
#define SPK_CORE_TOWER_RUNNER_H

#include "core/execute/program.h"

/* A zeroed struct is empty. */
typedef struct spk_tower_runner {
    const spk_network *network;
    spk_program program;
    spk_step step; /* of the view in hand; it owns the memory of its inputs */
} spk_tower_runner;

/* The network outlives the runner. Free it even if this fails. */
spk_status spk_tower_runner_create(spk_tower_runner *runner, const spk_network *network,
                                   const spk_device_set *devices, spk_weight_store *weight_store,
                                   spk_error *error);
void spk_tower_runner_free(spk_tower_runner *runner);

/* Gives up any view in hand, and takes the part of a picture that has this corner and size. Its
 * states will go to `states`, a row for each token. */
spk_status spk_tower_runner_begin(spk_tower_runner *runner, const spk_image *picture,
                                  spk_size corner, spk_size size, float *states, spk_error *error);
/* The last slice sets *done. */
spk_status spk_tower_runner_run_slice(spk_tower_runner *runner, bool *done, spk_error *error);

#endif
