/* DeepSeek-V4's format. One block holds all of a reply's calls, and each value says whether it is a
 * string or JSON:
 *
 *     <｜DSML｜tool_calls>
 *     <｜DSML｜invoke name="weather">
 *     <｜DSML｜parameter name="days" string="false">2</｜DSML｜parameter>
 *     </｜DSML｜invoke>
 *     </｜DSML｜tool_calls> */
#include "core/text/chat/formats/tagged_call.h"

#define CALLS "<" SPK_DSML "tool_calls>"
#define INVOKE "<" SPK_DSML "invoke name="

static const spk_call_tags tags = {
    .call_open = CALLS,
    .call_close = "</" SPK_DSML "tool_calls>",
    .function_open = INVOKE,
    .function_close = "</" SPK_DSML "invoke>",
    .parameter_open = "<" SPK_DSML "parameter name=",
    .parameter_close = "</" SPK_DSML "parameter>",
};

static spk_call_verdict read_calls(spk_call_reader *reader) {
    return spk_read_call_in_block(&tags, reader);
}

static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    return spk_preview_call_in_block(&tags, reader, arguments);
}

const spk_output_format spk_dsml_format = {
    .signature = CALLS "<" SPK_DSML "invokename=\"look\">",
    .tokens = "",
    .call_openings = {CALLS, INVOKE},
    .read_calls = read_calls,
    .preview_call = preview_call,
};
