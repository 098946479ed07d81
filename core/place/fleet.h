/* The devices that one engine runs on. A zeroed struct is closed. */
#ifndef SPK_CORE_FLEET_H
#define SPK_CORE_FLEET_H

#include "loader/devices.h"

#define SPK_MAX_DEVICES 17 /* sixteen that are configured, and the stand-in */

typedef struct spk_fleet {
    const spk_settings *settings; /* only while the engine opens */
    const spk_reporter *reporter;
    spk_open_device *configured;
    size_t configured_count;
    spk_open_device *stand_in; /* a CPU, opened if an op finds no place on those */
    spk_open_device *devices[SPK_MAX_DEVICES];
    size_t count;
    uint64_t announced[SPK_MAX_DEVICES]; /* a bit for each op whose move from it has been told */
} spk_fleet;

spk_status spk_fleet_open(spk_fleet *fleet, const spk_settings *settings,
                          const spk_reporter *reporter, spk_error *error);
/* Appends the stand-in to the devices. */
spk_status spk_fleet_open_stand_in(spk_fleet *fleet, spk_error *error);
void spk_fleet_close(spk_fleet *fleet);
/* The first device that is not row-invariant, or NULL. */
const spk_open_device *spk_fleet_find_inexact(const spk_fleet *fleet);

/* Passes a status on, and if it is a failure, names the device in its message. */
spk_status spk_device_result(const spk_open_device *device, spk_status status, spk_error *error);

#endif
