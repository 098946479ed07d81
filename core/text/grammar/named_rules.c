/* A grammar's rules by their names. */
#include "core/text/grammar/named_rules.h"

#include "support/fail.h"

spk_named_rules spk_named_rules_create(spk_terms *terms) {
    spk_named_rules rules = {terms, json_object(), json_object()};
    if (!rules.used || !rules.defined) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
    }
    return rules;
}

void spk_named_rules_free(spk_named_rules *rules) {
    json_decref(rules->used);
    json_decref(rules->defined);
}

spk_term spk_rule_named(spk_named_rules *rules, spk_slice name) {
    const json_t *known = json_object_getn(rules->used, name.start, spk_slice_length(name));
    if (known) {
        return (spk_term)json_integer_value(known);
    }
    spk_term rule = spk_term_rule(rules->terms, SPK_NOTHING);
    if (json_object_setn_new(rules->used, name.start, spk_slice_length(name), json_integer(rule))) {
        spk_terms_fail(rules->terms, SPK_ERROR_MEMORY);
    }
    spk_terms_spend(rules->terms, 8);
    return rule;
}

bool spk_rule_define(spk_named_rules *rules, spk_slice name, spk_term body) {
    bool is_new = !json_object_getn(rules->defined, name.start, spk_slice_length(name));
    spk_term_define(rules->terms, spk_rule_named(rules, name), body);
    if (json_object_setn(rules->defined, name.start, spk_slice_length(name), json_true())) {
        spk_terms_fail(rules->terms, SPK_ERROR_MEMORY);
    }
    return is_new;
}

spk_status spk_named_rules_check(spk_named_rules *rules, spk_error *error) {
    const char *name = NULL;
    json_t *rule = NULL;
    json_object_foreach(rules->used, name, rule) {
        if (!json_object_get(rules->defined, name)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "the grammar lacks the rule \"%s\". Define it.", name);
        }
        spk_term_edges(rules->terms, (spk_term)json_integer_value(rule));
    }
    json_object_foreach(rules->used, name, rule) {
        if (json_integer_value(rule) == rules->terms->circular) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "the grammar's rule \"%s\" is left-recursive: it can begin with "
                            "itself. Write it as a repetition.",
                            name);
        }
    }
    return spk_terms_check(rules->terms, error);
}
