/* Harmony, the format of gpt-oss. A reply is several messages. The header of each names a channel,
 * and for a call also a recipient, before or after the channel:
 *
 *     <|channel|>analysis<|message|>Let me look.<|end|><|start|>assistant
 *     <|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"days": 2}<|call|> */
#include "core/text/chat/output_state.h"

#define START SPK_MARK "<|start|>"
#define CHANNEL SPK_MARK "<|channel|>"
#define MESSAGE SPK_MARK "<|message|>"
#define CONSTRAIN SPK_MARK "<|constrain|>"
#define END SPK_MARK "<|end|>"

/* Where a message's text ends. A model that forgets <|end|> still begins the next header. */
static const char *find_message_end(spk_slice text) {
    for (const char *mark; (mark = spk_slice_find(text, SPK_MARK)); text.start = mark + 1) {
        spk_slice token = {mark, text.end};
        if (spk_slice_begins(token, END) || spk_slice_begins(token, START) ||
            spk_slice_begins(token, CHANNEL)) {
            return mark;
        }
    }
    return NULL;
}

/* Empty if the message is for the user. */
static spk_slice find_recipient(spk_slice header) {
    const char *to = spk_slice_find(header, "to=");
    header.start = to ? to + strlen("to=") : header.end;
    spk_slice name = spk_take_call_name(&header);
    if (spk_slice_is(name, "user") || spk_slice_is(name, "assistant") ||
        spk_slice_is(name, "all")) {
        name.end = name.start;
    }
    return name;
}

/* Recipients outside "functions", such as the browser that the model was trained with, count only
 * if the request has such a tool. */
static bool keep_call(spk_output_parser *parser, spk_slice name, spk_slice body, bool cut) {
    bool is_function = spk_slice_take(&name, "functions.");
    if (!parser->tools || spk_slice_length(name) == 0 ||
        !(is_function || spk_find_tool(parser->tools, name))) {
        return false;
    }
    body = spk_slice_trim(body);
    body = spk_slice_length(body) > 0 || cut ? body : spk_slice_of("{}");
    spk_call_reader reader = {0};
    spk_bytes arguments = {0};
    bool read = spk_take_json_arguments(&body, &arguments) && body.start == body.end;
    reader.failed = arguments.failed;
    if (read) {
        spk_reader_add_call(&reader, name, spk_slice_of_bytes(&arguments));
    }
    spk_bytes_free(&arguments);
    spk_output_put_calls(parser, &reader);
    return read;
}

/* The text has a whole header. */
static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    const char *message = spk_slice_find(reader->text, MESSAGE);
    spk_slice name = find_recipient((spk_slice){reader->text.start, message});
    spk_slice_take(&name, "functions.");
    spk_slice body = {message + strlen(MESSAGE), reader->text.end};
    return spk_preview_json_arguments(name, body, arguments);
}

/* A message to a tool is held until it is whole. If it is no call, it is content, header and all.
 */
static bool read_call(spk_output_parser *parser, spk_slice *text, spk_slice name, spk_slice body) {
    const char *end = find_message_end(body);
    if (!end && parser->end == SPK_OUTPUT_MORE) {
        spk_output_preview(parser, &(spk_call_reader){.text = *text});
        return false;
    }
    body.end = end ? end : body.end;
    if (!keep_call(parser, name, body, !end && parser->end == SPK_OUTPUT_CUT)) {
        spk_output_begin_message(parser, SPK_OUTPUT_CONTENT);
        spk_output_put(parser, (spk_slice){text->start, body.end});
        parser->state = SPK_OUTPUT_AT_START;
    }
    text->start = body.end;
    return true;
}

static bool read_header(spk_output_parser *parser, spk_slice *text) {
    spk_slice header = *text;
    if (spk_slice_take_next(&header, END)) {
        *text = header;
        return true;
    }
    bool last = parser->end != SPK_OUTPUT_MORE;
    if (!spk_slice_begins(header, SPK_MARK) && !spk_slice_begins(header, "to=")) {
        if (spk_slice_may_become(header, "to=") && (!last || header.start == header.end)) {
            return false;
        }
        spk_output_begin_message(parser, SPK_OUTPUT_CONTENT); /* text with no header */
        return true;
    }
    const char *message = spk_slice_find(header, MESSAGE);
    if (!message) {
        /* A limit may fall inside a header. If the model ends there, its words are not lost. */
        if (parser->end == SPK_OUTPUT_ENDED) {
            spk_output_begin_message(parser, SPK_OUTPUT_CONTENT);
            spk_output_put(parser, *text);
            text->start = text->end;
        }
        return false;
    }
    spk_slice body = {message + strlen(MESSAGE), header.end};
    header.end = message;
    spk_slice recipient = find_recipient(header);
    if (spk_slice_length(recipient) > 0) {
        return read_call(parser, text, recipient, body);
    }
    bool reasons = spk_slice_find(header, CHANNEL "analysis") != NULL;
    spk_output_begin_message(parser, reasons ? SPK_OUTPUT_REASONING : SPK_OUTPUT_CONTENT);
    *text = body;
    return true;
}

static bool step(spk_output_parser *parser, spk_slice *text) {
    if (parser->state == SPK_OUTPUT_AT_START) {
        return read_header(parser, text);
    }
    const char *end = find_message_end(*text);
    spk_output_put(parser, (spk_slice){text->start, end ? end : text->end});
    text->start = end ? end : text->end;
    parser->state = end ? SPK_OUTPUT_AT_START : parser->state;
    return end != NULL;
}

const spk_output_format spk_harmony_format = {
    .signature = "<|start|>assistant<|channel|>",
    .tokens = "<|channel|> <|start|> <|message|> <|constrain|> <|end|>",
    .reasoning_close = END START "assistant",
    .preview_call = preview_call,
    .step = step,
};
