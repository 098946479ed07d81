/* Runs given tokens through the target, and hands over whole rows of logits. */
#include "core/generate/score.h"

#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "support/fail.h"

/* Where a step from `start` ends: within a chunk, and with no more scored rows than fit. */
static uint32_t step_end(const spk_engine *engine, const spk_scoring *scoring, uint32_t start) {
    if (start >= scoring->first_generated) {
        return start + 1;
    }
    uint32_t outputs = engine->networks[SPK_TARGET].capacity.outputs;
    uint32_t end = SPK_MIN(start + engine->chunk, SPK_MAX(start, scoring->first_scored) + outputs);
    end = SPK_MIN(end, SPK_MIN(scoring->count, scoring->first_generated));
    return spk_engine_spare_sinks(engine, start, end);
}

static spk_status score_stream(spk_stream *stream, const spk_scoring *scoring, spk_error *error) {
    spk_engine *engine = stream->engine;
    spk_runner *target = &engine->runners[SPK_TARGET];
    if (!spk_stream_take_slot(stream)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "the engine is busy. Close its streams first.");
    }
    SPK_TRY(spk_whole_row_reserve(&engine->row, engine->model->shape.vocabulary, error));
    for (uint32_t start = 0, end = 0; start < scoring->count; start = end) {
        end = step_end(engine, scoring, start);
        stream->position = stream->drafting.position = start;
        spk_run run = spk_stream_run(stream, start, end - start);
        run.outputs = end - SPK_MIN(SPK_MAX(start, scoring->first_scored), end);
        run.ring = 1;
        spk_runner_begin(target, start < scoring->first_generated ? SPK_PHASE_PROMPT
                                                                  : SPK_PHASE_GENERATION);
        spk_runner_add(target, &run);
        SPK_TRY(spk_runner_run(target, error));
        for (uint32_t i = 0; i < run.outputs; i++) {
            SPK_TRY(spk_runner_logits(target, i, engine->row.logits, error));
            scoring->take(scoring->context, end - run.outputs + i, engine->row.logits);
        }
    }
    return SPK_OK;
}

spk_status spk_engine_score(spk_engine *engine, const spk_scoring *scoring, spk_error *error) {
    spk_request request = {.size = sizeof request,
                           .flags = SPK_REQUEST_NO_CACHE,
                           .prompt = scoring->tokens,
                           .prompt_count = scoring->count};
    spk_stream *stream = NULL;
    SPK_TRY(spk_stream_open(engine, &request, &stream, error));
    spk_status status = score_stream(stream, scoring, error);
    spk_stream_close(stream);
    return status;
}
