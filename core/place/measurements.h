/* What the planner measured of a setup, kept in a file so that later runs plan from the same
 * figures. A setup is a model and its devices. */
#ifndef SPK_CORE_MEASUREMENTS_H
#define SPK_CORE_MEASUREMENTS_H

#include "core/devices/device_set.h"
#include "loader/base/bytes.h"

/* Indexed as the devices's devices are. */
typedef struct spk_measurements {
    spk_device_rates rates[SPK_MAX_DEVICES];
    uint64_t memory_available[SPK_MAX_DEVICES];
    spk_exchange_rates exchange;
} spk_measurements;

/* Fills the empty `path` with the name of the setup's file. */
spk_status spk_measurements_locate(const spk_device_set *devices, const spk_model *model,
                                   spk_bytes *path, spk_error *error);
/* `count` is of the configured devices and the stand-in. */
spk_status spk_measurements_read(const char *path, size_t count, spk_measurements *measurements,
                                 spk_error *error);
/* The file appears whole or not at all. Without `replace`, one that is there by now stays. */
spk_status spk_measurements_write(const char *path, size_t count,
                                  const spk_measurements *measurements, bool replace,
                                  spk_error *error);

#endif
