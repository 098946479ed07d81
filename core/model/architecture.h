/* The architectures that Sparkplug runs. They share one layer design and differ in these traits. */
#ifndef SPK_CORE_ARCHITECTURE_H
#define SPK_CORE_ARCHITECTURE_H

#include <sparkplug/error.h>

#include <stdbool.h>

typedef struct spk_architecture {
    const char *name;       /* GGUF's general.architecture */
    const char *model_type; /* config.json's */
    bool adjacent_pairs; /* in GGUF, query and key rows are ordered to rotate in adjacent pairs */
    bool head_norms;     /* queries and keys are normalized per head */
    bool experts;
    /* Gated DeltaNet layers between gated attention layers, a shared expert beside routed ones,
     * and in checkpoints, norm weights that are stored less one. */
    bool hybrid;
} spk_architecture;

/* By GGUF name, or with `checkpoint`, by model type. The error lists those that exist. */
spk_status spk_architecture_find(const char *name, bool checkpoint,
                                 const spk_architecture **architecture, spk_error *error);

#endif
