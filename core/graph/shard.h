/* Tensor parallelism: turns a whole network into one for each rank. It reads only the graph. */
#ifndef SPK_CORE_SHARD_H
#define SPK_CORE_SHARD_H

#include "core/graph/network.h"

#include <sparkplug/ext/collective.h>

/* Fills in the network's ranks. Each partition is divided in proportion to `shares`, in whole
 * groups and quantization blocks. More ranks than one has units is SPK_ERROR_UNSUPPORTED.
 * With `whole_experts`, a layer's experts are dealt out whole where their columns divide badly. */
spk_status spk_network_shard(spk_network *network, const double *shares, uint32_t count,
                             bool whole_experts, spk_error *error);

/* The most floats that its ranks sum in a row. */
uint32_t spk_network_widest_sum(const spk_network *network);

#endif
