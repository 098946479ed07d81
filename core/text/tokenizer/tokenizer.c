/* Text to token ids: added tokens are found, and what lies between them is normalized, split into
 * words and merged. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

/* Files often name only one end token, though the chat format closes its turns with another. */
/* clang-format off */
static const char *const END_NAMES[] = {
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|end_of_turn|>",
    "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>",         /* Llama */
    "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>",  /* Gemma */
    "<|return|>", "<|call|>",                                 /* Harmony */
    "<|flush|>", "<|calls|>",                                 /* Solar */
    "<|EOT|>", "<｜end▁of▁sentence｜>",                        /* DeepSeek */
    "<|END_OF_TURN_TOKEN|>", "<EOT>", "<end_of_utterance>", "[e~[",
};
/* clang-format on */

spk_status spk_token_list_check_limit(const spk_token_list *list, spk_error *error) {
    if (list->limit > 0 && list->count > list->limit) {
        return spk_fail(error, SPK_ERROR_CONTEXT, "the text has more than %zu tokens. Shorten it.",
                        list->limit);
    }
    return SPK_OK;
}

spk_status spk_token_list_append(spk_token_list *list, const int32_t *ids, size_t count,
                                 spk_error *error) {
    if (count == 0) {
        return SPK_OK;
    }
    if (!SPK_RESERVE(list->ids, list->capacity, list->count + count)) {
        return spk_fail_memory(error, "a list of tokens");
    }
    memcpy(list->ids + list->count, ids, count * sizeof *ids);
    list->count += count;
    return spk_token_list_check_limit(list, error);
}

spk_status spk_tokenizer_create(spk_tokenizer **tokenizer, spk_error *error) {
    *tokenizer = calloc(1, sizeof **tokenizer);
    return *tokenizer ? SPK_OK : spk_fail_memory(error, "the tokenizer");
}

void spk_tokenizer_destroy(spk_tokenizer *tokenizer) {
    if (!tokenizer) {
        return;
    }
    spk_vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->added[0].edges.slots);
    free(tokenizer->added[1].edges.slots);
    spk_steps_free(&tokenizer->normalizer);
    spk_steps_free(&tokenizer->splitter);
    free(tokenizer);
}

int32_t spk_tokenizer_checked_id(const spk_tokenizer *tokenizer, int64_t id) {
    return id >= 0 && id < tokenizer->vocabulary.size ? (int32_t)id : -1;
}

static bool has_flag(const spk_tokenizer *tokenizer, int64_t id, uint32_t flag) {
    return spk_tokenizer_checked_id(tokenizer, id) >= 0 &&
           (tokenizer->vocabulary.tokens[id].flags & flag);
}

void spk_tokenizer_mark_end(spk_tokenizer *tokenizer, int64_t id) {
    if (spk_tokenizer_checked_id(tokenizer, id) >= 0) {
        tokenizer->vocabulary.tokens[id].flags |=
            SPK_TOKEN_END | (has_flag(tokenizer, id, SPK_TOKEN_ADDED) ? SPK_TOKEN_CONTROL : 0);
    }
}

static int32_t find_added(const spk_tokenizer *tokenizer, const char *name) {
    int32_t id = spk_vocabulary_find(&tokenizer->vocabulary, name, strlen(name));
    return has_flag(tokenizer, id, SPK_TOKEN_ADDED) ? id : -1;
}

static void mark_ends(spk_tokenizer *tokenizer) {
    for (size_t at = 0; at < SPK_COUNT(END_NAMES); at++) {
        spk_tokenizer_mark_end(tokenizer, find_added(tokenizer, END_NAMES[at]));
    }
    /* Unless it is a control token, this one is HTML. */
    int32_t closing = find_added(tokenizer, "</s>");
    spk_tokenizer_mark_end(tokenizer, spk_tokenizer_is_control(tokenizer, closing) ? closing : -1);
    spk_tokenizer_mark_end(tokenizer, tokenizer->facts.eos);
    /* Harmony and Solar's format close each part of a reply with <|end|>, and go on. */
    int32_t end = find_added(tokenizer, "<|end|>");
    if (end >= 0 &&
        (find_added(tokenizer, "<|channel|>") >= 0 || find_added(tokenizer, "<|flush|>") >= 0)) {
        tokenizer->vocabulary.tokens[end].flags &= ~(uint32_t)SPK_TOKEN_END;
    }
}

static spk_status index_added_tokens(spk_tokenizer *tokenizer, spk_error *error) {
    spk_workspace workspace = {.drops_marks = true};
    spk_status status = SPK_OK;
    for (uint32_t id = 0; id < tokenizer->vocabulary.size && status == SPK_OK; id++) {
        const spk_vocabulary_entry *token = &tokenizer->vocabulary.tokens[id];
        /* Nothing reads these marks, so any bytes serve. */
        spk_marked_text text = {token->spelling.data, token->spelling.data, token->spelling.length};
        bool normalized = token->flags & SPK_TOKEN_NORMALIZED;
        if (normalized) {
            status = spk_normalize(&tokenizer->normalizer, &workspace, &text, error);
        }
        if (status == SPK_OK && (token->flags & SPK_TOKEN_ADDED)) {
            status =
                spk_added_tokens_insert(&tokenizer->added[normalized],
                                        (spk_string){text.data, text.length}, (int32_t)id, error);
        }
    }
    spk_workspace_free(&workspace);
    return status;
}

static bool has_step(const spk_steps *steps, spk_step_kind kind) {
    for (size_t at = 0; at < steps->count; at++) {
        if (steps->items[at].kind == kind) {
            return true;
        }
    }
    return false;
}

static spk_status complete(spk_tokenizer *tokenizer, spk_error *error) {
    spk_vocabulary_facts *facts = &tokenizer->facts;
    facts->size = tokenizer->vocabulary.size;
    facts->adds_bos = facts->adds_bos && facts->bos >= 0;
    mark_ends(tokenizer);
    bool byte_level = has_step(&tokenizer->splitter, SPK_STEP_ALPHABET);
    SPK_TRY(spk_vocabulary_finish(&tokenizer->vocabulary, byte_level, error));
    return index_added_tokens(tokenizer, error);
}

spk_status spk_tokenizer_finish(spk_tokenizer **tokenizer, spk_status status, spk_error *error) {
    if (status == SPK_OK) {
        status = complete(*tokenizer, error);
    }
    if (status != SPK_OK) {
        spk_tokenizer_destroy(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

/* Runs once on the text as given, and again on the normal form of each stretch between tokens. */
static spk_status encode(const spk_tokenizer *tokenizer, spk_workspace *workspace,
                         spk_marked_text text, bool normalized, bool first, spk_token_list *tokens,
                         spk_error *error) {
    for (size_t at = 0; at < text.length; first = false) {
        spk_span found;
        int32_t id = spk_added_tokens_find(&tokenizer->added[normalized], &tokenizer->vocabulary,
                                           text, at, &found);
        spk_marked_text before = {text.data + at, text.marks + at, found.start - at};
        if (normalized) {
            SPK_TRY(spk_split_and_merge(&tokenizer->splitter, workspace,
                                        (spk_string){before.data, before.length}, first, tokens,
                                        error));
        } else {
            SPK_TRY(spk_normalize(&tokenizer->normalizer, workspace, &before, error));
            SPK_TRY(encode(tokenizer, workspace, before, true, first, tokens, error));
        }
        SPK_TRY(spk_token_list_append(tokens, &id, id >= 0, error));
        at = found.end;
    }
    return SPK_OK;
}

spk_status spk_tokenizer_encode_marked(const spk_tokenizer *tokenizer, const char *text,
                                       const char *marks, size_t length, spk_token_list *tokens,
                                       spk_error *error) {
    if (length > SPK_TEXT_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the text has %zu bytes, and the tokenizer takes %s. Give it in parts.",
                        length, spk_label_size(SPK_TEXT_LIMIT).text);
    }
    size_t count_before = tokens->count;
    spk_workspace workspace = {.merger.vocabulary = &tokenizer->vocabulary,
                               .drops_marks = !tokenizer->added[1].edges.slots};
    spk_status status = encode(tokenizer, &workspace, (spk_marked_text){text, marks, length}, false,
                               true, tokens, error);
    if (status != SPK_OK) {
        tokens->count = count_before;
    }
    spk_workspace_free(&workspace);
    return status;
}

spk_status spk_tokenizer_encode(const spk_tokenizer *tokenizer, const char *text, size_t length,
                                const spk_span *literal, size_t literal_count,
                                spk_token_list *tokens, spk_error *error) {
    char *marks = calloc(length + 1, 1);
    if (!marks) {
        return spk_fail_memory(error, "the text's tokens");
    }
    for (size_t at = 0; at < literal_count; at++) {
        size_t end = SPK_MIN(literal[at].end, length);
        if (literal[at].start < end) {
            memset(marks + literal[at].start, SPK_TEXT_LITERAL, end - literal[at].start);
        }
    }
    spk_status status = spk_tokenizer_encode_marked(tokenizer, text, marks, length, tokens, error);
    free(marks);
    return status;
}

spk_status spk_tokenizer_find(const spk_tokenizer *tokenizer, const char *text, int32_t *id,
                              spk_error *error) {
    spk_token_list list = {0};
    spk_status status = spk_tokenizer_encode(tokenizer, text, strlen(text), NULL, 0, &list, error);
    *id = list.count == 1 ? list.ids[0] : -1;
    free(list.ids);
    return status;
}

spk_string spk_tokenizer_piece(const spk_tokenizer *tokenizer, int32_t id) {
    return spk_tokenizer_checked_id(tokenizer, id) >= 0 ? tokenizer->vocabulary.tokens[id].piece
                                                        : (spk_string){"", 0};
}

bool spk_tokenizer_is_control(const spk_tokenizer *tokenizer, int32_t id) {
    return has_flag(tokenizer, id, SPK_TOKEN_CONTROL);
}

bool spk_tokenizer_is_end(const spk_tokenizer *tokenizer, int32_t id) {
    return has_flag(tokenizer, id, SPK_TOKEN_END);
}

spk_vocabulary_facts spk_tokenizer_facts(const spk_tokenizer *tokenizer) {
    return tokenizer->facts;
}
