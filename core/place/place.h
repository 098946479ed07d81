/* Builds an engine's networks for one way of dividing the model, and gives each node a device. */
#ifndef SPK_CORE_PLACE_H
#define SPK_CORE_PLACE_H

#include "core/place/budget.h"

typedef enum spk_split {
    SPK_SPLIT_NONE,
    SPK_SPLIT_LAYER,
    SPK_SPLIT_TENSOR,
} spk_split;

/* Indexed as the configured devices are. */
typedef struct spk_placement {
    spk_split split;
    uint32_t layers[SPK_MAX_DEVICES]; /* consecutive ones on each; without a split, all on one */
    double shares[SPK_MAX_DEVICES];   /* of a tensor split */
} spk_placement;

/* What is to be placed. */
typedef struct spk_workload {
    spk_model *model;
    spk_model *draft_model;   /* or NULL; it runs whole on one device */
    spk_head_rows draft_head; /* of that model, or else of the MTP block; or no rows */
    bool whole_head_too;      /* a second network is the same, but has the whole head */
    uint32_t resting_windows; /* that the prefix cache keeps, beside the running sequences' */
    spk_capacity capacity;    /* but for the tokens and the pages, which follow from: */
    uint32_t pool;            /* tokens that all sequences share */
    uint32_t longest;         /* of which one may take so many */
    uint32_t chunk;           /* 0 for what suits the devices */
} spk_workload;

size_t spk_workload_networks(const spk_workload *workload);
/* The widest of the sliding layers of the model and its drafter; 0 if they have none. */
uint32_t spk_workload_window(const spk_workload *workload);

bool spk_placement_uses(const spk_placement *placement, size_t device);
/* The multiple of SPK_PAGE_TOKENS at which prompts are cut. */
uint32_t spk_placement_chunk(const spk_device_set *devices, const spk_workload *workload,
                             const spk_placement *placement);
/* A prompt chunk of up to so many tokens is not interrupted. Below a page it is not even
 * sliced: plugins then use the kernels of generation, which are fastest fused across layers. */
static inline uint32_t spk_unsliced_tokens(uint32_t chunk) {
    return chunk / 8 < SPK_PAGE_TOKENS ? SPK_PAGE_TOKENS - 1 : chunk / 8;
}

/* Replaces the networks, and fills the budget. Outside a tensor split, a node that its layer's
 * device declines goes to the first other one that takes it, with all that share its cache. A
 * placement that the model or the devices rule out is SPK_ERROR_UNSUPPORTED. */
spk_status spk_place(spk_device_set *devices, const spk_workload *workload,
                     const spk_placement *placement, spk_network networks[SPK_NETWORKS],
                     spk_budget *budget, spk_error *error);
/* Tells of each op that runs away from its layer's device, and why. */
void spk_place_announce(const spk_device_set *devices, const spk_network networks[SPK_NETWORKS]);

#endif
