/* The states of a chat reply. Each takes what it can from the front of the text, and gives true if
 * the next state should go on with the rest. */
#include "tools/sparkplug/serve/sorter.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/serve/calls.h"

bool sorter_knows_tag(const char *text, size_t length) {
    slice tag = {text, text + length};
    return slice_is(tag, THINK_OPEN) || slice_is(tag, THINK_CLOSE) || slice_is(tag, CALL_OPEN) ||
           slice_is(tag, CALL_CLOSE);
}

bool sorter_opens_reasoning(const char *prompt, size_t length) {
    slice text = slice_trim_end((slice){prompt, prompt + length});
    text.start = text.end - SPK_MIN(slice_length(text), strlen(THINK_OPEN));
    return slice_is(text, THINK_OPEN);
}

/* Where one of two tags begins, or may be beginning at the text's end; or else that end. */
static const char *find_tag(slice text, const char *one, const char *other, bool last,
                            bool *whole) {
    for (; text.start < text.end; text.start++) {
        slice rest = text;
        *whole = *text.start == '<' && (slice_take(&rest, one) || slice_take(&rest, other));
        if (*whole || (!last && (slice_may_become(text, one) || slice_may_become(text, other)))) {
            return text.start;
        }
    }
    *whole = false;
    return text.end;
}

/* Releases the text before `end`. Blanks at a part's start are dropped. */
static void release(sorter *sorting, slice *text, const char *end, spk_bytes *part) {
    slice released = {text->start, end};
    released = sorting->begun ? released : slice_trim_start(released);
    spk_bytes_append(part, released.start, slice_length(released));
    sorting->begun |= slice_length(released) > 0;
    text->start = end;
}

static bool sort_start(sorter *sorting, slice *text, bool last) {
    slice rest = *text;
    if (slice_take_next(&rest, THINK_OPEN)) {
        *text = rest;
        sorting->state = SORTER_REASONING;
        return true;
    }
    if (!last && slice_may_become(rest, THINK_OPEN)) {
        return false;
    }
    /* A reply without tags is given byte for byte. */
    sorting->begun = true;
    sorting->state = SORTER_CONTENT;
    return true;
}

static bool sort_reasoning(sorter *sorting, slice *text, bool last) {
    bool whole = false;
    const char *tag = find_tag(*text, THINK_CLOSE, THINK_CLOSE, last, &whole);
    release(sorting, text, slice_trim_end((slice){text->start, tag}).end, &sorting->reasoning);
    if (whole) {
        text->start = tag + strlen(THINK_CLOSE);
        sorting->begun = false;
        sorting->state = SORTER_CONTENT;
    }
    return whole;
}

static bool sort_content(sorter *sorting, slice *text, bool last) {
    bool whole = false;
    const char *end = text->end;
    if (sorting->tools) {
        end = find_tag(*text, CALL_OPEN, FUNCTION_OPEN, last, &whole);
        end = whole || !last ? slice_trim_end((slice){text->start, end}).end : end;
    }
    release(sorting, text, end, &sorting->content);
    if (whole) {
        sorting->searched = 0;
        sorting->state = SORTER_CALL;
    }
    return whole;
}

/* Reads a call each time that another closing tag has come: an argument may hold such a tag. */
static call_verdict read_call(sorter *sorting, slice *body, bool last, json_t **call) {
    bool is_json = *body->start == '{';
    const char *closer = is_json ? CALL_CLOSE : FUNCTION_CLOSE;
    call_verdict verdict = CALL_UNFINISHED;
    for (bool more = true; more && verdict == CALL_UNFINISHED;) {
        const char *close = slice_find((slice){body->start + sorting->searched, body->end}, closer);
        slice candidate = {body->start, close ? close + strlen(closer) : body->end};
        more = close != NULL;
        sorting->searched = slice_length(candidate) -
                            (more ? 0 : SPK_MIN(slice_length(candidate), strlen(closer) - 1));
        if (more || last) {
            verdict = is_json ? call_read_json(&candidate, call)
                              : call_read_tagged(&candidate, sorting->tools, call);
            body->start = candidate.start;
        }
    }
    return verdict;
}

static void keep_call(sorter *sorting, json_t *call) {
    sorting->calls = sorting->calls ? sorting->calls : json_array();
    sorting->failed |= json_array_append_new(sorting->calls, call) != 0;
    sorting->call_count++;
}

/* Qwen3-Coder at times leaves out <tool_call>; then the name must be one of the tools'. */
static bool sort_call(sorter *sorting, slice *text, bool last) {
    slice body = *text;
    bool announced = slice_take_next(&body, CALL_OPEN);
    body = slice_trim_start(body);
    slice probe = body;
    json_t *call = NULL;
    call_verdict verdict = slice_may_become(body, FUNCTION_OPEN) ? CALL_UNFINISHED : CALL_MALFORMED;
    if (slice_take(&probe, "{") || slice_take(&probe, FUNCTION_OPEN)) {
        verdict = read_call(sorting, &body, last, &call);
    }
    if (verdict == CALL_UNFINISHED && !last) {
        return false;
    }
    const json_t *name = json_object_get(call, "name");
    if (verdict == CALL_WHOLE &&
        (announced || !call ||
         call_find_tool(sorting->tools, json_string_value(name), json_string_length(name)))) {
        keep_call(sorting, call);
        *text = body;
        sorting->state = SORTER_AFTER_CALL;
        return true;
    }
    json_decref(call);
    /* It was no call, and loses nothing: from its "<" on, it is content. */
    release(sorting, text, slice_trim_start(*text).start + 1, &sorting->content);
    sorting->state = SORTER_CONTENT;
    return true;
}

static bool sort_after_call(sorter *sorting, slice *text, bool last) {
    slice rest = *text;
    if (slice_take_next(&rest, CALL_CLOSE)) {
        *text = rest;
        return true;
    }
    if (sorting->single_call || (last && slice_may_become(rest, CALL_CLOSE))) {
        text->start = text->end;
    }
    if (sorting->single_call || slice_may_become(rest, CALL_CLOSE)) {
        return false;
    }
    sorting->state = SORTER_CONTENT;
    /* Blanks after a call stay only to keep two runs of content apart. */
    sorting->begun = sorting->begun && sorting->content_seen;
    return true;
}

spk_status sorter_feed(sorter *sorting, const char *text, size_t length, bool last,
                       spk_error *error) {
    static bool (*const states[])(sorter *, slice *,
                                  bool) = {[SORTER_START] = sort_start,
                                           [SORTER_REASONING] = sort_reasoning,
                                           [SORTER_CONTENT] = sort_content,
                                           [SORTER_CALL] = sort_call,
                                           [SORTER_AFTER_CALL] = sort_after_call};
    spk_bytes *held = &sorting->held;
    spk_bytes_append(held, text, length);
    slice rest = {spk_bytes_text(held), spk_bytes_text(held) + held->length};
    for (bool more = true; more;) {
        more = states[sorting->state](sorting, &rest, last);
        sorting->content_seen |= sorting->content.length > 0;
    }
    if (slice_length(rest) < held->length) {
        memmove(held->data, rest.start, slice_length(rest));
        spk_bytes_truncate(held, slice_length(rest));
    }
    bool failed =
        sorting->failed || held->failed || sorting->reasoning.failed || sorting->content.failed;
    return failed ? spk_fail_memory(error, "a reply") : SPK_OK;
}

void sorter_free(sorter *sorting) {
    spk_bytes_free(&sorting->held);
    spk_bytes_free(&sorting->reasoning);
    spk_bytes_free(&sorting->content);
    json_decref(sorting->calls);
}
