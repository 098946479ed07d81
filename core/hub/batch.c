/* Shares the connections out among the files that are missing. */
#include "core/hub/batch.h"

#include "core/hub/cache.h"
#include "core/hub/crew.h"
#include "core/hub/download.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <sys/statvfs.h>

/* So that one file's checksum is taken while the others go on. */
#define MOST_FILES 4U

typedef struct batch {
    const char **paths;
    size_t count;
    size_t connections; /* for each file */
    atomic_size_t next;
    atomic_uint_least64_t done;
} batch;

uint64_t spk_batch_lacking(spk_repository *repository, json_t *paths) {
    uint64_t bytes = 0;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at)) {
        uint64_t own = spk_download_lacking(repository, json_object_iter_key(at));
        bytes += SPK_MIN(own, UINT64_MAX - bytes);
    }
    return bytes;
}

spk_status spk_batch_check_room(spk_repository *repository, json_t *paths, spk_error *error) {
    uint64_t needed = repository->offline ? 0 : spk_batch_lacking(repository, paths);
    if (needed == 0) {
        return SPK_OK;
    }
    const char *blobs = spk_repository_format(repository, "%s/blobs/", repository->folder);
    SPK_TRY(spk_cache_make_parents(blobs, error));
    struct statvfs disk;
    /* Some network file systems report no blocks at all. */
    if (statvfs(blobs, &disk) != 0 || disk.f_blocks == 0 ||
        (uint64_t)disk.f_bavail * disk.f_frsize >= needed) {
        return SPK_OK;
    }
    return spk_fail(error, SPK_ERROR_IO,
                    "%s needs %s more, and %s has %s free. Free some space, or set HF_HOME to "
                    "another folder.",
                    repository->name, spk_label_size(needed).text, repository->folder,
                    spk_label_size((uint64_t)disk.f_bavail * disk.f_frsize).text);
}

static spk_status fetch_files(void *context, spk_repository *own, spk_error *error) {
    batch *all = context;
    for (size_t i; (i = atomic_fetch_add(&all->next, 1)) < all->count;) {
        SPK_TRY(spk_download_tallied(own, all->paths[i], all->connections, &all->done, error));
    }
    return SPK_OK;
}

spk_status spk_batch_download(spk_repository *repository, json_t *paths, spk_error *error) {
    batch all = {
        .paths = spk_arena_allocate(&repository->arena, json_object_size(paths), sizeof(char *))};
    if (!all.paths) {
        return spk_fail_memory(error, "the list of files");
    }
    uint64_t total = 0;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at)) {
        const char *path = json_object_iter_key(at);
        total += spk_download_size(repository, path);
        all.paths[all.count] = path;
        all.count += !spk_download_is_done(repository, path);
    }
    if (all.count <= 1 || repository->offline) {
        return all.count ? spk_download(repository, all.paths[0], error) : SPK_OK;
    }
    size_t members = SPK_MIN(SPK_MIN(all.count, MOST_FILES), repository->connections);
    all.connections = repository->connections / members;
    all.done = total - spk_batch_lacking(repository, paths);
    const spk_crew_job job = {fetch_files, &all, members, repository->name, &all.done, total};
    SPK_TRY(spk_crew_run(repository, &job, error));
    return spk_report_progress(repository->reporter, repository->name, total, total, error);
}
