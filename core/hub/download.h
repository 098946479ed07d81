/* Bringing one file of the commit into its snapshot. */
#ifndef SPK_CORE_HUB_DOWNLOAD_H
#define SPK_CORE_HUB_DOWNLOAD_H

#include "core/hub/repository.h"

/* Does nothing if the file is there. Otherwise it is fetched and checked; offline, that fails. */
spk_status spk_download(spk_repository *repository, const char *path, spk_error *error);

#endif
