/* Joins a drafter that reads hidden states to its target. */
#ifndef SPK_CORE_ATTACH_H
#define SPK_CORE_ATTACH_H

#include "core/model/model.h"

/* For a described and sealed drafter. It holds the two to each other, and sets the drafter's
 * vocabulary and the target's taps. */
spk_status spk_drafter_attach(spk_model *drafter, spk_model *target, spk_error *error);

#endif
