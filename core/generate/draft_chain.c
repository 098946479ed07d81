/* Where the device can draw a draft itself, the drafter's next step is queued behind the one that
 * runs, and the device does not wait for the host in between. The host follows a step behind: it
 * picks the same draft from the candidates, and learns from its confidence whether to go on. */
#include "core/generate/draft_chain.h"

#include "core/execute/sampling.h"
#include "core/generate/draft_head.h"
#include "core/generate/hidden.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>

/* For how long a GPU idles if the host picks a draft, in nanoseconds. */
#define ROUND_TRIP 30e3

/* The streams of a step, by its outputs. */
typedef struct members {
    spk_stream *streams[SPK_MAX_PARALLEL]; /* NULL for one whose output is of no use */
    uint32_t count;
} members;

spk_status spk_draft_chain_prepare(spk_engine *engine, spk_error *error) {
    const spk_model *model = engine->speculation.model ? engine->speculation.model : engine->model;
    uint32_t vocabulary = SPK_MIN(model->shape.vocabulary, engine->model->shape.vocabulary);
    for (size_t i = SPK_DRAFTER; model->draft.block == 0 && i < engine->network_count; i++) {
        if (spk_runner_can_sample(&engine->runners[i])) {
            SPK_TRY(spk_runner_prepare_draws(&engine->runners[i], vocabulary, error));
        }
    }
    return SPK_OK;
}

/* Adds a draft to the drafter's step, to get the one after it. It came from that output. */
static void add_draft(spk_stream *stream, uint32_t draft, const spk_runner *from, uint32_t output,
                      spk_runner *drafter) {
    spk_run run =
        spk_stream_run(stream, stream->position + draft - spk_drafter_lead(stream->engine), 1);
    run.tokens = &stream->drafting.tokens[draft];
    run.outputs = 1;
    spk_hidden_give_own(from, output, drafter);
    spk_runner_add(drafter, &run);
}

/* That all its drafts so far stand. */
static double chance_of(const spk_drafting *drafting) {
    return drafting->made > 0 ? drafting->chances[drafting->made] : 1;
}

/* After so many drafts, were those that are not known yet certain to stand. */
static bool goes_on(const spk_stream *stream, uint32_t made) {
    const spk_drafting *drafting = &stream->drafting;
    return made < drafting->count &&
           (drafting->rate == 0 ||
            spk_tuner_goes_on(&stream->engine->speculation.tuner, drafting->rate, drafting->streams,
                              made, chance_of(drafting), drafting->count));
}

/* A step that is queued early may turn out not to be wanted. It then still gives drafts, and is
 * taken to waste half of its time. */
static bool pays_to_queue(const members *running) {
    double waste = INFINITY;
    for (uint32_t i = 0; i < running->count; i++) {
        const spk_stream *stream = running->streams[i];
        if (!stream || !goes_on(stream, stream->drafting.made + 1)) {
            continue;
        }
        const spk_tuner *tuner = &stream->engine->speculation.tuner;
        const spk_drafting *drafting = &stream->drafting;
        if (drafting->is_overruled) {
            return false;
        }
        waste = SPK_MIN(waste, tuner->draft_cost / 2);
        if (waste > ROUND_TRIP) {
            waste *= drafting->rate == 0
                         ? 0
                         : spk_tuner_would_stop(tuner, drafting->rate, drafting->streams,
                                                drafting->made + 1, chance_of(drafting),
                                                drafting->count);
        }
    }
    return waste <= ROUND_TRIP;
}

/* Both of these start the step after the one that is running, and put its members in their place.
 */

static spk_status follow_device(members *running, spk_runner *drafter, spk_runner *later,
                                spk_error *error) {
    spk_draw_row rows[SPK_MAX_PARALLEL];
    int32_t drawn[SPK_MAX_PARALLEL];
    spk_candidates results = spk_runner_candidates(drafter, 0);
    const float *log_sums = drafter->ports[SPK_PORT_LOG_SUM];
    uint32_t count = 0;
    spk_runner_begin(later, SPK_PHASE_GENERATION);
    for (uint32_t output = 0; output < running->count; output++) {
        spk_stream *stream = running->streams[output];
        uint32_t draft = stream ? stream->drafting.made + 1 : 0;
        if (stream && goes_on(stream, draft)) {
            rows[count++] =
                spk_sampler_draw_row(&stream->sampler, stream->position + draft, output);
            add_draft(stream, draft, drafter, output, later);
        }
    }
    SPK_TRY(spk_runner_start_drawn(drafter, later, rows, drawn, error));
    uint32_t row = 0;
    for (uint32_t output = 0; output < running->count; output++) {
        spk_stream *stream = running->streams[output];
        if (!stream) {
            continue;
        }
        spk_candidates own = {results.ids + output * results.count,
                              results.logits + output * results.count, results.count,
                              log_sums[output], results.whole};
        int32_t token = spk_draft_pick(stream, drafter, output, own);
        if (row < count && rows[row].output == output) {
            stream->drafting.is_overruled = token != drawn[row];
            running->streams[row++] = stream->drafting.is_overruled ? NULL : stream;
        }
    }
    running->count = count;
    return SPK_OK;
}

static spk_status follow_host(members *running, spk_runner *drafter, spk_runner *later,
                              spk_error *error) {
    SPK_TRY(spk_runner_settle(drafter, error));
    spk_runner_begin(later, SPK_PHASE_GENERATION);
    uint32_t count = 0;
    for (uint32_t output = 0; output < running->count; output++) {
        spk_stream *stream = running->streams[output];
        if (stream) {
            spk_draft_pick(stream, drafter, output, spk_runner_candidates(drafter, output));
        }
        if (stream && goes_on(stream, stream->drafting.made)) {
            add_draft(stream, stream->drafting.made, drafter, output, later);
            running->streams[count++] = stream;
        }
    }
    running->count = count;
    return count > 0 ? spk_runner_start(later, error) : SPK_OK;
}

spk_status spk_draft_chain(spk_stream *const *streams, uint32_t count, spk_runner *first,
                           spk_runner *later, uint32_t *steps, spk_error *error) {
    members running = {.count = count};
    memcpy(running.streams, streams, count * sizeof(spk_stream *));
    SPK_TRY(spk_runner_start(first, error));
    *steps = 0;
    for (spk_runner *drafter = first; running.count > 0; drafter = later, ++*steps) {
        SPK_TRY(spk_runner_can_feed(drafter, later) && pays_to_queue(&running)
                    ? follow_device(&running, drafter, later, error)
                    : follow_host(&running, drafter, later, error));
    }
    return SPK_OK;
}
