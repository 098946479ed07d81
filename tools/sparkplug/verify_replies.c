/* Replies as the scheduler really makes them: after whole chunks, from the prefix cache, and side
 * by side. Each is held to a plain scoring of the same tokens, on the same devices. */
#include "tools/sparkplug/verify.h"

#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define REPLY_TOKENS 32U
/* A prompt's recurrent state is kept at the last page's end that lies this far before its own. */
#define SNAPSHOT_MARGIN 16U

/* It samples, as a greedy reply soon repeats itself and then shows little. */
static spk_status open_stream(spk_engine *engine, const spk_token_list *prompt, uint32_t flags,
                              uint32_t tokens, spk_stream **stream, spk_error *error) {
    spk_request request = {.size = sizeof request,
                           .flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_LOGPROBS | flags,
                           .prompt = prompt->ids,
                           .prompt_count = prompt->count,
                           .max_tokens = tokens,
                           .temperature = 1,
                           .top_p = 1,
                           .top_k = SCORED_IDS,
                           .top_logprobs = SCORED_IDS};
    return spk_stream_open(engine, &request, stream, error);
}

/* The stream has ended, like all others. Keeps the distance if it is the greatest so far. */
static spk_status rescore(const spk_stream *stream, comparison *check, spk_error *error) {
    score_row rows[REPLY_TOKENS] = {0};
    score_table reported = {rows, stream->info.prompt_tokens - 1, stream->info.generated,
                            stream->top_count};
    for (size_t i = 0; i < reported.count; i++) {
        size_t at = i * reported.width;
        memcpy(rows[i].ids, stream->top_ids.ids + at, reported.width * sizeof(int32_t));
        memcpy(rows[i].values, stream->top_logprobs + at, reported.width * sizeof(float));
    }
    uint32_t count = reported.first + reported.count;
    score_request request = {
        .tokens = stream->tokens.ids, .count = count, .first_decoded = count, .like = &reported};
    score_table plain = {0};
    spk_status status = verify_score(stream->engine, &request, &plain, error);
    if (status == SPK_OK) {
        distance own = verify_distance(stream->engine, &reported, &plain);
        distance worst = own.divergence >= check->apart.divergence ? own : check->apart;
        worst.median = SPK_MAX(own.median, check->apart.median);
        worst.greatest = SPK_MAX(own.greatest, check->apart.greatest);
        check->apart = worst;
        check->made = true;
    }
    free(plain.rows);
    return status;
}

/* Without a check, it only reads the prompt. */
static spk_status reply_to(spk_engine *engine, const spk_token_list *prompt, uint32_t flags,
                           comparison *check, uint32_t *cached, spk_error *error) {
    spk_stream *stream = NULL;
    SPK_TRY(open_stream(engine, prompt, flags, check ? REPLY_TOKENS : 1, &stream, error));
    spk_status status = verify_finish(stream, error);
    *cached = stream->info.prompt_cached;
    status = status == SPK_OK && check ? rescore(stream, check, error) : status;
    spk_stream_close(stream);
    return status;
}

static uint32_t prompt_room(const spk_engine *engine) {
    return engine->context - SPK_MIN(REPLY_TOKENS, engine->context);
}

/* The last chunk is short, so that the reply still feels what was carried over into it. */
static spk_status compare_chunks(comparison *check, spk_engine *engine, spk_token_list *prompt,
                                 spk_error *error) {
    const uint32_t tail = 3;
    uint32_t whole = prompt_room(engine) < tail ? 0 : (prompt_room(engine) - tail) / engine->chunk;
    whole = SPK_MIN(whole, 2);
    if (whole == 0) {
        snprintf(check->note, sizeof check->note,
                 "a context of %u has no room for two chunks of %u", engine->context,
                 engine->chunk);
        return SPK_OK;
    }
    snprintf(check->note, sizeof check->note, "a reply to %u tokens in chunks of %u",
             whole * engine->chunk + tail, engine->chunk);
    SPK_TRY(verify_fill_text(engine, 1, whole * engine->chunk + tail, prompt, error));
    return reply_to(engine, prompt, SPK_REQUEST_NO_CACHE, check, &(uint32_t){0}, error);
}

uint32_t verify_cached_tokens(const verification *state, const spk_engine *engine) {
    uint32_t most = SPK_MIN((uint32_t)state->text.count, prompt_room(engine));
    uint32_t shared = (most - SPK_MIN(most, SNAPSHOT_MARGIN)) / SPK_PAGE_TOKENS * SPK_PAGE_TOKENS;
    return engine->prefix_cache ? shared : 0;
}

/* One prompt fills the cache, another overwrites what its stream left behind, and a third parts
 * from the first just after the last page that can be cached. */
static spk_status compare_cached(const verification *state, comparison *check, spk_engine *engine,
                                 spk_token_list *prompt, spk_error *error) {
    uint32_t shared = verify_cached_tokens(state, engine);
    if (shared == 0) {
        snprintf(check->note, sizeof check->note, "%s",
                 engine->prefix_cache ? "the prompts are too short to fill a page"
                                      : "model.prefix_cache is off");
        return SPK_OK;
    }
    uint32_t cached = 0;
    SPK_TRY(verify_fill_text(engine, 2, shared + SNAPSHOT_MARGIN, prompt, error));
    SPK_TRY(reply_to(engine, prompt, 0, NULL, &cached, error));
    spk_token_list other = {.ids = state->text.ids, .count = SPK_PAGE_TOKENS};
    SPK_TRY(reply_to(engine, &other, SPK_REQUEST_NO_CACHE, NULL, &cached, error));
    prompt->count = shared + 1;
    SPK_TRY(verify_fill_text(engine, 3, shared + 3, prompt, error));
    SPK_TRY(reply_to(engine, prompt, 0, check, &cached, error));
    check->made = cached > 0;
    snprintf(check->note, sizeof check->note, "%u of a prompt's %zu tokens came from the cache",
             cached, prompt->count);
    return SPK_OK;
}

static spk_status compare_streams(comparison *check, spk_engine *engine, spk_token_list *prompt,
                                  spk_error *error) {
    spk_stream *streams[SPK_MAX_PARALLEL] = {0};
    spk_status status = SPK_OK;
    for (uint32_t i = 0; i < engine->parallel && status == SPK_OK; i++) {
        prompt->count = 0;
        status = verify_stream_prompt(engine, i, REPLY_TOKENS, prompt, error);
        if (status == SPK_OK) {
            status =
                open_stream(engine, prompt, SPK_REQUEST_NO_CACHE, REPLY_TOKENS, &streams[i], error);
        }
    }
    status = status == SPK_OK ? verify_read_prompts(streams, engine->parallel, error) : status;
    for (uint32_t i = 0; i < engine->parallel && status == SPK_OK; i++) {
        status = verify_finish(streams[i], error);
    }
    for (uint32_t i = 0; i < engine->parallel; i++) {
        status = status == SPK_OK ? rescore(streams[i], check, error) : status;
        spk_stream_close(streams[i]);
    }
    snprintf(check->note, sizeof check->note, "the worst of %u with different prompts",
             engine->parallel);
    return status;
}

spk_status verify_replies(verification *state, spk_engine *engine, spk_error *error) {
    comparison *checks = state->comparisons;
    spk_token_list prompt = {0};
    spk_status status = compare_chunks(&checks[CHUNKED_PREFILL], engine, &prompt, error);
    prompt.count = 0;
    if (status == SPK_OK) {
        status = compare_cached(state, &checks[PREFIX_CACHE], engine, &prompt, error);
    }
    if (status == SPK_OK && engine->parallel > 1 && spk_device_set_find_inexact(&engine->devices)) {
        status = compare_streams(&checks[INEXACT_STREAMS], engine, &prompt, error);
    }
    free(prompt.ids);
    return status;
}
