/* The table of keywords: what each one's value must be, and how it joins a case. A keyword that is
 * not here is a remark, as the specification has it. */
#include "core/text/grammar/schema_compiler.h"

#include <math.h>
#include <stdlib.h>

#define MOST_DEPTH 200

static unsigned type_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } known[] = {{"null", SPK_JSON_NULL},       {"boolean", SPK_JSON_BOOLEAN},
                 {"integer", SPK_JSON_INTEGER}, {"number", SPK_JSON_NUMBER},
                 {"string", SPK_JSON_STRING},   {"array", SPK_JSON_ARRAY},
                 {"object", SPK_JSON_OBJECT}};
    for (size_t i = 0; i < SPK_COUNT(known); i++) {
        if (spk_slice_is(spk_slice_of_string(name), known[i].name)) {
            return known[i].types;
        }
    }
    return 0;
}

unsigned spk_schema_types(const json_t *names) {
    unsigned types = type_named(names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        unsigned one = type_named(json_array_get(names, i));
        if (!one) {
            return 0;
        }
        types |= one;
    }
    return types;
}

unsigned spk_value_type(const json_t *value) {
    if (spk_json_is_number(value)) {
        double number = spk_json_number(value);
        return number == floor(number) ? SPK_JSON_INTEGER : SPK_JSON_FRACTION;
    }
    return json_is_object(value)   ? SPK_JSON_OBJECT
           : json_is_array(value)  ? SPK_JSON_ARRAY
           : json_is_string(value) ? SPK_JSON_STRING
           : json_is_null(value)   ? SPK_JSON_NULL
                                   : SPK_JSON_BOOLEAN;
}

const json_t *spk_schema_of_value(spk_schema_compiler *compiler, const json_t *value) {
    json_t *list = spk_schema_make(compiler, "[]");
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            spk_schema_append(compiler, list,
                              spk_schema_make(compiler, "{sO}", "const", json_array_get(value, i)));
        }
        json_int_t count = (json_int_t)json_array_size(value);
        return spk_schema_make(compiler, "{ss sO sI sI}", "type", "array", "prefixItems", list,
                               "minItems", count, "maxItems", count);
    }
    json_t *properties = spk_schema_make(compiler, "{}");
    SPK_EACH_MEMBER(member, value) {
        spk_slice key = spk_member_key(member);
        spk_schema_put(compiler, properties, key,
                       spk_schema_make(compiler, "{sO}", "const", json_object_iter_value(member)));
        spk_schema_append(compiler, list,
                          spk_schema_make(compiler, "s%", key.start, spk_slice_length(key)));
    }
    return spk_schema_make(compiler, "{ss sO sO sb}", "type", "object", "properties", properties,
                           "required", list, "additionalProperties", false);
}

static void note(spk_schema_case *state, size_t list, const json_t *value) {
    spk_schemas_add(state->compiler, &state->lists[list], value);
}

static void add_type(spk_schema_case *state, const json_t *schema, const json_t *value) {
    (void)schema;
    state->types &= spk_schema_types(value);
}

static void add_enum(spk_schema_case *state, const json_t *schema, const json_t *values) {
    (void)schema;
    spk_schema_compiler *compiler = state->compiler;
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(values); i++) {
        types |= spk_value_type(json_array_get(values, i));
    }
    spk_terms_spend(compiler->terms, json_array_size(values) / 4);
    state->types &= types;
    if (!(state->types & (SPK_JSON_ARRAY | SPK_JSON_OBJECT))) {
        note(state, SPK_ENUMS, values);
        return;
    }
    json_t *scalars = spk_schema_make(compiler, "[]");
    json_t *options = spk_schema_make(compiler, "[{sO}]", "enum", scalars);
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        bool is_scalar = !(spk_value_type(value) & (SPK_JSON_ARRAY | SPK_JSON_OBJECT));
        spk_schema_append(compiler, is_scalar ? scalars : options,
                          is_scalar ? value : spk_schema_of_value(compiler, value));
    }
    note(state, SPK_ANY_OF, options);
}

static void add_const(spk_schema_case *state, const json_t *schema, const json_t *value) {
    add_enum(state, schema, spk_schema_make(state->compiler, "[O]", value));
}

static void add_reference(spk_schema_case *state, const json_t *schema, const json_t *value) {
    (void)value;
    spk_case_hold(state, spk_schema_resolve(state->compiler, schema));
}

static void add_all(spk_schema_case *state, const json_t *schema, const json_t *list) {
    (void)schema;
    for (size_t i = 0; i < json_array_size(list); i++) {
        spk_case_hold(state, json_array_get(list, i));
    }
}

static void add_condition(spk_schema_case *state, const json_t *schema, const json_t *condition) {
    spk_schema_compiler *compiler = state->compiler;
    note(state, SPK_ANY_OF,
         spk_schema_make(compiler, "[{s[OO*]} {s[OO*]}]", "allOf", condition,
                         json_object_get(schema, "then"), "allOf",
                         spk_schema_not(compiler, condition), json_object_get(schema, "else")));
}

static void add_dependencies(spk_schema_case *state, const json_t *schema, const json_t *all) {
    (void)schema;
    spk_schema_compiler *compiler = state->compiler;
    SPK_EACH_MEMBER(member, all) {
        spk_slice key = spk_member_key(member);
        const json_t *needed = json_object_iter_value(member);
        needed =
            json_is_array(needed) ? spk_schema_make(compiler, "{sO}", "required", needed) : needed;
        json_t *absent = spk_schema_make(compiler, "{}");
        spk_schema_put(compiler, absent, key, json_false());
        note(state, SPK_ANY_OF,
             spk_schema_make(compiler, "[{sO} {ss s[s%] s[O]}]", "properties", absent, "type",
                             "object", "required", key.start, spk_slice_length(key), "allOf",
                             needed));
    }
}

typedef enum shape {
    ANYTHING,
    SCHEMA,
    SCHEMA_OR_LIST,
    LIST,
    MAP,
    TEXT,
    TEXTS,
    TYPES,
    NUMBER,
    NUMBER_OR_FLAG,
    COUNT,
    FLAG,
    UNSUPPORTED,
} shape;

typedef struct keyword {
    const char *name;
    shape shape;
    unsigned list; /* unless it is SPK_HOLDS, the case's list that the value joins */
    void (*add)(spk_schema_case *state, const json_t *schema, const json_t *value);
} keyword;

/* In the order of strcmp. */
static const keyword keywords[] = {
    {"$dynamicRef", .shape = UNSUPPORTED},
    {"$recursiveRef", .shape = UNSUPPORTED},
    {"$ref", TEXT, .add = add_reference},
    {"additionalItems", .shape = SCHEMA},
    {"additionalProperties", .shape = SCHEMA},
    {"allOf", LIST, .add = add_all},
    {"anyOf", LIST, .list = SPK_ANY_OF},
    {"const", ANYTHING, .add = add_const},
    {"dependencies", MAP, .add = add_dependencies},
    {"dependentRequired", MAP, .add = add_dependencies},
    {"dependentSchemas", MAP, .add = add_dependencies},
    {"enum", LIST, .add = add_enum},
    {"exclusiveMaximum", .shape = NUMBER_OR_FLAG},
    {"exclusiveMinimum", .shape = NUMBER_OR_FLAG},
    {"format", .shape = TEXT},
    {"if", SCHEMA, .add = add_condition},
    {"items", .shape = SCHEMA_OR_LIST},
    {"maxItems", .shape = COUNT},
    {"maxLength", .shape = COUNT},
    {"maxProperties", .shape = COUNT},
    {"maximum", .shape = NUMBER},
    {"minItems", .shape = COUNT},
    {"minLength", .shape = COUNT},
    {"minProperties", .shape = COUNT},
    {"minimum", .shape = NUMBER},
    {"multipleOf", .shape = NUMBER},
    {"not", SCHEMA, .list = SPK_NEGATIONS},
    {"oneOf", LIST, .list = SPK_ONE_OF},
    {"pattern", .shape = TEXT},
    {"patternProperties", .shape = MAP},
    {"prefixItems", .shape = LIST},
    {"properties", .shape = MAP},
    {"propertyNames", .shape = SCHEMA},
    {"required", .shape = TEXTS},
    {"type", TYPES, .add = add_type},
    {"uniqueItems", .shape = FLAG},
};

static int compare_keyword(const void *name, const void *row) {
    return strcmp(name, ((const keyword *)row)->name);
}

static bool is_schema(const json_t *value) {
    return json_is_boolean(value) || spk_json_is_object(value);
}

static bool are_texts(const json_t *list) {
    bool texts = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        texts &= json_is_string(json_array_get(list, i));
    }
    return texts;
}

/* NULL if the value has the shape. */
static const char *fault_of(shape wanted, const json_t *value) {
    bool is_number = spk_json_is_number(value) && isfinite(spk_json_number(value));
    switch (wanted) {
    case SCHEMA:
    case SCHEMA_OR_LIST:
        return is_schema(value) || (wanted == SCHEMA_OR_LIST && json_is_array(value))
                   ? NULL
                   : "must be a schema.";
    case LIST:
        return json_is_array(value) ? NULL : "must be a list.";
    case MAP:
        return spk_json_is_object(value) ? NULL : "must be an object.";
    case TEXT:
        return json_is_string(value) ? NULL : "must be a string.";
    case TEXTS:
        return are_texts(value) ? NULL : "must be a list of strings.";
    case TYPES:
        return spk_schema_types(value) ? NULL
                                       : "must be object, array, string, number, integer, boolean "
                                         "or null, or a list of those.";
    case NUMBER:
    case NUMBER_OR_FLAG:
        return is_number || (wanted == NUMBER_OR_FLAG && json_is_boolean(value))
                   ? NULL
                   : "must be a finite number.";
    case COUNT:
        return spk_value_type(value) == SPK_JSON_INTEGER && spk_json_number(value) >= 0
                   ? NULL
                   : "must be a whole number from 0 on.";
    case FLAG:
        return json_is_boolean(value) ? NULL : "must be true or false.";
    default:
        return wanted == UNSUPPORTED ? "cannot be enforced. Use \"$ref\"." : NULL;
    }
}

/* Properties come in the order in which they are met, those behind references included. */
static void add_keywords(spk_schema_case *state, const json_t *schema) {
    spk_schema_compiler *compiler = state->compiler;
    bool refers_only = compiler->ignores_beside_references && json_object_get(schema, "$ref");
    SPK_EACH_MEMBER(member, schema) {
        spk_slice name = spk_member_key(member);
        const json_t *value = json_object_iter_value(member);
        const keyword *row =
            bsearch(name.start, keywords, SPK_COUNT(keywords), sizeof *keywords, compare_keyword);
        if (!spk_terms_spend(compiler->terms, 1 + json_array_size(value) / 8) || !row ||
            !spk_slice_is(name, row->name) || (refers_only && row->add != add_reference)) {
            continue;
        }
        const char *fault = fault_of(row->shape, value);
        if (fault) {
            spk_schema_refuse(
                compiler, row->shape == UNSUPPORTED ? SPK_ERROR_UNSUPPORTED : SPK_ERROR_ARGUMENT,
                row->name, fault);
        } else if (row->add) {
            row->add(state, schema, value);
        } else if (row->list != SPK_HOLDS) {
            note(state, row->list, value);
        } else if (spk_slice_is(name, "properties")) {
            note(state, SPK_HOLDS, schema);
        }
    }
    if (!refers_only && !json_object_get(schema, "properties")) {
        note(state, SPK_HOLDS, schema);
    }
}

void spk_case_hold(spk_schema_case *state, const json_t *schema) {
    spk_schema_compiler *compiler = state->compiler;
    if (!schema || json_is_true(schema) || !spk_terms_spend(compiler->terms, 1)) {
        return;
    }
    if (json_is_false(schema)) {
        state->types = 0;
    } else if (!is_schema(schema)) {
        spk_schema_refuse(compiler, SPK_ERROR_ARGUMENT, NULL,
                          "has something other than an object, true or false where a schema "
                          "belongs. Mend it.");
    } else if (spk_schema_descend(compiler)) {
        add_keywords(state, schema);
        compiler->depth--;
    }
}

bool spk_schema_descend(spk_schema_compiler *compiler) {
    if (compiler->depth == MOST_DEPTH) {
        spk_schema_refuse(compiler, SPK_ERROR_LIMIT, NULL,
                          "has a \"$ref\" that leads back to itself, or more than 200 references "
                          "and alternatives for one value. Simplify it.");
        return false;
    }
    compiler->depth++;
    return true;
}

void spk_case_free(spk_schema_case *state) {
    for (size_t i = 0; i < SPK_CASE_LISTS; i++) {
        free(state->lists[i].items);
    }
}

void spk_case_bounds(const spk_schema_case *state, const char *least_keyword,
                     const char *most_keyword, uint32_t *least, uint32_t *most) {
    *least = 0;
    *most = SPK_UNBOUNDED;
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        const json_t *bound = json_object_get(schema, most_keyword);
        double low = spk_json_number(json_object_get(schema, least_keyword));
        *least = (uint32_t)fmin(fmax(*least, low), SPK_UNBOUNDED - 1);
        *most = bound ? (uint32_t)fmax(fmin(*most, spk_json_number(bound)), 0) : *most;
    }
}

void spk_case_refuse(const spk_schema_case *state, const char *name, const json_t *harmless) {
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        const json_t *value = json_object_get(schema, name);
        if (value && value != harmless) {
            spk_schema_refuse(state->compiler, SPK_ERROR_UNSUPPORTED, name,
                              "cannot be enforced. Leave it out.");
        }
    }
}
