/* Reading JSON: files, and the members of objects. */
#ifndef SPK_LOADER_JSON_H
#define SPK_LOADER_JSON_H

#include <sparkplug/error.h>

#include <jansson.h>
#include <stdbool.h>

/* json_loadb, but a lack of memory is an error. Bad syntax is not: it leaves `value` NULL. */
spk_status spk_json_parse(const char *text, size_t length, size_t flags, json_t **value,
                          json_error_t *problem, spk_error *error);

/* Reads a file of at most `limit` bytes whose root is an object, however it was saved. Strings may
 * hold NULs. A syntax error is SPK_ERROR_FORMAT, with the file and line. `json_decref` the root. */
spk_status spk_json_read(const char *path, size_t limit, json_t **root, spk_error *error);

/* json_copy, but NULL where that would leave members out for lack of memory. */
json_t *spk_json_copy(json_t *value);

/* An object's member; or `absent`, if it has none of that type. The object may be NULL. */
const char *spk_json_get_text(const json_t *object, const char *key, const char *absent);
double spk_json_get_number(const json_t *object, const char *key, double absent);
bool spk_json_get_flag(const json_t *object, const char *key, bool absent);

#endif
