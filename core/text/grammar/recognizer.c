/* Following a grammar by tokens. */
#include "core/text/grammar/recognizer.h"

#include "support/fail.h"

#include <stdlib.h>

/* A reply earns so many steps with each token, and can save up so many. */
#define WORK_A_TOKEN 40000
#define MOST_WORK 2000000
#define SPARE_TERMS 100000
#define MOST_FORCED_BYTES 128
#define LONG_WORD " characteristic"

spk_status spk_grammar_create(spk_grammar *grammar, const spk_tokenizer *tokenizer,
                              const spk_token_trie *trie, spk_error *error) {
    *grammar = (spk_grammar){.tokenizer = tokenizer, .trie = trie};
    spk_terms_create(&grammar->terms, SPK_GRAMMAR_WORK);
    return spk_terms_check(&grammar->terms, error);
}

void spk_grammar_free(spk_grammar *grammar) {
    spk_terms_free(&grammar->terms);
}

void spk_recognizer_create(spk_recognizer *recognizer, const spk_grammar *grammar) {
    *recognizer = (spk_recognizer){.grammar = grammar,
                                   .state = grammar->reply,
                                   .most_terms = grammar->terms.count + SPARE_TERMS};
    spk_terms_copy(&recognizer->terms, &grammar->terms);
    recognizer->terms.work = MOST_WORK;
}

void spk_recognizer_free(spk_recognizer *recognizer) {
    spk_terms_free(&recognizer->terms);
}

static spk_slice spelling_of(const spk_grammar *grammar, int32_t id) {
    for (size_t i = 0; i < grammar->tag_count; i++) {
        if (grammar->tags[i].id == id) {
            return spk_slice_of(grammar->tags[i].spelling);
        }
    }
    spk_string piece = spk_tokenizer_piece(grammar->tokenizer, id);
    bool is_text = spk_token_is_text(grammar->tokenizer, id);
    return (spk_slice){piece.data, piece.data + (is_text ? piece.length : 0)};
}

spk_term spk_recognizer_after(spk_recognizer *recognizer, spk_term state, int32_t id) {
    const spk_tokenizer *tokenizer = recognizer->grammar->tokenizer;
    if (recognizer->terms.status != SPK_OK || (uint32_t)id >= spk_tokenizer_facts(tokenizer).size) {
        return SPK_NOTHING;
    }
    if (spk_tokenizer_is_end(tokenizer, id)) {
        return spk_term_is_nullable(&recognizer->terms, state) ? state : SPK_NOTHING;
    }
    spk_slice bytes = spelling_of(recognizer->grammar, id);
    return bytes.start < bytes.end ? spk_term_after(&recognizer->terms, state, bytes) : SPK_NOTHING;
}

void spk_recognizer_accept(spk_recognizer *recognizer, int32_t id) {
    spk_terms *terms = &recognizer->terms;
    recognizer->state = spk_recognizer_after(recognizer, recognizer->state, id);
    terms->work = SPK_MIN(terms->work + WORK_A_TOKEN, MOST_WORK);
    if (terms->status == SPK_OK &&
        terms->count + terms->words.count / 16 >
            recognizer->most_terms + recognizer->grammar->terms.words.count) {
        recognizer->state =
            spk_terms_compact(terms, &recognizer->grammar->terms, recognizer->state);
        recognizer->most_terms = 2 * terms->count + SPARE_TERMS;
    }
}

/* In a string whose length counts, each character leads to a state that is new. */
bool spk_recognizer_look_ahead(spk_recognizer *recognizer) {
    spk_terms *terms = &recognizer->terms;
    if (terms->status != SPK_OK || terms->work < MOST_WORK - WORK_A_TOKEN) {
        return false;
    }
    spk_term_after(terms, recognizer->state, spk_slice_of(LONG_WORD));
    return true;
}

static void settle_bit(spk_recognizer *recognizer, int32_t id, uint64_t *mask) {
    uint64_t bit = 1ULL << (uint32_t)id % 64;
    uint64_t *word = &mask[(uint32_t)id / 64];
    *word = spk_recognizer_after(recognizer, recognizer->state, id) ? *word | bit : *word & ~bit;
}

void spk_recognizer_mask(spk_recognizer *recognizer, uint64_t *mask) {
    const spk_grammar *grammar = recognizer->grammar;
    spk_terms *terms = &recognizer->terms;
    if (terms->status == SPK_OK) {
        spk_token_trie_mask(grammar->trie, terms, recognizer->state, mask);
    }
    for (size_t i = 0; i < grammar->tag_count; i++) {
        settle_bit(recognizer, grammar->tags[i].id, mask);
    }
    const spk_token_list *ends = spk_token_trie_ends(grammar->trie);
    for (size_t i = 0; i < ends->count; i++) {
        settle_bit(recognizer, ends->ids[i], mask);
    }
    if (terms->status != SPK_OK) {
        memset(mask, 0,
               SPK_MASK_WORDS(spk_tokenizer_facts(grammar->tokenizer).size) * sizeof *mask);
    }
}

/* The one byte with which a term's matches begin, or -1. */
static int only_byte(spk_terms *terms, spk_term term) {
    uint32_t at = spk_term_is_nullable(terms, term) ? 0 : spk_term_edges(terms, term);
    int only = -1;
    for (uint32_t first = 0; first <= 255 && terms->status == SPK_OK; at++) {
        uint32_t edge = terms->words.items[at];
        if (SPK_EDGE_TARGET(edge) != SPK_NOTHING) {
            if (only >= 0 || SPK_EDGE_LAST(edge) > first) {
                return -1;
            }
            only = (int)first;
        }
        first = SPK_EDGE_LAST(edge) + 1;
    }
    return only;
}

static int32_t take_token(const spk_grammar *grammar, spk_slice *text) {
    for (size_t i = 0; i < grammar->tag_count; i++) {
        if (spk_slice_take(text, grammar->tags[i].spelling)) {
            return grammar->tags[i].id;
        }
    }
    return spk_token_trie_take(grammar->trie, text);
}

size_t spk_recognizer_forced(spk_recognizer *recognizer, int32_t *ids, size_t most) {
    char bytes[MOST_FORCED_BYTES];
    size_t length = 0;
    spk_term state = recognizer->state;
    for (int byte; length < sizeof bytes && (byte = only_byte(&recognizer->terms, state)) >= 0;) {
        bytes[length++] = (char)byte;
        state = spk_term_after(&recognizer->terms, state,
                               (spk_slice){bytes + length - 1, bytes + length});
    }
    spk_slice text = {bytes, bytes + length};
    size_t count = 0;
    while (count < most && (ids[count] = take_token(recognizer->grammar, &text)) >= 0) {
        count++;
    }
    return count;
}
