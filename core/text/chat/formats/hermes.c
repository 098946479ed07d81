/* The format of Hermes, Qwen2.5 and Qwen3:
 *
 *     <tool_call>
 *     {"name": "weather", "arguments": {"days": 2}}
 *     </tool_call> */
#include "core/text/chat/formats/tagged_call.h"

#define OPEN SPK_QWEN_CALL_OPEN
#define CLOSE SPK_QWEN_CALL_CLOSE

static spk_call_verdict read_json(spk_call_reader *reader, spk_slice rest) {
    spk_slice after;
    do {
        if (!spk_take_json_calls(reader, &rest, CLOSE)) {
            return spk_reader_reject(reader, rest, CLOSE);
        }
        for (after = rest; spk_slice_take_next(&after, "}");) {
            rest = after; /* a brace too many */
        }
    } while (spk_slice_begins(after, "{"));
    if (spk_slice_take(&after, CLOSE)) {
        rest = after;
    } else if (spk_slice_may_become(after, CLOSE)) {
        if (reader->end == SPK_OUTPUT_MORE) {
            return spk_reader_await(reader, CLOSE);
        }
        rest.start = rest.end;
    } else if (*after.start && strchr(",:\"]", *after.start)) {
        /* A brace came too soon, and the arguments go on. */
        return spk_reader_reject(reader, after, CLOSE);
    }
    reader->text = rest;
    return SPK_CALL_WHOLE;
}

spk_call_verdict spk_read_qwen_calls(spk_call_reader *reader) {
    spk_slice rest = reader->text;
    bool announced = spk_slice_take(&rest, OPEN);
    rest = spk_slice_trim_start(rest);
    if (spk_slice_begins(rest, SPK_QWEN_FUNCTION_OPEN)) {
        return spk_read_tagged_call(&spk_qwen_xml_tags, reader, rest, announced);
    }
    if (spk_slice_begins(rest, "{") || spk_slice_begins(rest, "[")) {
        return read_json(reader, rest);
    }
    return spk_slice_may_become(rest, SPK_QWEN_FUNCTION_OPEN) ? SPK_CALL_UNFINISHED
                                                              : SPK_CALL_MALFORMED;
}

spk_slice spk_preview_qwen_call(const spk_call_reader *reader, spk_bytes *arguments) {
    spk_slice rest = reader->text;
    if (!spk_slice_take(&rest, OPEN) && !reader->at_line_start) {
        return spk_slice_of("");
    }
    rest = spk_slice_trim_start(rest);
    return spk_slice_begins(rest, SPK_QWEN_FUNCTION_OPEN)
               ? spk_preview_tagged_call(&spk_qwen_xml_tags, reader->tools, rest, arguments)
               : spk_preview_json_call(rest, arguments);
}

const spk_output_format spk_hermes_format = {
    .signature = OPEN "{",
    .lookalike = OPEN "look", /* GLM */
    .tokens = "",
    .call_openings = {OPEN, SPK_QWEN_FUNCTION_OPEN},
    .read_calls = spk_read_qwen_calls,
    .preview_call = spk_preview_qwen_call,
};
