/* The devices that one engine runs on. A zeroed struct is closed. */
#ifndef SPK_CORE_FLEET_H
#define SPK_CORE_FLEET_H

#include "core/devices/device.h"
#include "core/devices/group.h"
#include "core/devices/rates.h"

#define SPK_MAX_DEVICES 17 /* sixteen that are configured, and the stand-in */

typedef struct spk_fleet {
    const spk_settings *settings; /* only while the engine opens */
    const spk_reporter *reporter;
    spk_open_device *configured;
    size_t configured_count;
    spk_open_device *stand_in; /* a CPU, opened if an op finds no place on those */
    spk_open_device *devices[SPK_MAX_DEVICES];
    size_t count;
    spk_open_device *imagined;  /* in place of the configured ones */
    const spk_model *timed_for; /* NULL until the paces are measured */
    spk_pace paces[SPK_MAX_DEVICES];
    spk_group *group; /* of the configured devices, once a tensor split has been considered */
    spk_exchange_pace exchange;
} spk_fleet;

spk_status spk_fleet_open(spk_fleet *fleet, const spk_settings *settings,
                          const spk_reporter *reporter, spk_error *error);
/* A device for each of these machines (a built-in name or a host file), only to plan with. */
spk_status spk_fleet_imagine(spk_fleet *fleet, const char *const *hosts, size_t count,
                             const spk_reporter *reporter, spk_error *error);
/* Fills in the paces, unless that has been done. */
spk_status spk_fleet_time(spk_fleet *fleet, const spk_model *model, spk_error *error);
/* Makes sure of a group that can sum so many floats, and if the fleet is timed, of its pace. No
 * plan of an earlier group is left. */
spk_status spk_fleet_join(spk_fleet *fleet, uint64_t most_floats, spk_error *error);
/* Appends the stand-in to the devices. */
spk_status spk_fleet_open_stand_in(spk_fleet *fleet, spk_error *error);
void spk_fleet_close(spk_fleet *fleet);
/* The first device that is not row-invariant, or NULL. */
const spk_open_device *spk_fleet_find_inexact(const spk_fleet *fleet);

#endif
