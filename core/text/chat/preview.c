/* Gives the beginning of a long call while the model is still writing it. Whether it is a call is
 * decided only at its end, so the brace that closes its arguments is never part of a preview. */
#include "core/text/chat/output_state.h"

/* A shorter call waits until it is whole, and so can still turn out to be content. */
#define LEAST_ARGUMENTS 64
/* The text is read again only when it has grown by this part, which keeps the work linear. */
#define GROWTH_DIVISOR 256

static void tell(const spk_output_parser *parser, spk_event_kind kind, spk_slice text) {
    parser->sink.call_event(parser->sink.context, (spk_event){kind, text});
}

static void forget(spk_output_parser *parser) {
    spk_bytes_truncate(&parser->preview.name, 0);
    spk_bytes_truncate(&parser->preview.arguments, 0);
}

static bool goes_on(const spk_call_preview *told, spk_slice name, spk_slice arguments) {
    return spk_slice_is(name, spk_bytes_text(&told->name)) &&
           spk_slice_length(arguments) >= told->arguments.length &&
           memcmp(arguments.start, spk_bytes_text(&told->arguments), told->arguments.length) == 0;
}

static void tell_more(spk_output_parser *parser, spk_slice name, spk_slice arguments) {
    spk_call_preview *told = &parser->preview;
    if (told->name.length == 0) {
        spk_bytes_append(&told->name, name.start, spk_slice_length(name));
        tell(parser, SPK_EVENT_CALL, name);
    }
    arguments.start += told->arguments.length;
    spk_bytes_append(&told->arguments, arguments.start, spk_slice_length(arguments));
    tell(parser, SPK_EVENT_ARGUMENTS, arguments);
    parser->failed |= told->name.failed || told->arguments.failed;
}

void spk_output_preview(spk_output_parser *parser, const spk_call_reader *reader) {
    spk_call_preview *told = &parser->preview;
    size_t length = spk_slice_length(reader->text);
    if (!parser->previews_calls || parser->end != SPK_OUTPUT_MORE ||
        (length >= told->tried && length < told->tried + told->tried / GROWTH_DIVISOR)) {
        return;
    }
    told->tried = length;
    spk_bytes arguments = {0};
    spk_slice name = parser->format->preview_call(reader, &arguments);
    parser->failed |= arguments.failed;
    if (!arguments.failed && arguments.length >= LEAST_ARGUMENTS &&
        spk_find_tool(parser->tools, name) &&
        (told->name.length == 0 || goes_on(told, name, spk_slice_of_bytes(&arguments)))) {
        tell_more(parser, name, spk_slice_of_bytes(&arguments));
    }
    spk_bytes_free(&arguments);
}

void spk_output_break_preview(spk_output_parser *parser) {
    if (parser->preview.name.length > 0) {
        tell(parser, SPK_EVENT_CALL_BROKEN, spk_slice_of(""));
    }
    forget(parser);
}

void spk_output_tell_call(spk_output_parser *parser, const json_t *call) {
    spk_slice name = spk_slice_of_string(json_object_get(call, "name"));
    spk_slice arguments = spk_slice_of_string(json_object_get(call, "arguments"));
    if (!goes_on(&parser->preview, name, arguments)) {
        spk_output_break_preview(parser);
    }
    tell_more(parser, name, arguments);
    tell(parser, SPK_EVENT_CALL_END, spk_slice_of(""));
    forget(parser);
}
