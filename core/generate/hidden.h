/* The target's hidden states, on their way to a drafter that reads them.
 *
 * A stream has a row waiting for each position from `drafting.position` on. Those of the last step
 * lie where the target left them, and where the two share a device, the drafter reads them there.
 * They go to the host only if the drafter sits a step out. */
#ifndef SPK_CORE_HIDDEN_H
#define SPK_CORE_HIDDEN_H

#include "core/generate/stream.h"

/* For any other engine, these functions do nothing. */
bool spk_engine_passes_hidden(const spk_engine *engine);

/* After a step of the target: so many of its rows are the stream's next. */
void spk_hidden_note(spk_stream *stream, uint32_t first_row, uint32_t count);
/* Before the target's next step: moves the rows that still wait to their streams. */
spk_status spk_hidden_keep(spk_engine *engine, spk_error *error);
/* Before a drafter's step that takes all that waits for these streams and no more. The step may
 * overwrite the target's rows, so unless those are just what it takes, they are fetched. */
spk_status spk_hidden_prepare(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                              spk_error *error);

/* These give the next tokens that will be added to a drafter's step their rows. */

/* The first so many that wait for the stream. */
void spk_hidden_give(spk_stream *stream, spk_runner *drafter, uint32_t count);
/* An output row of the drafter's step before, which `from` ran. */
void spk_hidden_give_own(const spk_runner *from, uint32_t output, spk_runner *drafter);
/* The one row that may wait from an earlier chunk, and all but the last of the prompt chunk that
 * the target has just run. That one waits in its turn. */
spk_status spk_hidden_give_chunk(spk_stream *stream, uint32_t first_row, uint32_t count,
                                 spk_runner *drafter, spk_error *error);
/* Where a stream begins, nothing waits; or with `zeros`, a row of those. */
spk_status spk_hidden_begin(spk_stream *stream, bool zeros, spk_error *error);

#endif
