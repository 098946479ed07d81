/* A custom tool's input: the one string in the arguments that the model writes. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "tools/sparkplug/serve/api/responses.h"

#include <ctype.h>

#define ESCAPE_BYTES 6 /* of \u0000 */

/* NULL if they are no JSON together. */
static json_t *parse_between(const char *opening, spk_slice text, const char *ending) {
    spk_bytes whole = {0};
    json_t *value = NULL;
    spk_bytes_append_text(&whole, opening);
    spk_bytes_append(&whole, text.start, spk_slice_length(text));
    spk_bytes_append_text(&whole, ending);
    (void)spk_json_parse(spk_bytes_text(&whole), whole.length, JSON_DECODE_ANY, &value, NULL,
                         &(spk_error){0});
    spk_bytes_free(&whole);
    return value;
}

/* Of the arguments, once they have lost their last `dropped` bytes and are closed with `ending`. */
static json_t *input_of(const reply_part *part, size_t dropped, const char *ending) {
    spk_slice text = spk_slice_of_bytes(&part->text);
    json_t *arguments = parse_between("", (spk_slice){text.start, text.end - dropped}, ending);
    json_t *input = json_object_get(arguments, SPK_CUSTOM_INPUT);
    input = json_is_string(input) ? json_incref(input) : NULL;
    json_decref(arguments);
    return input;
}

json_t *responses_custom_input(const reply_part *part) {
    json_t *input = input_of(part, 0, "");
    if (input || !part->broken) {
        return input;
    }
    /* The call broke off after its string, inside it, or inside an escape. */
    input = input_of(part, 0, "}");
    for (size_t i = 0; !input && i < SPK_MIN(part->text.length, ESCAPE_BYTES); i++) {
        input = input_of(part, i, "\"}");
    }
    return input ? input : json_string("");
}

/* The bytes of the escape with which the text begins; 0 if more of it may come. */
static size_t measure_escape(spk_slice text) {
    size_t left = spk_slice_length(text);
    size_t length = spk_slice_begins(text, "\\u") ? ESCAPE_BYTES : 2;
    if (length == ESCAPE_BYTES && left >= length && tolower((unsigned char)text.start[2]) == 'd' &&
        strchr("89abAB", text.start[3])) {
        /* The first half of a surrogate pair. */
        spk_slice next = {text.start + length, text.end};
        bool may_pair = spk_slice_begins(next, "\\u") || spk_slice_may_become(next, "\\u");
        length += may_pair ? ESCAPE_BYTES : 0;
    }
    return length <= left ? length : 0;
}

json_t *responses_more_custom_input(reply_part *part) {
    spk_slice all = spk_slice_of_bytes(&part->text);
    spk_slice rest = {all.start + part->decoded, all.end};
    if (part->decoded == 0 &&
        !(spk_slice_take_next(&rest, "{") &&
          spk_slice_take_next(&rest, "\"" SPK_CUSTOM_INPUT "\"") &&
          spk_slice_take_next(&rest, ":") && spk_slice_take_next(&rest, "\""))) {
        return NULL;
    }
    const char *start = rest.start;
    for (size_t length = 1; length > 0 && rest.start < rest.end && *rest.start != '"';) {
        length = *rest.start == '\\' ? measure_escape(rest) : 1;
        rest.start += length;
    }
    json_t *more = parse_between("\"", (spk_slice){start, rest.start}, "\"");
    part->decoded = more ? (size_t)(rest.start - all.start) : part->decoded;
    return more;
}
