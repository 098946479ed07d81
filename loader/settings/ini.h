/* INI files as people save them. */
#ifndef SPK_LOADER_SETTINGS_INI_H
#define SPK_LOADER_SETTINGS_INI_H

#include <sparkplug/error.h>

#define SPK_INI_LIMIT (1 << 20)

/* `key` is "section.key" as it was typed; `value` has lost its quotes and its comment. */
typedef spk_status spk_ini_visitor(void *context, const char *key, const char *value, int line,
                                   spk_error *error);

/* Stops at the first fault, and puts "PATH:LINE: " before its message. */
spk_status spk_ini_read(const char *path, spk_ini_visitor *visit, void *context, spk_error *error);

#endif
