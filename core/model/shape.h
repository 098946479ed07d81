/* A model's sizes and constants: one description, whichever kind of file it came from. */
#ifndef SPK_CORE_SHAPE_H
#define SPK_CORE_SHAPE_H

#include "core/model/architecture.h"
#include "core/model/metadata.h"

#include <jansson.h>

#define SPK_MAX_LAYERS 512U
#define SPK_MAX_CONTEXT (1U << 24)

typedef enum spk_rope_scaling {
    SPK_ROPE_PLAIN,
    SPK_ROPE_LINEAR,
    SPK_ROPE_LLAMA3,
    SPK_ROPE_YARN,
} spk_rope_scaling;

typedef struct spk_rope {
    spk_rope_scaling scaling;
    uint32_t width; /* the elements of a head that turn */
    uint32_t original_context;
    double base;
    double factor;
    double low_frequency_factor; /* Llama 3 */
    double high_frequency_factor;
    double beta_fast; /* YaRN */
    double beta_slow;
    bool truncate;
    double magnitude; /* multiplies what turns */
} spk_rope;

typedef struct spk_shape {
    const spk_architecture *architecture;
    uint32_t layers;     /* without the MTP block */
    uint32_t mtp_layers; /* as declared; only the first is ever used */
    uint32_t width;
    uint32_t vocabulary; /* rows of the embedding table, set once that is found */
    uint32_t context;    /* as trained */
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_width;
    uint32_t hidden; /* of a dense feed-forward block, or of the shared expert */
    uint32_t experts;
    uint32_t experts_used;
    uint32_t expert_hidden;
    bool normalize_routes;
    bool tied; /* the head is the embedding table, even if the file also holds a copy */
    double epsilon;
    spk_rope rope;
    struct {
        uint32_t key_heads;
        uint32_t key_width;
        uint32_t value_heads;
        uint32_t value_width;
        uint32_t kernel;
        bool tiled; /* value head h takes key head h % key_heads; otherwise they come in runs */
    } delta;
    bool recurrent[SPK_MAX_LAYERS];
} spk_shape;

/* Both fill a zeroed shape. Their messages do not name the file. */
spk_status spk_shape_from_metadata(const spk_metadata *metadata, spk_shape *shape,
                                   spk_error *error);
spk_status spk_shape_from_config(const json_t *root, spk_shape *shape, spk_error *error);

/* For those two. A count out of all range becomes one that spk_shape_check refuses. */
uint32_t spk_shape_count(int64_t value);
/* Marks every layer as recurrent but each `interval`th. */
void spk_shape_interleave(spk_shape *shape, uint32_t interval);
/* Holds the sizes to their limits and to each other, so that no product of them overflows. */
spk_status spk_shape_check(const spk_shape *shape, spk_error *error);

/* Channels of a recurrent layer's convolution: queries, keys, then values. */
uint32_t spk_shape_delta_channels(const spk_shape *shape);

#endif
