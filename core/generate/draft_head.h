/* The drafter's head: which rows it keeps, and which token a row of its results gives. */
#ifndef SPK_CORE_DRAFT_HEAD_H
#define SPK_CORE_DRAFT_HEAD_H

#include "core/generate/stream.h"

/* For an engine whose source is a network. `lowest` is speculation.vocabulary, or -1 if unset. */
spk_status spk_draft_head_choose(spk_engine *engine, int64_t lowest, spk_error *error);
/* Whether these streams' recent tokens lie outside the trimmed head so often that the whole one,
 * which is at hand, would do better. */
bool spk_draft_head_falls_short(const spk_engine *engine, spk_stream *const *streams,
                                uint32_t count);
/* Adds the stream's next draft, from the candidates of an output of a drafter's step, and gives it.
 */
int32_t spk_draft_pick(spk_stream *stream, const spk_runner *drafter, uint32_t output,
                       spk_candidates list);

#endif
