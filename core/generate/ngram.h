/* Drafts by lookup: what followed when the last few tokens were seen before. */
#ifndef SPK_CORE_NGRAM_H
#define SPK_CORE_NGRAM_H

#include <sparkplug/error.h>

#include <stddef.h>

#define SPK_NGRAM_LONGEST 16

/* Chains of the places where each pair of tokens ends. A zeroed struct is empty. */
typedef struct spk_ngram_index {
    uint32_t *latest;  /* by a pair's hash: its last place, or 0 */
    uint32_t *earlier; /* by place: the one before it with that hash */
    size_t capacity;
    uint32_t indexed;
} spk_ngram_index;

/* Fills `wanted` drafts and sets *matched to the length of the match, from 2 to SPK_NGRAM_LONGEST;
 * or sets that to 0. Between calls the tokens only grow. */
spk_status spk_ngram_draft(spk_ngram_index *index, const int32_t *tokens, uint32_t count,
                           int32_t *drafts, uint32_t wanted, uint32_t *matched, spk_error *error);
void spk_ngram_free(spk_ngram_index *index);

#endif
