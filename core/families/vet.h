/* Refuses a model that cannot run, before its weights are fetched. */
#ifndef SPK_CORE_VET_H
#define SPK_CORE_VET_H

#include "core/hub/hub.h"

extern const spk_hub_vetter spk_model_vetter;
/* A drafter may have no tokenizer. */
extern const spk_hub_vetter spk_drafter_vetter;

#endif
