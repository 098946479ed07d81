/* The filters of single values: strings, numbers and JSON. */
#include "core/text/template/builtin.h"
#include "core/text/template/number.h"

#include <math.h>

static jinja_value or_default(jinja_run *run, const jinja_call *call) {
    (void)run;
    if (call->self.kind != JINJA_UNDEFINED &&
        (!jinja_truth(call->given[1]) || jinja_truth(call->self))) {
        return call->self;
    }
    return call->given[0].kind == JINJA_ABSENT ? jinja_string(JINJA_EMPTY) : call->given[0];
}

enum {
    PLAIN,
    SAFE,
    ESCAPED,
    ESCAPED_AGAIN
};

static jinja_value to_string(jinja_run *run, const jinja_call *call) {
    jinja_text text = jinja_str(run, call->self);
    text.markup = call->variant == SAFE || (text.markup && call->variant != ESCAPED_AGAIN);
    return jinja_string(call->variant >= ESCAPED ? jinja_escape(run, text) : text);
}

/* A string, or a number of spaces. */
static jinja_text indentation(jinja_run *run, jinja_value width) {
    if (width.kind == JINJA_STRING) {
        return width.text;
    }
    jinja_text spaces = JINJA_EMPTY;
    jinja_append_times(run, &spaces, jinja_borrow(" "), jinja_need_integer(run, width, 4));
    return spaces;
}

static jinja_value to_json(jinja_run *run, const jinja_call *call) {
    bool indented = jinja_is_given(call->given[1]);
    jinja_json_style style = {
        .ascii = jinja_truth(call->given[0]),
        .sorted = jinja_truth(call->given[3]),
        .indented = indented,
        .indent = indented ? indentation(run, call->given[1]) : JINJA_EMPTY,
        .comma = jinja_borrow(indented ? "," : ", "),
        .colon = jinja_borrow(": "),
    };
    if (jinja_is_given(call->given[2])) {
        jinja_list separators = jinja_iterate(run, call->given[2]);
        if (separators.count != 2) {
            return jinja_raise(run, "'tojson' needs two separators");
        }
        style.comma = jinja_need_text(run, separators.items[0]);
        style.colon = jinja_need_text(run, separators.items[1]);
    }
    jinja_text out = JINJA_EMPTY;
    jinja_json(run, &out, call->self, &style, 0);
    return jinja_string(out);
}

static jinja_value indent(jinja_run *run, const jinja_call *call) {
    jinja_text margin = indentation(run, call->given[0]);
    jinja_text text = jinja_need_text(run, call->self);
    jinja_append_word(run, &text, "\n", 0);
    jinja_list lines = jinja_lines(run, text, false);
    jinja_text out = {.data = "", .markup = text.markup};
    for (size_t index = 0; index < lines.count; index++) {
        jinja_text line = lines.items[index].text;
        bool moved = index == 0 ? jinja_truth(call->given[1])
                                : line.length > 0 || jinja_truth(call->given[2]);
        if (index > 0) {
            jinja_text before = lines.items[index - 1].text;
            jinja_append_word(run, &out, "\n", jinja_mark(before, before.length));
        }
        jinja_append(run, &out, moved ? margin : JINJA_EMPTY);
        jinja_append(run, &out, line);
    }
    return jinja_string(out);
}

static jinja_value shorten(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_UNDEFINED) {
        return call->self;
    }
    jinja_text text = jinja_need_text(run, call->self);
    jinja_text end =
        jinja_is_given(call->given[2]) ? jinja_need_text(run, call->given[2]) : jinja_borrow("...");
    int64_t length = jinja_need_integer(run, call->given[0], 255);
    int64_t leeway =
        jinja_is_given(call->given[3]) ? jinja_need_integer(run, call->given[3], 0) : 5;
    int64_t reserved = (int64_t)jinja_character_count(run, end);
    if (length < reserved || leeway < 0) {
        return jinja_raise(run, "'truncate' has no room for its ending");
    }
    if ((int64_t)jinja_character_count(run, text) - length <= leeway) {
        return call->self;
    }
    text = jinja_cut(text, 0, jinja_offset(run, text, (size_t)(length - reserved)));
    size_t space = jinja_find_last(run, text, jinja_borrow(" "));
    if (!jinja_truth(call->given[1]) && space != JINJA_NOT_FOUND) {
        text = jinja_cut(text, 0, space);
    }
    jinja_append(run, &text, end);
    return jinja_string(text);
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    jinja_arguments arguments = call->rest;
    bool named = arguments.keywords.count > 0;
    jinja_value values = {.kind = named ? JINJA_DICT : JINJA_TUPLE,
                          .list = named ? &arguments.keywords : &arguments.positional};
    return jinja_format_percent(run, jinja_str(run, call->self), values);
}

/* Absent if Python's float() would raise. */
static jinja_value as_float(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED) {
        return jinja_refuse(run, value, "a number");
    }
    if (value.kind == JINJA_STRING) {
        return jinja_read_float(run, value.text);
    }
    return jinja_is_number(value) ? jinja_float(jinja_real(value)) : JINJA_MISSING;
}

static jinja_value to_float(jinja_run *run, const jinja_call *call) {
    jinja_value number = as_float(run, call->self);
    number = number.kind == JINJA_ABSENT ? call->given[0] : number;
    return number.kind == JINJA_ABSENT ? jinja_float(0) : number;
}

static jinja_value to_integer(jinja_run *run, const jinja_call *call) {
    if (jinja_is_wide(call->self)) {
        return call->self;
    }
    if (jinja_is_whole(call->self)) {
        return jinja_integer(call->self.integer);
    }
    int64_t base = jinja_need_integer(run, call->given[1], 10);
    if (call->self.kind == JINJA_STRING && (base == 0 || (base >= 2 && base <= 36))) {
        jinja_value whole = jinja_read_integer(run, call->self.text, (int)base);
        if (whole.kind != JINJA_ABSENT) {
            return whole;
        }
    }
    jinja_value number = as_float(run, call->self);
    if (number.kind != JINJA_FLOAT || !isfinite(number.number)) {
        return call->given[0].kind == JINJA_ABSENT ? jinja_integer(0) : call->given[0];
    }
    if (fabs(number.number) >= 0x1p63) {
        jinja_stop(run, SPK_ERROR_LIMIT, "an integer is past the limit of 64 bits");
        return JINJA_NOTHING;
    }
    return jinja_integer((int64_t)number.number);
}

static jinja_value absolute(jinja_run *run, const jinja_call *call) {
    if (!jinja_is_number(call->self)) {
        return jinja_refuse(run, call->self, "a number");
    }
    return jinja_operate(run, JINJA_MULTIPLY, call->self,
                         jinja_integer(signbit(jinja_real(call->self)) ? -1 : 1));
}

static jinja_value round_off(jinja_run *run, const jinja_call *call) {
    if (!jinja_is_number(call->self)) {
        return jinja_refuse(run, call->self, "a number");
    }
    int64_t digits = jinja_need_integer(run, call->given[0], 0);
    jinja_text method = jinja_is_given(call->given[1]) ? jinja_need_text(run, call->given[1])
                                                       : jinja_borrow("common");
    double number = jinja_real(call->self);
    double scale = pow(10, (double)digits);
    if (jinja_among(method, "ceil floor")) {
        double whole = jinja_spells(method, "ceil") ? ceil(number * scale) : floor(number * scale);
        return jinja_float(whole / scale + 0.0);
    }
    if (!jinja_spells(method, "common")) {
        return jinja_raise(run, "'round' takes the method common, ceil or floor");
    }
    if (digits >= 0 && jinja_is_whole(call->self)) {
        return jinja_integer(call->self.integer);
    }
    if (digits < 0) {
        double unit = pow(10, -(double)digits);
        jinja_call rounded = {.self = jinja_float(nearbyint(number / unit) * unit)};
        return jinja_is_whole(call->self) ? to_integer(run, &rounded) : rounded.self;
    }
    /* Through decimal digits, which round the exact value, as Python does. */
    jinja_text text = JINJA_EMPTY;
    jinja_append_float(run, &text, number, 'f', (int)SPK_MIN(digits, 100));
    jinja_value rounded = jinja_read_float(run, text);
    return rounded.kind == JINJA_ABSENT ? call->self : rounded;
}

const jinja_builtin jinja_value_filters[] = {
    {"default", "default_value boolean", or_default, 0},
    {"d", "default_value boolean", or_default, 0},
    {"string", "", to_string, PLAIN},
    {"safe", "", to_string, SAFE},
    {"escape", "", to_string, ESCAPED},
    {"e", "", to_string, ESCAPED},
    {"forceescape", "", to_string, ESCAPED_AGAIN},
    {"tojson", "ensure_ascii indent separators sort_keys", to_json, 0},
    {"trim", "chars", jinja_trim, JINJA_BOTH},
    {"replace", "!old !new count", jinja_replace, 1},
    {"lower", "", jinja_change_case, JINJA_LOWER},
    {"upper", "", jinja_change_case, JINJA_UPPER},
    {"capitalize", "", jinja_change_case, JINJA_CAPITALIZE},
    {"title", "", jinja_change_case, JINJA_TITLE_FILTER},
    {"center", "width", jinja_pad, JINJA_BOTH},
    {"indent", "width first blank", indent, 0},
    {"truncate", "length killwords end leeway", shorten, 0},
    {"format", "*", format, 0},
    {"int", "default base", to_integer, 0},
    {"float", "default", to_float, 0},
    {"abs", "", absolute, 0},
    {"round", "precision method", round_off, 0},
    {0},
};
