/* Gemma 4's format. Arguments are like JSON, but keys are bare, and a string lies unescaped between
 * two quote tokens:
 *
 *     <|channel>thought
 *     ...<channel|><|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|> */
#include "core/text/chat/formats/format.h"

#include "loader/base/json_write.h"

#define OPEN SPK_MARK "<|tool_call>"
#define CLOSE SPK_MARK "<tool_call|>"
#define QUOTE SPK_MARK "<|\"|>"
#define DEPTH_LIMIT 256

static bool take_value(spk_slice *text, spk_bytes *json, unsigned depth);

static void write_string(spk_bytes *json, spk_slice text) {
    spk_bytes plain = {0};
    spk_append_unmarked(&plain, text);
    spk_json_write_string(json, spk_bytes_text(&plain), plain.length);
    json->failed |= plain.failed;
    spk_bytes_free(&plain);
}

/* From after the first quote. A string that is not closed is left open in the JSON too. */
static bool take_string(spk_slice *text, spk_bytes *json) {
    const char *quote = spk_slice_find(*text, QUOTE);
    write_string(json, (spk_slice){text->start, quote ? quote : text->end});
    spk_bytes_truncate(json, json->length - (!quote && !json->failed));
    text->start = quote ? quote + strlen(QUOTE) : text->end;
    return quote != NULL;
}

static bool take_key(spk_slice *text, spk_bytes *json) {
    json_type type = JSON_NULL;
    if (spk_slice_take_next(text, QUOTE)) {
        return take_string(text, json);
    }
    if (spk_slice_begins(*text, "\"")) {
        return spk_take_json(text, json, &type);
    }
    const char *start = text->start;
    while (text->start < text->end && !strchr(SPK_MARK ":,{}\n", *text->start)) {
        text->start++;
    }
    write_string(json, spk_slice_trim_end((spk_slice){start, text->start}));
    return text->start > start;
}

/* From after the opening bracket. The call's last brace may be missing. */
static bool take_items(spk_slice *text, spk_bytes *json, bool keyed, unsigned depth) {
    const char *closing = keyed ? "}" : "]";
    spk_bytes_append_text(json, keyed ? "{" : "[");
    bool more = !spk_slice_begins(spk_slice_trim_start(*text), closing);
    for (const char *separator = ""; more; separator = ", ") {
        spk_bytes_append_text(json, separator);
        if (keyed && !(take_key(text, json) && spk_slice_take_next(text, ":"))) {
            return false;
        }
        spk_bytes_append_text(json, keyed ? ": " : "");
        if (!take_value(text, json, depth + 1)) {
            return false;
        }
        more = spk_slice_take_next(text, ",") &&
               !spk_slice_begins(spk_slice_trim_start(*text), closing);
    }
    spk_bytes_append_text(json, closing);
    return spk_slice_take_next(text, closing) || (depth == 0 && spk_slice_begins(*text, CLOSE));
}

static bool take_value(spk_slice *text, spk_bytes *json, unsigned depth) {
    json_type type = JSON_NULL;
    if (spk_slice_take_next(text, QUOTE)) {
        return take_string(text, json);
    }
    bool keyed = spk_slice_take(text, "{");
    if (keyed || spk_slice_take(text, "[")) {
        return depth < DEPTH_LIMIT && take_items(text, json, keyed, depth);
    }
    return spk_take_json(text, json, &type);
}

/* From the call's opening token. */
static spk_slice take_name(spk_slice *text) {
    text->start += strlen(OPEN);
    spk_slice_take_next(text, "call:");
    return spk_take_call_name(text);
}

/* Only inside a string is all that was written so far sure to stay. */
static spk_slice preview_call(const spk_call_reader *reader, spk_bytes *arguments) {
    spk_slice rest = reader->text;
    spk_slice name = take_name(&rest);
    bool in_string = false;
    spk_slice searched = rest;
    for (const char *quote; (quote = spk_slice_find(searched, QUOTE)); searched.start = quote + 1) {
        in_string = !in_string;
    }
    if (in_string && spk_slice_take_next(&rest, "{") &&
        (take_items(&rest, arguments, true, 0) || rest.start < rest.end)) {
        spk_bytes_truncate(arguments, 0);
    }
    return name;
}

static spk_call_verdict read_calls(spk_call_reader *reader) {
    spk_slice rest = reader->text;
    spk_slice name = take_name(&rest);
    spk_bytes json = {0};
    bool read = spk_slice_length(name) > 0 && spk_slice_take_next(&rest, "{") &&
                take_items(&rest, &json, true, 0);
    read = read && (spk_slice_take_next(&rest, CLOSE) || spk_slice_begins(rest, OPEN) ||
                    (rest.start == rest.end && reader->end != SPK_OUTPUT_MORE));
    if (read) {
        spk_reader_add_call(reader, name, spk_slice_of_bytes(&json));
        reader->text = rest;
    }
    reader->failed |= json.failed;
    spk_bytes_free(&json);
    return read ? SPK_CALL_WHOLE : spk_reader_reject(reader, rest, CLOSE);
}

const spk_output_format spk_gemma4_format = {
    .signature = "<|turn>model",
    .tokens = "<|tool_call> <tool_call|> <|\"|> <|channel> <channel|> <|tool_response> "
              "<tool_response|>",
    .reasoning_openings = {SPK_MARK "<|channel>thought", SPK_MARK "<|channel>"},
    .reasoning_close = SPK_MARK "<channel|>",
    .call_openings = {OPEN},
    .read_calls = read_calls,
    .preview_call = preview_call,
    /* After results, the template writes a call's content, ends the turn, and opens no other. */
    .turn_end = "<turn|>\n",
    .turn_start = "<|turn>model\n",
};
