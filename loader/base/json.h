/* Reading JSON files. */
#ifndef SPK_LOADER_JSON_H
#define SPK_LOADER_JSON_H

#include <sparkplug/error.h>

#include <jansson.h>

/* Reads a file of at most `limit` bytes whose root is an object, however it was saved. Strings may
 * hold NULs. A syntax error is SPK_ERROR_FORMAT, with the file and line. `json_decref` the root. */
spk_status spk_json_read(const char *path, size_t limit, json_t **root, spk_error *error);

#endif
