/* Reading JSON: texts, files, and the members of objects. */
#ifndef SPK_LOADER_JSON_H
#define SPK_LOADER_JSON_H

#include <sparkplug/error.h>

#include <jansson.h>
#include <stdbool.h>

#define SPK_JSON_DEPTH_LIMIT 2048
/* Also takes a comma before a closing bracket, control characters in strings, and Python's single
 * quotes, True, False and None. */
#define SPK_JSON_LENIENT 0x10000
/* Refuses NaN and Infinity. */
#define SPK_JSON_FINITE 0x20000

/* Takes all valid JSON, and the NaN and Infinity that Python writes. A lone surrogate reads as
 * U+FFFD, and strings and keys may hold NULs. Equal strings and integers may be one value:
 * change none in place.
 *
 * `flags` are JSON_DECODE_ANY and JSON_DISABLE_EOF_CHECK, as for json_loadb, and the two above.
 * A lack of memory is an error. Bad syntax is not: it leaves `value` NULL, and fills the text, line
 * and position of `problem`, which may be NULL. */
spk_status spk_json_parse(const char *text, size_t length, size_t flags, json_t **value,
                          json_error_t *problem, spk_error *error);

typedef struct spk_json_cost {
    size_t bytes; /* of memory, for the values */
    size_t depth;
    size_t items; /* of lists and objects, less the first of each */
} spk_json_cost;

/* What parsing a text would cost, found without allocating. */
spk_json_cost spk_json_measure(const char *text, size_t length);

/* Reads a file of at most `limit` bytes whose root is an object, however it was saved. A syntax
 * error is SPK_ERROR_FORMAT, with the file and line. `json_decref` the root. */
spk_status spk_json_read(const char *path, size_t limit, json_t **root, spk_error *error);

/* A wide number is one that jansson cannot hold: an integer past 64 bits, or a value that is no
 * finite double. It keeps its spelling, in an object whose key is not UTF-8, so no text that is
 * parsed can imitate one. spk_json_write writes it; json_dumps fails on it. */
json_t *spk_json_wide_number(const char *spelling);
/* NULL unless the value is a wide number. */
const char *spk_json_wide_spelling(const json_t *value);
/* These two tell a wide number from an object. */
bool spk_json_is_object(const json_t *value);
bool spk_json_is_number(const json_t *value);
/* The nearest double; 0 for what is no number. */
double spk_json_number(const json_t *value);
/* strtod, whatever the program's locale. */
double spk_json_read_double(const char *digits);

/* json_copy, but NULL where that would leave members out for lack of memory. */
json_t *spk_json_copy(json_t *value);

/* An object's member; or `absent`, if it has none of that type. The object may be NULL. */
const char *spk_json_get_text(const json_t *object, const char *key, const char *absent);
double spk_json_get_number(const json_t *object, const char *key, double absent);
bool spk_json_get_flag(const json_t *object, const char *key, bool absent);

#endif
