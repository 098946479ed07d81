/* Bringing one file of the commit into its snapshot. */
#ifndef SPK_CORE_HUB_DOWNLOAD_H
#define SPK_CORE_HUB_DOWNLOAD_H

#include "core/hub/repository.h"

/* Does nothing if the file is there. Otherwise it is fetched and checked; offline, that fails. */
spk_status spk_download(spk_repository *repository, const char *path, spk_error *error);
/* The same, but the repository's vetter sees the file's header before the rest is fetched. */
spk_status spk_download_vetted_gguf(spk_repository *repository, const char *path, spk_error *error);

/* Whether the snapshot holds this listed file in full. */
bool spk_download_is_done(spk_repository *repository, const char *path);

#endif
