/* Learning a commit's files, from the hub or from the cache. Each sets the repository's `files`. */
#ifndef SPK_CORE_HUB_LISTING_H
#define SPK_CORE_HUB_LISTING_H

#include "core/hub/repository.h"

/* Asks the hub for the newest commit, and sets `commit` too. */
spk_status spk_listing_fetch(spk_repository *repository, spk_error *error);

/* From the list that the cache keeps; false if it has none that is usable. */
bool spk_listing_load(spk_repository *repository);

/* From what the snapshot holds, for a cache that has no list. This gives no checksums. */
spk_status spk_listing_scan(spk_repository *repository, spk_error *error);

/* A file's checksum, which also names its blob; NULL if it has none that is well formed. */
const char *spk_listing_checksum(const json_t *entry);

#endif
