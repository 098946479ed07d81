/* DFlash2's selector, which rescores a position's candidates by the token that goes before. */
#ifndef SPK_CORE_SELECTOR_H
#define SPK_CORE_SELECTOR_H

#include "core/model/model.h"

/* A zeroed struct is empty. */
typedef struct spk_selector {
    const spk_draft_traits *traits;
    char *codebooks[2]; /* in the host's memory, in the types of the traits' weights */
    float *rows;        /* one of each, decoded */
} spk_selector;

/* Free it even if this fails. */
spk_status spk_selector_load(spk_selector *selector, const spk_draft_traits *traits,
                             spk_error *error);
void spk_selector_free(spk_selector *selector);

/* Adds to each candidate's logit, and orders them anew. `gate` is their row's. */
void spk_selector_score(const spk_selector *selector, int32_t previous, const float *gate,
                        int32_t *ids, float *logits, uint32_t count);

#endif
