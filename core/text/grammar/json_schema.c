/* The schema compiler's rules, which it works through in turn, and what its parts share. */
#include "core/text/grammar/schema_compiler.h"

#include "core/text/grammar/distinct.h"
#include "core/text/grammar/regex.h"
#include "support/fail.h"

#include <stdarg.h>
#include <stdlib.h>

void spk_schema_refuse(spk_schema_compiler *compiler, spk_status status, const char *keyword,
                       const char *fault) {
    if (compiler->terms->status != SPK_OK) {
        return;
    }
    const char *property = compiler->rules[compiler->current].property;
    spk_error_set(compiler->error, status, "the schema");
    if (keyword) {
        spk_error_append(compiler->error, "'s keyword \"%s\"", keyword);
    }
    if (property) {
        spk_error_append(compiler->error, ", in the property \"%s\",", property);
    }
    spk_error_append(compiler->error, " %s", fault);
    compiler->refused = true;
    spk_terms_fail(compiler->terms, status);
}

void spk_schema_narrow(spk_schema_compiler *compiler, const char *keyword) {
    compiler->rules[compiler->current].narrowed = keyword;
}

void spk_schemas_add(spk_schema_compiler *compiler, spk_schemas *list, const json_t *schema) {
    if (!schema || !spk_terms_spend(compiler->terms, 1)) {
        return;
    }
    if (SPK_RESERVE(list->items, list->capacity, list->count + 1)) {
        list->items[list->count++] = schema;
    } else {
        spk_terms_fail(compiler->terms, SPK_ERROR_MEMORY);
    }
}

static bool check_memory(spk_schema_compiler *compiler, int result) {
    return result == 0 ? spk_terms_spend(compiler->terms, 4)
                       : spk_terms_fail(compiler->terms, SPK_ERROR_MEMORY);
}

json_t *spk_schema_make(spk_schema_compiler *compiler, const char *format, ...) {
    if (!spk_terms_spend(compiler->terms, 4 * strlen(format))) {
        return NULL;
    }
    va_list arguments;
    va_start(arguments, format);
    json_t *made = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    return check_memory(compiler, json_array_append_new(compiler->made, made)) ? made : NULL;
}

void spk_schema_put(spk_schema_compiler *compiler, json_t *object, spk_slice key,
                    const json_t *value) {
    if (!spk_terms_spend(compiler->terms, spk_slice_length(key) / 16)) {
        return;
    }
    check_memory(compiler, json_object_setn_nocheck(object, key.start, spk_slice_length(key),
                                                    (json_t *)value));
}

void spk_schema_append(spk_schema_compiler *compiler, json_t *list, const json_t *value) {
    check_memory(compiler, json_array_append(list, (json_t *)value));
}

/* Looks something up, and leaves its key for `remember`. */
static const json_t *recall(spk_schema_compiler *compiler, char kind, const void *bytes,
                            size_t length, spk_bytes *key) {
    spk_bytes_append(key, &kind, 1);
    spk_bytes_append(key, bytes, length);
    spk_terms_spend(compiler->terms, length / 32);
    return check_memory(compiler, key->failed)
               ? spk_member_of(compiler->known, spk_slice_of_bytes(key))
               : NULL;
}

static void remember(spk_schema_compiler *compiler, const spk_bytes *key, const json_t *value) {
    spk_schema_put(compiler, compiler->known, spk_slice_of_bytes(key), value);
}

const json_t *spk_schema_not(spk_schema_compiler *compiler, const json_t *schema) {
    if (json_is_boolean(schema)) {
        return json_boolean(json_is_false(schema));
    }
    spk_bytes key = {0};
    const json_t *negation =
        recall(compiler, 'n', &(uintptr_t){(uintptr_t)schema}, sizeof(uintptr_t), &key);
    if (!negation) {
        negation = spk_schema_make(compiler, "{sO}", "not", schema);
        remember(compiler, &key, negation);
    }
    spk_bytes_free(&key);
    return negation;
}

spk_term spk_schema_pattern(spk_schema_compiler *compiler, const char *keyword, spk_slice pattern,
                            spk_spelling spelling) {
    spk_regex_extent extent = strcmp(keyword, "format") ? SPK_REGEX_ANYWHERE : SPK_REGEX_WHOLE;
    spk_bytes key = {0};
    const json_t *known = recall(compiler, (char)('a' + 2 * spelling + extent), pattern.start,
                                 spk_slice_length(pattern), &key);
    spk_term term = (spk_term)json_integer_value(known);
    spk_error error;
    if (!known && spk_regex_compile(compiler->terms, pattern, extent, spelling, &term, &error)) {
        spk_error_prefix(&error, "is refused: ");
        spk_schema_refuse(compiler, error.status, keyword, error.message);
    } else if (!known) {
        remember(compiler, &key, spk_schema_make(compiler, "I", (json_int_t)term));
    }
    spk_bytes_free(&key);
    return term;
}

/* Gives NULL after a failure. */
static spk_schema_rule *add_rule(spk_schema_compiler *compiler, const spk_schemas *set,
                                 const char *property, bool is_compared) {
    if (!SPK_RESERVE(compiler->rules, compiler->rule_capacity, compiler->rule_count + 1)) {
        spk_terms_fail(compiler->terms, SPK_ERROR_MEMORY);
        return NULL;
    }
    spk_schema_rule *rule = &compiler->rules[compiler->rule_count++];
    *rule = (spk_schema_rule){spk_term_rule(compiler->terms, SPK_NOTHING), compiler->sets.count,
                              set->count, property, .is_compared = is_compared};
    SPK_EACH_SCHEMA(schema, *set) {
        spk_schemas_add(compiler, &compiler->sets, schema);
    }
    return rule;
}

/* Drops repeats, and schemas that say nothing. False if no value can satisfy the set. */
static bool reduce(spk_schema_compiler *compiler, spk_schemas *set) {
    size_t kept = 0;
    bool possible = spk_terms_spend(compiler->terms, set->count * set->count / 16);
    for (size_t i = 0; possible && i < set->count; i++) {
        const json_t *schema = set->items[i];
        bool matters = json_is_object(schema) ? json_object_size(schema) : !json_is_true(schema);
        for (size_t j = 0; j < kept; j++) {
            matters &= set->items[j] != schema;
        }
        possible = !json_is_false(schema);
        set->items[kept] = schema;
        kept += matters;
    }
    set->count = kept;
    return possible;
}

/* Frees the set. Gives NULL if no value can satisfy it. */
static spk_schema_rule *find_rule(spk_schema_compiler *compiler, spk_schemas *set,
                                  const char *property, bool is_compared) {
    spk_schema_rule *rule = NULL;
    if (reduce(compiler, set)) {
        spk_bytes key = {0};
        const json_t *known = recall(compiler, is_compared ? 'u' : 'r', set->items,
                                     set->count * sizeof(uintptr_t), &key);
        if (known) {
            rule = &compiler->rules[json_integer_value(known)];
        } else {
            property = property ? property : compiler->rules[compiler->current].property;
            remember(compiler, &key,
                     spk_schema_make(compiler, "I", (json_int_t)compiler->rule_count));
            rule = add_rule(compiler, set, property, is_compared);
        }
        spk_bytes_free(&key);
    }
    free(set->items);
    return rule;
}

spk_term spk_schema_rule_for(spk_schema_compiler *compiler, spk_schemas *set,
                             const char *property) {
    spk_schema_rule *rule = find_rule(compiler, set, property, spk_schema_is_compared(compiler));
    return rule ? rule->term : SPK_NOTHING;
}

spk_term spk_schema_rule_for_distinct(spk_schema_compiler *compiler, spk_schemas *set,
                                      uint32_t least) {
    spk_schema_rule *rule = find_rule(compiler, set, NULL, true);
    if (rule) {
        rule->least_values = SPK_MAX(rule->least_values, least);
    }
    return rule ? rule->term : SPK_NOTHING;
}

static void compile_rules(spk_schema_compiler *compiler) {
    const spk_value_syntax *syntax = compiler->syntax;
    for (size_t i = 0; i < compiler->rule_count && compiler->terms->status == SPK_OK; i++) {
        spk_schema_rule rule = compiler->rules[i];
        compiler->current = i;
        spk_schemas set = {0};
        for (size_t j = 0; j < rule.count; j++) {
            spk_schemas_add(compiler, &set, compiler->sets.items[rule.first + j]);
        }
        spk_value_place place = {i == 0 ? SPK_VALUE_ROOT : SPK_VALUE_NESTED,
                                 i == 0 && syntax->root_is_object ? SPK_JSON_OBJECT : SPK_JSON_ANY,
                                 syntax->quote ? SPK_SPELL_UTF8 : SPK_SPELL_JSON,
                                 syntax->not_strings};
        spk_term_define(compiler->terms, rule.term, spk_schema_expand(compiler, &set, place));
    }
    spk_terms_settle(compiler->terms);
}

static void check_distinct_items(spk_schema_compiler *compiler) {
    for (size_t i = 0; i < compiler->rule_count; i++) {
        spk_distinct_items items = {compiler->rules[i].term, compiler->rules[i].least_values,
                                    SPK_UNBOUNDED, compiler->blanks, compiler->syntax->quote};
        if (items.least > 1 && spk_distinct_falls_short(compiler->terms, &items)) {
            compiler->current = i;
            spk_schema_refuse(compiler, SPK_ERROR_ARGUMENT, "uniqueItems",
                              "leaves fewer items than \"minItems\" asks for. Mend it.");
        }
    }
}

/* If the root has no value, blames the innermost rule that we have left with none. */
static spk_status check_rules(spk_schema_compiler *compiler, spk_term root) {
    spk_terms *terms = compiler->terms;
    bool possible = spk_term_has_match(terms, root);
    for (size_t i = compiler->rule_count; !possible && i-- > 0;) {
        compiler->current = i;
        if (compiler->rules[i].narrowed && !spk_term_has_match(terms, compiler->rules[i].term)) {
            spk_schema_refuse(compiler, SPK_ERROR_UNSUPPORTED, compiler->rules[i].narrowed,
                              "cannot be enforced as it is used here. Leave it out.");
        }
    }
    if (compiler->refused) {
        return compiler->error->status;
    }
    SPK_TRY(spk_terms_check(terms, compiler->error));
    return possible ? SPK_OK
                    : spk_fail(compiler->error, SPK_ERROR_ARGUMENT,
                               "no %s satisfies the schema. Mend it.",
                               compiler->syntax->root_is_object ? "object" : "value");
}

spk_status spk_json_schema_compile(spk_terms *terms, const json_t *schema,
                                   const spk_value_syntax *syntax, spk_term *term,
                                   spk_error *error) {
    const char *draft = spk_json_get_text(schema, "$schema", "");
    spk_schema_compiler compiler = {
        .terms = terms,
        .root = schema,
        .syntax = syntax,
        .error = error,
        .ignores_beside_references = strstr(draft, "/draft-0") != NULL,
        .made = json_array(),
        .known = json_object(),
        .blanks = syntax->quote ? SPK_EMPTY : spk_term_pattern(terms, SPK_JSON_BLANKS)};
    check_memory(&compiler, !compiler.made || !compiler.known);
    spk_schema_rule *root = add_rule(&compiler, &(spk_schemas){&schema, 1, 1}, NULL, false);
    *term = root ? root->term : SPK_NOTHING;
    compile_rules(&compiler);
    check_distinct_items(&compiler);
    spk_status status = check_rules(&compiler, *term);
    json_decref(compiler.made);
    json_decref(compiler.known);
    json_decref(compiler.places);
    free(compiler.sets.items);
    free(compiler.rules);
    return status;
}
