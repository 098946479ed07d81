/* Takes one plugin through the stages of admission, to an open device. */
#include "loader/admission/admit.h"

#include "loader/admission/known_answer.h"
#include "loader/admission/library.h"
#include "loader/admission/verdict.h"
#include "loader/base/words.h"
#include "loader/sections.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPTION_LIMIT 64

struct spk_device_owner {
    spk_services services;
    const spk_reporter *reporter;
    char name[SPK_NAME_CAPACITY];
};

typedef struct option_list {
    uint32_t count;
    spk_option_value values[OPTION_LIMIT];
    const spk_setting *sources[OPTION_LIMIT];
} option_list;

spk_status spk_admit_inspect(const spk_candidate *candidate, const spk_host *host,
                             spk_error *error) {
    if (candidate->descriptor < 0) {
        *error = candidate->fault;
        return SPK_ERROR_REFUSED;
    }
    return spk_verdict(&candidate->manifest, host, error);
}

spk_status spk_admit_load(const spk_candidate *candidate, const spk_host *host,
                          spk_admitted *plugin, spk_error *error) {
    *plugin = (spk_admitted){.candidate = candidate};
    SPK_TRY(spk_admit_inspect(candidate, host, error));
    SPK_TRY(spk_library_load(candidate->path, candidate->descriptor, &candidate->manifest,
                             &plugin->api, error));
    error->message[0] = '\0';
    spk_status status = plugin->api.count_devices(&plugin->device_count, error);
    if (status != SPK_OK) {
        spk_library_mend_error(status, error);
        return spk_fail(error, SPK_ERROR_REFUSED, "it finds no device: %s", error->message);
    }
    if (plugin->device_count == 0) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "it finds no device. Check that its hardware and driver are installed.");
    }
    return SPK_OK;
}

/* Settings keep `_` where the user, or the plugin, wrote `-`. */
static const char *declared_key(const spk_plugin *api, const char *key) {
    for (const spk_option *option = api->options; option && option->key; option++) {
        size_t at = 0;
        while (key[at] && key[at] == (option->key[at] == '-' ? '_' : option->key[at])) {
            at++;
        }
        if (!key[at] && !option->key[at]) {
            return option->key;
        }
    }
    return NULL;
}

static spk_status reject_option(const spk_admitted *plugin, const spk_setting *setting,
                                spk_error *error) {
    spk_nearest nearest = {.typed = spk_key_of_device(setting->key)};
    for (const spk_option *option = plugin->api.options; option && option->key; option++) {
        spk_nearest_offer(&nearest, option->key);
    }
    for (size_t index = 0; spk_key_at(index); index++) {
        if (spk_key_of_device(spk_key_at(index)->name)) {
            spk_nearest_offer(&nearest, spk_key_of_device(spk_key_at(index)->name));
        }
    }
    spk_error_set(error, SPK_ERROR_SETTINGS,
                  "unknown key %s: the plugin %s has no such option. The nearest known key is %s.",
                  setting->key, plugin->candidate->name, nearest.best);
    spk_setting_blame(setting, error);
    return SPK_ERROR_SETTINGS;
}

static void put_option(option_list *options, const char *key, const spk_setting *setting) {
    uint32_t place = 0;
    while (place < options->count && options->values[place].key != key) {
        place++;
    }
    options->count += place == options->count;
    options->values[place] = (spk_option_value){key, setting->value};
    options->sources[place] = setting;
}

static spk_status gather_options(const spk_admitted *plugin, const spk_device_request *request,
                                 const spk_settings *settings, const spk_reporter *reporter,
                                 option_list *options, spk_error *error) {
    const char *threads = declared_key(&plugin->api, "threads");
    if (threads && spk_settings_integer(settings, "plugins.threads") > 0) {
        put_option(options, threads, spk_settings_find(settings, "plugins.threads"));
    }
    spk_word prefix;
    size_t length = (size_t)snprintf(prefix.text, sizeof prefix.text, "device.%s.", request->name);
    size_t cursor = 0;
    const spk_setting *each = NULL;
    while (request->takes_section && (each = spk_settings_next(settings, &cursor))) {
        if (strncasecmp(each->key, prefix.text, length) != 0 || strchr(each->key + length, '.') ||
            spk_key_named(each->key) || spk_section_is_overruled(settings, each)) {
            continue;
        }
        const char *key = declared_key(&plugin->api, each->key + length);
        if (options->count == OPTION_LIMIT) {
            return spk_fail(error, SPK_ERROR_SETTINGS, "[device.%s] has more than %d options.",
                            request->name, OPTION_LIMIT);
        }
        if (key) {
            put_option(options, key, each);
        } else if (request->ignores_unknown) {
            spk_report(reporter, SPK_LOG_WARNING, "%s is left out: %s has no such option.",
                       each->key, plugin->candidate->name);
        } else {
            return reject_option(plugin, each, error);
        }
    }
    return SPK_OK;
}

static void forward_log(void *context, uint32_t level, const char *line) {
    const struct spk_device_owner *owner = context;
    spk_report(owner->reporter, level, "%s: %s", owner->name, line);
}

static uint64_t forward_clock(void *context) {
    (void)context;
    return spk_clock();
}

/* A plugin does not say which option it rejects, but its message names that key. */
static void blame_option(const option_list *options, spk_error *error) {
    for (uint32_t index = 0; index < options->count; index++) {
        if (options->count == 1 || strstr(error->message, options->values[index].key)) {
            spk_setting_blame(options->sources[index], error);
            return;
        }
    }
}

static spk_status open_handle(const option_list *options, uint32_t index, bool is_remote,
                              spk_open_device *device, spk_error *error) {
    spk_open_request request = {.size = sizeof request,
                                .index = index,
                                .option_count = options->count,
                                .options = options->values,
                                .services = &device->owner->services};
    spk_device *handle = NULL;
    error->message[0] = '\0';
    spk_status status = device->api.open(&request, &handle, error);
    if (status == SPK_OK) {
        device->handle = handle;
        return SPK_OK;
    }
    spk_library_mend_error(status, error);
    if (status != SPK_ERROR_SETTINGS && is_remote) { /* its message names the peer */
        return error->status = spk_is_unreachable(status) ? status : SPK_ERROR_REFUSED;
    }
    if (status != SPK_ERROR_SETTINGS) {
        return spk_fail(error, SPK_ERROR_REFUSED, "it cannot open its device %u: %s", index,
                        error->message);
    }
    spk_error_prefix(error, "device %s: ", device->name);
    blame_option(options, error);
    return SPK_ERROR_SETTINGS;
}

static spk_status prove(const spk_manifest *manifest, spk_open_device *device, spk_error *error) {
    SPK_TRY(spk_library_check_device(manifest, &device->api, device->handle, &device->info, error));
    spk_status status = spk_known_answer(&device->api, device->handle, error);
    if (status == SPK_ERROR_TIMEOUT) {
        /* Closing would hang too, so the device is abandoned, with the services that it holds. */
        device->owner->reporter = NULL;
        *device = (spk_open_device){0};
        error->status = SPK_ERROR_REFUSED;
        return SPK_ERROR_REFUSED;
    }
    if (status == SPK_ERROR_UNSUPPORTED) {
        spk_report(device->owner->reporter, SPK_LOG_WARNING, "%s: %s", device->plugin,
                   error->message);
    } else if (status != SPK_OK) {
        return status;
    }
    if (strcmp(device->info.pool, SPK_HOST_POOL) == 0) {
        spk_host_memory("", &device->info.memory_total, &device->info.memory_available);
    }
    return SPK_OK;
}

spk_status spk_admit_device(const spk_admitted *plugin, const spk_device_request *request,
                            const spk_settings *settings, const spk_reporter *reporter,
                            spk_open_device *device, spk_error *error) {
    *device = (spk_open_device){.api = plugin->api};
    if (request->index >= plugin->device_count) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "device %u is asked for, and it has %u, counted from 0. Lower the index.",
                        request->index, plugin->device_count);
    }
    option_list options = {0};
    SPK_TRY(gather_options(plugin, request, settings, reporter, &options, error));
    struct spk_device_owner *owner = calloc(1, sizeof *owner);
    if (!owner) {
        return spk_fail_memory(error, "a device");
    }
    owner->services = (spk_services){sizeof owner->services, 0, owner, forward_log, forward_clock};
    owner->reporter = reporter;
    snprintf(owner->name, sizeof owner->name, "%s", request->name);
    snprintf(device->name, sizeof device->name, "%s", request->name);
    snprintf(device->plugin, sizeof device->plugin, "%s", plugin->candidate->name);
    snprintf(device->build_id, sizeof device->build_id, "%s", plugin->candidate->manifest.build_id);
    device->owner = owner;
    bool is_remote = spk_manifest_declares(&plugin->candidate->manifest, "remote");
    spk_status status = open_handle(&options, request->index, is_remote, device, error);
    if (status == SPK_OK) {
        status = prove(&plugin->candidate->manifest, device, error);
    }
    if (status != SPK_OK) {
        spk_admit_close(device);
    }
    return status;
}

void spk_admit_close(spk_open_device *device) {
    if (device->handle) {
        device->api.close(device->handle);
    }
    free(device->owner);
    *device = (spk_open_device){0};
}
