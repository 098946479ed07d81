/* One file over several connections. Each takes the next range into memory, and adds it to the file
 * in its turn. So the file never has a gap, and any client can resume it from its length. */
#include "core/hub/crew.h"
#include "core/hub/fetch.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <pthread.h>
#include <stdlib.h>

#define LEAST_RANGE ((uint64_t)4 << 20)
#define MOST_RANGE ((uint64_t)32 << 20)
#define RANGES_EACH 4U /* for a connection, so that all end at about the same time */

typedef struct ranges {
    const spk_fetch *source;
    uint64_t bytes; /* of each */
    atomic_uint_least64_t next;
    atomic_uint_least64_t *tally;
    pthread_mutex_t lock;
    pthread_cond_t passed;
    uint64_t turn; /* the start of the range that may be added */
    spk_fetch file;
} ranges;

/* After a range that is not whole, the others are dropped. */
static spk_status add_in_turn(ranges *all, const spk_fetch *range, spk_error *error) {
    pthread_mutex_lock(&all->lock);
    while (all->turn != range->start) {
        pthread_cond_wait(&all->passed, &all->lock);
    }
    spk_status status = all->file.done == range->start
                            ? spk_fetch_write(&all->file, range->start, range->memory,
                                              range->done - range->start, error)
                            : SPK_OK;
    all->turn += all->bytes;
    pthread_cond_broadcast(&all->passed);
    pthread_mutex_unlock(&all->lock);
    return status;
}

static spk_status fetch_ranges(void *context, spk_repository *own, spk_error *error) {
    ranges *all = context;
    spk_fetch range = *all->source;
    range.repository = own;
    range.tally = all->tally;
    range.memory = malloc(all->bytes);
    spk_status status = range.memory ? SPK_OK : spk_fail_memory(error, "a download");
    while (status == SPK_OK &&
           (range.start = atomic_fetch_add(&all->next, all->bytes)) < range.size) {
        range.done = range.start;
        status =
            spk_fetch_until(&range, SPK_MIN(range.start + all->bytes, range.size), true, error);
        spk_error later; /* than the fetch's own */
        spk_status added = add_in_turn(all, &range, status == SPK_OK ? error : &later);
        status = status == SPK_OK ? added : status;
    }
    free(range.memory);
    return status;
}

/* The first range shows whether the server takes ranges at all. One that does not sends the whole
 * file in answer to it. */
spk_status spk_fetch_rest(spk_fetch *fetch, size_t connections, spk_error *error) {
    uint64_t left = fetch->size - fetch->done;
    if (connections > 1 && left > 2 * LEAST_RANGE) {
        SPK_TRY(spk_fetch_until(fetch, fetch->done + LEAST_RANGE, false, error));
    }
    if (connections <= 1 || left <= 2 * LEAST_RANGE || !fetch->takes_ranges) {
        return spk_fetch_until(fetch, fetch->size, false, error);
    }
    left = fetch->size - fetch->done;
    atomic_uint_least64_t done = fetch->done;
    ranges all = {.source = fetch,
                  .bytes =
                      SPK_MIN(SPK_MAX(left / connections / RANGES_EACH, LEAST_RANGE), MOST_RANGE),
                  .next = fetch->done,
                  .tally = fetch->tally ? fetch->tally : &done,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .passed = PTHREAD_COND_INITIALIZER,
                  .turn = fetch->done,
                  .file = *fetch};
    all.file.tally = NULL;
    size_t members = SPK_MIN(connections, (left + all.bytes - 1) / all.bytes);
    const spk_crew_job job = {fetch_ranges, &all, members, fetch->path, &done, fetch->size};
    spk_status status = spk_crew_run(fetch->repository, &job, error);
    fetch->done = all.file.done;
    pthread_cond_destroy(&all.passed);
    pthread_mutex_destroy(&all.lock);
    return status;
}
