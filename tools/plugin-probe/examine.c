/* Examines the host and the plugins. Whatever runs a driver's or a plugin's code is in a child. */
#include "tools/plugin-probe/examine.h"

#include "loader/admission/admit.h"
#include "loader/base/json_write.h"
#include "loader/sections.h"
#include "support/fail.h"
#include "support/validate.h"
#include "tools/conformance/conformance.h"
#include "tools/plugin-probe/bench.h"
#include "tools/plugin-probe/child.h"
#include "tools/plugin-probe/print.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define ADMISSION_SECONDS 30
#define CASE_SECONDS 300

typedef struct examination {
    const spk_probe_options *options;
    const spk_host *host;
    const spk_candidate *candidate;
    json_t *report;
    spk_child *child;
    spk_reporter reporter;
} examination;

static double deadline(const spk_probe_options *options, double preset) {
    return options->deadline > 0 ? options->deadline : preset;
}

static void find_gpus(spk_child *child, void *host) {
    (void)child;
    spk_host_add_gpus(host);
}

spk_status spk_examine_host(const spk_probe_options *options, spk_host *host, spk_error *error) {
    if (options->as_host) {
        return spk_host_read(options->as_host, host, error);
    }
    spk_host *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        return spk_fail_memory(error, "the host's description");
    }
    spk_host_describe(shared);
    spk_child_task task = {find_gpus, NULL, shared, deadline(options, ADMISSION_SECONDS)};
    spk_status status = spk_child_run(&task, error);
    *host = *shared;
    munmap(shared, sizeof *shared);
    if (status == SPK_ERROR_REFUSED) {
        host->gpu_count = 0;
        snprintf(host->no_gpu, sizeof host->no_gpu, "the NVIDIA driver %.200s", error->message);
    } else if (status != SPK_OK) {
        return status;
    }
    spk_host_add_cores(host);
    spk_host_add_devices(host);
    spk_host_add_rdma(host, "");
    return SPK_OK;
}

static void log_line(void *context, uint32_t level, const char *line) {
    const examination *state = context;
    if (level <= SPK_LOG_WARNING || state->options->verbose) {
        fprintf(stderr, "%s\n", line);
    }
}

static void send_failure(const examination *state, const char *topic, const spk_error *error) {
    spk_child_send(state->child, error->status == SPK_ERROR_SETTINGS ? "usage" : topic,
                   spk_json_text(error->message));
}

static void send_case(void *context, const spk_case_result *result) {
    static const char *const outcomes[] = {[SPK_CASE_PASSED] = "passed",
                                           [SPK_CASE_DECLINED] = "declined",
                                           [SPK_CASE_FAILED] = "failed"};
    const examination *state = context;
    spk_child_send(state->child, "case",
                   json_pack("{s:s, s:s, s:o, s:o?}", "name", result->name, "outcome",
                             outcomes[result->outcome], "detail",
                             spk_json_text(result->detail ? result->detail : ""), "closeness",
                             json_real(result->closeness)));
    spk_child_step(state->child, deadline(state->options, CASE_SECONDS),
                   "running the case after %s", result->name);
}

static void run_check(examination *state, const spk_open_device *device) {
    const spk_probe_options *options = state->options;
    spk_child_step(state->child, deadline(options, CASE_SECONDS), "running the first case");
    spk_conformance_options request = {.thorough = options->thorough,
                                       .seed = options->seed,
                                       .filter = options->filter,
                                       .report = send_case,
                                       .context = state};
    spk_conformance_totals totals = {0};
    spk_open_device *reference = NULL;
    spk_error error;
    if (spk_device_open(options->settings, SPK_REFERENCE_PLUGIN, &state->reporter, &reference,
                        &error) != SPK_OK) {
        spk_error_prefix(&error, "the reference is needed: ");
        send_failure(state, "check_error", &error);
    } else if (spk_conformance_run(device, reference, &request, &totals, &error) != SPK_OK) {
        send_failure(state, "check_error", &error);
    }
    spk_devices_close(reference, 1);
}

static void run_bench(const examination *state, const spk_open_device *device) {
    spk_error error;
    if (spk_bench_run(state->options, device, state->child, deadline(state->options, CASE_SECONDS),
                      &error) != SPK_OK) {
        send_failure(state, "bench_error", &error);
    }
}

static json_t *list_features(uint64_t features) {
    json_t *keys = json_array();
    for (features &= spk_known_features(); features; features &= features - 1) {
        json_array_append_new(keys, json_string(spk_feature_key(features)));
    }
    return keys;
}

static json_t *describe_device(uint32_t index, const spk_device_info *info) {
    const char *kind = info->kind == SPK_DEVICE_GPU ? "gpu" : "other";
    return json_pack("{s:i, s:b, s:o, s:s, s:o, s:I, s:I, s:b, s:o}", "index", (int)index, "usable",
                     1, "name", spk_json_text(info->name), "kind",
                     info->kind == SPK_DEVICE_CPU ? "cpu" : kind, "pool", spk_json_text(info->pool),
                     "memory_total", (json_int_t)info->memory_total, "memory_available",
                     (json_int_t)info->memory_available, "row_invariant",
                     (info->capabilities & SPK_CAPABILITY_ROW_INVARIANT) != 0, "features",
                     list_features(info->features));
}

static bool is_configured(const examination *state) {
    size_t cursor = 0;
    const spk_settings *settings = state->options->settings;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (key && each == spk_section_find(settings, state->candidate->name, key)) {
            return true;
        }
    }
    return false;
}

/* A remote plugin has no device until it is told of a peer. */
static bool awaits_peer(const examination *state) {
    return spk_manifest_declares(&state->candidate->manifest, "remote") && !is_configured(state);
}

/* True if the device is usable. */
static bool try_device(examination *state, const spk_admitted *plugin, uint32_t index,
                       bool exercises) {
    const spk_probe_options *options = state->options;
    double seconds = deadline(options, ADMISSION_SECONDS);
    spk_child_step(state->child, seconds, "opening device %u and running the known answer", index);
    spk_device_request request = {state->candidate->name, index, .takes_section = true};
    spk_open_device device;
    spk_error error;
    if (spk_admit_device(plugin, &request, options->settings, &state->reporter, &device, &error) !=
        SPK_OK) {
        if (error.status == SPK_ERROR_SETTINGS && is_configured(state)) {
            send_failure(state, "refusal", &error);
        }
        spk_child_send(state->child, "devices",
                       json_pack("{s:i, s:b, s:o}", "index", (int)index, "usable", 0, "reason",
                                 spk_json_text(error.message)));
        return false;
    }
    spk_child_send(state->child, "devices", describe_device(index, &device.info));
    if (exercises && options->check) {
        run_check(state, &device);
    }
    if (exercises && options->bench) {
        run_bench(state, &device);
    }
    spk_child_step(state->child, seconds, "closing device %u", index);
    spk_admit_close(&device);
    return true;
}

static void work(spk_child *child, void *context) {
    examination *state = context;
    state->child = child;
    state->reporter = (spk_reporter){.context = state, .log = log_line};
    spk_child_step(child, deadline(state->options, ADMISSION_SECONDS), "loading");
    spk_admitted plugin;
    spk_error error;
    if (spk_admit_load(state->candidate, state->host, &plugin, &error) != SPK_OK) {
        send_failure(state, "refusal", &error);
        return;
    }
    for (const spk_option *option = plugin.api.options; option && option->key; option++) {
        spk_child_send(child, "options",
                       json_pack("{s:o, s:o}", "key", spk_json_text(option->key), "help",
                                 spk_json_text(option->help ? option->help : "")));
    }
    if (awaits_peer(state)) {
        return;
    }
    const spk_settings *settings = state->options->settings;
    const spk_setting *only = spk_section_find(settings, state->candidate->name, "index");
    if (only) {
        try_device(state, &plugin, (uint32_t)spk_settings_integer(settings, only->key), true);
        return;
    }
    bool found = false;
    for (uint32_t index = 0; index < plugin.device_count && index < SPK_DEVICE_LIMIT; index++) {
        found |= try_device(state, &plugin, index, !found);
    }
}

static void count_case(json_t *check, json_t *result) {
    const char *outcome = json_string_value(json_object_get(result, "outcome"));
    json_t *count = json_object_get(check, outcome);
    json_integer_set(count, json_integer_value(count) + 1);
    json_array_append(json_object_get(check, "cases"), result);
}

static void receive(void *context, const char *topic, json_t *value) {
    const examination *state = context;
    json_t *check = json_object_get(state->report, "check");
    json_t *bench = json_object_get(state->report, "bench");
    if (strcmp(topic, "case") == 0) {
        count_case(check, value);
    } else if (strcmp(topic, "kernel") == 0) {
        json_array_append(json_object_get(bench, "kernels"), value);
    } else if (strcmp(topic, "bandwidth") == 0) {
        json_object_update(bench, value);
    } else if (strcmp(topic, "check_error") == 0 || strcmp(topic, "bench_error") == 0) {
        json_object_set(strcmp(topic, "check_error") == 0 ? check : bench, "error", value);
    } else if (json_is_array(json_object_get(state->report, topic))) {
        json_array_append(json_object_get(state->report, topic), value);
    } else {
        json_object_set(state->report, topic, value);
    }
    if (!state->options->json) {
        spk_print_progress(state->options, topic, value);
    }
}

static void describe_file(const spk_candidate *candidate, json_t *report) {
    const spk_manifest *manifest = &candidate->manifest;
    json_object_set_new(report, "name", spk_json_text(candidate->name));
    json_object_set_new(report, "path", spk_json_text(candidate->path));
    if (candidate->descriptor >= 0) {
        json_object_update_new(
            report,
            json_pack("{s:s, s:s, s:s, s:o, s:s, s:i, s:o, s:o, s:o}", "version", manifest->version,
                      "build_id", manifest->build_id, "machine", manifest->machine, "abi",
                      json_sprintf("%u.%u", manifest->abi.major, manifest->abi.minor), "profile",
                      manifest->profile, "priority", manifest->priority, "capabilities",
                      spk_json_words(manifest->capabilities), "cpu_features",
                      spk_json_words(manifest->features), "gpu_targets",
                      spk_json_words(manifest->gpu_targets)));
    }
    if (candidate->hidden_by) {
        json_object_set_new(report, "hidden_by", spk_json_text(candidate->hidden_by->path));
    }
    json_object_update_new(report,
                           json_pack("{s:b, s:[], s:[]}", "loaded", 0, "options", "devices"));
}

/* The verdict on a child that came to its end. */
static spk_status conclude(json_t *report, spk_error *error) {
    const char *usage = json_string_value(json_object_get(report, "usage"));
    if (usage) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "%s", usage);
    }
    json_t *reason = json_object_get(report, "refusal");
    json_t *devices = json_object_get(report, "devices");
    for (size_t index = 0; index < json_array_size(devices); index++) {
        json_t *device = json_array_get(devices, index);
        if (json_is_true(json_object_get(device, "usable"))) {
            return SPK_OK;
        }
        reason = reason ? reason : json_object_get(device, "reason");
    }
    if (!reason) {
        return SPK_OK; /* no device was to be opened */
    }
    spk_error_set(error, SPK_ERROR_REFUSED, "%s", json_string_value(reason));
    json_object_del(report, "refusal");
    return SPK_ERROR_REFUSED;
}

static spk_status load_in_child(examination *state, spk_error *error) {
    const spk_probe_options *options = state->options;
    json_t *report = state->report;
    json_object_set_new(report, "loaded", json_true());
    if (options->check && !awaits_peer(state)) {
        json_object_set_new(
            report, "check",
            json_pack("{s:i, s:i, s:i, s:[]}", "passed", 0, "declined", 0, "failed", 0, "cases"));
    }
    if (options->bench && !awaits_peer(state)) {
        json_object_set_new(report, "bench", json_pack("{s:[]}", "kernels"));
    }
    spk_child_task task = {work, receive, state, deadline(options, ADMISSION_SECONDS)};
    spk_status status = spk_child_run(&task, error);
    if (status == SPK_ERROR_REFUSED) {
        spk_error_prefix(error, "it ");
        spk_error_append(error, ". Rebuild the plugin, or report this to its author.");
    }
    return status == SPK_OK ? conclude(report, error) : status;
}

spk_status spk_examine_plugin(const spk_probe_options *options, const spk_host *host,
                              const spk_candidate *candidate, json_t *report, spk_error *error) {
    describe_file(candidate, report);
    if (!options->json) {
        spk_print_plugin(report);
    }
    examination state = {options, host, candidate, .report = report};
    spk_status status = spk_admit_inspect(candidate, host, error);
    if (status == SPK_OK && !options->as_host) {
        status = load_in_child(&state, error);
    }
    if (status != SPK_OK && status != SPK_ERROR_REFUSED) {
        return status;
    }
    const char *reason = options->as_host ? "its manifest fits that machine. It was not loaded."
                                          : "it passed every stage of admission.";
    if (status == SPK_ERROR_REFUSED) {
        spk_refusal_name(candidate->path, error);
        reason = error->message;
    } else if (!options->as_host && awaits_peer(&state)) {
        reason = "it loads. To open, check or time a device, give its peer with --set "
                 "device.PLUGIN.OPTION=VALUE.";
    }
    json_object_set_new(report, "usable", json_boolean(status == SPK_OK));
    json_object_set_new(report, "reason", spk_json_text(reason));
    json_t *check = json_object_get(report, "check");
    if (check) {
        bool conforms = status == SPK_OK && !json_object_get(check, "error") &&
                        json_integer_value(json_object_get(check, "failed")) == 0 &&
                        json_integer_value(json_object_get(check, "passed")) > 0;
        json_object_set_new(check, "ok", json_boolean(conforms));
    }
    return SPK_OK;
}
