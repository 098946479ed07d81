/* The term for a case's arrays. */
#include "core/text/grammar/distinct.h"
#include "core/text/grammar/schema_compiler.h"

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

/* One item or more, with the blanks around them and the closing bracket. */
static spk_term distinct_items(const spk_schema_case *state, uint32_t own, uint32_t least,
                               uint32_t most) {
    spk_schema_compiler *compiler = state->compiler;
    if (own > 0) {
        spk_schema_refuse(compiler, SPK_ERROR_UNSUPPORTED, "uniqueItems",
                          "cannot be enforced for items that have schemas of their own, as with "
                          "\"prefixItems\". Leave it out.");
        return SPK_NOTHING;
    }
    spk_schemas set = schemas_of_item(state, 0);
    spk_distinct_items items = {spk_schema_rule_for_distinct(compiler, &set, least), least, most,
                                compiler->blanks, compiler->syntax->quote};
    return spk_term_distinct(compiler->terms, &items);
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
    spk_term close = spk_term_then(terms, compiler->blanks, spk_term_text(terms, "]"));
    spk_term rest = SPK_NOTHING;
    if (most > 0 && least <= most) {
        rest = unique ? distinct_items(state, own, least, most)
                      : SPK_SEQUENCE(terms, compiler->blanks, items_of(state, own, least, most),
                                     close);
    }
    return spk_term_then(terms, spk_term_text(terms, "["),
                         least == 0 ? spk_term_either(terms, rest, close) : rest);
}
