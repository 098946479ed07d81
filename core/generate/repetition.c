/* The repetition penalty, on a row's candidates and on the whole of it. */
#include "core/generate/repetition.h"

#include <string.h>

#define SLOTS 1024U /* of a hash table that holds the candidates */

static float penalize(float logit, float penalty) {
    return logit < 0 ? logit * penalty : logit / penalty;
}

/* The slot that has an id's rank plus one, or else the empty one where that belongs. */
static uint8_t *slot_of(uint8_t *slots, const int32_t *ids, int32_t id) {
    uint32_t at = (uint32_t)id % SLOTS;
    while (slots[at] && ids[slots[at] - 1] != id) {
        at = (at + 1) % SLOTS;
    }
    return &slots[at];
}

static void insert(spk_candidate_storage *sorted, uint32_t count, int32_t id, float logit) {
    uint32_t at = count;
    for (; at > 0 && (sorted->logits[at - 1] < logit ||
                      (sorted->logits[at - 1] == logit && sorted->ids[at - 1] > id));
         at--) {
        sorted->logits[at] = sorted->logits[at - 1];
        sorted->ids[at] = sorted->ids[at - 1];
    }
    sorted->logits[at] = logit;
    sorted->ids[at] = id;
}

spk_candidates spk_repetition_rank(const spk_repetition *repetition,
                                   const spk_candidates *candidates,
                                   spk_candidate_storage *storage) {
    uint8_t slots[SLOTS] = {0};
    for (uint32_t i = 0; i < candidates->count; i++) {
        *slot_of(slots, candidates->ids, candidates->ids[i]) = (uint8_t)(i + 1);
    }
    bool seen[1 + SPK_MAX_CANDIDATES] = {false};
    for (size_t i = 0; i < repetition->seen_count; i++) {
        seen[*slot_of(slots, candidates->ids, repetition->seen[i])] = true;
    }
    /* No token beyond the candidates is above the last of them, and a penalty only lowers it. */
    float bound = candidates->logits[candidates->count - 1];
    uint32_t count = 0;
    for (uint32_t i = 0; i < candidates->count; i++) {
        float logit = candidates->logits[i];
        logit = seen[1 + i] ? penalize(logit, repetition->penalty) : logit;
        if (logit > bound) {
            insert(storage, count++, candidates->ids[i], logit);
        }
    }
    return (spk_candidates){storage->ids, storage->logits, count, candidates->log_sum, false};
}

void spk_repetition_apply(const spk_repetition *repetition, spk_whole_row *row) {
    /* Each is worked out from a copy, so that a token which occurs twice is penalized once. */
    memcpy(row->sorted, row->logits, row->count * sizeof *row->logits);
    for (size_t i = 0; i < repetition->seen_count; i++) {
        int32_t id = repetition->seen[i];
        row->logits[id] = penalize(row->sorted[id], repetition->penalty);
    }
}
