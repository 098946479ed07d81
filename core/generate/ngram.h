/* Drafts by lookup: what followed when the last few tokens were seen before. */
#ifndef SPK_CORE_NGRAM_H
#define SPK_CORE_NGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SPK_NGRAM_LONGEST 16U /* a match is followed no further back */
/* The tokens that a match needs at the least. In a long text, the latest places of a short key
 * hide the long matches, so those have an index of their own. */
#define SPK_NGRAM_SHORT_KEY 2U
#define SPK_NGRAM_LONG_KEY 5U

typedef struct spk_ngram_text {
    const int32_t *tokens;
    uint32_t count;
} spk_ngram_text;

/* Chains of the places where each key ends. A zeroed struct is empty. */
typedef struct spk_ngram_index {
    uint32_t *latest;  /* by a key's hash: its last place, or 0 */
    uint32_t *earlier; /* by place: the one before it with that hash */
    size_t capacity;
    uint32_t key; /* its length */
    uint32_t indexed;
} spk_ngram_index;

typedef struct spk_ngram_match {
    uint32_t length; /* 0 for none */
    uint32_t next;   /* the place of the token that followed it */
} spk_ngram_match;

/* Takes in all of a text but its last token. Between calls the text only grows, and the key stays.
 * False if memory runs out. */
bool spk_ngram_extend(spk_ngram_index *index, uint32_t key, spk_ngram_text text);
/* The longest, and of those the latest, match of how `recent` ends. A negative token in the text
 * follows no match. */
spk_ngram_match spk_ngram_find(const spk_ngram_index *index, spk_ngram_text text,
                               spk_ngram_text recent);
/* What followed a match. Near the text's end it goes on into itself, as a loop would. */
void spk_ngram_continue(spk_ngram_text text, spk_ngram_match match, int32_t *drafts,
                        uint32_t count);
/* Leaves it empty. */
void spk_ngram_free(spk_ngram_index *index);

#endif
