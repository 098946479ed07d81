/* How fast devices are at one model's kind of work, measured through the plugin contract. */
#ifndef SPK_CORE_RATES_H
#define SPK_CORE_RATES_H

#include "core/model/model.h"
#include "loader/devices.h"

typedef struct spk_rates {
    double bandwidth;  /* bytes of weights a second, for one token */
    double arithmetic; /* multiply-adds a second, for a prompt */
} spk_rates;

/* All zeros if it is not known. */
typedef struct spk_device_rates {
    spk_rates alone;
    spk_rates together; /* while the others work too, which may share its memory or its cores */
    double round_trip;  /* seconds of a step that does nothing */
    double link;        /* bytes a second, from the host to the device */
    double wait;        /* of a GPU: seconds that a kernel loses by waiting for the one before */
} spk_device_rates;

/* One all-reduce among the ranks. */
typedef struct spk_exchange_rates {
    double latency;   /* seconds */
    double bandwidth; /* bytes of the summed tensor a second */
} spk_exchange_rates;

/* Times a few matrices of zeros, shaped as the model's are. No weight is read. A device that
 * cannot multiply by them keeps rates that are not known. */
spk_status spk_rates_measure(spk_open_device *const *devices, size_t count, const spk_model *model,
                             spk_device_rates *rates, spk_error *error);

#endif
