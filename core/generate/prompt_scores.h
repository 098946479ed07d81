/* SPK_REQUEST_PROMPT_LOGPROBS: the log-probability of each of a prompt's tokens after the first. */
#ifndef SPK_CORE_PROMPT_SCORES_H
#define SPK_CORE_PROMPT_SCORES_H

#include "core/generate/engine.h"

/* Such a prompt is read in pieces of so many tokens, if the engine has as many rows of logits. */
#define SPK_SCORED_ROWS 32U

/* A zeroed struct is empty. */
typedef struct spk_prompt_scores {
    uint32_t count; /* of tokens, from the second on */
    uint32_t taken;
    float *logprobs;  /* for each: its own, and then the stream's top_count likeliest */
    int32_t *top_ids; /* top_count for each */
} spk_prompt_scores;

/* After a piece of the prompt that had an output row for each token. */
spk_status spk_prompt_scores_keep(spk_stream *stream, const spk_run *run, spk_error *error);
void spk_prompt_scores_free(spk_prompt_scores *scores);

#endif
