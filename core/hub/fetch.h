/* The bytes of one of the commit's files, from some point on, whatever the network does. */
#ifndef SPK_CORE_HUB_FETCH_H
#define SPK_CORE_HUB_FETCH_H

#include "core/hub/repository.h"

#include <stdatomic.h>

typedef struct spk_fetch {
    spk_repository *repository;
    const char *path; /* within the repository */
    uint64_t size;
    uint64_t done;
    /* They go into this file, which never has a gap; */
    int file;
    const char *file_path;
    /* or, if it is not NULL, here, from byte `start` on. */
    char *memory;
    uint64_t start;
    atomic_uint_least64_t *tally; /* if not NULL, it changes as `done` does */
    bool takes_ranges;            /* the server has answered with one */
} spk_fetch;

/* Fetches until `done` is `goal`, or in a file perhaps more. With `only_that`, a server that goes
 * on past the goal is hung up on. */
spk_status spk_fetch_until(spk_fetch *fetch, uint64_t goal, bool only_that, spk_error *error);
/* Fetches all the rest into the file, over so many connections. */
spk_status spk_fetch_rest(spk_fetch *fetch, size_t connections, spk_error *error);

/* Sets `done`, and the file's length. */
spk_status spk_fetch_cut(spk_fetch *fetch, uint64_t length, spk_error *error);
/* Writes what the file lacks of some bytes, which begin at `done` or before. */
spk_status spk_fetch_write(spk_fetch *fetch, uint64_t position, const char *data, size_t length,
                           spk_error *error);

#endif
