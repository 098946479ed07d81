/* How every fallible call, in the library and in a plugin, reports failure: it returns a status
 * and fills a message that the caller owns. Nothing aborts, exits or is freed across a boundary. */
#ifndef SPARKPLUG_ERROR_H
#define SPARKPLUG_ERROR_H

#include <stdint.h>

typedef int32_t spk_status;

/* The numbers are permanent. Treat one that you do not know as a plain failure. */
enum {
    SPK_OK = 0,
    SPK_ERROR_ARGUMENT = 1,    /* the caller's request is malformed */
    SPK_ERROR_SETTINGS = 2,    /* a flag, key or value that the user gave is wrong */
    SPK_ERROR_UNSUPPORTED = 3, /* well-formed, but not something that this code does */
    SPK_ERROR_MEMORY = 4,
    SPK_ERROR_IO = 5,      /* a file or the network failed */
    SPK_ERROR_FORMAT = 6,  /* a file's or a peer's content is damaged */
    SPK_ERROR_REFUSED = 7, /* a plugin does not fit this machine */
    SPK_ERROR_DEVICE = 8,  /* the device failed and is lost: every later call fails too */
    SPK_ERROR_TIMEOUT = 9,
    SPK_ERROR_LIMIT = 10,   /* a stated limit is exceeded */
    SPK_ERROR_CONTEXT = 11, /* the tokens do not fit the context */
    SPK_ERROR_CANCELLED = 12,
};

#define SPK_MESSAGE_CAPACITY 2044

/* Written only on failure. Never NULL where a function takes one. */
typedef struct spk_error {
    spk_status status;
    char message[SPK_MESSAGE_CAPACITY]; /* UTF-8, terminated: the cause, then the remedy */
} spk_error;

#endif
