/* Hugging Face's cache. A repository's folder holds:
 *
 *   blobs/CHECKSUM         a whole, checked file (CHECKSUM.incomplete until it is)
 *   snapshots/COMMIT/PATH  a link to its blob
 *   trees/COMMIT.json      the commit's list of files
 *   refs/main              the newest commit */
#ifndef SPK_CORE_HUB_CACHE_H
#define SPK_CORE_HUB_CACHE_H

#include "core/hub/repository.h"

/* Where a file of the commit belongs; with "", the snapshot itself. */
const char *spk_cache_snapshot_path(spk_repository *repository, const char *path);

/* True for a file, or a link to one, of this size. */
bool spk_cache_holds(const char *path, uint64_t size);

/* The error for a failed call on `path`, from errno. */
spk_status spk_cache_fail(const char *action, const char *path, spk_error *error);

spk_status spk_cache_make_parents(const char *path, spk_error *error);

/* Replaces a small file at one stroke, unless it holds this text already. */
spk_status spk_cache_write(spk_repository *repository, const char *path, const char *text,
                           spk_error *error);

/* Takes the lock that Hugging Face's client takes for this blob, waiting as long as it must.
 * Closing *lock frees it. */
spk_status spk_cache_lock(spk_repository *repository, const char *checksum, const char *task,
                          uint64_t size, int *lock, spk_error *error);

/* Puts a blob into the snapshot as `path`. */
spk_status spk_cache_link(spk_repository *repository, const char *checksum, const char *path,
                          spk_error *error);

#endif
