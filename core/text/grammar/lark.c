/* Reads rules such as:  list: "[" [ITEM ("," ITEM)*] "]"  // a comment
 * A name in capitals is a terminal's, inside which nothing is ignored. A rule ends with its line,
 * unless the next begins with a bar. */
#include "core/text/grammar/lark.h"

#include "core/text/grammar/named_rules.h"
#include "core/text/grammar/regex.h"
#include "support/fail.h"

#include <ctype.h>
#include <stdlib.h>

#define MOST_DEPTH 100

#define DECIMAL "([0-9]+\\.[0-9]*|\\.[0-9]+)"
#define FLOAT "([0-9]+[eE][+-]?[0-9]+|" DECIMAL "([eE][+-]?[0-9]+)?)"

/* What `%import common.NAME` gives. */
static const struct {
    const char *name;
    const char *pattern;
} common[] = {
    {"DIGIT", "[0-9]"},
    {"HEXDIGIT", "[0-9A-Fa-f]"},
    {"INT", "[0-9]+"},
    {"SIGNED_INT", "[+-]?[0-9]+"},
    {"DECIMAL", DECIMAL},
    {"FLOAT", FLOAT},
    {"SIGNED_FLOAT", "[+-]?" FLOAT},
    {"NUMBER", FLOAT "|[0-9]+"},
    {"SIGNED_NUMBER", "[+-]?(" FLOAT "|[0-9]+)"},
    {"ESCAPED_STRING", "\"([^\"\\\\\n]|\\\\.)*\""},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[A-Za-z]"},
    {"WORD", "[A-Za-z]+"},
    {"CNAME", "[A-Za-z_][A-Za-z0-9_]*"},
    {"WS_INLINE", "[ \t]+"},
    {"WS", "[ \t\f\r\n]+"},
    {"CR", "\r"},
    {"LF", "\n"},
    {"NEWLINE", "(\r?\n)+"},
    {"SH_COMMENT", "#.*"},
    {"CPP_COMMENT", "//.*"},
    {"C_COMMENT", "/\\*([^*]|\\*+[^*/])*\\*+/"},
    {"SQL_COMMENT", "--.*"},
};

typedef struct reader {
    spk_terms *terms;
    spk_spelling spelling;
    const char *start;
    spk_slice text;
    spk_named_rules rules;
    spk_rust_regex dialect;
    spk_term ignorable; /* the union of what %ignore names */
    spk_term gap;       /* the rule for any number of those */
    bool in_terminal;
    unsigned depth;
    spk_status status;
    spk_error *error;
} reader;

static bool is_sound(const reader *in) {
    return in->status == SPK_OK && in->terms->status == SPK_OK;
}

static bool goes_on(const reader *in) {
    return in->text.start < in->text.end && is_sound(in);
}

static size_t line_of(const reader *in) {
    size_t line = 1;
    for (const char *at = in->start; at < in->text.start; at++) {
        line += *at == '\n';
    }
    return line;
}

static void refuse_named(reader *in, spk_status status, const char *fault, spk_slice name) {
    if (is_sound(in)) {
        in->status = spk_fail(
            in->error, status, "line %zu of the grammar has %s%.*s. %s", line_of(in), fault,
            (int)SPK_MIN(spk_slice_length(name), 64), name.start,
            status == SPK_ERROR_ARGUMENT ? "Mend it."
                                         : "That cannot be enforced: write it another way.");
    }
}

static void refuse(reader *in, spk_status status, const char *fault) {
    refuse_named(in, status, fault, spk_slice_of(""));
}

static spk_slice after_blanks(spk_slice text, bool crosses_lines) {
    while (text.start < text.end) {
        if (*text.start == '#' || spk_slice_begins(text, "//")) {
            const char *end = spk_slice_find(text, "\n");
            text.start = end ? end : text.end;
        } else if (spk_is_blank(*text.start) && (crosses_lines || *text.start != '\n')) {
            text.start++;
        } else if (!spk_slice_take(&text, "\\\n") && !spk_slice_take(&text, "\\\r\n")) {
            break;
        }
    }
    return text;
}

static void skip_blanks(reader *in) {
    in->text = after_blanks(in->text, in->depth > 0);
}

static bool take(reader *in, const char *mark) {
    skip_blanks(in);
    return spk_slice_take(&in->text, mark);
}

static spk_slice take_name(reader *in) {
    skip_blanks(in);
    const char *start = in->text.start;
    while (goes_on(in) && (isalnum((uint8_t)*in->text.start) || *in->text.start == '_')) {
        in->text.start++;
    }
    return (spk_slice){start, in->text.start};
}

static bool names_terminal(spk_slice name) {
    while (spk_slice_take(&name, "_")) {
    }
    return name.start < name.end && isupper((uint8_t)*name.start);
}

static uint32_t read_count(reader *in) {
    skip_blanks(in);
    const char *start = in->text.start;
    uint64_t count = 0;
    for (; goes_on(in) && isdigit((uint8_t)*in->text.start); in->text.start++) {
        count = SPK_MIN(count * 10 + (uint64_t)(*in->text.start - '0'), SPK_UNBOUNDED - 1);
    }
    if (in->text.start == start) {
        refuse(in, SPK_ERROR_ARGUMENT, "no number where one belongs");
    }
    return (uint32_t)count;
}

/* From after the opening mark. Gives what lies before the closing one. */
static spk_slice take_quoted(reader *in, const char *mark) {
    spk_slice inside = {in->text.start, in->text.start};
    while (inside.end < in->text.end && *inside.end != *mark && *inside.end != '\n') {
        inside.end += *inside.end == '\\' && inside.end + 1 < in->text.end ? 2 : 1;
    }
    in->text.start = inside.end;
    if (!spk_slice_take(&in->text, mark)) {
        refuse_named(in, SPK_ERROR_ARGUMENT, "no closing ", spk_slice_of(mark));
    }
    return inside;
}

static uint32_t take_character(reader *in, spk_slice *text) {
    static const char letters[] = "nrtf\\\"'/";
    uint32_t point = spk_take_character(text);
    if (point != '\\' || text->start == text->end) {
        return point;
    }
    point = spk_take_character(text);
    const char *letter = point > 0 && point < 128 ? strchr(letters, (int)point) : NULL;
    if (letter) {
        return (uint8_t) "\n\r\t\f\\\"'/"[letter - letters];
    }
    size_t digits = point == 'x' ? 2 : point == 'u' ? 4 : point == 'U' ? 8 : 0;
    if (!spk_take_hexadecimal(text, digits, &point) || point > SPK_LAST_CHARACTER) {
        refuse(in, SPK_ERROR_ARGUMENT, "an escape that names no character");
        return 0;
    }
    return point;
}

static spk_term range_of(reader *in, uint32_t first, uint32_t last, bool ignores_case) {
    spk_characters set = {0};
    spk_characters_add(in->terms, &set, first, last);
    if (ignores_case) {
        spk_characters_fold(in->terms, &set);
    }
    return spk_term_characters(in->terms, &set, in->spelling);
}

static spk_term read_range(reader *in, spk_slice from) {
    spk_slice to = take(in, "\"") ? take_quoted(in, "\"") : spk_slice_of("");
    bool has_ends = from.start < from.end && to.start < to.end;
    uint32_t first = has_ends ? take_character(in, &from) : 1;
    uint32_t last = has_ends ? take_character(in, &to) : 0;
    if (first > last || from.start < from.end || to.start < to.end) {
        refuse(in, SPK_ERROR_ARGUMENT, "a range that does not go from one character up to another");
        return SPK_NOTHING;
    }
    return range_of(in, first, last, false);
}

static spk_term read_literal(reader *in) {
    spk_slice text = take_quoted(in, "\"");
    bool ignores_case = spk_slice_take(&in->text, "i");
    if (take(in, "..")) {
        return read_range(in, text);
    }
    size_t mark = in->terms->stack.count;
    while (text.start < text.end && is_sound(in)) {
        uint32_t point = take_character(in, &text);
        spk_terms_push(in->terms, range_of(in, point, point, ignores_case));
    }
    return spk_term_sequence(in->terms, mark);
}

static spk_term compile_pattern(reader *in, spk_slice pattern) {
    spk_term term = SPK_NOTHING;
    if (is_sound(in)) {
        in->status = spk_rust_regex_compile(in->terms, pattern, &in->dialect, in->spelling, &term,
                                            in->error);
        if (in->status != SPK_OK) {
            spk_error_prefix(in->error, "in line %zu of the grammar, ", line_of(in));
        }
    }
    in->dialect.ignores_case = in->dialect.dot_takes_all = false;
    return term;
}

static spk_term read_pattern(reader *in) {
    spk_slice pattern = take_quoted(in, "/");
    for (; goes_on(in) && *in->text.start && strchr("imslux", *in->text.start); in->text.start++) {
        in->dialect.ignores_case |= *in->text.start == 'i';
        in->dialect.dot_takes_all |= *in->text.start == 's';
        if (strchr("mlx", *in->text.start)) {
            refuse_named(in, SPK_ERROR_UNSUPPORTED, "the flag ",
                         (spk_slice){in->text.start, in->text.start + 1});
        }
    }
    return compile_pattern(in, pattern);
}

static spk_term read_choice(reader *in);

static spk_term read_group(reader *in, const char *closing) {
    if (++in->depth > MOST_DEPTH) {
        refuse(in, SPK_ERROR_LIMIT, "groups more than 100 deep");
    }
    spk_term inner = read_choice(in);
    in->depth--;
    if (!take(in, closing)) {
        refuse_named(in, SPK_ERROR_ARGUMENT, "no closing ", spk_slice_of(closing));
    }
    return inner;
}

static spk_term with_gap(const reader *in, spk_term terminal) {
    return in->in_terminal ? terminal : spk_term_then(in->terms, terminal, in->gap);
}

static spk_term read_atom(reader *in) {
    if (take(in, "\"")) {
        return with_gap(in, read_literal(in));
    }
    if (take(in, "/")) {
        return with_gap(in, read_pattern(in));
    }
    if (take(in, "(")) {
        return read_group(in, ")");
    }
    if (take(in, "[")) {
        return spk_term_optional(in->terms, read_group(in, "]"));
    }
    bool is_directive = take(in, "%");
    spk_slice name = take_name(in);
    if (is_directive) {
        refuse_named(in, SPK_ERROR_UNSUPPORTED, "the directive %", name);
    } else if (name.start == name.end && take(in, "<")) {
        refuse(in, SPK_ERROR_UNSUPPORTED, "a token in angle brackets");
    } else if (name.start == name.end) {
        refuse(in, SPK_ERROR_ARGUMENT, "a character that begins no item");
    } else if (in->in_terminal && !names_terminal(name)) {
        refuse_named(in, SPK_ERROR_ARGUMENT, "a terminal that uses the rule ", name);
    }
    spk_term rule = spk_rule_named(&in->rules, name);
    return names_terminal(name) ? with_gap(in, rule) : rule;
}

static spk_term read_item(reader *in) {
    spk_term item = read_atom(in);
    uint32_t least = 0;
    uint32_t most = 0;
    if (take(in, "~")) {
        least = read_count(in);
        most = take(in, "..") ? read_count(in) : least;
    } else if (!spk_take_repetition(&in->text, &least, &most)) {
        if (take(in, "{")) {
            refuse(in, SPK_ERROR_UNSUPPORTED, "a template");
        }
        return item;
    }
    if (least > most) {
        refuse(in, SPK_ERROR_ARGUMENT, "a repetition that runs backwards");
    }
    return spk_term_repeat(in->terms, item, least, most);
}

static spk_term read_sequence(reader *in) {
    size_t mark = in->terms->stack.count;
    for (skip_blanks(in); goes_on(in) && !strchr("|)]\n", *in->text.start); skip_blanks(in)) {
        if (take(in, "->")) {
            take_name(in); /* an alias only names a node of the tree */
            break;
        }
        spk_terms_push(in->terms, read_item(in));
    }
    return spk_term_sequence(in->terms, mark);
}

static spk_term read_choice(reader *in) {
    size_t mark = in->terms->stack.count;
    for (bool more = true; more;) {
        spk_terms_push(in->terms, read_sequence(in));
        spk_slice next = after_blanks(in->text, true);
        more = is_sound(in) && spk_slice_take(&next, "|");
        in->text = more ? next : in->text;
    }
    return spk_term_union(in->terms, mark);
}

/* Of a body's alternatives, the rest of those that begin with the rule; or else all the others. */
static spk_term alternatives_of(spk_terms *terms, spk_term body, spk_term rule, bool recursive) {
    spk_term_node whole = terms->nodes[body];
    size_t mark = terms->stack.count;
    for (uint32_t i = 0; i < (whole.kind == SPK_TERM_UNION ? whole.b : 1); i++) {
        spk_term part = whole.kind == SPK_TERM_UNION ? terms->words.items[whole.a + i] : body;
        spk_term_node node = terms->nodes[part];
        if ((node.kind == SPK_TERM_THEN && node.a == rule) == recursive) {
            spk_terms_push(terms, recursive ? node.b : part);
        }
    }
    return spk_term_union(terms, mark);
}

/* `sum: sum "+" x | x` becomes `sum: x ("+" x)*`. */
static void define(reader *in, spk_slice name, spk_term body) {
    spk_terms *terms = in->terms;
    spk_term rule = spk_rule_named(&in->rules, name);
    if (!is_sound(in)) {
        return;
    }
    spk_term first = alternatives_of(terms, body, rule, false);
    spk_term more = spk_term_star(terms, alternatives_of(terms, body, rule, true));
    if (!spk_rule_define(&in->rules, name, spk_term_then(terms, first, more))) {
        refuse_named(in, SPK_ERROR_ARGUMENT, "a second definition of ", name);
    }
}

static void import(reader *in) {
    spk_slice name = take_name(in);
    spk_slice alias = take(in, "->") ? take_name(in) : name;
    for (size_t i = 0; i < SPK_COUNT(common); i++) {
        if (spk_slice_is(name, common[i].name)) {
            define(in, alias, compile_pattern(in, spk_slice_of(common[i].pattern)));
            return;
        }
    }
    refuse_named(in, SPK_ERROR_UNSUPPORTED, "an %import of common.", name);
}

static void read_directive(reader *in) {
    spk_slice name = take_name(in);
    if (spk_slice_is(name, "ignore")) {
        in->in_terminal = true;
        in->ignorable = spk_term_either(in->terms, in->ignorable, read_choice(in));
    } else if (!spk_slice_is(name, "import")) {
        refuse_named(in, SPK_ERROR_UNSUPPORTED, "the directive %", name);
    } else if (!spk_slice_is(take_name(in), "common")) {
        refuse(in, SPK_ERROR_UNSUPPORTED, "an %import from elsewhere than common");
    } else if (take(in, ".")) {
        import(in);
    } else {
        for (bool more = take(in, "("); more && is_sound(in); more = take(in, ",")) {
            import(in);
        }
        if (!take(in, ")")) {
            refuse(in, SPK_ERROR_ARGUMENT, "an %import without a name or a list of names");
        }
    }
}

/* The marks before the name shape the tree, and a priority chooses among trees. */
static void read_rule(reader *in) {
    while (take(in, "?") || take(in, "!")) {
    }
    spk_slice name = take_name(in);
    if (take(in, ".")) {
        take(in, "-");
        read_count(in);
    }
    if (take(in, "{")) {
        refuse(in, SPK_ERROR_UNSUPPORTED, "a template");
    } else if (take(in, "[")) {
        refuse_named(in, SPK_ERROR_UNSUPPORTED, "the attribute ", take_name(in));
    } else if (name.start == name.end || !take(in, ":")) {
        refuse(in, SPK_ERROR_ARGUMENT, "something other than a rule, which begins with NAME:");
    }
    in->in_terminal = names_terminal(name);
    define(in, name, read_choice(in));
}

spk_status spk_lark_compile(spk_terms *terms, spk_slice text, spk_spelling spelling, spk_term *root,
                            spk_error *error) {
    spk_slice_take(&text, "\xef\xbb\xbf");
    reader in = {.terms = terms,
                 .spelling = spelling,
                 .start = text.start,
                 .text = after_blanks(text, true),
                 .rules = spk_named_rules_create(terms),
                 .dialect = {.is_terminal = true},
                 .gap = spk_term_rule(terms, SPK_NOTHING),
                 .error = error};
    *root = spk_term_then(terms, in.gap, spk_rule_named(&in.rules, spk_slice_of("start")));
    for (; goes_on(&in); in.text = after_blanks(in.text, true)) {
        (take(&in, "%") ? read_directive : read_rule)(&in);
        if (!take(&in, "\n") && goes_on(&in)) {
            refuse(&in, SPK_ERROR_ARGUMENT, "more text after the end of a rule or a directive");
        }
    }
    spk_term_define(terms, in.gap, spk_term_star(terms, in.ignorable));
    spk_terms_settle(terms);
    spk_status status = in.status == SPK_OK ? spk_terms_check(terms, error) : in.status;
    status = status == SPK_OK ? spk_named_rules_check(&in.rules, error) : status;
    spk_named_rules_free(&in.rules);
    spk_rust_regex_free(&in.dialect);
    return status;
}
