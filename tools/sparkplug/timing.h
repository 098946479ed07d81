/* The timed runs of `bench`, through the same streams and steps as any reply. */
#ifndef SPK_TOOLS_TIMING_H
#define SPK_TOOLS_TIMING_H

#include "core/generate/engine.h"

typedef struct trial {
    spk_engine *engine;
    uint32_t streams;
    uint32_t depth; /* tokens in each stream's context before the clock starts */
    uint32_t repeats;
    bool warms_up;
} trial;

/* Tokens a second, over all streams. */
typedef struct speed {
    double mean;
    double deviation;
    uint32_t drafted;
    uint32_t accepted;
} speed;

spk_status time_prefill(const trial *test, uint32_t tokens, speed *result, spk_error *error);
/* Each token is sampled and returned to the host. */
spk_status time_decode(const trial *test, uint32_t tokens, speed *result, spk_error *error);

/* Fills `ids` with tokens that depend on `seed` alone. */
void random_tokens(uint64_t seed, uint32_t vocabulary, int32_t *ids, size_t count);

#endif
