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

static spk_call_verdict read_calls(spk_call_reader *reader) {
    return spk_read_call_in_block(&tags, reader);
}

static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    return spk_preview_call_in_block(&tags, reader, arguments);
}

const spk_output_format spk_minimax_format = {
    .signature = SPK_MINIMAX_CALLS_OPEN "<invokename=\"look\">",
    .tokens = "",
    .call_openings = {SPK_MINIMAX_CALLS_OPEN, INVOKE},
    .read_calls = read_calls,
    .preview_call = preview_call,
};
