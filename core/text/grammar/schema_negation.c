/* A value fails a schema by failing one of its keywords. Each way to do that is written as a schema
 * that must hold. Ways that no schema can say are left out, which only ever narrows the value. */
#include "core/text/grammar/schema_compiler.h"

#include <stdlib.h>

typedef struct negated {
    spk_schema_case *state;
    spk_schema_compiler *compiler;
    const json_t *schema;
    const struct keyword *keyword;
    const json_t *value;
} negated;

typedef struct keyword {
    const char *name;
    unsigned types; /* those that it says something of */
    void (*negate)(const negated *it);
    const char *opposite;
} keyword;

static void try_schema(const negated *it, const json_t *holds) {
    spk_case_try(it->state, it->keyword->types, holds, NULL);
}

static const json_t *opposite_of(const negated *it, const json_t *schema) {
    return spk_schema_not(it->compiler, schema);
}

static void give_up(const negated *it) {
    spk_schema_narrow(it->compiler, "not\" or \"oneOf");
}

static void negate_type(const negated *it) {
    spk_case_try(it->state, SPK_JSON_ANY & ~spk_schema_types(it->value), NULL, NULL);
}

static void negate_leaf(const negated *it) {
    spk_case_try(it->state, it->keyword->types, NULL,
                 spk_schema_make(it->compiler, "{sO}", it->keyword->name, it->value));
}

static void negate_values(const negated *it) {
    spk_schema_compiler *compiler = it->compiler;
    bool is_one = strcmp(it->keyword->name, "const") == 0;
    const json_t *values = is_one ? spk_schema_make(compiler, "[O]", it->value) : it->value;
    json_t *others = spk_schema_make(compiler, "[]");
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        if (spk_value_type(value) & (SPK_JSON_ARRAY | SPK_JSON_OBJECT)) {
            spk_schema_append(compiler, others,
                              opposite_of(it, spk_schema_of_value(compiler, value)));
        }
    }
    spk_case_try(it->state, SPK_JSON_ANY, spk_schema_make(compiler, "{sO}", "allOf", others),
                 spk_schema_make(compiler, "{sO}", "enum", values));
}

static void negate_count(const negated *it) {
    double count = spk_json_number(it->value) + (it->keyword->name[1] == 'i' ? -1 : 1);
    if (count >= 0) {
        try_schema(it, spk_schema_make(it->compiler, "{sf}", it->keyword->opposite, count));
    }
}

/* In draft 4, exclusiveMinimum is a flag beside minimum. */
static void negate_bound(const negated *it) {
    const char *opposite = it->keyword->opposite;
    bool is_least = strcmp(it->keyword->name, "minimum") == 0;
    if (*opposite == 'e' && json_is_true(json_object_get(
                                it->schema, is_least ? "exclusiveMinimum" : "exclusiveMaximum"))) {
        opposite = is_least ? "maximum" : "minimum";
    }
    if (!json_is_boolean(it->value)) {
        try_schema(it, spk_schema_make(it->compiler, "{sO}", opposite, it->value));
    }
}

static void negate_reference(const negated *it) {
    try_schema(it, opposite_of(it, spk_schema_resolve(it->compiler, it->schema)));
}

static void negate_not(const negated *it) {
    try_schema(it, it->value);
}

static void negate_all(const negated *it) {
    for (size_t i = 0; i < json_array_size(it->value); i++) {
        try_schema(it, opposite_of(it, json_array_get(it->value, i)));
    }
}

static void negate_any(const negated *it) {
    json_t *none = spk_schema_make(it->compiler, "[]");
    for (size_t i = 0; i < json_array_size(it->value); i++) {
        spk_schema_append(it->compiler, none, opposite_of(it, json_array_get(it->value, i)));
    }
    try_schema(it, spk_schema_make(it->compiler, "{sO}", "allOf", none));
}

static void try_both(const negated *it, const json_t *first, const json_t *second) {
    try_schema(it, spk_schema_make(it->compiler, "{s[OO]}", "allOf", first, second));
}

static void negate_one(const negated *it) {
    negate_any(it);
    for (size_t i = 0; i < json_array_size(it->value) && !it->compiler->terms->status; i++) {
        for (size_t j = 0; j < i; j++) {
            try_both(it, json_array_get(it->value, j), json_array_get(it->value, i));
        }
    }
}

static void negate_condition(const negated *it) {
    const json_t *then = json_object_get(it->schema, "then");
    const json_t *otherwise = json_object_get(it->schema, "else");
    if (then) {
        try_both(it, it->value, opposite_of(it, then));
    }
    if (otherwise) {
        try_both(it, opposite_of(it, it->value), opposite_of(it, otherwise));
    }
}

static const json_t *member_schema(const negated *it, spk_slice key, const json_t *schema) {
    json_t *properties = spk_schema_make(it->compiler, "{}");
    spk_schema_put(it->compiler, properties, key, schema);
    return json_is_false(schema)
               ? spk_schema_make(it->compiler, "{sO}", "properties", properties)
               : spk_schema_make(it->compiler, "{sO s[s%]}", "properties", properties, "required",
                                 key.start, spk_slice_length(key));
}

static void try_failing_member(const negated *it, spk_slice key, const json_t *schema) {
    if (!json_is_true(schema)) {
        try_schema(it, member_schema(it, key, opposite_of(it, schema)));
    }
}

static void negate_required(const negated *it) {
    const json_t *keys = spk_case_keys(it->state);
    for (size_t i = 0; i < json_array_size(it->value); i++) {
        spk_slice key = spk_slice_of_string(json_array_get(it->value, i));
        if (!json_is_true(spk_member_of(keys, key))) {
            try_schema(it, member_schema(it, key, json_false()));
        }
    }
}

static void negate_properties(const negated *it) {
    SPK_EACH_MEMBER(member, it->value) {
        try_failing_member(it, spk_member_key(member), json_object_iter_value(member));
    }
}

/* Of the members that could fail it, only those are tried that the case names. */
static void negate_other_members(const negated *it) {
    spk_schema_case alone = {.compiler = it->compiler, .types = SPK_JSON_OBJECT};
    spk_case_hold(&alone, spk_schema_make(it->compiler, "{sO* sO*}", "additionalProperties",
                                          it->keyword->name[0] == 'a' ? it->value : NULL,
                                          "patternProperties",
                                          json_object_get(it->schema, "patternProperties")));
    const json_t *keys = spk_case_keys(it->state);
    SPK_EACH_MEMBER(member, keys) {
        spk_slice key = spk_member_key(member);
        spk_schemas set = {0};
        if (!spk_member_of(json_object_get(it->schema, "properties"), key)) {
            spk_case_member(&alone, key, &set);
        }
        SPK_EACH_SCHEMA(schema, set) {
            try_failing_member(it, key, schema);
        }
        free(set.items);
    }
    spk_case_free(&alone);
    give_up(it);
}

static void negate_dependencies(const negated *it) {
    SPK_EACH_MEMBER(member, it->value) {
        const json_t *needed = json_object_iter_value(member);
        needed = json_is_array(needed) ? spk_schema_make(it->compiler, "{sO}", "required", needed)
                                       : needed;
        try_both(it, member_schema(it, spk_member_key(member), json_true()),
                 opposite_of(it, needed));
    }
}

static void try_failing_item(const negated *it, size_t index, const json_t *schema) {
    json_t *items = spk_schema_make(it->compiler, "[]");
    for (size_t i = 0; i <= index && items; i++) {
        spk_schema_append(it->compiler, items, i < index ? json_true() : opposite_of(it, schema));
    }
    try_schema(it, spk_schema_make(it->compiler, "{sO sI}", "prefixItems", items, "minItems",
                                   (json_int_t)index + 1));
}

/* Of the items that one schema covers, only the first is tried. */
static void negate_items(const negated *it) {
    const json_t *first = spk_schema_first_items(it->schema);
    for (size_t i = 0; it->value == first && i < json_array_size(first); i++) {
        try_failing_item(it, i, json_array_get(first, i));
    }
    if (it->value == spk_schema_other_items(it->schema)) {
        try_failing_item(it, json_array_size(first), it->value);
        give_up(it);
    }
}

static const keyword keywords[] = {
    {"type", SPK_JSON_ANY, negate_type, NULL},
    {"enum", SPK_JSON_ANY, negate_values, NULL},
    {"const", SPK_JSON_ANY, negate_values, NULL},
    {"$ref", SPK_JSON_ANY, negate_reference, NULL},
    {"not", SPK_JSON_ANY, negate_not, NULL},
    {"allOf", SPK_JSON_ANY, negate_all, NULL},
    {"anyOf", SPK_JSON_ANY, negate_any, NULL},
    {"oneOf", SPK_JSON_ANY, negate_one, NULL},
    {"if", SPK_JSON_ANY, negate_condition, NULL},
    {"minimum", SPK_JSON_NUMBER, negate_bound, "exclusiveMaximum"},
    {"maximum", SPK_JSON_NUMBER, negate_bound, "exclusiveMinimum"},
    {"exclusiveMinimum", SPK_JSON_NUMBER, negate_bound, "maximum"},
    {"exclusiveMaximum", SPK_JSON_NUMBER, negate_bound, "minimum"},
    {"multipleOf", SPK_JSON_NUMBER, negate_leaf, NULL},
    {"minLength", SPK_JSON_STRING, negate_count, "maxLength"},
    {"maxLength", SPK_JSON_STRING, negate_count, "minLength"},
    {"pattern", SPK_JSON_STRING, negate_leaf, NULL},
    {"format", SPK_JSON_STRING, negate_leaf, NULL},
    {"minItems", SPK_JSON_ARRAY, negate_count, "maxItems"},
    {"maxItems", SPK_JSON_ARRAY, negate_count, "minItems"},
    {"prefixItems", SPK_JSON_ARRAY, negate_items, NULL},
    {"items", SPK_JSON_ARRAY, negate_items, NULL},
    {"additionalItems", SPK_JSON_ARRAY, negate_items, NULL},
    {"uniqueItems", SPK_JSON_ARRAY, give_up, NULL},
    {"contains", SPK_JSON_ARRAY, give_up, NULL},
    {"unevaluatedItems", SPK_JSON_ARRAY, give_up, NULL},
    {"minProperties", SPK_JSON_OBJECT, negate_count, "maxProperties"},
    {"maxProperties", SPK_JSON_OBJECT, negate_count, "minProperties"},
    {"required", SPK_JSON_OBJECT, negate_required, NULL},
    {"properties", SPK_JSON_OBJECT, negate_properties, NULL},
    {"patternProperties", SPK_JSON_OBJECT, negate_other_members, NULL},
    {"additionalProperties", SPK_JSON_OBJECT, negate_other_members, NULL},
    {"dependencies", SPK_JSON_OBJECT, negate_dependencies, NULL},
    {"dependentRequired", SPK_JSON_OBJECT, negate_dependencies, NULL},
    {"dependentSchemas", SPK_JSON_OBJECT, negate_dependencies, NULL},
    {"propertyNames", SPK_JSON_OBJECT, give_up, NULL},
    {"unevaluatedProperties", SPK_JSON_OBJECT, give_up, NULL},
};

/* The schema has been added to some case before, which has checked its keywords' values. */
void spk_case_negate(spk_schema_case *state, const json_t *schema) {
    spk_schema_compiler *compiler = state->compiler;
    bool refers_only = compiler->ignores_beside_references && json_object_get(schema, "$ref");
    for (size_t i = 0; i < SPK_COUNT(keywords) && spk_terms_spend(compiler->terms, 1); i++) {
        const keyword *row = &keywords[i];
        negated it = {state, compiler, schema, row, json_object_get(schema, row->name)};
        if (it.value && (state->types & row->types) &&
            (!refers_only || row->negate == negate_reference)) {
            row->negate(&it);
        }
    }
}
