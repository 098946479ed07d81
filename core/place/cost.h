/* Predicts how long a placed network takes. */
#ifndef SPK_CORE_COST_H
#define SPK_CORE_COST_H

#include "core/devices/rates.h"
#include "core/graph/network.h"

/* The job by which placements are compared. */
#define SPK_PLANNED_PROMPT 512U
#define SPK_PLANNED_REPLY 128U

/* Seconds; NaN where a rate is not known. */
typedef struct spk_cost {
    double prefill; /* the whole prompt */
    double decode;  /* one token */
    double links;   /* the part of that token's time that goes to links and exchanges */
} spk_cost;

/* Fails if one of its ops has no cost. Only a network that passes can be predicted. */
spk_status spk_cost_check(const spk_network *network, spk_error *error);
spk_cost spk_cost_predict(const spk_network *network, uint32_t chunk, const spk_device_rates *rates,
                          const spk_exchange_rates *exchange);
/* The arithmetic of a prompt token's costliest slice at this depth, as a share of the whole
 * network's at depth 0. It does not depend on the devices. */
double spk_cost_slice_share(const spk_network *network, uint32_t depth);
/* The cost, and a value's size, if the matrices that are stored as floats were quantized so. */
spk_cost spk_cost_predict_in_mix(const spk_network *network, uint32_t chunk,
                                 const spk_device_rates *rates, const spk_exchange_rates *exchange,
                                 spk_mix mix);
uint64_t spk_bytes_in_mix(const spk_value *value, spk_mix mix);
/* Of matrices, that one new token reads. */
uint64_t spk_cost_token_bytes(const spk_network *network);
double spk_cost_total(const spk_cost *cost);

#endif
