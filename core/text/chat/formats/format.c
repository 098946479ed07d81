/* The table of output formats, and what their readers share. */
#include "core/text/chat/formats/format.h"

const spk_output_format spk_plain_format = {.tokens = ""};

const spk_output_format *const spk_output_formats[] = {
    &spk_harmony_format,
    &spk_gemma4_format,
    &spk_mistral_list_format,
    &spk_mistral_format,
    &spk_llama3_format,
    &spk_minimax_format,
    &spk_dsml_format,
    &spk_glm_format,
    &spk_qwen_xml_format,
    &spk_hermes_format,
    NULL,
};

const json_t *spk_find_tool(const json_t *tools, spk_slice name) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const json_t *function = json_object_get(tool, "function");
        function = function ? function : tool;
        const char *known = json_string_value(json_object_get(function, "name"));
        if (known && spk_slice_is(name, known)) {
            return function;
        }
    }
    return NULL;
}

void spk_append_unmarked(spk_bytes *out, spk_slice text) {
    for (const char *mark; (mark = spk_slice_find(text, SPK_MARK)); text.start = mark + 1) {
        spk_bytes_append(out, text.start, (size_t)(mark - text.start));
    }
    spk_bytes_append(out, text.start, spk_slice_length(text));
}

spk_slice spk_take_call_name(spk_slice *text) {
    spk_slice name = {text->start, text->start};
    while (name.end < text->end && (unsigned char)*name.end > ' ' &&
           !strchr(SPK_MARK "{}[]()<>\"'`,", *name.end)) {
        name.end++;
    }
    text->start = name.end;
    return name;
}

void spk_reader_add_call(spk_call_reader *reader, spk_slice name, spk_slice arguments) {
    json_t *call = json_pack("{s:s%, s:s%}", "name", name.start, spk_slice_length(name),
                             "arguments", arguments.start, spk_slice_length(arguments));
    reader->calls = reader->calls ? reader->calls : json_array();
    reader->failed |= json_array_append_new(reader->calls, call) != 0;
}

spk_call_verdict spk_reader_await(spk_call_reader *reader, const char *awaited) {
    reader->awaited = awaited;
    return SPK_CALL_UNFINISHED;
}

spk_call_verdict spk_reader_reject(spk_call_reader *reader, spk_slice rest, const char *closer) {
    const char *close = spk_slice_find(rest, closer);
    if (!close) {
        return spk_reader_await(reader, closer);
    }
    reader->text.start = close + strlen(closer);
    return SPK_CALL_MALFORMED;
}
