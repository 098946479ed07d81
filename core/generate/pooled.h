/* Embedding and reranking. Each text is a stream that has a prompt and no reply, so texts are
 * scheduled and batched as prompts are. */
#ifndef SPK_CORE_POOLED_H
#define SPK_CORE_POOLED_H

#include "core/generate/engine.h"

/* A model that pools has at least so many slots, so that short texts fill a batch. */
#define SPK_POOLING_SLOTS 32U

/* Such a model's matrices are too small to fill the device, unless a step has very many texts. */
static inline bool spk_is_encoder_on_gpus(const spk_model *model) {
    return model->pooling.is_encoder && model->for_gpus;
}

/* A stream's part. */
typedef struct spk_pooled {
    double *sums;            /* of the rows that it has pooled; NULL if it generates */
    uint32_t second_segment; /* the position from which tokens have the type 1; or 0 */
} spk_pooled;

/* Framing (framing.c). Any thread may call these. */

/* About what a byte of text takes, as spk_run_ranges counts. On a GPU that is most of the work. */
#define SPK_FRAMING_OPERATIONS 300U

typedef struct spk_pooled_input {
    spk_string text;
    spk_string query;        /* for a reranker */
    const char *instruction; /* for one that takes any; NULL is its usual one */
    bool truncates;
} spk_pooled_input;

/* The tokens that the model is given, into an empty list. */
spk_status spk_engine_frame(const spk_engine *engine, const spk_pooled_input *input,
                            spk_token_list *list, spk_error *error);
/* Whether ids of a caller's own begin and end as those would. */
bool spk_engine_is_framed(const spk_engine *engine, const spk_token_list *list);
/* As an engine opens: finds the tokens that its classifier needs. */
spk_status spk_engine_find_answers(spk_engine *engine, spk_error *error);

/* Running (pooled.c). */

uint32_t spk_engine_task(const spk_engine *engine);
/* Fails unless the model is for that task, and says what it is for. */
spk_status spk_engine_check_task(const spk_engine *engine, uint32_t task, spk_error *error);
/* Checks how many numbers a text's result is to have. It replaces 0 by all of them. */
spk_status spk_engine_check_dimensions(const spk_engine *engine, uint32_t *dimensions,
                                       spk_error *error);

spk_status spk_stream_open_pooled(spk_engine *engine, const int32_t *ids, size_t count,
                                  spk_stream **stream, spk_error *error);
/* After a chunk. `before` counts the step's earlier pieces, and their outputs. */
void spk_stream_pool(spk_stream *stream, const spk_run *run, const spk_submit *before);
/* Once it has ended: its vector's first so many numbers, or its one score. */
spk_status spk_stream_pooled_result(const spk_stream *stream, uint32_t dimensions, float *result,
                                    spk_error *error);

/* Fills `order` with the places of the scores, the greatest first. */
void spk_rank_scores(const float *scores, size_t count, size_t *order);

#endif
