/* A DISTINCT or a PENDING keeps two chains of notes. `b` is its item's text, from the bracket or
 * the comma before it. `c` is its list: the items that are left, as a REPEAT; those that have come;
 * and a note of the blanks and the quote. */
#include "core/text/grammar/distinct.h"

#define MOST_NESTING 250
/* A search for values ends with so many, or with one of so many bytes. */
#define ENOUGH_VALUES 64
#define LONGEST_EXAMPLE 64

static spk_term note(spk_terms *terms, spk_term a, spk_term b, spk_term c) {
    return spk_term_make(terms, SPK_TERM_NOTE, a, b, c);
}

static spk_term note_text(spk_terms *terms, spk_term before, spk_slice text) {
    for (; text.start < text.end; text.start++) {
        uint8_t byte = (uint8_t)*text.start;
        before = note(terms, before, spk_term_range(terms, byte, byte), SPK_NOTHING);
    }
    return before;
}

static spk_slice read_text(spk_terms *terms, spk_term notes, spk_bytes *text) {
    for (; notes > SPK_EMPTY; notes = terms->nodes[notes].a) {
        spk_bytes_append(text, &(char){(char)terms->nodes[terms->nodes[notes].b].a}, 1);
    }
    if (text->failed) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
    }
    for (size_t i = 0, j = text->length; i + 1 < j; i++, j--) {
        char byte = text->data[i];
        text->data[i] = text->data[j - 1];
        text->data[j - 1] = byte;
    }
    return spk_slice_of_bytes(text);
}

/* From a value's text, which is valid, to all texts that an equal value may have. */

typedef struct reader {
    spk_terms *terms;
    spk_slice text;
    spk_term blanks;
    const char *quote; /* empty for JSON's */
    unsigned depth;
} reader;

static spk_term take_until(reader *in, const char *stops) {
    const char *start = in->text.start;
    while (in->text.start < in->text.end && !strchr(stops, *in->text.start)) {
        in->text.start++;
    }
    return spk_term_bytes(in->terms, (spk_slice){start, in->text.start});
}

/* SPK_NOTHING if no string begins here. */
static spk_term take_string(reader *in) {
    const char *quote = *in->quote ? in->quote : "\"";
    const char *start = in->text.start;
    if (!spk_slice_take(&in->text, quote)) {
        return SPK_NOTHING;
    }
    while (in->text.start < in->text.end && !spk_slice_take(&in->text, quote)) {
        bool escapes = !*in->quote && *in->text.start == '\\' && spk_slice_length(in->text) > 1;
        in->text.start += 1 + escapes;
    }
    return spk_term_bytes(in->terms, (spk_slice){start, in->text.start});
}

static spk_term take_number(reader *in) {
    spk_terms *terms = in->terms;
    spk_slice digits = in->text;
    while (in->text.start < in->text.end && strchr("-.0123456789", *in->text.start)) {
        in->text.start++;
    }
    digits.end = in->text.start;
    bool has_point = spk_slice_find(digits, ".");
    while (has_point && digits.end > digits.start &&
           (digits.end[-1] == '0' || digits.end[-1] == '.')) {
        has_point = *--digits.end != '.';
    }
    spk_term zeros = spk_term_star(terms, spk_term_text(terms, "0"));
    if (!has_point) {
        zeros = spk_term_optional(terms, spk_term_then(terms, spk_term_text(terms, "."), zeros));
    }
    if (spk_slice_is(digits, "0") || spk_slice_is(digits, "-0")) {
        return SPK_SEQUENCE(terms, spk_term_optional(terms, spk_term_text(terms, "-")),
                            spk_term_text(terms, "0"), zeros);
    }
    return spk_term_then(terms, spk_term_bytes(terms, digits), zeros);
}

static spk_term take_value(reader *in);

static spk_term mark_of(const reader *in, const char *mark) {
    return spk_term_then(in->terms, spk_term_text(in->terms, mark), in->blanks);
}

static spk_term take_items(reader *in) {
    spk_terms *terms = in->terms;
    size_t mark = terms->stack.count;
    spk_terms_push(terms, mark_of(in, "["));
    while (terms->status == SPK_OK && !spk_slice_take_next(&in->text, "]")) {
        spk_terms_push(terms, take_value(in));
        spk_terms_push(terms, spk_slice_take_next(&in->text, ",") ? mark_of(in, ",") : in->blanks);
    }
    spk_terms_push(terms, spk_term_text(terms, "]"));
    return spk_term_sequence(terms, mark);
}

/* As no key repeats, so many of these members are all of them, in any order. */
static spk_term take_members(reader *in) {
    spk_terms *terms = in->terms;
    size_t mark = terms->stack.count;
    uint32_t count = 0;
    for (; terms->status == SPK_OK && !spk_slice_take_next(&in->text, "}"); count++) {
        spk_term key = take_string(in);
        key = key ? key : take_until(in, ":");
        spk_slice_take(&in->text, ":");
        spk_term value = take_value(in);
        spk_terms_push(terms, SPK_SEQUENCE(terms, key, mark_of(in, ":"), value));
        spk_slice_take_next(&in->text, ",");
    }
    spk_term member = spk_term_union(terms, mark);
    spk_term later = spk_term_then(terms, mark_of(in, ","), member);
    spk_term all =
        count == 0 ? SPK_EMPTY
                   : SPK_SEQUENCE(terms, member,
                                  spk_term_repeat(terms, later, count - 1, count - 1), in->blanks);
    return SPK_SEQUENCE(terms, mark_of(in, "{"), all, spk_term_text(terms, "}"));
}

static spk_term take_value(reader *in) {
    in->text = spk_slice_trim_start(in->text);
    if (in->depth == MOST_NESTING || !spk_terms_spend(in->terms, 1)) {
        spk_terms_fail(in->terms, SPK_ERROR_LIMIT);
        return SPK_NOTHING;
    }
    in->depth++;
    bool is_number = in->text.start < in->text.end && strchr("-0123456789", *in->text.start);
    spk_term term = is_number                        ? take_number(in)
                    : spk_slice_take(&in->text, "[") ? take_items(in)
                    : spk_slice_take(&in->text, "{") ? take_members(in)
                                                     : take_string(in);
    in->depth--;
    return term ? term : take_until(in, ",]} \n");
}

static spk_term equals_of(spk_terms *terms, spk_slice value, spk_term blanks, const char *quote) {
    return take_value(&(reader){terms, value, blanks, quote, 0});
}

/* The lists. */

static spk_term begin_item(spk_terms *terms, spk_term item, spk_term blanks, spk_term text,
                           spk_term list) {
    return spk_term_make(terms, SPK_TERM_DISTINCT, SPK_SEQUENCE(terms, blanks, item, blanks), text,
                         list);
}

spk_term spk_term_distinct(spk_terms *terms, const spk_distinct_items *items) {
    spk_term quote = note_text(terms, SPK_EMPTY, spk_slice_of(items->quote ? items->quote : ""));
    spk_term left = spk_term_make(terms, SPK_TERM_REPEAT, items->item, items->least, items->most);
    spk_term list = note(terms, left, SPK_NOTHING, note(terms, items->blanks, quote, SPK_NOTHING));
    return begin_item(terms, items->item, items->blanks, SPK_EMPTY, list);
}

spk_term spk_distinct_ending(spk_terms *terms, const spk_term_node *node) {
    spk_term_node list = terms->nodes[node->c];
    spk_term_node left = terms->nodes[list.a];
    spk_term blanks = terms->nodes[list.c].a;
    spk_term comma = spk_term_text(terms, ",");
    spk_term bracket = spk_term_text(terms, "]");
    spk_term item = SPK_SEQUENCE(terms, blanks, left.a, blanks);
    spk_term any_rest =
        SPK_SEQUENCE(terms, item, spk_term_star(terms, spk_term_then(terms, comma, item)), bracket);
    spk_term pending = spk_term_make(terms, SPK_TERM_PENDING, any_rest, node->b, node->c);
    return spk_term_either(terms, left.b > 1 ? SPK_NOTHING : bracket,
                           left.c > 1 ? spk_term_then(terms, comma, pending) : SPK_NOTHING);
}

static spk_term next_item(spk_terms *terms, spk_term notes, spk_term_node list) {
    spk_term_node left = terms->nodes[list.a];
    spk_term_node syntax = terms->nodes[list.c];
    spk_bytes text = {0};
    spk_bytes quote = {0};
    spk_slice value = read_text(terms, notes, &text);
    read_text(terms, syntax.b, &quote);
    spk_term seen = SPK_NOTHING;
    if (terms->status == SPK_OK) {
        value.start++;
        seen = spk_term_either(terms, list.b,
                               equals_of(terms, value, syntax.a, spk_bytes_text(&quote)));
    }
    spk_bytes_free(&text);
    spk_bytes_free(&quote);
    spk_term fewer = spk_term_make(terms, SPK_TERM_REPEAT, left.a, left.b - (left.b > 0),
                                   left.c - (left.c != SPK_UNBOUNDED));
    return begin_item(terms, spk_term_except(terms, left.a, seen), syntax.a,
                      note_text(terms, SPK_EMPTY, spk_slice_of(",")),
                      note(terms, fewer, seen, list.c));
}

spk_term spk_distinct_record(spk_terms *terms, spk_term term, spk_slice bytes) {
    if (terms->status != SPK_OK || !(terms->nodes[term].flags & SPK_TERM_RECORDS)) {
        return terms->status == SPK_OK ? term : SPK_NOTHING;
    }
    spk_term_node node = terms->nodes[term];
    if (node.kind == SPK_TERM_UNION) {
        size_t mark = terms->stack.count;
        for (uint32_t i = 0; i < node.b; i++) {
            spk_terms_push(terms,
                           spk_distinct_record(terms, terms->words.items[node.a + i], bytes));
        }
        return spk_term_union(terms, mark);
    }
    if (node.kind == SPK_TERM_PENDING) {
        spk_term notes = note_text(terms, node.b, bytes);
        return next_item(terms, notes, terms->nodes[node.c]);
    }
    spk_term first = spk_distinct_record(terms, node.a, bytes);
    if (node.kind == SPK_TERM_THEN) {
        return spk_term_then(terms, first, node.b);
    }
    if (node.kind == SPK_TERM_DISTINCT) {
        return spk_term_make(terms, node.kind, first, note_text(terms, node.b, bytes), node.c);
    }
    term = spk_term_make(terms, node.kind, first, spk_distinct_record(terms, node.b, bytes), 0);
    return !(node.flags & SPK_TERM_IS_PENDING) || spk_term_has_match(terms, term) ? term
                                                                                  : SPK_NOTHING;
}

/* Takes the edge that is nearest to an end, as far as is known. */
static char take_nearest(spk_terms *terms, spk_term *term) {
    uint32_t at = spk_term_edges(terms, *term);
    uint32_t best = 0;
    for (uint32_t edge = 0; SPK_EDGE_LAST(edge) < 255 && spk_terms_spend(terms, 1); at++) {
        edge = terms->words.items[at];
        if (terms->nodes[SPK_EDGE_TARGET(edge)].shortest <
            terms->nodes[SPK_EDGE_TARGET(best)].shortest) {
            best = edge;
        }
    }
    char byte = (char)SPK_EDGE_LAST(best);
    *term = spk_term_after(terms, *term, (spk_slice){&byte, &byte + 1});
    return byte;
}

bool spk_distinct_falls_short(spk_terms *terms, const spk_distinct_items *items) {
    spk_term seen = SPK_NOTHING;
    for (uint32_t count = 0; count < SPK_MIN(items->least, ENOUGH_VALUES); count++) {
        spk_term rest = spk_term_except(terms, items->item, seen);
        if (rest == SPK_NOTHING) {
            return count > 0;
        }
        char text[LONGEST_EXAMPLE];
        size_t length = 0;
        while (rest && !spk_term_is_nullable(terms, rest) && length < sizeof text) {
            text[length++] = take_nearest(terms, &rest);
        }
        if (!spk_term_is_nullable(terms, rest)) {
            return false;
        }
        seen = spk_term_either(terms, seen,
                               equals_of(terms, (spk_slice){text, text + length}, items->blanks,
                                         items->quote ? items->quote : ""));
    }
    return false;
}
