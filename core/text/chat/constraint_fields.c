/* Reads response_format, tool_choice and their kin. */
#include "core/text/chat/constraint_fields.h"

#include "core/text/chat/output.h"
#include "core/text/grammar/gbnf.h"
#include "core/text/grammar/json_schema.h"
#include "core/text/grammar/lark.h"
#include "core/text/grammar/recognizer.h"
#include "core/text/grammar/regex.h"
#include "loader/base/json.h"
#include "support/fail.h"

typedef struct spelling {
    const char *name; /* with a dot, a member of structured_outputs */
    spk_answer_kind kind;
} spelling;

static const spelling spellings[] = {
    {"json_schema", SPK_ANSWER_SCHEMA},
    {"regex", SPK_ANSWER_REGEX},
    {"choice", SPK_ANSWER_CHOICE},
    {"grammar", SPK_ANSWER_GBNF},
    {"guided_json", SPK_ANSWER_SCHEMA},
    {"guided_regex", SPK_ANSWER_REGEX},
    {"guided_choice", SPK_ANSWER_CHOICE},
    {"guided_grammar", SPK_ANSWER_GBNF},
    {"structured_outputs.json", SPK_ANSWER_SCHEMA},
    {"structured_outputs.json_object", SPK_ANSWER_OBJECT},
    {"structured_outputs.regex", SPK_ANSWER_REGEX},
    {"structured_outputs.choice", SPK_ANSWER_CHOICE},
    {"structured_outputs.grammar", SPK_ANSWER_GBNF},
};

static const json_t *given(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool is(const json_t *value, const char *text) {
    return spk_slice_is(spk_slice_of_string(value), text);
}

static const char *fault_of(spk_answer_kind kind, const json_t *value) {
    if (kind == SPK_ANSWER_CHOICE) {
        bool texts = json_array_size(value) > 0;
        for (size_t i = 0; i < json_array_size(value); i++) {
            texts &= json_is_string(json_array_get(value, i));
        }
        return texts ? NULL : "a list of one string or more";
    }
    if (kind == SPK_ANSWER_SCHEMA) {
        bool fits = spk_json_is_object(value) || json_is_boolean(value) || json_is_string(value);
        return fits ? NULL : "a JSON Schema";
    }
    return kind == SPK_ANSWER_OBJECT || json_is_string(value) ? NULL : "a string";
}

static spk_status set_answer(spk_constraint_fields *fields, spk_answer_kind kind, const char *field,
                             const json_t *value, spk_error *error) {
    if (fields->kind != SPK_ANSWER_FREE) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s and %s both constrain the answer. Give one.",
                        fields->field, field);
    }
    const char *fault = fault_of(kind, value);
    fields->kind = kind;
    fields->field = field;
    fields->value = value;
    return fault ? spk_fail(error, SPK_ERROR_ARGUMENT, "%s must be %s.", field, fault) : SPK_OK;
}

static spk_status read_response_format(const json_t *format, spk_constraint_fields *fields,
                                       spk_error *error) {
    const json_t *type = given(format, "type");
    const json_t *wrapper = given(format, "json_schema");
    const json_t *schema = given(wrapper ? wrapper : format, "schema");
    if (!format || is(type, "text") || (json_is_object(format) && !json_object_size(format))) {
        return SPK_OK;
    }
    if (is(type, "json_schema") && !schema) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "response_format lacks json_schema.schema. Give the schema there.");
    }
    if (!is(type, "json_schema") && !is(type, "json_object")) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "response_format.type must be text, json_object or json_schema.");
    }
    return set_answer(fields, schema ? SPK_ANSWER_SCHEMA : SPK_ANSWER_OBJECT, "response_format",
                      schema, error);
}

static spk_status read_answer(const json_t *request, spk_constraint_fields *fields,
                              spk_error *error) {
    SPK_TRY(read_response_format(given(request, "response_format"), fields, error));
    const json_t *nested = given(request, "structured_outputs");
    size_t unread = 0;
    for (void *member = json_object_iter((json_t *)nested); member;
         member = json_object_iter_next((json_t *)nested, member)) {
        const json_t *value = json_object_iter_value(member);
        unread += !json_is_null(value) && !json_is_false(value);
    }
    for (const spelling *row = spellings; row < spellings + SPK_COUNT(spellings); row++) {
        const char *dot = strchr(row->name, '.');
        const json_t *value = dot ? given(nested, dot + 1) : given(request, row->name);
        unread -= dot && value && !json_is_false(value);
        /* Clients of llama.cpp send an empty grammar for none. */
        bool is_none = row->kind == SPK_ANSWER_GBNF ? json_is_string(value) && is(value, "")
                                                    : dot && json_is_false(value);
        if (value && !is_none) {
            SPK_TRY(set_answer(fields, row->kind, row->name, value, error));
        }
    }
    if (unread > 0 || (nested && !json_is_object(nested))) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "structured_outputs may have only json, json_object, regex, choice or "
                        "grammar.");
    }
    return SPK_OK;
}

const json_t *spk_function_of(const json_t *tool) {
    const json_t *function = json_object_get(tool, "function");
    return function ? function : tool;
}

static const json_t *name_of(const json_t *tool) {
    return json_object_get(spk_function_of(tool), "name");
}

static spk_status check_named(const json_t *tools, const json_t *choice, spk_error *error) {
    if (json_is_string(name_of(choice)) &&
        spk_find_tool(tools, spk_slice_of_string(name_of(choice)))) {
        return SPK_OK;
    }
    return spk_fail(error, SPK_ERROR_ARGUMENT,
                    "tool_choice names the function \"%s\", which is not among the tools. Add it.",
                    spk_slice_of_string(name_of(choice)).start);
}

static spk_status read_tool_choice(const json_t *choice, const json_t *tools,
                                   spk_constraint_fields *fields, spk_error *error) {
    const json_t *mode = choice;
    if (is(given(choice, "type"), "allowed_tools")) {
        const json_t *inner = given(choice, "allowed_tools");
        mode = given(inner ? inner : choice, "mode");
        fields->allowed = given(inner ? inner : choice, "tools");
        if (!json_is_array(fields->allowed)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "tool_choice must list the allowed tools.");
        }
        /* Compiling would refuse this too, but only after each has been looked for. */
        if (json_array_size(fields->allowed) * json_array_size(tools) > SPK_GRAMMAR_WORK) {
            return spk_fail(error, SPK_ERROR_LIMIT,
                            "tool_choice allows too many tools: their number times that of all "
                            "tools may be %d. Send fewer.",
                            SPK_GRAMMAR_WORK);
        }
    } else if (name_of(choice)) {
        fields->named = choice;
        SPK_TRY(check_named(tools, choice, error));
    }
    for (size_t i = 0; i < json_array_size(fields->allowed); i++) {
        SPK_TRY(check_named(tools, json_array_get(fields->allowed, i), error));
    }
    fields->needs_call = fields->named || is(mode, "required");
    fields->limits_tools = fields->named || fields->allowed || is(mode, "none");
    if (mode && !fields->needs_call && !is(mode, "auto") && !is(mode, "none")) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "tool_choice must be none, auto, required, a function or allowed_tools.");
    }
    if (fields->needs_call && json_array_size(fields->allowed ? fields->allowed : tools) == 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "tool_choice asks for a call, and there are no tools. Give some.");
    }
    return SPK_OK;
}

spk_status spk_constraint_fields_read(const json_t *request, const json_t *tools,
                                      spk_constraint_fields *fields, spk_error *error) {
    *fields = (spk_constraint_fields){.grammars = given(request, "tool_grammars")};
    SPK_TRY(read_answer(request, fields, error));
    return read_tool_choice(given(request, "tool_choice"), tools, fields, error);
}

bool spk_constraint_allows_tool(const spk_constraint_fields *fields, const json_t *tool) {
    return !fields->limits_tools || json_equal(name_of(fields->named), name_of(tool)) ||
           spk_find_tool(fields->allowed, spk_slice_of_string(name_of(tool)));
}

static spk_status compile_schema(spk_terms *terms, const spk_constraint_fields *fields,
                                 spk_term not_inside, spk_term *answer, spk_error *error) {
    spk_value_syntax syntax = {.not_strings = spk_term_containing(terms, not_inside),
                               .root_is_object = fields->kind == SPK_ANSWER_OBJECT};
    if (syntax.root_is_object || !json_is_string(fields->value)) {
        return spk_json_schema_compile(terms, syntax.root_is_object ? json_true() : fields->value,
                                       &syntax, answer, error);
    }
    spk_slice text = spk_slice_of_string(fields->value);
    json_t *schema = NULL;
    json_error_t fault;
    spk_terms_spend(terms, spk_slice_length(text));
    SPK_TRY(spk_terms_check(terms, error));
    SPK_TRY(spk_json_parse(text.start, spk_slice_length(text), 0, &schema, &fault, error));
    spk_status status = schema ? spk_json_schema_compile(terms, schema, &syntax, answer, error)
                               : spk_fail(error, SPK_ERROR_ARGUMENT,
                                          "the schema is not JSON: %s, in line %d. Mend it.",
                                          fault.text, fault.line);
    json_decref(schema);
    return status;
}

static spk_status compile_text(spk_terms *terms, const spk_constraint_fields *fields,
                               spk_term *answer, spk_error *error) {
    spk_slice text = spk_slice_of_string(fields->value);
    spk_terms_spend(terms, spk_slice_length(text));
    if (fields->kind == SPK_ANSWER_REGEX) {
        return spk_regex_compile(terms, text, SPK_REGEX_WHOLE, SPK_SPELL_UTF8, answer, error);
    }
    if (fields->kind == SPK_ANSWER_GBNF) {
        return spk_gbnf_compile(terms, text, answer, error);
    }
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < json_array_size(fields->value); i++) {
        text = spk_slice_of_string(json_array_get(fields->value, i));
        spk_terms_push(terms, spk_term_bytes(terms, text));
    }
    *answer = spk_term_union(terms, mark);
    return SPK_OK;
}

spk_status spk_tool_grammar_compile(spk_terms *terms, const json_t *grammar, spk_spelling form,
                                    spk_term *input, spk_error *error) {
    const json_t *syntax = given(grammar, "syntax");
    const json_t *definition = given(grammar, "definition");
    if (!json_is_string(definition) || !(is(syntax, "lark") || is(syntax, "regex"))) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "its grammar must have a definition, and the syntax lark or regex.");
    }
    spk_slice text = spk_slice_of_string(definition);
    spk_terms_spend(terms, spk_slice_length(text));
    if (is(syntax, "lark")) {
        return spk_lark_compile(terms, text, form, input, error);
    }
    spk_rust_regex dialect = {0};
    spk_status status = spk_rust_regex_compile(terms, text, &dialect, form, input, error);
    spk_rust_regex_free(&dialect);
    return status;
}

spk_status spk_answer_compile(spk_terms *terms, const spk_constraint_fields *fields,
                              spk_term not_inside, spk_term *answer, spk_error *error) {
    bool is_json = fields->kind == SPK_ANSWER_OBJECT || fields->kind == SPK_ANSWER_SCHEMA;
    spk_status status = is_json ? compile_schema(terms, fields, not_inside, answer, error)
                                : compile_text(terms, fields, answer, error);
    if (status == SPK_OK && !is_json) {
        *answer = spk_term_except(terms, *answer, spk_term_containing(terms, not_inside));
        status = spk_terms_check(terms, error);
    }
    if (status == SPK_OK && *answer == SPK_NOTHING) {
        status = spk_fail(error, SPK_ERROR_ARGUMENT, "no text matches it. Mend it.");
    }
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", fields->field);
    }
    return status;
}
