/* Expressions to values. */
#include "core/text/template/interpreter.h"

#define USUAL_ARGUMENTS 4

static jinja_value look_up(jinja_run *run, const jinja_scope *scope, jinja_text name) {
    for (; scope; scope = scope->parent) {
        jinja_value value = jinja_lookup(run, &scope->variables, jinja_string(name));
        if (value.kind != JINJA_ABSENT) {
            return value;
        }
    }
    const jinja_builtin *global = jinja_find_builtin(jinja_globals, name);
    return global ? (jinja_value){.kind = JINJA_FUNCTION, .function = {global, NULL}}
                  : jinja_undefined(name);
}

static jinja_value evaluate_collection(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_list items = {0};
    for (const jinja_node *part = node->parts[0]; part; part = part->next) {
        jinja_value item = jinja_evaluate(run, scope, part);
        if (node->kind == NODE_DICT) {
            part = part->next;
            jinja_store(run, &items, item, jinja_evaluate(run, scope, part));
        } else {
            jinja_push(run, &items, item);
        }
    }
    return jinja_wrap(run,
                      node->kind == NODE_DICT   ? JINJA_DICT
                      : node->kind == NODE_LIST ? JINJA_LIST
                                                : JINJA_TUPLE,
                      items);
}

static void gather(jinja_run *run, jinja_scope *scope, const jinja_node *list,
                   jinja_arguments *arguments) {
    for (const jinja_node *node = list; node; node = node->next) {
        if (node->kind != NODE_KEYWORD && node->kind != NODE_SPREAD &&
            node->kind != NODE_SPREAD_DICT) {
            jinja_push(run, &arguments->positional, jinja_evaluate(run, scope, node));
            continue;
        }
        jinja_value value = jinja_evaluate(run, scope, node->parts[0]);
        if (node->kind == NODE_KEYWORD) {
            jinja_store(run, &arguments->keywords, jinja_string(node->name), value);
        } else if (node->kind == NODE_SPREAD) {
            jinja_list items = jinja_iterate(run, value);
            for (size_t index = 0; index < items.count; index++) {
                jinja_push(run, &arguments->positional, items.items[index]);
            }
        } else if (value.kind == JINJA_DICT) {
            for (size_t index = 0; index < value.list->count; index += 2) {
                const jinja_value *pair = &value.list->items[index];
                jinja_store(run, &arguments->keywords, jinja_string(jinja_need_text(run, pair[0])),
                            pair[1]);
            }
        } else {
            jinja_refuse(run, value, "a dict after **");
        }
    }
}

/* Calls `subject`, or gives it to the node's filter or test. */
static jinja_value apply(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                         jinja_value subject, jinja_value caller) {
    jinja_value room[USUAL_ARGUMENTS];
    jinja_arguments arguments = {.positional = {.items = room, .capacity = USUAL_ARGUMENTS}};
    gather(run, scope, node->parts[1], &arguments);
    if (caller.kind != JINJA_ABSENT) {
        jinja_store(run, &arguments.keywords, jinja_string(jinja_borrow("caller")), caller);
    }
    run->line = node->line;
    if (node->builtin) {
        return jinja_invoke(run, node->builtin, subject, &arguments);
    }
    if (node->kind != NODE_CALL) {
        return jinja_raise(run, "there is no %s named '%.*s'",
                           node->kind == NODE_TEST ? "test" : "filter", JINJA_SHOW(node->name));
    }
    switch (subject.kind) {
    case JINJA_FUNCTION:
        return jinja_invoke(run, subject.function.builtin,
                            subject.function.self ? *subject.function.self : JINJA_NULL,
                            &arguments);
    case JINJA_MACRO:
        return jinja_call_macro(run, subject, &arguments);
    case JINJA_LOOP:
        return jinja_call_loop(run, subject.loop, &arguments);
    default:
        return jinja_refuse(run, subject, "something to call");
    }
}

jinja_value jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                jinja_value caller) {
    return apply(run, scope, node, jinja_evaluate(run, scope, node->parts[0]), caller);
}

/* Passes a block's text through a chain of filters, whose innermost has no subject. */
static jinja_value filter_block(jinja_run *run, jinja_scope *scope, const jinja_node *filter,
                                jinja_value text) {
    if (!filter || !jinja_enter(run)) {
        return text;
    }
    text =
        apply(run, scope, filter, filter_block(run, scope, filter->parts[0], text), JINJA_MISSING);
    jinja_leave(run);
    return text;
}

static jinja_value evaluate_capture(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_text text = JINJA_EMPTY;
    jinja_scope *inner = jinja_scope_open(run, scope);
    jinja_execute(run, inner, node->parts[0], &text);
    return filter_block(run, inner, node->parts[1], jinja_string(text));
}

static jinja_value evaluate_comparison(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                       jinja_value left) {
    for (const jinja_node *link = node->parts[1]; link; link = link->next) {
        jinja_value right = jinja_evaluate(run, scope, link->parts[1]);
        if (!jinja_truth(jinja_operate(run, link->operation, left, right))) {
            return jinja_boolean(false);
        }
        left = right;
    }
    return jinja_boolean(true);
}

static jinja_value evaluate_slice(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                  jinja_value object) {
    jinja_value bounds[3];
    for (size_t index = 0; index < SPK_COUNT(bounds); index++) {
        const jinja_node *bound = node->parts[index + 1];
        bounds[index] = bound ? jinja_evaluate(run, scope, bound) : JINJA_NULL;
    }
    return jinja_slice(run, object, bounds);
}

/* The kinds that begin by evaluating their first part. */
static jinja_value evaluate_operation(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value first = jinja_evaluate(run, scope, node->parts[0]);
    run->line = node->line;
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return jinja_attribute(run, first, node->name);
    case NODE_ITEM:
        return jinja_item(run, first, jinja_evaluate(run, scope, node->parts[1]));
    case NODE_SLICE:
        return evaluate_slice(run, scope, node, first);
    case NODE_NOT:
        return jinja_boolean(!jinja_truth(first));
    case NODE_SIGN:
        return jinja_is_number(first)
                   ? jinja_operate(run, JINJA_MULTIPLY, first,
                                   jinja_integer(node->operation == JINJA_ADD ? 1 : -1))
                   : jinja_refuse(run, first, "a number after the sign");
    case NODE_COMPARE:
        return evaluate_comparison(run, scope, node, first);
    case NODE_CHOICE:
        return jinja_evaluate(run, scope, node->parts[jinja_truth(first) ? 1 : 2]);
    case NODE_BINARY:
        if (node->operation >= JINJA_AND) {
            bool settled = jinja_truth(first) == (node->operation == JINJA_OR);
            return settled ? first : jinja_evaluate(run, scope, node->parts[1]);
        }
        return jinja_operate(run, node->operation, first,
                             jinja_evaluate(run, scope, node->parts[1]));
    default:
        return apply(run, scope, node, first, JINJA_MISSING);
    }
}

jinja_value jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    if (!node || !jinja_enter(run)) {
        return JINJA_NOTHING;
    }
    jinja_value value;
    switch (node->kind) {
    case NODE_CONSTANT:
        value = node->value;
        break;
    case NODE_NAME:
        value = look_up(run, scope, node->name);
        break;
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT:
        value = evaluate_collection(run, scope, node);
        break;
    case NODE_CAPTURE:
        value = evaluate_capture(run, scope, node);
        break;
    default:
        value = evaluate_operation(run, scope, node);
    }
    jinja_leave(run);
    return value;
}
