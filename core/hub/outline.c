/* Fetches the headers of a model's files, several at once. */
#include "core/hub/outline.h"

#include "core/files/gguf.h"
#include "core/hub/cache.h"
#include "core/hub/crew.h"
#include "core/hub/download.h"
#include "core/hub/fetch.h"
#include "loader/base/array.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Enough for the header of most shards. */
#define FIRST_BYTES ((uint64_t)64 << 10)
#define SAFETENSORS_LIMIT ((uint64_t)100 << 20)
#define OPEN_FOLDERS 8

typedef struct headers {
    const char **paths;
    size_t count;
    atomic_size_t next;
    atomic_uint_least64_t done;
} headers;

static spk_status fail_to_write(const char *path, spk_error *error) {
    return spk_fail(error, SPK_ERROR_IO, "cannot write %s: %s. Set TMPDIR to another folder.", path,
                    strerror(errno));
}

/* A header that is damaged is left for its reader to name. */
static spk_status fetch_safetensors_header(spk_fetch *fetch, spk_error *error) {
    uint64_t length = 0;
    if (pread(fetch->file, &length, sizeof length, 0) != sizeof length ||
        length > SAFETENSORS_LIMIT) {
        return SPK_OK;
    }
    return spk_fetch_until(fetch, SPK_MIN(sizeof length + length, fetch->size), true, error);
}

static bool ends_in_header(const char *path) {
    spk_metadata metadata = {0};
    spk_archive archive = {0};
    spk_error error;
    spk_status status = spk_gguf_read(path, &metadata, &archive, &error);
    spk_archive_close(&archive);
    spk_arena_free(&metadata.arena);
    return status == SPK_ERROR_FORMAT;
}

static spk_status fetch_gguf_header(spk_fetch *fetch, spk_error *error) {
    for (uint64_t goal; (goal = spk_next_header_length(fetch->done, fetch->size)) > fetch->done &&
                        ends_in_header(fetch->file_path);) {
        SPK_TRY(spk_fetch_until(fetch, goal, true, error));
    }
    return SPK_OK;
}

static spk_status fetch_header(spk_fetch *fetch, spk_error *error) {
    SPK_TRY(spk_fetch_until(fetch, SPK_MIN(FIRST_BYTES, fetch->size), true, error));
    SPK_TRY(spk_text_ends_with(fetch->path, ".safetensors") ? fetch_safetensors_header(fetch, error)
                                                            : fetch_gguf_header(fetch, error));
    return ftruncate(fetch->file, (off_t)fetch->size) == 0 ? SPK_OK
                                                           : fail_to_write(fetch->file_path, error);
}

static spk_status fetch_headers(void *context, spk_repository *own, spk_error *error) {
    headers *all = context;
    for (size_t i; (i = atomic_fetch_add(&all->next, 1)) < all->count;) {
        const char *place = spk_repository_format(own, "%s/%s", own->outline, all->paths[i]);
        SPK_TRY(spk_cache_make_parents(place, error));
        spk_fetch fetch = {own, all->paths[i], spk_download_size(own, all->paths[i]),
                           .file = open(place, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                           .file_path = place};
        if (fetch.file < 0) {
            return fail_to_write(place, error);
        }
        spk_status status = fetch_header(&fetch, error);
        close(fetch.file);
        SPK_TRY(status);
    }
    return SPK_OK;
}

spk_status spk_outline_make(spk_repository *repository, json_t *paths, spk_error *error) {
    const char *base = spk_hub_variable("TMPDIR");
    char *folder =
        spk_arena_format(&repository->arena, "%s/sparkplug-XXXXXX", base ? base : "/tmp");
    headers all = {
        .paths = spk_arena_allocate(&repository->arena, json_object_size(paths), sizeof(char *))};
    if (!folder || !all.paths) {
        return spk_fail_memory(error, "the list of files");
    }
    if (!mkdtemp(folder)) {
        return fail_to_write(folder, error);
    }
    repository->outline = folder;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at)) {
        all.paths[all.count++] = json_object_iter_key(at);
    }
    const spk_crew_job job = {
        fetch_headers,    &all,      SPK_MIN(all.count, repository->connections),
        repository->name, &all.done, 0};
    return spk_crew_run(repository, &job, error);
}

spk_status spk_outline_link(spk_repository *repository, const char *path, spk_error *error) {
    const char *place = spk_repository_format(repository, "%s/%s", repository->outline, path);
    SPK_TRY(spk_cache_make_parents(place, error));
    char *target = realpath(spk_cache_snapshot_path(repository, path), NULL);
    spk_status status =
        target && symlink(target, place) == 0 ? SPK_OK : fail_to_write(place, error);
    free(target);
    return status;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    remove(path);
    return 0;
}

void spk_hub_remove_outline(const char *folder) {
    nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
