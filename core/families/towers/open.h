/* Giving an open model its vision tower. No weight is read. */
#ifndef SPK_CORE_TOWERS_OPEN_H
#define SPK_CORE_TOWERS_OPEN_H

#include "core/model/model.h"

typedef struct spk_tower_options {
    const char *mmproj; /* a file or hf:owner/repo[:file]; NULL for the model's own tower */
    bool offline;
    uint32_t tokens; /* the most for a picture; 0 for the usual */
} spk_tower_options;

/* A model that has none is no error, and model->tower.kind then stays NULL. So it does on failure,
 * after which the model still runs text. */
spk_status spk_model_add_tower(spk_model *model, const spk_tower_options *options,
                               const spk_reporter *reporter, spk_error *error);
void spk_model_remove_tower(spk_model *model);

#endif
