/* Parses flags into settings and options, and prints their help. */
#include "tools/sparkplug/flags.h"

#include "core/generate/tuner.h"
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "loader/base/slice.h"
#include "loader/base/words.h"
#include "loader/settings/models.h"
#include "support/fail.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define HELP_COLUMN 34

static spk_status refuse_flag(unsigned command, const char *name, spk_error *error) {
    if (name[0] != '-') {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "\"%s\" follows no flag. Name a model with -m, and put a prompt in quotes "
                        "after -p.",
                        name);
    }
    if (flag_find(~0U, name)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s does not apply to this command. See its --help.", name);
    }
    spk_nearest nearest = {.typed = name};
    spk_word best = {{0}};
    const flag *row = NULL;
    for (size_t i = 0; (row = flag_at(i)); i++) {
        spk_word word;
        for (const char *cursor = row->names;
             (row->commands & command) && spk_words_next(&cursor, &word);) {
            spk_nearest_offer(&nearest, word.text);
            if (nearest.best == word.text) {
                best = word;
                nearest.best = best.text;
            }
        }
    }
    return spk_fail(error, SPK_ERROR_SETTINGS, "unknown flag %s. The nearest is %s; see --help.",
                    name, best.text);
}

/* llama.cpp's words for our values. */
static const char *translate(const char *key, const char *value) {
    static const struct {
        const char *key;
        const char *theirs;
        const char *ours;
    } words[] = {
        {"model.kv", "q8_0", "int8"},        {"placement.split", "row", "tensor"},
        {"placement.split", "none", "auto"}, {"plugins.threads", "-1", "0"},
        {"sampling.top_k", "-1", "0"},       {"reasoning.mode", "true", "on"},
        {"reasoning.mode", "1", "on"},       {"reasoning.mode", "false", "off"},
        {"reasoning.mode", "0", "off"},
    };
    for (size_t i = 0; i < SPK_COUNT(words); i++) {
        if (strcmp(key, words[i].key) == 0 && strcasecmp(value, words[i].theirs) == 0) {
            return words[i].ours;
        }
    }
    return value;
}

static spk_status set_joined(options *parsed, const char *key, size_t key_length,
                             const char *prefix, const char *value, spk_error *error) {
    spk_bytes text = {0};
    spk_bytes_append(&text, key, key_length);
    spk_bytes_append(&text, "", 1);
    spk_bytes_format(&text, "%s%s", prefix, value);
    spk_status status = spk_bytes_check(&text, "a flag", error);
    if (status == SPK_OK) {
        status = spk_settings_set(parsed->settings, text.data, text.data + key_length + 1, error);
    }
    spk_bytes_free(&text);
    return status;
}

static spk_status add_to_list(const char **items, size_t *count, const char *value,
                              spk_error *error) {
    if (*count == MAX_LIST) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "give at most %d of these.", MAX_LIST);
    }
    items[(*count)++] = value;
    return SPK_OK;
}

static spk_status apply(options *parsed, const flag *row, const char *name, const char *value,
                        spk_error *error) {
    if (row->key) {
        parsed->values[row->which] = value;
        /* llama.cpp's flags give a limit, which may well be above ours. */
        if (spk_words_have("--draft-max --spec-draft-n-max", name) &&
            strtol(value, NULL, 10) > SPK_MAX_LOOKUP) {
            value = "auto";
        }
        bool prefixed = !row->prefix || strncmp(value, row->prefix, strlen(row->prefix)) == 0;
        return set_joined(parsed, row->key, strlen(row->key), prefixed ? "" : row->prefix,
                          translate(row->key, value), error);
    }
    const char *equals = strchr(value, '=');
    if (row->which == OPTION_SET) {
        return equals ? set_joined(parsed, value, (size_t)(equals - value), "", equals + 1, error)
                      : spk_fail(error, SPK_ERROR_SETTINGS,
                                 "\"%s\" has no value. Write it as section.key=value.", value);
    }
    if (row->which == OPTION_WORKERS && parsed->values[OPTION_WORKERS]) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "give it once, with commas between the workers.");
    }
    if (row->which == OPTION_IGNORED) {
        fprintf(stderr, "%s is ignored: %s.\n", name, row->help);
    } else if (row->which == OPTION_STOP) {
        SPK_TRY(add_to_list(parsed->stops, &parsed->stop_count, value, error));
    } else if (row->which == OPTION_IMAGE) {
        SPK_TRY(add_to_list(parsed->images, &parsed->image_count, value, error));
    } else if (row->which == OPTION_HOST) {
        SPK_TRY(add_to_list(parsed->hosts, &parsed->host_count, value, error));
    } else if (row->which == OPTION_API_KEY) {
        SPK_TRY(add_to_list(parsed->keys.items, &parsed->keys.count, value, error));
    }
    parsed->values[row->which] = value;
    parsed->typed[row->which] = name;
    return SPK_OK;
}

static bool is_optional_value(const flag *row, const char *next) {
    char words[64];
    snprintf(words, sizeof words, "%.*s", (int)strlen(row->argument) - 2, row->argument + 1);
    return next && spk_words_have(words, next);
}

/* Takes one flag and its value from `arguments`, which end with NULL, and moves past them. */
static spk_status parse_flag(unsigned command, char ***arguments, options *parsed,
                             spk_error *error) {
    char *name = *(*arguments)++;
    char *value = strncmp(name, "--", 2) == 0 ? strchr(name, '=') : NULL;
    if (value) {
        *value++ = '\0';
    }
    const flag *row = flag_find(command, name);
    if (!row) {
        return refuse_flag(command, name, error);
    }
    if (!row->argument && value) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "%s takes no value. Give it alone.", name);
    }
    if (row->argument && !value &&
        (row->argument[0] != '[' || is_optional_value(row, **arguments))) {
        if (!**arguments) {
            return spk_fail(error, SPK_ERROR_SETTINGS, "%s needs a value: %s %s.", name, name,
                            row->argument);
        }
        value = *(*arguments)++;
    }
    spk_status status = apply(parsed, row, name, value ? value : "", error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", name);
    }
    return status;
}

/* llama.cpp gives bare numbers, which go to the devices in the order of placement.devices. */
static spk_status apply_shares(options *parsed, spk_error *error) {
    const char *numbers = parsed->values[OPTION_SHARES];
    if (strchr(numbers, ':')) {
        return spk_settings_set(parsed->settings, "placement.shares", numbers, error);
    }
    const char *names = spk_settings_text(parsed->settings, "placement.devices");
    spk_bytes shares = {0};
    spk_word name;
    while (names && *numbers && spk_words_next(&names, &name)) {
        size_t length = strcspn(numbers, ",/");
        spk_bytes_format(&shares, "%s%s:%.*s", shares.length ? ", " : "", name.text, (int)length,
                         numbers);
        numbers += length + (numbers[length] != '\0');
    }
    spk_status status =
        *numbers ? spk_fail(error, SPK_ERROR_SETTINGS,
                            "%s has more numbers than placement.devices has names. Give the "
                            "devices' names too, as in local:1,spark2:1.",
                            parsed->typed[OPTION_SHARES])
                 : spk_settings_set(parsed->settings, "placement.shares", spk_bytes_text(&shares),
                                    error);
    spk_bytes_free(&shares);
    return status;
}

/* NULL for a type that has no network. */
static const char *source_of_type(spk_slice type) {
    static const char *const names[][2] = {{"draft-mtp", "mtp"},
                                           {"draft-simple", "model"},
                                           {"draft-eagle3", "eagle3"},
                                           {"draft-dflash", "dflash"},
                                           {"draft-dflash2", "dflash2"}};
    for (size_t i = 0; i < SPK_COUNT(names); i++) {
        if (spk_slice_is(type, names[i][0])) {
            return names[i][1];
        }
    }
    return NULL;
}

/* Of a list of types, one that has a network drafts before the lookups. */
static spk_status apply_draft_type(options *parsed, spk_error *error) {
    const char *source = NULL;
    for (const char *next = parsed->values[OPTION_DRAFT_TYPE]; *next; next += *next == ',') {
        spk_slice type = {next, next + strcspn(next, ",")};
        next = type.end;
        if (source_of_type(type)) {
            source = source_of_type(type);
        } else if (spk_slice_begins(type, "ngram-")) {
            source = source ? source : "ngram";
        } else if (!spk_slice_is(type, "none")) {
            return spk_fail(
                error, SPK_ERROR_SETTINGS,
                "--spec-type %.*s is not supported. Give none, draft-mtp, draft-simple, "
                "draft-eagle3, draft-dflash, draft-dflash2 or a type that begins with ngram-.",
                (int)spk_slice_length(type), type.start);
        }
    }
    SPK_TRY(source ? spk_settings_set(parsed->settings, "speculation.source", source, error)
                   : SPK_OK);
    return !source || !spk_settings_has(parsed->settings, "speculation.draft")
               ? spk_settings_set(parsed->settings, "speculation.draft", source ? "auto" : "off",
                                  error)
               : SPK_OK;
}

/* A lone model's section becomes the settings. Only `serve` and `plan` take several. */
static spk_status pick_model(unsigned command, spk_model_list *list, options *parsed,
                             spk_error *error) {
    SPK_TRY(spk_model_list_read(parsed->settings, list, error));
    const char *name = list->items[0].name;
    if (list->count == 1 && *name) {
        spk_settings *whole = parsed->settings;
        parsed->settings = list->items[0].settings;
        list->items[0].settings = whole;
        return spk_settings_has(parsed->settings, "server.alias")
                   ? SPK_OK
                   : spk_settings_set(parsed->settings, "server.alias", name, error);
    }
    if (list->count == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "no model is named. Give -m MODEL, or set path under [model].");
    }
    if (!*name || (command & (COMMAND_SERVE | COMMAND_PLAN))) {
        return SPK_OK;
    }
    spk_error_set(error, SPK_ERROR_SETTINGS, "there are several models. Give -m with one of:");
    for (size_t i = 0; i < list->count; i++) {
        spk_error_append(error, " %s%s", list->items[i].name, i + 1 < list->count ? "," : ".");
    }
    return SPK_ERROR_SETTINGS;
}

spk_status options_parse(unsigned command, int count, char **arguments, options *parsed,
                         spk_error *error) {
    SPK_TRY(spk_settings_create(&parsed->settings, error));
    for (char **next = arguments; next < arguments + count && *next;) {
        SPK_TRY(parse_flag(command, &next, parsed, error));
    }
    if (parsed->values[OPTION_HELP] || command == COMMAND_KEYGEN) {
        return SPK_OK;
    }
    SPK_TRY(spk_settings_read(parsed->settings, parsed->values[OPTION_CONFIG], error));
    if (!(command & (COMMAND_WORKER | COMMAND_REPORT)) ||
        spk_settings_has(parsed->settings, "model.path")) {
        spk_model_list list = {0};
        spk_status status = pick_model(command, &list, parsed, error);
        spk_model_list_free(&list);
        SPK_TRY(status);
    }
    SPK_TRY(options_add_workers(parsed, error));
    SPK_TRY(parsed->values[OPTION_DRAFT_TYPE] ? apply_draft_type(parsed, error) : SPK_OK);
    if (parsed->values[OPTION_REPEAT_PENALTY] &&
        !spk_settings_has(parsed->settings, "sampling.repeat_last_n")) {
        SPK_TRY(spk_settings_set(parsed->settings, "sampling.repeat_last_n", "64", error));
    }
    /* A command that will meet no picture neither fetches nor loads a tower. */
    if (!(command & (COMMAND_SERVE | COMMAND_PLAN)) && parsed->image_count == 0) {
        SPK_TRY(spk_settings_set(parsed->settings, "model.vision", "off", error));
    }
    return parsed->values[OPTION_SHARES] ? apply_shares(parsed, error) : SPK_OK;
}

void options_print_help(unsigned command, FILE *out) {
    const flag *row = NULL;
    for (size_t i = 0; (row = flag_at(i)); i++) {
        if (!(row->commands & command) || row->which == OPTION_IGNORED) {
            continue;
        }
        int width = fprintf(out, "  %.*s %s", (int)strcspn(row->names, " "), row->names,
                            row->argument ? row->argument : "");
        fprintf(out, "%*s%s", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", flag_help(row));
        if (flag_preset(row)) {
            fprintf(out, " (%s)", flag_preset(row));
        }
        if (strchr(row->names, ' ')) {
            fprintf(out, "\n      also%s", strchr(row->names, ' '));
        }
        fputc('\n', out);
    }
}

/* Gives the end of the number, or NULL if there is none in range. */
static const char *read_integer(const char *text, int64_t least, int64_t most, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end == text || errno || *value < least || *value > most ? NULL : end;
}

spk_status option_integer(const options *parsed, option which, int64_t least, int64_t most,
                          int64_t *value, spk_error *error) {
    const char *text = parsed->values[which];
    const char *end = text ? read_integer(text, least, most, value) : "";
    if (!end || *end) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s %s: give a whole number from %" PRId64 " to %" PRId64 ".",
                        parsed->typed[which], text, least, most);
    }
    return SPK_OK;
}

spk_status option_list(const options *parsed, option which, int64_t least, int64_t most,
                       number_list *list, spk_error *error) {
    const char *text = parsed->values[which];
    list->count = text ? 0 : list->count;
    for (const char *next = text; next; next = *next ? next + 1 : NULL) {
        int64_t value = 0;
        next = read_integer(next, least, most, &value);
        if (!next || (*next && *next != ',') || list->count == MAX_LIST) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "%s %s: give up to %d whole numbers from %" PRId64 " to %" PRId64
                            ", with commas between.",
                            parsed->typed[which], text, MAX_LIST, least, most);
        }
        list->items[list->count++] = (uint32_t)value;
    }
    return SPK_OK;
}
