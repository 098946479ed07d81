/* A piece's time of change is that of its last use. Its content is checked whenever it is read, so
 * one that is half written or damaged does no harm. Files of other names are never touched, and
 * so neither are those of another version of the format. */
#include "core/worker/cache.h"

#include "core/files/capped_folder.h"
#include "core/worker/origin.h"
#include "loader/base/array.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define ENDING ".v1.piece" /* version 1: the bytes alone, under their XXH3-128 */
#define ID_DIGITS ((size_t)2 * SPK_CONTENT_ID_BYTES)

typedef struct piece_name {
    char text[ID_DIGITS + sizeof ENDING];
} piece_name;
_Static_assert(sizeof(piece_name) <= SPK_ENTRY_NAME_CAPACITY, "a piece can be evicted");

struct spk_piece_cache {
    const spk_reporter *reporter;
    spk_bytes path;
    DIR *folder;
    uint64_t limit;
    bool drops_pages;
    pthread_mutex_t lock; /* for the folder's listing, and all below */
    uint64_t bytes;
    uint64_t load_start;
    bool is_full; /* for this load */
};

static piece_name name_of(const uint8_t *id) {
    piece_name name;
    spk_text_hexadecimal(id, SPK_CONTENT_ID_BYTES, name.text);
    memcpy(name.text + ID_DIGITS, ENDING, sizeof ENDING);
    return name;
}

static bool is_piece(const char *name) {
    return strspn(name, "0123456789abcdef") == ID_DIGITS && strcmp(name + ID_DIGITS, ENDING) == 0;
}

/* The kernel's own "now" is some milliseconds coarse. */
static void mark_used(int descriptor) {
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    futimens(descriptor, times);
}

/* Only pages that have been written out can be dropped. */
static void close_piece(const spk_piece_cache *self, int descriptor) {
    if (self->drops_pages) {
        sync_file_range(descriptor, 0, 0,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                            SYNC_FILE_RANGE_WAIT_AFTER);
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    }
    close(descriptor);
}

/* Another worker may share the folder. The pieces of the present load stay. */
static void shrink(spk_piece_cache *self, uint64_t target) {
    self->bytes =
        spk_folder_shrink(self->folder, (spk_eviction){is_piece, target, self->load_start, false})
            .bytes;
}

static spk_status open_folder(spk_piece_cache *self, const char *folder, spk_error *error) {
    if (folder) {
        spk_bytes_format(&self->path, "%s/", folder);
        SPK_TRY(spk_bytes_check(&self->path, "a path", error));
    } else {
        SPK_TRY(spk_path_of_cache("weights/", &self->path, error));
    }
    const char *path = spk_bytes_text(&self->path);
    self->folder = spk_path_make_parents(path) ? opendir(path) : NULL;
    return self->folder
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_IO, "cannot open %s: %s. Set worker.cache_path.", path,
                          strerror(errno));
}

spk_status spk_piece_cache_open(const char *folder, uint64_t limit, bool drops_pages,
                                const spk_reporter *reporter, spk_piece_cache **cache,
                                spk_error *error) {
    spk_piece_cache *self = malloc(sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the cache");
    }
    *self = (spk_piece_cache){.reporter = reporter,
                              .limit = limit,
                              .drops_pages = drops_pages,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .load_start = UINT64_MAX};
    spk_status status = open_folder(self, folder, error);
    if (status != SPK_OK) {
        spk_bytes_free(&self->path);
        free(self);
        return status;
    }
    shrink(self, limit);
    *cache = self;
    return SPK_OK;
}

void spk_piece_cache_close(spk_piece_cache *cache) {
    if (cache) {
        closedir(cache->folder);
        spk_bytes_free(&cache->path);
        free(cache);
    }
}

void spk_piece_cache_begin(spk_piece_cache *cache) {
    uint64_t now = spk_folder_now();
    pthread_mutex_lock(&cache->lock);
    cache->load_start = now;
    cache->is_full = false;
    pthread_mutex_unlock(&cache->lock);
}

bool spk_piece_cache_find(spk_piece_cache *cache, const spk_offer *offer, void *data) {
    piece_name name = name_of(offer->id);
    int descriptor = openat(dirfd(cache->folder), name.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0) {
        return false;
    }
    bool found = read(descriptor, data, offer->length) == (ssize_t)offer->length &&
                 spk_content_matches(data, offer);
    if (found) {
        mark_used(descriptor);
    } else {
        unlinkat(dirfd(cache->folder), name.text, 0);
    }
    close_piece(cache, descriptor);
    return found;
}

static void write_piece(spk_piece_cache *self, const void *data, uint64_t length) {
    uint8_t id[SPK_CONTENT_ID_BYTES];
    spk_content_id(data, length, id);
    piece_name name = name_of(id);
    int descriptor =
        openat(dirfd(self->folder), name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0 && errno == EEXIST) {
        return;
    }
    errno = descriptor < 0 ? errno : ENOSPC; /* which a short write does not say */
    if (descriptor >= 0 && write(descriptor, data, length) == (ssize_t)length) {
        mark_used(descriptor);
        self->bytes += spk_folder_footprint(length);
    } else {
        spk_report(self->reporter, SPK_LOG_WARNING, "no more of this model is kept in %s: %s.",
                   spk_bytes_text(&self->path), strerror(errno));
        unlinkat(dirfd(self->folder), name.text, 0);
        self->is_full = true;
    }
    if (descriptor >= 0) {
        close_piece(self, descriptor);
    }
}

void spk_piece_cache_keep(spk_piece_cache *cache, const void *data, uint64_t length) {
    uint64_t needed = spk_folder_footprint(length);
    pthread_mutex_lock(&cache->lock);
    if (!cache->is_full && needed <= cache->limit) {
        if (cache->bytes + needed > cache->limit) { /* a tenth at once, so that it is seldom */
            shrink(cache, cache->limit - SPK_MAX(needed, cache->limit / 10));
            cache->is_full = cache->bytes + needed > cache->limit;
        }
        if (!cache->is_full) {
            write_piece(cache, data, length);
        }
    }
    pthread_mutex_unlock(&cache->lock);
}
