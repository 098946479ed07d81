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
        spk_bytes_append(&reply->text, valid ? rest : REPLACEMENT, valid ? valid : 3);
        done += valid ? valid : SPK_MAX(unfinished, 1);
    }
    spk_bytes_truncate(partial, partial->length - done);
}

bool spk_reply_append(spk_reply *reply, spk_string piece) {
    spk_bytes_append(&reply->partial, piece.data, piece.length);
    move_whole_characters(reply);
    const spk_bytes *text = &reply->text;
    size_t held = text->length;
    for (size_t at = reply->released; at < text->length; at++) {
        for (size_t i = 0; i < reply->stop_count; i++) {
            const spk_string *stop = &reply->stops[i];
            size_t length = SPK_MIN(stop->length, text->length - at);
            if (memcmp(text->data + at, stop->data, length) != 0) {
                continue;
            }
            if (length == stop->length) {
                spk_bytes_truncate(&reply->text, at);
                spk_bytes_truncate(&reply->partial, 0);
                reply->released = at;
                return true;
            }
            held = SPK_MIN(held, at);
        }
    }
    reply->released = held;
    return false;
}

void spk_reply_finish(spk_reply *reply) {
    if (reply->partial.length > 0) {
        spk_bytes_append_text(&reply->text, REPLACEMENT);
        spk_bytes_truncate(&reply->partial, 0);
    }
    reply->released = reply->text.length;
}

spk_status spk_reply_check(const spk_reply *reply, spk_error *error) {
    SPK_TRY(spk_bytes_check(&reply->partial, "the reply", error));
    return spk_bytes_check(&reply->text, "the reply", error);
}

void spk_reply_free(spk_reply *reply) {
    spk_bytes_free(&reply->text);
    spk_bytes_free(&reply->partial);
    spk_arena_free(&reply->arena);
}
