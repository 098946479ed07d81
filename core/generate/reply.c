/* From tokens' bytes to text that is safe to show. */
#include "core/generate/reply.h"

#include "loader/base/array.h"
#include "loader/base/encoding.h"
#include "support/fail.h"

#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

spk_status spk_reply_set_stops(spk_reply *reply, const char *const *stops, size_t count,
                               spk_error *error) {
    if (count > 0 &&
        !(reply->stops = spk_arena_allocate(&reply->arena, count, sizeof(spk_string)))) {
        return spk_fail_memory(error, "the stop strings");
    }
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(stops[i]);
        if (spk_utf8_valid_length(stops[i], length) != length) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "a stop string is not UTF-8. Convert it.");
        }
        const char *copy = spk_arena_text(&reply->arena, stops[i], length);
        if (!copy) {
            return spk_fail_memory(error, "the stop strings");
        }
        if (length > 0) {
            reply->stops[reply->stop_count++] = (spk_string){copy, length};
        }
    }
    return SPK_OK;
}

/* The bytes at the start that could still begin a character: a lead, and too few followers. */
static size_t unfinished_length(const char *bytes, size_t length) {
    unsigned char lead = (unsigned char)bytes[0];
    size_t most = lead < 0xc2 || lead > 0xf4 ? 0 : lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    size_t count = most > 0;
    while (count < SPK_MIN(most, length) && ((unsigned char)bytes[count] & 0xc0) == 0x80) {
        count++;
    }
    return count;
}

static void add_content(spk_reply *reply, spk_slice more) {
    spk_bytes *text = &reply->text;
    spk_bytes_append(text, more.start, spk_slice_length(more));
    size_t held = text->length;
    for (size_t at = reply->released; at < text->length && !reply->defers_stops; at++) {
        for (size_t i = 0; i < reply->stop_count; i++) {
            const spk_string *stop = &reply->stops[i];
            size_t length = SPK_MIN(stop->length, text->length - at);
            if (memcmp(text->data + at, stop->data, length) != 0) {
                continue;
            }
            if (length == stop->length) {
                spk_bytes_truncate(text, at);
                reply->released = at;
                reply->stopped = true;
                reply->stop = stop;
                return;
            }
            held = SPK_MIN(held, at);
        }
    }
    reply->released = held;
}

spk_events *spk_reply_events(spk_reply *reply) {
    const char *text = spk_bytes_text(&reply->text);
    spk_event content = {SPK_EVENT_CONTENT, {text + reply->told, text + reply->released}};
    spk_events_add(&reply->events, content, true);
    reply->told = reply->released;
    return &reply->events;
}

void spk_reply_begin_token(spk_reply *reply) {
    if (reply->has_events) {
        spk_event mark = {SPK_EVENT_SCORES, spk_slice_of("")};
        spk_events_add(spk_reply_events(reply), mark, false);
    }
}

static void receive_text(void *context, spk_output_part part, spk_slice text) {
    spk_reply *reply = context;
    if (reply->stopped) {
        return;
    }
    if (part == SPK_OUTPUT_CONTENT) {
        add_content(reply, text);
    } else if (reply->has_events) {
        spk_events_add(spk_reply_events(reply), (spk_event){SPK_EVENT_REASONING, text}, true);
    } else {
        spk_bytes_append(&reply->reasoning, text.start, spk_slice_length(text));
    }
}

static void receive_call(void *context, json_t *call) {
    spk_reply *reply = context;
    if (!reply->stopped) {
        reply->released = reply->text.length; /* no stop string spans a call */
        reply->calls = reply->calls ? reply->calls : json_array();
        reply->failed |= json_array_append(reply->calls, call) != 0;
    }
}

static void receive_call_event(void *context, spk_event event) {
    spk_reply *reply = context;
    if (!reply->stopped) {
        reply->released = reply->text.length;
        spk_events_add(spk_reply_events(reply), event, true);
    }
}

spk_status spk_reply_parse(spk_reply *reply, const spk_output_setup *setup, spk_error *error) {
    spk_output_sink sink = {reply, receive_text, receive_call,
                            reply->has_events ? receive_call_event : NULL};
    reply->parser = spk_output_parser_create(setup, sink);
    return reply->parser ? SPK_OK : spk_fail_memory(error, "the reply");
}

static void pass_on(spk_reply *reply, spk_slice text) {
    if (reply->parser) {
        spk_output_parser_feed(reply->parser, text, SPK_OUTPUT_MORE);
    } else {
        receive_text(reply, SPK_OUTPUT_CONTENT, text);
    }
}

static void move_whole_characters(spk_reply *reply) {
    spk_bytes *partial = &reply->partial;
    size_t done = 0;
    while (done < partial->length) {
        const char *rest = partial->data + done;
        size_t left = partial->length - done;
        size_t valid = spk_utf8_valid_length(rest, left);
        size_t unfinished = valid > 0 ? 0 : unfinished_length(rest, left);
        if (unfinished == left) {
            memmove(partial->data, rest, left);
            break;
        }
        pass_on(reply, valid ? (spk_slice){rest, rest + valid} : spk_slice_of(REPLACEMENT));
        done += valid ? valid : SPK_MAX(unfinished, 1);
    }
    spk_bytes_truncate(partial, partial->length - done);
}

static void give_up_character(spk_reply *reply) {
    if (reply->partial.length > 0) {
        pass_on(reply, spk_slice_of(REPLACEMENT));
        spk_bytes_truncate(&reply->partial, 0);
    }
}

bool spk_reply_append(spk_reply *reply, spk_string piece, bool is_control) {
    spk_slice token = {piece.data, piece.data + piece.length};
    bool is_tag = reply->parser && spk_output_parser_is_tag(reply->parser, token);
    reply->reasoning_tokens += reply->parser && spk_output_parser_reasoning_end(reply->parser);
    if (is_tag) {
        give_up_character(reply);
        spk_output_parser_feed_tag(reply->parser, token);
    } else if (!is_control) {
        spk_bytes_append(&reply->partial, piece.data, piece.length);
        move_whole_characters(reply);
    }
    return reply->stopped;
}

void spk_reply_finish(spk_reply *reply, bool ended) {
    give_up_character(reply);
    if (reply->parser) {
        spk_output_parser_feed(reply->parser, spk_slice_of(""),
                               ended ? SPK_OUTPUT_ENDED : SPK_OUTPUT_CUT);
    }
    reply->released = reply->text.length;
}

spk_status spk_reply_check(const spk_reply *reply, spk_error *error) {
    bool failed = reply->failed || reply->partial.failed || reply->text.failed ||
                  reply->reasoning.failed || reply->events.bytes.failed ||
                  (reply->parser && spk_output_parser_failed(reply->parser));
    return failed ? spk_fail_memory(error, "the reply") : SPK_OK;
}

void spk_reply_free(spk_reply *reply) {
    spk_output_parser_destroy(reply->parser);
    spk_bytes_free(&reply->text);
    spk_bytes_free(&reply->partial);
    spk_bytes_free(&reply->reasoning);
    spk_bytes_free(&reply->events.bytes);
    json_decref(reply->calls);
    spk_arena_free(&reply->arena);
}
