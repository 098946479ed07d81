/* Settings: what the INI file and the flags say, held to one table of keys. */
#ifndef SPK_LOADER_SETTINGS_H
#define SPK_LOADER_SETTINGS_H

#include "loader/settings/keys.h"

#include <sparkplug/error.h>

#include <stdbool.h>

typedef struct spk_settings spk_settings;

/* These four are also the public API, which declares them again. */
#pragma GCC visibility push(default)
spk_status spk_settings_create(spk_settings **settings, spk_error *error);
void spk_settings_destroy(spk_settings *settings);
/* NULL reads the user's own file, if there is one. A file with a fault changes nothing. */
spk_status spk_settings_read(spk_settings *settings, const char *path, spk_error *error);
/* `key` is "section.key" or "device.NAME.key". It overrides the file, before or after reading.
 * An empty value stands for the default, except that a key_file may not be empty. */
spk_status spk_settings_set(spk_settings *settings, const char *key, const char *value,
                            spk_error *error);
#pragma GCC visibility pop

/* Values were checked when they were set, so getting one cannot fail. A key that was not set gives
 * the table's default: NULL, 0 or false if it has none. */
bool spk_settings_has(const spk_settings *settings, const char *key);
const char *spk_settings_text(const spk_settings *settings, const char *key);
int64_t spk_settings_integer(const spk_settings *settings, const char *key);
double spk_settings_number(const spk_settings *settings, const char *key);
bool spk_settings_switch(const spk_settings *settings, const char *key);

/* One key as the user gave it. It lives as long as the settings. */
typedef struct spk_setting {
    const char *key;    /* in lower case */
    const char *value;  /* in the form that its kind keeps (keys.h); "" for the default */
    const char *origin; /* "FILE:LINE", or NULL if it came from spk_settings_set */
} spk_setting;

/* The setting that is in force for a key, or NULL if the default is. */
const spk_setting *spk_settings_find(const spk_settings *settings, const char *key);
/* The same, but also one whose value is empty. */
const spk_setting *spk_settings_find_given(const spk_settings *settings, const char *key);
/* Walks all that are in force, in the order given. Start with a zero cursor; NULL is the end. */
const spk_setting *spk_settings_next(const spk_settings *settings, size_t *cursor);
/* Puts the setting's file and line, if it has them, before the message. */
void spk_setting_blame(const spk_setting *setting, spk_error *error);

#endif
