/* Byte-pair encoding of one word: a linked list of symbols, and a heap of their possible merges. */
#include "core/text/tokenizer/merge.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>

#define FIRST_WINDOW 16384U /* bytes */

typedef struct spk_symbol {
    int32_t id;     /* -1 for a character that the vocabulary lacks */
    uint32_t start; /* its bytes in the word */
    uint32_t end;
    int32_t previous; /* -1 at either end */
    int32_t next;
    int32_t merged; /* what it would make with the next one, or -1 */
    uint32_t rank;  /* of that merge; an entry in the queue with another rank is stale */
} spk_symbol;

static void push(spk_merger *merger, uint64_t entry) {
    size_t at = merger->queue_count++;
    for (; at > 0 && merger->queue[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        merger->queue[at] = merger->queue[(at - 1) / 2];
    }
    merger->queue[at] = entry;
}

static uint64_t pop(spk_merger *merger) {
    uint64_t *queue = merger->queue;
    uint64_t lowest = queue[0];
    size_t count = --merger->queue_count;
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        for (size_t ahead = 7; ahead <= 23; ahead += 8) { /* all that is three levels down */
            __builtin_prefetch(&queue[SPK_MIN(8 * child + ahead, count)]);
        }
        child += child + 1 < count && queue[child + 1] < queue[child];
        if (queue[child] >= queue[count]) {
            break;
        }
        queue[at] = queue[child];
        at = child;
    }
    queue[at] = queue[count];
    return lowest;
}

/* Queues the merge of a symbol with the next, if there is one. */
static void consider(spk_merger *merger, int32_t at) {
    const spk_vocabulary *vocabulary = merger->vocabulary;
    spk_symbol *left = &merger->symbols[at];
    left->merged = -1;
    if (left->next < 0) {
        return;
    }
    const spk_symbol *right = &merger->symbols[left->next];
    spk_pair merge = {.id = -1};
    if (vocabulary->merges_by_score) {
        merge.id =
            spk_vocabulary_find(vocabulary, merger->word + left->start, right->end - left->start);
        merge.rank = merge.id >= 0 ? vocabulary->tokens[merge.id].rank : 0;
    } else if (left->id >= 0 && right->id >= 0) {
        const spk_pair *listed = spk_pair_map_find(&vocabulary->merges, left->id, right->id);
        merge = listed ? *listed : merge;
    }
    if (spk_vocabulary_may_produce(vocabulary, merge.id)) {
        left->merged = merge.id;
        left->rank = merge.rank;
        push(merger, (uint64_t)merge.rank << 32 | (uint32_t)at);
    }
}

static void merge_all(spk_merger *merger) {
    spk_symbol *symbols = merger->symbols;
    for (size_t at = 0; at < merger->symbol_count; at++) {
        consider(merger, (int32_t)at);
    }
    while (merger->queue_count > 0) {
        uint64_t entry = pop(merger);
        /* In a very long word each symbol is a miss of the cache, and one of these comes next. */
        for (size_t next = 0; next < SPK_MIN(merger->queue_count, 3); next++) {
            __builtin_prefetch(&symbols[merger->queue[next] & INT32_MAX]);
        }
        int32_t at = (int32_t)(entry & INT32_MAX);
        spk_symbol *left = &symbols[at];
        if (left->merged < 0 || left->rank != entry >> 32) {
            continue;
        }
        spk_symbol *right = &symbols[left->next];
        right->merged = -1;
        left->id = left->merged;
        left->end = right->end;
        left->next = right->next;
        if (left->next >= 0) {
            symbols[left->next].previous = at;
        }
        consider(merger, at);
        if (left->previous >= 0) {
            consider(merger, left->previous);
        }
    }
}

static int32_t find_character(const spk_vocabulary *vocabulary, const char *text,
                              spk_character character) {
    if (character.point >= 0 && character.point < SPK_ALPHABET_END) {
        return vocabulary->character_ids[character.point];
    }
    int32_t id = spk_vocabulary_find(vocabulary, text, character.length);
    return spk_vocabulary_may_produce(vocabulary, id) ? id : -1;
}

static void list_characters(spk_merger *merger, spk_string word) {
    const spk_vocabulary *vocabulary = merger->vocabulary;
    /* As in the tokenizers library, a character that nothing can stand for is left out, and its
     * neighbours may merge. */
    bool keeps_all =
        vocabulary->unknown >= 0 || vocabulary->byte_fallback || vocabulary->merges_by_score;
    int32_t count = 0;
    for (uint32_t at = 0; at < word.length;) {
        spk_character character = spk_character_first(word.data + at, word.length - at);
        int32_t id = find_character(vocabulary, word.data + at, character);
        if (id >= 0 || keeps_all) {
            merger->symbols[count] = (spk_symbol){.id = id,
                                                  .start = at,
                                                  .end = at + character.length,
                                                  .previous = count - 1,
                                                  .next = count + 1};
            count++;
        }
        at += character.length;
    }
    if (count > 0) {
        merger->symbols[count - 1].next = -1;
    }
    merger->symbol_count = (size_t)count;
}

/* Writes the byte tokens of a symbol; none, unless all of them exist. */
static size_t spell_in_bytes(const spk_merger *merger, const spk_symbol *symbol, int32_t *ids) {
    size_t count = symbol->end - symbol->start;
    for (size_t at = 0; at < count; at++) {
        ids[at] = merger->vocabulary->byte_ids[(uint8_t)merger->word[symbol->start + at]];
        if (ids[at] < 0) {
            return 0;
        }
    }
    return count;
}

/* Writes the symbols that start before `cut`. Gives the first of the others, or NULL. */
static const spk_symbol *write_ids(spk_merger *merger, size_t cut, spk_token_list *tokens) {
    const spk_vocabulary *vocabulary = merger->vocabulary;
    for (int32_t at = merger->symbol_count > 0 ? 0 : -1; at >= 0; at = merger->symbols[at].next) {
        const spk_symbol *symbol = &merger->symbols[at];
        if (symbol->start >= cut) {
            return symbol;
        }
        int32_t *ids = tokens->ids + tokens->count;
        ids[0] = symbol->id;
        size_t count = symbol->id >= 0 ? 1 : spell_in_bytes(merger, symbol, ids);
        bool unknown = count == 0;
        if (unknown && vocabulary->unknown >= 0 &&
            !(merger->after_unknown && vocabulary->fuses_unknown)) {
            ids[count++] = vocabulary->unknown;
        }
        merger->after_unknown = unknown;
        tokens->count += count;
    }
    return NULL;
}

static spk_status merge_window(spk_merger *merger, spk_string text, spk_token_list *tokens,
                               spk_error *error) {
    /* Each merge takes an entry from the queue and adds at most two. */
    if (text.length > INT32_MAX ||
        !SPK_RESERVE(merger->symbols, merger->symbol_capacity, text.length) ||
        !SPK_RESERVE(merger->queue, merger->queue_capacity, 2 * text.length) ||
        !SPK_RESERVE(tokens->ids, tokens->capacity, tokens->count + text.length)) {
        return spk_fail_memory(error, "the text's tokens");
    }
    merger->word = text.data;
    list_characters(merger, text);
    merge_all(merger);
    return SPK_OK;
}

/* A symbol takes some 40 bytes, so a long word is merged a window at a time. The next window starts
 * at a symbol in this one's last eighth. If it begins with that same symbol, then no merge would
 * have crossed the cut, and the result is the whole word's. Otherwise `agree` stays false. */
static spk_status merge_in_windows(spk_merger *merger, spk_string word, size_t window,
                                   spk_token_list *tokens, bool *agree, spk_error *error) {
    merger->after_unknown = false;
    for (uint32_t expected = 0;;) { /* the length of the first symbol */
        bool is_last = word.length <= window;
        spk_string text = {word.data, SPK_MIN(word.length, window)};
        SPK_TRY(merge_window(merger, text, tokens, error));
        if (expected && (merger->symbol_count == 0 || merger->symbols[0].end != expected)) {
            return SPK_OK;
        }
        const spk_symbol *next = write_ids(merger, is_last ? window : window - window / 8, tokens);
        SPK_TRY(spk_token_list_check_limit(tokens, error));
        if (!next) {
            *agree = is_last;
            return SPK_OK;
        }
        expected = next->end - next->start;
        word = (spk_string){word.data + next->start, word.length - next->start};
    }
}

spk_status spk_merger_encode(spk_merger *merger, spk_string word, spk_token_list *tokens,
                             spk_error *error) {
    const spk_vocabulary *vocabulary = merger->vocabulary;
    if (vocabulary->prefers_whole_words) {
        int32_t id = spk_vocabulary_find(vocabulary, word.data, word.length);
        if (spk_vocabulary_may_produce(vocabulary, id)) {
            return spk_token_list_append(tokens, &id, 1, error);
        }
    }
    size_t count = tokens->count;
    bool agree = false;
    for (size_t window = FIRST_WINDOW; !agree; window *= 4) {
        tokens->count = count;
        SPK_TRY(merge_in_windows(merger, word, window, tokens, &agree, error));
    }
    return SPK_OK;
}

/* For each character of the alphabet, the characters of the longest token that has it. */
static void find_longest(const spk_vocabulary *vocabulary, size_t longest[SPK_ALPHABET_END]) {
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        spk_string text = vocabulary->tokens[id].spelling;
        size_t count = 0;
        for (size_t at = 0; at < text.length; count++) {
            at += spk_character_first(text.data + at, text.length - at).length;
        }
        for (size_t at = 0; at < text.length;) {
            spk_character character = spk_character_first(text.data + at, text.length - at);
            if (character.point >= 0 && character.point < SPK_ALPHABET_END) {
                longest[character.point] = SPK_MAX(longest[character.point], count);
            }
            at += character.length;
        }
    }
}

/* A byte whose longest token has N bytes makes up at least 1/N of the token that it ends in. */
spk_status spk_merger_check_limit(const spk_merger *merger, spk_string word,
                                  const spk_token_list *tokens, spk_error *error) {
    if (tokens->limit == 0 || word.length <= tokens->limit) {
        return SPK_OK;
    }
    size_t longest[SPK_ALPHABET_END] = {0};
    find_longest(merger->vocabulary, longest);
    size_t counts[UINT8_MAX + 1] = {0};
    for (size_t at = 0; at < word.length; at++) {
        counts[(uint8_t)word.data[at]]++;
    }
    spk_token_list least = *tokens;
    for (size_t byte = 0; byte < SPK_COUNT(counts); byte++) {
        int32_t point = spk_alphabet_point((uint8_t)byte);
        if (merger->vocabulary->character_ids[point] >= 0 && longest[point] > 0) {
            least.count += counts[byte] / longest[point];
        }
    }
    return spk_token_list_check_limit(&least, error);
}

void spk_merger_free(spk_merger *merger) {
    free(merger->symbols);
    free(merger->queue);
}
