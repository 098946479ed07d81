/* Lets the drafter's networks name buffers of the networks before them. */
#ifndef SPK_CORE_TWINS_H
#define SPK_CORE_TWINS_H

#include "core/place/budget.h"

/* For placed networks. A second drafter takes the first one's caches, and fails if one is on
 * another device. Hidden states share their buffers if all who pass them on are on one device. */
spk_status spk_place_twins(spk_network networks[SPK_NETWORKS], size_t count, spk_error *error);
/* Whether they do. */
bool spk_shares_hidden_states(const spk_network *drafter);

#endif
