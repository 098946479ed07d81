/* Numbers, compared digit by digit. */
#include "core/text/grammar/numbers.h"

#include "core/text/grammar/characters.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

/* On either side of the point. With an exponent of two digits, every number is a finite double. */
#define MOST_DIGITS 40
#define MOST_PLACES 18

static bool read_spelling(const char *text, spk_decimal *decimal) {
    *decimal = (spk_decimal){.negative = *text == '-', .whole = "0"};
    text += decimal->negative;
    const char *exponent = text + strcspn(text, "eE");
    long shift = *exponent ? strtol(exponent + 1, NULL, 10) : 0;
    if (!isdigit((uint8_t)*text) || shift < -SPK_DECIMAL_DIGITS || shift > SPK_DECIMAL_DIGITS) {
        return false;
    }
    long power = (long)strspn(text, "0123456789") - 1 + shift;
    long top = -1; /* the power of the first digit that is not 0, if that is in the whole part */
    bool is_zero = true;
    for (; text < exponent; power -= *text++ != '.') {
        if (*text == '.' || *text == '0') {
            continue;
        }
        if (labs(power) >= SPK_DECIMAL_DIGITS - 1) {
            return false;
        }
        if (is_zero && power >= 0) {
            top = power;
            memset(decimal->whole, '0', (size_t)top + 1);
        }
        is_zero = false;
        if (power >= 0) {
            decimal->whole[top - power] = *text;
        } else {
            size_t length = strlen(decimal->fraction);
            memset(decimal->fraction + length, '0', (size_t)-power - length);
            decimal->fraction[-power - 1] = *text;
        }
    }
    decimal->negative &= !is_zero;
    return true;
}

bool spk_decimal_read(spk_terms *terms, const json_t *number, spk_decimal *decimal) {
    if (!spk_json_is_number(number) || !spk_terms_spend(terms, 16)) {
        return false;
    }
    spk_bytes text = {0};
    spk_json_write(&text, number);
    bool read =
        text.failed ? spk_terms_fail(terms, SPK_ERROR_MEMORY) : read_spelling(text.data, decimal);
    spk_bytes_free(&text);
    return read;
}

static spk_term digits(spk_terms *terms, uint32_t least, uint32_t most) {
    return spk_term_repeat(terms, spk_term_range(terms, '0', '9'), least, most);
}

static spk_term fraction_of(spk_terms *terms, uint32_t most) {
    return spk_term_optional(
        terms, spk_term_then(terms, spk_term_text(terms, "."), digits(terms, 1, most)));
}

static spk_term integers_of(spk_terms *terms, uint32_t most) {
    spk_term others =
        spk_term_then(terms, spk_term_range(terms, '1', '9'), digits(terms, 0, most - 1));
    return spk_term_then(terms, spk_term_optional(terms, spk_term_text(terms, "-")),
                         spk_term_either(terms, spk_term_text(terms, "0"), others));
}

spk_term spk_number_integers(spk_terms *terms) {
    return integers_of(terms, MOST_DIGITS);
}

spk_term spk_number_decimals(spk_terms *terms) {
    return spk_term_then(terms, integers_of(terms, MOST_DIGITS), fraction_of(terms, MOST_DIGITS));
}

spk_term spk_number_short_decimals(spk_terms *terms) {
    return spk_term_then(terms, integers_of(terms, 9), fraction_of(terms, 6));
}

static spk_term any_exponent(spk_terms *terms) {
    return SPK_SEQUENCE(terms, spk_term_one_of(terms, "eE"),
                        spk_term_optional(terms, spk_term_one_of(terms, "+-")),
                        digits(terms, 1, 2));
}

spk_term spk_number_any(spk_terms *terms) {
    return spk_term_then(terms, spk_number_decimals(terms),
                         spk_term_optional(terms, any_exponent(terms)));
}

spk_term spk_number_scientific(spk_terms *terms, double low, double high) {
    spk_term mantissa =
        spk_term_then(terms, spk_term_range(terms, '1', '9'), fraction_of(terms, MOST_DIGITS));
    spk_term power = spk_term_except(terms, digits(terms, 1, 2),
                                     spk_term_star(terms, spk_term_text(terms, "0")));
    spk_term small =
        SPK_SEQUENCE(terms, spk_term_one_of(terms, "eE"), spk_term_text(terms, "-"), power);
    size_t mark = terms->stack.count;
    for (int negative = 0; negative < 2; negative++) {
        double near = negative ? -high : low;
        double far = negative ? -low : high;
        if (near < 1e-99 && far >= 1) {
            spk_terms_push(terms,
                           SPK_SEQUENCE(terms, spk_term_text(terms, negative ? "-" : ""), mantissa,
                                        far > 1e100 ? any_exponent(terms) : small));
        }
    }
    return spk_term_union(terms, mark);
}

/* The digit and then `same`; or a digit beyond it and then `free`. */
static spk_term compare_digit(spk_terms *terms, char digit, bool greater, spk_term same,
                              spk_term free) {
    uint8_t byte = (uint8_t)digit;
    spk_term beyond = greater ? spk_term_range(terms, byte + 1, '9')
                              : spk_term_range(terms, '0', (uint8_t)(byte - 1));
    return spk_term_either(terms, spk_term_then(terms, spk_term_range(terms, byte, byte), same),
                           spk_term_then(terms, beyond, free));
}

static spk_term compare_fraction(spk_terms *terms, const char *bound, bool greater, bool strict) {
    spk_term any = digits(terms, 0, SPK_UNBOUNDED);
    spk_term zeros = spk_term_star(terms, spk_term_text(terms, "0"));
    spk_term more = SPK_SEQUENCE(terms, zeros, spk_term_range(terms, '1', '9'), any);
    spk_term term = greater ? (strict ? more : any) : (strict ? SPK_NOTHING : zeros);
    for (size_t i = strlen(bound); i-- > 0;) {
        term = compare_digit(terms, bound[i], greater, term, any);
        term = greater ? term : spk_term_optional(terms, term);
    }
    term = spk_term_then(terms, spk_term_text(terms, "."), term);
    return (*bound ? !greater : !strict) ? spk_term_optional(terms, term) : term;
}

/* Numbers without a sign that are greater, or less, than the bound without its sign. */
static spk_term compare(spk_terms *terms, const spk_decimal *bound, bool greater, bool strict,
                        spk_term fraction) {
    uint32_t length = (uint32_t)strlen(bound->whole);
    spk_term term = compare_fraction(terms, bound->fraction, greater, strict);
    if (fraction == SPK_EMPTY) {
        term = spk_term_is_nullable(terms, term) ? SPK_EMPTY : SPK_NOTHING;
    }
    for (uint32_t after = 0; after < length; after++) {
        term = compare_digit(terms, bound->whole[length - 1 - after], greater, term,
                             spk_term_then(terms, digits(terms, after, after), fraction));
    }
    spk_term others =
        greater ? digits(terms, length + 1, SPK_UNBOUNDED) : digits(terms, 1, length - 1);
    return spk_term_either(terms, term, spk_term_then(terms, others, fraction));
}

spk_term spk_number_beyond(spk_terms *terms, const json_t *bound, bool above, bool exclusive,
                           bool integers) {
    /* A text just beyond the bound would be read as the bound itself. */
    double value = spk_json_number(bound);
    bool steps = exclusive && value != 0 && fabs(value) < 0x1p52;
    json_t *next = steps ? json_real(nextafter(value, above ? INFINITY : -INFINITY)) : NULL;
    spk_decimal decimal = {0};
    bool read = steps && !next ? spk_terms_fail(terms, SPK_ERROR_MEMORY)
                               : spk_decimal_read(terms, steps ? next : bound, &decimal);
    json_decref(next);
    if (!read) {
        return SPK_NOTHING;
    }
    bool strict = exclusive && !steps;
    spk_term fraction = integers ? SPK_EMPTY : fraction_of(terms, SPK_UNBOUNDED);
    spk_term any = spk_term_then(terms, digits(terms, 1, SPK_UNBOUNDED), fraction);
    spk_term positive = !decimal.negative ? compare(terms, &decimal, above, strict, fraction)
                        : above           ? any
                                          : SPK_NOTHING;
    spk_term negative = value <= 0 ? compare(terms, &decimal, !above, strict, fraction)
                        : above    ? SPK_NOTHING
                                   : any;
    return spk_term_either(terms, positive,
                           spk_term_then(terms, spk_term_text(terms, "-"), negative));
}

spk_term spk_number_multiples(spk_terms *terms, const json_t *divisor) {
    spk_decimal decimal = {0};
    if (!spk_decimal_read(terms, divisor, &decimal) || decimal.negative ||
        strlen(decimal.fraction) > MOST_PLACES) {
        return SPK_NOTHING;
    }
    uint64_t scaled = 0;
    for (int part = 0; part < 2; part++) {
        for (const char *at = part ? decimal.fraction : decimal.whole; *at; at++) {
            scaled = SPK_MIN(scaled * 10 + (uint64_t)(*at - '0'), SPK_MOST_DIVISOR + 1);
        }
    }
    return scaled == 0 || scaled > SPK_MOST_DIVISOR
               ? SPK_NOTHING
               : spk_term_multiple(terms, (uint32_t)scaled, (uint32_t)strlen(decimal.fraction));
}
