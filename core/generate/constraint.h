/* A constraint, and the guide that holds one stream to it. */
#ifndef SPK_CORE_CONSTRAINT_H
#define SPK_CORE_CONSTRAINT_H

#include "core/generate/engine.h"
#include "core/text/grammar/recognizer.h"

struct spk_constraint {
    atomic_size_t references;
    const spk_engine *engine;
    spk_grammar grammar;
    spk_term answer; /* see spk_reply_grammar_write */
};

/* spk_constraint_create, for a caller that has parsed the request and prepared its chat. `setup` is
 * NULL for raw text. */
spk_status spk_constraint_compile(const spk_engine *engine, const json_t *request,
                                  const spk_output_setup *setup, spk_constraint **constraint,
                                  spk_error *error);

/* A zeroed struct guides nothing. It takes memory only while its stream generates. */
typedef struct spk_guide {
    spk_constraint *constraint;
    spk_recognizer recognizer;
    uint64_t *mask;
    bool has_mask;       /* that of the next token, */
    spk_range ids;       /* from its first to its last; */
    uint32_t ranked_row; /* and from 1, its place among the engine's masked results */
    uint32_t wary_for;   /* tokens, since one needed a mask */
    spk_term drafted;    /* the state after this step's drafts so far */
    spk_status failure;  /* why it has failed the stream */
    uint32_t redrawn;    /* tokens that it has refused */
    uint32_t masked;     /* those of them that took a mask */
} spk_guide;

/* The constraint may be NULL. */
void spk_guide_create(spk_guide *guide, spk_constraint *constraint);
void spk_guide_free(spk_guide *guide);

bool spk_guide_allows(spk_guide *guide, int32_t id);
/* Fills the guide's mask with the tokens that may come next. Gives the ids from the first of those
 * to the last below `end`; none if the guide has failed. */
spk_range spk_guide_mask(spk_guide *guide, uint32_t end);
/* Does now what the next token is likely to need. Gives whether it has filled a mask that has any.
 */
bool spk_guide_look_ahead(spk_guide *guide, uint32_t end);
/* Follows the token that a stream has added, and gives the state that it is really in. */
uint32_t spk_guide_follow(spk_guide *guide, int32_t id, uint32_t state, const spk_bytes *text);
/* The state of a stream for which no token is allowed. */
uint32_t spk_guide_give_up(spk_guide *guide);

/* Begins a step's drafts. Gives the number of tokens that the constraint itself leaves no doubt of.
 */
uint32_t spk_guide_force_drafts(spk_guide *guide, int32_t *ids, uint32_t most);
/* Whether a token may be the next draft. If so, it then is. */
bool spk_guide_take_draft(spk_guide *guide, int32_t id);

#endif
