/* The filters, tests, methods and functions that templates call. */
#ifndef SPK_TEMPLATE_BUILTIN_H
#define SPK_TEMPLATE_BUILTIN_H

#include "core/text/template/value.h"

/* The positional items may be on the caller's stack: a value that is kept needs a copy of them. */
typedef struct jinja_arguments {
    jinja_list positional;
    jinja_list keywords; /* strings and values by turns */
} jinja_arguments;

#define JINJA_MOST_PARAMETERS 4

typedef struct jinja_call {
    jinja_value self;                         /* what is filtered or tested, or a method's owner */
    jinja_value given[JINJA_MOST_PARAMETERS]; /* by parameter; absent if not given */
    jinja_arguments rest;                     /* all of them, if the parameters are "*" */
    int variant;
} jinja_call;

/* Tables end with a zeroed entry. */
typedef struct jinja_builtin {
    const char *name;
    const char *parameters; /* names parted by spaces, with "!" before one that is required */
    jinja_value (*function)(jinja_run *run, const jinja_call *call);
    int variant; /* tells apart the entries that share a function */
} jinja_builtin;

extern const jinja_builtin jinja_value_filters[];
extern const jinja_builtin jinja_sequence_filters[];
extern const jinja_builtin jinja_tests[];
extern const jinja_builtin jinja_globals[];
extern const jinja_builtin jinja_string_methods[];
extern const jinja_builtin jinja_dict_methods[];
extern const jinja_builtin jinja_list_methods[];
extern const jinja_builtin jinja_loop_methods[];

/* NULL if there is none. */
const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, jinja_text name);
const jinja_builtin *jinja_find_filter(jinja_text name);
jinja_value jinja_invoke(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                         const jinja_arguments *arguments);

/* string_methods.c: what methods, filters and tests share. Each takes `self` as a string. */
enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE,
    JINJA_TITLE_FILTER
};
enum {
    JINJA_ALL_LOWER,
    JINJA_ALL_UPPER,
    JINJA_ALL_SPACE,
    JINJA_ALL_DIGITS,
    JINJA_ALL_LETTERS,
    JINJA_ALL_WORD
};
jinja_value jinja_change_case(jinja_run *run, const jinja_call *call);
jinja_value jinja_classify(jinja_run *run, const jinja_call *call);
jinja_value jinja_trim(jinja_run *run, const jinja_call *call);
jinja_value jinja_replace(jinja_run *run, const jinja_call *call);
jinja_value jinja_pad(jinja_run *run, const jinja_call *call);
jinja_list jinja_lines(jinja_run *run, jinja_text text, bool keep_ends);

#endif
