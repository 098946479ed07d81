/* The store of terms, and how each kind is made. */
#include "core/text/grammar/terms.h"

#include "support/fail.h"

#include <stdlib.h>

#define MOST_TERMS (1U << 21)
#define MOST_WORDS (1U << 24)
#define FIRST_BUCKETS 512U
/* The flags that a term has from the parts with which it begins. */
#define FROM_FIRST (SPK_TERM_RECORDS | SPK_TERM_IS_PENDING)

bool spk_terms_fail(spk_terms *terms, spk_status status) {
    terms->status = terms->status == SPK_OK ? status : terms->status;
    return false;
}

bool spk_terms_spend(spk_terms *terms, size_t steps) {
    terms->work -= (int64_t)steps;
    return terms->work < 0 ? spk_terms_fail(terms, SPK_ERROR_LIMIT) : terms->status == SPK_OK;
}

bool spk_terms_append(spk_terms *terms, spk_words32 *list, uint32_t word) {
    if (list->count == MOST_WORDS) {
        return spk_terms_fail(terms, SPK_ERROR_LIMIT);
    }
    if (list->count == list->capacity &&
        !SPK_RESERVE(list->items, list->capacity, list->count + 1)) {
        return spk_terms_fail(terms, SPK_ERROR_MEMORY);
    }
    list->items[list->count++] = word;
    return terms->status == SPK_OK;
}

spk_status spk_terms_check(const spk_terms *terms, spk_error *error) {
    if (terms->status == SPK_ERROR_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the constraint is too large or too ambiguous: it takes more work than is "
                        "allowed. Simplify it.");
    }
    return terms->status == SPK_OK ? SPK_OK : spk_fail_memory(error, "a constraint");
}

/* What is known of a term, from what is known of its parts. */

static uint32_t clamp(uint64_t length, uint32_t most) {
    return (uint32_t)SPK_MIN(length, most);
}

static void describe_then(spk_term_node *node, const spk_term_node *a, const spk_term_node *b) {
    bool dead = a->shortest == SPK_UNBOUNDED || b->shortest == SPK_UNBOUNDED;
    node->flags |= ((a->flags | b->flags) & SPK_TERM_HAS_RULE) | (a->flags & FROM_FIRST);
    node->shortest =
        dead ? SPK_UNBOUNDED : clamp((uint64_t)a->shortest + b->shortest, SPK_UNBOUNDED - 1);
    node->longest = clamp((uint64_t)a->longest + b->longest, SPK_UNBOUNDED);
    node->open = a->shortest == 0 ? SPK_MAX(a->open, b->open) : a->open;
}

static void describe_union(const spk_terms *terms, spk_term_node *node) {
    node->shortest = SPK_UNBOUNDED;
    for (uint32_t i = 0; i < node->b; i++) {
        const spk_term_node *part = &terms->nodes[terms->words.items[node->a + i]];
        node->flags |= part->flags & (SPK_TERM_HAS_RULE | FROM_FIRST);
        node->shortest = SPK_MIN(node->shortest, part->shortest);
        node->longest = SPK_MAX(node->longest, part->longest);
        node->open = SPK_MAX(node->open, part->open);
    }
}

static void describe_repeat(spk_term_node *node, const spk_term_node *a) {
    node->flags |= a->flags & SPK_TERM_HAS_RULE;
    node->shortest = node->b > 0 && a->shortest == SPK_UNBOUNDED
                         ? SPK_UNBOUNDED
                         : clamp((uint64_t)a->shortest * node->b, SPK_UNBOUNDED - 1);
    node->longest = clamp((uint64_t)a->longest * node->c, SPK_UNBOUNDED);
    node->open = a->flags & SPK_TERM_ANY_PLAIN ? (uint8_t)clamp(node->c, SPK_MOST_OPEN) : a->open;
}

static void describe_pair(spk_term_node *node, const spk_term_node *a, const spk_term_node *b) {
    node->flags |= (a->flags | b->flags) & FROM_FIRST;
    if (node->kind == SPK_TERM_BOTH) {
        node->shortest = SPK_MAX(a->shortest, b->shortest);
        node->longest = SPK_MIN(a->longest, b->longest);
    } else {
        node->shortest = SPK_MAX(a->shortest, (uint32_t)(b->shortest == 0));
        node->longest = a->longest;
        /* A text that goes on past all excluded ones is not among them. */
        node->open = b->longest < a->open ? a->open : 0;
    }
    node->shortest = node->shortest > node->longest ? SPK_UNBOUNDED : node->shortest;
}

static void describe_multiple(spk_term_node *node) {
    uint32_t places = node->c & ~SPK_AFTER_POINT;
    uint64_t scaled = node->b;
    for (uint32_t i = 0; i < places; i++) {
        scaled = scaled * 10 % node->a;
    }
    node->shortest = scaled != 0;
    for (uint64_t power = 10; node->c == 0 && scaled != 0; power *= 10, node->shortest++) {
        scaled = scaled * 10 % node->a;
        if (scaled == 0 || node->a - scaled < power) {
            break;
        }
    }
    node->longest = SPK_UNBOUNDED;
}

/* `shortest` is 0 exactly if the term is nullable. */
static void describe(const spk_terms *terms, spk_term_node *node) {
    const spk_term_node *nodes = terms->nodes;
    if (node->kind == SPK_TERM_RANGE) {
        node->shortest = node->longest = 1;
    } else if (node->kind == SPK_TERM_THEN) {
        describe_then(node, &nodes[node->a], &nodes[node->b]);
    } else if (node->kind == SPK_TERM_UNION) {
        describe_union(terms, node);
    } else if (node->kind == SPK_TERM_REPEAT) {
        describe_repeat(node, &nodes[node->a]);
    } else if (node->kind == SPK_TERM_MULTIPLE) {
        describe_multiple(node);
    } else if (node->kind == SPK_TERM_DISTINCT || node->kind == SPK_TERM_PENDING) {
        bool is_pending = node->kind == SPK_TERM_PENDING;
        describe_then(node, &nodes[node->a],
                      &(spk_term_node){.shortest = !is_pending, .longest = SPK_UNBOUNDED});
        node->flags |= is_pending ? FROM_FIRST : SPK_TERM_RECORDS;
    } else if (node->kind == SPK_TERM_NOTE) {
        node->shortest = SPK_UNBOUNDED;
    } else if (node->kind == SPK_TERM_RULE) {
        node->flags |= SPK_TERM_HAS_RULE;
        node->shortest = nodes[node->a].shortest;
        node->longest = SPK_UNBOUNDED;
        node->open = nodes[node->a].open;
    } else {
        describe_pair(node, &nodes[node->a], &nodes[node->b]);
    }
    node->flags |= node->shortest == 0 ? SPK_TERM_NULLABLE : 0;
    node->open = node->shortest == SPK_UNBOUNDED ? 0 : node->open;
}

void spk_terms_settle(spk_terms *terms) {
    for (bool changed = true; changed;) {
        changed = false;
        size_t visits = 0;
        for (size_t i = terms->settled; terms->status == SPK_OK && i < terms->count; i++) {
            spk_term_node *node = &terms->nodes[i];
            if (node->flags & SPK_TERM_HAS_RULE) {
                uint32_t before = node->shortest;
                describe(terms, node);
                changed |= node->shortest != before;
                visits += node->kind == SPK_TERM_UNION ? node->b : 1;
            }
        }
        spk_terms_spend(terms, (visits + terms->count - terms->settled) / 16);
    }
    terms->settled = terms->count;
}

/* The store. */

static size_t bucket_of(const spk_terms *terms, const spk_term_node *node) {
    const uint64_t odd = 0x9e3779b97f4a7c15ULL;
    uint64_t hash = (((uint64_t)node->b << 32 | node->c) + node->kind) * odd;
    if (node->kind == SPK_TERM_UNION) {
        for (uint32_t i = 0; i < node->b; i++) {
            hash = ((hash >> 29) ^ hash ^ terms->words.items[node->a + i]) * odd;
        }
    } else {
        hash = ((hash >> 29) ^ hash ^ node->a) * odd;
    }
    return (hash >> 32) & (terms->bucket_count - 1);
}

static bool are_equal(const spk_terms *terms, const spk_term_node *x, const spk_term_node *y) {
    const uint32_t *words = terms->words.items;
    return x->kind == y->kind && x->b == y->b && x->c == y->c &&
           (x->kind == SPK_TERM_UNION
                ? memcmp(words + x->a, words + y->a, x->b * sizeof *words) == 0
                : x->a == y->a);
}

static void enter(spk_terms *terms, spk_term term) {
    spk_term_node *node = &terms->nodes[term];
    if (node->kind != SPK_TERM_RULE) {
        spk_term *bucket = &terms->buckets[bucket_of(terms, node)];
        node->next = *bucket;
        *bucket = term;
    }
}

static bool resize_buckets(spk_terms *terms, size_t count) {
    spk_term *buckets = calloc(count, sizeof *buckets);
    if (!buckets) {
        return spk_terms_fail(terms, SPK_ERROR_MEMORY);
    }
    free(terms->buckets);
    terms->buckets = buckets;
    terms->bucket_count = count;
    for (spk_term term = SPK_EMPTY + 1; term < terms->count; term++) {
        enter(terms, term);
    }
    return true;
}

static spk_term add(spk_terms *terms, spk_term_node node) {
    if (terms->count == MOST_TERMS) {
        spk_terms_fail(terms, SPK_ERROR_LIMIT);
    } else if (!SPK_RESERVE(terms->nodes, terms->capacity, terms->count + 1)) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
    }
    if (!spk_terms_spend(terms, 1) ||
        (terms->count == terms->bucket_count && !resize_buckets(terms, 4 * terms->count))) {
        return SPK_NOTHING;
    }
    describe(terms, &node);
    spk_term term = (spk_term)terms->count++;
    terms->nodes[term] = node;
    enter(terms, term);
    return term;
}

static spk_term find_or_add(spk_terms *terms, spk_term_node node) {
    if (!spk_terms_spend(terms, 1)) {
        return SPK_NOTHING;
    }
    spk_term term = terms->buckets[bucket_of(terms, &node)];
    while (term && !are_equal(terms, &terms->nodes[term], &node)) {
        term = terms->nodes[term].next;
    }
    return term ? term : add(terms, node);
}

void spk_terms_create(spk_terms *terms, int64_t work) {
    *terms = (spk_terms){.work = work};
    if (!SPK_RESERVE(terms->nodes, terms->capacity, FIRST_BUCKETS)) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
        return;
    }
    /* The first word is an edge by which every byte leads to nothing. */
    spk_terms_append(terms, &terms->words, 255);
    terms->nodes[SPK_NOTHING] = (spk_term_node){.shortest = SPK_UNBOUNDED};
    terms->nodes[SPK_EMPTY] = (spk_term_node){.kind = SPK_TERM_EMPTY, .flags = SPK_TERM_NULLABLE};
    terms->count = 2;
    resize_buckets(terms, FIRST_BUCKETS);
}

static void *duplicate(spk_terms *terms, const void *items, size_t bytes) {
    void *copy = malloc(bytes);
    if (!copy) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
        return NULL;
    }
    return memcpy(copy, items, bytes);
}

void spk_terms_copy(spk_terms *terms, const spk_terms *original) {
    *terms = *original;
    terms->stack = (spk_words32){0};
    terms->capacity = terms->count;
    terms->words.capacity = terms->words.count;
    terms->nodes = duplicate(terms, original->nodes, terms->count * sizeof *terms->nodes);
    terms->buckets = duplicate(terms, original->buckets, terms->bucket_count * sizeof(spk_term));
    terms->words.items =
        duplicate(terms, original->words.items, terms->words.count * sizeof(uint32_t));
}

void spk_terms_free(spk_terms *terms) {
    free(terms->nodes);
    free(terms->buckets);
    free(terms->words.items);
    free(terms->stack.items);
    *terms = (spk_terms){0};
}

/* The terms that a node is made of. A rule has none here, as it is never made anew. */
static size_t parts_of(const spk_terms *terms, const spk_term_node *node, spk_term own[3],
                       const spk_term **parts) {
    static const size_t counts[SPK_TERM_NOTE + 1] = {
        [SPK_TERM_THEN] = 2,     [SPK_TERM_REPEAT] = 1,  [SPK_TERM_BOTH] = 2, [SPK_TERM_EXCEPT] = 2,
        [SPK_TERM_DISTINCT] = 3, [SPK_TERM_PENDING] = 3, [SPK_TERM_NOTE] = 3};
    own[0] = node->a;
    own[1] = node->b;
    own[2] = node->c;
    *parts = node->kind == SPK_TERM_UNION ? terms->words.items + node->a : own;
    return node->kind == SPK_TERM_UNION ? node->b : counts[node->kind];
}

/* A term's parts come before it, so one sweep down finds all that is needed, and one sweep up makes
 * it again. The old nodes' `next` holds the mark, and then the new term. */
spk_term spk_terms_compact(spk_terms *terms, const spk_terms *original, spk_term kept) {
    spk_terms old = *terms;
    spk_terms_copy(terms, original);
    terms->work = INT64_MAX;
    for (spk_term term = 0; term < old.count; term++) {
        old.nodes[term].next = term < original->count || term == kept ? term : SPK_NOTHING;
    }
    spk_term own[3] = {0};
    const spk_term *parts = NULL;
    for (size_t term = kept; term >= original->count; term--) {
        size_t count = old.nodes[term].next ? parts_of(&old, &old.nodes[term], own, &parts) : 0;
        for (size_t i = 0; i < count; i++) {
            old.nodes[parts[i]].next = parts[i];
        }
    }
    for (size_t term = original->count; term <= kept; term++) {
        spk_term_node *node = &old.nodes[term];
        size_t count = node->next ? parts_of(&old, node, own, &parts) : 0;
        if (node->next && node->kind == SPK_TERM_UNION) {
            for (size_t i = 0; i < count; i++) {
                spk_terms_push(terms, old.nodes[parts[i]].next);
            }
            node->next = spk_term_union(terms, 0);
        } else if (node->next) {
            for (size_t i = 0; i < count; i++) {
                own[i] = old.nodes[own[i]].next;
            }
            node->next = spk_term_make(terms, node->kind, own[0], own[1], own[2]);
        }
    }
    kept = old.nodes[kept].next;
    terms->work = old.work;
    spk_terms_free(&old);
    return kept;
}

/* The kinds. */

spk_term spk_term_make(spk_terms *terms, spk_term_kind kind, uint32_t a, uint32_t b, uint32_t c) {
    if (kind == SPK_TERM_BOTH && (a == b || a == SPK_NOTHING || b == SPK_NOTHING)) {
        return SPK_MIN(a, b);
    }
    if (kind == SPK_TERM_EXCEPT && (a == b || a == SPK_NOTHING || b == SPK_NOTHING)) {
        return a == b ? SPK_NOTHING : a;
    }
    if (kind == SPK_TERM_DISTINCT && a == SPK_NOTHING) {
        return SPK_NOTHING;
    }
    return find_or_add(terms, (spk_term_node){.kind = (uint8_t)kind, .a = a, .b = b, .c = c});
}

spk_term spk_term_range(spk_terms *terms, uint8_t first, uint8_t last) {
    return first > last ? SPK_NOTHING : spk_term_make(terms, SPK_TERM_RANGE, first, last, 0);
}

spk_term spk_term_bytes(spk_terms *terms, spk_slice bytes) {
    spk_term term = SPK_EMPTY;
    while (term && bytes.end > bytes.start) {
        uint8_t byte = (uint8_t) * --bytes.end;
        term = spk_term_then(terms, spk_term_range(terms, byte, byte), term);
    }
    return term;
}

spk_term spk_term_text(spk_terms *terms, const char *text) {
    return spk_term_bytes(terms, spk_slice_of(text));
}

void spk_terms_push(spk_terms *terms, spk_term term) {
    spk_terms_append(terms, &terms->stack, term);
}

spk_term spk_term_then(spk_terms *terms, spk_term first, spk_term second) {
    if (first == SPK_NOTHING || second == SPK_NOTHING || terms->status != SPK_OK) {
        return SPK_NOTHING;
    }
    if (first == SPK_EMPTY || second == SPK_EMPTY) {
        return first == SPK_EMPTY ? second : first;
    }
    size_t mark = terms->stack.count;
    for (; terms->nodes[first].kind == SPK_TERM_THEN; first = terms->nodes[first].b) {
        spk_terms_push(terms, terms->nodes[first].a);
    }
    spk_term term = spk_term_make(terms, SPK_TERM_THEN, first, second, 0);
    while (terms->stack.count > mark) {
        first = terms->stack.items[--terms->stack.count];
        term = spk_term_make(terms, SPK_TERM_THEN, first, term, 0);
    }
    return term;
}

spk_term spk_term_sequence(spk_terms *terms, size_t mark) {
    spk_term term = terms->status == SPK_OK ? SPK_EMPTY : SPK_NOTHING;
    while (terms->stack.count > mark) {
        term = spk_term_then(terms, terms->stack.items[--terms->stack.count], term);
    }
    return term;
}

spk_term spk_term_sequence_of(spk_terms *terms, const spk_term *items, size_t count) {
    spk_term term = SPK_EMPTY;
    while (count > 0) {
        term = spk_term_then(terms, items[--count], term);
    }
    return term;
}

static int compare_terms(const void *left, const void *right) {
    spk_term x = *(const spk_term *)left;
    spk_term y = *(const spk_term *)right;
    return (x > y) - (x < y);
}

/* Sorts the words from `start` on, and drops repeats. Gives how many are left. */
static size_t sort_words(spk_words32 *words, size_t start) {
    spk_term *parts = words->items + start;
    size_t count = words->count - start;
    qsort(parts, count, sizeof *parts, compare_terms);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || parts[i] != parts[kept - 1]) {
            parts[kept++] = parts[i];
        }
    }
    words->count = start + kept;
    return kept;
}

spk_term spk_term_union(spk_terms *terms, size_t mark) {
    spk_words32 *words = &terms->words;
    size_t start = words->count;
    if (terms->status == SPK_OK && terms->stack.count <= mark + 1) {
        return terms->stack.count > mark ? terms->stack.items[--terms->stack.count] : SPK_NOTHING;
    }
    for (size_t i = mark; terms->status == SPK_OK && i < terms->stack.count; i++) {
        spk_term term = terms->stack.items[i];
        const spk_term_node *node = &terms->nodes[term];
        if (node->kind == SPK_TERM_UNION && spk_terms_spend(terms, node->b)) {
            for (uint32_t j = 0; j < node->b; j++) {
                spk_terms_append(terms, words, words->items[node->a + j]);
            }
        } else if (term != SPK_NOTHING && spk_terms_spend(terms, 1)) {
            spk_terms_append(terms, words, term);
        }
    }
    terms->stack.count = mark;
    if (terms->status != SPK_OK) {
        return SPK_NOTHING;
    }
    size_t count = sort_words(words, start);
    size_t before = terms->count;
    spk_term_node node = {.kind = SPK_TERM_UNION, .a = (uint32_t)start, .b = (uint32_t)count};
    spk_term term = count > 1 ? find_or_add(terms, node) : count ? words->items[start] : 0;
    words->count = terms->count > before ? words->count : start;
    return term;
}

spk_term spk_term_either(spk_terms *terms, spk_term first, spk_term second) {
    size_t mark = terms->stack.count;
    spk_terms_push(terms, first);
    spk_terms_push(terms, second);
    return spk_term_union(terms, mark);
}

spk_term spk_term_repeat(spk_terms *terms, spk_term term, uint32_t least, uint32_t most) {
    if (least > most || terms->status != SPK_OK) {
        return SPK_NOTHING;
    }
    if (most == 0 || term <= SPK_EMPTY) {
        return least == 0 ? SPK_EMPTY : term;
    }
    return least == 1 && most == 1 ? term
                                   : spk_term_make(terms, SPK_TERM_REPEAT, term, least, most);
}

spk_term spk_term_optional(spk_terms *terms, spk_term term) {
    return spk_term_repeat(terms, term, 0, 1);
}

spk_term spk_term_star(spk_terms *terms, spk_term term) {
    return spk_term_repeat(terms, term, 0, SPK_UNBOUNDED);
}

spk_term spk_term_both(spk_terms *terms, spk_term first, spk_term second) {
    spk_term term = spk_term_make(terms, SPK_TERM_BOTH, first, second, 0);
    return spk_term_has_match(terms, term) ? term : SPK_NOTHING;
}

spk_term spk_term_except(spk_terms *terms, spk_term term, spk_term excluded) {
    spk_term rest = spk_term_make(terms, SPK_TERM_EXCEPT, term, excluded, 0);
    return spk_term_has_match(terms, rest) ? rest : SPK_NOTHING;
}

spk_term spk_term_multiple(spk_terms *terms, uint32_t divisor, uint32_t places) {
    return spk_term_make(terms, SPK_TERM_MULTIPLE, divisor, 0, places);
}

spk_term spk_term_rule(spk_terms *terms, spk_term body) {
    return terms->status == SPK_OK ? add(terms, (spk_term_node){.kind = SPK_TERM_RULE, .a = body})
                                   : SPK_NOTHING;
}

void spk_term_define(spk_terms *terms, spk_term rule, spk_term body) {
    if (terms->status == SPK_OK) {
        terms->nodes[rule].a = body;
    }
}
