/* The devices that one engine runs on. A zeroed struct is closed. */
#ifndef SPK_CORE_DEVICE_SET_H
#define SPK_CORE_DEVICE_SET_H

#include "core/devices/device.h"
#include "core/devices/group.h"
#include "core/devices/rates.h"

#define SPK_MAX_DEVICES 17 /* sixteen that are configured, and the stand-in */

typedef struct spk_device_set {
    const spk_settings *settings; /* only while the engine opens */
    const spk_reporter *reporter;
    spk_open_device *configured;
    size_t configured_count;
    spk_open_device *stand_in;             /* a CPU, opened if an op finds no place on those */
    spk_open_device *all[SPK_MAX_DEVICES]; /* those, and then the stand-in */
    size_t count;
    spk_open_device *simulated;    /* in place of the configured ones */
    const spk_model *measured_for; /* NULL until the rates are measured */
    spk_device_rates rates[SPK_MAX_DEVICES];
    spk_group *group; /* of the configured devices, once a tensor split has been considered */
    spk_exchange_rates exchange;
} spk_device_set;

spk_status spk_device_set_open(spk_device_set *devices, const spk_settings *settings,
                               const spk_reporter *reporter, spk_error *error);
/* A device for each of these machines (a built-in name or a host file), only to plan with. */
spk_status spk_device_set_simulate(spk_device_set *devices, const char *const *hosts, size_t count,
                                   const spk_reporter *reporter, spk_error *error);
/* Fills in the rates, unless that has been done. */
spk_status spk_device_set_measure(spk_device_set *devices, const spk_model *model,
                                  spk_error *error);
/* Makes sure of a group that can sum so many floats, and if the devices are measured, of its rates.
 * No plan of an earlier group is left. */
spk_status spk_device_set_join(spk_device_set *devices, uint64_t most_floats, spk_error *error);
/* Appends the stand-in to the devices. */
spk_status spk_device_set_open_stand_in(spk_device_set *devices, spk_error *error);
void spk_device_set_close(spk_device_set *devices);
/* Whether every device has this SPK_FEATURE_. */
bool spk_device_set_has_feature(const spk_device_set *devices, uint64_t feature);
/* Of those that were configured. */
bool spk_device_set_is_all_gpus(const spk_device_set *devices);
/* Whether any has SPK_CAPABILITY_NARROW_PROMPTS. */
bool spk_device_set_narrows_prompts(const spk_device_set *devices);
/* The first device that is not row-invariant, or NULL. */
const spk_open_device *spk_device_set_find_inexact(const spk_device_set *devices);

#endif
