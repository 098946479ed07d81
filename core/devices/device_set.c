/* Opening and closing an engine's devices. */
#include "core/devices/device_set.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define TIMED_FLOATS (1U << 18) /* the least that shows a group's bandwidth */

spk_status spk_device_set_open(spk_device_set *devices, const spk_settings *settings,
                               const spk_reporter *reporter, spk_error *error) {
    devices->settings = settings;
    devices->reporter = reporter;
    SPK_TRY(spk_devices_open(settings, reporter, &devices->configured, &devices->configured_count,
                             error));
    if (devices->configured_count >= SPK_MAX_DEVICES) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "a model runs on at most %d devices. List fewer in placement.devices.",
                        SPK_MAX_DEVICES - 1);
    }
    for (size_t i = 0; i < devices->configured_count; i++) {
        devices->all[devices->count++] = &devices->configured[i];
    }
    return SPK_OK;
}

spk_status spk_device_set_open_stand_in(spk_device_set *devices, spk_error *error) {
    SPK_TRY(spk_device_open(devices->settings, NULL, devices->reporter, &devices->stand_in, error));
    devices->all[devices->count++] = devices->stand_in;
    spk_device_rates *measured =
        &devices->rates[devices->count - 1]; /* it may be known from an earlier run */
    return devices->measured_for && measured->link == 0
               ? spk_rates_measure(&devices->stand_in, 1, devices->measured_for, measured, error)
               : SPK_OK;
}

spk_status spk_device_set_measure(spk_device_set *devices, const spk_model *model,
                                  spk_error *error) {
    if (devices->measured_for || devices->simulated) {
        return SPK_OK;
    }
    devices->measured_for = model;
    return spk_rates_measure(devices->all, devices->count, model, devices->rates, error);
}

spk_status spk_device_set_join(spk_device_set *devices, uint64_t most_floats, spk_error *error) {
    if (devices->simulated ||
        (devices->group && spk_group_capacity(devices->group) >= most_floats)) {
        return SPK_OK;
    }
    spk_group_close(devices->group);
    devices->group = NULL;
    SPK_TRY(spk_group_open(devices->all, (uint32_t)devices->configured_count,
                           most_floats > TIMED_FLOATS ? most_floats : TIMED_FLOATS,
                           spk_settings_text(devices->settings, "placement.collective"),
                           &devices->group, error));
    if (devices->measured_for && devices->exchange.bandwidth == 0) {
        spk_group_speed speed;
        SPK_TRY(spk_group_measure(devices->group, &speed, error));
        devices->exchange = (spk_exchange_rates){speed.latency_seconds, speed.bytes_per_second};
    }
    return SPK_OK;
}

void spk_device_set_close(spk_device_set *devices) {
    spk_group_close(devices->group);
    free(devices->simulated);
    spk_devices_close(devices->stand_in, devices->stand_in != NULL);
    spk_devices_close(devices->configured, devices->configured_count);
    memset(devices, 0, sizeof *devices);
}

bool spk_device_set_has_feature(const spk_device_set *devices, uint64_t feature) {
    for (size_t i = 0; i < devices->count; i++) {
        if (!(devices->all[i]->info.features & feature)) {
            return false;
        }
    }
    return true;
}

bool spk_device_set_is_all_gpus(const spk_device_set *devices) {
    for (size_t i = 0; i < devices->configured_count; i++) {
        if (devices->all[i]->info.kind != SPK_DEVICE_GPU) {
            return false;
        }
    }
    return true;
}

bool spk_device_set_narrows_prompts(const spk_device_set *devices) {
    for (size_t i = 0; i < devices->count; i++) {
        if (devices->all[i]->info.capabilities & SPK_CAPABILITY_NARROW_PROMPTS) {
            return true;
        }
    }
    return false;
}

const spk_open_device *spk_device_set_find_inexact(const spk_device_set *devices) {
    for (size_t i = 0; i < devices->count; i++) {
        if (!(devices->all[i]->info.capabilities & SPK_CAPABILITY_ROW_INVARIANT)) {
            return devices->all[i];
        }
    }
    return NULL;
}
