/* An input is any bytes, and then stop strings. They go through each kind of tokenizer as a prompt,
 * and as a reply through the stop strings and each output format. */
#include "core/generate/reply.h"
#include "core/text/chat/formats/format.h"
#include "core/text/tokenizer/tokenizer.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static spk_tokenizer *tokenizers[16]; /* the first changes no byte */
static size_t tokenizer_count;
static json_t *request;

void fuzz_prepare(void) {
    spk_bytes path = {0};
    spk_error error;
    for (; tokenizer_count < SPK_COUNT(tokenizers); tokenizer_count++) {
        spk_bytes_truncate(&path, 0);
        spk_bytes_format(&path, "%s/%zu", fuzz_folder(), tokenizer_count);
        if (!spk_file_exists(path.data)) {
            break;
        }
        FUZZ_REQUIRE(spk_tokenizer_from_folder(path.data, NULL, &tokenizers[tokenizer_count],
                                               &error) == SPK_OK);
    }
    spk_bytes_truncate(&path, 0);
    spk_bytes_format(&path, "%s/tools.json", fuzz_folder());
    FUZZ_REQUIRE(spk_json_read(path.data, SIZE_MAX / 2, &request, &error) == SPK_OK);
    FUZZ_REQUIRE(tokenizer_count > 0);
    spk_bytes_free(&path);
}

static bool same(const spk_bytes *bytes, const char *data, size_t length) {
    return bytes->length == length &&
           memcmp(spk_bytes_text(bytes), length ? data : "", length) == 0;
}

static void encode(const spk_tokenizer *tokenizer, spk_string text, bool is_literal) {
    spk_token_list tokens = {0};
    spk_bytes decoded = {0};
    spk_span whole = {0, text.length};
    spk_error error;
    FUZZ_REQUIRE(spk_tokenizer_encode(tokenizer, text.data, text.length, &whole, is_literal,
                                      &tokens, &error) == SPK_OK);
    for (size_t i = 0; i < tokens.count; i++) {
        FUZZ_REQUIRE((uint32_t)tokens.ids[i] < spk_tokenizer_facts(tokenizer).size);
        FUZZ_REQUIRE(!is_literal || !spk_tokenizer_is_control(tokenizer, tokens.ids[i]));
        spk_string piece = spk_tokenizer_piece(tokenizer, tokens.ids[i]);
        spk_bytes_append(&decoded, piece.data, piece.length);
    }
    FUZZ_REQUIRE(tokenizer != tokenizers[0] || same(&decoded, text.data, text.length));
    spk_bytes_free(&decoded);
    free(tokens.ids);
}

/* The length of the tag that the text begins with, or 0. */
static size_t tag_length(const spk_reply *reply, spk_slice text) {
    size_t most =
        *text.start == '<' || *text.start == '[' ? SPK_MIN(spk_slice_length(text), 16) : 0;
    for (size_t length = 3; length <= most; length++) {
        if (strchr(">]", text.start[length - 1]) &&
            spk_output_parser_is_tag(reply->parser, (spk_slice){text.start, text.start + length})) {
            return length;
        }
    }
    return 0;
}

/* Each tag comes as a token, and the rest in pieces of at most `step` bytes. */
static void receive(spk_slice text, size_t step, const spk_output_setup *setup, char *const *stops,
                    size_t stop_count, spk_reply *reply) {
    spk_error error;
    FUZZ_REQUIRE(spk_reply_set_stops(reply, (const char *const *)stops, stop_count, &error) ==
                 SPK_OK);
    FUZZ_REQUIRE(spk_reply_parse(reply, setup, &error) == SPK_OK);
    for (size_t length = 0; text.start < text.end; text.start += length) {
        length = tag_length(reply, text);
        for (bool is_text = length == 0; is_text;) {
            spk_slice rest = {text.start + ++length, text.end};
            is_text = length < step && rest.start < rest.end && !tag_length(reply, rest);
        }
        size_t released = reply->released;
        spk_reply_append(reply, (spk_string){text.start, length}, false);
        FUZZ_REQUIRE(
            released <= reply->released &&
            fuzz_is_utf8(spk_bytes_text(&reply->text) + released, reply->released - released));
    }
    spk_reply_finish(reply, true);
    FUZZ_REQUIRE(spk_reply_check(reply, &error) == SPK_OK);
    FUZZ_REQUIRE(fuzz_is_utf8(spk_bytes_text(&reply->reasoning), reply->reasoning.length));
}

static void check_arguments(const json_t *calls) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        spk_slice text =
            spk_slice_of_string(json_object_get(json_array_get(calls, i), "arguments"));
        json_t *object = NULL;
        spk_error error;
        FUZZ_REQUIRE(spk_json_parse(text.start, spk_slice_length(text), SPK_JSON_FINITE, &object,
                                    NULL, &error) == SPK_OK &&
                     json_is_object(object));
        json_decref(object);
    }
}

/* The calls that a stream's events complete, whatever was previewed on the way. */
static void compare_events(spk_reply *streamed, const json_t *calls) {
    spk_slice queue = spk_slice_of_bytes(&spk_reply_events(streamed)->bytes);
    spk_bytes arguments = {0};
    size_t count = 0;
    for (spk_event event; spk_events_next(&queue, &event);) {
        FUZZ_REQUIRE(fuzz_is_utf8(event.text.start, spk_slice_length(event.text)));
        if (event.kind == SPK_EVENT_CALL) {
            spk_bytes_truncate(&arguments, 0);
        } else if (event.kind == SPK_EVENT_ARGUMENTS) {
            spk_bytes_append(&arguments, event.text.start, spk_slice_length(event.text));
        } else if (event.kind == SPK_EVENT_CALL_END) {
            const json_t *whole = json_object_get(json_array_get(calls, count++), "arguments");
            FUZZ_REQUIRE(whole &&
                         same(&arguments, json_string_value(whole), json_string_length(whole)));
        }
    }
    FUZZ_REQUIRE(count == json_array_size(calls));
    spk_bytes_free(&arguments);
}

static void compare_cuts(spk_string text, const spk_output_format *format, char *const *stops,
                         size_t stop_count) {
    spk_output_setup setup = {.format = format, .tools = json_object_get(request, "tools")};
    spk_slice all = {text.data, text.data + text.length};
    spk_reply whole = {0};
    spk_reply cut = {0};
    receive(all, text.length, &setup, stops, stop_count, &whole);
    receive(all, 1, &setup, stops, stop_count, &cut);
    /* Of two stop strings that overlap, the first to end need not be the first to begin. */
    if (stop_count < 2) {
        FUZZ_REQUIRE(same(&whole.text, cut.text.data, cut.text.length));
        FUZZ_REQUIRE(same(&whole.reasoning, cut.reasoning.data, cut.reasoning.length));
        FUZZ_REQUIRE(whole.calls == cut.calls || json_equal(whole.calls, cut.calls));
    }
    spk_reply streamed = {.has_events = true};
    setup.previews_calls = true;
    receive(all, 1, &setup, stops, stop_count, &streamed);
    if (stop_count == 0) {
        compare_events(&streamed, whole.calls);
    }
    spk_reply_free(&streamed);
    check_arguments(whole.calls);
    spk_reply_free(&whole);
    spk_reply_free(&cut);
}

bool fuzz_try(spk_string input) {
    spk_string text = fuzz_take_part(&input);
    for (size_t i = 0; i < tokenizer_count; i++) {
        encode(tokenizers[i], text, (text.length + i) % 2);
    }
    char *stops[3];
    size_t stop_count = 0;
    while (input.length > 0 && stop_count < SPK_COUNT(stops)) {
        spk_string stop = fuzz_take_part(&input);
        if (fuzz_is_utf8(stop.data, stop.length)) {
            stops[stop_count++] = strndup(stop.data, stop.length);
        }
    }
    for (const spk_output_format *const *format = spk_output_formats; *format; format++) {
        compare_cuts(text, *format, stops, stop_count);
    }
    while (stop_count > 0) {
        free(stops[--stop_count]);
    }
    return true;
}
