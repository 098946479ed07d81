/* The methods of Python's str. */
#include "core/text/template/builtin.h"

#include <string.h>
#include <utf8proc.h>

static bool is_cased(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool is_raised(int variant, int32_t previous) {
    switch (variant) {
    case JINJA_CAPITALIZE:
        return previous < 0;
    case JINJA_TITLE:
        return previous < 0 || !is_cased(previous);
    case JINJA_TITLE_FILTER:
        return previous < 0 || jinja_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    default:
        return variant == JINJA_UPPER;
    }
}

jinja_value jinja_change_case(jinja_run *run, const jinja_call *call) {
    jinja_text text = jinja_str(run, call->self);
    jinja_text out = {.data = "", .markup = text.markup};
    int32_t previous = -1;
    for (size_t offset = 0; offset < text.length && run->status == SPK_OK;) {
        char mark = jinja_mark(text, offset);
        int32_t code = jinja_next_code(text, &offset);
        bool raised = is_raised(call->variant, previous);
        size_t ahead = offset;
        if (raised && code == 0xDF) { /* sharp s */
            bool titled = call->variant == JINJA_CAPITALIZE || call->variant == JINJA_TITLE;
            jinja_append_word(run, &out, titled ? "Ss" : "SS", mark);
        } else if (!raised && code == 0x130) { /* I keeps its dot */
            jinja_append_word(run, &out, "i\xCC\x87", mark);
        } else if (!raised && code == 0x3A3 && previous >= 0 && is_cased(previous) &&
                   (offset == text.length || !is_cased(jinja_next_code(text, &ahead)))) {
            jinja_append_code(run, &out, 0x3C2, mark); /* a word's last sigma */
        } else {
            jinja_append_code(run, &out, raised ? utf8proc_toupper(code) : utf8proc_tolower(code),
                              mark);
        }
        previous = code;
    }
    return jinja_string(out);
}

static bool is_of_class(int variant, int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    bool letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    switch (variant) {
    case JINJA_ALL_LOWER:
        return category == UTF8PROC_CATEGORY_LL;
    case JINJA_ALL_UPPER:
        return category == UTF8PROC_CATEGORY_LU;
    case JINJA_ALL_SPACE:
        return jinja_is_space(code);
    case JINJA_ALL_DIGITS:
        return category == UTF8PROC_CATEGORY_ND;
    case JINJA_ALL_LETTERS:
        return letter;
    default:
        return letter || (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
    }
}

jinja_value jinja_classify(jinja_run *run, const jinja_call *call) {
    jinja_text text = jinja_str(run, call->self);
    bool seen = false;
    for (size_t offset = 0; offset < text.length && jinja_spend(run, 1);) {
        int32_t code = jinja_next_code(text, &offset);
        if (is_of_class(call->variant, code)) {
            seen = true;
        } else if (call->variant > JINJA_ALL_UPPER || is_cased(code)) {
            return jinja_boolean(false);
        }
    }
    return jinja_boolean(seen);
}

jinja_value jinja_trim(jinja_run *run, const jinja_call *call) {
    bool chosen = jinja_is_given(call->given[0]);
    jinja_text characters = chosen ? jinja_need_text(run, call->given[0]) : JINJA_EMPTY;
    return jinja_string(
        jinja_strip(run, jinja_str(run, call->self), chosen ? &characters : NULL, call->variant));
}

/* The filter, variant 1, makes strings of its arguments; the method insists on them. */
jinja_value jinja_replace(jinja_run *run, const jinja_call *call) {
    jinja_text (*read)(jinja_run *, jinja_value) = call->variant ? jinja_str : jinja_need_text;
    jinja_text text = jinja_str(run, call->self);
    jinja_text old = read(run, call->given[0]);
    jinja_text new = read(run, call->given[1]);
    int64_t left = jinja_is_given(call->given[2]) ? jinja_need_integer(run, call->given[2], 0) : -1;
    jinja_text out = JINJA_EMPTY;
    size_t written = 0;
    for (size_t from = 0; left != 0; left -= left > 0) {
        size_t found = jinja_find(run, text, old, from);
        if (found == JINJA_NOT_FOUND) {
            break;
        }
        jinja_append(run, &out, jinja_cut(text, written, found));
        jinja_append(run, &out, new);
        from = written = found + old.length;
        if (from == text.length) {
            break;
        }
        if (old.length == 0) {
            jinja_next_code(text, &from);
        }
    }
    if (out.length == 0) {
        return jinja_string(jinja_cut(text, written, text.length));
    }
    jinja_append(run, &out, jinja_cut(text, written, text.length));
    return jinja_string(out);
}

/* The variant is the side that is filled; 0 fills with zeros, after any sign. */
jinja_value jinja_pad(jinja_run *run, const jinja_call *call) {
    jinja_text text = jinja_str(run, call->self);
    jinja_text fill = jinja_is_given(call->given[1]) ? jinja_need_text(run, call->given[1])
                                                     : jinja_borrow(call->variant ? " " : "0");
    int64_t width = SPK_MAX(jinja_need_integer(run, call->given[0], 80), 0);
    int64_t room = SPK_MAX(width - (int64_t)jinja_character_count(run, text), 0);
    int64_t before = call->variant == JINJA_BOTH    ? room / 2 + (room & width & 1)
                     : call->variant == JINJA_RIGHT ? 0
                                                    : room;
    size_t sign = !call->variant && text.length > 0 && (text.data[0] == '-' || text.data[0] == '+');
    jinja_text out = jinja_cut(text, 0, sign);
    jinja_append_times(run, &out, fill, before);
    jinja_append(run, &out, jinja_cut(text, sign, text.length));
    jinja_append_times(run, &out, fill, room - before);
    return jinja_string(out);
}

jinja_list jinja_lines(jinja_run *run, jinja_text text, bool keep_ends) {
    jinja_list lines = {0};
    size_t start = 0;
    for (size_t offset = 0; offset < text.length && jinja_spend(run, 1);) {
        size_t end = offset;
        int32_t code = jinja_next_code(text, &offset);
        if ((code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
            code == 0x2028 || code == 0x2029) {
            offset += code == '\r' && offset < text.length && text.data[offset] == '\n';
            jinja_push(run, &lines, jinja_string(jinja_cut(text, start, keep_ends ? offset : end)));
            start = offset;
        }
    }
    if (start < text.length) {
        jinja_push(run, &lines, jinja_string(jinja_cut(text, start, text.length)));
    }
    return lines;
}

static jinja_value split_lines(jinja_run *run, const jinja_call *call) {
    return jinja_wrap(run, JINJA_LIST,
                      jinja_lines(run, call->self.text, jinja_truth(call->given[0])));
}

/* Where the first white space from that side starts; its length goes to *length. */
static size_t find_space(jinja_run *run, jinja_text text, int side, size_t *length) {
    for (size_t done = 0; done < text.length && jinja_spend(run, 1); done += *length) {
        size_t start = side == JINJA_LEFT ? done : jinja_previous(text, text.length - done);
        size_t end = start;
        bool space = jinja_is_space(jinja_next_code(text, &end));
        *length = end - start;
        if (space) {
            return start;
        }
    }
    return JINJA_NOT_FOUND;
}

static size_t find_from(jinja_run *run, jinja_text text, jinja_text part, int side) {
    return side == JINJA_LEFT ? jinja_find(run, text, part, 0) : jinja_find_last(run, text, part);
}

static jinja_text need_separator(jinja_run *run, jinja_value value) {
    jinja_text separator = jinja_need_text(run, value);
    if (separator.length == 0) {
        jinja_fail(run, "a separator cannot be empty");
    }
    return separator;
}

static jinja_value split(jinja_run *run, const jinja_call *call) {
    bool spaces = !jinja_is_given(call->given[0]);
    jinja_text separator = spaces ? JINJA_EMPTY : need_separator(run, call->given[0]);
    jinja_text rest = call->self.text;
    int side = call->variant;
    jinja_list parts = {0};
    for (int64_t left = jinja_need_integer(run, call->given[1], -1);; left -= left > 0) {
        rest = spaces ? jinja_strip(run, rest, NULL, side) : rest;
        size_t length = separator.length;
        size_t found = left == 0 ? JINJA_NOT_FOUND
                       : spaces  ? find_space(run, rest, side, &length)
                                 : find_from(run, rest, separator, side);
        if (found == JINJA_NOT_FOUND) {
            break;
        }
        jinja_text before = jinja_cut(rest, 0, found);
        jinja_text after = jinja_cut(rest, found + length, rest.length);
        jinja_push(run, &parts, jinja_string(side == JINJA_LEFT ? before : after));
        rest = side == JINJA_LEFT ? after : before;
    }
    if (!spaces || rest.length > 0) {
        jinja_push(run, &parts, jinja_string(rest));
    }
    const jinja_value order[3] = {JINJA_NULL, JINJA_NULL, jinja_integer(-1)};
    jinja_value list = jinja_wrap(run, JINJA_LIST, parts);
    return side == JINJA_LEFT ? list : jinja_slice(run, list, order);
}

static jinja_value partition(jinja_run *run, const jinja_call *call) {
    jinja_text text = call->self.text;
    jinja_text separator = need_separator(run, call->given[0]);
    size_t start = find_from(run, text, separator, call->variant);
    size_t end = start + separator.length;
    if (start == JINJA_NOT_FOUND) {
        start = end = call->variant == JINJA_LEFT ? text.length : 0;
    }
    jinja_list parts = {0};
    jinja_push(run, &parts, jinja_string(jinja_cut(text, 0, start)));
    jinja_push(run, &parts, jinja_string(jinja_cut(text, start, end)));
    jinja_push(run, &parts, jinja_string(jinja_cut(text, end, text.length)));
    return jinja_wrap(run, JINJA_TUPLE, parts);
}

/* The part of the string between the optional second and third arguments. */
static jinja_text window(jinja_run *run, const jinja_call *call) {
    const jinja_value bounds[3] = {call->given[1], call->given[2], JINJA_NULL};
    bool whole = !jinja_is_given(bounds[0]) && !jinja_is_given(bounds[1]);
    return whole ? call->self.text : jinja_slice(run, call->self, bounds).text;
}

static bool has_end(jinja_run *run, jinja_text text, jinja_text end, int side) {
    size_t start = side == JINJA_LEFT ? 0 : text.length - end.length;
    return end.length <= text.length && jinja_scan(run, end.length) &&
           jinja_same(jinja_cut(text, start, start + end.length), end);
}

static jinja_value test_end(jinja_run *run, const jinja_call *call) {
    jinja_text text = window(run, call);
    bool several = call->given[0].kind == JINJA_TUPLE;
    const jinja_value *ends = several ? call->given[0].list->items : call->given;
    for (size_t index = 0; index < (several ? call->given[0].list->count : 1); index++) {
        if (has_end(run, text, jinja_need_text(run, ends[index]), call->variant)) {
            return jinja_boolean(true);
        }
    }
    return jinja_boolean(false);
}

static jinja_value remove_end(jinja_run *run, const jinja_call *call) {
    jinja_text text = call->self.text;
    jinja_text end = jinja_need_text(run, call->given[0]);
    size_t length = has_end(run, text, end, call->variant) ? end.length : 0;
    return jinja_string(call->variant == JINJA_LEFT ? jinja_cut(text, length, text.length)
                                                    : jinja_cut(text, 0, text.length - length));
}

static jinja_value find(jinja_run *run, const jinja_call *call) {
    jinja_text text = window(run, call);
    size_t found = find_from(run, text, jinja_need_text(run, call->given[0]), call->variant);
    if (found == JINJA_NOT_FOUND || run->status != SPK_OK) {
        return jinja_integer(-1);
    }
    size_t offset = (size_t)(text.data - call->self.text.data) + found;
    return jinja_integer(
        (int64_t)jinja_character_count(run, jinja_cut(call->self.text, 0, offset)));
}

static jinja_value must_find(jinja_run *run, const jinja_call *call) {
    jinja_value index = find(run, call);
    return index.integer < 0 ? jinja_raise(run, "the substring is not found") : index;
}

static jinja_value count(jinja_run *run, const jinja_call *call) {
    jinja_text text = window(run, call);
    jinja_text part = jinja_need_text(run, call->given[0]);
    if (part.length == 0) {
        return jinja_integer((int64_t)jinja_character_count(run, text) + 1);
    }
    int64_t total = 0;
    for (size_t at = 0; (at = jinja_find(run, text, part, at)) != JINJA_NOT_FOUND; total++) {
        at += part.length;
    }
    return jinja_integer(total);
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_list items = jinja_iterate(run, call->given[0]);
    jinja_text out = JINJA_EMPTY;
    for (size_t index = 0; index < items.count; index++) {
        jinja_append(run, &out, index > 0 ? call->self.text : JINJA_EMPTY);
        jinja_append(run, &out, jinja_need_text(run, items.items[index]));
    }
    return jinja_string(out);
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    return jinja_format_braces(run, call->self.text, &call->rest.positional, &call->rest.keywords);
}

const jinja_builtin jinja_string_methods[] = {
    {"strip", "chars", jinja_trim, JINJA_BOTH},
    {"lstrip", "chars", jinja_trim, JINJA_LEFT},
    {"rstrip", "chars", jinja_trim, JINJA_RIGHT},
    {"split", "sep maxsplit", split, JINJA_LEFT},
    {"rsplit", "sep maxsplit", split, JINJA_RIGHT},
    {"splitlines", "keepends", split_lines, 0},
    {"partition", "!sep", partition, JINJA_LEFT},
    {"rpartition", "!sep", partition, JINJA_RIGHT},
    {"startswith", "!prefix start end", test_end, JINJA_LEFT},
    {"endswith", "!suffix start end", test_end, JINJA_RIGHT},
    {"removeprefix", "!prefix", remove_end, JINJA_LEFT},
    {"removesuffix", "!suffix", remove_end, JINJA_RIGHT},
    {"find", "!sub start end", find, JINJA_LEFT},
    {"rfind", "!sub start end", find, JINJA_RIGHT},
    {"index", "!sub start end", must_find, JINJA_LEFT},
    {"rindex", "!sub start end", must_find, JINJA_RIGHT},
    {"count", "!sub start end", count, 0},
    {"replace", "!old !new count", jinja_replace, 0},
    {"join", "!iterable", join, 0},
    {"format", "*", format, 0},
    {"lower", "", jinja_change_case, JINJA_LOWER},
    {"upper", "", jinja_change_case, JINJA_UPPER},
    {"capitalize", "", jinja_change_case, JINJA_CAPITALIZE},
    {"title", "", jinja_change_case, JINJA_TITLE},
    {"islower", "", jinja_classify, JINJA_ALL_LOWER},
    {"isupper", "", jinja_classify, JINJA_ALL_UPPER},
    {"isspace", "", jinja_classify, JINJA_ALL_SPACE},
    {"isdigit", "", jinja_classify, JINJA_ALL_DIGITS},
    {"isalpha", "", jinja_classify, JINJA_ALL_LETTERS},
    {"isalnum", "", jinja_classify, JINJA_ALL_WORD},
    {"ljust", "!width fillchar", jinja_pad, JINJA_RIGHT},
    {"rjust", "!width fillchar", jinja_pad, JINJA_LEFT},
    {"center", "!width fillchar", jinja_pad, JINJA_BOTH},
    {"zfill", "!width", jinja_pad, 0},
    {0},
};
