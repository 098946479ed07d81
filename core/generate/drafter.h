/* Drafting: guessing a stream's next tokens, for the target to check in one step. */
#ifndef SPK_CORE_DRAFTER_H
#define SPK_CORE_DRAFTER_H

#include "core/generate/stream.h"

/* A stream's drafts for one step, as far as the drafters that were asked so far have set them. */
typedef struct spk_draft_offer {
    uint32_t streams; /* in the step */
    uint32_t most;    /* drafts that the stream has room for; at least 1 */
    double rate;      /* the tokens for each unit of time that they promise; 0 if not known */
} spk_draft_offer;

/* A source of drafts. All are asked before every step, and one that expects to do better than those
 * before it takes the step: it sets the stream's `drafter` and `count`. */
typedef struct spk_drafter {
    spk_status (*offer)(spk_stream *stream, spk_draft_offer *offer, spk_error *error);
    /* Fills in the tokens, for all the streams that it took. NULL if `offer` does. */
    spk_status (*draft)(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                        uint32_t rows, spk_error *error);
    /* After every step, whoever took it. See spk_drafter_learn. It may be NULL. */
    spk_status (*learn)(spk_stream *stream, uint32_t first_row, uint32_t advance, spk_error *error);
} spk_drafter;

extern const spk_drafter spk_drafter_lookup;  /* draft_lookup.c */
extern const spk_drafter spk_drafter_network; /* draft_network.c: any that is a network */

/* Sets each stream's drafts, fewer than `rows`, and takes the pages that they need. */
spk_status spk_drafter_propose(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                               uint32_t rows, spk_error *error);
/* After the target's step, in which the stream's rows began at `first_row`, and its position has
 * moved on by `advance`. */
spk_status spk_drafter_learn(spk_stream *stream, uint32_t first_row, uint32_t advance,
                             spk_error *error);
/* A network, if there is one, follows the target through a prompt chunk that it has just run,
 * from `first_row` of its step on. */
spk_status spk_drafter_read_prompt(spk_stream *stream, const spk_run *run, uint32_t first_row,
                                   spk_error *error);
/* Indexes the stream's tokens for lookups, which would otherwise do it when they are first asked.
 */
spk_status spk_drafter_index(spk_stream *stream, spk_error *error);
/* Adds a request that has ended, or is given up, to those that lookups search. */
void spk_drafter_remember(spk_stream *stream);

#endif
