/* Steps of fitting an engine to its devices. */
#ifndef SPK_CORE_FIT_H
#define SPK_CORE_FIT_H

#include "core/generate/engine.h"

/* Gives a workload room for so many drafts of each stream, with or without the drafter's network.
 */
void spk_engine_plan_drafts(spk_engine *engine, const spk_engine_extras *extras, uint32_t most,
                            bool has_network, spk_workload *workload);
/* Builds and places the networks for a workload, in the way that the planner chose. */
spk_status spk_engine_arrange(spk_engine *engine, const spk_workload *workload, spk_error *error);

/* For drafts that nobody asked for, in an engine that has been arranged without any. It keeps the
 * placement, the context and the snapshots, and settles for the best drafts that fit beside them.
 */
spk_status spk_engine_add_spare_drafts(spk_engine *engine, const spk_engine_extras *extras,
                                       const spk_workload *plain, spk_error *error);

#endif
