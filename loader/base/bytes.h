/* A growable run of bytes, always terminated so that it also serves as a string.
 *
 * A failed allocation sets `failed` and turns later appends into nothing, so a writer appends
 * freely and checks once, with spk_bytes_check. A zeroed struct is empty. */
#ifndef SPK_LOADER_BYTES_H
#define SPK_LOADER_BYTES_H

#include <sparkplug/error.h>

#include <stdbool.h>
#include <stddef.h>

typedef struct spk_bytes {
    char *data; /* NULL while empty; see spk_bytes_text */
    size_t length;
    size_t capacity;
    bool failed;
} spk_bytes;

void spk_bytes_append(spk_bytes *bytes, const void *data, size_t length);
void spk_bytes_append_text(spk_bytes *bytes, const char *text);
void spk_bytes_format(spk_bytes *bytes, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Keeps the first `length` bytes. */
void spk_bytes_truncate(spk_bytes *bytes, size_t length);
/* Never NULL. */
const char *spk_bytes_text(const spk_bytes *bytes);
/* `what` completes "out of memory for ...". */
spk_status spk_bytes_check(const spk_bytes *bytes, const char *what, spk_error *error);
void spk_bytes_free(spk_bytes *bytes);

#endif
