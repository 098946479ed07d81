/* Keeps the settings that files and flags give, and says which of them is in force. */
#include "loader/settings.h"

#include "loader/base/arena.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "loader/base/words.h"
#include "loader/settings/given.h"
#include "loader/settings/ini.h"
#include "loader/settings/models.h"
#include "loader/settings/value.h"
#include "support/fail.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEYS_IN_FILE_LIMIT 1024

struct spk_settings {
    spk_arena arena;
    spk_setting **given; /* in order; a later one overrides, but a file's never overrides a flag */
    size_t count;
    size_t capacity;
};

spk_status spk_settings_create(spk_settings **settings, spk_error *error) {
    *settings = calloc(1, sizeof **settings);
    return *settings ? SPK_OK : spk_fail_memory(error, "settings");
}

void spk_settings_destroy(spk_settings *settings) {
    if (settings) {
        spk_arena_free(&settings->arena);
        free(settings->given);
        free(settings);
    }
}

/* Letter case means nothing, top-k is top_k, and [device local] is [device.local]. */
static spk_word plain_key(const char *typed) {
    spk_word key;
    snprintf(key.text, sizeof key.text, "%s", typed);
    spk_value_lower(key.text);
    if (strncmp(key.text, "device ", strlen("device ")) == 0 ||
        strncmp(key.text, "model ", strlen("model ")) == 0) {
        *strchr(key.text, ' ') = '.';
    }
    for (char *at = strrchr(key.text, '.'); at && *at; at++) {
        if (*at == '-') {
            *at = '_';
        }
    }
    return key;
}

/* A plugin's own options are held against its list when it is opened. */
static spk_status find_row(const char *key, const spk_key **row, spk_error *error) {
    static const spk_key text_option = {.kind = SPK_KEY_TEXT};
    static const spk_key path_option = {.kind = SPK_KEY_PATH};
    *row = spk_key_named(key);
    const char *option = spk_key_of_device(key);
    if (option) {
        if (!*row) {
            bool is_path =
                spk_text_ends_with(option, "_file") || spk_text_ends_with(option, "_path");
            *row = is_path ? &path_option : &text_option;
        }
        spk_word name = spk_device_of_key(key);
        return spk_value_check_device_name(name.text, error);
    }
    spk_word model;
    spk_word plain;
    bool is_of_model = spk_key_of_model(key, &model, &plain);
    *row = is_of_model ? spk_key_named(plain.text) : *row;
    if (*row) {
        return is_of_model ? spk_model_key_check(model.text, plain.text, error) : SPK_OK;
    }
    spk_nearest nearest = {.typed = is_of_model ? plain.text : key};
    for (size_t index = 0; spk_key_at(index); index++) {
        spk_nearest_offer(&nearest, spk_key_at(index)->name);
    }
    return spk_fail(error, SPK_ERROR_SETTINGS, "unknown key %s%s. The nearest known key is %s.",
                    key, strchr(key, '.') ? "" : ", which is in no section", nearest.best);
}

static spk_status append(spk_settings *settings, const char *key, const char *value,
                         const char *origin, spk_error *error) {
    spk_setting *setting = spk_arena_allocate(&settings->arena, 1, sizeof *setting);
    if (!setting || !SPK_RESERVE(settings->given, settings->capacity, settings->count + 1)) {
        return spk_fail_memory(error, "settings");
    }
    setting->key = spk_arena_text(&settings->arena, key, strlen(key));
    setting->value = spk_arena_text(&settings->arena, value, strlen(value));
    setting->origin = origin;
    if (!setting->key || !setting->value) {
        return spk_fail_memory(error, "settings");
    }
    settings->given[settings->count++] = setting;
    return SPK_OK;
}

const spk_setting *spk_settings_given_at(const spk_settings *settings, size_t index) {
    return index < settings->count ? settings->given[index] : NULL;
}

spk_status spk_settings_adopt(spk_settings *settings, const char *key, const spk_setting *setting,
                              spk_error *error) {
    const char *origin = setting->origin;
    if (origin && !(origin = spk_arena_text(&settings->arena, origin, strlen(origin)))) {
        return spk_fail_memory(error, "settings");
    }
    return append(settings, key, setting->value, origin, error);
}

static spk_status store(spk_settings *settings, const char *key, const char *value,
                        const char *folder, const char *origin, spk_error *error) {
    const spk_key *row = NULL;
    SPK_TRY(find_row(key, &row, error));
    /* Its default is no key, which nobody means by a shell variable that happens to be unset. */
    if (!*value && spk_text_ends_with(key, ".key_file")) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s is empty. Name the key's file, or leave that out to go without a key.",
                        key);
    }
    spk_bytes kept = {0};
    spk_status status = *value ? spk_value_parse(row, value, folder, &kept, error) : SPK_OK;
    if (status == SPK_OK) {
        status = append(settings, key, spk_bytes_text(&kept), origin, error);
    } else {
        spk_error_prefix(error, "%s = %.200s: ", key, value);
    }
    spk_bytes_free(&kept);
    return status;
}

spk_status spk_settings_set(spk_settings *settings, const char *key, const char *value,
                            spk_error *error) {
    if (!settings || !key || !value) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "a setting needs settings, a key and a value.");
    }
    return store(settings, plain_key(key).text, value, NULL, NULL, error);
}

typedef struct source_file {
    spk_settings *settings;
    const char *path;
    char folder[PATH_MAX];
    size_t first; /* its first setting */
} source_file;

static spk_status take_from_file(void *context, const char *typed, const char *value, int line,
                                 spk_error *error) {
    source_file *file = context;
    spk_settings *settings = file->settings;
    size_t earlier_count = settings->count;
    if (earlier_count - file->first >= KEYS_IN_FILE_LIMIT) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "the file has more than %d keys. Remove some.",
                        KEYS_IN_FILE_LIMIT);
    }
    const char *origin = spk_arena_format(&settings->arena, "%s:%d", file->path, line);
    if (!origin) {
        return spk_fail_memory(error, "settings");
    }
    SPK_TRY(store(settings, plain_key(typed).text, value, file->folder, origin, error));
    const spk_setting *fresh = settings->given[earlier_count];
    for (size_t index = file->first; index < earlier_count; index++) {
        const spk_setting *earlier = settings->given[index];
        if (strcmp(earlier->key, fresh->key) == 0 && strcmp(earlier->value, fresh->value) != 0) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "%s is repeated: line %s gave it another value. Keep one of the two.",
                            fresh->key, strrchr(earlier->origin, ':') + 1);
        }
    }
    return SPK_OK;
}

static spk_status read_file(spk_settings *settings, const char *path, spk_error *error) {
    source_file file = {.settings = settings, .path = path, .first = settings->count};
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    if (!realpath(folder, file.folder)) {
        snprintf(file.folder, sizeof file.folder, "%s", folder);
    }
    spk_status status = spk_ini_read(path, take_from_file, &file, error);
    if (status != SPK_OK) {
        settings->count = file.first;
    }
    return status;
}

spk_status spk_settings_read(spk_settings *settings, const char *path, spk_error *error) {
    if (!settings) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "there are no settings to read into.");
    }
    spk_bytes whole = {0};
    spk_status status = path ? spk_path_expand(path, &whole, error)
                             : spk_path_of_config("sparkplug.ini", &whole, error);
    if (status == SPK_OK && (path || spk_file_exists(whole.data))) {
        status = read_file(settings, spk_bytes_text(&whole), error);
    } else if (status == SPK_ERROR_SETTINGS && !path) {
        status = SPK_OK; /* a user without a home has no file */
    }
    spk_bytes_free(&whole);
    return status;
}

const spk_setting *spk_settings_find_given(const spk_settings *settings, const char *key) {
    const spk_setting *found = NULL;
    for (size_t index = 0; settings && index < settings->count; index++) {
        const spk_setting *each = settings->given[index];
        if ((!found || found->origin || !each->origin) && strcmp(each->key, key) == 0) {
            found = each;
        }
    }
    return found;
}

const spk_setting *spk_settings_find(const spk_settings *settings, const char *key) {
    const spk_setting *found = spk_settings_find_given(settings, key);
    return found && *found->value ? found : NULL;
}

const spk_setting *spk_settings_next(const spk_settings *settings, size_t *cursor) {
    while (settings && *cursor < settings->count) {
        const spk_setting *each = settings->given[(*cursor)++];
        if (spk_settings_find(settings, each->key) == each) {
            return each;
        }
    }
    return NULL;
}

void spk_setting_blame(const spk_setting *setting, spk_error *error) {
    if (setting && setting->origin) {
        spk_error_prefix(error, "%s: ", setting->origin);
    }
}

bool spk_settings_has(const spk_settings *settings, const char *key) {
    return spk_settings_find(settings, key) != NULL;
}

const char *spk_settings_text(const spk_settings *settings, const char *key) {
    const spk_setting *setting = spk_settings_find(settings, key);
    if (setting) {
        return setting->value;
    }
    const spk_key *row = spk_key_named(key);
    return row ? row->preset : NULL;
}

int64_t spk_settings_integer(const spk_settings *settings, const char *key) {
    const char *text = spk_settings_text(settings, key);
    return text ? strtoll(text, NULL, 10) : 0;
}

double spk_settings_number(const spk_settings *settings, const char *key) {
    const char *text = spk_settings_text(settings, key);
    double number = 0;
    spk_value_number(text ? text : "0", &number);
    return number;
}

bool spk_settings_switch(const spk_settings *settings, const char *key) {
    const char *text = spk_settings_text(settings, key);
    return text && strcmp(text, "on") == 0;
}
