/* The repetition penalty, as in transformers: the logit of a token that the prompt or the reply
 * already holds is divided by it, or if negative, multiplied. A device can only add to logits, so
 * the host applies it. */
#ifndef SPK_CORE_REPETITION_H
#define SPK_CORE_REPETITION_H

#include "core/generate/sampler.h"

typedef struct spk_repetition {
    float penalty;
    const int32_t *seen;
    size_t seen_count;
} spk_repetition;

typedef struct spk_candidate_storage {
    int32_t ids[SPK_MAX_CANDIDATES];
    float logits[SPK_MAX_CANDIDATES];
} spk_candidate_storage;

/* For a penalty above 1: those of a device's candidates that are sure to lead the penalized row, in
 * their new order. There may be none. Their log_sum is still that of the row without the penalty.
 */
spk_candidates spk_repetition_rank(const spk_repetition *repetition,
                                   const spk_candidates *candidates,
                                   spk_candidate_storage *storage);

/* Penalizes the logits of a row that has not been sorted yet. */
void spk_repetition_apply(const spk_repetition *repetition, spk_whole_row *row);

#endif
