/* Names a server's models, and holds them against each other. */
#include "tools/sparkplug/models.h"

#include "loader/base/encoding.h"
#include "loader/base/slice.h"
#include "support/fail.h"
#include "tools/sparkplug/console.h"

#include <strings.h>

#define DEFAULT_PARALLEL "4"
#define FOLDER_KEY "model.prefix_cache_path"

/* Without an alias or a section, the last part of the path: clients need not learn the folders. */
static spk_slice choose_name(const spk_settings *settings, const char *section) {
    const char *alias = spk_settings_text(settings, "server.alias");
    if (alias || *section) {
        return spk_slice_of(alias ? alias : section);
    }
    spk_slice name = spk_slice_of(spk_settings_text(settings, "model.path"));
    if (!spk_slice_take(&name, "hf:")) {
        while (spk_slice_length(name) > 1 && name.end[-1] == '/') {
            name.end--;
        }
        const char *slash = memrchr(name.start, '/', spk_slice_length(name));
        name.start = slash ? slash + 1 : name.start;
    }
    return name;
}

static spk_status check_pair(const set_member *one, const set_member *other, spk_error *error) {
    if (strcasecmp(one->name, other->name) == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "two models are named %s. Rename a section, or change a server.alias.",
                        one->name);
    }
    const spk_setting *folder = spk_settings_find(one->settings, FOLDER_KEY);
    const char *others = spk_settings_text(other->settings, FOLDER_KEY);
    if (folder && others && strcmp(folder->value, others) == 0) {
        spk_error_set(error, SPK_ERROR_SETTINGS,
                      "%s and %s cannot share a " FOLDER_KEY ". Set it in the section of each "
                      "model that generates, with a folder of its own.",
                      one->name, other->name);
        spk_setting_blame(folder, error);
        return SPK_ERROR_SETTINGS;
    }
    return SPK_OK;
}

spk_status models_gather(const spk_model_list *list, spk_arena *arena, model_set *set,
                         spk_error *error) {
    for (size_t i = 0; i < list->count; i++) {
        spk_settings *settings = list->items[i].settings;
        if (!spk_settings_has(settings, "model.parallel")) {
            SPK_TRY(spk_settings_set(settings, "model.parallel", DEFAULT_PARALLEL, error));
        }
        spk_slice name = choose_name(settings, list->items[i].name);
        size_t length = spk_slice_length(name);
        if (spk_utf8_valid_length(name.start, length) != length) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "the model's name is not UTF-8. Give it another with --alias.");
        }
        set_member *member = &set->members[set->count++];
        *member =
            (set_member){.name = spk_arena_text(arena, name.start, length), .settings = settings};
        if (!member->name) {
            return spk_fail_memory(error, "a model's name");
        }
        for (size_t earlier = 0; earlier < i; earlier++) {
            SPK_TRY(check_pair(&set->members[earlier], member, error));
        }
    }
    return SPK_OK;
}

spk_status models_plan(model_set *set, const spk_engine_extras *extras, spk_error *error) {
    spk_reporter quiet = {.progress = console_reporter()->progress};
    return model_set_plan(set, &quiet, extras, error);
}
