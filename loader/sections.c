/* The devices that the settings ask for, checked against each other. */
#include "loader/sections.h"

#include "loader/base/words.h"
#include "support/fail.h"

#include <stdio.h>
#include <string.h>

const spk_setting *spk_section_find(const spk_settings *settings, const char *name,
                                    const char *key) {
    spk_word whole;
    snprintf(whole.text, sizeof whole.text, "device.%.128s.%s", name, key);
    spk_value_lower(whole.text);
    return spk_settings_find(settings, whole.text);
}

bool spk_section_is_overruled(const spk_settings *settings, const spk_setting *setting) {
    const char *key = spk_key_of_device(setting->key);
    return key && strcmp(key, "threads") == 0 && setting->origin &&
           spk_settings_integer(settings, "plugins.threads") > 0 &&
           !spk_settings_find(settings, "plugins.threads")->origin;
}

static spk_section *named(spk_sections *sections, const char *name) {
    for (size_t index = 0; index < sections->count; index++) {
        if (strcmp(sections->items[index].name, name) == 0) {
            return &sections->items[index];
        }
    }
    return NULL;
}

static spk_status blamed(const spk_setting *setting, spk_error *error) {
    spk_setting_blame(setting, error);
    return SPK_ERROR_SETTINGS;
}

static spk_status reject_without_plugin(const spk_setting *setting, const char *name,
                                        spk_error *error) {
    spk_nearest nearest = {.typed = spk_key_of_device(setting->key)};
    spk_nearest_offer(&nearest, "plugin");
    if (nearest.distance <= 10) {
        spk_error_set(error, SPK_ERROR_SETTINGS, "unknown key %s. The nearest known key is plugin.",
                      setting->key);
    } else {
        spk_error_set(error, SPK_ERROR_SETTINGS,
                      "[device.%s] names no plugin. Add a line such as plugin = cpu-generic.",
                      name);
    }
    return blamed(setting, error);
}

static spk_status gather(const spk_settings *settings, spk_sections *sections, spk_error *error) {
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (!key) {
            continue;
        }
        spk_section section = {0};
        spk_word name = spk_device_of_key(each->key);
        snprintf(section.name, sizeof section.name, "%.*s", SPK_DEVICE_NAME_LIMIT, name.text);
        if (!spk_section_find(settings, section.name, "plugin")) {
            return reject_without_plugin(each, section.name, error);
        }
        if (named(sections, section.name)) {
            continue;
        }
        if (sections->count == SPK_DEVICE_LIMIT) {
            spk_error_set(error, SPK_ERROR_SETTINGS, "there are more than %d devices. Remove some.",
                          SPK_DEVICE_LIMIT);
            return blamed(each, error);
        }
        sections->items[sections->count++] = section;
    }
    return SPK_OK;
}

static spk_status reject_name(const spk_setting *setting, const char *name,
                              const spk_sections *sections, spk_error *error) {
    spk_error_set(error, SPK_ERROR_SETTINGS, "%s names %s, which is not among the devices",
                  setting->key, name);
    for (size_t index = 0; index < sections->count; index++) {
        spk_error_append(error, "%s%s", index ? ", " : ": ", sections->items[index].name);
    }
    spk_error_append(error, ". Correct the name, or add a section [device.%s].", name);
    return blamed(setting, error);
}

static spk_status arrange(const spk_setting *order, spk_sections *sections, spk_error *error) {
    spk_sections arranged = {0};
    const char *names = order->value;
    for (spk_word name; spk_words_next(&names, &name);) {
        const spk_section *section = named(sections, name.text);
        if (!section) {
            return reject_name(order, name.text, sections, error);
        }
        arranged.items[arranged.count++] = *section; /* no name is there twice */
    }
    *sections = arranged;
    return SPK_OK;
}

static spk_status share_out(const spk_setting *shares, spk_sections *sections, spk_error *error) {
    const char *pairs = shares->value;
    for (spk_word pair; spk_words_next(&pairs, &pair);) {
        char *number = pair.text;
        const char *name = strsep(&number, ":");
        spk_section *section = named(sections, name);
        if (!section) {
            return reject_name(shares, name, sections, error);
        }
        spk_value_number(number, &section->share);
    }
    for (size_t index = 0; index < sections->count; index++) {
        if (sections->items[index].share == 0) {
            spk_error_set(error, SPK_ERROR_SETTINGS,
                          "placement.shares gives nothing to %s. Give it a share, or leave it out "
                          "of placement.devices.",
                          sections->items[index].name);
            return blamed(shares, error);
        }
    }
    return SPK_OK;
}

spk_status spk_sections_read(const spk_settings *settings, spk_sections *sections,
                             spk_error *error) {
    sections->count = 0;
    SPK_TRY(gather(settings, sections, error));
    const spk_setting *order = spk_settings_find(settings, "placement.devices");
    if (order) {
        SPK_TRY(arrange(order, sections, error));
    }
    const spk_setting *shares = spk_settings_find(settings, "placement.shares");
    return shares ? share_out(shares, sections, error) : SPK_OK;
}
