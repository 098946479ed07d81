/* Reads rules such as:  list ::= "[" (item ("," item)*)? "]"  # a comment
 * A rule lasts until the next one begins. */
#include "core/text/grammar/gbnf.h"

#include "core/text/grammar/characters.h"
#include "core/text/grammar/named_rules.h"
#include "support/fail.h"

#include <ctype.h>
#include <stdlib.h>

#define MOST_DEPTH 100

typedef struct reader {
    spk_terms *terms;
    spk_slice text;
    spk_named_rules rules;
    unsigned depth;
    const char *fault;
    const char *fault_place;
} reader;

static void refuse(reader *in, const char *fault) {
    if (!in->fault) {
        in->fault = fault;
        in->fault_place = in->text.start;
    }
}

static bool goes_on(const reader *in) {
    return in->text.start < in->text.end && !in->fault && in->terms->status == SPK_OK;
}

static spk_slice after_blanks(spk_slice text) {
    for (text = spk_slice_trim_start(text); spk_slice_begins(text, "#");) {
        const char *end = spk_slice_find(text, "\n");
        text = spk_slice_trim_start((spk_slice){end ? end : text.end, text.end});
    }
    return text;
}

static spk_slice take_name(spk_slice *text) {
    const char *start = text->start;
    while (text->start < text->end &&
           (isalnum((uint8_t)*text->start) || *text->start == '-' || *text->start == '_')) {
        text->start++;
    }
    return (spk_slice){start, text->start};
}

static bool begins_rule(spk_slice text) {
    return spk_slice_length(take_name(&text)) > 0 && spk_slice_begins(after_blanks(text), "::=");
}

static uint32_t read_character(reader *in) {
    uint32_t point = spk_take_character(&in->text);
    if (point != '\\' || !goes_on(in)) {
        return point;
    }
    point = spk_take_character(&in->text);
    size_t digits = point == 'x' ? 2 : point == 'u' ? 4 : point == 'U' ? 8 : 0;
    if (point == 'n' || point == 'r' || point == 't') {
        return point == 'n' ? '\n' : point == 'r' ? '\r' : '\t';
    }
    if (digits ? !spk_take_hexadecimal(&in->text, digits, &point) || point > SPK_LAST_CHARACTER
               : point > 127 || !ispunct((int)point)) {
        refuse(in, "an escape that names no character");
        return 0;
    }
    return point;
}

static spk_term read_literal(reader *in) {
    size_t mark = in->terms->stack.count;
    while (goes_on(in) && *in->text.start != '"') {
        spk_characters set = {0};
        uint32_t point = read_character(in);
        spk_characters_add(in->terms, &set, point, point);
        spk_terms_push(in->terms, spk_term_characters(in->terms, &set, SPK_SPELL_UTF8));
    }
    if (!spk_slice_take(&in->text, "\"")) {
        refuse(in, "a \" that is not closed");
    }
    return spk_term_sequence(in->terms, mark);
}

static spk_term read_class(reader *in) {
    spk_characters set = {0};
    bool negated = spk_slice_take(&in->text, "^");
    while (goes_on(in) && *in->text.start != ']') {
        uint32_t first = read_character(in);
        bool is_range = spk_slice_length(in->text) > 1 && !spk_slice_begins(in->text, "-]") &&
                        spk_slice_take(&in->text, "-");
        uint32_t last = is_range ? read_character(in) : first;
        if (first > last) {
            refuse(in, "a range that runs backwards");
        } else {
            spk_characters_add(in->terms, &set, first, last);
        }
    }
    if (!spk_slice_take(&in->text, "]")) {
        refuse(in, "a [ that is not closed");
    }
    if (negated) {
        spk_characters_invert(in->terms, &set);
    }
    return spk_term_characters(in->terms, &set, SPK_SPELL_UTF8);
}

static spk_term read_choice(reader *in);

static spk_term read_group(reader *in) {
    if (++in->depth > MOST_DEPTH) {
        refuse(in, "groups more than 100 deep");
    }
    spk_term inner = read_choice(in);
    in->depth--;
    if (!spk_slice_take(&in->text, ")")) {
        refuse(in, "a ( that is not closed");
    }
    return inner;
}

static spk_term read_atom(reader *in) {
    spk_slice *text = &in->text;
    if (spk_slice_take(text, "\"")) {
        return read_literal(in);
    }
    if (spk_slice_take(text, "[")) {
        return read_class(in);
    }
    if (spk_slice_take(text, "(")) {
        return read_group(in);
    }
    if (spk_slice_take(text, ".")) {
        return spk_term_any_character(in->terms, SPK_SPELL_UTF8);
    }
    spk_slice name = take_name(text);
    if (spk_slice_length(name) == 0) {
        refuse(in, spk_slice_begins(*text, "<") || spk_slice_begins(*text, "!<")
                       ? "a token in angle brackets, where only text is supported"
                       : "a character that begins no item");
        return SPK_NOTHING;
    }
    return spk_rule_named(&in->rules, name);
}

static spk_term read_sequence(reader *in) {
    size_t mark = in->terms->stack.count;
    in->text = after_blanks(in->text);
    while (goes_on(in) && *in->text.start != '|' && *in->text.start != ')' &&
           !begins_rule(in->text)) {
        spk_term item = read_atom(in);
        in->text = after_blanks(in->text);
        for (uint32_t least, most; spk_take_repetition(&in->text, &least, &most);) {
            if (least > most) {
                refuse(in, "a repetition that runs backwards");
            }
            item = spk_term_repeat(in->terms, item, least, most);
            in->text = after_blanks(in->text);
        }
        spk_terms_push(in->terms, item);
    }
    return spk_term_sequence(in->terms, mark);
}

static spk_term read_choice(reader *in) {
    size_t mark = in->terms->stack.count;
    do {
        spk_terms_push(in->terms, read_sequence(in));
    } while (goes_on(in) && spk_slice_take(&in->text, "|"));
    return spk_term_union(in->terms, mark);
}

static void read_rules(reader *in) {
    for (in->text = after_blanks(in->text); goes_on(in);) {
        if (!begins_rule(in->text)) {
            refuse(in, "something other than a rule, which begins with NAME ::=");
            return;
        }
        spk_slice name = take_name(&in->text);
        in->text = after_blanks(in->text);
        spk_slice_take(&in->text, "::=");
        spk_rule_named(&in->rules, name);
        spk_rule_define(&in->rules, name, read_choice(in));
    }
}

static spk_status compile(reader *in, spk_term *root, spk_error *error) {
    const char *start = in->text.start;
    *root = spk_rule_named(&in->rules, spk_slice_of("root"));
    read_rules(in);
    spk_terms_settle(in->terms);
    SPK_TRY(spk_terms_check(in->terms, error));
    if (in->fault) {
        size_t line = 1;
        for (; start < in->fault_place; start++) {
            line += *start == '\n';
        }
        return spk_fail(error, SPK_ERROR_ARGUMENT, "line %zu of the grammar has %s. Mend it.", line,
                        in->fault);
    }
    return spk_named_rules_check(&in->rules, error);
}

spk_status spk_gbnf_compile(spk_terms *terms, spk_slice text, spk_term *root, spk_error *error) {
    reader in = {.terms = terms, .text = text, .rules = spk_named_rules_create(terms)};
    spk_status status = compile(&in, root, error);
    spk_named_rules_free(&in.rules);
    return status;
}
