/* From the JSON that models write to valid JSON, with as few changes as that takes. The beginning
 * of a text gives the beginning of its result, so a call can be mended as it streams. */
#include "core/text/chat/formats/format.h"

#include "loader/base/array.h"

/* From after the first quote. False if the text ends inside the string. */
static bool mend_string(spk_slice *text, spk_bytes *out) {
    char quote = text->start[-1];
    spk_bytes_append_text(out, "\"");
    while (text->start < text->end && *text->start != *SPK_MARK) {
        const char *next = text->start++;
        if (*next == quote) {
            spk_bytes_append_text(out, "\"");
            return true;
        }
        if (*next == '\\') {
            if (text->start == text->end || (unsigned char)*text->start > '~') {
                return false;
            }
            bool is_needless = *text->start++ == '\'';
            spk_bytes_append(out, next + is_needless, 2 - is_needless);
        } else if (*next == '"' || *next == '\n') {
            spk_bytes_append_text(out, *next == '"' ? "\\\"" : "\\n");
        } else if ((unsigned char)*next < ' ') {
            spk_bytes_format(out, "\\u%04x", *next);
        } else {
            spk_bytes_append(out, next, 1);
        }
    }
    return false;
}

/* Takes one of Python's words, or else one byte. False if more text would decide which. */
static bool mend_word(spk_slice *text, spk_bytes *out) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < SPK_COUNT(words); i++) {
        if (spk_slice_take(text, words[i][0])) {
            spk_bytes_append_text(out, words[i][1]);
            return true;
        }
        if (spk_slice_may_become(*text, words[i][0])) {
            return false;
        }
    }
    spk_bytes_append(out, text->start++, 1);
    return true;
}

static bool closes(char byte) {
    return byte == '}' || byte == ']';
}

void spk_mend_json(spk_slice text, bool is_whole, spk_bytes *out) {
    size_t depth = 0;
    for (bool more = true; more && text.start < text.end;) {
        char byte = *text.start;
        depth += byte == '{' || byte == '[';
        if (spk_slice_take(&text, "\"") || spk_slice_take(&text, "'")) {
            more = mend_string(&text, out);
        } else if (spk_slice_take(&text, ",")) {
            spk_slice next = spk_slice_trim_start(text);
            more = next.start < next.end;
            spk_bytes_append_text(out, more && !closes(*next.start) ? "," : "");
        } else {
            bool is_last = closes(byte) && --depth == 0;
            more = (unsigned char)byte <= '~' && (is_whole || !is_last) && mend_word(&text, out);
        }
    }
}

spk_slice spk_preview_json_arguments(spk_slice name, spk_slice text, spk_bytes *arguments) {
    text = spk_slice_trim_start(text);
    if (spk_slice_begins(text, "{")) {
        spk_mend_json(text, false, arguments);
    }
    return name;
}

spk_slice spk_preview_json_call(spk_slice text, spk_bytes *arguments) {
    spk_slice_take_next(&text, "[");
    bool named = spk_slice_take_next(&text, "{") && spk_slice_take_next(&text, "\"name\"") &&
                 spk_slice_take_next(&text, ":") && spk_slice_take_next(&text, "\"");
    spk_slice name = spk_take_call_name(&text);
    bool begun = named && spk_slice_take(&text, "\"") && spk_slice_take_next(&text, ",") &&
                 (spk_slice_take_next(&text, "\"arguments\"") ||
                  spk_slice_take_next(&text, "\"parameters\"")) &&
                 spk_slice_take_next(&text, ":");
    return begun ? spk_preview_json_arguments(name, text, arguments) : name;
}
