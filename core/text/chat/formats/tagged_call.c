/* Calls in which each argument lies between tags of its own, as in Qwen3-Coder's format.
 *
 * Nothing in a value is escaped, so it may hold any of these tags, and models at times drop one.
 * A call is therefore read in two passes: first where it ends, and then where its values part. */
#include "core/text/chat/formats/tagged_call.h"

#include "core/text/chat/schema.h"
#include "loader/base/array.h"
#include "loader/base/json_write.h"

#define IS_STRING "\" string=\"true\""
#define IS_JSON "\" string=\"false\""

enum {
    CLOSES_PARAMETER = 1,
    CLOSES_FUNCTION = 2,
    CLOSES_CALL = 4,
    CLOSES_ARGUMENTS = CLOSES_PARAMETER | CLOSES_FUNCTION,
};

/* An opening tag, or as many of the three closing tags as stand together in their order. */
typedef struct tag {
    spk_slice span;
    spk_slice key; /* of a parameter */
    unsigned closes;
} tag;

static bool take_name(spk_slice *text, const char *opening, spk_slice *name) {
    if (!spk_slice_take(text, opening)) {
        return false;
    }
    const char *start = text->start;
    while (text->start < text->end && !strchr("<>\n", *text->start) &&
           text->start - start < SPK_CALL_NAME_LIMIT) {
        text->start++;
    }
    *name = spk_slice_trim((spk_slice){start, text->start});
    const char *attribute = spk_slice_find(*name, IS_STRING);
    attribute = attribute ? attribute : spk_slice_find(*name, IS_JSON);
    name->end = attribute ? attribute + 1 : name->end;
    if (spk_slice_length(*name) > 2 && *name->start == '"' && name->end[-1] == '"') {
        *name = (spk_slice){name->start + 1, name->end - 1};
    }
    return spk_slice_length(*name) > 0;
}

/* Text that is only a beginning of the word is used up. */
static bool take_awaited(spk_slice *text, const char *word) {
    bool taken = spk_slice_take_next(text, word);
    text->start = !taken && spk_slice_may_become(*text, word) ? text->end : text->start;
    return taken;
}

/* The two opening tags. If one is not there, the text moves to where that became clear. */
static bool take_function(const spk_call_tags *tags, spk_slice *text, spk_slice *name) {
    if (!tags->key_close) {
        return take_name(text, tags->function_open, name) && spk_slice_take(text, ">");
    }
    if (!spk_slice_take(text, tags->function_open)) {
        return false;
    }
    *text = spk_slice_trim_start(*text);
    *name = spk_take_call_name(text);
    return name->start < name->end && spk_slice_length(*name) <= SPK_CALL_NAME_LIMIT &&
           text->start < text->end;
}

static bool take_parameter(const spk_call_tags *tags, spk_slice *text, spk_slice *key) {
    return take_name(text, tags->parameter_open, key) &&
           (tags->key_close
                ? take_awaited(text, tags->key_close) && take_awaited(text, tags->value_open)
                : spk_slice_take(text, ">"));
}

static unsigned take_closings(const spk_call_tags *tags, spk_slice *text) {
    const char *const closings[] = {tags->parameter_close, tags->function_close, tags->call_close};
    unsigned closes = 0;
    for (unsigned i = 0; i < 3; i++) {
        spk_slice next = *text;
        /* Where nothing is around a function, its closing is also the call's. */
        if (closings[i] ? spk_slice_take_next(&next, closings[i]) : closes & CLOSES_FUNCTION) {
            closes |= 1U << i;
            *text = next;
        }
    }
    return closes;
}

/* A function's tag with a body after it, and not a mere mention of one. */
static bool opens_function(const spk_call_tags *tags, spk_slice text) {
    spk_slice name;
    text = spk_slice_trim_start(text);
    return take_function(tags, &text, &name) && (spk_slice_take_next(&text, tags->parameter_open) ||
                                                 spk_slice_take(&text, tags->function_close));
}

/* Finds the next tag, and passes over the whole calls that a value quotes. */
static bool next_tag(const spk_call_tags *tags, spk_slice *text, tag *found) {
    size_t depth = 0;
    for (const char *start; (start = spk_slice_find(*text, "<"));) {
        spk_slice rest = {start, text->end};
        *found = (tag){.closes = take_closings(tags, &rest)};
        if (found->closes && depth > 0) {
            depth -= found->closes != CLOSES_PARAMETER;
        } else if (found->closes || (depth == 0 && take_parameter(tags, &rest, &found->key))) {
            found->span = (spk_slice){start, rest.start};
            *text = rest;
            return true;
        } else {
            depth += opens_function(tags, (spk_slice){start, text->end});
        }
        text->start = rest.start > start ? rest.start : start + 1;
    }
    return false;
}

static bool opens_call(const spk_call_tags *tags, spk_slice text, unsigned closes) {
    bool announced = tags->call_open && spk_slice_take_next(&text, tags->call_open);
    return opens_function(tags, text) ||
           (announced && (closes & CLOSES_ARGUMENTS) == CLOSES_ARGUMENTS &&
            spk_slice_take_next(&text, "{\""));
}

/* Closing tags end the call if another call or the reply's end follows them; then `settled` is
 * set. If text follows, at least two of them end it, unless later closing tags that have no opening
 * show that they were inside a value. */
static bool find_end(const spk_call_tags *tags, spk_slice text, spk_output_end end, tag *last,
                     bool *settled) {
    bool tentative = false;
    size_t open = 0; /* since the tentative end: parameters, and whether a call was opened */
    bool announced = false;
    const char *searched = text.start;
    for (tag next; next_tag(tags, &text, &next);) {
        if (tentative) {
            bool closes = next.closes & CLOSES_PARAMETER;
            spk_slice between = {searched, next.span.start};
            announced = announced || spk_slice_find(between, tags->call_open ? tags->call_open
                                                                             : tags->function_open);
            tentative = !closes || (open > 0 && (announced || !(next.closes & CLOSES_FUNCTION)));
            open += !next.closes;
            open -= closes && open > 0;
        }
        searched = next.span.end;
        if (tentative || !next.closes) {
            continue;
        }
        bool several = next.closes & (next.closes - 1);
        bool at_end = spk_slice_length(spk_slice_trim(text)) == 0;
        *last = next;
        *settled = opens_call(tags, text, next.closes) ||
                   (at_end && (end == SPK_OUTPUT_ENDED || (end == SPK_OUTPUT_CUT && several)));
        if (*settled) {
            return true;
        }
        tentative = several;
        announced = false;
        open = 0;
    }
    return tentative && end != SPK_OUTPUT_MORE;
}

static void append_text(const spk_call_tags *tags, spk_bytes *out, spk_slice value) {
    if (tags->frames_values) {
        spk_slice_take(&value, "\n");
        value.end -= value.end > value.start && value.end[-1] == '\n';
    }
    spk_json_write_string(out, value.start, spk_slice_length(value));
}

static void append_value(const spk_call_tags *tags, spk_bytes *out, spk_slice value,
                         unsigned types) {
    spk_slice bare = spk_slice_trim(value);
    size_t start = out->length;
    json_type type = JSON_NULL;
    bool is_json = spk_take_json(&bare, out, &type) && bare.start == bare.end;
    if (types & SPK_SCHEMA_STRING) {
        is_json = is_json && ((type == JSON_NULL && (types & SPK_SCHEMA_NULL)) ||
                              (type == JSON_ARRAY && (types & SPK_SCHEMA_ARRAY)) ||
                              (type == JSON_OBJECT && (types & SPK_SCHEMA_OBJECT)));
    }
    if (!is_json || type == JSON_STRING) {
        spk_bytes_truncate(out, start);
        append_text(tags, out, value);
    }
}

/* What the tag says of its value, which begins at `value`; or else what the schema does. */
static unsigned types_of(const json_t *schema, spk_slice key, const char *value) {
    spk_slice rest = {key.end, value};
    return spk_slice_begins(rest, IS_STRING) ? SPK_SCHEMA_STRING
           : spk_slice_begins(rest, IS_JSON) ? 0
                                             : spk_schema_property(schema, key);
}

typedef struct arguments {
    const json_t *schema;
    json_t *last_tags;  /* for each key, how far from the body's end its last tag is */
    bool lacks_closing; /* an opening tag inside a value is never closed */
    json_t *given;
    spk_bytes text;
} arguments;

/* Whether one parameter's closing tag is directly followed by another's opening. */
static bool are_adjacent(const tag *before, const tag *next) {
    spk_slice between = spk_slice_trim_start((spk_slice){before->span.end, next->span.start});
    return before->closes == CLOSES_PARAMETER && !next->closes && between.start == between.end;
}

/* The number of parameters that are open inside a value, once `next` has come. */
static size_t count_open(size_t open, const tag *before, const tag *next) {
    return open - ((before->closes & CLOSES_PARAMETER) && open > 0) + !next->closes;
}

/* The body is that after the first tag. */
static void survey_tags(const spk_call_tags *tags, spk_slice body, tag before, arguments *call) {
    size_t open = 0;
    for (tag next; next_tag(tags, &body, &next); before = next) {
        open = open == 0 && are_adjacent(&before, &next) ? 0 : count_open(open, &before, &next);
        if (!next.closes) {
            call->text.failed |=
                json_object_setn_new(call->last_tags, next.key.start, spk_slice_length(next.key),
                                     json_integer(body.end - next.span.end)) != 0;
        }
    }
    call->lacks_closing = open > (before.closes & CLOSES_PARAMETER);
}

/* Whether a tag is the call's last chance to give a parameter that the tool has. */
static bool is_needed(const arguments *call, const tag *current, const tag *next, spk_slice body) {
    const char *key = next->key.start;
    size_t length = spk_slice_length(next->key);
    bool is_current =
        spk_slice_length(current->key) == length && memcmp(current->key.start, key, length) == 0;
    return call->lacks_closing && !is_current && !json_object_getn(call->given, key, length) &&
           json_integer_value(json_object_getn(call->last_tags, key, length)) ==
               body.end - next->span.end &&
           spk_schema_property(call->schema, next->key);
}

/* False if the key was given before: then nothing tells which value is meant. */
static bool add_argument(const spk_call_tags *tags, arguments *call, spk_slice key,
                         spk_slice value) {
    size_t length = spk_slice_length(key);
    bool is_new = !json_object_getn(call->given, key.start, length);
    spk_bytes_append_text(&call->text, json_object_size(call->given) > 0 ? ", " : "");
    call->text.failed |= json_object_setn(call->given, key.start, length, json_null()) != 0;
    spk_json_write_string(&call->text, key.start, length);
    spk_bytes_append_text(&call->text, ": ");
    append_value(tags, &call->text, value, types_of(call->schema, key, value.start));
    return is_new;
}

/* The body runs from the first parameter's tag to the last value's end. */
static bool read_arguments(const spk_call_tags *tags, spk_slice body, arguments *call) {
    tag current;
    if (!next_tag(tags, &body, &current) || current.closes) {
        return false;
    }
    survey_tags(tags, body, current, call);
    size_t open = 0;
    tag before = current;
    for (tag next; next_tag(tags, &body, &next); before = next) {
        bool parted = are_adjacent(&before, &next);
        bool begins =
            !next.closes && ((parted && open == 0) || ((parted || next.span.start[-1] == '\n') &&
                                                       is_needed(call, &current, &next, body)));
        if (begins) {
            spk_slice value = {current.span.end, parted ? before.span.start : next.span.start};
            if (!add_argument(tags, call, current.key, value)) {
                return false;
            }
            current = next;
            open = 0;
        } else {
            open = count_open(open, &before, &next);
        }
    }
    return add_argument(tags, call, current.key, (spk_slice){current.span.end, body.end});
}

static spk_call_verdict read_body(const spk_call_tags *tags, spk_call_reader *reader,
                                  spk_slice name, spk_slice body) {
    arguments call = {.schema = json_object_get(spk_find_tool(reader->tools, name), "parameters"),
                      .last_tags = json_object(),
                      .given = json_object()};
    spk_bytes_append_text(&call.text, "{");
    bool read = spk_slice_length(body) == 0 ||
                (spk_slice_begins(body, tags->parameter_open) && read_arguments(tags, body, &call));
    spk_bytes_append_text(&call.text, "}");
    reader->failed |= call.text.failed || !call.last_tags || !call.given;
    if (read && !reader->failed) {
        spk_reader_add_call(reader, name, spk_slice_of_bytes(&call.text));
    }
    spk_bytes_free(&call.text);
    json_decref(call.last_tags);
    json_decref(call.given);
    return read ? SPK_CALL_WHOLE : SPK_CALL_MALFORMED;
}

spk_call_verdict spk_read_tagged_call(const spk_call_tags *tags, spk_call_reader *reader,
                                      spk_slice rest, bool announced) {
    spk_slice name;
    if (!take_function(tags, &rest, &name)) {
        return rest.start == rest.end ? SPK_CALL_UNFINISHED : SPK_CALL_MALFORMED;
    }
    rest = spk_slice_trim_start(rest);
    spk_slice first = rest;
    spk_slice key;
    if (!take_parameter(tags, &first, &key) && !spk_slice_begins(rest, "</")) {
        bool undecided =
            first.start == first.end || spk_slice_may_become(rest, tags->parameter_open);
        return undecided ? SPK_CALL_UNFINISHED : SPK_CALL_MALFORMED;
    }
    tag last = {0};
    bool settled = false;
    if (!find_end(tags, rest, reader->end, &last, &settled)) {
        return spk_reader_await(reader, tags->parameter_open);
    }
    reader->text.start = last.span.end;
    /* Models at times leave out the call's opening, but so does an answer about the tags. */
    if (!announced && !(spk_find_tool(reader->tools, name) &&
                        ((last.closes & CLOSES_CALL) || (reader->at_line_start && settled)))) {
        return SPK_CALL_MALFORMED;
    }
    return read_body(tags, reader, name, (spk_slice){rest.start, last.span.start});
}

/* Where the first tag begins, or may. Up to there, the text is surely a value's. */
static const char *find_doubt(const spk_call_tags *tags, spk_slice text) {
    const char *const all[] = {tags->parameter_open, tags->parameter_close, tags->function_open,
                               tags->function_close, tags->call_close};
    for (const char *start; (start = spk_slice_find(text, "<")); text.start = start + 1) {
        spk_slice rest = {start, text.end};
        for (size_t i = 0; i < SPK_COUNT(all); i++) {
            if (all[i] && (spk_slice_begins(rest, all[i]) || spk_slice_may_become(rest, all[i]))) {
                return start;
            }
        }
    }
    return text.end;
}

/* Whether a value that begins so is a string, however it goes on. */
static bool is_surely_text(spk_slice value, unsigned types) {
    spk_slice bare = spk_slice_trim(value);
    if (bare.start == bare.end || !(types & SPK_SCHEMA_STRING)) {
        return bare.start < bare.end && !strchr("{[-0123456789tfnTFN", *bare.start);
    }
    bool may_be_null = spk_slice_may_become(bare, "null") || spk_slice_may_become(bare, "None");
    return !((types & SPK_SCHEMA_NULL) && may_be_null) &&
           !((types & SPK_SCHEMA_ARRAY) && *bare.start == '[') &&
           !((types & SPK_SCHEMA_OBJECT) && *bare.start == '{');
}

spk_slice spk_preview_tagged_call(const spk_call_tags *tags, const json_t *tools, spk_slice rest,
                                  spk_bytes *out) {
    spk_slice name = spk_slice_of("");
    spk_slice key;
    bool more = take_function(tags, &rest, &name);
    const json_t *schema = json_object_get(spk_find_tool(tools, name), "parameters");
    rest = spk_slice_trim_start(rest);
    more = more && take_parameter(tags, &rest, &key);
    for (const char *before = "{"; more; before = ", ") {
        unsigned types = types_of(schema, key, rest.start);
        spk_bytes_append_text(out, before);
        spk_json_write_string(out, key.start, spk_slice_length(key));
        spk_bytes_append_text(out, ": ");
        spk_slice value = {rest.start, find_doubt(tags, rest)};
        rest.start = value.end;
        more = spk_slice_take(&rest, tags->parameter_close);
        rest = spk_slice_trim_start(rest);
        more = more && take_parameter(tags, &rest, &key);
        if (more) {
            append_value(tags, out, value, types);
        } else if (is_surely_text(value, types)) {
            append_text(tags, out, value);
            spk_bytes_truncate(out, out->length - !out->failed); /* the closing quote */
        }
    }
    return name;
}

/* A call that follows another is in the same block. */
static bool take_announcement(const spk_call_tags *tags, const spk_call_reader *reader,
                              spk_slice *rest) {
    bool announced = spk_slice_take(rest, tags->call_open) || reader->after_call;
    *rest = spk_slice_trim_start(*rest);
    return announced;
}

spk_call_verdict spk_read_call_in_block(const spk_call_tags *tags, spk_call_reader *reader) {
    spk_slice rest = reader->text;
    bool announced = take_announcement(tags, reader, &rest);
    if (spk_slice_begins(rest, tags->function_open)) {
        return spk_read_tagged_call(tags, reader, rest, announced);
    }
    return spk_slice_may_become(rest, tags->function_open) ? SPK_CALL_UNFINISHED
                                                           : SPK_CALL_MALFORMED;
}

spk_slice spk_preview_call_in_block(const spk_call_tags *tags, const spk_call_reader *reader,
                                    spk_bytes *out) {
    spk_slice rest = reader->text;
    return take_announcement(tags, reader, &rest) || reader->at_line_start
               ? spk_preview_tagged_call(tags, reader->tools, rest, out)
               : spk_slice_of("");
}
