/* The term for a case's arrays. */
#include "core/text/grammar/schema_compiler.h"

#include <stdlib.h>

/* Unique items take a term for each subset of their values. */
#define MOST_UNIQUE_VALUES 12

const json_t *spk_schema_first_items(const json_t *schema) {
    const json_t *items = json_object_get(schema, "items");
    return json_is_array(items) ? items : json_object_get(schema, "prefixItems");
}

const json_t *spk_schema_other_items(const json_t *schema) {
    const json_t *items = json_object_get(schema, "items");
    return json_is_array(items) ? json_object_get(schema, "additionalItems") : items;
}

static spk_schemas schemas_of_item(const spk_schema_case *state, size_t index) {
    spk_schemas set = {0};
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        const json_t *own = json_array_get(spk_schema_first_items(schema), index);
        spk_schemas_add(state->compiler, &set, own ? own : spk_schema_other_items(schema));
    }
    return set;
}

static spk_term item_at(const spk_schema_case *state, size_t index) {
    spk_schemas set = schemas_of_item(state, index);
    return spk_schema_rule_for(state->compiler, &set, NULL);
}

/* One item or more. The first `own` may each have a schema of their own. */
static spk_term items_of(const spk_schema_case *state, uint32_t own, uint32_t least,
                         uint32_t most) {
    spk_terms *terms = state->compiler->terms;
    spk_term comma = spk_schema_mark(state->compiler, ",");
    own = SPK_MIN(SPK_MAX(own, 1), most);
    spk_term other = most > own ? spk_term_then(terms, comma, item_at(state, own)) : SPK_NOTHING;
    spk_term rest = spk_term_repeat(terms, other, least - SPK_MIN(least, own),
                                    most == SPK_UNBOUNDED ? most : most - own);
    for (uint32_t i = own - 1; i > 0 && terms->status == SPK_OK; i--) {
        rest = SPK_SEQUENCE(terms, comma, item_at(state, i), rest);
        rest = i >= least ? spk_term_optional(terms, rest) : rest;
    }
    return spk_term_then(terms, item_at(state, 0), rest);
}

/* The distinct strings and integers that an enum gives the items, each as its term. Gives 0 if they
 * have no such enum. */
static size_t list_values(const spk_schema_case *state, spk_term values[MOST_UNIQUE_VALUES]) {
    spk_schema_compiler *compiler = state->compiler;
    spk_schemas set = schemas_of_item(state, 0);
    spk_schema_case item = {.compiler = compiler, .types = SPK_JSON_ANY};
    SPK_EACH_SCHEMA(schema, set) {
        spk_case_hold(&item, schema);
    }
    const json_t *listed = item.lists[SPK_ENUMS].count ? item.lists[SPK_ENUMS].items[0] : NULL;
    size_t count = json_array_size(listed) > MOST_UNIQUE_VALUES ? 0 : json_array_size(listed);
    spk_case_free(&item);
    free(set.items);
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_array_get(listed, i);
        if (json_is_real(value) || json_is_object(value) || json_is_array(value)) {
            return 0;
        }
        set = schemas_of_item(state, 0);
        spk_schemas_add(compiler, &set, spk_schema_make(compiler, "{sO}", "const", value));
        values[i] = spk_schema_rule_for(compiler, &set, NULL);
        for (size_t j = 0; j < i; j++) {
            values[i] = json_equal(value, json_array_get(listed, j)) ? SPK_NOTHING : values[i];
        }
    }
    return count;
}

static spk_term unique_items(const spk_schema_case *state, uint32_t own, uint32_t least,
                             uint32_t most) {
    spk_terms *terms = state->compiler->terms;
    spk_term values[MOST_UNIQUE_VALUES];
    size_t count = own == 0 ? list_values(state, values) : 0;
    if (count == 0) {
        spk_schema_refuse(state->compiler, SPK_ERROR_UNSUPPORTED, "uniqueItems",
                          "can be enforced only for items from an enum of at most 12 values. Leave "
                          "it out.");
        return SPK_NOTHING;
    }
    spk_term comma = spk_schema_mark(state->compiler, ",");
    spk_term after[1U << MOST_UNIQUE_VALUES]; /* by the values that have been used */
    spk_term next = SPK_NOTHING;
    for (uint32_t used = 1U << count; used-- > 0;) {
        uint32_t length = (uint32_t)__builtin_popcount(used);
        size_t mark = terms->stack.count;
        for (size_t i = 0; i < count && length < most; i++) {
            if (!(used >> i & 1)) {
                spk_terms_push(terms, spk_term_then(terms, values[i], after[used | 1U << i]));
            }
        }
        next = spk_term_union(terms, mark);
        spk_term more = spk_term_then(terms, comma, next);
        after[used] = length >= least ? spk_term_optional(terms, more) : more;
    }
    return next;
}

spk_term spk_case_array(const spk_schema_case *state) {
    spk_schema_compiler *compiler = state->compiler;
    spk_terms *terms = compiler->terms;
    uint32_t least = 0;
    uint32_t most = 0;
    spk_case_bounds(state, "minItems", "maxItems", &least, &most);
    spk_case_refuse(state, "contains", NULL);
    spk_case_refuse(state, "unevaluatedItems", json_true());
    uint32_t own = 0;
    bool unique = false;
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        own = SPK_MAX(own, (uint32_t)json_array_size(spk_schema_first_items(schema)));
        unique |= most > 1 && json_is_true(json_object_get(schema, "uniqueItems"));
    }
    spk_term items = most == 0 || least > most ? SPK_NOTHING
                     : unique                  ? unique_items(state, own, least, most)
                                               : items_of(state, own, least, most);
    spk_term inside = spk_term_then(terms, items, compiler->blanks);
    return SPK_SEQUENCE(terms, spk_schema_mark(compiler, "["),
                        least == 0 ? spk_term_optional(terms, inside) : inside,
                        spk_term_text(terms, "]"));
}
