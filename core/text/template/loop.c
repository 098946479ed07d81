/* The `for` statement and its `loop` variable. */
#include "core/text/template/interpreter.h"

typedef struct jinja_loop {
    const jinja_node *node;
    jinja_scope *outer;
    jinja_scope *trial; /* where the loop's condition sees an item */
    jinja_list source;
    size_t tried;
    jinja_list items; /* those of `source` that have passed the condition so far */
    size_t index;
    int64_t depth;
    jinja_value watched; /* by loop.changed */
} jinja_loop;

/* Whether the loop has such an item. The condition is tried as late as Jinja tries it, since the
 * body may change a namespace that it reads. */
static bool reaches(jinja_run *run, jinja_loop *loop, size_t index) {
    while (loop->items.count <= index && loop->tried < loop->source.count &&
           run->status == SPK_OK) {
        size_t room = loop->items.capacity + loop->trial->variables.capacity;
        jinja_value item = loop->source.items[loop->tried++];
        jinja_assign(run, loop->trial, loop->node->parts[0], item);
        if (jinja_truth(jinja_evaluate(run, loop->trial, loop->node->parts[2]))) {
            jinja_push(run, &loop->items, item);
        }
        if (loop->items.capacity + loop->trial->variables.capacity != room) {
            jinja_keep(run, run->turns);
        }
    }
    return index < loop->items.count;
}

/* Runs the body for one item; a break if there is no such item. */
static jinja_flow run_turn(jinja_run *run, jinja_scope *scope, jinja_loop *loop, size_t index,
                           jinja_text *out) {
    if (!reaches(run, loop, index) || !jinja_spend(run, 1)) {
        return JINJA_BREAK;
    }
    loop->index = index;
    scope->variables.count = 0;
    jinja_store(run, &scope->variables, jinja_string(jinja_borrow("loop")),
                (jinja_value){.kind = JINJA_LOOP, .loop = loop});
    jinja_assign(run, scope, loop->node->parts[0], loop->items.items[index]);
    return jinja_execute(run, scope, loop->node->parts[3], out);
}

static jinja_flow run_loop(jinja_run *run, jinja_scope *outer, const jinja_node *node,
                           jinja_value source, int64_t depth, jinja_text *out) {
    jinja_list items = jinja_iterate(run, source);
    jinja_scope *scope = jinja_scope_open(run, outer);
    jinja_loop *loop = jinja_allocate(run, 1, sizeof *loop);
    if (!scope || !loop) {
        return JINJA_ONWARD;
    }
    *loop = (jinja_loop){.node = node, .outer = outer, .depth = depth};
    if (node->parts[2]) {
        loop->source = items;
        loop->trial = jinja_scope_open(run, outer);
    } else {
        loop->items = items;
    }
    /* Jinja runs `else` unless some turn has come to the end of the body. */
    bool completed = false;
    jinja_flow flow = JINJA_ONWARD;
    for (size_t index = 0; flow != JINJA_BREAK; index++) {
        const char *written = out ? out->data : NULL;
        jinja_turn turn = jinja_turn_begin(run);
        flow = run_turn(run, scope, loop, index, out);
        /* Output that has moved may now lie in the turn's memory. */
        if ((!out || out->data == written) && jinja_turn_end(run, turn)) {
            scope->variables = (jinja_list){0};
        }
        completed |= flow == JINJA_ONWARD;
    }
    scope->variables.count = 0;
    return completed ? JINJA_ONWARD : jinja_execute(run, scope, node->parts[4], out);
}

jinja_flow jinja_execute_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                              jinja_text *out) {
    return run_loop(run, scope, node, jinja_evaluate(run, scope, node->parts[1]), 0, out);
}

jinja_value jinja_call_loop(jinja_run *run, const jinja_loop *loop,
                            const jinja_arguments *arguments) {
    if (!loop->node->recursive || arguments->positional.count != 1) {
        return jinja_raise(run, "only a recursive loop can be called, and with one argument");
    }
    jinja_text text = JINJA_EMPTY;
    run_loop(run, loop->outer, loop->node, arguments->positional.items[0], loop->depth + 1, &text);
    return jinja_string(text);
}

jinja_value jinja_loop_attribute(jinja_run *run, jinja_loop *loop, jinja_text name) {
    size_t index = loop->index;
    if (jinja_among(name, "index0 index")) {
        return jinja_integer((int64_t)index + jinja_spells(name, "index"));
    }
    if (jinja_spells(name, "first")) {
        return jinja_boolean(index == 0);
    }
    if (jinja_spells(name, "last")) {
        return jinja_boolean(!reaches(run, loop, index + 1));
    }
    if (jinja_spells(name, "previtem") && index > 0) {
        return loop->items.items[index - 1];
    }
    if (jinja_spells(name, "nextitem") && reaches(run, loop, index + 1)) {
        return loop->items.items[index + 1];
    }
    if (jinja_among(name, "depth0 depth")) {
        return jinja_integer(loop->depth + jinja_spells(name, "depth"));
    }
    if (jinja_among(name, "length revindex revindex0")) {
        reaches(run, loop, SIZE_MAX);
        size_t passed = jinja_spells(name, "length") ? 0 : index + jinja_spells(name, "revindex0");
        return jinja_integer((int64_t)(loop->items.count - passed));
    }
    return JINJA_MISSING;
}

static jinja_value cycle(jinja_run *run, const jinja_call *call) {
    const jinja_list *choices = &call->rest.positional;
    return choices->count == 0 ? jinja_raise(run, "loop.cycle needs something to cycle through")
                               : choices->items[call->self.loop->index % choices->count];
}

static jinja_value changed(jinja_run *run, const jinja_call *call) {
    jinja_list values = {0};
    for (size_t index = 0; index < call->rest.positional.count; index++) {
        jinja_push(run, &values, call->rest.positional.items[index]);
    }
    jinja_value before = call->self.loop->watched;
    call->self.loop->watched = jinja_wrap(run, JINJA_TUPLE, values);
    jinja_keep(run, run->turns);
    return jinja_boolean(!jinja_equal(run, before, call->self.loop->watched));
}

const jinja_builtin jinja_loop_methods[] = {
    {"cycle", "*", cycle, 0},
    {"changed", "*", changed, 0},
    {0},
};
