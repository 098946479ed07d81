/* A vocabulary's tokens by their bytes, for finding all that a term allows at once. It never
 * changes once made, so threads may share it. */
#ifndef SPK_CORE_TOKEN_TRIE_H
#define SPK_CORE_TOKEN_TRIE_H

#include "core/text/grammar/terms.h"
#include "core/text/tokenizer/tokenizer.h"

typedef struct spk_token_trie spk_token_trie;

spk_status spk_token_trie_create(const spk_tokenizer *tokenizer, spk_token_trie **trie,
                                 spk_error *error);
void spk_token_trie_destroy(spk_token_trie *trie);

/* Whether the trie has a token. It lacks control tokens, and those that no text can contain. */
bool spk_token_is_text(const spk_tokenizer *tokenizer, int32_t id);

/* A mask has a bit for each token of the vocabulary. */
#define SPK_MASK_WORDS(tokens) (((size_t)(tokens) + 63) / 64)

/* Sets the bits of the tokens with which a match of the term can begin, and clears all others. */
void spk_token_trie_mask(const spk_token_trie *trie, spk_terms *terms, spk_term term,
                         uint64_t *mask);
/* The tokens that end a reply. */
const spk_token_list *spk_token_trie_ends(const spk_token_trie *trie);
/* Takes the longest token with which the text begins; -1 if there is none. */
int32_t spk_token_trie_take(const spk_token_trie *trie, spk_slice *text);

#endif
