/* The weights of a Hugging Face checkpoint folder. */
#ifndef SPK_CORE_SAFETENSORS_H
#define SPK_CORE_SAFETENSORS_H

#include "core/files/archive.h"

/* Adds model.safetensors, or the shards that model.safetensors.index.json lists. */
spk_status spk_safetensors_read_set(const char *folder, spk_archive *archive, spk_error *error);

#endif
