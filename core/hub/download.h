/* Bringing files of the commit into its snapshot. */
#ifndef SPK_CORE_HUB_DOWNLOAD_H
#define SPK_CORE_HUB_DOWNLOAD_H

#include "core/hub/repository.h"

#include <stdatomic.h>

/* Does nothing if the file is there. Otherwise it is fetched and checked; offline, that fails. */
spk_status spk_download(spk_repository *repository, const char *path, spk_error *error);
/* The same over so many connections, adding to `tally` the bytes that it gains. */
spk_status spk_download_tallied(spk_repository *repository, const char *path, size_t connections,
                                atomic_uint_least64_t *tally, spk_error *error);
/* Fetches only as much of a GGUF file as the repository's vetter needs to accept or refuse it. */
spk_status spk_download_vet_gguf(spk_repository *repository, const char *path, spk_error *error);

/* These are for listed files. Whether the snapshot holds it in full: */
bool spk_download_is_done(spk_repository *repository, const char *path);
uint64_t spk_download_size(const spk_repository *repository, const char *path);
/* How many of its bytes the cache lacks. */
uint64_t spk_download_lacking(spk_repository *repository, const char *path);

/* The next length at which to look for the end of a GGUF header, after this one. */
uint64_t spk_next_header_length(uint64_t length, uint64_t size);

#endif
