/* A model's weights: several files at once, as one task. `paths` has each listed file as a key. */
#ifndef SPK_CORE_HUB_BATCH_H
#define SPK_CORE_HUB_BATCH_H

#include "core/hub/repository.h"

uint64_t spk_batch_lacking(spk_repository *repository, json_t *paths);
/* Fails unless the disk has room for them all. */
spk_status spk_batch_check_room(spk_repository *repository, json_t *paths, spk_error *error);
spk_status spk_batch_download(spk_repository *repository, json_t *paths, spk_error *error);

#endif
