/* A template's tokens and tree. */
#ifndef SPK_TEMPLATE_SYNTAX_H
#define SPK_TEMPLATE_SYNTAX_H

#include "core/text/template/value.h"

typedef enum jinja_token_kind {
    TOKEN_END,
    TOKEN_DATA,
    TOKEN_OPEN_PRINT,
    TOKEN_OPEN_TAG,
    TOKEN_CLOSE,
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_CONSTANT,
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    uint32_t line;
    jinja_text text;
    jinja_value value;
    struct jinja_token *next; /* the end is its own successor */
} jinja_token;

/* Beside each kind, what its `parts` hold. A list runs through `next`; [] may be NULL. */
typedef enum jinja_node_kind {
    NODE_CONSTANT,    /* `value` */
    NODE_NAME,        /* `name` */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* keys and values by turns */
    NODE_ATTRIBUTE,   /* object; `name` */
    NODE_ITEM,        /* object, key */
    NODE_SLICE,       /* object, [start], [stop], [step] */
    NODE_CALL,        /* function, arguments */
    NODE_FILTER,      /* [subject, else a block's text], arguments; `name`, `builtin` */
    NODE_TEST,        /* subject, arguments; `name`, `builtin` */
    NODE_KEYWORD,     /* an argument or a parameter: [value]; `name` */
    NODE_SPREAD,      /* the value after * */
    NODE_SPREAD_DICT, /* the value after ** */
    NODE_NOT,         /* operand */
    NODE_SIGN,        /* operand; `operation` */
    NODE_BINARY,      /* left, right; `operation` */
    NODE_COMPARE,     /* left, a list of NODE_BINARY with no left */
    NODE_CHOICE,      /* condition, value, [other value] */
    NODE_CAPTURE,     /* a block's text: body, [filter] */
    NODE_PRINT,       /* value */
    NODE_IF,          /* a list of NODE_BRANCH */
    NODE_BRANCH,      /* [condition], body */
    NODE_FOR,         /* target, items, [condition], body, [else body]; `recursive` */
    NODE_SET,         /* target, value */
    NODE_MACRO,       /* parameters, body; `name` */
    NODE_CALL_BLOCK,  /* a NODE_CALL, a NODE_MACRO */
    NODE_WITH,        /* a list of NODE_SET, body */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

#define JINJA_PARTS 5

typedef struct jinja_node {
    jinja_node_kind kind;
    uint32_t line;
    jinja_operator operation;
    bool recursive;
    bool takes_varargs; /* a macro whose body has that name */
    bool takes_kwargs;
    jinja_text name;
    jinja_value value;
    const struct jinja_builtin *builtin; /* NULL if no filter or test has the name */
    struct jinja_node *parts[JINJA_PARTS];
    struct jinja_node *next;
} jinja_node;

/* The tokens point into `source`, whose lines end in LF. NULL on failure. */
const jinja_token *jinja_tokenize(jinja_run *run, jinja_text source);
/* The list of statements, which is not to be used if the run has failed. */
jinja_node *jinja_parse(jinja_run *run, const jinja_token *tokens);
/* Whether a list, or anything inside it, is a NODE_NAME or a string NODE_CONSTANT with this text.
 */
bool jinja_tree_has(const jinja_node *list, jinja_node_kind kind, const char *text);

#endif
