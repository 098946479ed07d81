/* The settings as they were given, overridden and empty ones included, for deriving others. */
#ifndef SPK_LOADER_SETTINGS_GIVEN_H
#define SPK_LOADER_SETTINGS_GIVEN_H

#include "loader/settings.h"

/* NULL past the last. */
const spk_setting *spk_settings_given_at(const spk_settings *settings, size_t index);
/* Appends a copy of another's setting, under `key`. It keeps its origin, and so its rank. */
spk_status spk_settings_adopt(spk_settings *settings, const char *key, const spk_setting *setting,
                              spk_error *error);

#endif
