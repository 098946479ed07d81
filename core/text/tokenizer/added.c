/* Finding added tokens in text: the leftmost, and there the longest. */
#include "core/text/tokenizer/added.h"

#include "support/fail.h"

/* This bounds the work at each byte of a text. */
#define LENGTH_LIMIT 1024

spk_status spk_added_tokens_insert(spk_added_tokens *added, spk_string text, int32_t id,
                                   spk_error *error) {
    if (text.length > LENGTH_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "added token %d has %zu bytes, and the limit is %d. Is the file damaged?",
                        id, text.length, LENGTH_LIMIT);
    }
    int32_t node = 0;
    for (size_t at = 0; at < text.length; at++) {
        uint8_t byte = (uint8_t)text.data[at];
        const spk_pair *known = spk_pair_map_find(&added->edges, node, byte);
        spk_pair edge = known ? *known : (spk_pair){0, (uint32_t)added->edges.count + 1, -1};
        edge.id = at + 1 == text.length ? id : edge.id;
        if (!spk_pair_map_set(&added->edges, node, byte, edge.rank, edge.id)) {
            return spk_fail_memory(error, "the added tokens");
        }
        added->begins[byte] |= at == 0;
        node = (int32_t)edge.rank;
    }
    return SPK_OK;
}

static bool is_word_character(spk_character character) {
    if (character.point < 0) {
        return false;
    }
    utf8proc_category_t category = utf8proc_category(character.point);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character.point == 0x200C ||
           character.point == 0x200D;
}

static bool stands_alone(spk_marked_text text, size_t start, size_t end) {
    return !(start > 0 && is_word_character(spk_character_last(text.data, start))) &&
           !(end < text.length &&
             is_word_character(spk_character_first(text.data + end, text.length - end)));
}

static int32_t longest_at(const spk_added_tokens *added, const spk_vocabulary *vocabulary,
                          spk_marked_text text, size_t start, size_t *end) {
    int32_t id = -1;
    int32_t node = 0;
    int marks = 0;
    for (size_t at = start; at < text.length; at++) {
        const spk_pair *edge = spk_pair_map_find(&added->edges, node, (uint8_t)text.data[at]);
        if (!edge) {
            break;
        }
        node = (int32_t)edge->rank;
        marks |= text.marks[at];
        if (edge->id >= 0 && !(marks & SPK_TEXT_PLAIN) &&
            !(marks && (vocabulary->tokens[edge->id].flags & SPK_TOKEN_CONTROL))) {
            id = edge->id;
            *end = at + 1;
        }
    }
    return id;
}

int32_t spk_added_tokens_find(const spk_added_tokens *added, const spk_vocabulary *vocabulary,
                              spk_marked_text text, size_t from, spk_span *found) {
    for (size_t start = from; start < text.length; start++) {
        size_t end = 0;
        int32_t id = added->begins[(uint8_t)text.data[start]]
                         ? longest_at(added, vocabulary, text, start, &end)
                         : -1;
        if (id < 0) {
            continue;
        }
        uint32_t flags = vocabulary->tokens[id].flags;
        if ((flags & SPK_TOKEN_WHOLE_WORD) && !stands_alone(text, start, end)) {
            start = end - 1;
            continue;
        }
        if (flags & SPK_TOKEN_STRIPS_LEFT) {
            start -= spk_trailing_space(text.data + from, start - from);
        }
        if (flags & SPK_TOKEN_STRIPS_RIGHT) {
            end += spk_leading_space(text.data + end, text.length - end);
        }
        *found = (spk_span){start, end};
        return id;
    }
    *found = (spk_span){text.length, text.length};
    return -1;
}
