/* GGUF files, versions 2 and 3. */
#ifndef SPK_CORE_GGUF_H
#define SPK_CORE_GGUF_H

#include "core/files/archive.h"
#include "core/files/metadata.h"

/* Reads one file's keys into the zeroed `metadata`, and adds its tensors to the archive. Either
 * way, the caller frees metadata->arena and closes the archive. */
spk_status spk_gguf_read(const char *path, spk_metadata *metadata, spk_archive *archive,
                         spk_error *error);

/* The same for a whole model, given any of its shards. The keys are the first shard's. */
spk_status spk_gguf_read_set(const char *path, spk_metadata *metadata, spk_archive *archive,
                             spk_error *error);

#endif
