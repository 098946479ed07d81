/* Reads a prompt's log-probabilities from the rows of its pieces. They are the model's own, before
 * any bias or penalty. */
#include "core/generate/stream.h"

#include "support/fail.h"
#include "support/sized.h"

#include <stdlib.h>

static spk_status find_logit(spk_engine *engine, uint32_t output, const spk_candidates *candidates,
                             int32_t id, float *logit, spk_error *error) {
    for (uint32_t i = 0; i < candidates->count; i++) {
        if (candidates->ids[i] == id) {
            *logit = candidates->logits[i];
            return SPK_OK;
        }
    }
    SPK_TRY(spk_whole_row_reserve(&engine->row, engine->model->shape.vocabulary, error));
    SPK_TRY(spk_runner_logits(&engine->runners[SPK_TARGET], output, engine->row.logits, error));
    *logit = engine->row.logits[id];
    return SPK_OK;
}

static spk_status keep_row(spk_stream *stream, uint32_t output, spk_error *error) {
    spk_prompt_scores *scores = &stream->prompt_scores;
    spk_candidates best = spk_runner_candidates(&stream->engine->runners[SPK_TARGET], output);
    SPK_TRY(spk_stream_check_candidates(stream, &best, error));
    size_t index = scores->count;
    float *logprobs = scores->logprobs + index * (1 + stream->top_count);
    SPK_TRY(
        find_logit(stream->engine, output, &best, stream->tokens.ids[index + 1], logprobs, error));
    logprobs[0] -= best.log_sum;
    for (uint32_t i = 0; i < stream->top_count; i++) {
        logprobs[1 + i] = best.logits[i] - best.log_sum;
        scores->top_ids[index * stream->top_count + i] = best.ids[i];
    }
    scores->count++;
    return SPK_OK;
}

spk_status spk_prompt_scores_keep(spk_stream *stream, const spk_run *run, spk_error *error) {
    spk_prompt_scores *scores = &stream->prompt_scores;
    size_t tokens = stream->info.prompt_tokens;
    if (!scores->logprobs) {
        scores->logprobs = calloc(tokens * (1 + stream->top_count), sizeof *scores->logprobs);
        scores->top_ids = calloc(tokens * stream->top_count + 1, sizeof *scores->top_ids);
    }
    if (!scores->logprobs || !scores->top_ids) {
        return spk_fail_memory(error, "the prompt's log-probabilities");
    }
    /* A stream that was preempted reads its prompt again, and has some of them already. */
    while (scores->count < run->position + run->count && scores->count + 1 < tokens) {
        SPK_TRY(keep_row(stream, scores->count - run->position, error));
    }
    return SPK_OK;
}

int spk_stream_take_prompt(spk_stream *stream, spk_token *token) {
    spk_prompt_scores *scores = &stream->prompt_scores;
    if (scores->taken == scores->count) {
        return 0;
    }
    size_t index = scores->taken++;
    const float *logprobs = scores->logprobs + index * (1 + stream->top_count);
    spk_token known = {.size = sizeof known,
                       .id = stream->tokens.ids[index + 1],
                       .text = "",
                       .logprob = logprobs[0],
                       .top_count = stream->top_count,
                       .top_ids = scores->top_ids + index * stream->top_count,
                       .top_logprobs = logprobs + 1};
    spk_sized_copy(token, &known);
    return 1;
}

void spk_prompt_scores_free(spk_prompt_scores *scores) {
    free(scores->logprobs);
    free(scores->top_ids);
}
