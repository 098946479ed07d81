/* The tokens of a model, and the rules by which two of them merge. */
#include "core/text/tokenizer/vocabulary.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HASH_START 0xCBF29CE484222325U
#define LONGEST_PIECE 256U /* bytes that WordPiece and Unigram look at, to bound their work */

static uint64_t hash_more(uint64_t hash, spk_string text) {
    for (size_t at = 0; at < text.length; at++) {
        hash = (hash ^ (uint8_t)text.data[at]) * 0x100000001B3U;
    }
    return hash;
}

/* The slot for the spelling head + tail, which a merge thus need not join. */
static uint32_t *find_slot(const spk_vocabulary *vocabulary, spk_string head, spk_string tail) {
    uint64_t hash = hash_more(hash_more(HASH_START, head), tail);
    for (size_t at = (size_t)(hash ^ hash >> 32);; at++) {
        uint32_t *slot = &vocabulary->index[at & vocabulary->index_mask];
        if (*slot == 0) {
            return slot;
        }
        spk_string spelling = vocabulary->tokens[*slot - 1].spelling;
        if (spelling.length == head.length + tail.length &&
            memcmp(spelling.data, head.data, head.length) == 0 &&
            memcmp(spelling.data + head.length, tail.data, tail.length) == 0) {
            return slot;
        }
    }
}

int32_t spk_vocabulary_find(const spk_vocabulary *vocabulary, const char *text, size_t length) {
    return (int32_t)*find_slot(vocabulary, (spk_string){text, length}, (spk_string){"", 0}) - 1;
}

int32_t spk_vocabulary_find_joined(const spk_vocabulary *vocabulary, spk_string head,
                                   spk_string tail) {
    return (int32_t)*find_slot(vocabulary, head, tail) - 1;
}

spk_status spk_vocabulary_use_scores(spk_vocabulary *vocabulary, spk_error *error) {
    vocabulary->model = SPK_MODEL_UNIGRAM;
    vocabulary->scores = spk_arena_allocate(&vocabulary->arena, vocabulary->size, sizeof(double));
    return vocabulary->scores ? SPK_OK : spk_fail_memory(error, "the vocabulary");
}

spk_status spk_vocabulary_create(spk_vocabulary *vocabulary, size_t size, spk_error *error) {
    if (size == 0) {
        return spk_fail(error, SPK_ERROR_FORMAT, "the vocabulary is empty. Fetch the model again.");
    }
    if (size > SPK_VOCABULARY_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the vocabulary has %zu ids, and the limit is %d. Is the file damaged?",
                        size, SPK_VOCABULARY_LIMIT);
    }
    size_t slots = 64;
    while (slots < size * 2) {
        slots *= 2;
    }
    vocabulary->tokens = spk_arena_allocate(&vocabulary->arena, size, sizeof(spk_vocabulary_entry));
    vocabulary->index = spk_arena_allocate(&vocabulary->arena, slots, sizeof(uint32_t));
    if (!vocabulary->tokens || !vocabulary->index) {
        return spk_fail_memory(error, "the vocabulary");
    }
    vocabulary->size = (uint32_t)size;
    vocabulary->index_mask = slots - 1;
    vocabulary->unknown = -1;
    return SPK_OK;
}

void spk_vocabulary_free(spk_vocabulary *vocabulary) {
    spk_arena_free(&vocabulary->arena);
    free(vocabulary->merges.slots);
}

spk_status spk_vocabulary_set(spk_vocabulary *vocabulary, int64_t id, spk_string spelling,
                              uint32_t flags, spk_error *error) {
    if (id < 0 || id >= vocabulary->size || vocabulary->tokens[id].spelling.data) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the token \"%.60s\" has no id of its own. Fetch the model again.",
                        spelling.data);
    }
    const char *copy = spk_arena_text(&vocabulary->arena, spelling.data, spelling.length);
    if (!copy) {
        return spk_fail_memory(error, "the vocabulary");
    }
    vocabulary->tokens[id] =
        (spk_vocabulary_entry){.spelling = {copy, spelling.length}, .flags = flags};
    uint32_t *slot = find_slot(vocabulary, spelling, (spk_string){"", 0});
    /* Of two tokens that are spelled alike, BPE needs the learned one. */
    if (flags != 0 && (*slot == 0 || (flags & SPK_TOKEN_LEARNED))) {
        *slot = (uint32_t)id + 1;
    }
    return SPK_OK;
}

spk_status spk_vocabulary_add_merge(spk_vocabulary *vocabulary, uint32_t rank, spk_string left,
                                    spk_string right, spk_error *error) {
    int32_t left_id = spk_vocabulary_find(vocabulary, left.data, left.length);
    int32_t right_id = spk_vocabulary_find(vocabulary, right.data, right.length);
    int32_t id = spk_vocabulary_find_joined(vocabulary, left, right);
    if (left_id < 0 || right_id < 0 || id < 0) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "merge %u needs a token that the vocabulary lacks. Fetch the model again.",
                        rank + 1);
    }
    return spk_pair_map_set(&vocabulary->merges, left_id, right_id, rank, id)
               ? SPK_OK
               : spk_fail_memory(error, "the vocabulary's merges");
}

spk_status spk_vocabulary_add_merge_line(spk_vocabulary *vocabulary, uint32_t rank, spk_string line,
                                         spk_error *error) {
    const char *space = line.length > 1 ? memchr(line.data + 1, ' ', line.length - 1) : NULL;
    if (!space) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "merge %u is not a pair of tokens. Fetch the model again.", rank + 1);
    }
    spk_string left = {line.data, (size_t)(space - line.data)};
    spk_string right = {space + 1, line.length - left.length - 1};
    return spk_vocabulary_add_merge(vocabulary, rank, left, right, error);
}

/* A spelling that strays from the alphabet stands for itself. */
static spk_string decode_alphabet(spk_string spelling, char *piece) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        spk_character character = spk_character_first(spelling.data + at, spelling.length - at);
        int32_t byte = spk_alphabet_byte(character.point);
        if (byte < 0) {
            return spelling;
        }
        piece[length++] = (char)byte;
        at += character.length;
    }
    return (spk_string){piece, length};
}

static spk_string decode_spaces(spk_string spelling, char *piece) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length; length++) {
        bool mark = strncmp(spelling.data + at, SPK_SPACE_MARK, strlen(SPK_SPACE_MARK)) == 0;
        piece[length] = mark ? ' ' : spelling.data[at];
        at += mark ? strlen(SPK_SPACE_MARK) : 1;
    }
    return (spk_string){piece, length};
}

/* WordPiece that marks a word's later tokens: each of the others has a space before it. */
static spk_string decode_affixed(spk_string spelling, const char *prefix, char *piece) {
    size_t length = strlen(prefix);
    if (spelling.length > length && memcmp(spelling.data, prefix, length) == 0) {
        return (spk_string){spelling.data + length, spelling.length - length};
    }
    piece[0] = ' ';
    memcpy(piece + 1, spelling.data, spelling.length);
    return (spk_string){piece, spelling.length + 1};
}

static void measure_tokens(spk_vocabulary *vocabulary) {
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        if (vocabulary->tokens[id].flags & SPK_TOKEN_LEARNED) {
            size_t length = SPK_MIN(vocabulary->tokens[id].spelling.length, LONGEST_PIECE);
            vocabulary->longest = SPK_MAX(vocabulary->longest, length);
            double score = vocabulary->scores ? vocabulary->scores[id] : 0;
            vocabulary->least_score = SPK_MIN(vocabulary->least_score, score);
        }
    }
}

/* Also gives each byte token its piece, in `pieces`, which has two zeroed bytes for each. */
static void index_characters(spk_vocabulary *vocabulary, char *pieces) {
    char text[8];
    for (int32_t point = 0; point < SPK_ALPHABET_END; point++) {
        size_t length = (size_t)utf8proc_encode_char(point, (uint8_t *)text);
        int32_t id = spk_vocabulary_find(vocabulary, text, length);
        bool learned = id >= 0 && (vocabulary->tokens[id].flags & SPK_TOKEN_LEARNED);
        vocabulary->character_ids[point] = learned ? id : -1;
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        size_t length = (size_t)snprintf(text, sizeof text, "<0x%02X>", byte);
        int32_t id = vocabulary->byte_fallback ? spk_vocabulary_find(vocabulary, text, length) : -1;
        vocabulary->byte_ids[byte] = id;
        if (id >= 0) {
            pieces[2 * byte] = (char)byte;
            vocabulary->tokens[id].piece = (spk_string){pieces + 2 * byte, 1};
            /* Or the text "<0x41>" could merge into the token for "A". */
            vocabulary->tokens[id].flags &= ~(uint32_t)SPK_TOKEN_LEARNED;
        }
    }
}

spk_status spk_vocabulary_finish(spk_vocabulary *vocabulary, bool byte_level, spk_error *error) {
    measure_tokens(vocabulary);
    bool is_affixed = vocabulary->model == SPK_MODEL_WORDPIECE && !*vocabulary->prefixes[0];
    size_t total = 2 * 256;
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        total += vocabulary->tokens[id].spelling.length + 1 + is_affixed;
    }
    char *room = spk_arena_allocate(&vocabulary->arena, total, 1);
    if (!room) {
        return spk_fail_memory(error, "the vocabulary");
    }
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        spk_vocabulary_entry *token = &vocabulary->tokens[id];
        if (token->flags == 0 || !token->spelling.data) {
            token->piece = (spk_string){"", 0};
        } else if ((token->flags & SPK_TOKEN_CONTROL) ||
                   (byte_level && !(token->flags & SPK_TOKEN_LEARNED))) {
            token->piece = token->spelling;
        } else if (is_affixed) {
            token->piece = decode_affixed(token->spelling, vocabulary->prefixes[1], room);
        } else {
            token->piece = (byte_level ? decode_alphabet : decode_spaces)(token->spelling, room);
        }
        room += token->spelling.length + 1 + is_affixed;
    }
    index_characters(vocabulary, room);
    return SPK_OK;
}
