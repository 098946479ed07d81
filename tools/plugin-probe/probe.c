/* plugin-probe's course: the host, each plugin, and the choice among them. */
#include "tools/plugin-probe/probe.h"

#include "loader/admission/verdict.h"
#include "loader/base/file.h"
#include "loader/base/json_write.h"
#include "loader/sections.h"
#include "support/fail.h"
#include "tools/plugin-probe/advice.h"
#include "tools/plugin-probe/examine.h"
#include "tools/plugin-probe/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINK_SECONDS 60

typedef struct survey {
    spk_probe_options options;
    spk_host host;
    spk_catalog listed;
    bool named[SPK_CATALOG_LIMIT]; /* by the user, so that its refusal is a failure */
    size_t found_count;            /* the first so many are open to the automatic choice */
    json_t *report;
    bool failed;
} survey;

static spk_status list_by_name(survey *state, const char *name, spk_candidate **candidate,
                               spk_error *error) {
    spk_catalog found = {0};
    spk_candidate *original = NULL;
    spk_status status = spk_catalog_search(&found, state->options.settings, error);
    if (status == SPK_OK) {
        status = spk_catalog_find(&found, name, &original, error);
    }
    if (status == SPK_OK) {
        status = spk_catalog_add_file(&state->listed, original->path, candidate, error);
    }
    spk_catalog_free(&found);
    return status;
}

static spk_status list_argument(survey *state, const char *argument, spk_error *error) {
    spk_candidate *candidate = NULL;
    bool is_path = strchr(argument, '/') || (strstr(argument, ".so") && spk_file_exists(argument));
    spk_status status = SPK_ERROR_REFUSED;
    if (!is_path) {
        status = list_by_name(state, argument, &candidate, error);
    }
    if (status == SPK_ERROR_REFUSED && spk_file_is_folder(argument)) {
        return spk_catalog_add_folder(&state->listed, argument, error);
    }
    if (is_path) {
        status = spk_catalog_add_file(&state->listed, argument, &candidate, error);
    }
    for (size_t index = 0; index < state->listed.count; index++) {
        state->named[index] |= state->listed.candidates[index] == candidate;
    }
    return status;
}

/* Plugins that the settings give by path are candidates too. */
static spk_status list_configured(survey *state, spk_error *error) {
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(state->options.settings, &cursor));) {
        const spk_key *key = spk_key_named(each->key);
        spk_candidate *candidate = NULL;
        if (key && key->kind == SPK_KEY_PLUGIN && strchr(each->value, '/')) {
            SPK_TRY(spk_catalog_add_file(&state->listed, each->value, &candidate, error));
        }
    }
    return SPK_OK;
}

static spk_status list_plugins(survey *state, spk_error *error) {
    for (int index = 0; index < state->options.plugin_count; index++) {
        SPK_TRY(list_argument(state, state->options.plugins[index], error));
    }
    if (state->options.plugin_count == 0) {
        SPK_TRY(spk_catalog_search(&state->listed, state->options.settings, error));
    }
    state->found_count = state->listed.count;
    return state->options.plugin_count == 0 ? list_configured(state, error) : SPK_OK;
}

static bool is_usable(const survey *state, size_t index) {
    json_t *plugin = json_array_get(json_object_get(state->report, "plugins"), index);
    return json_is_true(json_object_get(plugin, "usable"));
}

static void explain(const survey *state, const spk_candidate *best, const spk_candidate *second,
                    spk_bytes *why) {
    if (!second) {
        spk_bytes_format(why, "it is the only usable local plugin that runs every op");
    } else if (best->manifest.priority != second->manifest.priority) {
        spk_bytes_format(why,
                         "its priority, %d, is the highest among the usable; next is %s with %d",
                         best->manifest.priority, second->name, second->manifest.priority);
    } else if (spk_gpu_fit(&best->manifest, &state->host) >
               spk_gpu_fit(&second->manifest, &state->host)) {
        spk_bytes_format(why, "its target fits the GPU more closely than that of %s", second->name);
    } else {
        spk_bytes_format(why, "it ties with %s, and is found first", second->name);
    }
}

static const spk_candidate *choose(const survey *state, spk_bytes *why) {
    size_t order[SPK_CATALOG_LIMIT];
    size_t count = spk_catalog_rank(&state->listed, &state->host, order);
    const spk_candidate *leaders[2] = {0};
    for (size_t place = 0, found = 0; place < count && found < 2; place++) {
        if (order[place] < state->found_count && is_usable(state, order[place])) {
            leaders[found++] = state->listed.candidates[order[place]];
        }
    }
    if (leaders[0]) {
        explain(state, leaders[0], leaders[1], why);
    } else {
        spk_bytes_format(why, "no usable plugin is both local and complete");
    }
    return leaders[0];
}

static spk_status note_configured(const spk_settings *settings, spk_bytes *why, spk_error *error) {
    if (spk_settings_has(settings, "plugins.use")) {
        spk_bytes_format(why, ". The settings override this with %s",
                         spk_settings_text(settings, "plugins.use"));
        return SPK_OK;
    }
    spk_sections sections;
    SPK_TRY(spk_sections_read(settings, &sections, error));
    for (size_t index = 0; index < sections.count; index++) {
        const char *name = sections.items[index].name;
        spk_bytes_format(why, "%s %s for the device %s",
                         index ? "," : ". The settings override this with",
                         spk_section_find(settings, name, "plugin")->value, name);
    }
    return SPK_OK;
}

static void report_choice(survey *state) {
    spk_bytes why = {0};
    const spk_candidate *chosen = choose(state, &why);
    spk_error fault;
    if (state->options.plugin_count == 0 &&
        note_configured(state->options.settings, &why, &fault) != SPK_OK) {
        fprintf(stderr, "plugin-probe: a run would not take these settings: %s\n", fault.message);
    }
    spk_bytes_append_text(&why, ".");
    json_object_set_new(state->report, "chosen",
                        chosen ? spk_json_text(chosen->name) : json_null());
    json_object_set_new(state->report, "why", spk_json_text(spk_bytes_text(&why)));
    if (!state->options.json && state->listed.count == 0) {
        printf("\nThere is no plugin in %s.\n", spk_bytes_text(&state->listed.folders));
    } else if (!state->options.json &&
               (state->options.plugin_count == 0 || state->listed.count > 1)) {
        printf("\nThe automatic choice is %s: %s\n", chosen ? chosen->name : "none",
               spk_bytes_text(&why));
    }
    spk_bytes_free(&why);
}

static spk_status examine_all(survey *state, spk_error *error) {
    const spk_probe_options *options = &state->options;
    bool any_exercised = false;
    for (size_t index = 0; index < state->listed.count; index++) {
        json_t *plugin = json_object();
        if (json_array_append_new(json_object_get(state->report, "plugins"), plugin) != 0) {
            return spk_fail_memory(error, "the report");
        }
        SPK_TRY(spk_examine_plugin(options, &state->host, state->listed.candidates[index], plugin,
                                   error));
        if (!options->json) {
            spk_print_verdict(plugin);
        }
        json_t *check = json_object_get(plugin, "check");
        json_t *bench = json_object_get(plugin, "bench");
        any_exercised |= check || bench;
        state->failed |= ((state->named[index] || bench) && !is_usable(state, index)) ||
                         json_is_false(json_object_get(check, "ok")) ||
                         json_object_get(bench, "error");
    }
    state->failed |= (options->check || options->bench) && !any_exercised;
    return SPK_OK;
}

static void advise(survey *state, const spk_link_reading *link) {
    json_t *advice = spk_advise(&state->host, link);
    if (!state->options.json) {
        spk_print_advice(advice);
    }
    json_object_set_new(state->report, "advice", advice);
}

static spk_status examine_link(survey *state, spk_error *error) {
    const spk_probe_options *options = &state->options;
    spk_link_reading link;
    SPK_TRY(spk_link_measure(options->settings, options->link, options->key_file,
                             options->deadline > 0 ? options->deadline : LINK_SECONDS, &link,
                             error));
    json_object_set_new(state->report, "link", spk_link_to_json(&link));
    state->failed = link.failure.status != SPK_OK;
    if (!options->json) {
        spk_print_host(&state->host);
        printf("\nLink to %s\n", options->link);
        if (link.no_rdma.status != SPK_OK) {
            printf("  %-13s %s\n", "no RDMA", link.no_rdma.message);
        }
        if (state->failed) {
            printf("  %-13s %s\n", "FAILED", link.failure.message);
        } else {
            spk_link_print(&link);
        }
    }
    advise(state, &link);
    return SPK_OK;
}

static spk_status run(survey *state, spk_error *error) {
    const spk_probe_options *options = &state->options;
    if (options->help) {
        spk_probe_print_help();
        return SPK_OK;
    }
    if (options->version) {
        puts("plugin-probe " SPK_VERSION);
        return SPK_OK;
    }
    SPK_TRY(spk_examine_host(options, &state->host, error));
    state->report = spk_host_to_json(&state->host);
    if (options->link) {
        state->report = json_pack("{s:o}", "host", state->report);
        SPK_TRY(examine_link(state, error));
    } else if (!options->dump_host) {
        state->report = json_pack("{s:o, s:[]}", "host", state->report, "plugins");
        SPK_TRY(list_plugins(state, error));
        if (!options->json) {
            spk_print_host(&state->host);
        }
        advise(state, NULL);
        SPK_TRY(examine_all(state, error));
        report_choice(state);
    }
    if (!state->report) {
        return spk_fail_memory(error, "the report");
    }
    if (options->json || options->dump_host) {
        json_dumpf(state->report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        return spk_fail(error, SPK_ERROR_IO, "cannot write the results. Is the disk full?");
    }
    return SPK_OK;
}

int spk_probe_main(int count, char **arguments) {
    survey *state = calloc(1, sizeof *state);
    if (!state) {
        fputs("plugin-probe: out of memory.\n", stderr);
        return 1;
    }
    spk_error error;
    spk_status status = spk_probe_options_parse(count, arguments, &state->options, &error);
    if (status == SPK_OK) {
        status = run(state, &error);
    }
    if (status != SPK_OK) {
        fflush(stdout);
        fprintf(stderr, "plugin-probe: %s\n", error.message);
    }
    bool failed = status != SPK_OK || state->failed;
    json_decref(state->report);
    spk_catalog_free(&state->listed);
    spk_settings_destroy(state->options.settings);
    free(state);
    return status == SPK_ERROR_SETTINGS ? 2 : failed;
}
