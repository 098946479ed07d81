/* Feeds a reply to the output parser in many ways. */
#include "tests/core/text/chat/parse_reply.h"

#include "core/generate/reply.h"

#include <stdint.h>
#include <stdlib.h>

#define EACH_TOKEN SIZE_MAX
#define MOST_CUTS 300

static size_t until_failure; /* 0 is never */

void *allocate_or_fail(size_t size) {
    return until_failure > 0 && --until_failure == 0 ? NULL : malloc(size);
}

typedef struct script {
    const spk_tokenizer *tokenizer;
    const spk_output_setup *setup;
    const json_t *request;
    spk_token_list tokens;
} script;

/* Single bytes are joined into long pieces, which end only at other tokens and before `cut`. */
static void feed(const script *given, size_t cut, spk_reply *reply) {
    spk_bytes joined = {0};
    for (size_t i = 0; i <= given->tokens.count; i++) {
        int32_t id = i < given->tokens.count ? given->tokens.ids[i] : -1;
        spk_string piece = spk_tokenizer_piece(given->tokenizer, id);
        if (piece.length != 1 || i == cut || cut == EACH_TOKEN) {
            /* In one piece, the spelling of a tag would be its token. */
            spk_slice text = spk_slice_of_bytes(&joined);
            size_t first = spk_output_parser_is_tag(reply->parser, text);
            spk_reply_append(reply, (spk_string){text.start, first}, false);
            spk_reply_append(reply, (spk_string){text.start + first, joined.length - first}, false);
            spk_bytes_truncate(&joined, 0);
        }
        if (piece.length == 1) {
            spk_bytes_append(&joined, piece.data, 1);
        } else if (!spk_tokenizer_is_end(given->tokenizer, id)) {
            spk_reply_append(reply, piece, spk_tokenizer_is_control(given->tokenizer, id));
        }
    }
    spk_bytes_free(&joined);
}

/* NULL if an allocation was to fail, and the parser made too few. */
static json_t *parse(const script *given, size_t cut) {
    spk_reply reply = {0};
    spk_error error;
    const char *stop = json_string_value(json_object_get(given->request, "stop"));
    bool ok = spk_reply_set_stops(&reply, &stop, stop != NULL, &error) == SPK_OK &&
              spk_reply_parse(&reply, given->setup, &error) == SPK_OK;
    if (ok) {
        feed(given, cut, &reply);
        spk_reply_finish(&reply, !json_is_true(json_object_get(given->request, "cut")));
        ok = spk_reply_check(&reply, &error) == SPK_OK;
    }
    json_t *result = NULL;
    if (until_failure == 0) {
        result =
            ok ? json_pack("[s%, s%, O?]", spk_bytes_text(&reply.reasoning), reply.reasoning.length,
                           spk_bytes_text(&reply.text), reply.text.length, reply.calls)
               : json_string(error.message);
        result = result ? result : json_string("the text is not UTF-8");
    }
    until_failure = 0;
    spk_reply_free(&reply);
    return result;
}

/* Token by token, with previews of calls. Gives each event as [kind, text]. */
static json_t *list_events(const script *given) {
    spk_reply reply = {.has_events = true};
    spk_output_setup setup = *given->setup;
    setup.previews_calls = true;
    spk_error error;
    const char *stop = json_string_value(json_object_get(given->request, "stop"));
    if (spk_reply_set_stops(&reply, &stop, stop != NULL, &error) != SPK_OK ||
        spk_reply_parse(&reply, &setup, &error) != SPK_OK) {
        abort();
    }
    feed(given, EACH_TOKEN, &reply);
    spk_events_add(spk_reply_events(&reply), (spk_event){SPK_EVENT_SCORES, spk_slice_of("")},
                   false);
    spk_reply_finish(&reply, !json_is_true(json_object_get(given->request, "cut")));
    json_t *list = json_array();
    spk_slice queue = spk_slice_of_bytes(&spk_reply_events(&reply)->bytes);
    for (spk_event event; spk_events_next(&queue, &event);) {
        json_array_append_new(
            list, json_pack("[i, s%]", event.kind, event.text.start, spk_slice_length(event.text)));
    }
    spk_reply_free(&reply);
    return list;
}

static bool add_if_new(json_t *results, json_t *result) {
    bool is_new = result != NULL;
    for (size_t i = 0; is_new && i < json_array_size(results); i++) {
        is_new = !json_equal(json_array_get(results, i), result);
    }
    if (is_new) {
        json_array_append(results, result);
    }
    json_decref(result);
    return result != NULL;
}

json_t *parse_reply(const spk_tokenizer *tokenizer, const spk_output_setup *setup,
                    const json_t *request, json_t **events) {
    script given = {tokenizer, setup, request, {0}};
    const json_t *parts = json_object_get(request, "reply");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        char *marks = malloc(json_string_length(part) + 1);
        spk_error error;
        if (!marks || spk_tokenizer_encode_marked(
                          tokenizer, json_string_value(part),
                          memset(marks, i % 2 ? SPK_TEXT_PLAIN : 0, json_string_length(part)),
                          json_string_length(part), &given.tokens, &error) != SPK_OK) {
            abort();
        }
        free(marks);
    }
    json_t *results = json_array();
    *events = list_events(&given);
    add_if_new(results, parse(&given, EACH_TOKEN));
    for (size_t cut = 0; cut < given.tokens.count; cut += 1 + given.tokens.count / MOST_CUTS) {
        add_if_new(results, parse(&given, cut));
    }
    bool more = json_is_true(json_object_get(request, "starved"));
    for (size_t failing = 1; more; failing++) {
        until_failure = failing;
        more = add_if_new(results, parse(&given, 0));
    }
    free(given.tokens.ids);
    return results;
}
