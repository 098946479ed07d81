/* Every position's logits for given tokens, for the tools that measure a model. */
#ifndef SPK_CORE_SCORE_H
#define SPK_CORE_SCORE_H

#include "core/generate/engine.h"

typedef struct spk_scoring {
    const int32_t *tokens;
    uint32_t count;
    uint32_t first_scored;
    uint32_t first_generated; /* from here on, tokens go one at a time, as in a reply */
    void *context;
    /* The logits that follow the token at `position`, valid for the call. */
    void (*take)(void *context, uint32_t position, const float *logits);
} spk_scoring;

/* The engine has no open stream. */
spk_status spk_engine_score(spk_engine *engine, const spk_scoring *scoring, spk_error *error);

#endif
