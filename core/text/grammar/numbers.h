/* Terms for JSON's numbers. All but the last two are for numbers without an exponent. */
#ifndef SPK_CORE_NUMBERS_H
#define SPK_CORE_NUMBERS_H

#include "core/text/grammar/terms.h"

#define SPK_MOST_DIVISOR 1000000U
#define SPK_DECIMAL_DIGITS 352

/* Digits with no leading or trailing zeros, other than a whole part of "0". */
typedef struct spk_decimal {
    bool negative;
    char whole[SPK_DECIMAL_DIGITS];
    char fraction[SPK_DECIMAL_DIGITS];
} spk_decimal;

/* False for what is no finite number, or has too many digits. */
bool spk_decimal_read(spk_terms *terms, const json_t *number, spk_decimal *decimal);

spk_term spk_number_integers(spk_terms *terms);
spk_term spk_number_decimals(spk_terms *terms);
/* Those with so few digits that a double tells any two apart. */
spk_term spk_number_short_decimals(spk_terms *terms);

/* These two also match texts that are no numbers, so intersect them with one of the above. */

/* Numbers above or below a bound. They are still so when they are read as doubles. With
 * `integers` it has no others, so its length is known, which spares searches for a multiple. */
spk_term spk_number_beyond(spk_terms *terms, const json_t *bound, bool above, bool exclusive,
                           bool integers);
/* SPK_NOTHING if the divisor's digits make more than SPK_MOST_DIVISOR, or it is not positive. */
spk_term spk_number_multiples(spk_terms *terms, const json_t *divisor);

/* Every number, exponents included. */
spk_term spk_number_any(spk_terms *terms);
/* Numbers with an exponent that are sure to lie from `low` to `high`. */
spk_term spk_number_scientific(spk_terms *terms, double low, double high);

#endif
