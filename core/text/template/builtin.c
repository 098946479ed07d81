/* Finding a built-in, and matching a call's arguments to its parameters. */
#include "core/text/template/builtin.h"

#include <string.h>

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, jinja_text name) {
    for (; table->name && name.length > 0; table++) {
        if (table->name[0] == name.data[0] && jinja_spells(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

const jinja_builtin *jinja_find_filter(jinja_text name) {
    const jinja_builtin *filter = jinja_find_builtin(jinja_value_filters, name);
    return filter ? filter : jinja_find_builtin(jinja_sequence_filters, name);
}

static void bind(jinja_run *run, const jinja_builtin *builtin, jinja_call *call) {
    const jinja_arguments *arguments = &call->rest;
    size_t unused = arguments->positional.count + arguments->keywords.count / 2;
    const char *names = builtin->parameters;
    for (size_t index = 0; *names && index < JINJA_MOST_PARAMETERS; index++) {
        bool required = *names == '!';
        names += required;
        jinja_text name = {.data = names, .length = (uint32_t)strcspn(names, " ")};
        names += name.length + (names[name.length] == ' ');
        call->given[index] = index < arguments->positional.count
                                 ? arguments->positional.items[index]
                                 : jinja_lookup(run, &arguments->keywords, jinja_string(name));
        if (call->given[index].kind != JINJA_ABSENT) {
            unused--;
        } else if (required) {
            jinja_fail(run, "'%s' needs its argument '%.*s'", builtin->name, JINJA_SHOW(name));
        }
    }
    if (unused > 0) {
        jinja_fail(run, "'%s' is given an argument that it does not take", builtin->name);
    }
}

jinja_value jinja_invoke(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                         const jinja_arguments *arguments) {
    jinja_call call = {.self = self, .rest = *arguments, .variant = builtin->variant};
    if (builtin->parameters[0] != '*') {
        bind(run, builtin, &call);
    }
    if (!jinja_enter(run)) {
        return JINJA_NOTHING;
    }
    jinja_value result = builtin->function(run, &call);
    jinja_leave(run);
    return result;
}
