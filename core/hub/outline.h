/* A model without its weights: a temporary folder whose files have the real ones' headers and
 * sizes, and holes for the rest. That is enough to describe and to plan it. */
#ifndef SPK_CORE_HUB_OUTLINE_H
#define SPK_CORE_HUB_OUTLINE_H

#include "core/hub/repository.h"

/* Sets repository->outline, which stays set on failure if the folder was made. `paths` has each
 * listed file of weights as a key. */
spk_status spk_outline_make(spk_repository *repository, json_t *paths, spk_error *error);
/* Adds a link to a file that the snapshot has. */
spk_status spk_outline_link(spk_repository *repository, const char *path, spk_error *error);

#endif
