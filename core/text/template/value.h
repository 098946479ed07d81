/* The values of a template, and what Python does with them. They live as long as their run. */
#ifndef SPK_TEMPLATE_VALUE_H
#define SPK_TEMPLATE_VALUE_H

#include "core/text/template/text.h"

typedef enum jinja_kind {
    JINJA_ABSENT,    /* an argument that was not given, or a failed look-up; no template sees it */
    JINJA_UNDEFINED, /* its text is the name that was missing */
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,      /* a dict's keys, values or items */
    JINJA_GENERATOR, /* what `map` or `select` gives: always true, and used up by reading */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef struct jinja_value jinja_value;

/* A dict or a namespace keeps keys and values by turns, in the order of insertion. */
typedef struct jinja_list {
    jinja_value *items;
    size_t count;
    size_t capacity;
    const char *label; /* a view's Python type, or how a range prints */
} jinja_list;

struct jinja_value {
    jinja_kind kind;
    union {
        int64_t integer; /* a boolean's too */
        struct {
            double number;
            const char *digits; /* set if the float stands for an integer past 64 bits */
        };
        jinja_text text;
        jinja_list *list; /* JINJA_LIST to JINJA_NAMESPACE */
        struct jinja_loop *loop;
        struct {
            const struct jinja_node *node;
            struct jinja_scope *scope;
        } macro;
        struct {
            const struct jinja_builtin *builtin;
            const jinja_value *self; /* NULL unless it is a method */
        } function;
    };
};

#define JINJA_NOTHING ((jinja_value){.kind = JINJA_UNDEFINED, .text = {.data = ""}})
#define JINJA_MISSING ((jinja_value){.kind = JINJA_ABSENT})
#define JINJA_NULL ((jinja_value){.kind = JINJA_NONE})
/* Fails the run, and gives a value to return. */
#define jinja_raise(run, ...) (jinja_fail((run), __VA_ARGS__), JINJA_NOTHING)

static inline jinja_value jinja_boolean(bool truth) {
    return (jinja_value){.kind = JINJA_BOOLEAN, .integer = truth};
}

static inline jinja_value jinja_integer(int64_t integer) {
    return (jinja_value){.kind = JINJA_INTEGER, .integer = integer};
}

static inline jinja_value jinja_float(double number) {
    return (jinja_value){.kind = JINJA_FLOAT, .number = number};
}

static inline jinja_value jinja_string(jinja_text text) {
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

static inline jinja_value jinja_undefined(jinja_text name) {
    return (jinja_value){.kind = JINJA_UNDEFINED, .text = name};
}

static inline bool jinja_is_whole(jinja_value value) {
    return value.kind == JINJA_BOOLEAN || value.kind == JINJA_INTEGER;
}

/* Such an integer can be printed and compared, but not calculated with. */
static inline bool jinja_is_wide(jinja_value value) {
    return value.kind == JINJA_FLOAT && value.digits;
}

static inline bool jinja_is_number(jinja_value value) {
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

static inline bool jinja_is_indexed(jinja_value value) {
    return value.kind >= JINJA_LIST && value.kind <= JINJA_RANGE;
}

/* For an optional argument whose default is None. */
static inline bool jinja_is_given(jinja_value value) {
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

static inline double jinja_real(jinja_value number) {
    return number.kind == JINJA_FLOAT ? number.number : (double)number.integer;
}

/* value.c */
const char *jinja_type_name(jinja_value value);
/* Fails the run: `value` is undefined, or is not what `wanted` describes. */
jinja_value jinja_refuse(jinja_run *run, jinja_value value, const char *wanted);
jinja_text jinja_need_text(jinja_run *run, jinja_value value);
int64_t jinja_need_integer(jinja_run *run, jinja_value value, int64_t absent);
/* A container with a copy of the list's header, sharing its items. */
jinja_value jinja_wrap(jinja_run *run, jinja_kind kind, jinja_list list);
void jinja_push(jinja_run *run, jinja_list *list, jinja_value item);
jinja_value jinja_lookup(jinja_run *run, const jinja_list *pairs, jinja_value key);
void jinja_store(jinja_run *run, jinja_list *pairs, jinja_value key, jinja_value value);
/* What a `for` would go through. It is not to be changed. */
jinja_list jinja_iterate(jinja_run *run, jinja_value value);
jinja_list jinja_dict_items(jinja_run *run, const jinja_list *pairs);
size_t jinja_length(jinja_run *run, jinja_value value);
bool jinja_truth(jinja_value value);
bool jinja_equal(jinja_run *run, jinja_value left, jinja_value right);
/* -1, 0 or 1; 2 if a NaN leaves them in no order. */
int jinja_compare(jinja_run *run, jinja_value left, jinja_value right);
/* A stable sort of `items` by `keys`, which has as many. */
jinja_list jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool reverse);

/* operators.c */
typedef enum jinja_operator {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_JOIN,
    JINJA_EQUAL,
    JINJA_UNEQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_GREATER,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
    JINJA_AND, /* these two are the evaluator's, as they may skip their right side */
    JINJA_OR,
} jinja_operator;

extern const char *const jinja_operator_symbols[JINJA_OR + 1];
jinja_value jinja_operate(jinja_run *run, jinja_operator operation, jinja_value left,
                          jinja_value right);

/* access.c: value.name, value[key] and value[start:stop:step]. */
jinja_value jinja_attribute(jinja_run *run, jinja_value value, jinja_text name);
jinja_value jinja_item(jinja_run *run, jinja_value value, jinja_value key);
jinja_value jinja_slice(jinja_run *run, jinja_value value, const jinja_value bounds[3]);

/* print.c: Python's str, repr and json.dumps. */
typedef struct jinja_json_style {
    bool ascii;
    bool sorted;
    bool indented;
    jinja_text indent;
    jinja_text comma;
    jinja_text colon;
} jinja_json_style;

jinja_text jinja_str(jinja_run *run, jinja_value value);
void jinja_repr(jinja_run *run, jinja_text *out, jinja_value value);
void jinja_json(jinja_run *run, jinja_text *out, jinja_value value, const jinja_json_style *style,
                int level);

/* format.c: `pattern % values` and pattern.format(...). */
jinja_value jinja_format_percent(jinja_run *run, jinja_text pattern, jinja_value values);
jinja_value jinja_format_braces(jinja_run *run, jinja_text pattern, const jinja_list *positional,
                                const jinja_list *keywords);

#endif
