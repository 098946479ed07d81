/* Holds drafting, the prefix cache and batching to plain decoding, bit for bit. */
#include "tools/sparkplug/verify.h"

#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>

#define EXACT_CACHE_CHECK "prefix cache, bit for bit"

/* A prompt's reply without drafts or neighbours. Zeroed, it is empty. */
typedef struct plain_reply {
    uint32_t flags;
    uint32_t pause; /* where a chunk of its prompt is to end; or 0 */
    spk_stream *stream;
    int32_t *script; /* the reply with some tokens made wrong, so that drafts also fail */
} plain_reply;

spk_status verify_finish(spk_stream *stream, spk_error *error) {
    while (stream->info.state == SPK_STREAM_RUNNING) {
        SPK_TRY(spk_engine_step(stream->engine, error));
    }
    return SPK_OK;
}

static bool is_reading(const spk_stream *stream) {
    return stream->slot != SPK_NO_SLOT && stream->position < stream->info.prompt_tokens;
}

static bool lacks_track(const spk_stream *stream) {
    return spk_stream_chunk_is_sliced(stream, stream->position) &&
           spk_engine_find_track(stream->engine, stream) == SPK_TRACKS &&
           spk_engine_find_track(stream->engine, NULL) == SPK_TRACKS;
}

spk_status verify_read_prompts(spk_stream *const *streams, uint32_t count, spk_error *error) {
    for (uint32_t i = 0; i < count; i++) {
        spk_stream_take_slot(streams[i]); /* one that finds no room is left to the scheduler */
    }
    for (bool reading = true; reading;) {
        reading = false;
        for (uint32_t i = 0; i < count; i++) {
            if (is_reading(streams[i]) && !lacks_track(streams[i])) {
                SPK_TRY(spk_streams_prefill(streams + i, count - i, false, error));
            }
            reading |= is_reading(streams[i]);
        }
    }
    return SPK_OK;
}

static spk_status make_plain(spk_engine *engine, const spk_token_list *prompt, uint32_t tokens,
                             plain_reply *plain, spk_error *error) {
    spk_request request = {.size = sizeof request,
                           .flags = SPK_REQUEST_IGNORE_END | plain->flags,
                           .prompt = prompt->ids,
                           .prompt_count = prompt->count,
                           .max_tokens = tokens};
    SPK_TRY(spk_stream_open(engine, &request, &plain->stream, error));
    plain->stream->pause = plain->pause;
    SPK_TRY(verify_finish(plain->stream, error));
    if (!(plain->script = calloc(tokens, sizeof *plain->script))) {
        return spk_fail_memory(error, "a reply");
    }
    const int32_t *reply = plain->stream->tokens.ids + prompt->count;
    int32_t vocabulary = (int32_t)verify_vocabulary(engine);
    for (uint32_t i = 0; i < plain->stream->info.generated; i++) {
        plain->script[i] = i % 13 == 12 || i % 29 == 3 ? (reply[i] + 1) % vocabulary : reply[i];
    }
    return SPK_OK;
}

static void free_plain(plain_reply *plain) {
    spk_stream_close(plain->stream);
    free(plain->script);
}

static spk_status open_again(const plain_reply *plain, uint32_t drafts, bool scripted,
                             spk_stream **stream, spk_error *error) {
    spk_request request = {.size = sizeof request,
                           .flags = SPK_REQUEST_IGNORE_END | plain->flags,
                           .prompt = plain->stream->tokens.ids,
                           .prompt_count = plain->stream->info.prompt_tokens,
                           .max_tokens = plain->stream->max_tokens,
                           .max_draft = drafts};
    SPK_TRY(spk_stream_open(plain->stream->engine, &request, stream, error));
    if (scripted) {
        (*stream)->drafting.script = plain->script;
        (*stream)->drafting.script_count = plain->stream->info.generated;
    }
    return SPK_OK;
}

/* The first token that differs from the plain reply's, in its id or its log-probability; or -1. */
static int first_difference(const spk_stream *plain, const spk_stream *stream) {
    for (uint32_t i = 0; i < plain->info.generated; i++) {
        size_t at = plain->info.prompt_tokens + i;
        if (i == stream->info.generated || stream->tokens.ids[at] != plain->tokens.ids[at] ||
            stream->emitted[i].logprob != plain->emitted[i].logprob) {
            return (int)i;
        }
    }
    return -1;
}

static spk_status check_depth(verification *state, const plain_reply *plain, uint32_t drafts,
                              spk_error *error) {
    int different = -1;
    spk_stream_info infos[2] = {0};
    for (int scripted = 0; scripted < 2; scripted++) {
        spk_stream *stream = NULL;
        SPK_TRY(open_again(plain, drafts, scripted, &stream, error));
        spk_status status = verify_finish(stream, error);
        different = different < 0 ? first_difference(plain->stream, stream) : different;
        infos[scripted] = stream->info;
        spk_stream_close(stream);
        SPK_TRY(status);
    }
    spk_engine_info engine = {.size = sizeof engine};
    spk_engine_describe(plain->stream->engine, &engine);
    char name[32];
    char outcome[64];
    snprintf(name, sizeof name, "speculation at K = %u", drafts);
    if (different < 0 && infos[0].drafted + infos[1].drafted == 0) {
        verify_skip(state, name, "the reply is too short to draft for");
        return SPK_OK;
    }
    snprintf(outcome, sizeof outcome,
             different < 0 ? "%d tokens are identical" : "token %d differs",
             different < 0 ? (int)plain->stream->info.generated : different);
    verify_record(state, name, different < 0,
                  json_pack("{s:i, s:s, s:i, s:i}", "draft", drafts, "source", engine.draft_source,
                            "drafted", infos[0].drafted, "accepted", infos[0].accepted),
                  "%s; accepted %u of %u %s drafts, and %u of %u planted ones", outcome,
                  infos[0].accepted, infos[0].drafted, engine.draft_source, infos[1].accepted,
                  infos[1].drafted);
    return SPK_OK;
}

/* The prompt is long, so every reply takes it from the prefix cache, which a first one fills. */
static spk_status check_speculation(verification *state, spk_engine *engine, spk_error *error) {
    plain_reply first = {0};
    plain_reply plain = {0};
    spk_status status = make_plain(engine, &state->prompt, 1, &first, error);
    if (status == SPK_OK) {
        status = make_plain(engine, &state->prompt, state->reply_tokens, &plain, error);
    }
    for (uint32_t drafts = 1; drafts <= SPK_MAX_DRAFT && status == SPK_OK; drafts++) {
        status = check_depth(state, &plain, drafts, error);
    }
    free_plain(&first);
    free_plain(&plain);
    return status;
}

/* Streams with different drafts move at different rates, so the steps take many shapes. */
static spk_status run_together(verification *state, spk_engine *engine, const plain_reply *plains,
                               uint32_t count, spk_stream **streams, spk_error *error) {
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(open_again(&plains[i], i % (SPK_MAX_DRAFT + 1), i % 2, &streams[i], error));
    }
    SPK_TRY(verify_read_prompts(streams, count, error));
    const spk_submit *step = &engine->runners[SPK_TARGET].counts;
    uint32_t most = 0;
    for (uint32_t i = 0; i < count; i++) {
        while (streams[i]->info.state == SPK_STREAM_RUNNING) {
            SPK_TRY(spk_engine_step(engine, error));
            most = SPK_MAX(most, step->sequence_count);
        }
        int different = first_difference(plains[i].stream, streams[i]);
        if (different >= 0) {
            verify_record(state, STREAMS_CHECK, false, NULL,
                          "token %d of stream %u differs from what that stream gives alone",
                          different, i + 1);
            return SPK_OK;
        }
    }
    if (most < 2) {
        verify_skip(state, STREAMS_CHECK, "-n or the context is too small for two to overlap");
    } else {
        verify_record(state, STREAMS_CHECK, true, NULL,
                      "%u with different prompts, up to %u in a step, give what each does alone",
                      count, most);
    }
    return SPK_OK;
}

static spk_status check_streams(verification *state, spk_engine *engine, spk_error *error) {
    plain_reply plains[SPK_MAX_PARALLEL] = {0};
    spk_stream *streams[SPK_MAX_PARALLEL] = {0};
    spk_status status = SPK_OK;
    uint32_t count = engine->parallel;
    for (uint32_t i = 0; i < count && status == SPK_OK; i++) {
        spk_token_list prompt = {0};
        plains[i].flags = SPK_REQUEST_NO_CACHE;
        status = verify_stream_prompt(engine, i, state->reply_tokens, &prompt, error);
        if (status == SPK_OK) {
            status = make_plain(engine, &prompt, state->reply_tokens, &plains[i], error);
        }
        free(prompt.ids);
    }
    if (status == SPK_OK) {
        status = run_together(state, engine, plains, count, streams, error);
    }
    for (uint32_t i = 0; i < count; i++) {
        spk_stream_close(streams[i]);
        free_plain(&plains[i]);
    }
    return status;
}

/* All three read the cached pages in the same steps, so they owe each other every bit. */
static spk_status check_cached(verification *state, spk_engine *engine, uint32_t shared,
                               spk_error *error) {
    plain_reply filling = {.pause = shared};
    plain_reply uncached = {.flags = SPK_REQUEST_NO_CACHE, .pause = shared};
    plain_reply cached = {0};
    spk_token_list prompt = {0};
    uint32_t tokens = state->reply_tokens;
    spk_status status = verify_fill_text(engine, 4, shared + 9, &prompt, error);
    status = status == SPK_OK ? make_plain(engine, &prompt, 1, &filling, error) : status;
    prompt.count = shared + 1;
    status = status == SPK_OK ? verify_fill_text(engine, 5, shared + 9, &prompt, error) : status;
    status = status == SPK_OK ? make_plain(engine, &prompt, tokens, &cached, error) : status;
    status = status == SPK_OK ? make_plain(engine, &prompt, tokens, &uncached, error) : status;
    if (status == SPK_OK &&
        (filling.stream->info.prompt_cached > 0 || cached.stream->info.prompt_cached != shared)) {
        verify_skip(state, EXACT_CACHE_CHECK, "the cache gave other pages than were expected");
    } else if (status == SPK_OK) {
        bool same = first_difference(uncached.stream, cached.stream) < 0;
        verify_record(state, EXACT_CACHE_CHECK, same, NULL,
                      "with %u tokens from the cache, the reply %s", shared,
                      same ? "is identical" : "differs");
    }
    free_plain(&filling);
    free_plain(&uncached);
    free_plain(&cached);
    free(prompt.ids);
    return status;
}

static spk_status check_cache(verification *state, spk_engine *engine, spk_error *error) {
    uint32_t shared = verify_cached_tokens(state, engine);
    if (shared > 0 && engine->snapshots > 0) {
        verify_skip(state, EXACT_CACHE_CHECK,
                    "a reply that goes on from a saved state may round differently");
        return SPK_OK;
    }
    return shared > 0 ? check_cached(state, engine, shared, error) : SPK_OK;
}

spk_status verify_exactness(verification *state, spk_engine *engine, spk_error *error) {
    const spk_open_device *inexact = spk_device_set_find_inexact(&engine->devices);
    if (inexact) {
        char reason[SPK_NAME_CAPACITY + 64];
        snprintf(reason, sizeof reason, "%s does not promise row invariance", inexact->name);
        verify_skip(state, "speculation", reason);
        verify_skip(state, EXACT_CACHE_CHECK, reason);
    } else {
        SPK_TRY(check_speculation(state, engine, error));
        SPK_TRY(check_cache(state, engine, error));
    }
    if (engine->parallel == 1) {
        verify_skip(state, STREAMS_CHECK, "--parallel is 1");
        return SPK_OK;
    }
    return inexact ? SPK_OK : check_streams(state, engine, error);
}
