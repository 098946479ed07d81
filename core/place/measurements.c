/* One small JSON file for each setup, named by a hash of what its speeds depend on. */
#include "core/place/measurements.h"

#include "loader/base/json.h"
#include "loader/base/path.h"
#include "support/fail.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define FORMAT_VERSION 1
#define FILE_LIMIT (1U << 16)

static void describe_device(const spk_open_device *device, spk_bytes *setup) {
    spk_remote_info remote = spk_device_remote_info(device);
    spk_bytes_format(setup, "%s\n%s\n%s\n%s\n%s\n", device->name, device->plugin, device->info.name,
                     remote.plugin, remote.contact.address);
}

spk_status spk_measurements_locate(const spk_device_set *devices, const spk_model *model,
                                   spk_bytes *path, spk_error *error) {
    /* Speed follows from the weights' shapes and types, for which their size stands. */
    const spk_archive *archive = &model->source.archive;
    uint64_t bytes = 0;
    for (size_t i = 0; i < archive->file_count; i++) {
        bytes += archive->files[i]->size;
    }
    const char *quant = spk_settings_text(devices->settings, "model.quant");
    spk_bytes setup = {0};
    spk_bytes_format(&setup, "%s\n%" PRIu64 "\n%s\n%s\n", SPK_VERSION, bytes, quant ? quant : "",
                     spk_settings_text(devices->settings, "placement.collective"));
    for (size_t d = 0; d < devices->configured_count; d++) {
        describe_device(devices->all[d], &setup);
    }
    spk_status status = spk_bytes_check(&setup, "the description of the devices", error);
    char leaf[64];
    snprintf(leaf, sizeof leaf, "measurements/%016" PRIx64 ".json",
             (uint64_t)XXH3_64bits(spk_bytes_text(&setup), setup.length));
    spk_bytes_free(&setup);
    return status == SPK_OK ? spk_path_of_state(leaf, path, error) : status;
}

/* Clears *sound unless the member is a number that could have been measured. */
static double read_figure(const json_t *object, const char *key, bool *sound) {
    double value = spk_json_get_number(object, key, -1);
    bool possible = value >= 0 && value < 1e18;
    *sound &= possible;
    return possible ? value : 0;
}

static spk_rates read_rates(const json_t *rates, bool *sound) {
    return (spk_rates){read_figure(rates, "bandwidth", sound),
                       read_figure(rates, "arithmetic", sound)};
}

spk_status spk_measurements_read(const char *path, size_t count, spk_measurements *measurements,
                                 spk_error *error) {
    json_t *root = NULL;
    spk_status status = spk_json_read(path, FILE_LIMIT, &root, error);
    if (status == SPK_ERROR_MEMORY || status == SPK_ERROR_IO) {
        return status;
    }
    const json_t *devices = json_object_get(root, "devices");
    bool sound = spk_json_get_number(root, "version", 0) == FORMAT_VERSION &&
                 json_array_size(devices) == count;
    for (size_t d = 0; d < count; d++) {
        const json_t *device = json_array_get(devices, d);
        measurements->rates[d] = (spk_device_rates){
            read_rates(json_object_get(device, "alone"), &sound),
            read_rates(json_object_get(device, "together"), &sound),
            read_figure(device, "round_trip", &sound), read_figure(device, "link", &sound),
            json_object_get(device, "wait") ? read_figure(device, "wait", &sound) : 0};
        measurements->memory_available[d] =
            (uint64_t)read_figure(device, "memory_available", &sound);
    }
    const json_t *exchange = json_object_get(root, "all_reduce");
    measurements->exchange = (spk_exchange_rates){read_figure(exchange, "latency", &sound),
                                                  read_figure(exchange, "bandwidth", &sound)};
    json_decref(root);
    return sound ? SPK_OK
                 : spk_fail(error, SPK_ERROR_FORMAT, "%s is damaged or of another version.", path);
}

static json_t *json_of_rates(const spk_rates *rates) {
    return json_pack("{s:f, s:f}", "bandwidth", rates->bandwidth, "arithmetic", rates->arithmetic);
}

static json_t *json_of_measurements(const spk_measurements *measurements, size_t count) {
    json_t *devices = json_array();
    for (size_t d = 0; d < count; d++) {
        const spk_device_rates *measured = &measurements->rates[d];
        json_t *device =
            json_pack("{s:o, s:o, s:f, s:f, s:f, s:I}", "alone", json_of_rates(&measured->alone),
                      "together", json_of_rates(&measured->together), "round_trip",
                      measured->round_trip, "link", measured->link, "wait", measured->wait,
                      "memory_available", (json_int_t)measurements->memory_available[d]);
        if (json_array_append_new(devices, device) != 0) {
            json_decref(devices);
            return NULL;
        }
    }
    return json_pack("{s:i, s:o, s:{s:f, s:f}}", "version", FORMAT_VERSION, "devices", devices,
                     "all_reduce", "latency", measurements->exchange.latency, "bandwidth",
                     measurements->exchange.bandwidth);
}

/* On failure it gives false, with errno set. */
static bool publish(const json_t *root, char *temporary, const char *path, bool replace) {
    int descriptor = spk_path_make_parents(path) ? mkstemp(temporary) : -1;
    if (descriptor < 0) {
        return false;
    }
    bool written = json_dumpfd(root, descriptor, JSON_INDENT(2)) == 0;
    written = close(descriptor) == 0 && written;
    /* Renaming also serves a file system that has no links. */
    written = written && ((!replace && (link(temporary, path) == 0 || errno == EEXIST)) ||
                          rename(temporary, path) == 0);
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return written;
}

spk_status spk_measurements_write(const char *path, size_t count,
                                  const spk_measurements *measurements, bool replace,
                                  spk_error *error) {
    json_t *root = json_of_measurements(measurements, count);
    spk_bytes temporary = {0};
    spk_bytes_format(&temporary, "%s.XXXXXX", path);
    spk_status status = SPK_OK;
    if (!root || temporary.failed) {
        status = spk_fail_memory(error, "the devices' speeds");
    } else if (!publish(root, temporary.data, path, replace)) {
        status = spk_fail(error, SPK_ERROR_IO, "cannot write %s: %s.", path, strerror(errno));
    }
    spk_bytes_free(&temporary);
    json_decref(root);
    return status;
}
