/* The key-value pairs at the head of a GGUF file. Everything returned lives as long as they do. */
#ifndef SPK_CORE_METADATA_H
#define SPK_CORE_METADATA_H

#include "loader/base/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* Terminated, but it may also hold NULs. */
typedef struct spk_string {
    const char *data;
    size_t length;
} spk_string;

/* Integers of every width, and booleans, are widened to one kind; so are both floats. */
typedef enum spk_metadata_kind {
    SPK_METADATA_INTEGER,
    SPK_METADATA_NUMBER,
    SPK_METADATA_STRING,
    SPK_METADATA_NESTED, /* an array of arrays, which nothing reads */
} spk_metadata_kind;

/* A single value is a list of one. */
typedef struct spk_metadata_entry {
    const char *key;
    spk_metadata_kind kind;
    size_t count;
    union {
        const int64_t *integers;
        const double *numbers;
        const spk_string *strings;
    };
} spk_metadata_entry;

typedef struct spk_metadata {
    spk_arena arena;
    spk_metadata_entry *entries;
    size_t count;
} spk_metadata;

/* NULL if the key is absent, or of another kind. */
const spk_metadata_entry *spk_metadata_find(const spk_metadata *metadata, const char *key,
                                            spk_metadata_kind kind);

/* Single values, with what to give in their absence. An integer also serves as a number. */
int64_t spk_metadata_integer(const spk_metadata *metadata, const char *key, int64_t absent);
double spk_metadata_number(const spk_metadata *metadata, const char *key, double absent);
const char *spk_metadata_text(const spk_metadata *metadata, const char *key, const char *absent);

#endif
