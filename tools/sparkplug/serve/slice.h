/* Reading through a run of bytes, which may hold NULs. */
#ifndef SPK_SERVE_SLICE_H
#define SPK_SERVE_SLICE_H

#include <stdbool.h>
#include <string.h>

typedef struct slice {
    const char *start;
    const char *end;
} slice;

static inline size_t slice_length(slice text) {
    return (size_t)(text.end - text.start);
}

static inline bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static inline slice slice_trim_start(slice text) {
    while (text.start < text.end && is_blank(*text.start)) {
        text.start++;
    }
    return text;
}

static inline slice slice_trim_end(slice text) {
    while (text.start < text.end && is_blank(text.end[-1])) {
        text.end--;
    }
    return text;
}

static inline slice slice_trim(slice text) {
    return slice_trim_end(slice_trim_start(text));
}

/* Whether it is the word, or a beginning of it. */
static inline bool slice_may_become(slice text, const char *word) {
    return slice_length(text) <= strlen(word) && memcmp(text.start, word, slice_length(text)) == 0;
}

static inline bool slice_is(slice text, const char *word) {
    return slice_length(text) == strlen(word) && slice_may_become(text, word);
}

/* Moves past the word, if it begins with that. */
static inline bool slice_take(slice *text, const char *word) {
    size_t length = strlen(word);
    bool begins = slice_length(*text) >= length && memcmp(text->start, word, length) == 0;
    text->start += begins ? length : 0;
    return begins;
}

/* The same, after any blanks, which it passes either way. */
static inline bool slice_take_next(slice *text, const char *word) {
    *text = slice_trim_start(*text);
    return slice_take(text, word);
}

static inline const char *slice_find(slice text, const char *word) {
    return memmem(text.start, slice_length(text), word, strlen(word));
}

#endif
