/* The tests that follow `is`. */
#include "core/text/template/builtin.h"

#define KIND(name) (1 << JINJA_##name)
/* Jinja's undefined value has a length, items and a call, if only to fail in them. */
#define SEQUENCES                                                                                  \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

static jinja_value is_kind(jinja_run *run, const jinja_call *call) {
    (void)run;
    jinja_kind kind = jinja_is_wide(call->self) ? JINJA_INTEGER : call->self.kind;
    return jinja_boolean(call->variant & (1 << kind));
}

static jinja_value is_boolean(jinja_run *run, const jinja_call *call) {
    (void)run;
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value is_escaped(jinja_run *run, const jinja_call *call) {
    (void)run;
    return jinja_boolean(call->self.kind == JINJA_STRING && call->self.text.markup);
}

static jinja_value leaves_rest(jinja_run *run, const jinja_call *call) {
    jinja_value divisor = call->given[0].kind == JINJA_ABSENT ? jinja_integer(2) : call->given[0];
    return jinja_operate(run, JINJA_EQUAL, jinja_operate(run, JINJA_MODULO, call->self, divisor),
                         jinja_integer(call->variant));
}

static jinja_value compares(jinja_run *run, const jinja_call *call) {
    return jinja_operate(run, (jinja_operator)call->variant, call->self, call->given[0]);
}

static jinja_value is_same(jinja_run *run, const jinja_call *call) {
    jinja_value left = call->self;
    jinja_value right = call->given[0];
    if (left.kind != right.kind || left.kind == JINJA_UNDEFINED) {
        return jinja_boolean(false);
    }
    bool container = left.kind >= JINJA_LIST && left.kind <= JINJA_NAMESPACE;
    return jinja_boolean(container ? left.list == right.list : jinja_equal(run, left, right));
}

static jinja_value is_builtin(jinja_run *run, const jinja_call *call) {
    jinja_text name = jinja_str(run, call->self);
    return jinja_boolean(call->variant ? jinja_find_filter(name)
                                       : jinja_find_builtin(jinja_tests, name));
}

const jinja_builtin jinja_tests[] = {
    {"defined", "", is_kind, ~KIND(UNDEFINED)},
    {"undefined", "", is_kind, KIND(UNDEFINED)},
    {"none", "", is_kind, KIND(NONE)},
    {"boolean", "", is_kind, KIND(BOOLEAN)},
    {"integer", "", is_kind, KIND(INTEGER)},
    {"float", "", is_kind, KIND(FLOAT)},
    {"number", "", is_kind, KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", "", is_kind, KIND(STRING)},
    {"mapping", "", is_kind, KIND(DICT)},
    {"sequence", "", is_kind, SEQUENCES},
    {"iterable", "", is_kind, SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", "", is_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", "", is_boolean, 1},
    {"false", "", is_boolean, 0},
    {"escaped", "", is_escaped, 0},
    {"odd", "", leaves_rest, 1},
    {"even", "", leaves_rest, 0},
    {"divisibleby", "!num", leaves_rest, 0},
    {"lower", "", jinja_classify, JINJA_ALL_LOWER},
    {"upper", "", jinja_classify, JINJA_ALL_UPPER},
    {"sameas", "!other", is_same, 0},
    {"filter", "", is_builtin, 1},
    {"test", "", is_builtin, 0},
    {"in", "!seq", compares, JINJA_IN},
    {"==", "!other", compares, JINJA_EQUAL},
    {"eq", "!other", compares, JINJA_EQUAL},
    {"equalto", "!other", compares, JINJA_EQUAL},
    {"!=", "!other", compares, JINJA_UNEQUAL},
    {"ne", "!other", compares, JINJA_UNEQUAL},
    {"<", "!other", compares, JINJA_LESS},
    {"lt", "!other", compares, JINJA_LESS},
    {"lessthan", "!other", compares, JINJA_LESS},
    {"<=", "!other", compares, JINJA_AT_MOST},
    {"le", "!other", compares, JINJA_AT_MOST},
    {">", "!other", compares, JINJA_GREATER},
    {"gt", "!other", compares, JINJA_GREATER},
    {"greaterthan", "!other", compares, JINJA_GREATER},
    {">=", "!other", compares, JINJA_AT_LEAST},
    {"ge", "!other", compares, JINJA_AT_LEAST},
    {0},
};
