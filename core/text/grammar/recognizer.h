/* A grammar, and one reply's way through it, token by token. */
#ifndef SPK_CORE_RECOGNIZER_H
#define SPK_CORE_RECOGNIZER_H

#include "core/text/grammar/token_trie.h"

/* The steps that compiling one request's grammar may take. */
#define SPK_GRAMMAR_WORK 3000000

#define SPK_MOST_TAGS 16
#define SPK_TAG_CAPACITY 32

/* A token that a grammar sees as these bytes, and not as its own. Other control tokens are never
 * allowed. */
typedef struct spk_grammar_tag {
    int32_t id;
    char spelling[SPK_TAG_CAPACITY];
} spk_grammar_tag;

/* Once it is filled in, nothing changes it, so threads may share it. */
typedef struct spk_grammar {
    spk_terms terms;
    spk_term reply;
    const spk_tokenizer *tokenizer;
    const spk_token_trie *trie;
    spk_grammar_tag tags[SPK_MOST_TAGS];
    size_t tag_count;
} spk_grammar;

/* Begins a grammar, whose terms the caller then writes. Free it even if this fails. */
spk_status spk_grammar_create(spk_grammar *grammar, const spk_tokenizer *tokenizer,
                              const spk_token_trie *trie, spk_error *error);
void spk_grammar_free(spk_grammar *grammar);

/* It has terms of its own, so no reply depends on another. After any call, spk_terms_check on them
 * tells whether memory or the allowance of work has run out; then no token is allowed. */
typedef struct spk_recognizer {
    const spk_grammar *grammar;
    spk_terms terms;
    spk_term state;
    size_t most_terms; /* before those that are no longer needed are dropped */
} spk_recognizer;

void spk_recognizer_create(spk_recognizer *recognizer, const spk_grammar *grammar);
/* A zeroed struct is fine. */
void spk_recognizer_free(spk_recognizer *recognizer);

/* The state after one more token; SPK_NOTHING if it is not allowed. Accepting a token makes all
 * states void but the recognizer's own. */
spk_term spk_recognizer_after(spk_recognizer *recognizer, spk_term state, int32_t id);
void spk_recognizer_accept(spk_recognizer *recognizer, int32_t id);
/* Makes the states that plain text would lead to. Gives false, and does nothing, unless the
 * allowance has work to spare. */
bool spk_recognizer_look_ahead(spk_recognizer *recognizer);
/* Fills SPK_MASK_WORDS of the tokenizer's size with the tokens that are allowed next. */
void spk_recognizer_mask(spk_recognizer *recognizer, uint64_t *mask);
/* Tokens that spell the text which must come next. Gives their number. */
size_t spk_recognizer_forced(spk_recognizer *recognizer, int32_t *ids, size_t most);

#endif
