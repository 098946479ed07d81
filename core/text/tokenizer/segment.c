/* Cutting a word into tokens, as the tokenizers library does it. */
#include "core/text/tokenizer/segment.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

#define UNKNOWN_PENALTY 10.0 /* below the least score, for a character that has no token */

static bool has_more_characters(spk_string word, size_t most) {
    for (size_t at = 0; at < word.length; most--) {
        if (most == 0) {
            return true;
        }
        at += spk_character_first(word.data + at, word.length - at).length;
    }
    return false;
}

static int32_t find_longest(const spk_vocabulary *vocabulary, const char *prefix,
                            spk_string *text) {
    for (size_t length = SPK_MIN(text->length, vocabulary->longest); length > 0; length--) {
        int32_t id = spk_vocabulary_find_joined(vocabulary, (spk_string){prefix, strlen(prefix)},
                                                (spk_string){text->data, length});
        if (spk_vocabulary_may_produce(vocabulary, id)) {
            *text = (spk_string){text->data + length, text->length - length};
            return id;
        }
    }
    return -1;
}

spk_status spk_wordpiece_encode(const spk_vocabulary *vocabulary, spk_string word,
                                spk_token_list *tokens, spk_error *error) {
    size_t before = tokens->count;
    size_t limit = tokens->limit;
    spk_status status = SPK_OK;
    bool known = !has_more_characters(word, vocabulary->longest_word);
    tokens->limit = 0; /* the word's tokens may yet become one */
    while (known && word.length > 0 && status == SPK_OK) {
        int32_t id = find_longest(vocabulary, vocabulary->prefixes[tokens->count > before], &word);
        known = id >= 0;
        status = spk_token_list_append(tokens, &id, known, error);
    }
    tokens->limit = limit;
    SPK_TRY(status);
    if (!known) {
        tokens->count = before;
        return spk_token_list_append(tokens, &vocabulary->unknown, vocabulary->unknown >= 0, error);
    }
    return spk_token_list_check_limit(tokens, error);
}

/* The best way to reach a place in the word. */
typedef struct spk_cut {
    double score;
    uint32_t length; /* of its last token; 0 until there is one */
    int32_t id;
} spk_cut;

static void offer(spk_cut *from, size_t length, int32_t id, double score) {
    if (from[length].length == 0 || from->score + score > from[length].score) {
        from[length] = (spk_cut){from->score + score, (uint32_t)length, id};
    }
}

static void offer_tokens(const spk_vocabulary *vocabulary, spk_cut *from, spk_string text) {
    size_t first = spk_character_first(text.data, text.length).length;
    bool has_first = false;
    for (size_t length = 0; length < SPK_MIN(text.length, vocabulary->longest);) {
        length += spk_character_first(text.data + length, text.length - length).length;
        int32_t id = spk_vocabulary_find(vocabulary, text.data, length);
        if (spk_vocabulary_may_produce(vocabulary, id)) {
            offer(from, length, id, vocabulary->scores[id]);
            has_first |= length == first;
        }
    }
    if (!has_first) {
        offer(from, first, vocabulary->unknown, vocabulary->least_score - UNKNOWN_PENALTY);
    }
}

spk_status spk_unigram_encode(const spk_vocabulary *vocabulary, spk_lattice *lattice,
                              spk_string word, spk_token_list *tokens, spk_error *error) {
    if (!SPK_RESERVE(lattice->cuts, lattice->capacity, word.length + 1) ||
        !SPK_RESERVE(tokens->ids, tokens->capacity, tokens->count + word.length)) {
        return spk_fail_memory(error, "the text's tokens");
    }
    spk_cut *cuts = memset(lattice->cuts, 0, (word.length + 1) * sizeof *cuts);
    for (size_t at = 0; at < word.length;) {
        offer_tokens(vocabulary, cuts + at, (spk_string){word.data + at, word.length - at});
        at += spk_character_first(word.data + at, word.length - at).length;
    }
    /* From the last token back. Unknown ones in a row become one. */
    int32_t *end = tokens->ids + tokens->count + word.length;
    int32_t *first = end;
    for (size_t at = word.length; at > 0; at -= cuts[at].length) {
        int32_t id = cuts[at].id;
        if (id >= 0 && !(id == vocabulary->unknown && first < end && *first == id)) {
            *--first = id;
        }
    }
    memmove(tokens->ids + tokens->count, first, (size_t)(end - first) * sizeof *first);
    tokens->count += (size_t)(end - first);
    return spk_token_list_check_limit(tokens, error);
}
