/* A term's edges, worked out when they are first needed; and whether a term has any match, so that
 * no edge leads a reply into a dead end. */
#include "core/text/grammar/distinct.h"

#include <stdlib.h>

#define MOST_DEPTH 500

static bool is_pair(const spk_term_node *node) {
    return node->kind == SPK_TERM_BOTH || node->kind == SPK_TERM_EXCEPT;
}

/* Edges are gathered on the stack, from `mark` on. Neighbours with one target become one. */
static void push_edge(spk_terms *terms, size_t mark, spk_term target, uint32_t last) {
    spk_words32 *stack = &terms->stack;
    if (terms->status != SPK_OK) {
        return;
    }
    target = terms->nodes[target].shortest == SPK_UNBOUNDED ? SPK_NOTHING : target;
    if (stack->count > mark && SPK_EDGE_TARGET(stack->items[stack->count - 1]) == target) {
        stack->count--;
    }
    spk_terms_push(terms, target << 8 | last);
}

/* A part of a derivative is two words: a place among some term's edges, and what follows that term.
 */
static void push_part(spk_terms *terms, spk_term term, spk_term tail) {
    spk_terms_push(terms, spk_term_edges(terms, term));
    spk_terms_push(terms, tail);
}

static void push_parts(spk_terms *terms, spk_term_node node) {
    if (node.kind == SPK_TERM_UNION) {
        for (uint32_t i = 0; i < node.b; i++) {
            push_part(terms, terms->words.items[node.a + i], SPK_EMPTY);
        }
    } else if (node.kind == SPK_TERM_REPEAT) {
        uint32_t least = node.b > 0 && !spk_term_is_nullable(terms, node.a) ? node.b - 1 : 0;
        uint32_t most = node.c - (node.c != SPK_UNBOUNDED);
        push_part(terms, node.a, spk_term_repeat(terms, node.a, least, most));
    } else if (node.kind == SPK_TERM_THEN) {
        push_part(terms, node.a, node.b);
        while (spk_term_is_nullable(terms, node.a) && terms->nodes[node.b].kind == SPK_TERM_THEN) {
            node = terms->nodes[node.b];
            push_part(terms, node.a, node.b);
        }
        if (spk_term_is_nullable(terms, node.a)) {
            push_part(terms, node.b, SPK_EMPTY);
        }
    } else {
        push_part(terms, node.a, SPK_EMPTY);
        if (is_pair(&node)) {
            push_part(terms, node.b, SPK_EMPTY);
        } else if (node.kind == SPK_TERM_DISTINCT && spk_term_is_nullable(terms, node.a)) {
            push_part(terms, spk_distinct_ending(terms, &node), SPK_EMPTY);
        }
    }
}

static uint32_t edge_of_part(const spk_terms *terms, size_t part) {
    return terms->words.items[terms->stack.items[part]];
}

static spk_term join_parts(spk_terms *terms, const spk_term_node *node, size_t start, size_t end) {
    if (is_pair(node)) {
        return spk_term_make(terms, node->kind, SPK_EDGE_TARGET(edge_of_part(terms, start)),
                             SPK_EDGE_TARGET(edge_of_part(terms, start + 2)), 0);
    }
    size_t mark = terms->stack.count;
    for (size_t part = start; part < end; part += 2) {
        spk_term target = SPK_EDGE_TARGET(edge_of_part(terms, part));
        if (node->kind == SPK_TERM_DISTINCT && part == start) {
            target = spk_term_make(terms, node->kind, target, node->b, node->c);
        }
        if (target != SPK_NOTHING) {
            spk_terms_push(terms, spk_term_then(terms, target, terms->stack.items[part + 1]));
        }
    }
    return spk_term_union(terms, mark);
}

/* Goes through the edges of all parts at once. */
static void merge_parts(spk_terms *terms, const spk_term_node *node, size_t start, size_t end) {
    for (uint32_t last = 0; last < 255 && spk_terms_spend(terms, 1 + (end - start) / 16);) {
        last = 255;
        for (size_t part = start; part < end; part += 2) {
            last = SPK_MIN(last, SPK_EDGE_LAST(edge_of_part(terms, part)));
        }
        push_edge(terms, end, join_parts(terms, node, start, end), last);
        for (size_t part = start; part < end; part += 2) {
            terms->stack.items[part] += SPK_EDGE_LAST(edge_of_part(terms, part)) == last;
        }
    }
}

static void push_digit_edges(spk_terms *terms, spk_term term, size_t mark) {
    spk_term_node node = terms->nodes[term];
    bool is_fraction = node.c & SPK_AFTER_POINT;
    push_edge(terms, mark, SPK_NOTHING, '-' - 1);
    push_edge(terms, mark, term, '-');
    push_edge(terms, mark,
              spk_term_make(terms, SPK_TERM_MULTIPLE, node.a, node.b, node.c | SPK_AFTER_POINT),
              '.');
    push_edge(terms, mark, SPK_NOTHING, '0' - 1);
    for (uint32_t digit = 0; digit < 10; digit++) {
        spk_term target = digit == 0 ? term : SPK_NOTHING;
        if (node.c != SPK_AFTER_POINT) {
            target = spk_term_make(terms, SPK_TERM_MULTIPLE, node.a, (node.b * 10 + digit) % node.a,
                                   node.c - is_fraction);
        }
        push_edge(terms, mark, target, '0' + digit);
    }
    push_edge(terms, mark, SPK_NOTHING, 255);
}

/* Gives where on the stack the edges begin. */
static size_t push_edges(spk_terms *terms, spk_term term) {
    spk_term_node node = terms->nodes[term];
    size_t mark = terms->stack.count;
    if (node.kind == SPK_TERM_MULTIPLE) {
        push_digit_edges(terms, term, mark);
    } else if (node.kind == SPK_TERM_RANGE) {
        if (node.a > 0) {
            push_edge(terms, mark, SPK_NOTHING, node.a - 1);
        }
        push_edge(terms, mark, SPK_EMPTY, node.b);
        if (node.b < 255) {
            push_edge(terms, mark, SPK_NOTHING, 255);
        }
    } else {
        push_parts(terms, node);
        size_t end = terms->stack.count;
        merge_parts(terms, &node, mark, end);
        return end;
    }
    return mark;
}

/* Those of BOTH and EXCEPT may lead to terms that have no match. */
static uint32_t unpruned_edges(spk_terms *terms, spk_term term) {
    if (term <= SPK_EMPTY || terms->status != SPK_OK) {
        return 0;
    }
    spk_term_node *node = &terms->nodes[term];
    if (node->edges) {
        return node->edges;
    }
    bool is_circular = node->kind == SPK_TERM_RULE && (node->flags & SPK_TERM_DERIVING);
    if (is_circular || terms->depth == MOST_DEPTH) {
        terms->circular = is_circular ? term : SPK_NOTHING;
        spk_terms_fail(terms, SPK_ERROR_LIMIT);
        return 0;
    }
    node->flags |= SPK_TERM_DERIVING;
    size_t mark = terms->stack.count;
    terms->depth++;
    size_t first = push_edges(terms, term);
    terms->depth--;
    uint32_t edges = (uint32_t)terms->words.count;
    for (size_t i = first; i < terms->stack.count; i++) {
        spk_terms_append(terms, &terms->words, terms->stack.items[i]);
    }
    terms->stack.count = mark;
    node = &terms->nodes[term];
    node->edges = terms->status == SPK_OK ? edges : 0;
    node->flags |= is_pair(node) ? 0 : SPK_TERM_PRUNED;
    return node->edges;
}

uint32_t spk_term_edges(spk_terms *terms, spk_term term) {
    uint32_t edges = unpruned_edges(terms, term);
    if (edges == 0 || (terms->nodes[term].flags & SPK_TERM_PRUNED)) {
        return edges;
    }
    for (uint32_t at = edges, edge = 0; SPK_EDGE_LAST(edge) < 255; at++) {
        edge = terms->words.items[at];
        if (!spk_term_has_match(terms, SPK_EDGE_TARGET(edge))) {
            terms->words.items[at] = SPK_EDGE_LAST(edge);
        }
    }
    terms->nodes[term].flags |= SPK_TERM_PRUNED;
    return edges;
}

static spk_term follow_edge(spk_terms *terms, spk_term term, uint8_t byte) {
    uint32_t at = spk_term_edges(terms, term);
    if (terms->status != SPK_OK) {
        return SPK_NOTHING;
    }
    while (SPK_EDGE_LAST(terms->words.items[at]) < byte) {
        at++;
    }
    return SPK_EDGE_TARGET(terms->words.items[at]);
}

/* Bytes are recorded as late as they may be, so that most texts share their states. */
spk_term spk_term_after(spk_terms *terms, spk_term term, spk_slice bytes) {
    for (const char *at = bytes.start; term != SPK_NOTHING && at < bytes.end;) {
        term = follow_edge(terms, term, (uint8_t)*at++);
        if (term != SPK_NOTHING &&
            (at == bytes.end || *at == '[' || (terms->nodes[term].flags & SPK_TERM_IS_PENDING))) {
            term = spk_distinct_record(terms, term, (spk_slice){bytes.start, at});
            bytes.start = at;
        }
    }
    return term;
}

bool spk_term_matches(spk_terms *terms, spk_term term, spk_slice bytes) {
    term = spk_term_after(terms, term, bytes);
    return spk_terms_spend(terms, 1 + spk_slice_length(bytes) / 4) &&
           spk_term_is_nullable(terms, term);
}

/* The search for a match is best-first, by how far a term is known to be from one. */

typedef struct visit {
    spk_term term;
    uint32_t from; /* the visit that led here */
    uint32_t depth;
} visit;

typedef struct search {
    uint32_t number;
    visit *visits;
    size_t visit_count;
    size_t visit_capacity;
    uint64_t *heap; /* a cost, over a visit's index */
    size_t heap_count;
    size_t heap_capacity;
} search;

static void add_visit(spk_terms *terms, search *state, visit next) {
    if (!SPK_RESERVE(state->visits, state->visit_capacity, state->visit_count + 1) ||
        !SPK_RESERVE(state->heap, state->heap_capacity, state->heap_count + 1)) {
        spk_terms_fail(terms, SPK_ERROR_MEMORY);
        return;
    }
    spk_term_node *node = &terms->nodes[next.term];
    node->search = state->number;
    uint64_t entry = (next.depth + 2 * (uint64_t)node->shortest) << 24 | state->visit_count;
    state->visits[state->visit_count++] = next;
    size_t at = state->heap_count++;
    for (; at > 0 && state->heap[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        state->heap[at] = state->heap[(at - 1) / 2];
    }
    state->heap[at] = entry;
}

static uint32_t take_best(search *state) {
    uint64_t *heap = state->heap;
    uint32_t best = heap[0] & 0xffffff;
    uint64_t moved = heap[--state->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < state->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < state->heap_count && heap[child + 1] < heap[child];
        if (heap[child] > moved) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return best;
}

static bool is_known_live(const spk_term_node *node) {
    return node->shortest != SPK_UNBOUNDED &&
           (!is_pair(node) || (node->flags & (SPK_TERM_LIVE | SPK_TERM_NULLABLE)));
}

/* Gives true if an edge leads to a term that is known to have a match. */
static bool expand(spk_terms *terms, search *state, uint32_t index) {
    visit here = state->visits[index];
    uint32_t at = unpruned_edges(terms, here.term);
    for (uint32_t edge = 0; SPK_EDGE_LAST(edge) < 255 && spk_terms_spend(terms, 1); at++) {
        edge = terms->words.items[at];
        const spk_term_node *node = &terms->nodes[SPK_EDGE_TARGET(edge)];
        if (is_known_live(node)) {
            return true;
        }
        if (node->shortest != SPK_UNBOUNDED && node->search != state->number) {
            add_visit(terms, state, (visit){SPK_EDGE_TARGET(edge), index, here.depth + 1});
        }
    }
    return false;
}

bool spk_term_has_match(spk_terms *terms, spk_term term) {
    if (terms->status != SPK_OK || terms->nodes[term].shortest == SPK_UNBOUNDED) {
        return false;
    }
    if (is_known_live(&terms->nodes[term])) {
        return true;
    }
    search state = {.number = ++terms->searches};
    add_visit(terms, &state, (visit){term, UINT32_MAX, 0});
    uint32_t found = UINT32_MAX;
    while (found == UINT32_MAX && state.heap_count > 0 && terms->status == SPK_OK) {
        uint32_t index = take_best(&state);
        found = expand(terms, &state, index) ? index : found;
    }
    for (uint32_t index = found; index != UINT32_MAX; index = state.visits[index].from) {
        terms->nodes[state.visits[index].term].flags |= SPK_TERM_LIVE;
    }
    for (size_t i = 0; found == UINT32_MAX && i < state.visit_count; i++) {
        terms->nodes[state.visits[i].term].shortest = SPK_UNBOUNDED;
    }
    free(state.visits);
    free(state.heap);
    return found != UINT32_MAX;
}
