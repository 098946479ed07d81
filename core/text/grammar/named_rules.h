/* The rules of a written grammar, which may be used before they are defined. */
#ifndef SPK_CORE_NAMED_RULES_H
#define SPK_CORE_NAMED_RULES_H

#include "core/text/grammar/terms.h"

typedef struct spk_named_rules {
    spk_terms *terms;
    json_t *used; /* each name's term */
    json_t *defined;
} spk_named_rules;

/* If memory runs out, these fail the terms. */
spk_named_rules spk_named_rules_create(spk_terms *terms);
void spk_named_rules_free(spk_named_rules *rules);
spk_term spk_rule_named(spk_named_rules *rules, spk_slice name);
/* False if this replaces an earlier definition. */
bool spk_rule_define(spk_named_rules *rules, spk_slice name, spk_term body);
/* Once the terms are settled, refuses a rule that is missing or that can begin with itself. */
spk_status spk_named_rules_check(spk_named_rules *rules, spk_error *error);

#endif
