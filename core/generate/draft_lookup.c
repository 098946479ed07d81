/* Drafts from the stream's own tokens: what followed when its last ones were seen before. */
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

static spk_status offer_lookup(spk_stream *stream, spk_draft_offer *offer, spk_error *error) {
    const spk_speculation *speculation = &stream->engine->speculation;
    spk_drafting *drafting = &stream->drafting;
    if (!speculation->looks_up) {
        return SPK_OK;
    }
    int32_t drafts[SPK_MAX_LOOKUP];
    uint32_t matched = 0;
    SPK_TRY(spk_ngram_draft(&drafting->index, stream->tokens.ids, (uint32_t)stream->tokens.count,
                            drafts, offer->most, &matched, error));
    uint32_t count = matched > 0 ? count_allowed(&stream->guide, drafts, offer->most) : 0;
    if (count == 0) {
        return SPK_OK;
    }
    drafting->grade = matched <= 2 ? 0 : matched <= 4 ? 1 : matched <= 7 ? 2 : SPK_BEST_GRADE;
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
    return SPK_OK;
}

const spk_drafter spk_drafter_lookup = {.offer = offer_lookup, .learn = judge_lookup};
