/* sparkplug report: the machine, its plugins, their checks, the links and the speed, as text to
 * paste into a bug. */
#include "tools/sparkplug/report/report.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/report.h"
#include "loader/base/slice.h"
#include "loader/base/words.h"
#include "loader/host/sysfs.h"
#include "loader/settings/given.h"
#include "support/fail.h"
#include "tools/plugin-probe/advice.h"
#include "tools/plugin-probe/examine.h"
#include "tools/plugin-probe/print.h"
#include "tools/sparkplug/commands.h"

#include <stdlib.h>
#include <sys/utsname.h>

#define DEFAULT_SECONDS 300
#define STEP_SECONDS 60.0 /* for one case of the check, or one connection */
#define MOST_FAILED_CASES 8

double report_seconds_left(const report *state) {
    uint64_t now = spk_clock();
    return now < state->deadline ? (double)(state->deadline - now) * 1e-9 : 0;
}

static void print_system(const report *state) {
    char release[4096] = "\n";
    spk_sysfs_text("/etc", "os-release", release + 1, sizeof release - 1);
    const char *name = strstr(release, "\nPRETTY_NAME=\"");
    name = name ? strchr(name, '"') + 1 : "Linux";
    struct utsname kernel = {0};
    uname(&kernel);
    char text[512];
    snprintf(text, sizeof text, "%.*s, kernel %s, %s", (int)strcspn(name, "\"\n"), name,
             kernel.release, state->host.machine);
    for (char *slash = text; (slash = strchr(slash, '/'));) {
        *slash = ' '; /* GNU/Linux is no path */
    }
    report_quote(state, "system", "", text);
    double load = 0;
    if (getloadavg(&load, 1) == 1) {
        printf(REPORT_ROW "%.1f before this began\n", "load", load);
    }
}

static void print_machine(const report *state) {
    const spk_host *host = &state->host;
    puts("Machine");
    print_system(state);
    spk_print_hardware(host);
    for (const spk_rdma_port *port = host->ports; port < host->ports + host->port_count; port++) {
        printf(REPORT_ROW "%s, %s, %s", "RDMA port", port->state, port->link, port->rate);
        spk_print_port_limits(port);
    }
    json_t *advice = spk_advise(host, NULL);
    spk_print_advice(advice);
    json_decref(advice);
}

static spk_status examine(const report *state, const spk_candidate *candidate, bool checks,
                          json_t *found, spk_error *error) {
    spk_probe_options wanted = {.json = true,
                                .check = checks,
                                .settings = state->settings,
                                .deadline = checks ? STEP_SECONDS : 0};
    return found ? spk_examine_plugin(&wanted, &state->host, candidate, found, error)
                 : spk_fail_memory(error, "the report");
}

static spk_status list_plugins(const report *state, bool *usable, spk_error *error) {
    puts("\nPlugins");
    for (size_t i = 0; i < state->catalog.count; i++) {
        const spk_candidate *each = state->catalog.candidates[i];
        json_t *found = json_object();
        spk_status status = examine(state, each, false, found, error);
        usable[i] = spk_json_get_flag(found, "usable", false);
        if (status == SPK_OK && usable[i]) {
            printf(REPORT_ROW "usable; %s, build %.12s\n", each->name, each->manifest.version,
                   each->manifest.build_id);
        } else if (status == SPK_OK) {
            report_quote(state, each->name, "", spk_json_get_text(found, "reason", ""));
        }
        json_decref(found);
        SPK_TRY(status);
    }
    return SPK_OK;
}

static void print_conformance(report *state, const json_t *found) {
    const json_t *check = json_object_get(found, "check");
    const json_t *cases = json_object_get(check, "cases");
    for (size_t i = 0, shown = 0; i < json_array_size(cases) && shown < MOST_FAILED_CASES; i++) {
        const json_t *each = json_array_get(cases, i);
        if (strcmp(spk_json_get_text(each, "outcome", ""), "failed") == 0) {
            char lead[128];
            snprintf(lead, sizeof lead, "%s: ", spk_json_get_text(each, "name", ""));
            report_quote(state, "FAILED", lead, spk_json_get_text(each, "detail", ""));
            shown++;
        }
    }
    const char *stopped = spk_json_get_flag(found, "usable", false)
                              ? spk_json_get_text(check, "error", NULL)
                              : spk_json_get_text(found, "reason", NULL);
    if (stopped) {
        report_quote(state, "FAILED", "", stopped);
    }
    printf(REPORT_ROW "%.0f cases passed, %.0f failed, %.0f were declined\n", "kernels",
           json_number_value(json_object_get(check, "passed")),
           json_number_value(json_object_get(check, "failed")),
           json_number_value(json_object_get(check, "declined")));
    state->has_failed |= !spk_json_get_flag(check, "ok", false);
}

static spk_status check_plugin(report *state, const spk_candidate *chosen, spk_error *error) {
    printf("\nChecks of %s\n", chosen->name);
    json_t *found = json_object();
    spk_status status = examine(state, chosen, true, found, error);
    if (status == SPK_OK) {
        print_conformance(state, found);
    }
    json_decref(found);
    SPK_TRY(status);
    SPK_TRY(spk_settings_set(state->settings, "plugins.use", chosen->path, error));
    return report_verify(state, error);
}

static spk_status time_link(report *state, const char *section, size_t number, spk_error *error) {
    spk_link_reading link;
    SPK_TRY(spk_link_measure(state->parsed->settings, section, NULL, STEP_SECONDS, &link, error));
    printf("\nLink to worker %zu\n", number);
    if (link.no_rdma.status != SPK_OK) {
        report_quote(state, "no RDMA", "", link.no_rdma.message);
    }
    if (link.failure.status != SPK_OK) {
        report_quote(state, "FAILED", "", link.failure.message);
        state->has_failed = true;
    } else {
        spk_link_print(&link);
    }
    json_t *advice = spk_advise(&state->host, &link);
    spk_print_advice(advice);
    json_decref(advice);
    return SPK_OK;
}

static spk_status time_links(report *state, spk_error *error) {
    size_t cursor = 0;
    size_t count = 0;
    for (const spk_setting *each; (each = spk_settings_next(state->parsed->settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (key && strcmp(key, "address") == 0) {
            spk_word section = spk_device_of_key(each->key);
            SPK_TRY(time_link(state, section.text, ++count, error));
        }
    }
    return SPK_OK;
}

/* The one that was asked for, or else the automatic choice; NULL if there is none. */
static const spk_candidate *choose(const report *state, const spk_candidate *named,
                                   const bool *usable) {
    size_t order[SPK_CATALOG_LIMIT];
    size_t count = named ? 0 : spk_catalog_rank(&state->catalog, &state->host, order);
    for (size_t place = 0; place < count; place++) {
        if (usable[order[place]]) {
            return state->catalog.candidates[order[place]];
        }
    }
    return named;
}

static spk_status print_findings(report *state, const spk_candidate *named, spk_error *error) {
    bool usable[SPK_CATALOG_LIMIT];
    print_machine(state);
    SPK_TRY(list_plugins(state, usable, error));
    SPK_TRY(time_links(state, error));
    const spk_candidate *chosen = choose(state, named, usable);
    if (!chosen) {
        printf(REPORT_ROW "no plugin is usable\n", "FAILED");
        state->has_failed = true;
        return SPK_OK;
    }
    SPK_TRY(check_plugin(state, chosen, error));
    printf("\nSpeed of %s, on random weights in Q4_K_M\n", chosen->name);
    return report_speed(state, error);
}

static spk_status prepare(report *state, spk_candidate **named, spk_error *error) {
    SPK_TRY(spk_settings_create(&state->settings, error));
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(state->parsed->settings, &cursor));) {
        if (spk_slice_begins(spk_slice_of(each->key), "plugins.")) {
            SPK_TRY(spk_settings_adopt(state->settings, each->key, each, error));
        }
    }
    SPK_TRY(spk_examine_host(&(spk_probe_options){0}, &state->host, error));
    SPK_TRY(spk_catalog_search(&state->catalog, state->settings, error));
    /* --rpc moves --plugin to that section. */
    const char *plugin = spk_settings_text(state->settings, "plugins.use");
    plugin = plugin ? plugin : spk_settings_text(state->parsed->settings, "device.local.plugin");
    return plugin && strcasecmp(plugin, "auto") != 0
               ? spk_catalog_find(&state->catalog, plugin, named, error)
               : SPK_OK;
}

static spk_status perform(report *state, spk_error *error) {
    uint64_t start = spk_clock();
    int64_t seconds = DEFAULT_SECONDS;
    SPK_TRY(option_integer(state->parsed, OPTION_SECONDS, 1, 86400, &seconds, error));
    state->deadline = start + (uint64_t)seconds * 1000000000U;
    spk_candidate *named = NULL;
    SPK_TRY(prepare(state, &named, error));
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("```text\nSparkplug %s\n\n", SPK_VERSION);
    spk_status status = print_findings(state, named, error);
    printf("\n%s, after %.0f s.\n```\n",
           status != SPK_OK    ? "Stopped"
           : state->has_failed ? "Something FAILED"
                               : "Nothing failed",
           spk_seconds_since(start));
    return status == SPK_OK && state->has_failed
               ? spk_fail(error, SPK_ERROR_DEVICE,
                          "a check failed. Please put the report in a bug.")
               : status;
}

spk_status command_report(const options *parsed, spk_error *error) {
    report *state = calloc(1, sizeof *state);
    if (!state) {
        return spk_fail_memory(error, "the report");
    }
    state->parsed = parsed;
    spk_status status = perform(state, error);
    spk_catalog_free(&state->catalog);
    spk_settings_destroy(state->settings);
    free(state);
    return status;
}
