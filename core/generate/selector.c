/* A candidate gains the sum of gate * predecessor[token before] * successor[candidate]. A path
 * needs only a few hundred rows of the codebooks, each of which follows from the last choice. */
#include "core/generate/selector.h"

#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>

enum {
    PREDECESSOR,
    SUCCESSOR
};

static uint64_t row_bytes(const spk_weight *codebook) {
    return spk_row_bytes(codebook->type, codebook->columns);
}

spk_status spk_selector_load(spk_selector *selector, const spk_draft_traits *traits,
                             spk_error *error) {
    selector->traits = traits;
    selector->rows = calloc(2 * (size_t)traits->selector_rank, sizeof(float));
    for (size_t i = 0; i <= SUCCESSOR; i++) {
        const spk_weight *codebook = traits->codebooks[i];
        selector->codebooks[i] = malloc(codebook->rows * row_bytes(codebook));
        if (!selector->rows || !selector->codebooks[i]) {
            return spk_fail_memory(error, "the drafter's selector");
        }
        SPK_TRY(spk_weight_read(codebook, 0, 0, codebook->rows, selector->codebooks[i], error));
    }
    return SPK_OK;
}

void spk_selector_free(spk_selector *selector) {
    free(selector->codebooks[PREDECESSOR]);
    free(selector->codebooks[SUCCESSOR]);
    free(selector->rows);
}

static float *decode_row(const spk_selector *selector, size_t which, int32_t id) {
    const spk_weight *codebook = selector->traits->codebooks[which];
    float *row = selector->rows + which * codebook->columns;
    spk_format_of(codebook->type)
        ->decode(selector->codebooks[which] + (size_t)id * row_bytes(codebook), row,
                 codebook->columns);
    return row;
}

void spk_selector_score(const spk_selector *selector, int32_t previous, const float *gate,
                        int32_t *ids, float *logits, uint32_t count) {
    uint32_t rank = selector->traits->selector_rank;
    float *context = decode_row(selector, PREDECESSOR, previous);
    for (uint32_t i = 0; i < rank; i++) {
        context[i] *= gate[i];
    }
    for (uint32_t next = 0; next < count; next++) {
        int32_t id = ids[next];
        const float *own = decode_row(selector, SUCCESSOR, id);
        float score = logits[next];
        for (uint32_t i = 0; i < rank; i++) {
            score += context[i] * own[i];
        }
        uint32_t place = next;
        for (; place > 0 && logits[place - 1] < score; place--) {
            ids[place] = ids[place - 1];
            logits[place] = logits[place - 1];
        }
        ids[place] = id;
        logits[place] = score;
    }
}
