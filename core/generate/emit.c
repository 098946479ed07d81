/* From a row of the target's results to a stream's next token. */
#include "core/generate/stream.h"

#include "core/generate/repetition.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>

bool spk_stream_bias(const spk_stream *stream, uint32_t output) {
    const spk_biases *biases = &stream->biases;
    int32_t *ids = NULL;
    float *values = NULL;
    if (!spk_runner_biases(&stream->engine->runners[SPK_TARGET], output, (uint32_t)biases->count,
                           &ids, &values)) {
        return false;
    }
    for (size_t i = 0; i < biases->count; i++) {
        ids[i] = biases->entries[i].id;
        values[i] = spk_bias_value(biases, &biases->entries[i]);
    }
    return true;
}

static spk_repetition repetition_of(const spk_stream *stream) {
    size_t count = SPK_MIN(stream->tokens.count, stream->repeat_last_n);
    return (spk_repetition){stream->repetition_penalty,
                            stream->tokens.ids + stream->tokens.count - count, count};
}

/* Gives false if the penalty takes the whole row: where it raises logits, comes before biases, or
 * changes a log-sum that is needed. */
static bool penalize_candidates(const spk_stream *stream, spk_candidates *candidates,
                                spk_candidate_storage *storage) {
    if (stream->repeat_last_n == 0) {
        return true;
    }
    const spk_sampler *sampler = &stream->sampler;
    bool needs_sum = (stream->flags & SPK_REQUEST_LOGPROBS) ||
                     (sampler->temperature > 0 && sampler->top_k == 0 && sampler->top_p < 1);
    if (needs_sum || stream->repetition_penalty < 1 || stream->biases.count > 0) {
        return false;
    }
    spk_repetition repetition = repetition_of(stream);
    *candidates = spk_repetition_rank(&repetition, candidates, storage);
    return candidates->count > 0;
}

/* Only the logits of `ids` are then right. */
static spk_status fetch_row(spk_stream *stream, uint32_t output, spk_range ids, spk_error *error) {
    spk_engine *engine = stream->engine;
    spk_whole_row *row = &engine->row;
    SPK_TRY(spk_whole_row_reserve(row, engine->model->shape.vocabulary, error));
    SPK_TRY(spk_runner_some_logits(&engine->runners[SPK_TARGET], output, ids, row->logits, error));
    if (stream->repeat_last_n > 0) {
        spk_repetition repetition = repetition_of(stream);
        spk_repetition_apply(&repetition, row);
    }
    for (size_t i = 0; i < stream->biases.count; i++) {
        const spk_bias *entry = &stream->biases.entries[i];
        row->logits[entry->id] += spk_bias_value(&stream->biases, entry);
    }
    spk_steering_apply(stream, row->logits, row->count);
    return SPK_OK;
}

spk_status spk_stream_check_candidates(const spk_stream *stream, const spk_candidates *candidates,
                                       spk_error *error) {
    const spk_engine *engine = stream->engine;
    bool sound = isfinite(candidates->log_sum) && isfinite(candidates->logits[0]);
    for (uint32_t i = 0; i < candidates->count; i++) {
        sound = sound && (uint32_t)candidates->ids[i] < engine->model->shape.vocabulary;
    }
    if (!sound) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the model gave logits that are not numbers, for position %zu. Its weights "
                        "may be damaged: download it again, or run `sparkplug verify`.",
                        stream->tokens.count);
    }
    return SPK_OK;
}

static spk_status keep_logprobs(spk_stream *stream, const spk_candidates *candidates,
                                spk_error *error) {
    size_t first = stream->top_ids.count;
    if (!SPK_RESERVE(stream->top_logprobs, stream->top_capacity, first + stream->top_count)) {
        return spk_fail_memory(error, "the log-probabilities");
    }
    for (uint32_t i = 0; i < stream->top_count; i++) {
        stream->top_logprobs[first + i] = candidates->logits[i] - candidates->log_sum;
    }
    return spk_token_list_append(&stream->top_ids, candidates->ids, stream->top_count, error);
}

/* The state that the stream is in after its newest token, unless that completes a stop string. */
static uint32_t state_after(const spk_stream *stream, int32_t id) {
    if (spk_stream_ends_at(stream, id)) {
        return SPK_STREAM_ENDED;
    }
    if (stream->info.generated >= stream->max_tokens) {
        return SPK_STREAM_LENGTH;
    }
    return stream->tokens.count > stream->engine->context ? SPK_STREAM_CONTEXT : SPK_STREAM_RUNNING;
}

/* Gives the reply those before `end`. */
static void speak(spk_stream *stream, uint32_t end) {
    const spk_tokenizer *tokenizer = stream->engine->tokenizer;
    for (; stream->spoken < end; stream->spoken++) {
        int32_t id = stream->tokens.ids[stream->info.prompt_tokens + stream->spoken];
        spk_reply_begin_token(&stream->reply);
        stream->reply.defers_stops = stream->spoken < stream->steering.min_tokens;
        if (tokenizer && !spk_tokenizer_is_end(tokenizer, id)) {
            spk_reply_append(&stream->reply, spk_tokenizer_piece(tokenizer, id),
                             spk_tokenizer_is_control(tokenizer, id));
        }
        stream->emitted[stream->spoken].text_end = stream->reply.released;
    }
}

void spk_stream_speak(spk_stream *stream) {
    speak(stream, stream->info.generated);
}

/* Text can wait unless it may end the reply, or its reasoning. Gives the state after it. A token
 * that is `silent` ends the reply, and has no text. */
static uint32_t add_text(spk_stream *stream, uint32_t state, bool silent) {
    spk_reply *reply = &stream->reply;
    if (stream->is_collected && state == SPK_STREAM_RUNNING && reply->stop_count == 0 &&
        !stream->steering.has_budget) {
        return state;
    }
    speak(stream, stream->info.generated - silent);
    if (silent) {
        spk_reply_begin_token(reply);
        stream->spoken++;
    }
    if (state != SPK_STREAM_RUNNING || reply->stopped) {
        spk_reply_finish(reply, state == SPK_STREAM_ENDED);
        stream->emitted[stream->spoken - 1].text_end = reply->released;
    }
    return reply->stopped ? SPK_STREAM_STOPPED : state;
}

typedef struct choice {
    spk_candidates candidates; /* the likeliest tokens, and the log-sum */
    spk_candidate_storage storage;
    bool has_row; /* the engine's whole row is this one */
    bool stuck;   /* the constraint allows no token */
    int32_t id;
    float logit;
} choice;

static spk_status choose(spk_stream *stream, uint32_t output, bool biased, choice *made,
                         spk_error *error) {
    const spk_sampler *sampler = &stream->sampler;
    spk_candidates *candidates = &made->candidates;
    *candidates = spk_runner_candidates(&stream->engine->runners[SPK_TARGET], output);
    SPK_TRY(spk_stream_check_candidates(stream, candidates, error));
    uint32_t position = (uint32_t)stream->tokens.count;
    SPK_TRY(spk_steering_advance(stream, error));
    bool ready = biased && !spk_steering_changes(stream, candidates) &&
                 penalize_candidates(stream, candidates, &made->storage);
    int32_t place = ready ? spk_sample(sampler, position, candidates) : SPK_NEEDS_WHOLE_ROW;
    made->has_row = place == SPK_NEEDS_WHOLE_ROW;
    if (made->has_row) {
        spk_whole_row *row = &stream->engine->row;
        SPK_TRY(fetch_row(stream, output, (spk_range){0, stream->engine->model->shape.vocabulary},
                          error));
        if (ready && spk_sampler_keeps_all(sampler)) {
            made->id =
                spk_sample_row(sampler, position, row->logits, row->count, candidates->logits[0]);
            made->logit = row->logits[made->id];
            return SPK_OK;
        }
        *candidates = spk_whole_row_sort(row);
        place = spk_sample(sampler, position, candidates);
    }
    made->id = candidates->ids[place];
    made->logit = candidates->logits[place];
    return SPK_OK;
}

static bool take_place(choice *made, const spk_candidates *candidates, int32_t place) {
    if (place != SPK_NEEDS_WHOLE_ROW) {
        made->id = candidates->ids[place];
        made->logit = candidates->logits[place];
    }
    return place != SPK_NEEDS_WHOLE_ROW;
}

/* False if the row's candidates leave the choice open. */
static bool redraw_from_candidates(spk_stream *stream, choice *made) {
    const spk_sampler *sampler = &stream->sampler;
    spk_candidates likeliest = made->candidates;
    likeliest.count = SPK_MIN(likeliest.count, SPK_MAX_CANDIDATES);
    uint32_t enough = sampler->temperature <= 0 ? 1 : sampler->top_k ? sampler->top_k : UINT32_MAX;
    spk_candidate_storage storage;
    spk_candidates known = {storage.ids, storage.logits, 0, 0, false};
    for (uint32_t i = 0; i < likeliest.count && known.count < enough; i++) {
        if (spk_guide_allows(&stream->guide, likeliest.ids[i])) {
            storage.ids[known.count] = likeliest.ids[i];
            storage.logits[known.count++] = likeliest.logits[i];
        }
    }
    uint32_t position = (uint32_t)stream->tokens.count;
    int32_t place =
        known.count ? spk_sample_known(sampler, position, &known, &likeliest) : SPK_NEEDS_WHOLE_ROW;
    return take_place(made, &known, place);
}

/* Likewise for the candidates that the device has ranked under the mask. */
static bool redraw_from_masked(spk_stream *stream, choice *made) {
    const spk_sampler *sampler = &stream->sampler;
    spk_candidates allowed = spk_stream_masked_candidates(stream);
    if (allowed.count == 0 || made->has_row || stream->repeat_last_n > 0 ||
        spk_steering_changes(stream, &allowed)) {
        return false;
    }
    uint32_t position = (uint32_t)stream->tokens.count;
    if (allowed.whole) {
        allowed.log_sum = (float)spk_log_sum_exp(allowed.logits, allowed.count);
    }
    int32_t place = allowed.whole ? spk_sample(sampler, position, &allowed)
                                  : spk_sample_known(sampler, position, &allowed, &allowed);
    return take_place(made, &allowed, place);
}

/* The token that was drawn stands if the constraint allows it. Otherwise it is drawn again, with
 * the same noise, from those that are allowed. Most steps need no mask and no more logits. */
static spk_status constrain(spk_stream *stream, uint32_t output, choice *made, spk_error *error) {
    spk_guide *guide = &stream->guide;
    made->stuck = false;
    if (spk_guide_allows(guide, made->id)) {
        return SPK_OK;
    }
    guide->redrawn++;
    if (redraw_from_candidates(stream, made)) {
        return SPK_OK;
    }
    guide->masked++;
    spk_range ids = spk_guide_mask(guide, stream->engine->model->shape.vocabulary);
    made->stuck = ids.count == 0;
    if (made->stuck || redraw_from_masked(stream, made)) {
        return SPK_OK;
    }
    SPK_TRY(made->has_row ? SPK_OK : fetch_row(stream, output, ids, error));
    spk_candidates allowed =
        spk_whole_row_sort_masked(&stream->engine->row, &stream->sampler, guide->mask, ids);
    take_place(made, &allowed,
               spk_sample(&stream->sampler, (uint32_t)stream->tokens.count, &allowed));
    return SPK_OK;
}

spk_status spk_stream_emit(spk_stream *stream, uint32_t output, bool biased, spk_error *error) {
    choice made;
    SPK_TRY(choose(stream, output, biased, &made, error));
    if (!SPK_RESERVE(stream->emitted, stream->emitted_capacity, stream->info.generated + 1)) {
        return spk_fail_memory(error, "the reply");
    }
    if (stream->top_count > 0) {
        SPK_TRY(keep_logprobs(stream, &made.candidates, error));
    }
    SPK_TRY(constrain(stream, output, &made, error));
    int32_t id = made.id;
    SPK_TRY(spk_token_list_append(&stream->tokens, &id, 1, error));
    SPK_TRY(spk_biases_count(&stream->biases, id, 1, error));
    stream->emitted[stream->info.generated++].logprob = made.logit - made.candidates.log_sum;
    stream->engine->collector.has_news = true;
    uint32_t state = made.stuck ? spk_guide_give_up(&stream->guide) : state_after(stream, id);
    state = add_text(stream, state, made.stuck || state == SPK_STREAM_ENDED);
    if (!made.stuck) {
        state = spk_guide_follow(&stream->guide, id, state, &stream->reply.text);
    }
    SPK_TRY(spk_reply_check(&stream->reply, error));
    stream->info.state = state;
    return SPK_OK;
}
