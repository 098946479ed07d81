/* Holds drafting and batching to plain decoding, bit for bit. */
#include "tools/sparkplug/verify.h"

#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>

typedef struct comparison {
    verification *state;
    spk_engine *engine;
    uint32_t tokens;
    spk_stream *plain;
    int32_t *script; /* the plain reply with some tokens made wrong, so that drafts also fail */
} comparison;

static spk_status open_stream(const comparison *check, uint32_t drafts, bool scripted,
                              spk_stream **stream, spk_error *error) {
    spk_request request = {.size = sizeof request,
                           .flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_NO_CACHE,
                           .prompt = check->state->prompt.ids,
                           .prompt_count = check->state->prompt.count,
                           .max_tokens = check->tokens,
                           .max_draft = drafts};
    SPK_TRY(spk_stream_open(check->engine, &request, stream, error));
    if (scripted) {
        (*stream)->drafting.script = check->script;
        (*stream)->drafting.script_count = check->plain->info.generated;
    }
    return SPK_OK;
}

static spk_status finish(spk_stream *stream, spk_error *error) {
    while (stream->info.state == SPK_STREAM_RUNNING) {
        SPK_TRY(spk_engine_step(stream->engine, error));
    }
    return SPK_OK;
}

/* The first token that differs from the plain reply's, in its id or its log-probability; or -1. */
static int first_difference(const comparison *check, const spk_stream *stream) {
    const spk_stream *plain = check->plain;
    for (uint32_t i = 0; i < plain->info.generated; i++) {
        size_t at = plain->info.prompt_tokens + i;
        if (i == stream->info.generated || stream->tokens.ids[at] != plain->tokens.ids[at] ||
            stream->emitted[i].logprob != plain->emitted[i].logprob) {
            return (int)i;
        }
    }
    return -1;
}

/* Runs these streams to their ends, and closes them. `infos` may be NULL. */
static spk_status compare(const comparison *check, spk_stream **streams, uint32_t count,
                          spk_status status, int *different, spk_stream_info *infos,
                          spk_error *error) {
    for (uint32_t i = 0; i < count && status == SPK_OK; i++) {
        status = finish(streams[i], error);
        *different = *different < 0 ? first_difference(check, streams[i]) : *different;
        if (infos) {
            infos[i] = streams[i]->info;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        spk_stream_close(streams[i]);
    }
    return status;
}

static spk_status check_depth(const comparison *check, uint32_t drafts, spk_error *error) {
    int different = -1;
    spk_stream_info infos[2] = {0};
    for (int scripted = 0; scripted < 2; scripted++) {
        spk_stream *stream = NULL;
        spk_status status = open_stream(check, drafts, scripted, &stream, error);
        SPK_TRY(compare(check, &stream, 1, status, &different, &infos[scripted], error));
    }
    spk_engine_info engine = {.size = sizeof engine};
    spk_engine_describe(check->engine, &engine);
    char name[32];
    char outcome[64];
    snprintf(name, sizeof name, "speculation at K = %u", drafts);
    snprintf(outcome, sizeof outcome,
             different < 0 ? "%d tokens are identical" : "token %d differs",
             different < 0 ? (int)check->plain->info.generated : different);
    verify_record(check->state, name, different < 0,
                  json_pack("{s:i, s:s, s:i, s:i}", "draft", drafts, "source", engine.draft_source,
                            "drafted", infos[0].drafted, "accepted", infos[0].accepted),
                  "%s; accepted %u of %u %s drafts, and %u of %u planted ones", outcome,
                  infos[0].accepted, infos[0].drafted, engine.draft_source, infos[1].accepted,
                  infos[1].drafted);
    return SPK_OK;
}

/* Streams with different drafts move at different paces, so the steps take many shapes. */
static spk_status check_streams(const comparison *check, spk_error *error) {
    uint32_t count = check->engine->parallel;
    spk_stream *streams[SPK_MAX_PARALLEL] = {0};
    spk_status status = SPK_OK;
    for (uint32_t i = 0; i < count && status == SPK_OK; i++) {
        status = open_stream(check, i % (SPK_MAX_DRAFT + 1), i % 2, &streams[i], error);
    }
    int different = -1;
    SPK_TRY(compare(check, streams, count, status, &different, NULL, error));
    verify_record(check->state, "streams side by side", different < 0, NULL,
                  different < 0 ? "all %d give the tokens of one alone" : "token %d differs",
                  different < 0 ? (int)count : different);
    return SPK_OK;
}

static spk_status check_all(comparison *check, spk_error *error) {
    SPK_TRY(open_stream(check, 0, false, &check->plain, error));
    SPK_TRY(finish(check->plain, error));
    const int32_t *reply = check->plain->tokens.ids + check->plain->info.prompt_tokens;
    int32_t vocabulary = (int32_t)check->engine->model->shape.vocabulary;
    for (uint32_t i = 0; i < check->plain->info.generated; i++) {
        check->script[i] = i % 13 == 12 || i % 29 == 3 ? (reply[i] + 1) % vocabulary : reply[i];
    }
    for (uint32_t drafts = 1; drafts <= SPK_MAX_DRAFT; drafts++) {
        SPK_TRY(check_depth(check, drafts, error));
    }
    return check->engine->parallel > 1 ? check_streams(check, error) : SPK_OK;
}

spk_status verify_exactness(verification *state, spk_engine *engine, uint32_t tokens,
                            spk_error *error) {
    const spk_open_device *inexact = spk_fleet_find_inexact(&engine->fleet);
    if (inexact) {
        verify_record(state, "speculation", true, json_pack("{s:b}", "skipped", true),
                      "skipped, as %s does not promise row invariance", inexact->name);
        return SPK_OK;
    }
    comparison check = {state, engine, tokens, NULL, calloc(tokens, sizeof(int32_t))};
    spk_status status = check.script ? check_all(&check, error) : spk_fail_memory(error, "a reply");
    spk_stream_close(check.plain);
    free(check.script);
    return status;
}
