/* Transports pass the same admission as any plugin, but for the known answer: they have no device.
 */
#include "loader/transport.h"

#include "loader/admission/admit.h"
#include "loader/admission/verdict.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct search {
    spk_catalog catalog;
    spk_host host;
} search;

const char *spk_transport_split(const char *address, spk_word *plugin) {
    const char *mark = strstr(address, "://");
    plugin->text[0] = '\0';
    if (!mark) {
        return address;
    }
    snprintf(plugin->text, sizeof plugin->text, "rpc-%.*s", (int)(mark - address), address);
    return mark + strlen("://");
}

static spk_status load(const search *state, const spk_candidate *candidate,
                       const spk_serve_extension **serve, spk_error *error) {
    spk_admitted plugin;
    spk_status status = spk_admit_load(candidate, &state->host, &plugin, error);
    if (status == SPK_OK) {
        bool is_remote = spk_manifest_declares(&candidate->manifest, "remote");
        *serve = is_remote && plugin.api.extension ? plugin.api.extension(NULL, SPK_EXTENSION_SERVE)
                                                   : NULL;
        status =
            *serve ? SPK_OK : spk_fail(error, SPK_ERROR_REFUSED, "it cannot serve. Use rpc-tcp.");
    }
    if (status == SPK_ERROR_REFUSED) {
        spk_refusal_name(candidate->path, error);
    }
    return status;
}

static spk_status load_best(const search *state, const spk_reporter *reporter, spk_word *plugin,
                            const spk_serve_extension **serve, spk_error *error) {
    const spk_candidate *best = NULL;
    for (size_t index = 0; index < state->catalog.count; index++) {
        const spk_candidate *each = state->catalog.candidates[index];
        const spk_serve_extension *table = NULL;
        if (each->descriptor < 0 || each->hidden_by ||
            !spk_manifest_declares(&each->manifest, "remote") ||
            (best && best->manifest.priority >= each->manifest.priority)) {
            continue;
        }
        if (load(state, each, &table, error) == SPK_OK) {
            best = each;
            *serve = table;
        } else {
            spk_report(reporter, SPK_LOG_DEBUG, "%s", error->message);
        }
    }
    if (!best) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "there is no usable transport in %s. Install rpc-tcp; plugin-probe gives "
                        "a verdict on each plugin.",
                        spk_bytes_text(&state->catalog.folders));
    }
    snprintf(plugin->text, sizeof plugin->text, "%s", best->name);
    return SPK_OK;
}

static spk_status find(search *state, const spk_settings *settings, const spk_reporter *reporter,
                       spk_word *plugin, const spk_serve_extension **serve, spk_error *error) {
    spk_host_describe(&state->host);
    SPK_TRY(spk_catalog_search(&state->catalog, settings, error));
    if (!plugin->text[0]) {
        return load_best(state, reporter, plugin, serve, error);
    }
    spk_candidate *named = NULL;
    SPK_TRY(spk_catalog_find(&state->catalog, plugin->text, &named, error));
    return load(state, named, serve, error);
}

spk_status spk_transport_load(const spk_settings *settings, const spk_reporter *reporter,
                              spk_word *plugin, const spk_serve_extension **serve,
                              spk_error *error) {
    search *state = calloc(1, sizeof *state);
    if (!state) {
        return spk_fail_memory(error, "the list of plugins");
    }
    spk_status status = find(state, settings, reporter, plugin, serve, error);
    spk_catalog_free(&state->catalog);
    free(state);
    return status;
}
