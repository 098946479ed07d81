/* Fetching a file. It grows as CHECKSUM.incomplete, and takes its real name only once checked. */
#include "core/hub/download.h"

#include "core/hub/cache.h"
#include "core/hub/checksum.h"
#include "core/hub/fetch.h"
#include "core/hub/listing.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Headers are a few megabytes, most of it the vocabulary. The loader takes none over the limit. */
#define HEADER_STEP ((uint64_t)4 << 20)
#define HEADER_LIMIT ((uint64_t)256 << 20)

typedef struct download {
    spk_fetch fetch;
    const char *checksum;
    size_t connections; /* 0 to fetch only a GGUF file's header, for the vetter */
} download;

static spk_status vet_header(const spk_fetch *fetch, const char *file, bool *needs_more,
                             spk_error *error) {
    *needs_more = false;
    spk_status status = fetch->repository->vetter->gguf_header(file, needs_more, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s/%s: ", fetch->repository->name, fetch->path);
    }
    return status;
}

static spk_status say_what_is_kept(const spk_fetch *fetch, spk_status status, spk_error *error) {
    if (status != SPK_OK && status != SPK_ERROR_CANCELLED && fetch->done > 0) {
        spk_error_append(error, " The download will resume from %s of %s.",
                         spk_label_size(fetch->done).text, spk_label_size(fetch->size).text);
    }
    return status;
}

uint64_t spk_next_header_length(uint64_t length, uint64_t size) {
    return SPK_MIN(length + SPK_MAX(HEADER_STEP, length / 2), SPK_MIN(size, HEADER_LIMIT));
}

/* Fetches a little more each time, until the vetter has seen the whole header. */
static spk_status fetch_header(spk_fetch *fetch, spk_error *error) {
    uint64_t kept = fetch->done;
    bool needs_more = true;
    for (uint64_t goal = 0; needs_more && goal < spk_next_header_length(goal, fetch->size);) {
        goal = spk_next_header_length(goal, fetch->size);
        SPK_TRY(say_what_is_kept(fetch, spk_fetch_until(fetch, goal, true, error), error));
        spk_status status = vet_header(fetch, fetch->file_path, &needs_more, error);
        if (status != SPK_OK) {
            fetch->done = kept; /* with none, the file is deleted */
            return status;
        }
    }
    return SPK_OK;
}

static spk_status fetch_rest(download *work, spk_error *error) {
    spk_fetch *fetch = &work->fetch;
    const spk_reporter *reporter = fetch->repository->reporter;
    for (;;) {
        bool resumed = fetch->done > 0;
        SPK_TRY(say_what_is_kept(fetch, spk_fetch_rest(fetch, work->connections, error), error));
        SPK_TRY(spk_report_progress(reporter, fetch->path, fetch->size, fetch->size, error));
        spk_status status = spk_checksum_verify(fetch->file, fetch->size, work->checksum,
                                                fetch->path, reporter, error);
        if (status == SPK_ERROR_FORMAT) {
            SPK_TRY(spk_fetch_cut(fetch, 0, error));
        }
        if (status != SPK_ERROR_FORMAT || !resumed) {
            return status;
        }
        spk_report(reporter, SPK_LOG_WARNING,
                   "The resumed %s fails its checksum, so it is fetched afresh.", fetch->path);
    }
}

static const char *blob_path(spk_repository *repository, const char *checksum, const char *suffix) {
    return spk_repository_format(repository, "%s/blobs/%s%s", repository->folder, checksum, suffix);
}

static spk_status fill(download *work, const char *blob, spk_error *error) {
    spk_fetch *fetch = &work->fetch;
    off_t kept = lseek(fetch->file, 0, SEEK_END);
    SPK_TRY(spk_fetch_cut(fetch, kept > 0 && (uint64_t)kept <= fetch->size ? (uint64_t)kept : 0,
                          error));
    if (work->connections == 0) {
        return fetch_header(fetch, error);
    }
    SPK_TRY(fetch_rest(work, error));
    /* Synced first, or a power cut could leave the real name on lost content. */
    return fsync(fetch->file) == 0 && rename(fetch->file_path, blob) == 0
               ? SPK_OK
               : spk_cache_fail("write", blob, error);
}

static spk_status make_blob(download *work, const char *blob, spk_error *error) {
    spk_fetch *fetch = &work->fetch;
    fetch->file_path = blob_path(fetch->repository, work->checksum, ".incomplete");
    SPK_TRY(spk_cache_make_parents(fetch->file_path, error));
    fetch->file = open(fetch->file_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fetch->file < 0) {
        return spk_cache_fail("write", fetch->file_path, error);
    }
    spk_status status = fill(work, blob, error);
    if (status != SPK_OK && fetch->done == 0) {
        unlink(fetch->file_path);
    }
    close(fetch->file);
    return status;
}

static spk_status fetch_under_lock(download *work, const char *place, spk_error *error) {
    spk_fetch *fetch = &work->fetch;
    spk_repository *repository = fetch->repository;
    uint64_t size = fetch->size;
    const char *blob = blob_path(repository, work->checksum, "");
    bool placed = spk_cache_holds(place, size);
    if (!placed && !spk_cache_holds(blob, size)) {
        SPK_TRY(make_blob(work, blob, error));
    } else if (work->connections == 0) {
        bool ignored = false;
        return vet_header(fetch, placed ? place : blob, &ignored, error);
    } else {
        SPK_TRY(spk_report_progress(repository->reporter, fetch->path, size, size, error));
    }
    return work->connections == 0 || spk_cache_holds(place, size)
               ? SPK_OK
               : spk_cache_link(repository, work->checksum, fetch->path, error);
}

uint64_t spk_download_size(const spk_repository *repository, const char *path) {
    const json_t *entry = json_object_get(repository->files, path);
    return (uint64_t)json_integer_value(json_object_get(entry, "size"));
}

bool spk_download_is_done(spk_repository *repository, const char *path) {
    return spk_cache_holds(spk_cache_snapshot_path(repository, path),
                           spk_download_size(repository, path));
}

uint64_t spk_download_lacking(spk_repository *repository, const char *path) {
    const char *checksum = spk_listing_checksum(json_object_get(repository->files, path));
    uint64_t size = spk_download_size(repository, path);
    if (spk_download_is_done(repository, path) ||
        (checksum && spk_cache_holds(blob_path(repository, checksum, ""), size))) {
        return 0;
    }
    struct stat facts;
    bool begun = checksum && stat(blob_path(repository, checksum, ".incomplete"), &facts) == 0 &&
                 (uint64_t)facts.st_size <= size;
    return size - (begun ? (uint64_t)facts.st_size : 0);
}

spk_status spk_download_tallied(spk_repository *repository, const char *path, size_t connections,
                                atomic_uint_least64_t *tally, spk_error *error) {
    const json_t *entry = json_object_get(repository->files, path);
    if (!entry) {
        return spk_fail(error, SPK_ERROR_IO, "%s lacks %.300s.%s", repository->name, path,
                        repository->offline ? "" : " Its upload is incomplete: try another.");
    }
    uint64_t size = spk_download_size(repository, path);
    download work = {
        {repository, path, size, .tally = tally}, spk_listing_checksum(entry), connections};
    const char *place = spk_cache_snapshot_path(repository, path);
    if (spk_cache_holds(place, size)) {
        bool ignored = false;
        return connections == 0 ? vet_header(&work.fetch, place, &ignored, error) : SPK_OK;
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
    work.fetch.done = size - spk_download_lacking(repository, path); /* the tally has these */
    int lock = -1;
    SPK_TRY(spk_cache_lock(repository, work.checksum, path, size, &lock, error));
    spk_status status = fetch_under_lock(&work, place, error);
    close(lock);
    return status;
}

spk_status spk_download(spk_repository *repository, const char *path, spk_error *error) {
    return spk_download_tallied(repository, path, repository->connections, NULL, error);
}

spk_status spk_download_vet_gguf(spk_repository *repository, const char *path, spk_error *error) {
    return repository->vetter && !repository->offline
               ? spk_download_tallied(repository, path, 0, NULL, error)
               : SPK_OK;
}
