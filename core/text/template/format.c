/* Python's two ways to format a string, with widths, precisions and the usual conversions. */
#include "core/text/template/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct field {
    jinja_text fill;
    char align; /* one of "<>^=", or 0 for the value's own */
    bool plus;
    int width;
    int precision; /* -1 if there is none */
    char conversion;
} field;

static bool is_one_of(char byte, const char *choices) {
    return byte != '\0' && strchr(choices, byte);
}

/* Takes the first byte off `rest` if it is one of `choices`; else gives 0. */
static char take(jinja_text *rest, const char *choices) {
    if (rest->length == 0 || !is_one_of(rest->data[0], choices)) {
        return 0;
    }
    *rest = jinja_cut(*rest, 1, rest->length);
    return rest->data[-1];
}

static jinja_text take_until(jinja_text *rest, const char *stops) {
    size_t length = 0;
    while (length < rest->length && !is_one_of(rest->data[length], stops)) {
        length++;
    }
    jinja_text taken = jinja_cut(*rest, 0, length);
    *rest = jinja_cut(*rest, length, rest->length);
    return taken;
}

static int take_count(jinja_text *rest) {
    int count = 0;
    for (char digit; (digit = take(rest, "0123456789")) != 0;) {
        count = SPK_MIN(count * 10 + (digit - '0'), SPK_TEMPLATE_TEXT_LIMIT + 1);
    }
    return count;
}

static void take_sizes(jinja_text *rest, field *form) {
    form->width = take_count(rest);
    form->precision = take(rest, ".") ? take_count(rest) : -1;
    form->conversion = take(rest, "srdixXoefg");
}

static jinja_text convert(jinja_run *run, jinja_value value, const field *form) {
    jinja_text text = JINJA_EMPTY;
    char conversion = form->conversion;
    if (conversion == 'r') {
        jinja_repr(run, &text, value);
        return text;
    }
    if (conversion == 's' || (conversion == 0 && !jinja_is_number(value))) {
        text = jinja_str(run, value);
        size_t end =
            form->precision < 0 ? text.length : jinja_offset(run, text, (size_t)form->precision);
        return jinja_cut(text, 0, end);
    }
    if (!jinja_is_number(value)) {
        return jinja_refuse(run, value, "a number to format").text;
    }
    jinja_append_word(run, &text, form->plus && jinja_real(value) >= 0 ? "+" : "", 0);
    if ((conversion == 0 && form->precision < 0) || (conversion == 'd' && jinja_is_wide(value))) {
        bool counted = value.kind == JINJA_BOOLEAN && form->width > 0;
        jinja_repr(run, &text, counted ? jinja_integer(value.integer) : value);
    } else if (conversion == 0 || strchr("efg", conversion)) {
        jinja_append_float(run, &text, jinja_real(value), conversion,
                           form->precision < 0 ? 6 : form->precision);
    } else if (value.kind == JINJA_FLOAT) {
        jinja_append_float(run, &text, trunc(value.number) + 0.0, 'f', 0);
    } else {
        char digits[32];
        uint64_t size = value.integer < 0 ? -(uint64_t)value.integer : (uint64_t)value.integer;
        snprintf(digits, sizeof digits,
                 conversion == 'x'   ? "%s%" PRIx64
                 : conversion == 'X' ? "%s%" PRIX64
                 : conversion == 'o' ? "%s%" PRIo64
                                     : "%s%" PRIu64,
                 value.integer < 0 ? "-" : "", size);
        jinja_append_word(run, &text, digits, 0);
    }
    return text;
}

static void put_field(jinja_run *run, jinja_text *out, jinja_value value, const field *form) {
    jinja_text text = convert(run, value, form);
    int64_t room = form->width - (int64_t)jinja_character_count(run, text);
    int align = form->align ? form->align : jinja_is_number(value) ? '>' : '<';
    int64_t before = align == '<' ? 0 : align == '^' ? room / 2 : room;
    if (align == '=' && take(&text, "+-")) {
        jinja_append_code(run, out, text.data[-1], 0);
    }
    jinja_append_times(run, out, form->fill, before);
    jinja_append(run, out, text);
    jinja_append_times(run, out, form->fill, room - before);
}

static field take_percent_field(jinja_text *rest) {
    field form = {.fill = jinja_borrow(" "), .align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(rest, "-+0")) != 0;) {
        form.plus |= flag == '+';
        zeros |= flag == '0';
        if (flag == '-') {
            form.align = '<';
        }
    }
    take_sizes(rest, &form);
    if (zeros && form.align == '>' && !strchr("sr", form.conversion)) {
        form.fill = jinja_borrow("0");
        form.align = '=';
    }
    return form;
}

jinja_value jinja_format_percent(jinja_run *run, jinja_text pattern, jinja_value values) {
    jinja_list given =
        values.kind == JINJA_TUPLE ? *values.list : (jinja_list){.items = &values, .count = 1};
    jinja_text out = JINJA_EMPTY;
    size_t used = 0;
    jinja_scan(run, pattern.length);
    while (pattern.length > 0 && run->status == SPK_OK) {
        jinja_append(run, &out, take_until(&pattern, "%"));
        jinja_text start = pattern;
        if (!take(&pattern, "%")) {
            break;
        }
        if (take(&pattern, "%")) {
            jinja_append(run, &out, jinja_cut(start, 0, 1));
            continue;
        }
        jinja_value value = JINJA_MISSING;
        if (values.kind == JINJA_DICT && take(&pattern, "(")) {
            value = jinja_lookup(run, values.list, jinja_string(take_until(&pattern, ")")));
            take(&pattern, ")");
        } else if (used < given.count) {
            value = given.items[used++];
        }
        field form = take_percent_field(&pattern);
        if (value.kind == JINJA_ABSENT || form.conversion == 0) {
            return jinja_raise(run, "a %% field has no value, or a form that is not supported");
        }
        put_field(run, &out, value, &form);
    }
    if (used < given.count && values.kind != JINJA_DICT && values.kind != JINJA_LIST) {
        return jinja_raise(run, "there are more values than %% fields");
    }
    return jinja_string(out);
}

static field take_brace_field(jinja_text *rest) {
    field form = {.fill = jinja_borrow(" "), .precision = -1};
    if (!take(rest, ":") || rest->length == 0 || rest->data[0] == '}') {
        return form;
    }
    size_t first = 0;
    jinja_next_code(*rest, &first);
    jinja_text after = jinja_cut(*rest, first, rest->length);
    form.align = take(&after, "<>^=");
    if (form.align) {
        form.fill = jinja_cut(*rest, 0, first);
        *rest = after;
    } else {
        form.align = take(rest, "<>^=");
    }
    form.plus = take(rest, "+");
    if (!form.align && take(rest, "0")) {
        form.fill = jinja_borrow("0");
        form.align = '=';
    }
    take_sizes(rest, &form);
    return form;
}

jinja_value jinja_format_braces(jinja_run *run, jinja_text pattern, const jinja_list *positional,
                                const jinja_list *keywords) {
    jinja_text out = JINJA_EMPTY;
    size_t used = 0;
    jinja_scan(run, pattern.length);
    while (pattern.length > 0 && run->status == SPK_OK) {
        jinja_append(run, &out, take_until(&pattern, "{}"));
        jinja_text start = pattern;
        char brace[2] = {take(&pattern, "{}"), '\0'};
        if (!brace[0]) {
            break;
        }
        if (take(&pattern, brace)) {
            jinja_append(run, &out, jinja_cut(start, 0, 1));
            continue;
        }
        jinja_text name = take_until(&pattern, "!:}");
        jinja_text digits = name;
        size_t index = name.length == 0 ? used++ : (size_t)take_count(&digits);
        jinja_value value = digits.length > 0 ? jinja_lookup(run, keywords, jinja_string(name))
                            : index < positional->count ? positional->items[index]
                                                        : JINJA_MISSING;
        field first = {.precision = -1};
        if (take(&pattern, "!")) {
            first.conversion = take(&pattern, "sr");
        }
        field form = take_brace_field(&pattern);
        if (brace[0] == '}' || value.kind == JINJA_ABSENT || !take(&pattern, "}")) {
            return jinja_raise(run, "a {} field has no value, or a form that is not supported");
        }
        put_field(run, &out, first.conversion ? jinja_string(convert(run, value, &first)) : value,
                  &form);
    }
    return jinja_string(out);
}
