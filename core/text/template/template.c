/* Compiling a template, and rendering it from JSON variables. */
#include "core/text/template/interpreter.h"
#include "loader/base/encoding.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

struct spk_template {
    spk_arena arena;
    const jinja_node *statements;
};

/* A copy whose lines end in LF, less the last line's end, which Jinja drops. */
static jinja_text copy_source(jinja_run *run, const char *source, size_t length) {
    char *copy = jinja_allocate(run, length + 1, 1);
    if (!copy) {
        return JINJA_EMPTY;
    }
    size_t valid = spk_utf8_valid_length(source, length);
    uint32_t used = 0;
    run->line = 1;
    for (size_t offset = 0; offset < valid; offset++) {
        copy[used] = source[offset];
        if (source[offset] == '\r') {
            copy[used] = '\n';
            offset += offset + 1 < valid && source[offset + 1] == '\n';
        }
        run->line += copy[used++] == '\n';
    }
    if (valid < length) {
        jinja_fail(run, "the text is not UTF-8");
    }
    return (jinja_text){.data = copy, .length = used - (used > 0 && copy[used - 1] == '\n')};
}

spk_status spk_template_compile(const char *source, size_t length, spk_template **compiled,
                                spk_error *error) {
    *compiled = NULL;
    if (length > SPK_TEMPLATE_SOURCE_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT, "the template is longer than the limit of %d MiB",
                        SPK_TEMPLATE_SOURCE_LIMIT >> 20);
    }
    jinja_run run = {.error = error, .fault = SPK_ERROR_FORMAT};
    const jinja_token *tokens = jinja_tokenize(&run, copy_source(&run, source, length));
    const jinja_node *statements = tokens ? jinja_parse(&run, tokens) : NULL;
    spk_template *result = jinja_allocate(&run, 1, sizeof *result);
    if (!result) {
        spk_arena_free(&run.arena);
        return run.status;
    }
    *result = (spk_template){run.arena, statements};
    *compiled = result;
    return SPK_OK;
}

void spk_template_destroy(spk_template *compiled) {
    if (compiled) {
        spk_arena arena = compiled->arena; /* which holds the template itself */
        spk_arena_free(&arena);
    }
}

bool spk_template_has_variable(const spk_template *compiled, const char *name) {
    return jinja_tree_has(compiled->statements, NODE_NAME, name);
}

bool spk_template_has_string(const spk_template *compiled, const char *text) {
    return jinja_tree_has(compiled->statements, NODE_CONSTANT, text);
}

typedef struct origin {
    char mark;
    const spk_template_input *input;
} origin;

static jinja_value import_string(jinja_run *run, const char *data, size_t length, char mark) {
    if (length > SPK_TEMPLATE_TEXT_LIMIT) {
        jinja_stop(run, SPK_ERROR_LIMIT, "a string is longer than the limit of %d MiB",
                   SPK_TEMPLATE_TEXT_LIMIT >> 20);
        return JINJA_NOTHING;
    }
    return jinja_string((jinja_text){.data = data, .length = (uint32_t)length, .mark = mark});
}

static jinja_value import_number(const json_t *json) {
    if (json_is_integer(json)) {
        return jinja_integer(json_integer_value(json));
    }
    jinja_value value = jinja_float(spk_json_number(json));
    const char *spelling = spk_json_wide_spelling(json);
    value.digits = spelling && !strpbrk(spelling, ".eEIN") ? spelling : NULL;
    return value;
}

static bool is_listed(const json_t *list, const json_t *item) {
    for (size_t index = 0; index < json_array_size(list); index++) {
        if (json_equal(json_array_get(list, index), item)) {
            return true;
        }
    }
    return false;
}

static jinja_value import(jinja_run *run, const json_t *json, origin from);

static void import_members(jinja_run *run, const json_t *object, origin from, jinja_list *pairs) {
    json_t *members = (json_t *)object; /* jansson's iterators take no const, but change nothing */
    for (void *member = json_object_iter(members); member && run->status == SPK_OK;
         member = json_object_iter_next(members, member)) {
        const char *key = json_object_iter_key(member);
        const json_t *value = json_object_iter_value(member);
        origin inner = from;
        if (strcmp(key, "role") == 0 && is_listed(from.input->roles, value)) {
            inner.mark = 0;
        }
        jinja_push(run, pairs,
                   import_string(run, key, json_object_iter_key_len(member), from.mark));
        jinja_push(run, pairs, import(run, value, inner));
    }
}

static jinja_value import(jinja_run *run, const json_t *json, origin from) {
    if (json_is_string(json)) {
        return import_string(run, json_string_value(json), json_string_length(json), from.mark);
    }
    if (spk_json_is_number(json)) {
        return import_number(json);
    }
    if (json_is_boolean(json)) {
        return jinja_boolean(json_is_true(json));
    }
    if (json_is_null(json) || !jinja_enter(run)) {
        return JINJA_NULL;
    }
    if (from.mark && from.input->is_foreign && from.input->is_foreign(json)) {
        from.mark |= SPK_TEXT_FOREIGN;
    }
    jinja_list items = {.capacity = 2 * json_object_size(json) + json_array_size(json)};
    items.capacity += items.capacity % 2;
    items.items = jinja_allocate(run, items.capacity, sizeof *items.items);
    items.capacity = items.items ? items.capacity : 0;
    import_members(run, json, from, &items);
    for (size_t index = 0; index < json_array_size(json); index++) {
        jinja_push(run, &items, import(run, json_array_get(json, index), from));
    }
    jinja_leave(run);
    return jinja_wrap(run, json_is_object(json) ? JINJA_DICT : JINJA_LIST, items);
}

spk_status spk_template_render(const spk_template *compiled, const spk_template_input *input,
                               spk_rendering *rendering, spk_error *error) {
    *rendering = (spk_rendering){0};
    jinja_run run = {.error = error,
                     .fault = SPK_ERROR_ARGUMENT,
                     .extra_steps = input->extra_steps,
                     .rendering = rendering};
    jinja_scope *given = jinja_scope_open(&run, NULL);
    if (given) {
        import_members(&run, input->trusted, (origin){0, input}, &given->variables);
        import_members(&run, input->request, (origin){SPK_TEXT_LITERAL, input}, &given->variables);
        jinja_execute(&run, jinja_scope_open(&run, given), compiled->statements, NULL);
    }
    spk_arena_free(&run.arena);
    if (run.status != SPK_OK) {
        spk_rendering_free(rendering);
    }
    return run.status;
}

void spk_rendering_free(spk_rendering *rendering) {
    spk_bytes_free(&rendering->text);
    spk_bytes_free(&rendering->marks);
    *rendering = (spk_rendering){0};
}
