/* The models of a server, as `serve` and `plan` take them from the settings. */
#ifndef SPK_TOOLS_MODELS_H
#define SPK_TOOLS_MODELS_H

#include "tools/sparkplug/model_set.h"

/* Gives each model a server's defaults, and a member in the zeroed set under the name that clients
 * see. Those names are in `arena`. */
spk_status models_gather(const spk_model_list *list, spk_arena *arena, model_set *set,
                         spk_error *error);
/* model_set_plan, without the notices that loading will give. */
spk_status models_plan(model_set *set, const spk_engine_extras *extras, spk_error *error);

#endif
