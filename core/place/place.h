/* Gives each node of a network a device. */
#ifndef SPK_CORE_PLACE_H
#define SPK_CORE_PLACE_H

#include "core/graph/network.h"
#include "core/place/fleet.h"

/* Consecutive layers go to each configured device, by its share or else by its memory. A node that
 * its layer's device declines goes to the first other one that takes it, with a notice. */
spk_status spk_place(spk_fleet *fleet, spk_network *network, spk_error *error);

/* Asks a device about a node. */
spk_status spk_place_ask(const spk_open_device *device, const spk_node *node, spk_support *support,
                         spk_error *error);

#endif
