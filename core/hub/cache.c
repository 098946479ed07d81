/* Hugging Face's cache: its paths, locks and links. */
#include "core/hub/cache.h"

#include "loader/base/file.h"
#include "loader/base/path.h"
#include "support/fail.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

const char *spk_cache_snapshot_path(spk_repository *repository, const char *path) {
    return spk_repository_format(repository, "%s/snapshots/%s%s%s", repository->folder,
                                 repository->commit, *path ? "/" : "", path);
}

bool spk_cache_holds(const char *path, uint64_t size) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && (uint64_t)facts.st_size == size;
}

spk_status spk_cache_fail(const char *action, const char *path, spk_error *error) {
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return spk_fail(error, SPK_ERROR_IO, "cannot %s %s: %s. %s, or set HF_HOME to another folder.",
                    action, path, strerror(errno), full ? "Free some space" : "Check the folder");
}

spk_status spk_cache_make_parents(const char *path, spk_error *error) {
    return spk_path_make_parents(path) ? SPK_OK : spk_cache_fail("make a folder for", path, error);
}

/* In the repository's own folder, where no reader of the cache looks. */
static const char *temporary_path(spk_repository *repository) {
    return spk_repository_format(repository, "%s/.%d-%" PRIu64 ".tmp", repository->folder,
                                 (int)gettid(), spk_clock());
}

static spk_status publish(bool ready, const char *temporary, const char *path, spk_error *error) {
    if (ready && rename(temporary, path) == 0) {
        return SPK_OK;
    }
    spk_status status = spk_cache_fail("write", path, error);
    unlink(temporary);
    return status;
}

spk_status spk_cache_write(spk_repository *repository, const char *path, const char *text,
                           spk_error *error) {
    spk_bytes old = {0};
    bool same = spk_file_read(path, strlen(text), &old, error) == SPK_OK &&
                strcmp(spk_bytes_text(&old), text) == 0;
    spk_bytes_free(&old);
    if (same) {
        return SPK_OK;
    }
    SPK_TRY(spk_cache_make_parents(path, error));
    const char *temporary = temporary_path(repository);
    FILE *file = fopen(temporary, "wxe");
    bool written = file && fputs(text, file) >= 0;
    written = file && fclose(file) == 0 && written;
    return publish(written, temporary, path, error);
}

static spk_status wait_for_lock(spk_repository *repository, int lock, const char *task,
                                uint64_t size, spk_error *error) {
    for (bool told = false; flock(lock, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK && errno != EINTR) {
            spk_report(repository->reporter, SPK_LOG_WARNING,
                       "The cache's file system has no locks (%s). Fetch %s in one program only.",
                       strerror(errno), task);
            break;
        }
        if (!told) {
            spk_report(repository->reporter, SPK_LOG_NOTICE,
                       "Waiting for another program that is fetching %s.", task);
        }
        SPK_TRY(spk_report_progress(repository->reporter, task, 0, size, error));
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    return SPK_OK;
}

spk_status spk_cache_lock(spk_repository *repository, const char *checksum, const char *task,
                          uint64_t size, int *lock, spk_error *error) {
    const char *path = spk_repository_format(repository, "%s/%s.lock", repository->locks, checksum);
    SPK_TRY(spk_cache_make_parents(path, error));
    for (;;) {
        *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
        if (*lock < 0) {
            return spk_cache_fail("lock", path, error);
        }
        fchmod(*lock, 0664); /* whatever the umask, for a group that shares the cache */
        spk_status status = wait_for_lock(repository, *lock, task, size, error);
        /* Some clients delete the file as they let go, and a lock on that one keeps nobody out. */
        struct stat facts;
        if (status == SPK_OK && (fstat(*lock, &facts) != 0 || facts.st_nlink > 0)) {
            return SPK_OK;
        }
        close(*lock);
        SPK_TRY(status);
    }
}

spk_status spk_cache_link(spk_repository *repository, const char *checksum, const char *path,
                          spk_error *error) {
    const char *place = spk_cache_snapshot_path(repository, path);
    SPK_TRY(spk_cache_make_parents(place, error));
    const char *target = spk_repository_format(repository, "../../blobs/%s", checksum);
    for (const char *at = strchr(path, '/'); at; at = strchr(at + 1, '/')) {
        target = spk_repository_format(repository, "../%s", target);
    }
    const char *temporary = temporary_path(repository);
    bool linked = symlink(target, temporary) == 0;
    if (!linked && (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS)) {
        /* A file system without links holds the file itself in the snapshot. */
        const char *blob =
            spk_repository_format(repository, "%s/blobs/%s", repository->folder, checksum);
        return rename(blob, place) == 0 ? SPK_OK : spk_cache_fail("write", place, error);
    }
    return publish(linked, temporary, place, error);
}
