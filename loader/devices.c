/* From settings to open devices: which plugin each one gets, and what is said about it. */
#include "loader/devices.h"

#include "loader/admission/admit.h"
#include "loader/admission/verdict.h"
#include "loader/isolate.h"
#include "loader/sections.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AUTOMATIC "auto" /* wherever a plugin is named: the best local one */

typedef struct opener {
    const spk_settings *settings;
    const spk_reporter *reporter;
    spk_catalog catalog;
    spk_host host;
    bool knows_gpus;
    bool knows_devices;
} opener;

static void finish(opener *state) {
    spk_catalog_free(&state->catalog);
    free(state);
}

static spk_status start(const spk_settings *settings, const spk_reporter *reporter, opener **result,
                        spk_error *error) {
    opener *state = calloc(1, sizeof *state);
    if (!state) {
        return spk_fail_memory(error, "the list of plugins");
    }
    state->settings = settings;
    state->reporter = reporter;
    spk_host_describe(&state->host);
    spk_status status = spk_catalog_search(&state->catalog, settings, error);
    if (status != SPK_OK) {
        finish(state);
        return status;
    }
    *result = state;
    return SPK_OK;
}

/* Starting a GPU's driver takes long, so only what this manifest asks about is looked at. */
static void look_for_needs(opener *state, const spk_manifest *manifest) {
    if (manifest->gpu_targets[0] && !state->knows_gpus) {
        state->knows_gpus = true;
        spk_host_add_gpus(&state->host);
    }
    if ((manifest->pci[0] || manifest->nodes[0]) && !state->knows_devices) {
        state->knows_devices = true;
        spk_host_add_devices(&state->host);
    }
}

/* With `any_index`, the first device that passes is taken: a machine may have unlike GPUs. */
static spk_status open_candidate(opener *state, const spk_candidate *candidate,
                                 spk_device_request request, bool any_index,
                                 spk_open_device *device, spk_error *error) {
    look_for_needs(state, &candidate->manifest);
    spk_admitted plugin;
    spk_status status = spk_admit_load(candidate, &state->host, &plugin, error);
    /* A transport that has loaded is not at fault for its peer. */
    bool is_peers = status == SPK_OK && spk_manifest_declares(&candidate->manifest, "remote");
    if (status == SPK_OK) {
        status =
            spk_admit_device(&plugin, &request, state->settings, state->reporter, device, error);
        while (status == SPK_ERROR_REFUSED && any_index && ++request.index < plugin.device_count) {
            spk_report(state->reporter, SPK_LOG_WARNING, "%s passes over its device %u: %s",
                       candidate->name, request.index - 1, error->message);
            status = spk_admit_device(&plugin, &request, state->settings, state->reporter, device,
                                      error);
        }
    }
    if (status == SPK_ERROR_REFUSED && !is_peers) {
        spk_refusal_name(candidate->path, error);
    }
    return status;
}

/* Builds for other hardware are expected in a package. They are worth a line only where they
 * explain why no GPU is used, and once; any other refusal means that something is broken. */
static void report_refusal(opener *state, const spk_candidate *candidate, bool *told_of_gpu,
                           const spk_error *refusal) {
    spk_error misfit;
    uint32_t level = SPK_LOG_WARNING;
    if (spk_admit_inspect(candidate, &state->host, &misfit) != SPK_OK) {
        bool is_gpu = spk_manifest_declares(&candidate->manifest, "gpu");
        bool lacks_feature =
            !is_gpu && !spk_verdict_has_features(&candidate->manifest, &state->host);
        level = lacks_feature || (is_gpu && *told_of_gpu) ? SPK_LOG_DEBUG : SPK_LOG_NOTICE;
        *told_of_gpu |= is_gpu;
    }
    spk_report(state->reporter, level, "%s", refusal->message);
}

static spk_status open_best(opener *state, bool cpu_only, spk_device_request request,
                            bool any_index, spk_open_device *device, spk_error *error) {
    const spk_catalog *catalog = &state->catalog;
    spk_error all = {0};
    for (size_t index = 0; index < catalog->count && !cpu_only; index++) {
        const spk_candidate *each = catalog->candidates[index];
        if (!spk_candidate_passed_over(each)) {
            look_for_needs(state, &each->manifest);
        } else if (each->descriptor < 0) {
            spk_error fault = each->fault;
            spk_refusal_name(each->path, &fault);
            spk_report(state->reporter, SPK_LOG_WARNING, "%s", fault.message);
        }
    }
    size_t order[SPK_CATALOG_LIMIT];
    size_t count = spk_catalog_rank(catalog, &state->host, order);
    bool told_of_gpu = false;
    for (size_t place = 0; place < count; place++) {
        const spk_candidate *each = catalog->candidates[order[place]];
        if (cpu_only && !spk_manifest_declares(&each->manifest, "cpu")) {
            continue;
        }
        request.name = request.takes_section ? request.name : each->name;
        spk_status status = open_candidate(state, each, request, any_index, device, error);
        if (status != SPK_ERROR_REFUSED) {
            return status;
        }
        report_refusal(state, each, &told_of_gpu, error);
        spk_error_append(&all, "\n%s", error->message);
    }
    return spk_fail(error, SPK_ERROR_REFUSED,
                    "there is no usable %splugin in %s. Install one, or add its folder to "
                    "SPARKPLUG_PLUGIN_PATH; plugin-probe gives a verdict on each.%s",
                    cpu_only ? "CPU " : "", spk_bytes_text(&catalog->folders), all.message);
}

const void *spk_device_extension(const spk_open_device *device, const char *name) {
    return device->api.extension ? device->api.extension(device->handle, name) : NULL;
}

bool spk_device_is_unified(const spk_open_device *device) {
    return device->info.kind == SPK_DEVICE_GPU && strcmp(device->info.pool, SPK_HOST_POOL) == 0;
}

spk_remote_info spk_device_remote_info(const spk_open_device *device) {
    const spk_remote_extension *remote = spk_device_extension(device, SPK_EXTENSION_REMOTE);
    spk_remote_info info = {.size = sizeof info};
    if (remote) {
        remote->describe(device->handle, &info);
    }
    return info;
}

/* The lower of the section's cap and, for a remote device, its worker's. */
static void set_cap(const opener *state, const spk_setting *memory, spk_open_device *device) {
    uint64_t own = memory ? (uint64_t)spk_settings_integer(state->settings, memory->key) : 0;
    uint64_t theirs = spk_device_remote_info(device).memory_cap;
    device->memory_cap = !own || (theirs && theirs < own) ? theirs : own;
}

static bool is_isolated(const opener *state, const char *name) {
    const spk_setting *isolate = spk_section_find(state->settings, name, "isolate");
    return isolate && spk_settings_switch(state->settings, isolate->key);
}

static spk_status open_isolated(opener *state, const char *name, const char *plugin,
                                spk_open_device *device, spk_error *error) {
    spk_candidate *transport = NULL;
    spk_isolate *child = NULL;
    SPK_TRY(spk_catalog_find(&state->catalog, SPK_ISOLATE_TRANSPORT, &transport, error));
    SPK_TRY(spk_isolate_start(state->settings, name, plugin, transport->path, state->reporter,
                              &child, error));
    const spk_settings *own = state->settings;
    state->settings = spk_isolate_settings(child);
    spk_device_request request = {.name = name, .takes_section = true};
    spk_status status = open_candidate(state, transport, request, false, device, error);
    state->settings = own;
    if (status != SPK_OK) {
        spk_isolate_stop(child);
        return status;
    }
    device->isolate = child;
    snprintf(device->plugin, sizeof device->plugin, "%s", spk_device_remote_info(device).plugin);
    set_cap(state, NULL, device);
    return SPK_OK;
}

/* A NULL name in the request stands for the plugin's own. */
static spk_status open_named(opener *state, const char *plugin, spk_device_request request,
                             spk_open_device *device, spk_error *error) {
    spk_candidate *candidate = NULL;
    if (strcasecmp(plugin, AUTOMATIC) != 0) {
        SPK_TRY(spk_catalog_find(&state->catalog, plugin, &candidate, error));
    }
    const spk_setting *index = NULL;
    const spk_setting *memory = NULL;
    if (!request.name && !candidate) {
        request.takes_section = false;
    } else if (!request.name) {
        request.name = candidate->name;
        const spk_setting *own = spk_section_find(state->settings, request.name, "plugin");
        request.takes_section &= !own || strcasecmp(own->value, request.name) == 0;
    }
    if (request.takes_section && is_isolated(state, request.name)) {
        return open_isolated(state, request.name, plugin, device, error);
    }
    if (request.takes_section) {
        index = spk_section_find(state->settings, request.name, "index");
        memory = spk_section_find(state->settings, request.name, "memory");
    }
    /* The index counts the devices of the plugin that the section names, not of its stand-in. */
    bool has_index = index && !request.ignores_unknown;
    request.index = has_index ? (uint32_t)spk_settings_integer(state->settings, index->key) : 0;
    if (candidate) {
        SPK_TRY(open_candidate(state, candidate, request, !has_index, device, error));
    } else {
        SPK_TRY(open_best(state, false, request, !has_index, device, error));
        spk_report(state->reporter, SPK_LOG_NOTICE, "Using %s on %s%s%s.", device->plugin,
                   device->info.name, request.name ? " for device " : "",
                   request.name ? request.name : "");
    }
    set_cap(state, memory, device);
    return SPK_OK;
}

static spk_status open_section(opener *state, const spk_section *section, spk_open_device *device,
                               spk_error *error) {
    const spk_setting *plugin = spk_section_find(state->settings, section->name, "plugin");
    const spk_setting *fallback = spk_section_find(state->settings, section->name, "fallback");
    spk_device_request request = {.name = section->name, .takes_section = true};
    spk_status status = SPK_OK;
    if (is_isolated(state, section->name)) {
        status = open_isolated(state, section->name, plugin->value, device, error);
        fallback = NULL; /* the child has tried it */
    } else {
        status = open_named(state, plugin->value, request, device, error);
    }
    if ((status == SPK_ERROR_REFUSED || spk_is_unreachable(status)) && fallback) {
        spk_report(state->reporter, SPK_LOG_WARNING, "device %s falls back to %s. %s",
                   section->name, fallback->value, error->message);
        request.ignores_unknown = true;
        plugin = fallback;
        status = open_named(state, plugin->value, request, device, error);
    }
    if (status == SPK_ERROR_REFUSED || spk_is_unreachable(status)) {
        spk_error_prefix(error, "device %s: ", section->name);
        spk_setting_blame(plugin, error);
    }
    device->share = section->share;
    return status;
}

static void report_overridden(const opener *state, const char *name) {
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(state->settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (key && each != spk_section_find(state->settings, name, key)) {
            spk_report(state->reporter, SPK_LOG_NOTICE,
                       "Using %s alone, as asked, and not [%.*s] or any other configured device.",
                       name, (int)(key - each->key - 1), each->key);
            return;
        }
    }
}

static spk_status open_all(opener *state, const spk_sections *sections, spk_open_device *devices,
                           spk_error *error) {
    const spk_setting *use = spk_settings_find(state->settings, "plugins.use");
    if (use) {
        spk_device_request request = {.takes_section = true};
        spk_status status = open_named(state, use->value, request, devices, error);
        if (status == SPK_OK) {
            report_overridden(state, devices->name);
        } else if (status == SPK_ERROR_REFUSED) {
            spk_setting_blame(use, error);
        }
        return status;
    }
    if (sections->count == 0) {
        return open_named(state, AUTOMATIC, (spk_device_request){0}, devices, error);
    }
    for (size_t index = 0; index < sections->count; index++) {
        SPK_TRY(open_section(state, &sections->items[index], &devices[index], error));
    }
    return SPK_OK;
}

static spk_status open_sections(const spk_settings *settings, const spk_sections *sections,
                                const spk_reporter *reporter, spk_open_device **devices,
                                size_t *count, spk_error *error) {
    opener *state = NULL;
    SPK_TRY(start(settings, reporter, &state, error));
    size_t wanted = sections->count ? sections->count : 1;
    spk_open_device *opened = calloc(wanted, sizeof *opened);
    spk_status status =
        opened ? open_all(state, sections, opened, error) : spk_fail_memory(error, "devices");
    finish(state);
    if (status != SPK_OK) {
        spk_devices_close(opened, wanted);
        return status;
    }
    *devices = opened;
    *count = wanted;
    return SPK_OK;
}

spk_status spk_devices_open(const spk_settings *settings, const spk_reporter *reporter,
                            spk_open_device **devices, size_t *count, spk_error *error) {
    *devices = NULL;
    *count = 0;
    spk_sections sections = {0};
    if (!spk_settings_has(settings, "plugins.use")) {
        SPK_TRY(spk_sections_read(settings, &sections, error));
    }
    return open_sections(settings, &sections, reporter, devices, count, error);
}

spk_status spk_section_open(const spk_settings *settings, const char *name,
                            const spk_reporter *reporter, spk_open_device **device,
                            spk_error *error) {
    *device = NULL;
    spk_sections one = {.count = name != NULL};
    snprintf(one.items[0].name, sizeof one.items[0].name, "%s", name ? name : "");
    return open_sections(settings, &one, reporter, device, &(size_t){0}, error);
}

spk_status spk_device_open(const spk_settings *settings, const char *plugin,
                           const spk_reporter *reporter, spk_open_device **device,
                           spk_error *error) {
    *device = NULL;
    opener *state = NULL;
    SPK_TRY(start(settings, reporter, &state, error));
    spk_open_device *opened = calloc(1, sizeof *opened);
    spk_status status = SPK_OK;
    if (!opened) {
        status = spk_fail_memory(error, "a device");
    } else if (plugin) {
        status = open_named(state, plugin, (spk_device_request){0}, opened, error);
    } else {
        status = open_best(state, true, (spk_device_request){0}, true, opened, error);
    }
    finish(state);
    if (status != SPK_OK) {
        spk_devices_close(opened, 1);
        return status;
    }
    *device = opened;
    return SPK_OK;
}

void spk_devices_close(spk_open_device *devices, size_t count) {
    while (devices && count > 0) {
        spk_isolate *child = devices[--count].isolate;
        spk_admit_close(&devices[count]);
        spk_isolate_stop(child);
    }
    free(devices);
}
