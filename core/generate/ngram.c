/* N-gram lookup in a stream's own tokens, in constant time a step. */
#include "core/generate/ngram.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>

#define HASH_BITS 15
#define MOST_TRIES 64

static uint32_t pair_hash(const int32_t *tokens, uint32_t end) {
    uint64_t pair = (uint64_t)(uint32_t)tokens[end - 1] << 32 | (uint32_t)tokens[end];
    return (uint32_t)(pair * 0x9e3779b97f4a7c15ULL >> (64 - HASH_BITS));
}

static uint32_t common_ending(const int32_t *tokens, uint32_t earlier, uint32_t later) {
    uint32_t length = 0;
    while (length < SPK_NGRAM_LONGEST && length <= earlier &&
           tokens[earlier - length] == tokens[later - length]) {
        length++;
    }
    return length;
}

spk_status spk_ngram_draft(spk_ngram_index *index, const int32_t *tokens, uint32_t count,
                           int32_t *drafts, uint32_t wanted, uint32_t *matched, spk_error *error) {
    *matched = 0;
    if (count < 3) {
        return SPK_OK;
    }
    if ((!index->latest && !(index->latest = calloc(1U << HASH_BITS, sizeof(uint32_t)))) ||
        !SPK_RESERVE(index->earlier, index->capacity, count)) {
        return spk_fail_memory(error, "the n-gram index");
    }
    uint32_t last = count - 1;
    for (uint32_t place = SPK_MAX(index->indexed, 1); place < last; place++) {
        uint32_t *latest = &index->latest[pair_hash(tokens, place)];
        index->earlier[place] = *latest;
        *latest = place;
    }
    index->indexed = last;
    uint32_t best = 0;
    uint32_t place = index->latest[pair_hash(tokens, last)];
    for (int tries = 0; place && tries < MOST_TRIES; tries++, place = index->earlier[place]) {
        uint32_t length = common_ending(tokens, place, last);
        if (length >= 2 && length > *matched) {
            *matched = length;
            best = place;
        }
    }
    /* A match near the end goes on into its own drafts, as a loop would. */
    for (uint32_t i = 0; *matched && i < wanted; i++) {
        uint32_t from = best + 1 + i;
        drafts[i] = from < count ? tokens[from] : drafts[from - count];
    }
    return SPK_OK;
}

void spk_ngram_free(spk_ngram_index *index) {
    free(index->latest);
    free(index->earlier);
}
