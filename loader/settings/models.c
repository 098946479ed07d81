/* Derives each model's settings from its section and from the rest of the file. */
#include "loader/settings/models.h"

#include "loader/base/slice.h"
#include "loader/settings/given.h"
#include "support/fail.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* What a section may set beside the keys of [model]. */
#define OWN_SECTIONS "speculation sampling reasoning placement"
#define OWN_KEYS                                                                                   \
    "plugins.use plugins.threads server.alias server.queue server.ignore "                         \
    "server.prefill_assistant server.reasoning_format"

static spk_word section_of(const char *key) {
    spk_word section;
    snprintf(section.text, sizeof section.text, "%.*s", (int)strcspn(key, "."), key);
    return section;
}

/* A name may have dots of its own, as in qwen3.5, so the key is taken from the end. */
bool spk_key_of_model(const char *key, spk_word *name, spk_word *plain) {
    const char *start = key + strlen("model.");
    const char *end = spk_slice_begins(spk_slice_of(key), "model.") ? strrchr(start, '.') : NULL;
    if (!end) {
        return false;
    }
    const char *before = memrchr(start, '.', (size_t)(end - start));
    if (before &&
        spk_words_have(OWN_SECTIONS " plugins server worker", section_of(before + 1).text)) {
        end = before;
        snprintf(plain->text, sizeof plain->text, "%s", end + 1);
    } else {
        snprintf(plain->text, sizeof plain->text, "model%s", end);
    }
    snprintf(name->text, sizeof name->text, "%.*s", (int)(end - start), start);
    return true;
}

spk_status spk_model_key_check(const char *name, const char *plain, spk_error *error) {
    if (!*name || strlen(name) > SPK_MODEL_NAME_LIMIT || strpbrk(name, " \t,;=[]\"'\\")) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "\"%s\" is no model name. Use one word of at most %d bytes, as in "
                        "[model.chat].",
                        name, SPK_MODEL_NAME_LIMIT);
    }
    spk_word section = section_of(plain);
    if (!spk_words_have("model " OWN_SECTIONS, section.text) && !spk_words_have(OWN_KEYS, plain)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s is the same for all models. Move it from [model.%s] to [%s].", plain,
                        name, section.text);
    }
    return SPK_OK;
}

static const spk_setting *find_path(const spk_settings *settings, const char *name) {
    spk_word key;
    snprintf(key.text, sizeof key.text, "model.%.64s.path", name);
    return spk_settings_find(settings, key.text);
}

/* Where [model] has a path, such keys are that model's own, and no defaults for the others. */
static bool describes_one_model(const char *key) {
    return strcmp(key, "model.offline") != 0 &&
           spk_words_have("model speculation", section_of(key).text);
}

static bool has_own_model(const spk_settings *settings, bool in_file) {
    const spk_setting *each = NULL;
    for (size_t i = 0; in_file && (each = spk_settings_given_at(settings, i)); i++) {
        if (each->origin && *each->value && strcmp(each->key, "model.path") == 0) {
            return true;
        }
    }
    return !in_file && spk_settings_has(settings, "model.path");
}

/* A model that was picked by its name is the only one, so all flags are meant for it. */
static bool inherits(const spk_settings *settings, const spk_setting *each, bool is_picked) {
    if (strcmp(each->key, "model.path") == 0) {
        return false;
    }
    return (is_picked && !each->origin) ||
           (strcmp(each->key, "server.alias") != 0 &&
            !(describes_one_model(each->key) && has_own_model(settings, is_picked)));
}

static spk_status derive(const spk_settings *settings, const char *name, bool is_picked,
                         spk_settings *own, spk_error *error) {
    const spk_setting *each = NULL;
    spk_word owner;
    spk_word plain;
    for (size_t i = 0; (each = spk_settings_given_at(settings, i)); i++) {
        if (!spk_key_of_model(each->key, &owner, &plain) &&
            (!*name || inherits(settings, each, is_picked))) {
            SPK_TRY(spk_settings_adopt(own, each->key, each, error));
        }
    }
    for (size_t i = 0; (each = spk_settings_given_at(settings, i)); i++) {
        if (spk_key_of_model(each->key, &owner, &plain) && strcmp(owner.text, name) == 0) {
            SPK_TRY(spk_settings_adopt(own, plain.text, each, error));
        }
    }
    return SPK_OK;
}

static spk_status add(const spk_settings *settings, const char *name, bool is_picked,
                      spk_model_list *list, spk_error *error) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].name, name) == 0) {
            return SPK_OK;
        }
    }
    if (list->count == SPK_MAX_MODELS) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "there are more than %d models. Remove some.",
                        SPK_MAX_MODELS);
    }
    snprintf(list->items[list->count].name, sizeof list->items->name, "%.*s", SPK_MODEL_NAME_LIMIT,
             name);
    spk_settings **own = &list->items[list->count++].settings;
    SPK_TRY(spk_settings_create(own, error));
    return derive(settings, name, is_picked, *own, error);
}

spk_status spk_model_list_read(const spk_settings *settings, spk_model_list *list,
                               spk_error *error) {
    const spk_setting *path = spk_settings_find(settings, "model.path");
    bool replaces = path && !path->origin;
    SPK_TRY(path ? add(settings, "", false, list, error) : SPK_OK);
    size_t cursor = 0;
    spk_word name;
    spk_word plain;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        if (!spk_key_of_model(each->key, &name, &plain)) {
            continue;
        }
        const spk_setting *own_path = find_path(settings, name.text);
        if (!own_path) {
            spk_error_set(error, SPK_ERROR_SETTINGS,
                          "[model.%s] has no path. Add a line such as path = model.gguf.",
                          name.text);
            spk_setting_blame(each, error);
            return SPK_ERROR_SETTINGS;
        }
        if (replaces && strcasecmp(path->value, name.text) == 0) {
            spk_model_list_free(list);
            return add(settings, name.text, true, list, error);
        }
        SPK_TRY(replaces && own_path->origin ? SPK_OK
                                             : add(settings, name.text, false, list, error));
    }
    return SPK_OK;
}

void spk_model_list_free(spk_model_list *list) {
    while (list->count > 0) {
        spk_settings_destroy(list->items[--list->count].settings);
    }
}
