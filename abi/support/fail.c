/* Filling in an spk_error. */
#include "support/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Formats at `start`, and ends a message that overflows on a whole UTF-8 character. */
__attribute__((format(printf, 3, 0))) static void write_at(spk_error *error, size_t start,
                                                           const char *format, va_list arguments) {
    size_t room = sizeof error->message - start;
    int length = vsnprintf(error->message + start, room, format, arguments);
    if (length < 0 || (size_t)length < room) {
        return;
    }
    size_t end = sizeof error->message - sizeof "...";
    while (end > 0 && ((unsigned char)error->message[end] & 0xC0) == 0x80) {
        end--;
    }
    memcpy(error->message + end, "...", sizeof "...");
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
