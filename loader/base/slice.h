/* Reading through a run of bytes, which may hold NULs. */
#ifndef SPK_LOADER_SLICE_H
#define SPK_LOADER_SLICE_H

#include "loader/base/bytes.h"

#include <jansson.h>
#include <string.h>

typedef struct spk_slice {
    const char *start;
    const char *end;
} spk_slice;

static inline spk_slice spk_slice_of(const char *terminated) {
    return (spk_slice){terminated, terminated + strlen(terminated)};
}

static inline spk_slice spk_slice_of_bytes(const spk_bytes *bytes) {
    return (spk_slice){spk_bytes_text(bytes), spk_bytes_text(bytes) + bytes->length};
}

/* Empty for a value that is no string. */
static inline spk_slice spk_slice_of_string(const json_t *string) {
    const char *text = json_is_string(string) ? json_string_value(string) : "";
    return (spk_slice){text, text + json_string_length(string)};
}

static inline size_t spk_slice_length(spk_slice text) {
    return (size_t)(text.end - text.start);
}

static inline bool spk_is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static inline spk_slice spk_slice_trim_start(spk_slice text) {
    while (text.start < text.end && spk_is_blank(*text.start)) {
        text.start++;
    }
    return text;
}

static inline spk_slice spk_slice_trim_end(spk_slice text) {
    while (text.start < text.end && spk_is_blank(text.end[-1])) {
        text.end--;
    }
    return text;
}

static inline spk_slice spk_slice_trim(spk_slice text) {
    return spk_slice_trim_end(spk_slice_trim_start(text));
}

/* Whether it is the word, or a beginning of it. */
static inline bool spk_slice_may_become(spk_slice text, const char *word) {
    return spk_slice_length(text) <= strlen(word) &&
           memcmp(text.start, word, spk_slice_length(text)) == 0;
}

static inline bool spk_slice_is(spk_slice text, const char *word) {
    return spk_slice_length(text) == strlen(word) && spk_slice_may_become(text, word);
}

static inline bool spk_slice_begins(spk_slice text, const char *word) {
    return spk_slice_length(text) >= strlen(word) && memcmp(text.start, word, strlen(word)) == 0;
}

static inline bool spk_slice_ends(spk_slice text, const char *word) {
    return spk_slice_length(text) >= strlen(word) &&
           memcmp(text.end - strlen(word), word, strlen(word)) == 0;
}

/* Moves past the word, if it begins with that. */
static inline bool spk_slice_take(spk_slice *text, const char *word) {
    bool begins = spk_slice_begins(*text, word);
    text->start += begins ? strlen(word) : 0;
    return begins;
}

/* The same, after any blanks, which it passes either way. */
static inline bool spk_slice_take_next(spk_slice *text, const char *word) {
    *text = spk_slice_trim_start(*text);
    return spk_slice_take(text, word);
}

static inline const char *spk_slice_find(spk_slice text, const char *word) {
    return memmem(text.start, spk_slice_length(text), word, strlen(word));
}

#endif
