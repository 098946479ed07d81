/* Opening and closing an engine's devices. */
#include "core/devices/device_set.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define TIMED_FLOATS (1U << 18) /* the least that shows a group's bandwidth */

spk_status spk_fleet_open(spk_fleet *fleet, const spk_settings *settings,
                          const spk_reporter *reporter, spk_error *error) {
    fleet->settings = settings;
    fleet->reporter = reporter;
    SPK_TRY(
        spk_devices_open(settings, reporter, &fleet->configured, &fleet->configured_count, error));
    if (fleet->configured_count >= SPK_MAX_DEVICES) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "a model runs on at most %d devices. List fewer in placement.devices.",
                        SPK_MAX_DEVICES - 1);
    }
    for (size_t i = 0; i < fleet->configured_count; i++) {
        fleet->devices[fleet->count++] = &fleet->configured[i];
    }
    return SPK_OK;
}

spk_status spk_fleet_open_stand_in(spk_fleet *fleet, spk_error *error) {
    SPK_TRY(spk_device_open(fleet->settings, NULL, fleet->reporter, &fleet->stand_in, error));
    fleet->devices[fleet->count++] = fleet->stand_in;
    spk_pace *pace = &fleet->paces[fleet->count - 1]; /* it may be known from an earlier run */
    return fleet->timed_for && pace->link == 0
               ? spk_pace_measure(&fleet->stand_in, 1, fleet->timed_for, pace, error)
               : SPK_OK;
}

spk_status spk_fleet_time(spk_fleet *fleet, const spk_model *model, spk_error *error) {
    if (fleet->timed_for || fleet->imagined) {
        return SPK_OK;
    }
    fleet->timed_for = model;
    return spk_pace_measure(fleet->devices, fleet->count, model, fleet->paces, error);
}

spk_status spk_fleet_join(spk_fleet *fleet, uint64_t most_floats, spk_error *error) {
    if (fleet->imagined || (fleet->group && spk_group_capacity(fleet->group) >= most_floats)) {
        return SPK_OK;
    }
    spk_group_close(fleet->group);
    fleet->group = NULL;
    SPK_TRY(spk_group_open(fleet->devices, (uint32_t)fleet->configured_count,
                           most_floats > TIMED_FLOATS ? most_floats : TIMED_FLOATS,
                           spk_settings_text(fleet->settings, "placement.collective"),
                           &fleet->group, error));
    if (fleet->timed_for && fleet->exchange.bandwidth == 0) {
        spk_group_speed speed;
        SPK_TRY(spk_group_measure(fleet->group, &speed, error));
        fleet->exchange = (spk_exchange_pace){speed.latency_seconds, speed.bytes_per_second};
    }
    return SPK_OK;
}

void spk_fleet_close(spk_fleet *fleet) {
    spk_group_close(fleet->group);
    free(fleet->imagined);
    spk_devices_close(fleet->stand_in, fleet->stand_in != NULL);
    spk_devices_close(fleet->configured, fleet->configured_count);
    memset(fleet, 0, sizeof *fleet);
}

const spk_open_device *spk_fleet_find_inexact(const spk_fleet *fleet) {
    for (size_t i = 0; i < fleet->count; i++) {
        if (!(fleet->devices[i]->info.capabilities & SPK_CAPABILITY_ROW_INVARIANT)) {
            return fleet->devices[i];
        }
    }
    return NULL;
}
