/* Finding added tokens in text: the leftmost, and there the longest. */
#ifndef SPK_CORE_ADDED_H
#define SPK_CORE_ADDED_H

#include "core/text/tokenizer/pipeline.h"

/* A trie. A zeroed struct is empty; `free` the edges' slots. */
typedef struct spk_added_tokens {
    spk_pair_map edges; /* (node, byte) to the next node as `rank`, and the id that ends there */
    bool begins[256];
} spk_added_tokens;

spk_status spk_added_tokens_insert(spk_added_tokens *added, spk_string text, int32_t id,
                                   spk_error *error);

/* The first from `from` on, with the white space that it strips; or -1, and an empty span at the
 * end. A control token that touches a marked byte does not count, nor any token that touches
 * a plain one. */
int32_t spk_added_tokens_find(const spk_added_tokens *added, const spk_vocabulary *vocabulary,
                              spk_marked_text text, size_t from, spk_span *found);

#endif
