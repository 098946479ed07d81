/* Sets of characters, their spellings, and the syntax that the grammars' readers share. */
#include "core/text/grammar/characters.h"

#include "core/text/tokenizer/character.h"

#include <ctype.h>
#include <stdlib.h>

#define FIRST_SURROGATE 0xD800U
#define LAST_SURROGATE 0xDFFFU
#define LAST_CASED 0x1E943U

void spk_characters_add(spk_terms *terms, spk_characters *set, uint32_t first, uint32_t last) {
    if (set->count > 0 && set->items[set->count - 1] + 1 == first) {
        set->items[set->count - 1] = last;
    } else if (spk_terms_spend(terms, 1)) {
        spk_terms_append(terms, set, first);
        spk_terms_append(terms, set, last);
        set->count &= ~(size_t)1;
    }
}

void spk_characters_add_all(spk_terms *terms, spk_characters *set, const spk_characters *more) {
    for (size_t i = 0; i < more->count; i += 2) {
        spk_characters_add(terms, set, more->items[i], more->items[i + 1]);
    }
}

static int compare_ranges(const void *left, const void *right) {
    uint32_t x = *(const uint32_t *)left;
    uint32_t y = *(const uint32_t *)right;
    return (x > y) - (x < y);
}

/* Sorts the ranges, and joins those that touch. */
static void normalize(spk_characters *set) {
    uint32_t *items = set->items;
    if (set->count == 0) {
        return;
    }
    qsort(items, set->count / 2, 2 * sizeof *items, compare_ranges);
    size_t kept = 2;
    for (size_t i = 2; i < set->count; i += 2) {
        if (items[i] <= items[kept - 1] + 1) {
            items[kept - 1] = SPK_MAX(items[kept - 1], items[i + 1]);
        } else {
            items[kept++] = items[i];
            items[kept++] = items[i + 1];
        }
    }
    set->count = kept;
}

void spk_characters_invert(spk_terms *terms, spk_characters *set) {
    normalize(set);
    spk_characters inverse = {0};
    uint32_t next = 0;
    for (size_t i = 0; i < set->count; i += 2) {
        if (set->items[i] > next) {
            spk_characters_add(terms, &inverse, next, set->items[i] - 1);
        }
        next = set->items[i + 1] + 1;
    }
    if (next <= SPK_LAST_CHARACTER) {
        spk_characters_add(terms, &inverse, next, SPK_LAST_CHARACTER);
    }
    free(set->items);
    *set = inverse;
}

void spk_characters_fold(spk_terms *terms, spk_characters *set) {
    spk_characters others = {0};
    for (size_t i = 0; i < set->count; i += 2) {
        uint32_t last = SPK_MIN(set->items[i + 1], LAST_CASED);
        for (uint32_t point = set->items[i]; point <= last; point++) {
            uint32_t lower = (uint32_t)utf8proc_tolower((int32_t)point);
            uint32_t other = lower != point ? lower : (uint32_t)utf8proc_toupper((int32_t)point);
            if (other != point) {
                spk_characters_add(terms, &others, other, other);
            }
            last = point % 4 > 0 || spk_terms_spend(terms, 1) ? last : 0;
        }
    }
    spk_characters_add_all(terms, set, &others);
    free(others.items);
}

bool spk_characters_add_category(spk_terms *terms, spk_characters *set, spk_slice name) {
    /* In the order of utf8proc_category_t. */
    static const char names[] = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";
    size_t length = spk_slice_length(name);
    uint32_t wanted = 0;
    for (size_t i = 0; (length == 1 || length == 2) && names[2 * i]; i++) {
        wanted |= (uint32_t)(memcmp(names + 2 * i, name.start, length) == 0) << i;
    }
    bool goes_on = wanted && spk_terms_spend(terms, SPK_LAST_CHARACTER / 8);
    for (uint32_t point = 0; goes_on && point <= SPK_LAST_CHARACTER; point++) {
        if (wanted >> utf8proc_category((int32_t)point) & 1) {
            spk_characters_add(terms, set, point, point);
        }
    }
    return wanted != 0;
}

/* Pushes the UTF-8 of a range, which it first cuts so that each byte has a range of its own. */
static void push_utf8(spk_terms *terms, uint32_t first, uint32_t last) {
    static const uint32_t ends[] = {0x7F, 0x7FF, FIRST_SURROGATE - 1, LAST_SURROGATE, 0xFFFF};
    uint32_t cut = last;
    for (uint32_t low = 0x3F; first > 0x7F && low < 0x40000 && cut == last; low = low << 6 | 0x3F) {
        if ((first | low) != (last | low)) {
            cut = first & low ? first | low : (last & low) != low ? (last & ~low) - 1 : last;
        }
    }
    for (size_t i = 0; i < SPK_COUNT(ends); i++) {
        cut = first <= ends[i] && ends[i] < last ? ends[i] : cut;
    }
    if (cut < last) {
        push_utf8(terms, first, cut);
        push_utf8(terms, cut + 1, last);
    } else if (first < FIRST_SURROGATE || first > LAST_SURROGATE) {
        uint8_t from[4];
        uint8_t to[4];
        utf8proc_encode_char((int32_t)first, from);
        spk_term term = SPK_EMPTY;
        for (utf8proc_ssize_t i = utf8proc_encode_char((int32_t)last, to); i-- > 0;) {
            term = spk_term_then(terms, spk_term_range(terms, from[i], to[i]), term);
        }
        spk_terms_push(terms, term);
    }
}

static bool needs_escape(uint32_t point) {
    return point < ' ' || point == '"' || point == '\\';
}

/* What follows the backslash. */
static const char *escape_of(uint32_t point, char buffer[8]) {
    static const char bytes[] = "\"\\\b\f\n\r\t";
    const char *known = point ? strchr(bytes, (int)point) : NULL;
    if (known) {
        snprintf(buffer, 8, "%c", "\"\\bfnrt"[known - bytes]);
    } else {
        snprintf(buffer, 8, "u%04x", (uint8_t)point);
    }
    return buffer;
}

static spk_term escapes_of(spk_terms *terms, const spk_characters *set) {
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < set->count; i += 2) {
        for (uint32_t point = set->items[i]; point <= SPK_MIN(set->items[i + 1], '\\'); point++) {
            char buffer[8];
            if (needs_escape(point)) {
                spk_terms_push(terms, spk_term_text(terms, escape_of(point, buffer)));
            }
        }
    }
    spk_term escapes = spk_term_union(terms, mark);
    return escapes ? spk_term_then(terms, spk_term_text(terms, "\\"), escapes) : SPK_NOTHING;
}

/* So many hexadecimal digits, whose value is in the range. */
static spk_term hexadecimal(spk_terms *terms, uint32_t first, uint32_t last, unsigned digits) {
    if (digits == 0) {
        return SPK_EMPTY;
    }
    uint32_t unit = 1U << 4 * (digits - 1);
    size_t mark = terms->stack.count;
    while (first <= last) {
        uint32_t low = first / unit;
        bool is_full = first % unit == 0 && first + unit - 1 <= last;
        uint32_t end = is_full ? (last + 1) / unit * unit - 1 : SPK_MIN(last, first | (unit - 1));
        uint32_t high = end / unit;
        spk_term digit =
            spk_term_range(terms, (uint8_t)('0' + low), (uint8_t)('0' + SPK_MIN(high, 9)));
        for (uint32_t ten = 'A'; ten <= 'a' && high >= 10; ten += 'a' - 'A') {
            digit = spk_term_either(terms, digit,
                                    spk_term_range(terms, (uint8_t)(ten + SPK_MAX(low, 10) - 10),
                                                   (uint8_t)(ten + high - 10)));
        }
        spk_terms_push(
            terms,
            spk_term_then(terms, digit, hexadecimal(terms, first % unit, end % unit, digits - 1)));
        first = end + 1;
    }
    return spk_term_union(terms, mark);
}

static spk_term code_units(spk_terms *terms, uint32_t first, uint32_t last) {
    return first > last ? SPK_NOTHING
                        : spk_term_then(terms, spk_term_text(terms, "\\u"),
                                        hexadecimal(terms, first, last, 4));
}

static void push_needless_escapes(spk_terms *terms, uint32_t first, uint32_t last) {
    if (first <= '/' && '/' <= last) {
        spk_terms_push(terms, spk_term_text(terms, "\\/"));
    }
    spk_terms_push(terms,
                   code_units(terms, SPK_MAX(first, 0x7F), SPK_MIN(last, FIRST_SURROGATE - 1)));
    spk_terms_push(terms,
                   code_units(terms, SPK_MAX(first, LAST_SURROGATE + 1), SPK_MIN(last, 0xFFFF)));
    for (first = SPK_MAX(first, 0x10000); first <= last;) {
        bool is_full = first % 1024 == 0 && first + 1023 <= last;
        uint32_t end = is_full ? (last + 1) / 1024 * 1024 - 1 : SPK_MIN(last, first | 1023);
        spk_term high = code_units(terms, 0xD7C0 + first / 1024, 0xD7C0 + end / 1024);
        spk_term low = code_units(terms, 0xDC00 + first % 1024, 0xDC00 + end % 1024);
        spk_terms_push(terms, spk_term_then(terms, high, low));
        first = end + 1;
    }
}

static bool has_every_plain(const spk_characters *set) {
    uint32_t next = ' ';
    for (size_t i = 0; i < set->count; i += 2) {
        while (!spk_is_plain_character(next)) {
            next++;
        }
        next = set->items[i] <= next ? SPK_MAX(next, set->items[i + 1] + 1) : next;
    }
    return next > SPK_LAST_CHARACTER;
}

spk_term spk_term_characters(spk_terms *terms, spk_characters *set, spk_spelling spelling) {
    static const uint32_t unescaped[] = {' ', '!', '#', '[', ']', SPK_LAST_CHARACTER};
    static const uint32_t all[] = {0, SPK_LAST_CHARACTER};
    bool is_json = spelling == SPK_SPELL_JSON || spelling == SPK_SPELL_LOOSE_JSON;
    const uint32_t *kept = is_json ? unescaped : all;
    normalize(set);
    size_t mark = terms->stack.count;
    for (size_t i = 0; i < set->count; i += 2) {
        for (size_t j = 0; j < (is_json ? SPK_COUNT(unescaped) : SPK_COUNT(all)); j += 2) {
            uint32_t first = SPK_MAX(set->items[i], kept[j]);
            uint32_t last = SPK_MIN(set->items[i + 1], kept[j + 1]);
            if (first <= 255 && spelling == SPK_SPELL_BYTES) {
                spk_terms_push(terms,
                               spk_term_range(terms, (uint8_t)first, (uint8_t)SPK_MIN(last, 255)));
            } else if (first <= last && spelling != SPK_SPELL_BYTES) {
                push_utf8(terms, first, last);
            }
        }
        if (spelling == SPK_SPELL_LOOSE_JSON) {
            push_needless_escapes(terms, set->items[i], set->items[i + 1]);
        }
    }
    if (is_json) {
        spk_terms_push(terms, escapes_of(terms, set));
    }
    spk_term term = spk_term_union(terms, mark);
    if (spelling != SPK_SPELL_BYTES && has_every_plain(set)) {
        spk_term_note_any_plain(terms, term);
    }
    free(set->items);
    *set = (spk_characters){0};
    return term;
}

spk_term spk_term_any_character(spk_terms *terms, spk_spelling spelling) {
    spk_characters set = {0};
    spk_characters_add(terms, &set, 0, SPK_LAST_CHARACTER);
    return spk_term_characters(terms, &set, spelling);
}

spk_term spk_term_one_of(spk_terms *terms, const char *bytes) {
    spk_characters set = {0};
    for (; *bytes; bytes++) {
        spk_characters_add(terms, &set, (uint8_t)*bytes, (uint8_t)*bytes);
    }
    return spk_term_characters(terms, &set, SPK_SPELL_UTF8);
}

spk_term spk_term_any_bytes(spk_terms *terms) {
    return spk_term_star(terms, spk_term_range(terms, 0, 255));
}

spk_term spk_term_containing(spk_terms *terms, spk_term term) {
    spk_term any = spk_term_any_bytes(terms);
    return SPK_SEQUENCE(terms, any, term, any);
}

void spk_spell(spk_bytes *out, spk_slice text, spk_spelling spelling) {
    for (const char *at = text.start; spelling == SPK_SPELL_JSON && at < text.end; at++) {
        char buffer[8];
        if (needs_escape((uint8_t)*at)) {
            spk_bytes_append(out, text.start, (size_t)(at - text.start));
            spk_bytes_format(out, "\\%s", escape_of((uint8_t)*at, buffer));
            text.start = at + 1;
        }
    }
    spk_bytes_append(out, text.start, spk_slice_length(text));
}

uint32_t spk_take_character(spk_slice *text) {
    spk_character first = spk_character_first(text->start, spk_slice_length(*text));
    text->start += first.length;
    return first.point < 0 ? 0xFFFD : (uint32_t)first.point;
}

bool spk_take_hexadecimal(spk_slice *text, size_t digits, uint32_t *value) {
    *value = 0;
    for (size_t i = 0; i < digits; i++) {
        int byte = i < spk_slice_length(*text) ? (uint8_t)text->start[i] : 0;
        if (!isxdigit(byte)) {
            return false;
        }
        *value = *value << 4 | (uint32_t)(isdigit(byte) ? byte - '0' : (byte | 32) - 'a' + 10);
    }
    text->start += digits;
    return digits > 0;
}

static bool take_count(spk_slice *text, uint32_t *count) {
    const char *start = text->start;
    uint64_t value = 0;
    for (; text->start < text->end && isdigit((uint8_t)*text->start); text->start++) {
        value = SPK_MIN(value * 10 + (uint64_t)(*text->start - '0'), SPK_UNBOUNDED - 1);
    }
    *count = text->start > start ? (uint32_t)value : *count;
    return text->start > start;
}

bool spk_take_repetition(spk_slice *text, uint32_t *least, uint32_t *most) {
    *least = spk_slice_begins(*text, "+");
    *most = spk_slice_begins(*text, "?") ? 1 : SPK_UNBOUNDED;
    if (spk_slice_take(text, "*") || spk_slice_take(text, "+") || spk_slice_take(text, "?")) {
        return true;
    }
    spk_slice rest = *text;
    if (!spk_slice_take(&rest, "{")) {
        return false;
    }
    rest = spk_slice_trim_start(rest);
    bool counted = take_count(&rest, least);
    if (spk_slice_take_next(&rest, ",")) {
        rest = spk_slice_trim_start(rest);
        counted |= take_count(&rest, most);
    } else {
        *most = *least;
    }
    if (!counted || !spk_slice_take_next(&rest, "}")) {
        return false;
    }
    *text = rest;
    return true;
}
