/* Values as people type them, checked and brought to the one form that each kind keeps. */
#ifndef SPK_LOADER_SETTINGS_VALUE_H
#define SPK_LOADER_SETTINGS_VALUE_H

#include "loader/base/bytes.h"
#include "loader/settings/keys.h"

#define SPK_DEVICE_NAME_LIMIT 40

/* Appends the kept form of `text`, which is not empty. Relative paths start from `folder`, or with
 * NULL stay as they are. A fault's message is to follow "key = value: ". */
spk_status spk_value_parse(const spk_key *key, const char *text, const char *folder,
                           spk_bytes *kept, spk_error *error);

/* Appends what the key takes, for people: "a whole number from 1 to 64". */
void spk_value_describe(const spk_key *key, spk_bytes *text);

/* Reads a decimal number whatever the locale. Returns its end, which is `text` if there is none. */
const char *spk_value_number(const char *text, double *number);

/* Lowers ASCII letters, whatever the locale. */
void spk_value_lower(char *text);

spk_status spk_value_check_device_name(const char *name, spk_error *error);

#endif
