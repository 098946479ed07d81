/* Lists whose items all differ, as JSON Schema's uniqueItems asks.
 *
 * No automaton can remember the items, so a DISTINCT term carries the text of the one that is being
 * written. Its edges leave that text as it is, and spk_term_after adds to it. A comma leads to a
 * PENDING term, which spk_term_after turns into the next item: any but those that have come. The
 * edges alone therefore allow too much, but only after such a comma. */
#ifndef SPK_CORE_DISTINCT_H
#define SPK_CORE_DISTINCT_H

#include "core/text/grammar/terms.h"

/* In an item, each string has one spelling, no number has an exponent, and no key repeats. */
typedef struct spk_distinct_items {
    spk_term item;
    uint32_t least;
    uint32_t most;
    spk_term blanks;
    const char *quote; /* as in spk_value_syntax */
} spk_distinct_items;

/* One item or more, and the closing bracket. It must come right after the opening one. */
spk_term spk_term_distinct(spk_terms *terms, const spk_distinct_items *items);
/* Whether the item, which is settled, is sure to have fewer values than `least`. */
bool spk_distinct_falls_short(spk_terms *terms, const spk_distinct_items *items);

/* For derive.c. */

/* What may follow a DISTINCT's item. */
spk_term spk_distinct_ending(spk_terms *terms, const spk_term_node *node);
/* Tells a term of the bytes whose edges led to it. Only the first may be an opening bracket, and
 * only the last may have led to a PENDING. */
spk_term spk_distinct_record(spk_terms *terms, spk_term term, spk_slice bytes);

#endif
