/* Bans the tokens that would end a reply too soon, and forces those that end its reasoning. */
#include "core/generate/stream.h"

#include "core/text/chat/formats/format.h"
#include "support/fail.h"

#include <stdlib.h>

#define CERTAIN 1e9F

spk_status spk_steering_set_budget(spk_steering *steering, int64_t budget, const char *message,
                                   spk_error *error) {
    steering->has_budget = budget >= 0;
    steering->budget = (uint32_t)budget;
    spk_bytes_append_text(&steering->message, message && budget >= 0 ? message : "");
    return spk_bytes_check(&steering->message, "a stream", error);
}

void spk_steering_free(spk_steering *steering) {
    free(steering->stop_ids.ids);
    free(steering->forced.ids);
    spk_bytes_free(&steering->message);
}

bool spk_stream_ends_at(const spk_stream *stream, int32_t id) {
    const spk_tokenizer *tokenizer = stream->engine->tokenizer;
    const spk_token_list *stops = &stream->steering.stop_ids;
    for (size_t i = 0; i < stops->count; i++) {
        if (stops->ids[i] == id) {
            return true;
        }
    }
    return tokenizer && !(stream->flags & SPK_REQUEST_IGNORE_END) &&
           spk_tokenizer_is_end(tokenizer, id);
}

/* -1 if the next token is free. */
static int32_t forced_token(const spk_stream *stream) {
    const spk_steering *steering = &stream->steering;
    size_t done = stream->info.generated - steering->forced_from;
    return done < steering->forced.count ? steering->forced.ids[done] : -1;
}

spk_status spk_steering_advance(spk_stream *stream, spk_error *error) {
    spk_steering *steering = &stream->steering;
    const spk_reply *reply = &stream->reply;
    if (!steering->has_budget || !reply->parser || reply->reasoning_tokens < steering->budget ||
        forced_token(stream) >= 0) {
        return SPK_OK;
    }
    const char *ending = spk_output_parser_reasoning_end(reply->parser);
    /* A character that has begun is finished first. */
    if (!ending || reply->partial.length > 0) {
        return SPK_OK;
    }
    spk_bytes text = {0};
    spk_bytes_format(&text, "%s%s", spk_bytes_text(&steering->message),
                     strcmp(ending, SPK_THINK_CLOSE) == 0 ? "\n" : "");
    spk_append_unmarked(&text, spk_slice_of(ending));
    steering->forced.count = 0;
    steering->forced_from = stream->info.generated;
    spk_status status = spk_bytes_check(&text, "the reply", error);
    if (status == SPK_OK) {
        status = spk_tokenizer_encode(stream->engine->tokenizer, text.data, text.length, NULL, 0,
                                      &steering->forced, error);
    }
    spk_bytes_free(&text);
    return status;
}

static bool is_too_soon(const spk_stream *stream) {
    return stream->info.generated < stream->steering.min_tokens;
}

bool spk_steering_changes(const spk_stream *stream, const spk_candidates *candidates) {
    for (uint32_t i = 0; is_too_soon(stream) && i < candidates->count; i++) {
        if (spk_stream_ends_at(stream, candidates->ids[i])) {
            return true;
        }
    }
    return forced_token(stream) >= 0;
}

void spk_steering_apply(const spk_stream *stream, float *logits, uint32_t count) {
    for (uint32_t id = 0; is_too_soon(stream) && id < count; id++) {
        logits[id] = spk_stream_ends_at(stream, (int32_t)id) ? -CERTAIN : logits[id];
    }
    int32_t forced = forced_token(stream);
    if (forced >= 0 && (uint32_t)forced < count) {
        logits[forced] = CERTAIN;
    }
}
