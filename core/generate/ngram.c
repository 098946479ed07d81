/* N-gram lookup in a text of tokens, in constant time a step. */
#include "core/generate/ngram.h"

#include "loader/base/array.h"

#include <stdlib.h>

#define HASH_BITS 15
#define MOST_TRIES 64

static uint32_t hash_of(const int32_t *tokens, uint32_t last, uint32_t key) {
    uint64_t hash = 0;
    for (uint32_t i = 0; i < key; i++) {
        hash = (hash + (uint32_t)tokens[last - i]) * 0x9e3779b97f4a7c15ULL;
    }
    return (uint32_t)(hash >> (64 - HASH_BITS));
}

bool spk_ngram_extend(spk_ngram_index *index, uint32_t key, spk_ngram_text text) {
    if (text.count <= key) {
        return true;
    }
    if ((!index->latest && !(index->latest = calloc(1U << HASH_BITS, sizeof(uint32_t)))) ||
        !SPK_RESERVE(index->earlier, index->capacity, text.count)) {
        return false;
    }
    for (uint32_t place = SPK_MAX(index->indexed, key - 1); place + 1 < text.count; place++) {
        uint32_t *latest = &index->latest[hash_of(text.tokens, place, key)];
        index->earlier[place] = *latest;
        *latest = place;
    }
    index->key = key;
    index->indexed = text.count - 1;
    return true;
}

static uint32_t common_ending(const int32_t *tokens, uint32_t place, spk_ngram_text recent) {
    uint32_t most = SPK_MIN(SPK_MIN(place + 1, recent.count), SPK_NGRAM_LONGEST);
    uint32_t length = 0;
    while (length < most && tokens[place - length] == recent.tokens[recent.count - 1 - length]) {
        length++;
    }
    return length;
}

spk_ngram_match spk_ngram_find(const spk_ngram_index *index, spk_ngram_text text,
                               spk_ngram_text recent) {
    spk_ngram_match best = {0};
    if (index->indexed == 0 || recent.count < index->key) {
        return best;
    }
    uint32_t place = index->latest[hash_of(recent.tokens, recent.count - 1, index->key)];
    for (int tries = 0; place && tries < MOST_TRIES && best.length < SPK_NGRAM_LONGEST; tries++) {
        uint32_t length = common_ending(text.tokens, place, recent);
        if (length >= index->key && length > best.length && text.tokens[place + 1] >= 0) {
            best = (spk_ngram_match){length, place + 1};
        }
        place = index->earlier[place];
    }
    return best;
}

void spk_ngram_continue(spk_ngram_text text, spk_ngram_match match, int32_t *drafts,
                        uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        uint32_t from = match.next + i;
        drafts[i] = from < text.count ? text.tokens[from] : drafts[from - text.count];
    }
}

void spk_ngram_free(spk_ngram_index *index) {
    free(index->latest);
    free(index->earlier);
    *index = (spk_ngram_index){0};
}
