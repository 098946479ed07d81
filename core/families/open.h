/* Opening a model by the name that a user gives. No weight is read. */
#ifndef SPK_CORE_OPEN_H
#define SPK_CORE_OPEN_H

#include "core/model/model.h"

typedef struct spk_model_options {
    bool offline;
    bool headers_only; /* fetch no weights: the model can then only be planned */
    bool for_gpus;
    spk_mix mix;
    spk_rope_override rope;
    const char *pooling; /* a kind's name; NULL for the model's own */
    spk_model *target;   /* the model that it is to draft for, which outlives it; or NULL */
} spk_model_options;

spk_status spk_model_open(const char *name, const spk_model_options *options,
                          const spk_reporter *reporter, spk_model **model, spk_error *error);
/* If the name is that of a file with only an MTP block, it becomes the model's block. If that fails
 * with *added set, the model can only be closed. */
spk_status spk_model_add_mtp(spk_model *model, const char *name, bool offline,
                             const spk_reporter *reporter, bool *added, spk_error *error);
void spk_model_close(spk_model *model);

#endif
