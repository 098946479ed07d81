/* Drafts from a network: a draft model, the MTP block, EAGLE-3 or DFlash.
 *
 * Each has a cache with the target's positions, and what position p holds differs:
 *
 *   a draft model   token p
 *   the MTP block   token p, and the target's hidden state of p - 1 (zeros where there is none)
 *   EAGLE-3         token p + 1, and the target's state of p
 *   DFlash          the target's state of p
 *
 * DFlash then fills in a block. The others draft one by one, each time from their own last token
 * and state. A drafter may fall behind the target, and catches up when it is next asked. */
#include "core/generate/draft_chain.h"
#include "core/generate/draft_head.h"
#include "core/generate/drafter.h"
#include "core/generate/hidden.h"

#include "loader/base/array.h"
#include "support/fail.h"

/* A drafter that is not being asked lags no further than this, if hidden states or window pages
 * have to wait for it. So it has passed one page's snapshot before a step can reach the next. */
#define MOST_LAG (SPK_PAGE_TOKENS - SPK_MAX_LOOKUP - 1U)

static uint32_t block_of(const spk_engine *engine) {
    return engine->speculation.model ? engine->speculation.model->draft.block : 0;
}

/* The positions that it has to take in, to draft from the stream's last token. */
static uint32_t count_unseen(const spk_stream *stream) {
    return stream->position + 1 - spk_drafter_lead(stream->engine) - stream->drafting.position;
}

static void add_positions(spk_stream *stream, spk_runner *drafter, uint32_t count,
                          uint32_t outputs) {
    spk_run run = spk_stream_run(stream, stream->drafting.position, count);
    run.tokens += spk_drafter_lead(stream->engine);
    run.outputs = outputs;
    spk_runner_add(drafter, &run);
    stream->drafting.position += count;
}

/* Runs the drafter's step of tokens that it only takes in. */
static spk_status read_tokens(spk_engine *engine, spk_error *error) {
    spk_runner *drafter = &engine->runners[SPK_DRAFTER];
    uint64_t start = spk_clock();
    SPK_TRY(spk_runner_run(drafter, error));
    spk_tuner_note_reading(&engine->speculation.tuner,
                           (double)(spk_clock() - start) / drafter->counts.token_count);
    return SPK_OK;
}

spk_status spk_drafter_read_prompt(spk_stream *stream, const spk_run *run, uint32_t first_row,
                                   spk_error *error) {
    spk_engine *engine = stream->engine;
    if (engine->network_count <= SPK_DRAFTER) {
        return SPK_OK;
    }
    spk_runner *drafter = &engine->runners[SPK_DRAFTER];
    spk_runner_begin(drafter, SPK_PHASE_PROMPT);
    if (spk_engine_passes_hidden(engine)) {
        if (run->position == stream->resumed_at) {
            SPK_TRY(spk_hidden_begin(stream, spk_drafter_lead(engine) == 0, error));
        }
        SPK_TRY(spk_hidden_give_chunk(stream, first_row, run->count, drafter, error));
    }
    uint32_t count =
        run->position + run->count - spk_drafter_lead(engine) - stream->drafting.position;
    if (count == 0) {
        return SPK_OK;
    }
    add_positions(stream, drafter, count, 0);
    return read_tokens(engine, error);
}

/* Until only so many positions are unseen. */
static spk_status catch_up(spk_stream *stream, uint32_t left, spk_error *error) {
    spk_runner *drafter = &stream->engine->runners[SPK_DRAFTER];
    SPK_TRY(spk_hidden_prepare(stream->engine, NULL, 0, error));
    while (count_unseen(stream) > left) {
        bool replays =
            spk_journal_would_replay(&drafter->journal, stream->slot, stream->drafting.position);
        uint32_t count =
            SPK_MIN(count_unseen(stream) - left, replays ? 1 : drafter->network->capacity.tokens);
        spk_runner_begin(drafter, replays ? SPK_PHASE_GENERATION : SPK_PHASE_PROMPT);
        spk_hidden_give(stream, drafter, count);
        add_positions(stream, drafter, count, 0);
        SPK_TRY(read_tokens(stream->engine, error));
    }
    return SPK_OK;
}

/* A lookup that promises more keeps the step. Where the network pays, it takes all the room, and
 * its confidence decides how much of that is used. */
static spk_status offer_network(spk_stream *stream, spk_draft_offer *offer, spk_error *error) {
    (void)error;
    spk_engine *engine = stream->engine;
    spk_tuner *tuner = &engine->speculation.tuner;
    spk_drafting *drafting = &stream->drafting;
    uint32_t most = block_of(engine)               ? block_of(engine) - 1
                    : engine->speculation.adaptive ? SPK_MAX_DRAFT
                                                   : SPK_MAX_LOOKUP;
    most = engine->network_count > SPK_DRAFTER ? SPK_MIN(offer->most, most) : 0;
    uint32_t count = most;
    double rate = 0;
    if (count > 0 && engine->speculation.adaptive) {
        rate = spk_tuner_choose(tuner, SPK_NETWORK_GRADE, offer->streams, most).rate;
        count =
            offer->rate > 0 && offer->rate >= rate
                ? 0
                : spk_tuner_choose_costly(tuner, offer->streams, most, count_unseen(stream) - 1);
    }
    if (count > (drafting->drafter == &spk_drafter_lookup ? 0 : drafting->count)) {
        drafting->drafter = &spk_drafter_network;
        drafting->rate = spk_tuner_trusts_network(tuner) ? rate : 0;
        drafting->streams = offer->streams;
        drafting->count = drafting->rate > 0 ? most : count;
    }
    return SPK_OK;
}

/* Whether it reads on in steps that it does not draft for. A draft model that pays does so while
 * others draft, as it would be too far behind to take over from them. */
static bool keeps_up(const spk_stream *stream, uint32_t advance) {
    const spk_engine *engine = stream->engine;
    const spk_drafting *drafting = &stream->drafting;
    if (spk_engine_passes_hidden(engine) || spk_drafter_has_window(engine)) {
        return true;
    }
    return engine->speculation.source == SPK_DRAFT_MODEL && drafting->count > 0 &&
           stream->position - drafting->position < MOST_LAG + advance &&
           spk_tuner_choose(&engine->speculation.tuner, SPK_NETWORK_GRADE, 1, 1).count > 0;
}

/* The draft after those that were checked is judged too, if they all stood. */
static void judge(spk_stream *stream, uint32_t advance) {
    spk_tuner *tuner = &stream->engine->speculation.tuner;
    const spk_drafting *drafting = &stream->drafting;
    const int32_t *reply = stream->tokens.ids + stream->position - advance;
    uint32_t judged = SPK_MIN(drafting->made, advance);
    for (uint32_t i = 1; i <= judged; i++) {
        spk_tuner_note_confidence(tuner, drafting->confidences[i], reply[i] == drafting->tokens[i]);
    }
    spk_tuner_note_outcome(tuner, SPK_NETWORK_GRADE, judged,
                           judged - (reply[judged] != drafting->tokens[judged]));
}

static spk_status follow(spk_stream *stream, uint32_t first_row, uint32_t advance,
                         spk_error *error) {
    spk_engine *engine = stream->engine;
    spk_drafting *drafting = &stream->drafting;
    if (drafting->made > 0) {
        judge(stream, advance);
        /* A model has taken in every draft but the last, and those that were accepted stand. */
        drafting->position +=
            spk_engine_passes_hidden(engine) ? 0 : SPK_MIN(advance, drafting->made) - 1;
    }
    spk_hidden_note(stream, first_row, advance);
    bool ended = stream->info.state != SPK_STREAM_RUNNING;
    bool due = stream->position - drafting->position >= MOST_LAG ||
               (ended && drafting->position / SPK_PAGE_TOKENS < stream->position / SPK_PAGE_TOKENS);
    uint32_t left = !ended || spk_drafter_lead(engine) == 0;
    return due && keeps_up(stream, advance) ? catch_up(stream, left, error) : SPK_OK;
}

/* `first` takes in what is unseen, and `later` the drafts. */
static spk_status draft_one_by_one(spk_stream *const *streams, uint32_t count, spk_runner *first,
                                   spk_runner *later, uint32_t *steps, spk_error *error) {
    spk_runner_begin(first, SPK_PHASE_GENERATION);
    for (uint32_t i = 0; i < count; i++) {
        spk_hidden_give(streams[i], first, count_unseen(streams[i]));
        add_positions(streams[i], first, count_unseen(streams[i]), 1);
    }
    return spk_draft_chain(streams, count, first, later, steps, error);
}

static spk_status draft_blocks(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                               spk_error *error) {
    spk_runner *reader = &engine->runners[SPK_DRAFTER];
    spk_runner *filler = &engine->runners[SPK_SECOND_DRAFTER];
    spk_runner_begin(reader, SPK_PHASE_GENERATION);
    spk_runner_begin(filler, SPK_PHASE_GENERATION);
    for (uint32_t i = 0; i < count; i++) {
        spk_drafting *drafting = &streams[i]->drafting;
        spk_hidden_give(streams[i], reader, count_unseen(streams[i]));
        add_positions(streams[i], reader, count_unseen(streams[i]), 0);
        for (uint32_t draft = 1; draft <= drafting->count; draft++) {
            drafting->tokens[draft] = (int32_t)engine->speculation.model->draft.mask;
        }
        spk_run block = spk_stream_run(streams[i], streams[i]->position, 1 + drafting->count);
        block.tokens = drafting->tokens;
        block.outputs = drafting->count;
        spk_runner_add(filler, &block);
    }
    SPK_TRY(spk_runner_start(reader, error));
    SPK_TRY(spk_runner_run(filler, error));
    SPK_TRY(spk_runner_settle(reader, error));
    for (uint32_t i = 0, output = 0; i < count; i++) {
        for (; streams[i]->drafting.made < streams[i]->drafting.count; output++) {
            spk_draft_pick(streams[i], filler, output, spk_runner_candidates(filler, output));
        }
    }
    return SPK_OK;
}

/* Two networks that differ only in their heads have one journal between them. */
static void swap_journals(spk_runner *a, spk_runner *b) {
    spk_journal journal = a->journal;
    a->journal = b->journal;
    b->journal = journal;
}

static spk_status run_drafter(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                              uint32_t *steps, spk_error *error) {
    spk_runner *first = &engine->runners[SPK_DRAFTER];
    spk_runner *second = &engine->runners[SPK_SECOND_DRAFTER];
    if (block_of(engine)) {
        *steps = 1;
        return draft_blocks(engine, streams, count, error);
    }
    if (!spk_draft_head_falls_short(engine, streams, count)) {
        return draft_one_by_one(streams, count, first, spk_drafter_lead(engine) ? second : first,
                                steps, error);
    }
    swap_journals(first, second);
    spk_status status = draft_one_by_one(streams, count, second, second, steps, error);
    swap_journals(first, second);
    return status;
}

static spk_status draft(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                        uint32_t rows, spk_error *error) {
    spk_tuner *tuner = &engine->speculation.tuner;
    /* A prompt's slice that still runs would count as the drafter's time. */
    SPK_TRY(spk_runner_settle(&engine->runners[SPK_TARGET], error));
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(count_unseen(streams[i]) > rows ? catch_up(streams[i], 1, error) : SPK_OK);
    }
    SPK_TRY(spk_hidden_prepare(engine, streams, count, error));
    uint64_t start = spk_clock();
    uint32_t steps = 0;
    SPK_TRY(run_drafter(engine, streams, count, &steps, error));
    spk_tuner_note_drafting(tuner, (double)(spk_clock() - start) / steps);
    for (uint32_t i = 0; i < count; i++) {
        spk_drafting *drafting = &streams[i]->drafting;
        drafting->count = drafting->rate == 0
                              ? drafting->made
                              : spk_tuner_keeps(tuner, drafting->rate, drafting->streams,
                                                drafting->chances + 1, drafting->made);
    }
    return SPK_OK;
}

const spk_drafter spk_drafter_network = {.offer = offer_network, .draft = draft, .learn = follow};
