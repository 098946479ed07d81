/* The format of Llama 3.1 to 3.3. The whole reply is the call, at times after <|python_tag|>:
 *
 *     {"name": "weather", "parameters": {"days": 2}}
 *
 * An answer may be JSON too, so without that token the name must be one of the tools'. */
#include "core/text/chat/formats/format.h"

#define PYTHON_TAG "<|python_tag|>"

static bool has_only_known_names(const spk_call_reader *reader) {
    for (size_t i = 0; i < json_array_size(reader->calls); i++) {
        const json_t *name = json_object_get(json_array_get(reader->calls, i), "name");
        if (!spk_find_tool(reader->tools, spk_slice_of_string(name))) {
            return false;
        }
    }
    return true;
}

/* Lets any other JSON stream as the answer that it is. */
static bool may_be_call(spk_slice text) {
    static const char *const keys[] = {"\"name\"", "\"type\"", "\"parameters\"", "\"arguments\""};
    if (!spk_slice_take_next(&text, "{")) {
        return text.start == text.end;
    }
    text = spk_slice_trim_start(text);
    for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++) {
        if (spk_slice_begins(text, keys[i]) || spk_slice_may_become(text, keys[i])) {
            return true;
        }
    }
    return false;
}

static spk_call_verdict read_calls(spk_call_reader *reader) {
    spk_slice rest = reader->text;
    bool announced = spk_slice_take(&rest, SPK_MARK PYTHON_TAG);
    if (!may_be_call(rest)) {
        return SPK_CALL_MALFORMED;
    }
    if (reader->end == SPK_OUTPUT_MORE) {
        return SPK_CALL_UNFINISHED;
    }
    do {
        if (!spk_take_json_calls(reader, &rest, NULL)) {
            return SPK_CALL_UNFINISHED;
        }
        while (spk_slice_take_next(&rest, ";") || spk_slice_take(&rest, SPK_MARK PYTHON_TAG)) {
        }
    } while (rest.start < rest.end);
    reader->text = rest;
    return announced || has_only_known_names(reader) ? SPK_CALL_WHOLE : SPK_CALL_MALFORMED;
}

static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    spk_slice rest = reader->text;
    spk_slice_take(&rest, SPK_MARK PYTHON_TAG);
    return spk_preview_json_call(rest, arguments);
}

const spk_output_format spk_llama3_format = {
    .signature = "<|end_header_id|>{\"name\":\"look\",\"parameters\":",
    .tokens = "<|end_header_id|> " PYTHON_TAG,
    .reply_opening = "{",
    .call_openings = {SPK_MARK PYTHON_TAG},
    .read_calls = read_calls,
    .preview_call = preview_call,
};
