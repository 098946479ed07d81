/* Settings: what the INI file and the flags say, held to one table of keys. */
#ifndef SPK_LOADER_SETTINGS_H
#define SPK_LOADER_SETTINGS_H

#include <sparkplug/error.h>

#include <stdbool.h>

typedef struct spk_settings spk_settings;

/* These four are also the public API, which declares them again with their export mark. */
spk_status spk_settings_create(spk_settings **settings, spk_error *error);
void spk_settings_destroy(spk_settings *settings);
/* NULL reads the user's own file, if there is one. */
spk_status spk_settings_read(spk_settings *settings, const char *path, spk_error *error);
/* `key` is "section.key" or "device.NAME.key". It overrides the file, before or after reading. */
spk_status spk_settings_set(spk_settings *settings, const char *key, const char *value,
                            spk_error *error);

/* Values were checked when they were set, so getting one cannot fail. A key that was not set gives
 * the table's default: NULL, 0 or false if it has none. */
bool spk_settings_has(const spk_settings *settings, const char *key);
const char *spk_settings_text(const spk_settings *settings, const char *key);
int64_t spk_settings_integer(const spk_settings *settings, const char *key);
double spk_settings_number(const spk_settings *settings, const char *key);
bool spk_settings_switch(const spk_settings *settings, const char *key);

#endif
