/* Filling in an spk_error. */
#include "support/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The bytes of the UTF-8 character at `text`, which is terminated; 0 if there is none. */
static size_t character_length(const unsigned char *text) {
    unsigned char lead = text[0];
    if (lead < 0xC2 || lead > 0xF4) {
        return lead < 0x80;
    }
    /* The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF. */
    int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (size_t at = 1; at < length; at++, least = 0x80, most = 0xBF) {
        if (text[at] < least || text[at] > most) {
            return 0;
        }
    }
    return length;
}

static void mark_cut(spk_error *error, size_t length) {
    size_t end = sizeof error->message - sizeof "...";
    end = length < end ? length : end;
    while (end > 0 && end < length && ((unsigned char)error->message[end] & 0xC0) == 0x80) {
        end--;
    }
    memcpy(error->message + end, "...", sizeof "...");
}

/* Formats at `start`. Messages quote paths, files and peers, so a byte that is not UTF-8 is spelled
 * as \xFF. One that overflows ends on a whole character. */
__attribute__((format(printf, 3, 0))) static void write_at(spk_error *error, size_t start,
                                                           const char *format, va_list arguments) {
    char text[sizeof error->message + 4] = ""; /* if it is cut here, it does not fit either */
    vsnprintf(text, sizeof text, format, arguments);
    size_t end = start;
    for (const char *next = text; *next;) {
        size_t taken = character_length((const unsigned char *)next);
        char escape[sizeof "\\xFF"];
        size_t length =
            taken ? taken
                  : (size_t)snprintf(escape, sizeof escape, "\\x%02X", (unsigned char)*next);
        if (end + length >= sizeof error->message) {
            mark_cut(error, end);
            return;
        }
        memcpy(error->message + end, taken ? next : escape, length);
        end += length;
        next += taken ? taken : 1;
    }
    error->message[end] = '\0';
}

void spk_error_set(spk_error *error, spk_status status, const char *format, ...) {
    spk_error fresh = {.status = status}; /* the arguments may point into the old message */
    va_list arguments;
    va_start(arguments, format);
    write_at(&fresh, 0, format, arguments);
    va_end(arguments);
    *error = fresh;
}

void spk_error_prefix(spk_error *error, const char *format, ...) {
    spk_error prefix = {0};
    va_list arguments;
    va_start(arguments, format);
    write_at(&prefix, 0, format, arguments);
    va_end(arguments);
    spk_error_set(error, error->status, "%s%s", prefix.message, error->message);
}

void spk_error_append(spk_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_at(error, strlen(error->message), format, arguments);
    va_end(arguments);
}
