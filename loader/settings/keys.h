/* The one table of settings keys, from which parsing, help and the reference page are made. */
#ifndef SPK_LOADER_SETTINGS_KEYS_H
#define SPK_LOADER_SETTINGS_KEYS_H

#include "loader/base/words.h"

#include <stddef.h>

/* What a key takes, and the form in which its value is kept. */
typedef enum spk_key_kind {
    SPK_KEY_TEXT,
    SPK_KEY_INTEGER, /* decimal digits */
    SPK_KEY_TOKENS,  /* the same, but "32k" is also taken */
    SPK_KEY_SIZE,    /* bytes, in decimal digits */
    SPK_KEY_NUMBER,
    SPK_KEY_SWITCH,  /* "on" or "off" */
    SPK_KEY_CHOICE,  /* one of `choices` */
    SPK_KEY_PATH,    /* with `~` expanded; in a file, a relative one starts from that file */
    SPK_KEY_MODEL,   /* a path, or "hf:..." */
    SPK_KEY_PLUGIN,  /* a name, or a path, which then holds a '/' */
    SPK_KEY_FOLDERS, /* paths, with ':' between */
    SPK_KEY_WORDS,   /* with spaces between */
    SPK_KEY_NAMES,   /* device names, with spaces between */
    SPK_KEY_SHARES,  /* NAME:NUMBER, with spaces between */
} spk_key_kind;

typedef struct spk_key {
    const char *name; /* "section.key"; for every device, "device.NAME.key" */
    spk_key_kind kind;
    const char *preset; /* the default, or NULL */
    const char *help;   /* one line */
    const char *choices;
    double least;
    double most;
} spk_key;

/* For listing them all: NULL past the last. */
const spk_key *spk_key_at(size_t index);
/* The row of a lower-case key. NULL if there is none, as for a plugin's own option. */
const spk_key *spk_key_named(const char *name);
/* In "device.NAME.key", the last part; NULL for any other key. */
const char *spk_key_of_device(const char *name);
/* NAME, of a key that has that form. */
spk_word spk_device_of_key(const char *name);

#endif
