/* The format of Qwen3-Coder, Qwen3.5 and Nemotron:
 *
 *     <tool_call>
 *     <function=weather>
 *     <parameter=days>
 *     2
 *     </parameter>
 *     </function>
 *     </tool_call> */
#include "core/text/chat/formats/tagged_call.h"

const spk_call_tags spk_qwen_xml_tags = {
    .call_open = SPK_QWEN_CALL_OPEN,
    .call_close = SPK_QWEN_CALL_CLOSE,
    .function_open = SPK_QWEN_FUNCTION_OPEN,
    .function_close = "</function>",
    .parameter_open = "<parameter=",
    .parameter_close = "</parameter>",
    .frames_values = true,
};

const spk_output_format spk_qwen_xml_format = {
    .signature = SPK_QWEN_CALL_OPEN SPK_QWEN_FUNCTION_OPEN,
    .tokens = "",
    .call_openings = {SPK_QWEN_CALL_OPEN, SPK_QWEN_FUNCTION_OPEN},
    .read_calls = spk_read_qwen_calls,
    .preview_call = spk_preview_qwen_call,
};
