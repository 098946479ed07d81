/* Numbers to and from text. */
#include "core/text/template/number.h"

#include <ctype.h>
#include <errno.h>
#include <langinfo.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS_CAPACITY 512

void jinja_append_float(jinja_run *run, jinja_text *out, double number, char conversion,
                        int precision) {
    char digits[DIGITS_CAPACITY];
    int length = snprintf(digits, sizeof digits,
                          conversion == 'e'   ? "%.*e"
                          : conversion == 'f' ? "%.*f"
                                              : "%.*g",
                          SPK_MIN(precision, DIGITS_CAPACITY), isnan(number) ? NAN : number);
    if (length >= DIGITS_CAPACITY) {
        jinja_stop(run, SPK_ERROR_LIMIT, "a number is longer than the limit of %d digits",
                   DIGITS_CAPACITY);
    }
    jinja_spend(run, 16);
    const char *radix = nl_langinfo(RADIXCHAR);
    char *point = strstr(digits, radix);
    if (point) {
        const char *rest = point + strlen(radix);
        memmove(point + 1, rest, strlen(rest) + 1);
        *point = '.';
    }
    jinja_append_word(run, out, digits, 0);
}

void jinja_append_shortest(jinja_run *run, jinja_text *out, double number) {
    if (!isfinite(number)) {
        jinja_append_float(run, out, number, 'g', 1);
        return;
    }
    char digits[40];
    int precision = -1;
    do {
        snprintf(digits, sizeof digits, "%.*e", ++precision, number);
    } while (jinja_spend(run, 16) && precision < 16 && strtod(digits, NULL) != number);
    int exponent = (int)strtol(digits + strcspn(digits, "e") + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16) {
        jinja_append_float(run, out, number, 'e', precision);
    } else {
        jinja_append_float(run, out, number, 'f', SPK_MAX(precision - exponent, 1));
    }
}

/* Copies a number for the C library to read: no underscores, and the locale's decimal point. */
static bool prepare(jinja_run *run, jinja_text text, char digits[DIGITS_CAPACITY]) {
    text = jinja_strip(run, text, NULL, JINJA_BOTH);
    size_t length = 0;
    for (size_t offset = 0; offset < text.length && jinja_spend(run, 1); offset++) {
        char byte[2] = {text.data[offset], '\0'};
        if (byte[0] == '_' && offset > 0 && offset + 1 < text.length &&
            isxdigit((unsigned char)text.data[offset - 1]) &&
            isxdigit((unsigned char)text.data[offset + 1])) {
            continue;
        }
        const char *piece = byte[0] == '.' ? nl_langinfo(RADIXCHAR) : byte;
        if (!(isalnum((unsigned char)byte[0]) || strspn(byte, "+-.") > 0) ||
            length + strlen(piece) >= DIGITS_CAPACITY) {
            return false;
        }
        length = (size_t)(stpcpy(digits + length, piece) - digits);
    }
    return length > 0;
}

jinja_value jinja_read_integer(jinja_run *run, jinja_text text, int base) {
    char digits[DIGITS_CAPACITY] = "";
    if (!prepare(run, text, digits)) {
        return JINJA_MISSING;
    }
    char *start = digits + (digits[0] == '-' || digits[0] == '+');
    int letter = start[0] == '0' ? start[1] | 0x20 : 0;
    int named = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (named != 0 && (base == 0 || base == named) && start[2] != '\0') {
        start[1] = '0';
        base = named;
    }
    char *end = digits;
    errno = 0;
    long long integer = strtoll(digits, &end, base == 0 ? 10 : base);
    if (*end != '\0') {
        return JINJA_MISSING;
    }
    if (errno == ERANGE) {
        jinja_stop(run, SPK_ERROR_LIMIT, "an integer is past the limit of 64 bits");
    }
    return jinja_integer(integer);
}

jinja_value jinja_read_float(jinja_run *run, jinja_text text) {
    char digits[DIGITS_CAPACITY] = "";
    if (!prepare(run, text, digits) || strpbrk(digits, "xX")) {
        return JINJA_MISSING;
    }
    char *end = digits;
    double number = strtod(digits, &end);
    return *end == '\0' ? jinja_float(number) : JINJA_MISSING;
}
