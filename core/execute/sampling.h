/* Has a device go on from a step's results by itself, through ext/sampling.h. */
#ifndef SPK_CORE_EXECUTE_SAMPLING_H
#define SPK_CORE_EXECUTE_SAMPLING_H

#include "core/execute/runner.h"

#include <sparkplug/ext/sampling.h>

/* Whether the runner overlaps, on a device that has the extension. */
bool spk_runner_can_sample(const spk_runner *runner);

/* Queues a masked TOP_K behind the step that the runner has started, and fills in its buffers. The
 * results come with the step's. */
spk_status spk_runner_queue_masked(spk_runner *runner, spk_masked_top_k top_k, spk_error *error);

/* Whether a step of `to` can take its tokens from one of `from`, which may be the same, without the
 * host. */
bool spk_runner_can_feed(const spk_runner *from, const spk_runner *to);
/* Once, before that. Its draws then give 0 for a token that is not below `vocabulary`. */
spk_status spk_runner_prepare_draws(spk_runner *from, uint32_t vocabulary, spk_error *error);
/* Starts the step that has been gathered in `to`, with a token for each of `rows`. They are drawn
 * from the step that `from` has started. This waits for that step and for `drawn`, and candidates
 * that were asked of `from` before stay valid until the next such call. */
spk_status spk_runner_start_drawn(spk_runner *from, spk_runner *to, const spk_draw_row *rows,
                                  int32_t *drawn, spk_error *error);

#endif
