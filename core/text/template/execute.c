/* Statements to output. */
#include "core/text/template/interpreter.h"

jinja_scope *jinja_scope_open(jinja_run *run, jinja_scope *parent) {
    jinja_scope *scope = jinja_allocate(run, 1, sizeof *scope);
    if (scope) {
        scope->parent = parent;
    }
    return scope;
}

static void unpack(jinja_run *run, jinja_scope *scope, const jinja_node *targets,
                   jinja_value value) {
    jinja_list items = jinja_iterate(run, value);
    size_t count = 0;
    for (const jinja_node *target = targets; target; target = target->next, count++) {
        if (count < items.count) {
            jinja_assign(run, scope, target, items.items[count]);
        }
    }
    if (count != items.count) {
        jinja_fail(run, "%zu values cannot be unpacked into %zu names", items.count, count);
    }
}

/* A namespace carries its values out of the loops that set them. */
static void set_attribute(jinja_run *run, jinja_list *pairs, jinja_text name, jinja_value value) {
    const jinja_value *items = pairs->items;
    jinja_store(run, pairs, jinja_string(name), value);
    if (pairs->items != items || value.kind > JINJA_STRING) {
        jinja_keep(run, run->turns);
    } else if (value.kind == JINJA_STRING || value.kind == JINJA_UNDEFINED) {
        jinja_keep_text(run, value.text);
    }
}

void jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value) {
    if (!jinja_enter(run)) {
        return;
    }
    if (target->kind == NODE_NAME) {
        jinja_store(run, &scope->variables, jinja_string(target->name), value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(run, scope, target->parts[0], value);
    } else {
        jinja_value owner = jinja_evaluate(run, scope, target->parts[0]);
        if (owner.kind == JINJA_NAMESPACE) {
            set_attribute(run, owner.list, target->name, value);
        } else {
            jinja_refuse(run, owner, "a namespace to assign to");
        }
    }
    jinja_leave(run);
}

static void define(jinja_run *run, jinja_scope *scope, const char *name, jinja_value value) {
    jinja_store(run, &scope->variables, jinja_string(jinja_borrow(name)), value);
}

/* Gives the macro what no parameter took: its caller, `varargs` and `kwargs`. */
static void bind_rest(jinja_run *run, jinja_scope *scope, const jinja_node *macro,
                      const jinja_arguments *arguments, size_t taken) {
    jinja_list rest = {0};
    for (size_t index = taken; index < arguments->positional.count; index++) {
        jinja_push(run, &rest, arguments->positional.items[index]);
    }
    jinja_list named = {0};
    for (size_t index = 0; index + 1 < arguments->keywords.count; index += 2) {
        const jinja_value *pair = &arguments->keywords.items[index];
        const jinja_node *parameter = macro->parts[0];
        size_t place = 0;
        for (; parameter && !jinja_same(parameter->name, pair[0].text) && jinja_spend(run, 1);
             place++) {
            parameter = parameter->next;
        }
        if (jinja_spells(pair[0].text, "caller")) {
            define(run, scope, "caller", pair[1]);
        } else if (!parameter || place < arguments->positional.count) {
            jinja_store(run, &named, pair[0], pair[1]);
        }
    }
    if (macro->takes_varargs) {
        define(run, scope, "varargs", jinja_wrap(run, JINJA_TUPLE, rest));
    } else if (rest.count > 0) {
        jinja_fail(run, "the macro '%.*s' takes at most %zu arguments", JINJA_SHOW(macro->name),
                   taken);
    }
    if (macro->takes_kwargs) {
        define(run, scope, "kwargs", jinja_wrap(run, JINJA_DICT, named));
    } else if (named.count > 0) {
        jinja_fail(run, "the macro '%.*s' takes no further argument '%.*s'",
                   JINJA_SHOW(macro->name), JINJA_SHOW(named.items[0].text));
    }
}

jinja_value jinja_call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments) {
    const jinja_node *node = macro.macro.node;
    jinja_scope *scope = jinja_scope_open(run, macro.macro.scope);
    if (!scope) {
        return JINJA_NOTHING;
    }
    size_t count = 0;
    for (const jinja_node *parameter = node->parts[0]; parameter; parameter = parameter->next) {
        jinja_value name = jinja_string(parameter->name);
        jinja_value value = count < arguments->positional.count
                                ? arguments->positional.items[count]
                                : jinja_lookup(run, &arguments->keywords, name);
        if (value.kind == JINJA_ABSENT) {
            value = parameter->parts[0] ? jinja_evaluate(run, scope, parameter->parts[0])
                                        : jinja_undefined(parameter->name);
        }
        jinja_store(run, &scope->variables, name, value);
        count++;
    }
    bind_rest(run, scope, node, arguments, count);
    jinja_text text = JINJA_EMPTY;
    uint32_t line = run->line;
    jinja_execute(run, scope, node->parts[1], &text);
    run->line = line;
    return jinja_string(text);
}

static jinja_value close_over(jinja_scope *scope, const jinja_node *macro) {
    return (jinja_value){.kind = JINJA_MACRO, .macro = {macro, scope}};
}

/* A macro often prints only a message's content, which is then not copied. */
static void print(jinja_run *run, jinja_text *out, jinja_value value) {
    jinja_text text = jinja_str(run, value);
    if (!out) {
        jinja_emit(run, text);
    } else if (out->length > 0 || out->buffer) {
        jinja_append(run, out, text);
    } else {
        text.markup = out->markup;
        *out = text;
    }
}

static jinja_flow execute_one(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                              jinja_text *out) {
    const jinja_node *first = node->parts[0];
    const jinja_node *second = node->parts[1];
    switch (node->kind) {
    case NODE_PRINT:
        print(run, out, jinja_evaluate(run, scope, first));
        return JINJA_ONWARD;
    case NODE_IF:
        while (first && first->parts[0] &&
               !jinja_truth(jinja_evaluate(run, scope, first->parts[0]))) {
            first = first->next;
        }
        return first ? jinja_execute(run, scope, first->parts[1], out) : JINJA_ONWARD;
    case NODE_FOR:
        return jinja_execute_loop(run, scope, node, out);
    case NODE_SET:
        jinja_assign(run, scope, first, jinja_evaluate(run, scope, second));
        return JINJA_ONWARD;
    case NODE_MACRO:
        jinja_store(run, &scope->variables, jinja_string(node->name), close_over(scope, node));
        return JINJA_ONWARD;
    case NODE_CALL_BLOCK:
        print(run, out, jinja_evaluate_call(run, scope, first, close_over(scope, second)));
        return JINJA_ONWARD;
    case NODE_WITH: {
        jinja_scope *inner = jinja_scope_open(run, scope);
        for (; first && inner; first = first->next) {
            jinja_assign(run, inner, first->parts[0], jinja_evaluate(run, scope, first->parts[1]));
        }
        return jinja_execute(run, inner, second, out);
    }
    default:
        return node->kind == NODE_BREAK ? JINJA_BREAK : JINJA_CONTINUE;
    }
}

jinja_flow jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements,
                         jinja_text *out) {
    jinja_flow flow = JINJA_ONWARD;
    for (const jinja_node *node = statements;
         node && scope && flow == JINJA_ONWARD && jinja_enter(run); node = node->next) {
        run->line = node->line;
        flow = execute_one(run, scope, node, out);
        jinja_leave(run);
    }
    return flow;
}
