/* Fetching a file. It grows as CHECKSUM.incomplete, and takes its real name only once checked. */
#include "core/hub/download.h"

#include "core/hub/cache.h"
#include "core/hub/checksum.h"
#include "core/hub/listing.h"
#include "core/hub/retry.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Some hosts refuse a request for more than some tens of gigabytes. */
#define RANGE_LIMIT ((uint64_t)1 << 30)
/* Headers are a few megabytes, most of it the vocabulary. The loader takes none over the limit. */
#define HEADER_STEP ((uint64_t)4 << 20)
#define HEADER_LIMIT ((uint64_t)256 << 20)

typedef struct download {
    spk_repository *repository;
    const char *path; /* within the repository */
    const char *checksum;
    const char *partial;
    bool vet; /* a GGUF file whose header the vetter has yet to accept */
    int file;
    uint64_t size;
    uint64_t done;
} download;

/* The task's last report waits for the transfer's end. */
static spk_status show_progress(void *context, spk_error *error) {
    const download *work = context;
    return work->done < work->size ? spk_report_progress(work->repository->reporter, work->path,
                                                         work->done, work->size, error)
                                   : SPK_OK;
}

static spk_status store(void *context, uint64_t position, const char *data, size_t length,
                        spk_error *error) {
    download *work = context;
    /* A server may begin earlier than it was asked to. What is on the disk stays as it is. */
    for (uint64_t at = work->done - SPK_MIN(work->done, position); at < length;) {
        ssize_t written = pwrite(work->file, data + at, length - at, (off_t)(position + at));
        if (written < 0 && errno != EINTR) {
            return spk_cache_fail("write", work->partial, error);
        }
        at += (uint64_t)SPK_MAX(written, 0);
    }
    work->done = SPK_MAX(work->done, position + length);
    return SPK_OK;
}

static spk_status cut_back(download *work, uint64_t length, spk_error *error) {
    work->done = length;
    return ftruncate(work->file, (off_t)length) == 0
               ? SPK_OK
               : spk_cache_fail("write", work->partial, error);
}

static spk_status check_room(const download *work, spk_error *error) {
    struct statvfs disk;
    /* Some network file systems report no blocks at all. */
    if (fstatvfs(work->file, &disk) != 0 || disk.f_blocks == 0 ||
        (uint64_t)disk.f_bavail * disk.f_frsize >= work->size - work->done) {
        return SPK_OK;
    }
    return spk_fail(error, SPK_ERROR_IO,
                    "%s needs %s more, and %s has %s free. Free some space, or set HF_HOME to "
                    "another folder.",
                    work->path, spk_label_size(work->size - work->done).text,
                    work->repository->folder,
                    spk_label_size((uint64_t)disk.f_bavail * disk.f_frsize).text);
}

/* Fails unless the whole range arrives. */
static spk_status transfer_range(download *work, spk_http_request *request, spk_error *error) {
    spk_status status = spk_http_get(work->repository, request, error);
    if (request->unconfirmed) {
        spk_status cut = cut_back(work, request->offset, error);
        request->outlook = cut == SPK_OK ? request->outlook : SPK_HTTP_LASTING;
        return cut == SPK_OK ? status : cut;
    }
    if (status == SPK_OK && work->done < request->end) {
        request->outlook = SPK_HTTP_PASSING;
        return spk_fail(error, SPK_ERROR_IO, "the server ended %s early. Try again.",
                        request->subject);
    }
    return work->done >= request->end && request->outlook == SPK_HTTP_PASSING ? SPK_OK : status;
}

/* Fetches until the file has `goal` bytes or more. */
static spk_status transfer(download *work, uint64_t goal, spk_error *error) {
    spk_repository *repository = work->repository;
    spk_http_request request = {
        .url = spk_repository_format(repository, "%s/%s/resolve/%s/%s", repository->endpoint,
                                     repository->name, repository->commit,
                                     spk_http_escape(repository, work->path)),
        .subject = spk_repository_format(repository, "%s/%s", repository->name, work->path),
        .size = work->size,
        .context = work,
        .receive = store,
        .tick = show_progress,
        .stops_at_end = goal < work->size};
    const spk_retry fresh = {.patience_seconds = repository->patience_seconds};
    for (spk_retry retry = fresh; work->done < goal;) {
        request.offset = work->done;
        request.end = SPK_MIN(goal, work->done + RANGE_LIMIT);
        spk_status status = transfer_range(work, &request, error);
        retry = work->done > request.offset ? fresh : retry;
        status = status == SPK_OK ? SPK_OK : spk_retry_wait(repository, &retry, &request, error);
        if (status != SPK_OK && status != SPK_ERROR_CANCELLED && work->done > 0) {
            spk_error_append(error, " The download will resume from %s of %s.",
                             spk_label_size(work->done).text, spk_label_size(work->size).text);
        }
        SPK_TRY(status);
    }
    return SPK_OK;
}

static spk_status vet_header(const download *work, const char *file, bool *needs_more,
                             spk_error *error) {
    *needs_more = false;
    spk_status status = work->repository->vetter->gguf_header(file, needs_more, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s/%s: ", work->repository->name, work->path);
    }
    return status;
}

/* Fetches a little more each time, until the vetter has seen the whole header. */
static spk_status transfer_header(download *work, spk_error *error) {
    uint64_t kept = work->done;
    uint64_t limit = SPK_MIN(work->size, HEADER_LIMIT);
    for (uint64_t goal = 0; work->vet && goal < limit;) {
        goal = SPK_MIN(SPK_MAX(goal + HEADER_STEP, goal + goal / 2), limit);
        SPK_TRY(transfer(work, goal, error));
        spk_status status = vet_header(work, work->partial, &work->vet, error);
        if (status != SPK_OK) {
            work->done = kept; /* with none, the file is deleted */
            return status;
        }
    }
    return SPK_OK;
}

static spk_status fill(download *work, spk_error *error) {
    off_t kept = lseek(work->file, 0, SEEK_END);
    work->done = kept > 0 && (uint64_t)kept <= work->size ? (uint64_t)kept : 0;
    for (;;) {
        bool resumed = work->done > 0;
        SPK_TRY(cut_back(work, work->done, error));
        SPK_TRY(check_room(work, error));
        SPK_TRY(transfer_header(work, error));
        SPK_TRY(transfer(work, work->size, error));
        SPK_TRY(spk_report_progress(work->repository->reporter, work->path, work->size, work->size,
                                    error));
        spk_status status = spk_checksum_verify(work->file, work->size, work->checksum, work->path,
                                                work->repository->reporter, error);
        work->done = status == SPK_ERROR_FORMAT ? 0 : work->done;
        if (status != SPK_ERROR_FORMAT || !resumed) {
            return status;
        }
        spk_report(work->repository->reporter, SPK_LOG_WARNING,
                   "The resumed %s fails its checksum, so it is fetched afresh.", work->path);
    }
}

static spk_status make_blob(download *work, const char *blob, spk_error *error) {
    work->partial = spk_repository_format(work->repository, "%s.incomplete", blob);
    SPK_TRY(spk_cache_make_parents(work->partial, error));
    work->file = open(work->partial, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (work->file < 0) {
        return spk_cache_fail("write", work->partial, error);
    }
    spk_status status = fill(work, error);
    /* Synced first, or a power cut could leave the real name on lost content. */
    if (status == SPK_OK && (fsync(work->file) != 0 || rename(work->partial, blob) != 0)) {
        status = spk_cache_fail("write", blob, error);
    }
    if (status != SPK_OK && work->done == 0) {
        unlink(work->partial);
    }
    close(work->file);
    return status;
}

static spk_status fetch_under_lock(download *work, const char *place, spk_error *error) {
    spk_repository *repository = work->repository;
    const char *blob =
        spk_repository_format(repository, "%s/blobs/%s", repository->folder, work->checksum);
    if (spk_cache_holds(place, work->size) || spk_cache_holds(blob, work->size)) {
        SPK_TRY(
            spk_report_progress(repository->reporter, work->path, work->size, work->size, error));
    } else {
        SPK_TRY(make_blob(work, blob, error));
    }
    return spk_cache_holds(place, work->size)
               ? SPK_OK
               : spk_cache_link(repository, work->checksum, work->path, error);
}

static uint64_t listed_size(const json_t *entry) {
    return (uint64_t)json_integer_value(json_object_get(entry, "size"));
}

bool spk_download_is_done(spk_repository *repository, const char *path) {
    return spk_cache_holds(spk_cache_snapshot_path(repository, path),
                           listed_size(json_object_get(repository->files, path)));
}

static spk_status fetch(spk_repository *repository, const char *path, bool vet, spk_error *error) {
    const json_t *entry = json_object_get(repository->files, path);
    if (!entry) {
        return spk_fail(error, SPK_ERROR_IO, "%s lacks %.300s.%s", repository->name, path,
                        repository->offline ? "" : " Its upload is incomplete: try another.");
    }
    download work = {.repository = repository,
                     .path = path,
                     .checksum = spk_listing_checksum(entry),
                     .vet = vet,
                     .size = listed_size(entry)};
    const char *place = spk_cache_snapshot_path(repository, path);
    if (spk_cache_holds(place, work.size)) {
        bool ignored = false;
        return vet ? vet_header(&work, place, &ignored, error) : SPK_OK;
    }
    if (repository->offline) {
        return spk_fail(error, SPK_ERROR_IO, "%s is missing or incomplete.", path);
    }
    if (!work.checksum) {
        return spk_fail(
            error, SPK_ERROR_IO,
            "the hub gives no checksum for %s/%s, as happens with a gated model. Accept "
            "its terms on its page, and set HF_TOKEN.",
            repository->name, path);
    }
    int lock = -1;
    SPK_TRY(spk_cache_lock(repository, work.checksum, path, work.size, &lock, error));
    spk_status status = fetch_under_lock(&work, place, error);
    close(lock);
    return status;
}

spk_status spk_download(spk_repository *repository, const char *path, spk_error *error) {
    return fetch(repository, path, false, error);
}

spk_status spk_download_vetted_gguf(spk_repository *repository, const char *path,
                                    spk_error *error) {
    return fetch(repository, path, repository->vetter && !repository->offline, error);
}
