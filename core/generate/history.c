/* Keeps the latest tokens of each salt, within fixed limits. */
#include "core/generate/history.h"

#include "loader/base/array.h"

#include <stdlib.h>
#include <string.h>

#define END_OF_REQUEST (-1)
#define HALF (SPK_HISTORY_SALT_TOKENS / 2)

static void forget(spk_history_text *text) {
    spk_history_text old = *text;
    *text = (spk_history_text){0};
    free(old.tokens);
    spk_ngram_free(&old.index);
}

static uint32_t place_of(const spk_history *history, const spk_salt *salt) {
    uint32_t place = 0;
    while (place < SPK_HISTORY_SALTS &&
           (history->texts[place].used_at == 0 ||
            memcmp(&history->texts[place].salt, salt, sizeof *salt) != 0)) {
        place++;
    }
    return place;
}

static spk_history_text *least_recent(spk_history *history, bool may_be_empty) {
    spk_history_text *oldest = NULL;
    for (spk_history_text *text = history->texts; text < history->texts + SPK_HISTORY_SALTS;
         text++) {
        if ((may_be_empty || text->used_at > 0) && (!oldest || text->used_at < oldest->used_at)) {
            oldest = text;
        }
    }
    return oldest;
}

static size_t total_capacity(const spk_history *history) {
    size_t total = 0;
    for (uint32_t i = 0; i < SPK_HISTORY_SALTS; i++) {
        total += history->texts[i].capacity;
    }
    return total;
}

static bool append(spk_history_text *text, spk_ngram_text request) {
    uint32_t count = SPK_MIN(request.count, HALF - 1);
    if (text->count + count + 1 > SPK_HISTORY_SALT_TOKENS) {
        memmove(text->tokens, text->tokens + text->count - HALF, HALF * sizeof *text->tokens);
        text->count = HALF;
        spk_ngram_free(&text->index);
    }
    if (!SPK_RESERVE(text->tokens, text->capacity, text->count + count + 1)) {
        return false;
    }
    memcpy(text->tokens + text->count, request.tokens + request.count - count,
           count * sizeof *text->tokens);
    text->count += count;
    text->tokens[text->count++] = END_OF_REQUEST;
    return spk_ngram_extend(&text->index, SPK_NGRAM_LONG_KEY,
                            (spk_ngram_text){text->tokens, text->count});
}

bool spk_history_add(spk_history *history, const spk_salt *salt, spk_ngram_text request) {
    if (request.count <= SPK_NGRAM_LONG_KEY) {
        return true;
    }
    uint32_t place = place_of(history, salt);
    bool is_known = place < SPK_HISTORY_SALTS;
    spk_history_text *text = is_known ? &history->texts[place] : least_recent(history, true);
    if (!is_known) {
        forget(text);
    }
    text->salt = *salt;
    text->used_at = ++history->clock;
    bool kept = append(text, request);
    if (!kept) {
        forget(text);
    }
    while (total_capacity(history) > SPK_HISTORY_TOKENS) {
        forget(least_recent(history, false));
    }
    return kept;
}

spk_recollection spk_history_find(const spk_history *history, const spk_salt *salt,
                                  spk_ngram_text recent, uint32_t most) {
    uint32_t place = place_of(history, salt);
    if (place == SPK_HISTORY_SALTS) {
        return (spk_recollection){0};
    }
    const spk_history_text *text = &history->texts[place];
    spk_ngram_match match =
        spk_ngram_find(&text->index, (spk_ngram_text){text->tokens, text->count}, recent);
    spk_ngram_text sequel = {text->tokens + match.next, 0};
    while (match.length > 0 && sequel.count < most &&
           sequel.tokens[sequel.count] != END_OF_REQUEST) {
        sequel.count++;
    }
    return (spk_recollection){sequel.count > 0 ? match.length : 0, sequel};
}

void spk_history_free(spk_history *history) {
    for (uint32_t i = 0; i < SPK_HISTORY_SALTS; i++) {
        forget(&history->texts[i]);
    }
}
