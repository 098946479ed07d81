/* A model's weights, each once. Every network that is built from the model finds the same ones, so
 * a weight's address tells whether a device already holds it. A zeroed struct is empty. */
#ifndef SPK_CORE_WEIGHT_SET_H
#define SPK_CORE_WEIGHT_SET_H

#include "core/model/weight.h"

#define SPK_WEIGHT_SET_BUCKETS 4096U

typedef struct spk_weight_set {
    spk_arena arena;
    struct spk_weight_entry *buckets[SPK_WEIGHT_SET_BUCKETS];
} spk_weight_set;

/* The member that equals `weight`, or NULL. Of its parts, only the first is compared. */
const spk_weight *spk_weight_set_find(const spk_weight_set *set, const spk_weight *weight);
/* The same, but one that is new is copied in, with its parts, values and ranges; NULL if memory
 * runs out. Its name and its list of rows outlive the set's use. */
const spk_weight *spk_weight_set_add(spk_weight_set *set, const spk_weight *weight);

#endif
