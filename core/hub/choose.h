/* Which of a repository's GGUF files a name means. */
#ifndef SPK_CORE_HUB_CHOOSE_H
#define SPK_CORE_HUB_CHOOSE_H

#include "core/hub/repository.h"

typedef struct spk_gguf_choice {
    const char *stem;   /* the path, less the shard's number and the extension */
    const char *path;   /* of the file, or of any of its shards */
    unsigned shards;    /* 0 for a single file */
    uint64_t size;      /* of all its shards */
    bool is_companion;  /* a drafter, a vision projector or the like, and not a model */
    const char *others; /* where a default was taken among several, a list of them all; or NULL */
} spk_gguf_choice;

/* With `cached_only`, among the files that the snapshot holds in full. */
spk_status spk_choose_gguf(spk_repository *repository, bool cached_only, spk_gguf_choice *choice,
                           spk_error *error);

/* The path of the vision tower that goes with its models; NULL if it has none. */
const char *spk_choose_mmproj(const spk_repository *repository);

/* The path of the choice's part `index`, from 0. */
const char *spk_gguf_choice_path(spk_repository *repository, const spk_gguf_choice *choice,
                                 unsigned index);

#endif
