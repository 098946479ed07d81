/* The tokens of earlier requests, for lookups.
 *
 * Each salt has a text and an index of its own, as with the prefix cache: the count of accepted
 * drafts, and the time of a reply, would otherwise tell what another user has written. */
#ifndef SPK_CORE_HISTORY_H
#define SPK_CORE_HISTORY_H

#include "core/cache/pages.h"
#include "core/generate/ngram.h"

#define SPK_HISTORY_SALTS 64U
#define SPK_HISTORY_SALT_TOKENS (1U << 18)
#define SPK_HISTORY_TOKENS (1U << 21) /* of all salts together */

typedef struct spk_history_text {
    spk_salt salt;
    int32_t *tokens; /* a negative one ends each request */
    size_t capacity;
    uint32_t count;
    uint64_t used_at; /* 0 if it is empty */
    spk_ngram_index index;
} spk_history_text;

/* A zeroed struct is empty. */
typedef struct spk_history {
    spk_history_text texts[SPK_HISTORY_SALTS];
    uint64_t clock;
} spk_history;

/* A salt that is full forgets its older half, and the salts that have rested longest give way to
 * it. If memory runs out, it forgets all, and gives false. */
bool spk_history_add(spk_history *history, const spk_salt *salt, spk_ngram_text request);

typedef struct spk_recollection {
    uint32_t matched;      /* 0 for none */
    spk_ngram_text sequel; /* at least one token; it lasts until the next addition */
} spk_recollection;

/* Up to `most` of the tokens that followed, in their request, where `recent` was seen to end. */
spk_recollection spk_history_find(const spk_history *history, const spk_salt *salt,
                                  spk_ngram_text recent, uint32_t most);
void spk_history_free(spk_history *history);

#endif
