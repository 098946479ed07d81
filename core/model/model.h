/* A model, described: its shape and where each weight lies. No weight has been read. */
#ifndef SPK_CORE_MODEL_H
#define SPK_CORE_MODEL_H

#include "core/model/shape.h"
#include "core/model/source.h"
#include "core/model/weight.h"

/* A weight that a model does not have is NULL. */
typedef struct spk_projection {
    const spk_weight *matrix;
    const spk_weight *bias;
    const spk_weight *scale; /* one for each plane */
} spk_projection;

typedef struct spk_feed_forward {
    spk_projection gate;
    spk_projection up;
    spk_projection down;
} spk_feed_forward;

typedef struct spk_attention_weights {
    spk_projection query;
    spk_projection gate;
    spk_projection key;
    spk_projection value;
    spk_projection output;
    const spk_weight *query_norm;
    const spk_weight *key_norm;
} spk_attention_weights;

typedef struct spk_delta_weights {
    spk_projection mixed; /* queries, keys and values */
    spk_projection gate;
    spk_projection alpha;
    spk_projection beta;
    spk_projection output;
    const spk_weight *kernel;
    const spk_weight *decay;
    const spk_weight *alpha_bias;
    const spk_weight *norm;
} spk_delta_weights;

typedef struct spk_layer {
    bool recurrent; /* it has `delta` in place of `attention` */
    const spk_weight *mixer_norm;
    spk_attention_weights attention;
    spk_delta_weights delta;
    const spk_weight *feed_forward_norm;
    spk_feed_forward dense; /* beside experts, the shared one */
    spk_projection dense_gate;
    spk_projection router;
    spk_feed_forward experts;
} spk_layer;

/* Predicts the token after next, from the final hidden state and the next token. */
typedef struct spk_mtp_block {
    const spk_weight *embedding;
    const spk_weight *embedding_norm;
    const spk_weight *hidden_norm;
    spk_projection join;
    spk_layer layer;
    const spk_weight *norm;
    spk_projection head;
} spk_mtp_block;

typedef struct spk_model {
    spk_source source;
    spk_arena arena;
    spk_shape shape;
    const spk_weight *embedding;
    const spk_weight *frequencies;
    spk_layer *layers;
    const spk_weight *norm;
    spk_projection head;
    spk_mtp_block *mtp; /* NULL if the files have none */
    bool is_shard; /* its weights are one rank's slices, and its shape still the whole model's */
} spk_model;

typedef struct spk_model_options {
    bool offline;
    bool quantize; /* float matrices become Q8_0 as they are read */
} spk_model_options;

spk_status spk_model_open(const char *name, const spk_model_options *options,
                          const spk_reporter *reporter, spk_model **model, spk_error *error);
void spk_model_close(spk_model *model);

bool spk_model_is_recurrent(const spk_model *model);
/* The head cut down to the listed rows. The list lasts as long as the result is used. */
spk_status spk_model_trim_head(spk_model *model, const spk_projection *head, const int32_t *rows,
                               uint32_t count, spk_projection *trimmed, spk_error *error);

#endif
