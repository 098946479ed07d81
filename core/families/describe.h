/* Finds a model's family, and has it read the hyperparameters. No tensor is needed yet. */
#ifndef SPK_CORE_DESCRIBE_H
#define SPK_CORE_DESCRIBE_H

#include "core/model/model.h"

/* From the source's metadata, or for a checkpoint from this file. Messages name no GGUF file. */
spk_status spk_describe_gguf(spk_model *model, spk_error *error);
spk_status spk_describe_checkpoint(spk_model *model, const char *config_path, spk_error *error);

#endif
