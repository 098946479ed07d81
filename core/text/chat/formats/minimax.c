/* The format of MiniMax-M2. One block holds all of a reply's calls:
 *
 *     <minimax:tool_call>
 *     <invoke name="weather">
 *     <parameter name="days">2</parameter>
 *     </invoke>
 *     </minimax:tool_call> */
#include "core/text/chat/formats/tagged_call.h"

#define INVOKE "<invoke name="

static const spk_call_tags tags = {
    .call_open = SPK_MINIMAX_CALLS_OPEN,
    .call_close = SPK_MINIMAX_CALLS_CLOSE,
    .function_open = INVOKE,
    .function_close = "</invoke>",
    .parameter_open = "<parameter name=",
    .parameter_close = "</parameter>",
};

/* A call that follows another is in the same block. */
static bool take_announcement(const spk_call_reader *reader, spk_slice *rest) {
    bool announced = spk_slice_take(rest, tags.call_open) || reader->after_call;
    *rest = spk_slice_trim_start(*rest);
    return announced;
}

static spk_call_verdict read_calls(spk_call_reader *reader) {
    spk_slice rest = reader->text;
    bool announced = take_announcement(reader, &rest);
    if (spk_slice_begins(rest, INVOKE)) {
        return spk_read_tagged_call(&tags, reader, rest, announced);
    }
    return spk_slice_may_become(rest, INVOKE) ? SPK_CALL_UNFINISHED : SPK_CALL_MALFORMED;
}

static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    spk_slice rest = reader->text;
    return take_announcement(reader, &rest) || reader->at_line_start
               ? spk_preview_tagged_call(&tags, reader->tools, rest, arguments)
               : spk_slice_of("");
}

const spk_output_format spk_minimax_format = {
    .signature = SPK_MINIMAX_CALLS_OPEN "<invokename=\"look\">",
    .tokens = "",
    .call_openings = {SPK_MINIMAX_CALLS_OPEN, INVOKE},
    .read_calls = read_calls,
    .preview_call = preview_call,
};
