/* Mistral's formats, in which each word in brackets is a token. Older models write one list, and
 * newer ones each call by itself, some with [CALL_ID] and an id before [ARGS]:
 *
 *     [TOOL_CALLS][{"name": "weather", "arguments": {"days": 2}}]
 *     [TOOL_CALLS]weather[ARGS]{"days": 2} */
#include "core/text/chat/formats/format.h"

#define CALLS SPK_MARK "[TOOL_CALLS]"
#define ARGUMENTS SPK_MARK "[ARGS]"

/* All before the arguments. */
static spk_slice take_name(spk_slice *text) {
    spk_slice name = spk_take_call_name(text);
    if (spk_slice_take_next(text, SPK_MARK "[CALL_ID]")) {
        spk_take_call_name(text); /* clients get an id of ours */
    }
    spk_slice_take_next(text, ARGUMENTS);
    return name;
}

static bool take_named_call(spk_call_reader *reader, spk_slice *text) {
    spk_slice name = take_name(text);
    spk_bytes arguments = {0};
    bool read = spk_slice_length(name) > 0 && spk_take_json_arguments(text, &arguments);
    if (read) {
        spk_reader_add_call(reader, name, spk_slice_of_bytes(&arguments));
    }
    reader->failed |= arguments.failed;
    spk_bytes_free(&arguments);
    return read;
}

/* A call has no closing token, so it lasts until the next one, or the end of the reply. */
static spk_call_verdict read_calls(spk_call_reader *reader) {
    spk_slice rest =
        spk_slice_trim_start((spk_slice){reader->text.start + strlen(CALLS), reader->text.end});
    const char *next = spk_slice_find(rest, CALLS);
    if (!next && reader->end == SPK_OUTPUT_MORE) {
        return spk_reader_await(reader, CALLS);
    }
    spk_call_reader call = *reader;
    call.end = next ? SPK_OUTPUT_ENDED : reader->end;
    rest.end = next ? next : rest.end;
    bool listed = spk_slice_begins(rest, "[") || spk_slice_begins(rest, "{");
    bool read = listed ? spk_take_json_calls(&call, &rest, NULL) : take_named_call(&call, &rest);
    read = read && !spk_slice_begins(spk_slice_trim_start(rest), ",");
    reader->calls = call.calls;
    reader->failed = call.failed;
    reader->text.start = read ? rest.start : rest.end;
    return read ? SPK_CALL_WHOLE : SPK_CALL_MALFORMED;
}

static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    spk_slice rest =
        spk_slice_trim_start((spk_slice){reader->text.start + strlen(CALLS), reader->text.end});
    if (spk_slice_begins(rest, "[") || spk_slice_begins(rest, "{")) {
        return spk_preview_json_call(rest, arguments);
    }
    spk_slice name = take_name(&rest);
    return spk_preview_json_arguments(name, rest, arguments);
}

#define MISTRAL                                                                                    \
    .tokens = "[TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK]",                                    \
    .reasoning_openings = {SPK_MARK "[THINK]"}, .reasoning_close = SPK_MARK "[/THINK]",            \
    .call_openings = {CALLS}, .read_calls = read_calls, .preview_call = preview_call

const spk_output_format spk_mistral_list_format = {
    MISTRAL,
    .signature = "[TOOL_CALLS][{",
};

const spk_output_format spk_mistral_format = {
    MISTRAL,
    .signature = "[TOOL_CALLS]look",
};
