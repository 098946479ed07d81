/* Writing JSON: values as text, and text that need not be UTF-8, such as paths, as values. */
#ifndef SPK_LOADER_JSON_WRITE_H
#define SPK_LOADER_JSON_WRITE_H

#include "loader/base/bytes.h"

#include <jansson.h>

/* Appends a value, spaced as Python's json.dumps does it. Wide numbers keep their spelling. */
void spk_json_write(spk_bytes *out, const json_t *value);
/* The same as json_dumps does it with these flags. That fails on a wide number. */
void spk_json_dump(spk_bytes *out, const json_t *value, size_t flags);
/* Appends valid UTF-8 as a string. */
void spk_json_write_string(spk_bytes *out, const char *text, size_t length);
/* Appends a list of finite numbers, each with the nine digits that bring the same float back. */
void spk_json_write_floats(spk_bytes *out, const float *values, size_t count);

/* A string, with U+FFFD for each byte that is not UTF-8. These two give NULL without memory. */
json_t *spk_json_text(const char *text);
/* A list of the words that spaces separate. */
json_t *spk_json_words(const char *words);

#endif
