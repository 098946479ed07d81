/* Plans so that the same command gets the same placement, and with it the same reply, however busy
 * the machines are. */
#ifndef SPK_CORE_REPEATABLE_H
#define SPK_CORE_REPEATABLE_H

#include "core/place/planner.h"

/* spk_plan_placement, from the speeds and the free memory that were kept for this setup. Without
 * those it measures the devices, and keeps what it finds. Trouble with their file is a notice. */
spk_status spk_plan_repeatably(spk_device_set *devices, const spk_workload *workload,
                               const spk_plan_request *request, spk_planning *planning,
                               spk_error *error);

#endif
