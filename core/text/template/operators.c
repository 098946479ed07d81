/* The operators that take two values. */
#include "core/text/template/value.h"

#include <math.h>

const char *const jinja_operator_symbols[JINJA_OR + 1] = {
    "+",  "-", "*",  "/", "//", "%",  "**",     "~",   "==",
    "!=", "<", "<=", ">", ">=", "in", "not in", "and", "or",
};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2) {
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base))) {
            return true;
        }
    }
    return false;
}

static jinja_value on_integers(jinja_run *run, jinja_operator operation, int64_t left,
                               int64_t right) {
    int64_t result = 0;
    bool overflow = false;
    if (operation == JINJA_ADD) {
        overflow = __builtin_add_overflow(left, right, &result);
    } else if (operation == JINJA_SUBTRACT) {
        overflow = __builtin_sub_overflow(left, right, &result);
    } else if (operation == JINJA_MULTIPLY) {
        overflow = __builtin_mul_overflow(left, right, &result);
    } else if (operation == JINJA_POWER) {
        overflow = power_overflows(left, right, &result);
    } else if (right == 0) {
        return jinja_raise(run, "division by zero");
    } else if (right == -1) {
        overflow = operation == JINJA_FLOOR_DIVIDE && __builtin_sub_overflow(0, left, &result);
    } else {
        bool down = left % right != 0 && (left < 0) != (right < 0);
        result = operation == JINJA_MODULO ? left % right + down * right : left / right - down;
    }
    if (overflow) {
        jinja_stop(run, SPK_ERROR_LIMIT, "an integer grows past the limit of 64 bits");
    }
    return jinja_integer(result);
}

static jinja_value on_floats(jinja_run *run, jinja_operator operation, double left, double right) {
    switch (operation) {
    case JINJA_ADD:
        return jinja_float(left + right);
    case JINJA_SUBTRACT:
        return jinja_float(left - right);
    case JINJA_MULTIPLY:
        return jinja_float(left * right);
    case JINJA_POWER:
        return jinja_float(pow(left, right));
    default:
        break;
    }
    if (right == 0) {
        return jinja_raise(run, "division by zero");
    }
    if (operation == JINJA_DIVIDE) {
        return jinja_float(left / right);
    }
    double rest = fmod(left, right);
    rest = rest == 0 ? copysign(0, right) : (rest < 0) != (right < 0) ? rest + right : rest;
    return jinja_float(operation == JINJA_MODULO ? rest : round((left - rest) / right));
}

static bool is_sequence(jinja_value value) {
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

/* Adds `times` copies of `more` to a sequence of the same kind. */
static jinja_value extend(jinja_run *run, jinja_value start, jinja_value more, int64_t times) {
    if (start.kind == JINJA_STRING) {
        if (start.text.markup != more.text.markup) {
            start.text = jinja_escape(run, start.text);
            more.text = jinja_escape(run, more.text);
        }
        jinja_append_times(run, &start.text, more.text, times);
        return start;
    }
    /* The new list takes over the old one's spare room, so appending in a loop is linear. */
    jinja_list items = *start.list;
    start.list->capacity = 0;
    for (; times > 0 && more.list->count > 0 && jinja_spend(run, 1); times--) {
        for (size_t index = 0; index < more.list->count; index++) {
            jinja_push(run, &items, more.list->items[index]);
        }
    }
    return jinja_wrap(run, start.kind, items);
}

static jinja_value repeat(jinja_run *run, jinja_value sequence, int64_t times) {
    if (times > 0) {
        return extend(run, sequence, sequence, times - 1);
    }
    return sequence.kind == JINJA_STRING ? jinja_string(JINJA_EMPTY)
                                         : jinja_wrap(run, sequence.kind, (jinja_list){0});
}

static jinja_value calculate(jinja_run *run, jinja_operator operation, jinja_value left,
                             jinja_value right) {
    if (jinja_is_whole(left) && jinja_is_whole(right) && operation != JINJA_DIVIDE &&
        (operation != JINJA_POWER || right.integer >= 0)) {
        return on_integers(run, operation, left.integer, right.integer);
    }
    if (jinja_is_number(left) && jinja_is_number(right)) {
        if (jinja_is_wide(left) || jinja_is_wide(right)) {
            jinja_stop(run, SPK_ERROR_LIMIT, "an integer is past the limit of 64 bits");
        }
        return on_floats(run, operation, jinja_real(left), jinja_real(right));
    }
    if (operation == JINJA_ADD && is_sequence(left) && left.kind == right.kind) {
        return extend(run, left, right, 1);
    }
    if (operation == JINJA_MULTIPLY && is_sequence(left) && jinja_is_whole(right)) {
        return repeat(run, left, right.integer);
    }
    if (operation == JINJA_MULTIPLY && jinja_is_whole(left) && is_sequence(right)) {
        return repeat(run, right, left.integer);
    }
    if (operation == JINJA_MODULO && left.kind == JINJA_STRING) {
        return jinja_format_percent(run, left.text, right);
    }
    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED) {
        return jinja_refuse(run, left.kind == JINJA_UNDEFINED ? left : right, "an operand");
    }
    return jinja_raise(run, "'%s' does not work on %s and %s", jinja_operator_symbols[operation],
                       jinja_type_name(left), jinja_type_name(right));
}

static bool contains(jinja_run *run, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_STRING) {
        return jinja_find(run, whole.text, jinja_need_text(run, part), 0) != JINJA_NOT_FOUND;
    }
    if (whole.kind == JINJA_DICT) {
        if (part.kind == JINJA_LIST || part.kind == JINJA_DICT) {
            jinja_refuse(run, part, "a key");
        }
        return jinja_lookup(run, whole.list, part).kind != JINJA_ABSENT;
    }
    jinja_list items = jinja_iterate(run, whole);
    for (size_t index = 0; index < items.count; index++) {
        if (jinja_equal(run, items.items[index], part)) {
            if (whole.kind == JINJA_GENERATOR) {
                *whole.list = (jinja_list){.items = items.items + index + 1,
                                           .count = items.count - index - 1};
            }
            return true;
        }
    }
    return false;
}

jinja_value jinja_operate(jinja_run *run, jinja_operator operation, jinja_value left,
                          jinja_value right) {
    if (operation < JINJA_JOIN) {
        return calculate(run, operation, left, right);
    }
    if (operation == JINJA_JOIN) {
        jinja_text text = jinja_str(run, left);
        jinja_append(run, &text, jinja_str(run, right));
        text.markup = false;
        return jinja_string(text);
    }
    if (operation == JINJA_EQUAL || operation == JINJA_UNEQUAL) {
        return jinja_boolean(jinja_equal(run, left, right) == (operation == JINJA_EQUAL));
    }
    if (operation == JINJA_IN || operation == JINJA_NOT_IN) {
        return jinja_boolean(contains(run, right, left) == (operation == JINJA_IN));
    }
    int order = jinja_compare(run, left, right);
    if (order == 0) {
        return jinja_boolean(operation == JINJA_AT_MOST || operation == JINJA_AT_LEAST);
    }
    return jinja_boolean(order == (operation <= JINJA_AT_MOST ? -1 : 1));
}
