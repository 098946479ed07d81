/* Chooses among one device, a layer split and a tensor split: the quickest that fits. */
#ifndef SPK_CORE_PLANNER_H
#define SPK_CORE_PLANNER_H

#include "core/place/cost.h"
#include "core/place/place.h"

#define SPK_MAX_PLAN_OPTIONS (SPK_MAX_DEVICES + 3)

typedef struct spk_plan_option {
    spk_placement placement;
    spk_error refusal; /* with a status other than SPK_OK, the rest is not filled */
    spk_budget budget;
    spk_headroom headroom;
    spk_cost cost;
} spk_plan_option;

typedef struct spk_planning {
    spk_plan_option options[SPK_MAX_PLAN_OPTIONS];
    size_t count;
    size_t chosen; /* if none fits, the one that comes nearest */
    uint32_t pool; /* the tokens that the options leave room for */
} spk_planning;

typedef struct spk_plan_request {
    bool any_split;
    spk_split split;     /* otherwise, the one that several devices must use */
    bool timed;          /* measure the devices even if no choice depends on it */
    uint32_t least_pool; /* to leave room for, if no option does for the workload's pool */
} spk_plan_request;

/* Fails if every option is ruled out. It goes by the rates that the devices has. */
spk_status spk_plan_placement(spk_device_set *devices, const spk_workload *workload,
                              const spk_plan_request *request, spk_planning *planning,
                              spk_error *error);

bool spk_plan_option_fits(const spk_plan_option *option);
/* "none", "layer" or "tensor". */
const char *spk_split_name(spk_split split);

#endif
