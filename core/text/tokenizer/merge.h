/* Byte-pair encoding of one word, in O(n log n). */
#ifndef SPK_CORE_MERGE_H
#define SPK_CORE_MERGE_H

#include "core/text/tokenizer/vocabulary.h"

/* Room that serves one word after another. Zero all but the vocabulary to begin. */
typedef struct spk_merger {
    const spk_vocabulary *vocabulary;
    const char *word;
    struct spk_symbol *symbols;
    bool after_unknown; /* the word's last symbol so far stood for no token */
    size_t symbol_count;
    size_t symbol_capacity;
    uint64_t *queue; /* a binary heap of rank << 32 | symbol: the lowest rank, then the leftmost */
    size_t queue_count;
    size_t queue_capacity;
} spk_merger;

/* Its memory does not grow with the word. */
spk_status spk_merger_encode(spk_merger *merger, spk_string word, spk_token_list *tokens,
                             spk_error *error);
/* For a word of byte-level BPE, before it is spelled in the alphabet: fails if its tokens are sure
 * to pass the list's limit. */
spk_status spk_merger_check_limit(const spk_merger *merger, spk_string word,
                                  const spk_token_list *tokens, spk_error *error);
void spk_merger_free(spk_merger *merger);

#endif
