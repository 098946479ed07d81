/* A growable run of bytes. */
#include "loader/base/bytes.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(spk_bytes *bytes, size_t more) {
    if (bytes->failed || more >= SIZE_MAX - bytes->length ||
        !SPK_RESERVE(bytes->data, bytes->capacity, bytes->length + more + 1)) {
        bytes->failed = true;
    }
    return !bytes->failed;
}

void spk_bytes_append(spk_bytes *bytes, const void *data, size_t length) {
    if (length > 0 && make_room(bytes, length)) {
        memcpy(bytes->data + bytes->length, data, length);
        bytes->length += length;
        bytes->data[bytes->length] = '\0';
    }
}

void spk_bytes_append_text(spk_bytes *bytes, const char *text) {
    spk_bytes_append(bytes, text, strlen(text));
}

void spk_bytes_format(spk_bytes *bytes, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length > 0 && make_room(bytes, (size_t)length)) {
        va_start(arguments, format);
        vsnprintf(bytes->data + bytes->length, (size_t)length + 1, format, arguments);
        va_end(arguments);
        bytes->length += (size_t)length;
    }
}

void spk_bytes_truncate(spk_bytes *bytes, size_t length) {
    if (length < bytes->length) {
        bytes->length = length;
        bytes->data[length] = '\0';
    }
}

const char *spk_bytes_text(const spk_bytes *bytes) {
    return bytes->data ? bytes->data : "";
}

spk_status spk_bytes_check(const spk_bytes *bytes, const char *what, spk_error *error) {
    return bytes->failed ? spk_fail_memory(error, what) : SPK_OK;
}

void spk_bytes_free(spk_bytes *bytes) {
    free(bytes->data);
    *bytes = (spk_bytes){0};
}
