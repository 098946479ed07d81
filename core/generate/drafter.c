/* Decides how many tokens each stream drafts, and drafts those that need no network. */
#include "core/generate/drafter.h"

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

static uint32_t draft_from_script(spk_stream *stream, uint32_t most) {
    spk_drafting *drafting = &stream->drafting;
    uint32_t count = 0;
    while (count < most && stream->info.generated + count < drafting->script_count) {
        drafting->tokens[1 + count] = drafting->script[stream->info.generated + count];
        count++;
    }
    return count;
}

static spk_status draft_by_lookup(spk_stream *stream, uint32_t *most, spk_error *error) {
    spk_drafting *drafting = &stream->drafting;
    uint32_t matched = 0;
    SPK_TRY(spk_ngram_draft(&drafting->index, stream->tokens.ids, (uint32_t)stream->tokens.count,
                            drafting->tokens + 1, *most, &matched, error));
    drafting->grade = matched <= 2 ? 0 : matched <= 4 ? 1 : matched <= 7 ? 2 : SPK_BEST_GRADE;
    drafting->guessed = matched > 0;
    *most = matched > 0 ? *most : 0;
    return SPK_OK;
}

/* Of the drafts that were looked up, those before the first that the constraint forbids. */
static uint32_t count_allowed(spk_stream *stream, uint32_t count) {
    uint32_t allowed = 0;
    while (allowed < count &&
           spk_guide_take_draft(&stream->guide, stream->drafting.tokens[1 + allowed])) {
        allowed++;
    }
    return allowed;
}

static spk_status plan_stream(spk_stream *stream, uint32_t streams, uint32_t rows,
                              spk_error *error) {
    spk_speculation *speculation = &stream->engine->speculation;
    spk_drafting *drafting = &stream->drafting;
    uint32_t count = room_for_drafts(stream, rows);
    drafting->tokens[0] = stream->tokens.ids[stream->position];
    drafting->grade = SPK_BEST_GRADE;
    drafting->guessed = false;
    int32_t forced[SPK_MAX_DRAFT];
    uint32_t forced_count = spk_guide_force_drafts(&stream->guide, forced, count);
    bool by_lookup = speculation->source == SPK_DRAFT_NGRAM;
    if (count > 0 && drafting->script) {
        count = draft_from_script(stream, count);
    } else if (count > 0 && by_lookup) {
        SPK_TRY(draft_by_lookup(stream, &count, error));
        count = count_allowed(stream, count);
    }
    if (count > 0 && speculation->adaptive) {
        count = by_lookup ? spk_tuner_choose(&speculation->tuner, drafting->grade, streams, count)
                          : spk_tuner_choose_costly(&speculation->tuner, streams, count,
                                                    stream->position - drafting->position);
    }
    drafting->forced = forced_count > 0 && forced_count >= count && !drafting->script;
    if (drafting->forced) {
        count = forced_count;
        memcpy(drafting->tokens + 1, forced, count * sizeof *forced);
    }
    drafting->count = spk_stream_reserve(stream, stream->position + 1 + count) ? count : 0;
    return SPK_OK;
}

spk_status spk_drafter_propose(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                               uint32_t rows, spk_error *error) {
    spk_stream *needing[SPK_MAX_PARALLEL];
    uint32_t needing_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(plan_stream(streams[i], count, rows, error));
        const spk_drafting *drafting = &streams[i]->drafting;
        if (drafting->count > 0 && !drafting->script && !drafting->forced &&
            engine->network_count > SPK_DRAFTER) {
            needing[needing_count++] = streams[i];
        }
    }
    return needing_count ? spk_drafter_run(engine, needing, needing_count, rows, error) : SPK_OK;
}

spk_status spk_drafter_learn(spk_stream *stream, uint32_t first_row, uint32_t advance,
                             spk_error *error) {
    const spk_drafting *drafting = &stream->drafting;
    spk_tuner *tuner = &stream->engine->speculation.tuner;
    if (drafting->count > 0 && !drafting->forced) {
        spk_tuner_note_outcome(tuner, drafting->grade, drafting->count, advance - 1);
    } else if (drafting->guessed && !drafting->forced) {
        /* A lookup is free, so it is judged even when it was not worth a row. */
        bool right = stream->tokens.ids[stream->position] == drafting->tokens[1];
        spk_tuner_note_outcome(tuner, drafting->grade, 1, right);
    }
    return spk_drafter_follow(stream, first_row, advance, error);
}
