/* Whether an engine's experts stay in their file, and what its devices then keep of them. */
#ifndef SPK_CORE_MAPPED_EXPERTS_H
#define SPK_CORE_MAPPED_EXPERTS_H

#include "core/generate/engine.h"

/* Plans a placement, with the experts resident or mapped as `model.mmap_experts` says, and sets the
 * workload to match. */
spk_status spk_plan_experts(spk_engine *engine, const spk_settings *settings,
                            const spk_plan_request *request, spk_workload *workload,
                            spk_error *error);

/* Whether some device's cache of experts wants the memory that the context leaves. */
bool spk_engine_caches_experts(const spk_engine *engine);
/* Once all else has its size, gives the caches theirs, and tells the user. */
spk_status spk_engine_size_expert_caches(spk_engine *engine, const spk_settings *settings,
                                         spk_error *error);
/* Fails if its networks would map experts that cannot be used as they are stored. */
spk_status spk_engine_check_borrowable(const spk_engine *engine, spk_error *error);

#endif
