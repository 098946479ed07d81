/* Running a template's tree. */
#ifndef SPK_TEMPLATE_INTERPRETER_H
#define SPK_TEMPLATE_INTERPRETER_H

#include "core/text/template/builtin.h"
#include "core/text/template/syntax.h"

/* It lives in the arena, as a macro may outlast the block that defined it. */
typedef struct jinja_scope {
    jinja_list variables;
    struct jinja_scope *parent;
} jinja_scope;

typedef enum jinja_flow {
    JINJA_ONWARD,
    JINJA_BREAK,
    JINJA_CONTINUE
} jinja_flow;

/* evaluate.c */
jinja_value jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node);
/* `caller` is a call block's macro, or absent. */
jinja_value jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                jinja_value caller);

/* execute.c. A scope is NULL if the run has failed. An `out` of NULL is the run's rendering. */
jinja_scope *jinja_scope_open(jinja_run *run, jinja_scope *parent);
void jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value);
jinja_flow jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements,
                         jinja_text *out);
jinja_value jinja_call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments);

/* loop.c */
jinja_flow jinja_execute_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                              jinja_text *out);
jinja_value jinja_call_loop(jinja_run *run, const struct jinja_loop *loop,
                            const jinja_arguments *arguments);
jinja_value jinja_loop_attribute(jinja_run *run, struct jinja_loop *loop, jinja_text name);

#endif
