/* The format of GLM-4.6 to 5.3. The first of those puts a line end after each name and value:
 *
 *     <tool_call>weather<arg_key>days</arg_key><arg_value>2</arg_value></tool_call> */
#include "core/text/chat/formats/tagged_call.h"

static const spk_call_tags tags = {
    .function_open = SPK_QWEN_CALL_OPEN,
    .function_close = SPK_QWEN_CALL_CLOSE,
    .parameter_open = SPK_GLM_KEY_OPEN,
    .parameter_close = SPK_GLM_VALUE_CLOSE,
    .key_close = SPK_GLM_KEY_CLOSE,
    .value_open = SPK_GLM_VALUE_OPEN,
};

static spk_call_verdict read_calls(spk_call_reader *reader) {
    return spk_read_tagged_call(&tags, reader, reader->text, true);
}

static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    return spk_preview_tagged_call(&tags, reader->tools, reader->text, arguments);
}

const spk_output_format spk_glm_format = {
    .signature = SPK_QWEN_CALL_OPEN "look" SPK_GLM_KEY_OPEN,
    .tokens = "",
    .call_openings = {SPK_QWEN_CALL_OPEN},
    .read_calls = read_calls,
    .preview_call = preview_call,
};
