/* Reads a model's own sampling settings, from generation_config.json or from general.sampling.*,
 * and lays the user's over them. */
#include "core/generate/defaults.h"

#include "core/generate/tuner.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "loader/base/words.h"
#include "loader/settings.h"
#include "support/fail.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CONFIG_NAME "generation_config.json"
#define CONFIG_LIMIT ((size_t)16 << 20)
#define MAX_SUPPRESSED 16384U
#define GGUF_PREFIX "general.sampling."

enum {
    TEMPERATURE,
    TOP_K,
    TOP_P,
    MIN_P,
    PRESENCE_PENALTY,
    FREQUENCY_PENALTY,
    REPETITION_PENALTY,
    REPEAT_LAST_N,
    KNOWN
};

static const struct {
    const char *key;
    const char *checkpoint;
    const char *gguf;
} known[KNOWN] = {
    [TEMPERATURE] = {"sampling.temperature", "temperature", "temp"},
    [TOP_K] = {"sampling.top_k", "top_k", "top_k"},
    [TOP_P] = {"sampling.top_p", "top_p", "top_p"},
    [MIN_P] = {"sampling.min_p", "min_p", "min_p"},
    [PRESENCE_PENALTY] = {"sampling.presence_penalty", "presence_penalty", "penalty_present"},
    [FREQUENCY_PENALTY] = {"sampling.frequency_penalty", "frequency_penalty", "penalty_freq"},
    [REPETITION_PENALTY] = {"sampling.repetition_penalty", "repetition_penalty", "penalty_repeat"},
    [REPEAT_LAST_N] = {"sampling.repeat_last_n", "penalty_last_n", "penalty_last_n"},
};

/* Settings that we lack, by the value with which they do nothing. */
static const char idle_at_one[] = "typical_p num_beams encoder_repetition_penalty guidance_scale";
static const char idle_when_empty[] =
    "epsilon_cutoff eta_cutoff top_h penalty_alpha no_repeat_ngram_size min_length min_new_tokens "
    "begin_suppress_tokens bad_words_ids sequence_bias force_words_ids "
    "forced_bos_token_id forced_eos_token_id exponential_decay_length_penalty stop_strings "
    "dola_layers watermarking_config mirostat xtc_probability sequence";

/* The model's settings as one object, whichever kind of file they came from. */
typedef struct own_settings {
    const spk_source *source;
    char path[PATH_MAX];
    json_t *values; /* NULL if it has none */
} own_settings;

static json_t *json_of_entry(const spk_metadata *metadata, const spk_metadata_entry *entry) {
    double number = spk_metadata_number(metadata, entry->key, NAN);
    return isfinite(number) ? json_real(number) : json_true();
}

static spk_status read_own(own_settings *own, spk_error *error) {
    const spk_source *source = own->source;
    snprintf(own->path, sizeof own->path, "%s%s", spk_bytes_text(&source->path),
             source->checkpoint ? "/" CONFIG_NAME : "");
    if (source->checkpoint) {
        return spk_file_exists(own->path)
                   ? spk_json_read(own->path, CONFIG_LIMIT, &own->values, error)
                   : SPK_OK;
    }
    bool failed = !(own->values = json_object());
    for (size_t i = 0; i < source->metadata.count && !failed; i++) {
        const spk_metadata_entry *entry = &source->metadata.entries[i];
        if (strncmp(entry->key, GGUF_PREFIX, strlen(GGUF_PREFIX)) == 0) {
            failed = json_object_set_new_nocheck(own->values, entry->key + strlen(GGUF_PREFIX),
                                                 json_of_entry(&source->metadata, entry)) != 0;
        }
    }
    return failed ? spk_fail_memory(error, "the model's sampling settings") : SPK_OK;
}

static const char *prefix_of(const own_settings *own) {
    return own->source->checkpoint ? "" : GGUF_PREFIX;
}

static bool is_lacking(const char *name, const json_t *value) {
    if (json_is_null(value) || json_is_false(value)) {
        return false;
    }
    if (spk_words_have(idle_at_one, name)) {
        return json_number_value(value) != 1;
    }
    bool empty = json_is_number(value) ? json_number_value(value) == 0
                                       : (json_is_array(value) || json_is_object(value)) &&
                                             json_array_size(value) + json_object_size(value) == 0;
    return !empty && spk_words_have(idle_when_empty, name);
}

static void warn_of_lacking(const own_settings *own, const spk_reporter *reporter) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(own->values, name, value) {
        if (is_lacking(name, value)) {
            spk_report(reporter, SPK_LOG_WARNING,
                       "%s sets %s%s, which Sparkplug lacks. Replies are sampled without it.",
                       own->path, prefix_of(own), name);
        }
    }
}

/* Leaves both results alone if the model says nothing. */
static spk_status take_own(const own_settings *own, size_t which, double *number, bool *asked,
                           spk_error *error) {
    const char *name = own->source->checkpoint ? known[which].checkpoint : known[which].gguf;
    const json_t *value = json_object_get(own->values, name);
    if (which == TEMPERATURE && json_is_false(json_object_get(own->values, "do_sample"))) {
        *number = 0;
        *asked = true;
        return SPK_OK;
    }
    if (!value || json_is_null(value)) {
        return SPK_OK;
    }
    const spk_key *key = spk_key_named(known[which].key);
    /* vLLM's files have a top_k of -1 for none. */
    *number = which == TOP_K && json_number_value(value) == -1 ? 0 : json_number_value(value);
    *asked = true;
    if (!json_is_number(value) || *number < key->least || *number > key->most) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s: %s%s is not a number from %g to %g. Correct it, or override it with "
                        "--set %s=VALUE.",
                        own->path, prefix_of(own), name, key->least, key->most, key->name);
    }
    return SPK_OK;
}

static spk_status combine(const spk_settings *settings, const own_settings *own,
                          spk_request *defaults, spk_unasked *unasked, spk_error *error) {
    double values[KNOWN];
    bool asked[KNOWN];
    for (size_t i = 0; i < KNOWN; i++) {
        values[i] = spk_settings_number(settings, known[i].key);
        asked[i] = spk_settings_has(settings, known[i].key);
        SPK_TRY(asked[i] ? SPK_OK : take_own(own, i, &values[i], &asked[i], error));
    }
    *defaults = (spk_request){.size = sizeof(spk_request),
                              .max_tokens = -1,
                              .seed = spk_settings_integer(settings, "sampling.seed"),
                              .temperature = (float)values[TEMPERATURE],
                              .top_p = (float)values[TOP_P],
                              .min_p = (float)values[MIN_P],
                              .top_k = (uint32_t)values[TOP_K],
                              .presence_penalty = (float)values[PRESENCE_PENALTY],
                              .frequency_penalty = (float)values[FREQUENCY_PENALTY],
                              .repetition_penalty = (float)values[REPETITION_PENALTY],
                              .repeat_last_n = (int32_t)values[REPEAT_LAST_N],
                              .max_draft = SPK_MAX_LOOKUP};
    *unasked = (spk_unasked){!asked[TOP_K], !asked[MIN_P]};
    if (asked[TEMPERATURE] || asked[TOP_P]) {
        spk_request_drop_unasked(defaults, *unasked);
    }
    return SPK_OK;
}

static spk_status read_suppressed(const own_settings *own, spk_token_list *suppressed,
                                  spk_error *error) {
    const spk_metadata_entry *listed = spk_metadata_find(
        &own->source->metadata, "tokenizer.ggml.suppress_tokens", SPK_METADATA_INTEGER);
    const json_t *array = json_object_get(own->values, "suppress_tokens");
    size_t count = listed ? listed->count : json_array_size(array);
    if (count > MAX_SUPPRESSED) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "%s suppresses more than %u tokens. Shorten the list.", own->path,
                        MAX_SUPPRESSED);
    }
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(array, i);
        int64_t id = listed                  ? listed->integers[i]
                     : json_is_integer(item) ? json_integer_value(item)
                                             : -1;
        if (id < 0 || id > INT32_MAX) {
            return spk_fail(error, SPK_ERROR_FORMAT,
                            "%s: suppress_tokens holds something that is no token id. Correct it.",
                            own->path);
        }
        SPK_TRY(spk_token_list_append(suppressed, &(int32_t){(int32_t)id}, 1, error));
    }
    return SPK_OK;
}

spk_status spk_defaults_read(const spk_settings *settings, const spk_source *source,
                             const spk_reporter *reporter, spk_request *defaults,
                             spk_unasked *unasked, spk_token_list *suppressed, spk_error *error) {
    own_settings own = {.source = source};
    spk_status status = read_own(&own, error);
    if (status == SPK_OK) {
        warn_of_lacking(&own, reporter);
        status = combine(settings, &own, defaults, unasked, error);
    }
    if (status == SPK_OK) {
        status = read_suppressed(&own, suppressed, error);
    }
    json_decref(own.values);
    SPK_TRY(status);
    spk_report(reporter, SPK_LOG_DEBUG,
               "Sampling with temperature %g, top-k %u, top-p %g, min-p %g, repetition penalty %g.",
               (double)defaults->temperature, defaults->top_k, (double)defaults->top_p,
               (double)defaults->min_p, (double)defaults->repetition_penalty);
    return SPK_OK;
}

void spk_request_drop_unasked(spk_request *request, spk_unasked unasked) {
    request->top_k = unasked.top_k ? 0 : request->top_k;
    request->min_p = unasked.min_p ? 0 : request->min_p;
}
