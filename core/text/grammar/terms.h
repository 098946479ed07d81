/* Sets of byte strings, as terms: regular expressions with intersection, difference and rules that
 * may be recursive. Equal terms are stored once.
 *
 * What may follow a byte is again a term (Brzozowski's derivative). So terms are also the states of
 * an automaton, of which only the part that a reply walks is ever built. Nesting needs no stack: a
 * state is the rest of the innermost rule, followed by the rest of those around it. */
#ifndef SPK_CORE_TERMS_H
#define SPK_CORE_TERMS_H

#include "loader/base/array.h"
#include "loader/base/slice.h"

typedef uint32_t spk_term;

#define SPK_NOTHING ((spk_term)0) /* matches no text */
#define SPK_EMPTY ((spk_term)1)   /* matches the empty text */
#define SPK_UNBOUNDED UINT32_MAX
#define SPK_MOST_OPEN 255U

typedef enum spk_term_kind {
    SPK_TERM_NOTHING,
    SPK_TERM_EMPTY,
    SPK_TERM_RANGE,  /* a byte from a to b */
    SPK_TERM_THEN,   /* a, which is no THEN, and then b */
    SPK_TERM_UNION,  /* b terms, ascending, from words[a] on */
    SPK_TERM_REPEAT, /* a, from b to c times */
    SPK_TERM_BOTH,
    SPK_TERM_EXCEPT,
    SPK_TERM_RULE,     /* stands for a */
    SPK_TERM_MULTIPLE, /* see spk_term_multiple */
    SPK_TERM_DISTINCT, /* a, the rest of an item, and then the rest of its list; see distinct.h */
    SPK_TERM_PENDING,  /* a list after a comma. It matches no more than a */
    SPK_TERM_NOTE,     /* no set of texts: it only keeps the terms a, b and c */
} spk_term_kind;

enum {
    SPK_TERM_NULLABLE = 1, /* it matches the empty text */
    SPK_TERM_HAS_RULE = 2,
    SPK_TERM_ANY_PLAIN = 4, /* it matches each plain character; see characters.h */
    SPK_TERM_LIVE = 8,      /* of BOTH and EXCEPT: it is known to match some text */
    SPK_TERM_PRUNED = 16,   /* no edge of its leads to a term that matches no text */
    SPK_TERM_DERIVING = 32,
    SPK_TERM_RECORDS = 64,     /* it begins with a DISTINCT or a PENDING */
    SPK_TERM_IS_PENDING = 128, /* it begins with a PENDING, so only spk_term_after knows it well */
};

typedef struct spk_term_node {
    uint8_t kind;
    uint8_t flags;
    uint8_t open; /* any text of so many plain characters begins a match */
    uint32_t a;
    uint32_t b;
    uint32_t c;
    uint32_t shortest; /* bounds on a match's bytes; SPK_UNBOUNDED here means that there is none */
    uint32_t longest;
    uint32_t edges;  /* where they are among the words; 0 until they are needed */
    uint32_t search; /* the last one that came by */
    spk_term next;   /* in its bucket */
} spk_term_node;

typedef struct spk_words32 {
    uint32_t *items;
    size_t count;
    size_t capacity;
} spk_words32;

/* After a failure every function gives SPK_NOTHING, so a writer builds freely and checks once. */
typedef struct spk_terms {
    spk_term_node *nodes;
    size_t count;
    size_t capacity;
    size_t settled; /* the terms below this know all their rules */
    spk_term *buckets;
    size_t bucket_count;
    spk_words32 words;
    spk_words32 stack;
    int64_t work; /* steps that may still be taken; one makes or finds about one term */
    uint32_t depth;
    uint32_t searches;
    spk_term circular; /* a rule that was found to begin with itself */
    spk_status status; /* SPK_ERROR_MEMORY or SPK_ERROR_LIMIT */
} spk_terms;

/* Free the struct after these, even if they fail. */
void spk_terms_create(spk_terms *terms, int64_t work);
void spk_terms_copy(spk_terms *terms, const spk_terms *original);
void spk_terms_free(spk_terms *terms);
/* Goes back to a copy of `original`, which it began as, plus one term. Gives that term. */
spk_term spk_terms_compact(spk_terms *terms, const spk_terms *original, spk_term kept);

/* These give false once anything has failed. */
bool spk_terms_spend(spk_terms *terms, size_t steps);
bool spk_terms_fail(spk_terms *terms, spk_status status);
bool spk_terms_append(spk_terms *terms, spk_words32 *list, uint32_t word);
spk_status spk_terms_check(const spk_terms *terms, spk_error *error);

spk_term spk_term_range(spk_terms *terms, uint8_t first, uint8_t last);
spk_term spk_term_bytes(spk_terms *terms, spk_slice bytes);
spk_term spk_term_text(spk_terms *terms, const char *text);
spk_term spk_term_then(spk_terms *terms, spk_term first, spk_term second);
spk_term spk_term_either(spk_terms *terms, spk_term first, spk_term second);
spk_term spk_term_repeat(spk_terms *terms, spk_term term, uint32_t least, uint32_t most);
spk_term spk_term_optional(spk_terms *terms, spk_term term);
spk_term spk_term_star(spk_terms *terms, spk_term term);
/* The rules in the operands of these two must be settled. */
spk_term spk_term_both(spk_terms *terms, spk_term first, spk_term second);
spk_term spk_term_except(spk_terms *terms, spk_term term, spk_term excluded);
/* Texts of digits, a sign and a point, which times 10^places are a multiple of `divisor`. */
spk_term spk_term_multiple(spk_terms *terms, uint32_t divisor, uint32_t places);

/* A union or a sequence of many: note terms->stack.count, push them, and give that mark. */
void spk_terms_push(spk_terms *terms, spk_term term);
spk_term spk_term_union(spk_terms *terms, size_t mark);
spk_term spk_term_sequence(spk_terms *terms, size_t mark);

spk_term spk_term_sequence_of(spk_terms *terms, const spk_term *items, size_t count);
#define SPK_SEQUENCE(terms, ...)                                                                   \
    spk_term_sequence_of((terms), (const spk_term[]){__VA_ARGS__},                                 \
                         sizeof((const spk_term[]){__VA_ARGS__}) / sizeof(spk_term))

/* A rule may be used before it is defined. Once all are, settle them. A rule also keeps a term
 * whole, which would otherwise be copied into each sequence or union that has it. */
spk_term spk_term_rule(spk_terms *terms, spk_term body);
void spk_term_define(spk_terms *terms, spk_term rule, spk_term body);
void spk_terms_settle(spk_terms *terms);

static inline bool spk_term_is_nullable(const spk_terms *terms, spk_term term) {
    return term != SPK_NOTHING && (terms->nodes[term].flags & SPK_TERM_NULLABLE);
}

/* The automaton (derive.c). */

/* An edge is a word: its target, and in the low byte, the last of the bytes that take it. A term's
 * edges ascend, and cover all bytes. Each leads to SPK_NOTHING, or to a term that has a match. */
#define SPK_EDGE_TARGET(edge) ((edge) >> 8)
#define SPK_EDGE_LAST(edge) ((edge)&255)

/* The place of the first among the words. */
uint32_t spk_term_edges(spk_terms *terms, spk_term term);
/* What may follow these bytes. */
spk_term spk_term_after(spk_terms *terms, spk_term term, spk_slice bytes);
bool spk_term_matches(spk_terms *terms, spk_term term, spk_slice bytes);
bool spk_term_has_match(spk_terms *terms, spk_term term);

/* For derive.c: a term of any kind but UNION and RULE, which may have no match. */
spk_term spk_term_make(spk_terms *terms, spk_term_kind kind, uint32_t a, uint32_t b, uint32_t c);
/* Of a MULTIPLE, a is the divisor, b the remainder so far, and c the places that are left, plus
 * this once the point has come. */
#define SPK_AFTER_POINT 0x100U

#endif
