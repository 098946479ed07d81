/* Drafts that a network makes one by one, each from the one before. */
#ifndef SPK_CORE_DRAFT_CHAIN_H
#define SPK_CORE_DRAFT_CHAIN_H

#include "core/generate/stream.h"

/* By how many positions the tokens that the drafter takes are ahead of its cache. */
static inline uint32_t spk_drafter_lead(const spk_engine *engine) {
    return engine->speculation.model && engine->speculation.model->draft.target;
}

/* Once the runners have been made. */
spk_status spk_draft_chain_prepare(spk_engine *engine, spk_error *error);
/* `first` has gathered a step with an output for each stream, and `later` takes in the drafts.
 * Gives the count of the steps. */
spk_status spk_draft_chain(spk_stream *const *streams, uint32_t count, spk_runner *first,
                           spk_runner *later, uint32_t *steps, spk_error *error);

#endif
