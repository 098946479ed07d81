/* Asks the drafters for each stream's drafts. The two that have no guessing to do are here. */
#include "core/generate/drafter.h"

#include "core/generate/hidden.h"
#include "loader/base/array.h"
#include "support/fail.h"

/* The drafts that could be used: within the step's rows, the reply's length and the context. */
static uint32_t room_for_drafts(const spk_stream *stream, uint32_t rows) {
    if (stream->position + 1 != stream->tokens.count) {
        return 0;
    }
    uint64_t reply_left = (uint64_t)(stream->max_tokens - stream->info.generated - 1);
    uint32_t context_left = stream->engine->context - stream->position - 1;
    uint32_t most = SPK_MIN(SPK_MIN(stream->drafting.most, rows - 1), context_left);
    return (uint32_t)SPK_MIN(most, reply_left);
}

static const spk_drafter constraint;
static const spk_drafter script;

static spk_status offer_forced(spk_stream *stream, spk_draft_offer *offer, spk_error *error) {
    (void)error;
    spk_drafting *drafting = &stream->drafting;
    drafting->count = spk_guide_force_drafts(&stream->guide, drafting->tokens + 1, offer->most);
    drafting->drafter = &constraint;
    return SPK_OK;
}

static spk_status offer_script(spk_stream *stream, spk_draft_offer *offer, spk_error *error) {
    (void)error;
    spk_drafting *drafting = &stream->drafting;
    if (drafting->script) {
        size_t next = SPK_MIN(stream->info.generated, drafting->script_count);
        drafting->drafter = &script;
        drafting->count = (uint32_t)SPK_MIN(offer->most, drafting->script_count - next);
        memcpy(drafting->tokens + 1, drafting->script + next, drafting->count * sizeof(int32_t));
    }
    return SPK_OK;
}

static const spk_drafter constraint = {.offer = offer_forced};
static const spk_drafter script = {.offer = offer_script};

/* The constraint is first, as it begins the step's drafts. */
static const spk_drafter *const drafters[] = {&constraint, &spk_drafter_lookup,
                                              &spk_drafter_network, &script};

static spk_status plan_stream(spk_stream *stream, uint32_t streams, uint32_t rows,
                              spk_error *error) {
    spk_drafting *drafting = &stream->drafting;
    spk_draft_offer offer = {.streams = streams, .most = room_for_drafts(stream, rows)};
    drafting->tokens[0] = stream->tokens.ids[stream->position];
    drafting->count = drafting->made = 0;
    for (size_t i = 0; offer.most > 0 && i < SPK_COUNT(drafters); i++) {
        SPK_TRY(drafters[i]->offer(stream, &offer, error));
    }
    if (drafting->count == 0 ||
        !spk_stream_reserve(stream, stream->position + 1 + drafting->count)) {
        drafting->drafter = NULL;
        drafting->count = 0;
    }
    return SPK_OK;
}

spk_status spk_drafter_propose(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                               uint32_t rows, spk_error *error) {
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(plan_stream(streams[i], count, rows, error));
    }
    for (size_t d = 0; d < SPK_COUNT(drafters); d++) {
        spk_stream *taken[SPK_MAX_PARALLEL];
        uint32_t taken_count = 0;
        for (uint32_t i = 0; drafters[d]->draft && i < count; i++) {
            if (streams[i]->drafting.drafter == drafters[d]) {
                taken[taken_count++] = streams[i];
            }
        }
        SPK_TRY(taken_count ? drafters[d]->draft(engine, taken, taken_count, rows, error) : SPK_OK);
    }
    SPK_TRY(spk_hidden_keep(engine, error));
    /* States that will probably have to wait come to the host with the step's other results. */
    for (uint32_t i = 0; spk_engine_passes_hidden(engine) && i < count; i++) {
        engine->runners[SPK_TARGET].reads_hidden |= streams[i]->drafting.made == 0;
    }
    return SPK_OK;
}

spk_status spk_drafter_learn(spk_stream *stream, uint32_t first_row, uint32_t advance,
                             spk_error *error) {
    for (size_t i = 0; i < SPK_COUNT(drafters); i++) {
        if (drafters[i]->learn) {
            SPK_TRY(drafters[i]->learn(stream, first_row, advance, error));
        }
    }
    return SPK_OK;
}
