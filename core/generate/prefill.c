/* Reads a prompt: a chunk at a time, and where other streams may wait, a slice of that. */
#include "core/generate/drafter.h"

#include "core/generate/hidden.h"
#include "loader/base/array.h"
#include "support/fail.h"

static bool scores_prompt(const spk_stream *stream) {
    return stream->flags & SPK_REQUEST_PROMPT_LOGPROBS;
}

uint32_t spk_engine_chunk_size(const spk_engine *engine, uint32_t start) {
    uint32_t size = engine->chunk;
    for (uint32_t i = 0; i < SPK_CHUNK_HALVINGS && engine->halved_from[i] > 0; i++) {
        size /= start >= engine->halved_from[i] ? 2 : 1;
    }
    return size;
}

/* A chunk's end follows from its start alone, since another cut could round differently. */
static uint32_t chunk_end(const spk_stream *stream, uint32_t start) {
    uint32_t chunk = spk_engine_chunk_size(stream->engine, start);
    uint32_t end = SPK_MIN((start / chunk + 1) * chunk, stream->info.prompt_tokens);
    if (scores_prompt(stream)) {
        end = SPK_MIN(end, start + SPK_MIN(stream->engine->scored_rows, SPK_SCORED_ROWS));
    }
    return stream->pause > start ? SPK_MIN(end, stream->pause) : end;
}

bool spk_stream_chunk_is_sliced(const spk_stream *stream, uint32_t start) {
    const spk_engine *engine = stream->engine;
    return spk_runner_has_slices(&engine->runners[SPK_TARGET]) &&
           chunk_end(stream, start) - start >
               spk_unsliced_tokens(spk_engine_chunk_size(engine, start));
}

uint32_t spk_engine_find_track(const spk_engine *engine, const spk_stream *stream) {
    uint32_t track = 0;
    while (track < SPK_TRACKS && engine->tracks[track] != stream) {
        track++;
    }
    return track;
}

static spk_run chunk_run(spk_stream *stream) {
    uint32_t end = chunk_end(stream, stream->position);
    spk_run run = spk_stream_run(stream, stream->position, end - stream->position);
    run.outputs = scores_prompt(stream) ? run.count : end == stream->tokens.count;
    return run;
}

static void begin_chunk(spk_stream *stream, bool pipelined) {
    spk_runner *target = &stream->engine->runners[SPK_TARGET];
    uint32_t end = chunk_end(stream, stream->position);
    spk_stream_plan_prompt_snapshots(stream, end);
    spk_run run = chunk_run(stream);
    spk_runner_begin(target, SPK_PHASE_PROMPT);
    spk_runner_add(target, &run);
    target->pipelined =
        pipelined && run.outputs == 0 && end < stream->info.prompt_tokens && end != stream->pause;
    stream->chunk_is_biased =
        end == stream->tokens.count && spk_stream_bias(stream, run.outputs - 1);
}

static spk_status commit_chunk(spk_stream *stream, spk_error *error) {
    spk_run run = chunk_run(stream);
    SPK_TRY(scores_prompt(stream) ? spk_prompt_scores_keep(stream, &run, error) : SPK_OK);
    SPK_TRY(spk_drafter_read_prompt(stream, &run, error));
    stream->position += run.count;
    stream->info.prompt_done = SPK_MAX(stream->info.prompt_done, stream->position);
    spk_stream_publish(stream);
    if (stream->position == stream->tokens.count && stream->max_tokens == 0) {
        stream->info.state = SPK_STREAM_LENGTH;
    } else if (stream->position == stream->tokens.count) {
        SPK_TRY(spk_stream_emit(stream, run.outputs - 1, stream->chunk_is_biased, error));
    }
    if (stream->info.state != SPK_STREAM_RUNNING) {
        spk_stream_leave_slot(stream);
    }
    return SPK_OK;
}

spk_status spk_stream_prefill(spk_stream *stream, bool pipelined, spk_error *error) {
    spk_engine *engine = stream->engine;
    spk_runner *target = &engine->runners[SPK_TARGET];
    bool restoring = false;
    SPK_TRY(spk_hidden_keep(engine, error));
    SPK_TRY(spk_stream_restore(stream, &restoring, error));
    if (restoring) {
        return SPK_OK;
    }
    if (!spk_stream_chunk_is_sliced(stream, stream->position)) {
        begin_chunk(stream, pipelined && !spk_engine_passes_hidden(engine));
        SPK_TRY(spk_runner_run(target, error));
        return commit_chunk(stream, error);
    }
    uint32_t track = spk_engine_find_track(engine, stream);
    if (track == SPK_TRACKS) {
        track = spk_engine_find_track(engine, NULL);
        engine->tracks[track] = stream;
        begin_chunk(stream, false);
        SPK_TRY(spk_runner_put_on_track(target, track, error));
    }
    bool done = false;
    SPK_TRY(spk_runner_run_slice(target, track, &done, error));
    if (!done) {
        return SPK_OK;
    }
    engine->tracks[track] = NULL;
    return commit_chunk(stream, error);
}
