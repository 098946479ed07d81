/* From a model's text to a call's name and arguments. */
#include "tools/sparkplug/serve/calls.h"

#include "loader/base/bytes.h"
#include "loader/base/json.h"

#include <stdlib.h>

#define PARAMETER_OPEN "<parameter="
#define PARAMETER_CLOSE "</parameter>"
#define MAX_NAME 256

/* Numbers are only checked here and pass on as they were written, so none is too large. */
#define ANY_VALUE JSON_DECODE_ANY

const json_t *call_find_tool(const json_t *tools, const char *name, size_t length) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const json_t *function = json_object_get(tool, "function");
        function = function ? function : tool;
        const char *known = json_string_value(json_object_get(function, "name"));
        if (known && slice_is((slice){name, name + length}, known)) {
            return function;
        }
    }
    return NULL;
}

/* NULL for bad syntax, and for a lack of memory, which also sets `starved`. */
static json_t *parse(slice text, size_t flags, json_error_t *problem, bool *starved) {
    json_t *value = NULL;
    spk_error error = {0};
    *starved |= spk_json_parse(text.start, slice_length(text), ANY_VALUE | flags, &value, problem,
                               &error) != SPK_OK;
    return value;
}

/* The JSON value at the start, which it moves past; or NULL. */
static json_t *take_value(slice *text, json_error_t *problem, bool *starved) {
    *text = slice_trim_start(*text);
    json_t *value = parse(*text, JSON_DISABLE_EOF_CHECK, problem, starved);
    text->start += value ? problem->position : 0;
    return value;
}

/* JSON_NULL also if it is no JSON at all; `valid` tells which. */
static json_type type_of(slice text, bool *valid, bool *starved) {
    json_t *value = parse(text, 0, NULL, starved);
    json_type type = spk_json_is_number(value) ? JSON_REAL : value ? json_typeof(value) : JSON_NULL;
    *valid = value != NULL;
    json_decref(value);
    return type;
}

/* The text of a member's value, in an object that is known to be valid. */
static slice find_member(slice object, const char *wanted, bool *starved) {
    slice found = {object.start, object.start};
    json_error_t problem;
    for (object.start++; !slice_take_next(&object, "}"); slice_take_next(&object, ",")) {
        json_t *key = take_value(&object, &problem, starved);
        slice_take_next(&object, ":");
        const char *start = slice_trim_start(object).start;
        json_t *value = take_value(&object, &problem, starved);
        bool read = json_is_string(key) && value;
        if (read && strcmp(json_string_value(key), wanted) == 0) {
            found = (slice){start, object.start};
        }
        json_decref(key);
        json_decref(value);
        if (!read) {
            break;
        }
    }
    return found;
}

static json_t *make_call(const char *name, size_t name_length, slice arguments) {
    return json_pack("{s:s%, s:s%}", "name", name, name_length, "arguments", arguments.start,
                     slice_length(arguments));
}

call_verdict call_read_json(slice *text, json_t **call) {
    slice rest = *text;
    json_error_t problem;
    bool starved = false;
    json_t *object = take_value(&rest, &problem, &starved);
    if (starved) {
        *call = NULL;
        return CALL_WHOLE;
    }
    if (!object) {
        return rest.start + problem.position == rest.end ? CALL_UNFINISHED : CALL_MALFORMED;
    }
    const json_t *name = json_object_get(object, "name");
    const char *key = json_object_get(object, "arguments") ? "arguments" : "parameters";
    const json_t *given = json_object_get(object, key);
    slice arguments = find_member(*text, key, &starved);
    if (!given || json_is_null(given)) {
        arguments.start = "{}";
        arguments.end = arguments.start + 2;
    } else if (json_is_string(given)) {
        arguments.start = json_string_value(given);
        arguments.end = arguments.start + json_string_length(given);
    }
    bool valid = false;
    valid = json_string_length(name) > 0 && type_of(arguments, &valid, &starved) == JSON_OBJECT;
    if (valid || starved) {
        *call = starved ? NULL
                        : make_call(json_string_value(name), json_string_length(name), arguments);
        *text = rest;
    }
    json_decref(object);
    return valid || starved ? CALL_WHOLE : CALL_MALFORMED;
}

/* Whether a schema names the type: alone, in a list, or in one of its alternatives. */
static bool allows(const json_t *schema, const char *type) {
    if (json_is_string(schema)) {
        return strcmp(json_string_value(schema), type) == 0;
    }
    for (size_t i = 0; i < json_array_size(schema); i++) {
        if (allows(json_array_get(schema, i), type)) {
            return true;
        }
    }
    bool lists_text = json_is_string(json_array_get(json_object_get(schema, "enum"), 0));
    return json_is_object(schema) && ((lists_text && strcmp(type, "string") == 0) ||
                                      allows(json_object_get(schema, "type"), type) ||
                                      allows(json_object_get(schema, "anyOf"), type) ||
                                      allows(json_object_get(schema, "oneOf"), type));
}

static void append_quoted(spk_bytes *out, slice text) {
    json_t *string = json_stringn(text.start, slice_length(text));
    char *quoted = json_dumps(string, JSON_ENCODE_ANY);
    spk_bytes_append_text(out, quoted ? quoted : "");
    out->failed |= !quoted;
    free(quoted);
    json_decref(string);
}

static void append_value(spk_bytes *out, slice value, const json_t *schema) {
    /* Templates print earlier calls' scalars as Python does, and models follow them. */
    static const char *const python[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    slice bare = slice_trim(value);
    for (size_t i = 0; i < sizeof python / sizeof python[0]; i++) {
        if (slice_is(bare, python[i][0])) {
            bare = (slice){python[i][1], python[i][1] + strlen(python[i][1])};
        }
    }
    bool valid = false;
    json_type type = type_of(bare, &valid, &out->failed);
    if (allows(schema, "string")) {
        valid = valid && ((type == JSON_NULL && allows(schema, "null")) ||
                          (type == JSON_ARRAY && allows(schema, "array")) ||
                          (type == JSON_OBJECT && allows(schema, "object")));
    }
    if (valid) {
        spk_bytes_append(out, bare.start, slice_length(bare));
        return;
    }
    /* One line end on each side belongs to the format, and any other to the value. */
    slice_take(&value, "\n");
    value.end -= value.end > value.start && value.end[-1] == '\n';
    append_quoted(out, value);
}

/* The rest of an opening tag: a name, and ">". */
static call_verdict take_name(slice *text, slice *name) {
    const char *end = text->start;
    while (end < text->end && *end != '>' && *end != '<' && *end != '\n' &&
           end - text->start < MAX_NAME) {
        end++;
    }
    if (end == text->end) {
        return CALL_UNFINISHED;
    }
    *name = slice_trim((slice){text->start, end});
    text->start = end + 1;
    return *end == '>' && slice_length(*name) > 0 ? CALL_WHOLE : CALL_MALFORMED;
}

/* A value may itself hold the closing tag: the real one is followed by another of the format. */
static call_verdict take_bare_value(slice *text, slice *value) {
    slice rest = *text;
    for (const char *close = NULL; (close = slice_find(rest, PARAMETER_CLOSE));) {
        rest.start = close + strlen(PARAMETER_CLOSE);
        slice next = rest;
        if (slice_take_next(&next, PARAMETER_OPEN) || slice_take(&next, FUNCTION_CLOSE)) {
            *value = (slice){text->start, close};
            *text = rest;
            return CALL_WHOLE;
        }
    }
    return CALL_UNFINISHED;
}

static call_verdict take_parameters(slice *text, const json_t *schemas, spk_bytes *arguments) {
    spk_bytes_append_text(arguments, "{");
    for (const char *separator = ""; slice_take_next(text, PARAMETER_OPEN); separator = ", ") {
        slice key;
        slice value;
        call_verdict verdict = take_name(text, &key);
        if (verdict != CALL_WHOLE || (verdict = take_bare_value(text, &value)) != CALL_WHOLE) {
            return verdict;
        }
        char name[MAX_NAME + 1] = {0};
        memcpy(name, key.start, slice_length(key));
        spk_bytes_append_text(arguments, separator);
        append_quoted(arguments, key);
        spk_bytes_append_text(arguments, ": ");
        append_value(arguments, value, json_object_get(schemas, name));
    }
    spk_bytes_append_text(arguments, "}");
    return slice_take(text, FUNCTION_CLOSE) ? CALL_WHOLE : CALL_MALFORMED;
}

call_verdict call_read_tagged(slice *text, const json_t *tools, json_t **call) {
    slice rest = {text->start + strlen(FUNCTION_OPEN), text->end};
    slice name;
    call_verdict verdict = take_name(&rest, &name);
    if (verdict != CALL_WHOLE) {
        return verdict;
    }
    const json_t *tool = call_find_tool(tools, name.start, slice_length(name));
    spk_bytes arguments = {0};
    verdict = take_parameters(
        &rest, json_object_get(json_object_get(tool, "parameters"), "properties"), &arguments);
    if (verdict == CALL_WHOLE) {
        *call = arguments.failed
                    ? NULL
                    : make_call(name.start, slice_length(name),
                                (slice){arguments.data, arguments.data + arguments.length});
        *text = rest;
    }
    spk_bytes_free(&arguments);
    return verdict;
}
