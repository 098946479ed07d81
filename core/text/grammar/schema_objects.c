/* The term for a case's objects: the members that it names, in their order, and then others. */
#include "core/text/grammar/schema_compiler.h"

#include "core/text/grammar/regex.h"

#include <stdlib.h>
#include <strings.h>

#define MOST_PATTERNS 64
/* So many optional members are alternatives of one union, and then a rule has the rest. */
#define MEMBERS_IN_A_UNION 16
#define BARE_KEY "[\\w$@.\\u00a1-\\u{10ffff}-]([^\\x00-\\x1f:,{}<>\"]*[^\\x00-\\x20:,{}<>\"])?"

const json_t *spk_case_keys(const spk_schema_case *state) {
    spk_schema_compiler *compiler = state->compiler;
    json_t *keys = spk_schema_make(compiler, "{}");
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        SPK_EACH_MEMBER(member, keys ? json_object_get(schema, "properties") : NULL) {
            spk_schema_put(compiler, keys, spk_member_key(member), json_false());
        }
    }
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        const json_t *required = keys ? json_object_get(schema, "required") : NULL;
        for (size_t i = 0; i < json_array_size(required); i++) {
            spk_schema_put(compiler, keys, spk_slice_of_string(json_array_get(required, i)),
                           json_true());
        }
    }
    return keys;
}

/* Without a key, `matched` has a bit for each of the case's patterns that the key matches. */
static void collect(const spk_schema_case *state, const spk_slice *key, uint64_t matched,
                    spk_schemas *set) {
    spk_schema_compiler *compiler = state->compiler;
    size_t each = 1 + (key ? spk_slice_length(*key) / 16 : 0);
    if (!spk_terms_spend(compiler->terms, each * state->lists[SPK_HOLDS].count)) {
        return;
    }
    SPK_EACH_SCHEMA(schema, state->lists[SPK_HOLDS]) {
        size_t before = set->count;
        spk_schemas_add(compiler, set,
                        key ? spk_member_of(json_object_get(schema, "properties"), *key) : NULL);
        SPK_EACH_MEMBER(member, json_object_get(schema, "patternProperties")) {
            spk_term pattern = spk_schema_pattern(compiler, "patternProperties",
                                                  spk_member_key(member), SPK_SPELL_UTF8);
            if (key ? spk_term_matches(compiler->terms, pattern, *key) : matched & 1) {
                spk_schemas_add(compiler, set, json_object_iter_value(member));
            }
            matched >>= 1;
        }
        if (set->count == before) {
            spk_schemas_add(compiler, set, json_object_get(schema, "additionalProperties"));
        }
    }
}

void spk_case_member(const spk_schema_case *state, spk_slice key, spk_schemas *set) {
    collect(state, &key, 0, set);
}

typedef struct object {
    const spk_schema_case *state;
    spk_schema_compiler *compiler;
    spk_terms *terms;
    const spk_tagged_members *tags; /* NULL if it has braces */
    bool has_bare_keys;
    spk_spelling spelling; /* of its keys */
    spk_term keys;         /* those that propertyNames allows */
    spk_term bare_keys;
    spk_term patterns[MOST_PATTERNS];
    size_t pattern_count;
    uint32_t least;
    uint32_t most;
} object;

/* What follows a key between tags. It frees the set. */
static spk_term tagged_value(const object *it, const char *after_key, spk_bare_value bare,
                             spk_schemas *set) {
    spk_terms *terms = it->terms;
    spk_value_place place = {
        SPK_VALUE_BARE, bare.types, SPK_SPELL_UTF8,
        spk_term_either(terms, bare.not_strings, it->compiler->syntax->not_strings)};
    return SPK_SEQUENCE(terms, spk_term_pattern(terms, after_key),
                        spk_schema_expand(it->compiler, set, place));
}

static spk_term typed_value(const object *it, spk_schemas *set) {
    spk_schemas copy = {0};
    SPK_EACH_SCHEMA(schema, *set) {
        spk_schemas_add(it->compiler, &copy, schema);
    }
    unsigned others =
        SPK_JSON_NULL | SPK_JSON_BOOLEAN | SPK_JSON_NUMBER | SPK_JSON_ARRAY | SPK_JSON_OBJECT;
    spk_term string = tagged_value(it, it->tags->before_string,
                                   (spk_bare_value){SPK_JSON_STRING, SPK_NOTHING}, &copy);
    return spk_term_either(
        it->terms, string,
        tagged_value(it, it->tags->after_key, (spk_bare_value){others, SPK_NOTHING}, set));
}

/* `name` is NULL for members that the schema does not name. It frees the set. */
static spk_term member_of(const object *it, spk_term keys, const spk_slice *name,
                          spk_schemas *set) {
    spk_terms *terms = it->terms;
    spk_schema_compiler *compiler = it->compiler;
    bool is_bare = it->has_bare_keys && (!name || spk_term_matches(terms, it->bare_keys, *name));
    keys = is_bare && !name ? spk_term_both(terms, keys, it->bare_keys) : keys;
    if (!it->tags) {
        return SPK_SEQUENCE(terms, is_bare ? keys : spk_schema_quote(compiler, keys),
                            spk_schema_mark(compiler, ":"),
                            spk_schema_rule_for(compiler, set, name ? name->start : NULL));
    }
    const spk_tagged_members *tags = it->tags;
    spk_term value =
        tags->before_string
            ? typed_value(it, set)
            : tagged_value(it, tags->after_key,
                           tags->value_of(terms, compiler->root, name ? *name : spk_slice_of("")),
                           set);
    return SPK_SEQUENCE(terms, spk_term_pattern(terms, tags->before_key),
                        is_bare ? keys : SPK_NOTHING, value,
                        spk_term_pattern(terms, tags->after_value));
}

static spk_term named_member(const object *it, spk_slice name) {
    if (!spk_schema_admits(it->terms, it->keys, name, it->spelling)) {
        return SPK_NOTHING;
    }
    spk_schemas set = {0};
    collect(it->state, &name, 0, &set);
    return member_of(it, spk_schema_spell(it->terms, name, it->spelling), &name, &set);
}

/* Divides the keys by the patterns from `index` on, and pushes a member for each part. */
static void push_others(const object *it, spk_term keys, size_t index, uint64_t matched) {
    spk_terms *terms = it->terms;
    if (keys != SPK_NOTHING && index < it->pattern_count) {
        push_others(it, spk_term_both(terms, keys, it->patterns[index]), index + 1,
                    matched | 1ULL << index);
        push_others(it, spk_term_except(terms, keys, it->patterns[index]), index + 1, matched);
    } else if (keys != SPK_NOTHING) {
        spk_schemas set = {0};
        collect(it->state, NULL, matched, &set);
        spk_terms_push(terms, member_of(it, keys, NULL, &set));
    }
}

static spk_term other_member(object *it, const json_t *names) {
    spk_terms *terms = it->terms;
    bool closed = false;
    bool invited = false;
    SPK_EACH_SCHEMA(schema, it->state->lists[SPK_HOLDS]) {
        const json_t *patterns = json_object_get(schema, "patternProperties");
        const json_t *others = json_object_get(schema, "additionalProperties");
        closed |= json_is_false(others) && json_object_size(patterns) == 0;
        invited |= patterns || others;
        SPK_EACH_MEMBER(member, patterns) {
            if (it->pattern_count == MOST_PATTERNS) {
                spk_schema_refuse(it->compiler, SPK_ERROR_LIMIT, "patternProperties",
                                  "may have 64 patterns. Join some.");
                return SPK_NOTHING;
            }
            it->patterns[it->pattern_count++] = spk_schema_pattern(
                it->compiler, "patternProperties", spk_member_key(member), it->spelling);
        }
    }
    if (closed || (it->tags && !invited && json_object_size(names) > 0)) {
        return SPK_NOTHING;
    }
    size_t mark = terms->stack.count;
    SPK_EACH_MEMBER(member, names) {
        spk_terms_push(terms, spk_schema_spell(terms, spk_member_key(member), it->spelling));
    }
    push_others(it, spk_term_except(terms, it->keys, spk_term_union(terms, mark)), 0, 0);
    return spk_term_union(terms, mark);
}

/* Members that are not named, after `count` that are. No automaton sees that two of their keys
 * differ, so they count as one toward a minimum; and tags, which forbid a repeat, get only one.
 * So does an object that is compared, as a repeat could hide that it equals another. */
static spk_term others_after(const object *it, spk_term other, spk_term comma, uint32_t count) {
    if (other && count + 1 < it->least) {
        spk_schema_narrow(it->compiler, "minProperties");
    }
    if (count + 1 < it->least || count >= it->most) {
        return SPK_NOTHING;
    }
    bool is_alone = it->tags || spk_schema_is_compared(it->compiler);
    uint32_t more = is_alone ? 0 : it->most == SPK_UNBOUNDED ? it->most : it->most - count - 1;
    spk_term next = spk_term_then(it->terms, comma, other);
    return spk_term_then(it->terms, other, spk_term_repeat(it->terms, next, 0, more));
}

static int compare_names(const void *left, const void *right) {
    const char *x = json_object_iter_key(*(void *const *)left);
    const char *y = json_object_iter_key(*(void *const *)right);
    return strcasecmp(x, y) ? strcasecmp(x, y) : strcmp(x, y);
}

/* From the last name to the first. next[c] is one member or more, where c have come before. */
static spk_term members_of(object *it, const json_t *names, void **order, spk_term *next,
                           uint32_t counted) {
    spk_terms *terms = it->terms;
    size_t count = 0;
    SPK_EACH_MEMBER(member, names) {
        order[count++] = member;
    }
    if (it->compiler->syntax->quote) {
        qsort(order, count, sizeof *order, compare_names);
    }
    spk_term comma = it->tags ? SPK_EMPTY : spk_schema_mark(it->compiler, ",");
    spk_term other = other_member(it, names);
    for (uint32_t c = 0; c <= counted; c++) {
        next[c] = others_after(it, other, comma, c);
    }
    bool may_end = true;
    while (count-- > 0 && spk_terms_spend(terms, counted)) {
        spk_term member = named_member(it, spk_member_key(order[count]));
        bool required = json_is_true(json_object_iter_value(order[count]));
        for (uint32_t c = 0; c <= SPK_MIN(counted, count); c++) {
            uint32_t then = SPK_MIN(c + 1, counted);
            spk_term rest = spk_term_then(terms, comma, next[then]);
            rest = may_end && then >= it->least ? spk_term_optional(terms, rest) : rest;
            spk_term taken = spk_term_then(terms, c < it->most ? member : SPK_NOTHING, rest);
            next[c] = required ? taken : spk_term_either(terms, taken, next[c]);
            if (next[c] && (required || count % MEMBERS_IN_A_UNION == 0)) {
                next[c] = spk_term_rule(terms, next[c]);
            }
        }
        may_end &= !required;
    }
    spk_term all = spk_term_then(terms, next[0], it->tags ? SPK_EMPTY : it->compiler->blanks);
    return may_end && it->least == 0 ? spk_term_optional(terms, all) : all;
}

static void find_keys(object *it) {
    spk_schema_compiler *compiler = it->compiler;
    spk_schemas set = {0};
    SPK_EACH_SCHEMA(schema, it->state->lists[SPK_HOLDS]) {
        spk_schemas_add(compiler, &set, json_object_get(schema, "propertyNames"));
    }
    it->has_bare_keys = it->tags || compiler->syntax->quote;
    it->spelling = it->has_bare_keys ? SPK_SPELL_UTF8 : SPK_SPELL_JSON;
    it->keys = spk_schema_expand(compiler, &set,
                                 (spk_value_place){SPK_VALUE_KEY, SPK_JSON_STRING, it->spelling,
                                                   compiler->syntax->not_strings});
    if (it->has_bare_keys) {
        it->bare_keys =
            spk_schema_pattern(compiler, "format", spk_slice_of(BARE_KEY), it->spelling);
    }
}

spk_term spk_case_object(const spk_schema_case *state) {
    spk_schema_compiler *compiler = state->compiler;
    spk_terms *terms = compiler->terms;
    object it = {.state = state, .compiler = compiler, .terms = terms};
    it.tags = state->place.role == SPK_VALUE_ROOT ? compiler->syntax->root_members : NULL;
    spk_case_refuse(state, "unevaluatedProperties", json_true());
    spk_case_bounds(state, "minProperties", "maxProperties", &it.least, &it.most);
    find_keys(&it);
    const json_t *names = spk_case_keys(state);
    size_t count = json_object_size(names);
    uint32_t counted = (uint32_t)SPK_MIN(it.most == SPK_UNBOUNDED ? it.least : it.most, count);
    void **order = calloc(count + 1, sizeof *order);
    spk_term *next = calloc(counted + 1, sizeof *next);
    spk_term members = SPK_NOTHING;
    if (!order || !next) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
    } else if (it.least <= it.most) {
        members = members_of(&it, names, order, next, counted);
    }
    free(order);
    free(next);
    return it.tags ? members
                   : SPK_SEQUENCE(terms, spk_schema_mark(compiler, "{"), members,
                                  spk_term_text(terms, "}"));
}
