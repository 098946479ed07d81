/* Building JSON, and writing it as bodies and as server-sent events. Every function here takes over
 * the values that it is given, and NULL, which stands for a lack of memory, passes through. */
#ifndef SPK_SERVE_WRITING_H
#define SPK_SERVE_WRITING_H

#include "loader/base/slice.h"

/* Sets an object's member, or without a key appends to a list. Gives the container back. */
json_t *json_with(json_t *container, const char *key, json_t *value);
json_t *json_of_slice(spk_slice text);
json_t *json_of_bytes(const spk_bytes *text);
/* With the fewest digits that give the float back. */
json_t *json_of_float(float number);

/* Compact, and with a float's digits. */
void append_json(spk_bytes *out, json_t *value);
/* For a value that holds numbers of a client's or a model's, which keep all their digits. */
void append_exact_json(spk_bytes *out, json_t *value);
void append_event(spk_bytes *out, json_t *value);
/* Exact, and named by the value's "type". */
void append_named_event(spk_bytes *out, json_t *value);

#endif
