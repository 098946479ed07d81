/* WordPiece and Unigram, which cut a word into tokens without merging. */
#ifndef SPK_CORE_SEGMENT_H
#define SPK_CORE_SEGMENT_H

#include "core/text/tokenizer/vocabulary.h"

/* Takes the longest token each time. A word that this cannot finish is unknown as a whole. */
spk_status spk_wordpiece_encode(const spk_vocabulary *vocabulary, spk_string word,
                                spk_token_list *tokens, spk_error *error);

/* Room that serves one word after another. A zeroed struct is ready; `free` the cuts. */
typedef struct spk_lattice {
    struct spk_cut *cuts;
    size_t capacity;
} spk_lattice;

/* Takes the tokens whose scores have the greatest sum. */
spk_status spk_unigram_encode(const spk_vocabulary *vocabulary, spk_lattice *lattice,
                              spk_string word, spk_token_list *tokens, spk_error *error);

#endif
