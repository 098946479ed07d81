/* Drafts by lookup: what followed when the stream's last tokens were seen before, in its own text
 * or in an earlier request. */
#include "core/generate/drafter.h"

#include "loader/base/array.h"
#include "support/fail.h"

/* Those before the first that the constraint forbids. A later drafter begins where this one did. */
static uint32_t count_allowed(spk_guide *guide, const int32_t *drafts, uint32_t count) {
    spk_term start = guide->drafted;
    uint32_t allowed = 0;
    while (allowed < count && spk_guide_take_draft(guide, drafts[allowed])) {
        allowed++;
    }
    guide->drafted = start;
    return allowed;
}

typedef struct lookup {
    uint32_t matched;
    uint32_t count;
    int32_t drafts[SPK_MAX_LOOKUP];
} lookup;

spk_status spk_drafter_index(spk_stream *stream, spk_error *error) {
    static const uint32_t keys[] = {SPK_NGRAM_SHORT_KEY, SPK_NGRAM_LONG_KEY};
    spk_ngram_text own = {stream->tokens.ids, (uint32_t)stream->tokens.count};
    bool looks_up = stream->engine->speculation.looks_up && stream->drafting.most > 0;
    for (size_t i = 0; looks_up && i < SPK_COUNT(keys); i++) {
        if (!spk_ngram_extend(&stream->drafting.indexes[i], keys[i], own)) {
            return spk_fail_memory(error, "the n-gram index");
        }
    }
    return SPK_OK;
}

/* The longest match wins, and on a tie the stream's own. */
static spk_status look_up(spk_stream *stream, uint32_t most, lookup *found, spk_error *error) {
    spk_ngram_text own = {stream->tokens.ids, (uint32_t)stream->tokens.count};
    SPK_TRY(spk_drafter_index(stream, error));
    for (size_t i = 0; i < SPK_COUNT(stream->drafting.indexes); i++) {
        spk_ngram_match match = spk_ngram_find(&stream->drafting.indexes[i], own, own);
        if (match.length > found->matched) {
            *found = (lookup){.matched = match.length, .count = most};
            spk_ngram_continue(own, match, found->drafts, most);
        }
    }
    if (spk_stream_uses_cache(stream)) {
        spk_recollection earlier =
            spk_history_find(&stream->engine->speculation.history, &stream->salt, own, most);
        if (earlier.matched > found->matched) {
            *found = (lookup){.matched = earlier.matched, .count = earlier.sequel.count};
            memcpy(found->drafts, earlier.sequel.tokens, found->count * sizeof(int32_t));
        }
    }
    return SPK_OK;
}

static uint32_t grade_of(uint32_t matched) {
    static const uint32_t longest[SPK_BEST_GRADE] = {2, 4, 7, SPK_NGRAM_LONGEST - 1};
    uint32_t grade = 0;
    while (grade < SPK_BEST_GRADE && matched > longest[grade]) {
        grade++;
    }
    return grade;
}

static spk_status offer_lookup(spk_stream *stream, spk_draft_offer *offer, spk_error *error) {
    const spk_speculation *speculation = &stream->engine->speculation;
    spk_drafting *drafting = &stream->drafting;
    if (!speculation->looks_up) {
        return SPK_OK;
    }
    lookup found = {0};
    SPK_TRY(look_up(stream, offer->most, &found, error));
    const int32_t *drafts = found.drafts;
    uint32_t count = count_allowed(&stream->guide, drafts, found.count);
    if (count == 0) {
        return SPK_OK;
    }
    drafting->grade = grade_of(found.matched);
    drafting->guessed = drafting->count == 0; /* a forced token proves nothing */
    drafting->guess = drafts[0];
    spk_draft_choice choice = {.count = count};
    if (speculation->adaptive) {
        choice = spk_tuner_choose(&speculation->tuner, drafting->grade, offer->streams, count);
    }
    if (choice.count > drafting->count) {
        drafting->drafter = &spk_drafter_lookup;
        drafting->count = choice.count;
        memcpy(drafting->tokens + 1, drafts, choice.count * sizeof *drafts);
        offer->rate = choice.rate;
    }
    return SPK_OK;
}

/* What came from the prefix cache was remembered with the request that it came from. */
void spk_drafter_remember(spk_stream *stream) {
    spk_speculation *speculation = &stream->engine->speculation;
    if (speculation->looks_up && spk_stream_uses_cache(stream) && stream->info.generated > 0 &&
        !stream->drafting.is_remembered) {
        uint32_t cached = stream->info.prompt_cached;
        uint32_t first = cached - SPK_MIN(cached, SPK_NGRAM_LONGEST);
        spk_ngram_text text = {stream->tokens.ids + first, (uint32_t)stream->tokens.count - first};
        if (!spk_history_add(&speculation->history, &stream->salt, text)) {
            spk_report(&stream->engine->reporter, SPK_LOG_WARNING,
                       "Memory ran out, so earlier requests no longer give drafts.");
        }
        stream->drafting.is_remembered = true;
    }
}

/* A lookup is free, so it is judged even when it was not worth a row. */
static spk_status judge_lookup(spk_stream *stream, uint32_t first_row, uint32_t advance,
                               spk_error *error) {
    (void)first_row;
    (void)error;
    spk_drafting *drafting = &stream->drafting;
    spk_tuner *tuner = &stream->engine->speculation.tuner;
    if (drafting->drafter == &spk_drafter_lookup) {
        spk_tuner_note_outcome(tuner, drafting->grade, drafting->count, advance - 1);
    } else if (drafting->guessed) {
        bool right = stream->tokens.ids[stream->position - advance + 1] == drafting->guess;
        spk_tuner_note_outcome(tuner, drafting->grade, 1, right);
    }
    drafting->guessed = false;
    if (stream->info.state != SPK_STREAM_RUNNING && !stream->is_collected) {
        spk_drafter_remember(stream);
    }
    return SPK_OK;
}

const spk_drafter spk_drafter_lookup = {.offer = offer_lookup, .learn = judge_lookup};
