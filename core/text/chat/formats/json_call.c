/* Tool calls and arguments that are written in JSON, which most formats have somewhere. */
#include "core/text/chat/formats/format.h"

#include "loader/base/json.h"

#define PREFIX (JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | SPK_JSON_FINITE)

/* NULL for bad syntax, and for a lack of memory, which sets `failed`. */
static json_t *take_value(spk_slice *text, size_t flags, bool *failed) {
    json_t *value = NULL;
    json_error_t problem;
    spk_error error;
    *failed |= spk_json_parse(text->start, spk_slice_length(*text), PREFIX | flags, &value,
                              &problem, &error) != SPK_OK;
    text->start += problem.position;
    return value;
}

bool spk_take_json(spk_slice *text, spk_bytes *out, json_type *type) {
    spk_slice whole = spk_slice_trim_start(*text);
    *text = whole;
    json_t *value = take_value(text, 0, &out->failed);
    if (value) {
        spk_bytes_append(out, whole.start, (size_t)(text->start - whole.start));
    } else if (text->start < text->end) {
        *text = whole;
        value = take_value(text, SPK_JSON_LENIENT, &out->failed);
        if (value) {
            spk_mend_json((spk_slice){whole.start, text->start}, true, out);
        }
    }
    if (!value) {
        return false;
    }
    *type = spk_json_is_number(value) ? JSON_REAL : json_typeof(value);
    json_decref(value);
    return true;
}

bool spk_take_json_arguments(spk_slice *text, spk_bytes *out) {
    json_type type = JSON_NULL;
    size_t start = out->length;
    spk_slice again = *text;
    if (!spk_take_json(text, out, &type)) {
        return false;
    }
    if (type == JSON_OBJECT) {
        return true;
    }
    spk_bytes_truncate(out, start);
    json_t *string = take_value(&again, SPK_JSON_LENIENT, &out->failed);
    spk_slice inner = spk_slice_trim(spk_slice_of_string(string));
    bool read = type == JSON_NULL || (type == JSON_STRING && spk_slice_length(inner) == 0);
    if (read) {
        spk_bytes_append_text(out, "{}");
    } else if (type == JSON_STRING) {
        read = spk_take_json(&inner, out, &type) && type == JSON_OBJECT && inner.start == inner.end;
    }
    json_decref(string);
    return read;
}

typedef struct members {
    json_t *name;
    spk_bytes arguments;
    bool has_others; /* they may be arguments that have lost their braces */
} members;

static bool take_member(spk_slice *text, members *found) {
    bool *failed = &found->arguments.failed;
    json_t *string = take_value(text, SPK_JSON_LENIENT, failed);
    spk_slice key = spk_slice_of_string(string);
    bool read = json_is_string(string) && spk_slice_take_next(text, ":");
    if (read && (spk_slice_is(key, "arguments") || spk_slice_is(key, "parameters"))) {
        read = found->arguments.length == 0 && spk_take_json_arguments(text, &found->arguments);
    } else if (read && spk_slice_is(key, "name")) {
        read = !found->name && (found->name = take_value(text, SPK_JSON_LENIENT, failed));
    } else if (read) {
        json_t *value = take_value(text, SPK_JSON_LENIENT, failed);
        found->has_others |= !spk_slice_is(key, "id") && !spk_slice_is(key, "type");
        read = value != NULL;
        json_decref(value);
    }
    json_decref(string);
    return read;
}

static bool take_closing(const spk_call_reader *reader, spk_slice *text, const char *bracket,
                         const char *closer) {
    return spk_slice_take_next(text, bracket) || (closer && spk_slice_begins(*text, closer)) ||
           (text->start == text->end && reader->end == SPK_OUTPUT_ENDED);
}

static bool take_call(spk_call_reader *reader, spk_slice *text, const char *closer) {
    members found = {0};
    bool read = spk_slice_take_next(text, "{") && take_member(text, &found);
    while (read && spk_slice_take_next(text, ",") &&
           !spk_slice_begins(spk_slice_trim_start(*text), "}")) {
        read = take_member(text, &found);
    }
    bool has_arguments = found.arguments.length > 0;
    read = read && json_string_length(found.name) > 0 &&
           (has_arguments ? take_closing(reader, text, "}", closer)
                          : !found.has_others && spk_slice_take(text, "}"));
    if (read) {
        spk_reader_add_call(reader, spk_slice_of_string(found.name),
                            has_arguments ? spk_slice_of_bytes(&found.arguments)
                                          : spk_slice_of("{}"));
    }
    reader->failed |= found.arguments.failed;
    spk_bytes_free(&found.arguments);
    json_decref(found.name);
    return read;
}

bool spk_take_json_calls(spk_call_reader *reader, spk_slice *text, const char *closer) {
    if (!spk_slice_take_next(text, "[")) {
        return take_call(reader, text, closer);
    }
    do {
        if (!take_call(reader, text, closer)) {
            return false;
        }
    } while (spk_slice_take_next(text, ",") && !spk_slice_begins(spk_slice_trim_start(*text), "]"));
    return take_closing(reader, text, "]", closer);
}
