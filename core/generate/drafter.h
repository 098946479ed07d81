/* Drafting: guessing a stream's next tokens, for the target to check in one step. */
#ifndef SPK_CORE_DRAFTER_H
#define SPK_CORE_DRAFTER_H

#include "core/generate/stream.h"

/* Sets each stream's drafts, fewer than `rows`, and takes the pages that they need. */
spk_status spk_drafter_propose(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                               uint32_t rows, spk_error *error);
/* After the target's step, in which the stream's rows began at `first_row`, and its position has
 * moved on by `advance`. */
spk_status spk_drafter_learn(spk_stream *stream, uint32_t first_row, uint32_t advance,
                             spk_error *error);

/* For a drafter that is a network (draft_network.c). Without one, the first two do nothing. */

/* Follows the target through a prompt chunk that it has just run. */
spk_status spk_drafter_read_prompt(spk_stream *stream, const spk_run *run, spk_error *error);
spk_status spk_drafter_follow(spk_stream *stream, uint32_t first_row, uint32_t advance,
                              spk_error *error);
/* Fills in as many drafts as each stream's `count` asks for. */
spk_status spk_drafter_run(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                           uint32_t rows, spk_error *error);

#endif
