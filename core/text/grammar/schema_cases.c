/* Multiplies a value's alternatives out, depth first. Each finished case pushes its terms. */
#include "core/text/grammar/schema_compiler.h"

#include <stdlib.h>

#define MOST_KEY_DEPTH 2

/* All that an alternative may change in a case. */
typedef struct position {
    unsigned types;
    size_t counts[SPK_CASE_LISTS];
    size_t taken[SPK_CASE_LISTS];
} position;

static position tell(const spk_schema_case *state) {
    position here = {.types = state->types};
    for (size_t i = 0; i < SPK_CASE_LISTS; i++) {
        here.counts[i] = state->lists[i].count;
        here.taken[i] = state->taken[i];
    }
    return here;
}

static void rewind_to(spk_schema_case *state, const position *here) {
    state->types = here->types;
    for (size_t i = 0; i < SPK_CASE_LISTS; i++) {
        state->lists[i].count = here->counts[i];
        state->taken[i] = here->taken[i];
    }
}

/* It frees the set. */
static spk_schema_case case_of(spk_schema_compiler *compiler, spk_schemas *set,
                               spk_value_place place) {
    spk_schema_case state = {.compiler = compiler, .place = place, .types = place.types};
    SPK_EACH_SCHEMA(schema, *set) {
        spk_case_hold(&state, schema);
    }
    free(set->items);
    return state;
}

/* Most branches of a oneOf differ in type, or in a member that tells them apart. Seeing that spares
 * their negation. These functions give true only where it is sure. */

static bool share_a_value(spk_terms *terms, const json_t *left, const json_t *right) {
    for (size_t i = 0; i < json_array_size(left); i++) {
        const json_t *x = json_array_get(left, i);
        size_t count = json_array_size(right);
        count *= spk_terms_spend(terms, 1 + count * (1 + json_string_length(x) / 64) / 4);
        for (size_t j = 0; j < count; j++) {
            const json_t *y = json_array_get(right, j);
            bool are_numbers = spk_json_is_number(x) && spk_json_is_number(y);
            if (are_numbers ? spk_json_number(x) == spk_json_number(y) : json_equal(x, y)) {
                return true;
            }
        }
    }
    return false;
}

static bool are_disjoint(const spk_schema_case *x, const spk_schema_case *y, unsigned depth);

static spk_schema_case member_case(const spk_schema_case *state, spk_slice key) {
    spk_schemas set = {0};
    spk_case_member(state, key, &set);
    return case_of(state->compiler, &set, (spk_value_place){.types = SPK_JSON_ANY});
}

/* Whether `x` requires a member on which the two cannot agree. */
static bool differ_in_a_member(const spk_schema_case *x, const spk_schema_case *y, unsigned depth) {
    bool differ = false;
    SPK_EACH_SCHEMA(schema, x->lists[SPK_HOLDS]) {
        const json_t *required = json_object_get(schema, "required");
        for (size_t i = 0; !differ && i < json_array_size(required); i++) {
            spk_slice key = spk_slice_of_string(json_array_get(required, i));
            spk_schema_case left = member_case(x, key);
            spk_schema_case right = member_case(y, key);
            differ = are_disjoint(&left, &right, depth + 1);
            spk_case_free(&left);
            spk_case_free(&right);
        }
    }
    return differ;
}

static bool are_disjoint(const spk_schema_case *x, const spk_schema_case *y, unsigned depth) {
    spk_terms *terms = x->compiler->terms;
    unsigned common = x->types & y->types;
    if (!spk_terms_spend(terms, 8) || !common) {
        return true;
    }
    if (common == SPK_JSON_OBJECT) {
        return depth < MOST_KEY_DEPTH &&
               (differ_in_a_member(x, y, depth) || differ_in_a_member(y, x, depth));
    }
    return x->lists[SPK_ENUMS].count > 0 && y->lists[SPK_ENUMS].count > 0 &&
           !share_a_value(terms, x->lists[SPK_ENUMS].items[0], y->lists[SPK_ENUMS].items[0]);
}

/* Passes over the negations that hold anyway, and gives the first other, or NULL. */
static const json_t *next_negation(spk_schema_case *state) {
    while (state->taken[SPK_NEGATIONS] < state->lists[SPK_NEGATIONS].count) {
        const json_t *schema = state->lists[SPK_NEGATIONS].items[state->taken[SPK_NEGATIONS]++];
        spk_schema_case other = {.compiler = state->compiler, .types = SPK_JSON_ANY};
        spk_case_hold(&other, schema);
        bool disjoint = are_disjoint(state, &other, 0);
        spk_case_free(&other);
        if (!disjoint) {
            return schema;
        }
    }
    return NULL;
}

static void try_each(spk_schema_case *state, size_t list) {
    const json_t *options = state->lists[list].items[state->taken[list]++];
    size_t count = json_array_size(options);
    for (size_t i = 0; i < count && state->compiler->terms->status == SPK_OK; i++) {
        position here = tell(state);
        for (size_t j = 0; list == SPK_ONE_OF && j < count; j++) {
            spk_schemas_add(state->compiler, &state->lists[SPK_NEGATIONS],
                            j == i ? NULL : json_array_get(options, j));
        }
        spk_case_try(state, SPK_JSON_ANY, json_array_get(options, i), NULL);
        rewind_to(state, &here);
    }
}

static void finish(const spk_schema_case *state) {
    spk_terms *terms = state->compiler->terms;
    size_t values = 0;
    SPK_EACH_SCHEMA(listed, state->lists[SPK_ENUMS]) {
        values += json_array_size(listed);
    }
    SPK_EACH_SCHEMA(schema, state->lists[SPK_FAILS]) {
        values += json_array_size(json_object_get(schema, "enum"));
    }
    if (!spk_terms_spend(terms, 8 * state->lists[SPK_HOLDS].count + values)) {
        return;
    }
    spk_terms_push(terms, spk_case_scalars(state));
    spk_terms_push(terms, state->types & SPK_JSON_ARRAY ? spk_case_array(state) : SPK_NOTHING);
    spk_terms_push(terms, state->types & SPK_JSON_OBJECT ? spk_case_object(state) : SPK_NOTHING);
}

static bool is_pending(const spk_schema_case *state, size_t list) {
    return state->taken[list] < state->lists[list].count;
}

/* Negations come last, when most is known of the value. */
static void go_on(spk_schema_case *state) {
    if (!state->types || !spk_terms_spend(state->compiler->terms, 4) ||
        !spk_schema_descend(state->compiler)) {
        return;
    }
    const json_t *negation = NULL;
    if (is_pending(state, SPK_ANY_OF) || is_pending(state, SPK_ONE_OF)) {
        try_each(state, is_pending(state, SPK_ANY_OF) ? SPK_ANY_OF : SPK_ONE_OF);
    } else if (is_pending(state, SPK_NEGATIONS) && state->types > SPK_JSON_OBJECT) {
        spk_case_try(state, SPK_JSON_OBJECT, NULL, NULL);
        spk_case_try(state, SPK_JSON_ANY - SPK_JSON_OBJECT, NULL, NULL);
    } else if ((negation = next_negation(state))) {
        spk_case_negate(state, negation);
    } else {
        finish(state);
    }
    state->compiler->depth--;
}

void spk_case_try(spk_schema_case *state, unsigned types, const json_t *holds,
                  const json_t *fails) {
    if (state->types & types) {
        position here = tell(state);
        state->types &= types;
        spk_case_hold(state, holds);
        spk_schemas_add(state->compiler, &state->lists[SPK_FAILS], fails);
        go_on(state);
        rewind_to(state, &here);
    }
}

spk_term spk_schema_expand(spk_schema_compiler *compiler, spk_schemas *set, spk_value_place place) {
    size_t mark = compiler->terms->stack.count;
    spk_schema_case state = case_of(compiler, set, place);
    go_on(&state);
    spk_case_free(&state);
    return spk_term_union(compiler->terms, mark);
}
