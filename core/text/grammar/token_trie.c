/* Tokens lie in several tries. Most are plain text, and have one by their length; inside a string,
 * those are all allowed without a walk. The last trie has the rest, about one token in thirty. */
#include "core/text/grammar/token_trie.h"

#include "core/text/grammar/characters.h"
#include "loader/base/encoding.h"
#include "support/fail.h"

#include <stdlib.h>

#define LONGEST_TOKEN 1024
#define SLICES 5

/* The most characters in a token of each slice. */
static const unsigned slice_lengths[SLICES] = {4, 8, 16, 128, UINT32_MAX};

/* Nodes are in the order of a walk. A token with another's bytes has a sibling node of its own. */
typedef struct node {
    uint8_t byte;
    uint16_t depth;
    int32_t token; /* that ends here, or -1 */
    uint32_t next; /* the first node that is not below it */
} node;

typedef struct slice {
    node *nodes;
    size_t count;
    size_t capacity;
    uint64_t *mask; /* its tokens, and those of the slices before it */
} slice;

struct spk_token_trie {
    size_t words;
    slice slices[SLICES];
    spk_token_list ends;
};

typedef struct entry {
    spk_string piece;
    int32_t id;
    uint32_t slice;
} entry;

bool spk_token_is_text(const spk_tokenizer *tokenizer, int32_t id) {
    spk_string piece = spk_tokenizer_piece(tokenizer, id);
    bool is_text = piece.length > 0 && piece.length <= LONGEST_TOKEN &&
                   !spk_tokenizer_is_control(tokenizer, id) && !spk_tokenizer_is_end(tokenizer, id);
    for (size_t i = 0; is_text && i < piece.length; i++) {
        is_text = (uint8_t)piece.data[i] <= 0xF4;
    }
    return is_text;
}

static uint32_t slice_of(spk_string piece) {
    bool plain = spk_utf8_valid_length(piece.data, piece.length) == piece.length;
    unsigned length = 0;
    for (spk_slice text = {piece.data, piece.data + piece.length}; plain && text.start < text.end;
         length++) {
        plain = spk_is_plain_character(spk_take_character(&text));
    }
    uint32_t index = plain ? 0 : SLICES - 1;
    while (length > slice_lengths[index]) {
        index++;
    }
    return index;
}

static int compare_entries(const void *left, const void *right) {
    const entry *x = left;
    const entry *y = right;
    if (x->slice != y->slice) {
        return x->slice < y->slice ? -1 : 1;
    }
    int order = memcmp(x->piece.data, y->piece.data, SPK_MIN(x->piece.length, y->piece.length));
    return order                                ? order
           : x->piece.length != y->piece.length ? (x->piece.length < y->piece.length ? -1 : 1)
                                                : y->id - x->id;
}

static bool fill_slice(slice *part, const entry *entries, size_t count) {
    uint32_t path[LONGEST_TOKEN];
    spk_string last = {"", 0};
    for (size_t i = 0; i <= count; i++) {
        spk_string piece = i < count ? entries[i].piece : (spk_string){"", 0};
        size_t shared = 0;
        while (shared + 1 < piece.length && shared < last.length &&
               piece.data[shared] == last.data[shared]) {
            shared++;
        }
        for (size_t depth = shared; depth < last.length; depth++) {
            part->nodes[path[depth]].next = (uint32_t)part->count;
        }
        if (!SPK_RESERVE(part->nodes, part->capacity, part->count + piece.length + 1)) {
            return false;
        }
        for (size_t depth = shared; depth < piece.length; depth++) {
            path[depth] = (uint32_t)part->count;
            part->nodes[part->count++] = (node){(uint8_t)piece.data[depth], (uint16_t)depth,
                                                depth + 1 == piece.length ? entries[i].id : -1, 0};
        }
        last = piece;
    }
    return true;
}

static void set_bit(uint64_t *mask, int32_t id) {
    mask[(uint32_t)id / 64] |= 1ULL << (uint32_t)id % 64;
}

static bool fill(spk_token_trie *trie, const spk_tokenizer *tokenizer, entry *entries) {
    size_t count = 0;
    for (int32_t id = 0; id < (int32_t)spk_tokenizer_facts(tokenizer).size; id++) {
        spk_string piece = spk_tokenizer_piece(tokenizer, id);
        if (spk_token_is_text(tokenizer, id)) {
            entries[count++] = (entry){piece, id, slice_of(piece)};
        }
        spk_error error;
        if (spk_token_list_append(&trie->ends, &id, spk_tokenizer_is_end(tokenizer, id), &error)) {
            return false;
        }
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    size_t end = 0;
    for (uint32_t index = 0; index < SLICES; index++) {
        slice *part = &trie->slices[index];
        if (!(part->mask = calloc(trie->words, sizeof *part->mask))) {
            return false;
        }
        size_t first = end;
        while (end < count && entries[end].slice == index) {
            end++;
        }
        for (size_t i = 0; i < end; i++) {
            set_bit(part->mask, entries[i].id);
        }
        if (!fill_slice(part, entries + first, end - first)) {
            return false;
        }
    }
    return true;
}

spk_status spk_token_trie_create(const spk_tokenizer *tokenizer, spk_token_trie **trie,
                                 spk_error *error) {
    size_t size = spk_tokenizer_facts(tokenizer).size;
    entry *entries = calloc(size + 1, sizeof *entries);
    spk_token_trie *made = calloc(1, sizeof *made);
    if (made) {
        made->words = SPK_MASK_WORDS(size);
    }
    bool filled = entries && made && fill(made, tokenizer, entries);
    free(entries);
    if (!filled) {
        spk_token_trie_destroy(made);
        return spk_fail_memory(error, "the vocabulary's trie");
    }
    *trie = made;
    return SPK_OK;
}

void spk_token_trie_destroy(spk_token_trie *trie) {
    if (!trie) {
        return;
    }
    for (size_t i = 0; i < SLICES; i++) {
        free(trie->slices[i].nodes);
        free(trie->slices[i].mask);
    }
    free(trie->ends.ids);
    free(trie);
}

const spk_token_list *spk_token_trie_ends(const spk_token_trie *trie) {
    return &trie->ends;
}

/* Siblings and edges both ascend, so each level goes through its term's edges once. */
static void walk(const slice *part, spk_terms *terms, spk_term term, uint64_t *mask) {
    char path[LONGEST_TOKEN];
    uint32_t edges[LONGEST_TOKEN + 1];
    edges[0] = spk_term_edges(terms, term);
    for (size_t i = 0; i < part->count;) {
        node here = part->nodes[i];
        const uint32_t *words = terms->words.items;
        uint32_t at = edges[here.depth];
        while (SPK_EDGE_LAST(words[at]) < here.byte) {
            at++;
        }
        edges[here.depth] = at;
        spk_term target = SPK_EDGE_TARGET(words[at]);
        path[here.depth] = (char)here.byte;
        if (here.byte == ',' && (terms->nodes[target].flags & SPK_TERM_IS_PENDING)) {
            target = spk_term_after(terms, term, (spk_slice){path, path + here.depth + 1});
        }
        if (target == SPK_NOTHING) {
            i = here.next;
            continue;
        }
        if (here.token >= 0) {
            set_bit(mask, here.token);
        }
        if (here.next > ++i) {
            const spk_term_node *state = &terms->nodes[target];
            edges[here.depth + 1] =
                state->flags & SPK_TERM_PRUNED ? state->edges : spk_term_edges(terms, target);
        }
    }
}

void spk_token_trie_mask(const spk_token_trie *trie, spk_terms *terms, spk_term term,
                         uint64_t *mask) {
    size_t index = 0;
    while (slice_lengths[index] <= terms->nodes[term].open) {
        index++;
    }
    if (index > 0) {
        memcpy(mask, trie->slices[index - 1].mask, trie->words * sizeof *mask);
    } else {
        memset(mask, 0, trie->words * sizeof *mask);
    }
    for (; index < SLICES; index++) {
        walk(&trie->slices[index], terms, term, mask);
    }
}

int32_t spk_token_trie_take(const spk_token_trie *trie, spk_slice *text) {
    int32_t best = -1;
    size_t best_length = 0;
    for (const slice *part = trie->slices; part < trie->slices + SLICES; part++) {
        for (size_t i = 0, end = part->count; i < end;) {
            node here = part->nodes[i];
            if (here.depth >= spk_slice_length(*text) ||
                here.byte > (uint8_t)text->start[here.depth]) {
                break;
            }
            bool matches = here.byte == (uint8_t)text->start[here.depth];
            if (matches && here.token >= 0 && here.depth + 1U >= best_length) {
                best = here.token;
                best_length = here.depth + 1U;
            }
            bool descends = matches && here.next > i + 1;
            end = descends ? here.next : end;
            i = descends ? i + 1 : here.next;
        }
    }
    text->start += best_length;
    return best;
}
