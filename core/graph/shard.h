/* A model divided among the ranks of a tensor split: heads, feed-forward columns, each expert's
 * columns, and the vocabulary. Each shard is itself a model, whose weights are slices. */
#ifndef SPK_CORE_SHARD_H
#define SPK_CORE_SHARD_H

#include "core/model/model.h"

#include <sparkplug/ext/collective.h>

typedef struct spk_shard {
    spk_model model;           /* it owns nothing, and is never closed */
    spk_projection draft_head; /* the MTP block's, which may have been trimmed */
} spk_shard;

/* A zeroed struct is empty; free its arena. */
typedef struct spk_sharding {
    spk_arena arena;
    spk_shard *shards;
    uint32_t count;
} spk_sharding;

/* Divides in proportion to `shares`, in whole KV groups and quantization blocks. What does not
 * divide evenly goes to each rank in turn, layer by layer. More ranks than some part has units is
 * SPK_ERROR_UNSUPPORTED. `draft_head` is NULL unless the MTP block is used. */
spk_status spk_shard_model(const spk_model *model, const spk_projection *draft_head,
                           const double *shares, uint32_t count, spk_sharding *sharding,
                           spk_error *error);

#endif
