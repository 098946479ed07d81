/* One connection's requests for a file, each from the last byte that arrived. */
#include "core/hub/fetch.h"

#include "core/hub/cache.h"
#include "core/hub/retry.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Some hosts refuse a request for more than some tens of gigabytes. */
#define RANGE_LIMIT ((uint64_t)1 << 30)

typedef struct stretch {
    spk_fetch *fetch;
    uint64_t goal;
} stretch;

static void move_to(spk_fetch *fetch, uint64_t done) {
    if (fetch->tally) {
        atomic_fetch_add(fetch->tally, done - fetch->done);
    }
    fetch->done = done;
}

/* The task's last report waits for the fetch's end. */
static spk_status show_progress(void *context, spk_error *error) {
    const spk_fetch *fetch = ((const stretch *)context)->fetch;
    return fetch->done < fetch->size ? spk_report_progress(fetch->repository->reporter, fetch->path,
                                                           fetch->done, fetch->size, error)
                                     : SPK_OK;
}

spk_status spk_fetch_write(spk_fetch *fetch, uint64_t position, const char *data, size_t length,
                           spk_error *error) {
    for (uint64_t at = fetch->done - SPK_MIN(fetch->done, position); at < length;) {
        ssize_t written = pwrite(fetch->file, data + at, length - at, (off_t)(position + at));
        if (written < 0 && errno != EINTR) {
            return spk_cache_fail("write", fetch->file_path, error);
        }
        at += (uint64_t)SPK_MAX(written, 0);
    }
    move_to(fetch, SPK_MAX(fetch->done, position + length));
    return SPK_OK;
}

/* A server may begin earlier than it was asked to. What has arrived stays as it is. */
static spk_status store(void *context, uint64_t position, const char *data, size_t length,
                        spk_error *error) {
    const stretch *own = context;
    spk_fetch *fetch = own->fetch;
    if (!fetch->memory) {
        return spk_fetch_write(fetch, position, data, length, error);
    }
    uint64_t end = SPK_MIN(position + length, own->goal);
    if (position <= fetch->done && fetch->done < end) {
        memcpy(fetch->memory + (fetch->done - fetch->start), data + (fetch->done - position),
               end - fetch->done);
        move_to(fetch, end);
    }
    return SPK_OK;
}

spk_status spk_fetch_cut(spk_fetch *fetch, uint64_t length, spk_error *error) {
    move_to(fetch, length);
    return fetch->memory || ftruncate(fetch->file, (off_t)length) == 0
               ? SPK_OK
               : spk_cache_fail("write", fetch->file_path, error);
}

/* Fails unless the whole range arrives. */
static spk_status fetch_range(spk_fetch *fetch, spk_http_request *request, spk_error *error) {
    spk_status status = spk_http_get(fetch->repository, request, error);
    if (request->unconfirmed) {
        spk_status cut = spk_fetch_cut(fetch, request->offset, error);
        request->outlook = cut == SPK_OK ? request->outlook : SPK_HTTP_LASTING;
        return cut == SPK_OK ? status : cut;
    }
    fetch->takes_ranges = request->is_range;
    if (status == SPK_OK && fetch->done < request->end) {
        request->outlook = SPK_HTTP_PASSING;
        return spk_fail(error, SPK_ERROR_IO, "the server ended %s early. Try again.",
                        request->subject);
    }
    return fetch->done >= request->end && request->outlook == SPK_HTTP_PASSING ? SPK_OK : status;
}

spk_status spk_fetch_until(spk_fetch *fetch, uint64_t goal, bool only_that, spk_error *error) {
    spk_repository *repository = fetch->repository;
    stretch own = {fetch, goal};
    spk_http_request request = {
        .url = spk_repository_format(repository, "%s/%s/resolve/%s/%s", repository->endpoint,
                                     repository->name, repository->commit,
                                     spk_http_escape(repository, fetch->path)),
        .subject = spk_repository_format(repository, "%s/%s", repository->name, fetch->path),
        .size = fetch->size,
        .context = &own,
        .receive = store,
        .tick = show_progress,
        .stops_at_end = only_that && goal < fetch->size};
    const spk_retry fresh = {.patience_seconds = repository->patience_seconds};
    for (spk_retry retry = fresh; fetch->done < goal;) {
        request.offset = fetch->done;
        request.end = SPK_MIN(goal, fetch->done + RANGE_LIMIT);
        spk_status status = fetch_range(fetch, &request, error);
        retry = fetch->done > request.offset ? fresh : retry;
        SPK_TRY(status == SPK_OK ? SPK_OK : spk_retry_wait(repository, &retry, &request, error));
    }
    return SPK_OK;
}
