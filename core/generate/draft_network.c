/* Drafts from a draft model or from the MTP block.
 *
 * Both take token p at position p. The MTP block also takes the target's hidden state of position
 * p - 1 (zeros where there is none), and for its later drafts, its own. The drafter may fall behind
 * the target, and catches up when it is next asked. */
#include "core/generate/drafter.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

/* A drafter that is not being asked lags no further than this, if hidden states or window pages
 * have to wait for it. */
#define MOST_LAG 64U

static bool is_mtp(const spk_stream *stream) {
    return stream->engine->speculation.source == SPK_DRAFT_MTP;
}

static size_t hidden_width(const spk_stream *stream) {
    const spk_shape *shape = &stream->engine->model->shape;
    return (size_t)shape->streams * shape->width;
}

static size_t hidden_bytes(const spk_stream *stream, size_t rows) {
    return rows * hidden_width(stream) * sizeof(float);
}

/* Stores rows of the target's hidden states as those before the positions from `position` on. */
static spk_status keep_hidden(spk_stream *stream, uint32_t position, uint32_t first_row,
                              uint32_t rows, spk_error *error) {
    spk_drafting *drafting = &stream->drafting;
    size_t width = hidden_width(stream);
    size_t offset = (position - drafting->position) * width;
    if (!SPK_RESERVE(drafting->hidden, drafting->hidden_capacity, offset + rows * width)) {
        return spk_fail_memory(error, "the hidden states");
    }
    const spk_runner *target = &stream->engine->runners[SPK_TARGET];
    memcpy(drafting->hidden + offset, spk_runner_hidden(target, SPK_PORT_HIDDEN_OUT, first_row),
           hidden_bytes(stream, rows));
    return SPK_OK;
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

spk_status spk_drafter_read_prompt(spk_stream *stream, const spk_run *run, spk_error *error) {
    spk_engine *engine = stream->engine;
    if (engine->network_count <= SPK_DRAFTER) {
        return SPK_OK;
    }
    spk_runner *drafter = &engine->runners[SPK_DRAFTER];
    spk_run same = *run;
    same.outputs = 0;
    spk_runner_begin(drafter, SPK_PHASE_PROMPT);
    spk_runner_add(drafter, &same);
    stream->drafting.position = run->position + run->count;
    if (is_mtp(stream)) {
        float *first = spk_runner_hidden(drafter, SPK_PORT_HIDDEN_IN, 0);
        if (run->position == stream->resumed_at) {
            memset(first, 0, hidden_bytes(stream, 1));
        } else {
            memcpy(first, stream->drafting.hidden, hidden_bytes(stream, 1));
        }
        memcpy(spk_runner_hidden(drafter, SPK_PORT_HIDDEN_IN, 1),
               spk_runner_hidden(&engine->runners[SPK_TARGET], SPK_PORT_HIDDEN_OUT, 0),
               hidden_bytes(stream, run->count - 1));
        SPK_TRY(keep_hidden(stream, stream->drafting.position, run->count - 1, 1, error));
    }
    return read_tokens(engine, error);
}

/* Adds the next `count` tokens that the drafter has not seen to its step. */
static void add_unseen(spk_stream *stream, uint32_t count, uint32_t outputs) {
    spk_runner *drafter = &stream->engine->runners[SPK_DRAFTER];
    spk_drafting *drafting = &stream->drafting;
    if (is_mtp(stream)) {
        size_t taken = hidden_bytes(stream, count);
        size_t held = hidden_bytes(stream, stream->position - drafting->position + 1);
        memcpy(spk_runner_hidden(drafter, SPK_PORT_HIDDEN_IN, drafter->counts.token_count),
               drafting->hidden, taken);
        memmove(drafting->hidden, (char *)drafting->hidden + taken, held - taken);
    }
    spk_run run = spk_stream_run(stream, drafting->position, count);
    run.outputs = outputs;
    spk_runner_add(drafter, &run);
    drafting->position += count;
}

static spk_status catch_up(spk_stream *stream, spk_error *error) {
    spk_runner *drafter = &stream->engine->runners[SPK_DRAFTER];
    while (stream->drafting.position < stream->position) {
        uint32_t behind = stream->position - stream->drafting.position;
        bool replays =
            spk_journal_would_replay(&drafter->journal, stream->slot, stream->drafting.position);
        spk_runner_begin(drafter, replays ? SPK_PHASE_GENERATION : SPK_PHASE_PROMPT);
        add_unseen(stream, replays ? 1 : SPK_MIN(behind, drafter->network->capacity.tokens), 0);
        SPK_TRY(read_tokens(stream->engine, error));
    }
    return SPK_OK;
}

/* A lookup that promises more keeps the step. */
static spk_status offer_network(spk_stream *stream, spk_draft_offer *offer, spk_error *error) {
    (void)error;
    spk_speculation *speculation = &stream->engine->speculation;
    spk_tuner *tuner = &speculation->tuner;
    spk_drafting *drafting = &stream->drafting;
    uint32_t count =
        stream->engine->network_count > SPK_DRAFTER ? SPK_MIN(offer->most, SPK_MAX_DRAFT) : 0;
    if (count > 0 && speculation->adaptive) {
        double rate = spk_tuner_choose(tuner, SPK_NETWORK_GRADE, offer->streams, count).rate;
        count = offer->rate > 0 && offer->rate >= rate
                    ? 0
                    : spk_tuner_choose_costly(tuner, offer->streams, count,
                                              stream->position - drafting->position);
    }
    if (count > (drafting->drafter == &spk_drafter_lookup ? 0 : drafting->count)) {
        drafting->drafter = &spk_drafter_network;
        drafting->count = count;
    }
    return SPK_OK;
}

/* Whether it reads on in steps that it does not draft for. A draft model that pays does so while
 * others draft, as it would be too far behind to take over from them. */
static bool keeps_up(const spk_stream *stream, uint32_t advance) {
    const spk_engine *engine = stream->engine;
    const spk_drafting *drafting = &stream->drafting;
    if (is_mtp(stream) || spk_drafter_has_window(engine)) {
        return true;
    }
    return engine->speculation.source == SPK_DRAFT_MODEL && drafting->count > 0 &&
           stream->position - drafting->position < MOST_LAG + advance &&
           spk_tuner_choose(&engine->speculation.tuner, SPK_NETWORK_GRADE, 1, 1).count > 0;
}

static spk_status follow(spk_stream *stream, uint32_t first_row, uint32_t advance,
                         spk_error *error) {
    spk_drafting *drafting = &stream->drafting;
    if (drafting->drafter == &spk_drafter_network) {
        spk_tuner_note_outcome(&stream->engine->speculation.tuner, SPK_NETWORK_GRADE,
                               drafting->count, advance - 1);
        /* A model has taken in every draft but the last, and those that were accepted stand. */
        drafting->position += is_mtp(stream) ? 0 : SPK_MIN(advance, drafting->count) - 1;
    }
    if (is_mtp(stream)) {
        SPK_TRY(keep_hidden(stream, stream->position - advance + 1, first_row, advance, error));
    }
    bool ended = stream->info.state != SPK_STREAM_RUNNING;
    bool due = stream->position - drafting->position >= MOST_LAG ||
               (ended && drafting->position / SPK_PAGE_TOKENS < stream->position / SPK_PAGE_TOKENS);
    return due && keeps_up(stream, advance) ? catch_up(stream, error) : SPK_OK;
}

/* Samples as the target will, with its noise, but from the candidates alone. */
static int32_t pick(spk_stream *stream, uint32_t output, uint32_t position) {
    const spk_engine *engine = stream->engine;
    const spk_speculation *speculation = &engine->speculation;
    spk_candidates candidates = spk_runner_candidates(&engine->runners[SPK_DRAFTER], output);
    int32_t ids[SPK_MAX_CANDIDATES] = {0};
    for (uint32_t i = 0; i < candidates.count; i++) {
        int32_t row = candidates.ids[i];
        row = (uint32_t)row < speculation->head.count ? row : 0;
        ids[i] = speculation->ids ? speculation->ids[row] : row;
    }
    candidates.ids = ids;
    candidates.whole = true;
    int32_t id = ids[spk_sample(&stream->sampler, position, &candidates)];
    for (uint32_t i = 0; !spk_guide_take_draft(&stream->guide, id) && i < candidates.count; i++) {
        id = ids[i];
    }
    return (uint32_t)id < engine->model->shape.vocabulary ? id : 0;
}

/* Adds draft `depth` to the drafter's step, to get the one after it. */
static void add_draft(spk_stream *stream, uint32_t depth, uint32_t last_output) {
    spk_runner *drafter = &stream->engine->runners[SPK_DRAFTER];
    if (is_mtp(stream)) {
        memcpy(spk_runner_hidden(drafter, SPK_PORT_HIDDEN_IN, drafter->counts.token_count),
               spk_runner_hidden(drafter, SPK_PORT_HIDDEN_OUT, last_output),
               hidden_bytes(stream, 1));
    }
    spk_run run = spk_stream_run(stream, stream->position + depth, 1);
    run.tokens = &stream->drafting.tokens[depth];
    run.outputs = 1;
    spk_runner_add(drafter, &run);
}

static spk_status draft(spk_engine *engine, spk_stream *const *streams, uint32_t count,
                        uint32_t rows, spk_error *error) {
    spk_runner *drafter = &engine->runners[SPK_DRAFTER];
    uint32_t deepest = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (streams[i]->position - streams[i]->drafting.position >= rows) {
            SPK_TRY(catch_up(streams[i], error));
        }
        deepest = SPK_MAX(deepest, streams[i]->drafting.count);
    }
    uint64_t start = spk_clock();
    uint32_t outputs[SPK_MAX_PARALLEL] = {0};
    for (uint32_t depth = 0; depth < deepest; depth++) {
        spk_runner_begin(drafter, SPK_PHASE_GENERATION);
        for (uint32_t i = 0; i < count; i++) {
            spk_stream *stream = streams[i];
            uint32_t output = drafter->counts.output_count;
            if (depth == 0) {
                add_unseen(stream, stream->position + 1 - stream->drafting.position, 1);
            } else if (depth < stream->drafting.count) {
                add_draft(stream, depth, outputs[i]);
            }
            outputs[i] = output;
        }
        SPK_TRY(spk_runner_run(drafter, error));
        for (uint32_t i = 0; i < count; i++) {
            if (depth < streams[i]->drafting.count) {
                streams[i]->drafting.tokens[depth + 1] =
                    pick(streams[i], outputs[i], streams[i]->position + depth + 1);
            }
        }
    }
    spk_tuner_note_drafting(&engine->speculation.tuner,
                            (double)(spk_clock() - start) / SPK_MAX(deepest, 1));
    return SPK_OK;
}

const spk_drafter spk_drafter_network = {.offer = offer_network, .draft = draft, .learn = follow};
