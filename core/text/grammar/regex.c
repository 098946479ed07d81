/* From a regular expression to a term. What has no anchor or lookahead becomes a term as it is
 * read. The rest is kept as a tree, and translated from its end: an assertion is a condition on the
 * term for all that follows it. */
#include "core/text/grammar/regex.h"

#include "loader/base/arena.h"
#include "support/fail.h"

#include <ctype.h>
#include <stdlib.h>

#define MOST_DEPTH 100
#define MOST_UNROLLED 64
#define NO_CHARACTER UINT32_MAX

typedef enum node_kind {
    TERM,
    SEQUENCE,
    CHOICE,
    REPEAT,
    START,
    END,
    AHEAD,
    NOT_AHEAD
} node_kind;

typedef struct node {
    node_kind kind;
    spk_term term;
    uint32_t least;
    uint32_t most;
    const struct node *last_child;
    const struct node *previous;
} node;

typedef struct reader {
    spk_terms *terms;
    spk_spelling spelling;
    spk_rust_regex *rust; /* NULL for JavaScript's meaning */
    spk_slice text;
    spk_arena arena;
    unsigned depth;
    bool ignores_case;
    bool dot_takes_all;
    spk_status status;
    const char *fault;
    spk_term any_text;
} reader;

static bool refuse(reader *in, spk_status status, const char *fault) {
    if (in->status == SPK_OK) {
        in->status = status;
        in->fault = fault;
    }
    return false;
}

static bool goes_on(const reader *in) {
    return in->text.start < in->text.end && in->status == SPK_OK && in->terms->status == SPK_OK;
}

static const node *keep(reader *in, node made) {
    node *kept = spk_arena_allocate(&in->arena, 1, sizeof *kept);
    if (!kept || !spk_terms_spend(in->terms, 2)) {
        spk_terms_fail(in->terms, SPK_ERROR_MEMORY);
        return NULL;
    }
    *kept = made;
    return kept;
}

static void add_unicode_class(reader *in, spk_characters *set, int kind) {
    static const char *const categories[] = {"Nd", "L", "M", "Nl", "Pc"};
    spk_characters *kept = kind == 'd' ? &in->rust->digits : &in->rust->word;
    size_t count = kept->count > 0 ? 0 : kind == 'd' ? 1 : SPK_COUNT(categories);
    for (size_t i = 0; i < count; i++) {
        spk_characters_add_category(in->terms, kept, spk_slice_of(categories[i]));
    }
    spk_characters_add_all(in->terms, set, kept);
}

/* \d, \w, \s, \p{...} and their opposites, from after the letter. */
static void add_class(reader *in, spk_characters *set, int letter) {
    static const uint32_t digits[] = {'0', '9', 0};
    static const uint32_t word[] = {'0', '9', 'A', 'Z', '_', '_', 'a', 'z', 0};
    static const uint32_t space[] = {'\t',   '\r',   ' ',    ' ',    0xA0,   0xA0,   0x1680,
                                     0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F,
                                     0x205F, 0x205F, 0x3000, 0x3000, 0};
    spk_characters own = {0};
    int kind = tolower(letter);
    if (kind == 'p') {
        bool braced = spk_slice_take(&in->text, "{");
        const char *end = braced ? spk_slice_find(in->text, "}") : in->text.start + goes_on(in);
        if (end && spk_characters_add_category(in->terms, &own, (spk_slice){in->text.start, end})) {
            in->text.start = end + braced;
        } else {
            refuse(in, SPK_ERROR_UNSUPPORTED, "a \\p that is no general category, such as L or Nd");
        }
    } else if (in->rust && kind != 's') {
        add_unicode_class(in, &own, kind);
    } else {
        for (const uint32_t *at = kind == 'd' ? digits : kind == 'w' ? word : space; *at; at += 2) {
            spk_characters_add(in->terms, &own, at[0], at[1]);
        }
    }
    if (kind == 's') {
        spk_characters_add(in->terms, &own, in->rust ? 0x85 : 0xFEFF, in->rust ? 0x85 : 0xFEFF);
    }
    if (kind != letter) {
        spk_characters_invert(in->terms, &own);
    }
    spk_characters_add_all(in->terms, set, &own);
    free(own.items);
}

/* From after \x, \u or \U. */
static uint32_t read_code(reader *in, size_t digits) {
    spk_slice *text = &in->text;
    bool braced = spk_slice_take(text, "{");
    const char *end = braced ? spk_slice_find(*text, "}") : NULL;
    digits = end ? SPK_MIN((size_t)(end - text->start), 8) : digits;
    uint32_t point = 0;
    if (!spk_take_hexadecimal(text, digits, &point) || point > SPK_LAST_CHARACTER ||
        (braced && !spk_slice_take(text, "}"))) {
        refuse(in, SPK_ERROR_ARGUMENT, "an escape that names no character");
        return 0;
    }
    spk_slice rest = *text;
    uint32_t low = 0;
    if (point >> 10 == 0x36 && spk_slice_take(&rest, "\\u") &&
        spk_take_hexadecimal(&rest, 4, &low) && low >> 10 == 0x37) {
        *text = rest;
        return 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
    }
    return point;
}

/* Gives a character; or adds a class to the set, and gives NO_CHARACTER. */
static uint32_t read_character(reader *in, spk_characters *set, bool in_class) {
    static const char letters[] = "fnrtv0b";
    uint32_t point = spk_take_character(&in->text);
    if (point != '\\') {
        return point;
    }
    if (!goes_on(in)) {
        refuse(in, SPK_ERROR_ARGUMENT, "a backslash at its end");
        return 0;
    }
    point = spk_take_character(&in->text);
    int letter = point < 128 && isalnum((int)point) ? (int)point : 0;
    if (!letter) {
        return point;
    }
    if (strchr("dDwWsSpP", letter)) {
        add_class(in, set, letter);
        return NO_CHARACTER;
    }
    if (strchr("xuU", letter)) {
        return read_code(in, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    }
    if (letter == 'c' && goes_on(in) && isalpha((uint8_t)*in->text.start)) {
        return (uint8_t)*in->text.start++ % 32;
    }
    bool is_octal = letter == '0' && goes_on(in) && isdigit((uint8_t)*in->text.start);
    if (strchr(letters, letter) && (letter != 'b' || in_class) && !is_octal) {
        return (uint8_t) "\f\n\r\t\v\0\b"[strchr(letters, letter) - letters];
    }
    refuse(in, SPK_ERROR_UNSUPPORTED,
           tolower(letter) == 'b'             ? "a word boundary"
           : isdigit(letter) || letter == 'k' ? "a backreference"
                                              : "an unknown escape");
    return 0;
}

/* From after the bracket. Gives whether the class is negated. */
static bool read_class(reader *in, spk_characters *set) {
    bool negated = spk_slice_take(&in->text, "^");
    if (in->rust && spk_slice_take(&in->text, "]")) {
        spk_characters_add(in->terms, set, ']', ']');
    }
    while (goes_on(in) && *in->text.start != ']') {
        spk_slice name = {in->text.start, in->text.start + SPK_MIN(spk_slice_length(in->text), 11)};
        if (spk_slice_begins(name, "[:") && spk_slice_find(name, ":]")) {
            refuse(in, SPK_ERROR_UNSUPPORTED, "a POSIX class");
        } else if (in->rust && (spk_slice_begins(name, "[") || spk_slice_begins(name, "&&") ||
                                spk_slice_begins(name, "--") || spk_slice_begins(name, "~~"))) {
            refuse(in, SPK_ERROR_UNSUPPORTED, "a class within a class, or an operation on classes");
        }
        uint32_t first = read_character(in, set, true);
        uint32_t last = first;
        if (first != NO_CHARACTER && spk_slice_length(in->text) > 1 &&
            !spk_slice_begins(in->text, "-]") && spk_slice_take(&in->text, "-")) {
            last = read_character(in, set, true);
        }
        if (first != NO_CHARACTER && last == NO_CHARACTER) {
            spk_characters_add(in->terms, set, '-', '-');
            last = first;
        }
        if (first > last) {
            refuse(in, SPK_ERROR_ARGUMENT, "a range that runs backwards");
        } else if (first != NO_CHARACTER) {
            spk_characters_add(in->terms, set, first, last);
        }
    }
    if (!spk_slice_take(&in->text, "]")) {
        refuse(in, SPK_ERROR_ARGUMENT, "a [ that is not closed");
    }
    return negated;
}

static spk_term read_characters(reader *in) {
    spk_characters set = {0};
    bool negated = spk_slice_take(&in->text, ".");
    if (negated && !in->dot_takes_all) {
        spk_characters_add(in->terms, &set, '\n', '\n');
        if (!in->rust) {
            spk_characters_add(in->terms, &set, '\r', '\r');
            spk_characters_add(in->terms, &set, 0x2028, 0x2029);
        }
    } else if (!negated && spk_slice_take(&in->text, "[")) {
        negated = read_class(in, &set);
    } else if (!negated) {
        uint32_t point = read_character(in, &set, false);
        if (point != NO_CHARACTER) {
            spk_characters_add(in->terms, &set, point, point);
        }
    }
    if (in->ignores_case) {
        spk_characters_fold(in->terms, &set);
    }
    if (negated) {
        spk_characters_invert(in->terms, &set);
    }
    return spk_term_characters(in->terms, &set, in->spelling);
}

static node read_choice(reader *in);

/* From after "(?". False if the flags stand alone, and so hold for the rest of their group. */
static bool read_group_options(reader *in) {
    spk_slice *text = &in->text;
    if (spk_slice_begins(*text, "<=") || spk_slice_begins(*text, "<!")) {
        return refuse(in, SPK_ERROR_UNSUPPORTED, "a lookbehind");
    }
    if (spk_slice_take(text, "<") || spk_slice_take(text, "P<")) {
        const char *end = spk_slice_find(*text, ">");
        text->start = end ? end + 1 : text->end;
        return true;
    }
    for (; goes_on(in) && *text->start && strchr("isu", *text->start); text->start++) {
        in->ignores_case |= *text->start == 'i';
        in->dot_takes_all |= *text->start == 's';
    }
    return !spk_slice_take(text, ")") &&
           (spk_slice_take(text, ":") ||
            refuse(in, SPK_ERROR_UNSUPPORTED, "a kind of group, or a flag other than i and s"));
}

static node read_group(reader *in) {
    bool ignored_case = in->ignores_case;
    bool dot_took_all = in->dot_takes_all;
    node_kind kind = spk_slice_take(&in->text, "?=")   ? AHEAD
                     : spk_slice_take(&in->text, "?!") ? NOT_AHEAD
                                                       : TERM;
    if (kind == TERM && spk_slice_take(&in->text, "?") && !read_group_options(in)) {
        return (node){TERM, .term = SPK_EMPTY};
    }
    if (kind != TERM && in->rust && in->rust->is_terminal) {
        refuse(in, SPK_ERROR_UNSUPPORTED, "a lookahead");
    }
    if (++in->depth > MOST_DEPTH) {
        refuse(in, SPK_ERROR_LIMIT, "groups more than 100 deep");
    }
    node inner = read_choice(in);
    in->depth--;
    in->ignores_case = ignored_case;
    in->dot_takes_all = dot_took_all;
    if (!spk_slice_take(&in->text, ")")) {
        refuse(in, SPK_ERROR_ARGUMENT, "a ( that is not closed");
    }
    return kind == TERM ? inner : (node){kind, .last_child = keep(in, inner)};
}

static node read_item(reader *in) {
    spk_slice *text = &in->text;
    uint32_t least = 0;
    uint32_t most = 0;
    node item = {.kind = END};
    if (spk_take_repetition(text, &least, &most)) {
        refuse(in, SPK_ERROR_ARGUMENT, "a repetition of nothing");
    } else if (spk_slice_take(text, "^") || spk_slice_take(text, "\\A")) {
        item.kind = START;
    } else if (spk_slice_take(text, "(")) {
        item = read_group(in);
    } else if (!spk_slice_take(text, "$") && !spk_slice_take(text, "\\z") &&
               !spk_slice_take(text, "\\Z")) {
        item = (node){TERM, .term = read_characters(in)};
    }
    if (!spk_take_repetition(text, &least, &most)) {
        return item;
    }
    /* A lazy one matches the same whole texts, but would end a terminal early. */
    if (spk_slice_take(text, "?") && in->rust && in->rust->is_terminal) {
        refuse(in, SPK_ERROR_UNSUPPORTED, "a lazy repetition");
    }
    if (least > most) {
        refuse(in, SPK_ERROR_ARGUMENT, "a repetition that runs backwards");
    } else if (item.kind == TERM) {
        return (node){TERM, .term = spk_term_repeat(in->terms, item.term, least, most)};
    } else if (most > MOST_UNROLLED) {
        refuse(in, SPK_ERROR_UNSUPPORTED, "an anchor or a lookahead inside a long repetition");
    }
    return (node){REPEAT, .least = least, .most = most, .last_child = keep(in, item)};
}

static void add_child(reader *in, node *parent, node child) {
    child.previous = parent->last_child;
    parent->last_child = keep(in, child);
}

static node read_sequence(reader *in) {
    node sequence = {.kind = SEQUENCE};
    size_t mark = in->terms->stack.count;
    while (goes_on(in) && *in->text.start != '|' && *in->text.start != ')') {
        node item = read_item(in);
        if (item.kind == TERM) {
            spk_terms_push(in->terms, item.term);
        } else {
            add_child(in, &sequence, (node){TERM, .term = spk_term_sequence(in->terms, mark)});
            add_child(in, &sequence, item);
        }
    }
    node rest = {TERM, .term = spk_term_sequence(in->terms, mark)};
    if (!sequence.last_child) {
        return rest;
    }
    add_child(in, &sequence, rest);
    return sequence;
}

static node read_choice(reader *in) {
    node choice = {.kind = CHOICE};
    size_t mark = in->terms->stack.count;
    do {
        node option = read_sequence(in);
        if (option.kind == TERM) {
            spk_terms_push(in->terms, option.term);
        } else {
            add_child(in, &choice, option);
        }
    } while (goes_on(in) && spk_slice_take(&in->text, "|"));
    node rest = {TERM, .term = spk_term_union(in->terms, mark)};
    if (!choice.last_child) {
        return rest;
    }
    add_child(in, &choice, rest);
    return choice;
}

/* The rest of a text from some place on: if that place is the text's start, and if it is not. */
typedef struct rest {
    spk_term at_start;
    spk_term later;
} rest;

static rest either(spk_terms *terms, rest x, rest y) {
    return (rest){spk_term_either(terms, x.at_start, y.at_start),
                  spk_term_either(terms, x.later, y.later)};
}

static rest put_before(spk_terms *terms, spk_term term, rest after) {
    spk_term later = spk_term_then(terms, term, after.later);
    if (after.at_start == after.later || !spk_term_is_nullable(terms, term)) {
        return (rest){later, later};
    }
    spk_term moved = spk_term_then(terms, spk_term_except(terms, term, SPK_EMPTY), after.later);
    return (rest){spk_term_either(terms, moved, after.at_start), later};
}

static rest translate(reader *in, const node *tree, rest after) {
    spk_terms *terms = in->terms;
    if (!spk_terms_spend(terms, 1)) {
        return (rest){0};
    }
    if (tree->kind == TERM) {
        return put_before(terms, tree->term, after);
    }
    if (tree->kind == START) {
        return (rest){after.at_start, SPK_NOTHING};
    }
    if (tree->kind == END) {
        return (rest){spk_term_is_nullable(terms, after.at_start) ? SPK_EMPTY : SPK_NOTHING,
                      spk_term_is_nullable(terms, after.later) ? SPK_EMPTY : SPK_NOTHING};
    }
    if (tree->kind == AHEAD || tree->kind == NOT_AHEAD) {
        rest seen = translate(in, tree->last_child, (rest){in->any_text, in->any_text});
        spk_term (*join)(spk_terms *, spk_term, spk_term) =
            tree->kind == AHEAD ? spk_term_both : spk_term_except;
        return (rest){join(terms, after.at_start, seen.at_start),
                      join(terms, after.later, seen.later)};
    }
    rest all = tree->kind == CHOICE ? (rest){0} : after;
    if (tree->kind == REPEAT) {
        for (uint32_t count = tree->most; count > 0; count--) {
            all = translate(in, tree->last_child, all);
            all = count > tree->least ? either(terms, all, after) : all;
        }
        return all;
    }
    for (const node *child = tree->last_child; child; child = child->previous) {
        all = tree->kind == CHOICE ? either(terms, all, translate(in, child, after))
                                   : translate(in, child, all);
    }
    return all;
}

static spk_status compile(reader in, spk_regex_extent extent, spk_term *term, spk_error *error) {
    spk_terms *terms = in.terms;
    spk_slice pattern = in.text;
    node tree = read_choice(&in);
    if (goes_on(&in)) {
        refuse(&in, SPK_ERROR_ARGUMENT, "a ) that closes nothing");
    }
    *term = tree.term;
    if (in.status == SPK_OK && (tree.kind != TERM || extent == SPK_REGEX_ANYWHERE)) {
        spk_term any = spk_term_any_character(terms, in.spelling);
        in.any_text = spk_term_star(terms, any);
        spk_term around = extent == SPK_REGEX_ANYWHERE ? in.any_text : SPK_EMPTY;
        rest whole = translate(&in, &tree, (rest){around, around});
        *term = put_before(terms, around, whole).at_start;
    }
    spk_arena_free(&in.arena);
    SPK_TRY(spk_terms_check(terms, error));
    if (in.status != SPK_OK) {
        return spk_fail(error, in.status, "the regular expression has %s, at byte %td. %s",
                        in.fault, in.text.start - pattern.start,
                        in.status == SPK_ERROR_ARGUMENT
                            ? "Mend it."
                            : "That cannot be enforced: write it another way.");
    }
    return SPK_OK;
}

spk_status spk_regex_compile(spk_terms *terms, spk_slice pattern, spk_regex_extent extent,
                             spk_spelling spelling, spk_term *term, spk_error *error) {
    return compile((reader){terms, spelling, .text = pattern}, extent, term, error);
}

spk_status spk_rust_regex_compile(spk_terms *terms, spk_slice pattern, spk_rust_regex *dialect,
                                  spk_spelling spelling, spk_term *term, spk_error *error) {
    return compile((reader){terms, spelling, dialect, pattern,
                            .ignores_case = dialect->ignores_case,
                            .dot_takes_all = dialect->dot_takes_all},
                   SPK_REGEX_WHOLE, term, error);
}

void spk_rust_regex_free(spk_rust_regex *dialect) {
    free(dialect->digits.items);
    free(dialect->word.items);
}

spk_term spk_term_pattern(spk_terms *terms, const char *pattern) {
    spk_term term = SPK_NOTHING;
    spk_error error;
    return spk_regex_compile(terms, spk_slice_of(pattern ? pattern : ""), SPK_REGEX_WHOLE,
                             SPK_SPELL_BYTES, &term, &error) == SPK_OK
               ? term
               : SPK_NOTHING;
}
