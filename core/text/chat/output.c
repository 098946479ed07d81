/* The states of a chat reply. Each takes what it can from the front of the text, and gives true if
 * the next state should go on with the rest. */
#include "core/text/chat/output_state.h"

#include "loader/base/array.h"
#include "loader/base/words.h"

#include <stdlib.h>

static void emit(spk_output_parser *parser, spk_slice text) {
    while (text.start < text.end) {
        const char *mark = spk_slice_find(text, SPK_MARK);
        spk_slice piece = {text.start, mark ? mark : text.end};
        parser->sink.text(parser->sink.context, parser->part, piece);
        text.start = mark ? mark + 1 : text.end;
    }
}

static void emit_blanks(spk_output_parser *parser) {
    emit(parser, spk_slice_of_bytes(&parser->blanks));
    spk_bytes_truncate(&parser->blanks, 0);
}

void spk_output_put(spk_output_parser *parser, spk_slice text) {
    bool is_content = parser->part == SPK_OUTPUT_CONTENT;
    spk_output_break_preview(parser);
    if (!parser->has_text[parser->part] && !parser->keeps_first_blanks) {
        text = spk_slice_trim_start(text);
    }
    spk_slice sure = is_content && !parser->tools ? text : spk_slice_trim_end(text);
    if (sure.start < sure.end) {
        emit_blanks(parser);
        emit(parser, sure);
        parser->has_text[parser->part] = true;
        parser->after_call &= !is_content;
    }
    spk_bytes_append(&parser->blanks, sure.end, (size_t)(text.end - sure.end));
}

void spk_output_put_calls(spk_output_parser *parser, spk_call_reader *reader) {
    parser->failed |= reader->failed;
    for (size_t i = 0; i < json_array_size(reader->calls) && parser->state != SPK_OUTPUT_DONE;
         i++) {
        if (parser->sink.call_event) {
            spk_output_tell_call(parser, json_array_get(reader->calls, i));
        } else {
            parser->sink.call(parser->sink.context, json_array_get(reader->calls, i));
        }
        parser->state = parser->single_call ? SPK_OUTPUT_DONE : parser->state;
        parser->after_call = true;
        parser->keeps_first_blanks = false;
        spk_bytes_truncate(&parser->blanks, 0);
    }
    json_decref(reader->calls);
    reader->calls = NULL;
}

static void begin_part(spk_output_parser *parser, spk_output_part part) {
    parser->state = SPK_OUTPUT_IN_TEXT;
    parser->part = part;
    parser->quotation = (spk_quotation){0};
    parser->keeps_first_blanks = false;
    spk_bytes_truncate(&parser->blanks, 0);
}

void spk_output_begin_message(spk_output_parser *parser, spk_output_part part) {
    begin_part(parser, part);
    spk_bytes_append_text(&parser->blanks, parser->has_text[part] ? "\n\n" : "");
}

/* Releases the text before `end`, whose Markdown has not been followed yet. */
static void release(spk_output_parser *parser, spk_slice *text, const char *end) {
    spk_output_put(parser, (spk_slice){text->start, end});
    for (; text->start < end; text->start++) {
        spk_quotation_advance(&parser->quotation, *text->start);
    }
}

static bool step_start(spk_output_parser *parser, spk_slice *text) {
    spk_slice rest = *text;
    if (spk_slice_take_next(&rest, SPK_THINK_OPEN)) {
        *text = rest;
        parser->reasoning_close = SPK_THINK_CLOSE;
        begin_part(parser, SPK_OUTPUT_REASONING);
        return true;
    }
    if (parser->end == SPK_OUTPUT_MORE && spk_slice_may_become(rest, SPK_THINK_OPEN)) {
        return false;
    }
    begin_part(parser, SPK_OUTPUT_CONTENT);
    parser->keeps_first_blanks = true; /* a reply without tags is given byte for byte */
    return true;
}

typedef enum match {
    MATCH_NONE,
    MATCH_PARTLY, /* the text ends inside the tag, and more will come */
    MATCH_WHOLE,
} match;

static match match_tag(const spk_output_parser *parser, spk_slice text, const char *tag) {
    if (!tag || *text.start != *tag) {
        return MATCH_NONE;
    }
    if (spk_slice_begins(text, tag)) {
        return MATCH_WHOLE;
    }
    bool may_become = parser->end == SPK_OUTPUT_MORE && spk_slice_may_become(text, tag);
    return may_become ? MATCH_PARTLY : MATCH_NONE;
}

/* A tag that is quoted opens no call. A token does so anywhere, as prose has no use for one. */
static match match_call(const spk_output_parser *parser, spk_slice text, bool is_first) {
    const spk_output_format *format = parser->format;
    match best = MATCH_NONE;
    for (size_t i = 0; i < SPK_COUNT(format->call_openings); i++) {
        match found = match_tag(parser, text, format->call_openings[i]);
        best = SPK_MAX(best, found);
    }
    if (!best && is_first) {
        best = match_tag(parser, text, format->reply_opening);
    }
    bool quoted = best && *text.start != *SPK_MARK && spk_quotation_is_open(parser->quotation);
    return quoted || !parser->tools ? MATCH_NONE : best;
}

/* The tag that would begin or end reasoning here, and how much of it is there. */
static match match_reasoning(const spk_output_parser *parser, spk_slice text, const char **tag) {
    const spk_output_format *format = parser->format;
    if (parser->part == SPK_OUTPUT_REASONING) {
        *tag = parser->reasoning_close;
        return match_tag(parser, text, *tag);
    }
    /* A closing token that closes nothing is dropped. */
    const char *const tags[] = {format->reasoning_openings[0], format->reasoning_openings[1],
                                format->reasoning_close};
    match found = MATCH_NONE;
    for (size_t i = 0; i < SPK_COUNT(tags) && !found; i++) {
        *tag = tags[i];
        found = match_tag(parser, text, *tag);
    }
    return found;
}

static bool step_text(spk_output_parser *parser, spk_slice *text) {
    const spk_output_format *format = parser->format;
    bool is_first = parser->part == SPK_OUTPUT_CONTENT && !parser->has_text[SPK_OUTPUT_CONTENT];
    const char *tag = NULL;
    match reasoning = MATCH_NONE;
    match call = MATCH_NONE;
    spk_slice rest = *text;
    while (rest.start < rest.end && !(reasoning = match_reasoning(parser, rest, &tag)) &&
           !(call = match_call(parser, rest, is_first))) {
        is_first = is_first && spk_is_blank(*rest.start);
        spk_quotation_advance(&parser->quotation, *rest.start++);
    }
    spk_output_put(parser, (spk_slice){text->start, rest.start});
    *text = rest;
    if (reasoning == MATCH_WHOLE) {
        text->start += strlen(tag);
        if (parser->part == SPK_OUTPUT_REASONING) {
            begin_part(parser, SPK_OUTPUT_CONTENT);
        } else if (tag != format->reasoning_close) {
            parser->reasoning_close = format->reasoning_close;
            spk_output_begin_message(parser, SPK_OUTPUT_REASONING);
        }
    } else if (call == MATCH_WHOLE) {
        parser->state = SPK_OUTPUT_IN_CALL;
        parser->awaited = NULL;
        parser->searched = 0;
    }
    return reasoning == MATCH_WHOLE || call == MATCH_WHOLE;
}

/* Searches only the text that is new since the call was last tried. */
static const char *find_new(const spk_output_parser *parser, spk_slice text, const char *word) {
    text.start += parser->searched - SPK_MIN(parser->searched, strlen(word) - 1);
    return spk_slice_find(text, word);
}

static spk_call_reader reader_at(const spk_output_parser *parser, spk_slice text) {
    return (spk_call_reader){.text = text,
                             .tools = parser->tools,
                             .end = parser->end,
                             .at_line_start = !parser->quotation.line_has_text,
                             .after_call = parser->after_call};
}

/* Reads on while calls follow one another; gives true if nothing else does. */
static bool read_to_end(const spk_output_parser *parser, spk_call_reader *reader) {
    for (;;) {
        spk_slice rest = spk_slice_trim_start(reader->text);
        if (rest.start == rest.end || match_call(parser, rest, false) != MATCH_WHOLE) {
            return rest.start == rest.end;
        }
        reader->text = rest;
        reader->after_call = true;
        if (parser->format->read_calls(reader) != SPK_CALL_WHOLE) {
            return false;
        }
    }
}

/* A call in reasoning is only being weighed, unless the model ends its reply with it. */
static bool step_call(spk_output_parser *parser, spk_slice *text) {
    bool reasons = parser->part == SPK_OUTPUT_REASONING;
    const char *close = reasons ? find_new(parser, *text, parser->reasoning_close) : NULL;
    if (close) {
        release(parser, text, close);
        parser->state = SPK_OUTPUT_IN_TEXT;
        return true;
    }
    bool last = parser->end != SPK_OUTPUT_MORE;
    bool is_due = last || !parser->awaited || find_new(parser, *text, parser->awaited);
    parser->searched = spk_slice_length(*text);
    spk_call_reader reader = reader_at(parser, *text);
    if (!reasons) {
        spk_output_preview(parser, &reader);
    }
    if (!is_due) {
        return false;
    }
    spk_call_verdict verdict = parser->format->read_calls(&reader);
    parser->awaited = verdict == SPK_CALL_UNFINISHED ? reader.awaited : parser->reasoning_close;
    bool taken = verdict == SPK_CALL_WHOLE &&
                 (!reasons || (parser->end == SPK_OUTPUT_ENDED && read_to_end(parser, &reader)));
    if (taken) {
        *text = reader.text;
        parser->state = SPK_OUTPUT_IN_TEXT;
        parser->quotation = (spk_quotation){0};
        spk_output_put_calls(parser, &reader);
        return true;
    }
    parser->failed |= reader.failed;
    json_decref(reader.calls);
    if (verdict != SPK_CALL_MALFORMED && !last) {
        return false;
    }
    /* It was no call, and loses nothing. */
    release(parser, text,
            verdict == SPK_CALL_UNFINISHED ? text->end
                                           : SPK_MAX(reader.text.start, text->start + 1));
    parser->state = SPK_OUTPUT_IN_TEXT;
    return true;
}

static bool step(spk_output_parser *parser, spk_slice *text) {
    if (parser->state == SPK_OUTPUT_DONE) {
        text->start = text->end;
        return false;
    }
    if (parser->format->step) {
        return parser->format->step(parser, text);
    }
    return parser->state == SPK_OUTPUT_AT_START  ? step_start(parser, text)
           : parser->state == SPK_OUTPUT_IN_TEXT ? step_text(parser, text)
                                                 : step_call(parser, text);
}

void spk_output_parser_feed(spk_output_parser *parser, spk_slice text, spk_output_end end) {
    spk_bytes *held = &parser->held;
    spk_bytes_append(held, text.start, spk_slice_length(text));
    parser->end = end;
    spk_slice rest = spk_slice_of_bytes(held);
    while (step(parser, &rest)) {
    }
    if (spk_slice_length(rest) < held->length) {
        memmove(held->data, rest.start, spk_slice_length(rest));
        spk_bytes_truncate(held, spk_slice_length(rest));
    }
    if (end != SPK_OUTPUT_MORE && parser->part == SPK_OUTPUT_CONTENT && !parser->after_call) {
        emit_blanks(parser);
    }
}

static bool is_among(const char *words, spk_slice token) {
    for (spk_word word; spk_words_next(&words, &word);) {
        if (spk_slice_is(token, word.text)) {
            return true;
        }
    }
    return false;
}

bool spk_output_parser_is_tag(const spk_output_parser *parser, spk_slice token) {
    return is_among(parser->format->tokens, token) || is_among(SPK_TEXT_TAGS, token);
}

void spk_output_parser_feed_tag(spk_output_parser *parser, spk_slice token) {
    spk_bytes_append_text(&parser->held, is_among(parser->format->tokens, token) ? SPK_MARK : "");
    spk_output_parser_feed(parser, token, SPK_OUTPUT_MORE);
}

const char *spk_output_parser_reasoning_end(const spk_output_parser *parser) {
    bool has_begun = parser->state == SPK_OUTPUT_IN_TEXT || parser->state == SPK_OUTPUT_IN_CALL;
    return has_begun && parser->part == SPK_OUTPUT_REASONING ? parser->reasoning_close : NULL;
}

bool spk_output_parser_failed(const spk_output_parser *parser) {
    return parser->failed || parser->held.failed || parser->blanks.failed;
}

spk_output_parser *spk_output_parser_create(const spk_output_setup *setup, spk_output_sink sink) {
    spk_output_parser *parser = calloc(1, sizeof *parser);
    if (parser) {
        parser->format = setup->format;
        parser->tools = json_array_size(setup->tools) > 0 ? json_incref(setup->tools) : NULL;
        parser->single_call = setup->single_call;
        parser->previews_calls = setup->previews_calls && sink.call_event;
        parser->sink = sink;
        parser->reasoning_close =
            setup->format->reasoning_close ? setup->format->reasoning_close : SPK_THINK_CLOSE;
        if (setup->continues) {
            begin_part(parser, setup->continued);
            parser->has_text[setup->continued] = true;
        }
        spk_output_parser_feed(parser, spk_slice_of_bytes(&setup->beginning), SPK_OUTPUT_MORE);
    }
    return parser;
}

void spk_output_parser_destroy(spk_output_parser *parser) {
    if (parser) {
        json_decref(parser->tools);
        spk_bytes_free(&parser->held);
        spk_bytes_free(&parser->blanks);
        spk_bytes_free(&parser->preview.name);
        spk_bytes_free(&parser->preview.arguments);
        free(parser);
    }
}
