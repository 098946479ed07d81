/* The public life of a stream: opening, taking tokens, closing. */
#include "core/generate/drafter.h"

#include "core/generate/pictures.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/sized.h"

#include <math.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <sys/random.h>

#define GREATEST_BIAS 1e9F
#define MAX_STOP_BYTES 1024

static spk_status check_ids(const spk_engine *engine, const int32_t *ids, size_t count,
                            const char *what, spk_error *error) {
    uint32_t vocabulary = engine->model->shape.vocabulary;
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0 || (uint32_t)ids[i] >= vocabulary) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "the %s has the token %d, which the model lacks. Use ids from 0 to %u.",
                            what, ids[i], vocabulary - 1);
        }
    }
    return SPK_OK;
}

static bool is_within(float value, float least, float most) {
    return value >= least && value <= most;
}

static const char *wrong_parameter(const spk_request *request) {
    if (!is_within(request->temperature, 0, 1000)) {
        return "temperature must be from 0 to 1000";
    }
    if (!is_within(request->top_p, 0, 1) || !is_within(request->min_p, 0, 1)) {
        return "top_p and min_p must be from 0 to 1";
    }
    if (!is_within(request->presence_penalty, -100, 100) ||
        !is_within(request->frequency_penalty, -100, 100)) {
        return "penalties must be from -100 to 100";
    }
    if (request->repeat_last_n != 0 && !is_within(request->repetition_penalty, 0.01F, 100)) {
        return "repetition_penalty must be from 0.01 to 100";
    }
    if (request->top_logprobs > SPK_MAX_TOP_LOGPROBS) {
        return "at most 64 top log-probabilities can be given";
    }
    if (request->stop_id_count > SPK_MAX_STOPS) {
        return "there may be 64 stop tokens";
    }
    for (size_t i = 0; i < request->bias_count; i++) {
        if (!is_within(request->bias_values[i], -GREATEST_BIAS, GREATEST_BIAS)) {
            return "a logit bias must be from -1e9 to 1e9";
        }
    }
    for (size_t i = 0; i < request->stop_count; i++) {
        if (i == SPK_MAX_STOPS || strlen(request->stops[i]) > MAX_STOP_BYTES) {
            return "there may be 64 stop strings, of 1024 bytes each";
        }
    }
    return NULL;
}

spk_status spk_prompt_check(const spk_engine *engine, const int32_t *ids, size_t count,
                            spk_error *error) {
    if (count == 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "the prompt is empty. Give at least one token.");
    }
    if (count > engine->context) {
        return spk_fail(error, SPK_ERROR_CONTEXT,
                        "the prompt of %zu tokens exceeds the available context size of %u. "
                        "Shorten it, or raise the context with -c.",
                        count, engine->context);
    }
    return check_ids(engine, ids, count, "prompt", error);
}

spk_status spk_request_check(const spk_engine *engine, const spk_request *request,
                             spk_error *error) {
    SPK_TRY(spk_engine_check_task(engine, SPK_TASK_GENERATE, error));
    SPK_TRY(spk_prompt_check(engine, request->prompt, request->prompt_count, error));
    SPK_TRY(spk_pictures_check(request->pictures, engine, request->prompt, request->prompt_count,
                               error));
    if (request->pictures && engine->model->tower.both_ways &&
        (request->flags & SPK_REQUEST_PROMPT_LOGPROBS)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "this model cannot give the log-probabilities of a prompt that has "
                        "pictures. Ask only for the reply's.");
    }
    SPK_TRY(check_ids(engine, request->bias_ids, request->bias_count, "logit bias", error));
    SPK_TRY(check_ids(engine, request->stop_ids, request->stop_id_count, "list of stops", error));
    if (request->constraint && request->constraint->engine != engine) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the constraint was made for another engine. Make one for this.");
    }
    const char *wrong = wrong_parameter(request);
    return wrong ? spk_fail(error, SPK_ERROR_ARGUMENT, "%s.", wrong) : SPK_OK;
}

static int64_t random_seed(void) {
    uint32_t seed = 0;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed) {
        seed = (uint32_t)spk_clock();
    }
    return seed;
}

static spk_status fill(spk_stream *stream, const spk_request *request, spk_error *error) {
    const spk_engine *engine = stream->engine;
    bool scores_prompt = request->flags & SPK_REQUEST_PROMPT_LOGPROBS;
    stream->info =
        (spk_stream_info){.size = sizeof stream->info,
                          .state = request->max_tokens == 0 && !scores_prompt ? SPK_STREAM_LENGTH
                                                                              : SPK_STREAM_RUNNING,
                          .prompt_tokens = (uint32_t)request->prompt_count,
                          .seed = request->seed < 0 ? random_seed() : request->seed};
    stream->flags =
        request->flags | (scores_prompt ? SPK_REQUEST_NO_CACHE | SPK_REQUEST_LOGPROBS : 0);
    spk_guide_create(&stream->guide, request->constraint);
    stream->max_tokens = request->max_tokens < 0 ? INT64_MAX : request->max_tokens;
    stream->sampler = (spk_sampler){(uint64_t)stream->info.seed, request->temperature,
                                    request->top_p, request->min_p, request->top_k};
    stream->biases.presence_penalty = request->presence_penalty;
    stream->biases.frequency_penalty = request->frequency_penalty;
    stream->repetition_penalty = request->repetition_penalty;
    stream->repeat_last_n = request->repetition_penalty == 1 ? 0 : (uint32_t)request->repeat_last_n;
    stream->drafting.most = SPK_MIN(request->max_draft, engine->speculation.most);
    if (stream->flags & SPK_REQUEST_LOGPROBS) {
        stream->top_count = SPK_MIN(request->top_logprobs, engine->model->shape.vocabulary);
    }
    uint32_t pages = engine->networks[SPK_TARGET].capacity.sequence_pages;
    bool uses_disk = engine->tier.disk && spk_stream_uses_cache(stream);
    stream->pages = calloc(pages, sizeof(int32_t));
    stream->disk.keys = uses_disk ? calloc(pages, sizeof(spk_disk_key)) : NULL;
    if (!stream->pages || (uses_disk && !stream->disk.keys)) {
        return spk_fail_memory(error, "a stream");
    }
    for (size_t i = 0; i < engine->suppressed.count; i++) {
        int32_t id = engine->suppressed.ids[i];
        if ((uint32_t)id < engine->model->shape.vocabulary) {
            SPK_TRY(spk_biases_give(&stream->biases, id, -GREATEST_BIAS, error));
        }
    }
    for (size_t i = 0; i < request->bias_count; i++) {
        SPK_TRY(
            spk_biases_give(&stream->biases, request->bias_ids[i], request->bias_values[i], error));
    }
    const char *salt = request->cache_salt ? request->cache_salt : "";
    if (*salt && !SHA256((const unsigned char *)salt, strlen(salt), stream->salt.bytes)) {
        return spk_fail_memory(error, "a stream");
    }
    SPK_TRY(spk_stream_add_pictures(stream, request->pictures, error));
    stream->steering.min_tokens = request->min_tokens;
    SPK_TRY(spk_token_list_append(&stream->steering.stop_ids, request->stop_ids,
                                  request->stop_id_count, error));
    SPK_TRY(spk_reply_set_stops(&stream->reply, request->stops, request->stop_count, error));
    return spk_token_list_append(&stream->tokens, request->prompt, request->prompt_count, error);
}

spk_status spk_stream_open(spk_engine *engine, const spk_request *request, spk_stream **stream,
                           spk_error *error) {
    spk_request known = engine->defaults;
    spk_sized_copy(&known, request);
    uint32_t flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_NO_CACHE | SPK_REQUEST_LOGPROBS |
                     SPK_REQUEST_PROMPT_LOGPROBS;
    if (spk_sets_unknown_field(request, sizeof known) || (known.flags & ~flags) || known.reserved) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the request sets a field or a flag that libsparkplug %s lacks. Upgrade "
                        "the library.",
                        spk_version());
    }
    SPK_TRY(spk_request_check(engine, &known, error));
    return spk_stream_create(engine, &known, stream, error);
}

spk_status spk_stream_create(spk_engine *engine, const spk_request *request, spk_stream **stream,
                             spk_error *error) {
    spk_stream *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "a stream");
    }
    opened->engine = engine;
    opened->slot = SPK_NO_SLOT;
    spk_stream **link = &engine->streams;
    while (*link) {
        link = &(*link)->next;
    }
    *link = opened;
    spk_status status = fill(opened, request, error);
    if (status != SPK_OK) {
        spk_stream_close(opened);
        return status;
    }
    *stream = opened;
    return SPK_OK;
}

void spk_stream_close(spk_stream *stream) {
    if (!stream) {
        return;
    }
    spk_drafter_remember(stream);
    spk_stream **link = &stream->engine->streams;
    while (*link != stream) {
        link = &(*link)->next;
    }
    *link = stream->next;
    /* These may refer to the caller's memory. */
    spk_steering_free(&stream->steering);
    spk_guide_free(&stream->guide);
    spk_reply_free(&stream->reply);
    stream->is_closed = spk_stream_shares_track(stream);
    if (!stream->is_closed) {
        spk_stream_destroy(stream);
    }
}

void spk_stream_destroy(spk_stream *stream) {
    spk_stream_leave_slot(stream);
    for (size_t i = 0; i < SPK_COUNT(stream->drafting.indexes); i++) {
        spk_ngram_free(&stream->drafting.indexes[i]);
    }
    spk_prompt_scores_free(&stream->prompt_scores);
    spk_stream_free_pictures(stream);
    free(stream->drafting.hidden.held);
    free(stream->pooled.sums);
    free(stream->biases.entries);
    free(stream->tokens.ids);
    free(stream->pages);
    free(stream->disk.keys);
    free(stream->emitted);
    free(stream->top_ids.ids);
    free(stream->top_logprobs);
    free(stream);
}

int spk_stream_take(spk_stream *stream, spk_token *token) {
    if (stream->taken == stream->info.generated) {
        return 0;
    }
    size_t index = stream->taken++;
    size_t start = index > 0 ? stream->emitted[index - 1].text_end : 0;
    spk_token known = {.size = sizeof known,
                       .id = stream->tokens.ids[stream->info.prompt_tokens + index],
                       .text = spk_bytes_text(&stream->reply.text) + start,
                       .text_length = stream->emitted[index].text_end - start,
                       .logprob = stream->emitted[index].logprob,
                       .top_count = stream->top_count};
    if (stream->top_count > 0) {
        known.top_ids = stream->top_ids.ids + index * stream->top_count;
        known.top_logprobs = stream->top_logprobs + index * stream->top_count;
    }
    spk_sized_copy(token, &known);
    return 1;
}

void spk_stream_describe(const spk_stream *stream, spk_stream_info *info) {
    spk_sized_copy(info, &stream->info);
}
