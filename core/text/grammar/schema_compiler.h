/* The inside of the schema compiler. A value must satisfy a set of schemas. Their alternatives
 * (anyOf, oneOf, not, if, dependencies) are multiplied out into cases that have none, and each case
 * gives a term for each of its types. Each set that a member or an item gets is a rule. */
#ifndef SPK_CORE_SCHEMA_COMPILER_H
#define SPK_CORE_SCHEMA_COMPILER_H

#include "core/text/grammar/characters.h"
#include "core/text/grammar/json_schema.h"
#include "loader/base/json.h"

/* A zeroed struct is empty; `free` the items. */
typedef struct spk_schemas {
    const json_t **items;
    size_t count;
    size_t capacity;
} spk_schemas;

typedef struct spk_schema_rule {
    spk_term term;
    size_t first; /* its set, among the compiler's `sets` */
    size_t count;
    const char *property;  /* for messages: the nearest one around it, or NULL */
    const char *narrowed;  /* a keyword for which valid values were left out, or NULL */
    bool is_compared;      /* it is, or lies in, an item that must differ from others */
    uint32_t least_values; /* that a list of such items needs of it */
} spk_schema_rule;

typedef struct spk_schema_compiler {
    spk_terms *terms;
    const json_t *root;
    const spk_value_syntax *syntax;
    spk_error *error;
    bool refused; /* the error is set, and the terms have failed */
    bool ignores_beside_references;
    unsigned depth;

    json_t *made;   /* keeps the schemas that we write ourselves */
    json_t *known;  /* by a letter for the kind and then any bytes: rules, patterns, negations */
    json_t *places; /* schemas by their names and ids; NULL until a reference needs it */
    spk_schemas sets;
    spk_schema_rule *rules;
    size_t rule_count;
    size_t rule_capacity;
    size_t current; /* the rule that is being compiled */

    spk_term blanks;
    spk_term any_json_character;
} spk_schema_compiler;

typedef enum spk_value_role {
    SPK_VALUE_NESTED,
    SPK_VALUE_ROOT,
    SPK_VALUE_BARE, /* a string has no quotes and no escapes */
    SPK_VALUE_KEY,  /* a string has no quotes, and one spelling */
} spk_value_role;

typedef struct spk_value_place {
    spk_value_role role;
    unsigned types;
    spk_spelling spelling; /* of a string */
    spk_term not_strings;
} spk_value_place;

enum {
    SPK_HOLDS,  /* schemas whose keywords without alternatives hold */
    SPK_FAILS,  /* schemas of one keyword, which does not hold */
    SPK_ENUMS,  /* lists of scalars, each of which has the value */
    SPK_ANY_OF, /* these three are still to be multiplied out */
    SPK_ONE_OF,
    SPK_NEGATIONS,
    SPK_CASE_LISTS,
};

typedef struct spk_schema_case {
    spk_schema_compiler *compiler;
    spk_value_place place;
    unsigned types;
    spk_schemas lists[SPK_CASE_LISTS];
    size_t taken[SPK_CASE_LISTS]; /* of the last three */
} spk_schema_case;

/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared here. */
#define SPK_EACH_SCHEMA(name, list)                                                                \
    for (const json_t **name##_at = (list).items, *name = NULL;                                    \
         name##_at && name##_at < (list).items + (list).count && (name = *name##_at); name##_at++)

/* jansson's iterators take no const, but change nothing. */
#define SPK_EACH_MEMBER(name, object)                                                              \
    for (void *name = json_object_iter((json_t *)(object)); name;                                  \
         name = json_object_iter_next((json_t *)(object), name))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline spk_slice spk_member_key(void *member) {
    const char *key = json_object_iter_key(member);
    return (spk_slice){key, key + json_object_iter_key_len(member)};
}

static inline json_t *spk_member_of(const json_t *object, spk_slice key) {
    return json_object_getn(object, key.start, spk_slice_length(key));
}

/* json_schema.c */

/* `fault` completes a sentence that begins with the keyword, or if that is NULL, with the schema.
 */
void spk_schema_refuse(spk_schema_compiler *compiler, spk_status status, const char *keyword,
                       const char *fault);
/* Notes that valid values are left out for this keyword. If none remains, it is refused. */
void spk_schema_narrow(spk_schema_compiler *compiler, const char *keyword);
/* Passes over NULL. */
void spk_schemas_add(spk_schema_compiler *compiler, spk_schemas *list, const json_t *schema);
/* As json_pack, but the compiler keeps the result. NULL after a failure. */
json_t *spk_schema_make(spk_schema_compiler *compiler, const char *format, ...);
void spk_schema_put(spk_schema_compiler *compiler, json_t *object, spk_slice key,
                    const json_t *value);
void spk_schema_append(spk_schema_compiler *compiler, json_t *list, const json_t *value);
/* The same schema each time, so that recursion meets a set that it knows. */
const json_t *spk_schema_not(spk_schema_compiler *compiler, const json_t *schema);
/* The strings in which a pattern is found; or, for the keyword "format", that it matches. */
spk_term spk_schema_pattern(spk_schema_compiler *compiler, const char *keyword, spk_slice pattern,
                            spk_spelling spelling);
/* The rule for a nested value. It frees the set. */
spk_term spk_schema_rule_for(spk_schema_compiler *compiler, spk_schemas *set, const char *property);
/* The same for the items of a list that has so many at least, which all differ. */
spk_term spk_schema_rule_for_distinct(spk_schema_compiler *compiler, spk_schemas *set,
                                      uint32_t least);
/* Whether the current rule must keep to the spellings that distinct.h can compare. */
static inline bool spk_schema_is_compared(const spk_schema_compiler *compiler) {
    return compiler->rules[compiler->current].is_compared;
}

/* schema_references.c: NULL after a refusal. */
const json_t *spk_schema_resolve(spk_schema_compiler *compiler, const json_t *schema);

/* schema_keywords.c */

/* Makes a schema hold in the case. */
void spk_case_hold(spk_schema_case *state, const json_t *schema);
/* Goes one level deeper, unless that is refused. The caller comes back up. */
bool spk_schema_descend(spk_schema_compiler *compiler);
void spk_case_free(spk_schema_case *state);
unsigned spk_schema_types(const json_t *names);
unsigned spk_value_type(const json_t *value);
/* A schema that only this array or object satisfies. */
const json_t *spk_schema_of_value(spk_schema_compiler *compiler, const json_t *value);
/* The bounds that the case's two keywords give. */
void spk_case_bounds(const spk_schema_case *state, const char *least_keyword,
                     const char *most_keyword, uint32_t *least, uint32_t *most);
/* Refuses a keyword, unless the case lacks it, or has it only with this value. */
void spk_case_refuse(const spk_schema_case *state, const char *name, const json_t *harmless);

/* schema_cases.c */

/* The term for a value that satisfies the set, which it frees. */
spk_term spk_schema_expand(spk_schema_compiler *compiler, spk_schemas *set, spk_value_place place);
/* Pushes the terms of all cases in which the value also has one of these types, satisfies `holds`
 * and does not satisfy `fails`. Either may be NULL. */
void spk_case_try(spk_schema_case *state, unsigned types, const json_t *holds, const json_t *fails);

/* schema_negation.c: tries each way for the value not to satisfy a schema. */
void spk_case_negate(spk_schema_case *state, const json_t *schema);

/* schema_scalars.c, schema_arrays.c and schema_objects.c: the terms of a finished case. */

spk_term spk_case_scalars(const spk_schema_case *state);
spk_term spk_case_array(const spk_schema_case *state);
spk_term spk_case_object(const spk_schema_case *state);
/* The keys that the case names, in their order, each with whether it is required. */
const json_t *spk_case_keys(const spk_schema_case *state);
/* Adds the schemas that hold for an object's member. */
void spk_case_member(const spk_schema_case *state, spk_slice key, spk_schemas *set);
/* The schemas of an array's first items, and that of the others. Either may be NULL. */
const json_t *spk_schema_first_items(const json_t *schema);
const json_t *spk_schema_other_items(const json_t *schema);

spk_term spk_schema_spell(spk_terms *terms, spk_slice text, spk_spelling spelling);
bool spk_schema_admits(spk_terms *terms, spk_term strings, spk_slice text, spk_spelling spelling);
/* The inside of any string, with every spelling of each character. */
spk_term spk_schema_any_string(spk_schema_compiler *compiler, spk_spelling spelling, uint32_t least,
                               uint32_t most);
spk_term spk_schema_quote(const spk_schema_compiler *compiler, spk_term inside);
/* A comma, a colon or an opening bracket, with the blanks that may follow. */
spk_term spk_schema_mark(const spk_schema_compiler *compiler, const char *mark);

#endif
