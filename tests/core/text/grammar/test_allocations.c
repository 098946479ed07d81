/* Each allocation of compiling and following a grammar fails in turn. */
#include "tests/support/test.h"

#include "core/text/chat/constraint_fields.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <stdlib.h>

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *old, size_t size);

static size_t until_failure; /* 0 is never */

static bool fails(void) {
    return until_failure > 0 && --until_failure == 0;
}

void *__wrap_malloc(size_t size) {
    return fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size) {
    return fails() ? NULL : __real_realloc(old, size);
}

/* In Python's quotes: a request, a text that it matches, and one that it does not. */
static const char *const cases[] = {
    "[{'regex': '(?i)(?!b)[^\\\\d]+$'}, 'Ab', 'Ba']",
    "[{'grammar': 'root ::= [a-c] root | x\\nx ::= [^a]'}, 'abd', 'aba']",
    "[{'syntax': 'lark', 'definition': 'start: start \"/\"i INT | /[^a]/\\n%import common.INT\\n"
    "%ignore \" \"'}, 'b / 1', 'a/1']",
    "[{'json_schema': {'$defs': {'n': {'$anchor': 'n', 'exclusiveMinimum': 0.5, 'multipleOf': 2}},"
    " 'type': 'array', 'prefixItems': [{'$ref': '#n'}, {'$ref': '#/$defs/n'}], 'items': {'enum':"
    " [[1], {'a': 1}]}}}, '[2, 4, [1]]', '[2, 3]']",
    "[{'json_schema': {'type': 'object', 'patternProperties': {'^a': {'type': 'null'}},"
    " 'dependentRequired': {'a': ['b']}, 'additionalProperties': {'const': 1}, 'oneOf':"
    " [{'required': ['a']}, {'properties': {'b': false}, 'additionalProperties': false}]}},"
    " '{}', '{\"a\": null}']",
};

static spk_status run(const json_t *given, spk_error *error) {
    spk_constraint_fields fields;
    SPK_TRY(spk_constraint_fields_read(json_array_get(given, 0), NULL, &fields, error));
    spk_terms terms;
    spk_term answer = SPK_NOTHING;
    spk_terms_create(&terms, 1000000);
    spk_status status = fields.kind == SPK_ANSWER_FREE
                            ? spk_tool_grammar_compile(&terms, json_array_get(given, 0),
                                                       SPK_SPELL_LOOSE_JSON, &answer, error)
                            : spk_answer_compile(&terms, &fields, SPK_NOTHING, &answer, error);
    if (status == SPK_OK) {
        spk_terms copy;
        spk_terms_copy(&copy, &terms);
        bool right =
            spk_term_matches(&copy, answer, spk_slice_of_string(json_array_get(given, 1))) &&
            !spk_term_matches(&copy, answer, spk_slice_of_string(json_array_get(given, 2)));
        status = spk_terms_check(&copy, error);
        status = status == SPK_OK && !right ? spk_fail(error, SPK_ERROR_FORMAT, "wrong") : status;
        spk_terms_free(&copy);
    }
    spk_terms_free(&terms);
    return status;
}

START_TEST(a_failed_allocation_is_an_error) {
    spk_error error;
    json_t *given = NULL;
    json_set_alloc_funcs(__wrap_malloc, free);
    ASSERT_OK(spk_json_parse(cases[_i], strlen(cases[_i]), SPK_JSON_LENIENT, &given, NULL, &error));
    size_t failing = 0;
    for (bool failed = true; failed;) {
        until_failure = ++failing;
        spk_status status = run(given, &error);
        failed = until_failure == 0;
        until_failure = 0;
        ck_assert_msg(status == (failed ? SPK_ERROR_MEMORY : SPK_OK), "allocation %zu: %s", failing,
                      status == SPK_OK ? "no error" : error.message);
    }
    ck_assert_uint_gt(failing, 20);
    json_decref(given);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_failed_allocation_is_an_error, 0, (int)SPK_COUNT(cases));
}
