/* Each step chooses among the states that tokens lead to, so a closing quote is as likely as all
 * letters together. */
#include "tests/core/text/grammar/walk.h"

#include <stdlib.h>

const char *const grammar_walk_names[] = {"ended", "too long", "past the limit", "dead end",
                                          "wrong mask"};

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9ULL;
    return bits ^ bits >> 32;
}

/* Gives a token, or the negated grammar_walk that says why there is none. */
static int32_t choose(spk_recognizer *recognizer, uint64_t key, bool hurries, uint64_t *mask) {
    const spk_tokenizer *tokenizer = recognizer->grammar->tokenizer;
    spk_recognizer_mask(recognizer, mask);
    int32_t best = -WALK_DEAD_END;
    uint64_t least = UINT64_MAX;
    for (int32_t id = 0; id < (int32_t)spk_tokenizer_facts(tokenizer).size; id++) {
        spk_term next = spk_recognizer_after(recognizer, recognizer->state, id);
        if (recognizer->terms.status != SPK_OK) {
            return -WALK_PAST_LIMIT;
        }
        if ((mask[id / 64] >> id % 64 & 1) != (next != SPK_NOTHING)) {
            return -WALK_WRONG_MASK;
        }
        bool ends = spk_tokenizer_is_end(tokenizer, id);
        uint64_t distance = hurries && !ends ? recognizer->terms.nodes[next].shortest + 1ULL : 0;
        uint64_t rank = SPK_MIN(distance, 0xFFFFF) << 44 |
                        (mix(key + (ends ? 0 : next)) & 0xFFFFFF) << 20 |
                        (mix(~key + (uint64_t)id) & 0xFFFFF);
        if (next != SPK_NOTHING && rank < least) {
            least = rank;
            best = id;
        }
    }
    return best;
}

grammar_walk grammar_walk_randomly(const spk_grammar *grammar, uint64_t seed, size_t free_tokens,
                                   size_t most_tokens, spk_reply *reply) {
    const spk_tokenizer *tokenizer = grammar->tokenizer;
    uint64_t *mask = calloc(SPK_MASK_WORDS(spk_tokenizer_facts(tokenizer).size), sizeof *mask);
    spk_recognizer recognizer;
    spk_recognizer_create(&recognizer, grammar);
    grammar_walk walked = WALK_TOO_LONG;
    for (size_t step = 0; mask && walked == WALK_TOO_LONG && step < most_tokens; step++) {
        uint64_t key = mix(mix(seed + 1) + step);
        /* The nearest end is only estimated, so some steps stay free. */
        int32_t id = choose(&recognizer, key, step >= free_tokens && key % 8 > 0, mask);
        if (id < 0 || spk_tokenizer_is_end(tokenizer, id)) {
            walked = id < 0 ? (grammar_walk)-id : WALK_ENDED;
        } else {
            spk_recognizer_accept(&recognizer, id);
            spk_reply_append(reply, spk_tokenizer_piece(tokenizer, id),
                             spk_tokenizer_is_control(tokenizer, id));
        }
    }
    spk_reply_finish(reply, walked == WALK_ENDED);
    spk_recognizer_free(&recognizer);
    free(mask);
    return walked;
}
