/* Walks a body's fields: reads those that its API knows, and judges the others. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/words.h"
#include "tools/sparkplug/serve/api.h"
#include "tools/sparkplug/serve/notices.h"

#define TWO_SLIPS 10 /* as spk_nearest counts them */

static const char harmless[] =
    "model user store metadata service_tier safety_identifier prompt_cache_key "
    "prompt_cache_retention prompt_cache_options prediction cache_control request_id session_id "
    "chat_id priority keep_alive id_slot timings_per_token return_progress n_keep usage "
    /* These only tune a sampler that is itself refused. */
    "mirostat_tau mirostat_eta dry_base dry_allowed_length dry_penalty_last_n "
    "dry_sequence_breakers xtc_threshold dynatemp_exponent";

static const unsupported_field unsupported[] = {
    {"best_of typical_p tfs_z length_penalty", "1"},
    {"mirostat min_keep top_a dry_multiplier xtc_probability dynatemp_range", "0"},
    {"top_n_sigma", "-1"},
    {"echo use_beam_search include_stop_str_in_output post_sampling_probs", "false"},
    {"skip_special_tokens include_reasoning", "true"},
    {"suffix", "\"\""},
    {"lora bad_words", "[]"},
    {"prompt_logprobs samplers allowed_token_ids truncate_prompt_tokens chat_template", "null"},
    {0},
};

static const char *idle_value(const unsupported_field *row, const char *name) {
    while (row && row->names && !spk_words_have(row->names, name)) {
        row++;
    }
    return row ? row->idle : NULL;
}

static spk_status check_idle(const char *idle, const json_t *value, spk_error *error) {
    json_t *expected = NULL;
    SPK_TRY(spk_json_parse(idle, strlen(idle), JSON_DECODE_ANY, &expected, NULL, error));
    bool same = json_is_number(expected) && json_is_number(value)
                    ? json_number_value(expected) == json_number_value(value)
                    : json_equal(expected, value);
    json_decref(expected);
    return same
               ? SPK_OK
               : decline(error,
                         "is not supported, and would change the answer. Leave it out, or give %s.",
                         idle);
}

/* Clients add fields of their own. But one may also be a misspelling, so the log names it. */
static spk_status check_field(const completion_request *wanted, const char *name,
                              const json_t *value, spk_error *error) {
    const api *protocol = wanted->protocol;
    spk_nearest nearest = {.typed = name};
    for (size_t i = 0; i < API_TABLES; i++) {
        for (const field *row = protocol->fields[i]; row && row->name; row++) {
            if (strcmp(row->name, name) == 0) {
                return SPK_OK;
            }
            spk_nearest_offer(&nearest, row->name);
        }
    }
    const char *idle = idle_value(protocol->unsupported, name);
    if (idle || (idle = idle_value(unsupported, name))) {
        return check_idle(idle, value, error);
    }
    if (!spk_words_have(harmless, name) &&
        !(protocol->harmless && spk_words_have(protocol->harmless, name))) {
        notice_unknown_field(name, nearest.distance <= TWO_SLIPS ? nearest.best : NULL);
    }
    return SPK_OK;
}

spk_status fields_blame(spk_status status, const char *name, fault *problem) {
    if (status != SPK_OK) {
        char first = problem->error.message[0];
        snprintf(problem->parameter, sizeof problem->parameter, "%s", name);
        spk_error_prefix(&problem->error, "%s%s", problem->parameter,
                         first == '[' || first == '.' ? "" : " ");
    }
    return status;
}

spk_status fields_read(completion_request *wanted, fault *problem) {
    spk_error *error = &problem->error;
    const char *ignored = spk_settings_text(wanted->shared->settings, "server.ignore");
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe(wanted->body, next, name, value) {
        if (json_is_null(value) || (ignored && spk_words_have(ignored, name))) {
            json_object_del(wanted->body, name);
        } else {
            SPK_TRY(fields_blame(check_field(wanted, name, value, error), name, problem));
        }
    }
    if (json_object_get(wanted->body, "temperature") || json_object_get(wanted->body, "top_p")) {
        spk_request_drop_unasked(&wanted->request, wanted->engine->unasked);
    }
    for (size_t i = 0; i < API_TABLES; i++) {
        for (const field *row = wanted->protocol->fields[i]; row && row->name; row++) {
            if (row->read && (value = json_object_get(wanted->body, row->name))) {
                SPK_TRY(fields_blame(row->read(wanted, row, value, error), row->name, problem));
            }
        }
    }
    return SPK_OK;
}
