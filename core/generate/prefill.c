/* Reads a prompt: a chunk at a time, and where other streams may wait, a slice of that. The
 * last chunks of several prompts may share a step. */
#include "core/generate/drafter.h"

#include "core/generate/hidden.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"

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

/* The first tokens are attention sinks. A feed-forward block gives them activations a thousand
 * times the usual, whose rounding every later token would feel. Experts are not rounded, and an
 * encoder's text cannot be cut. */
uint32_t spk_engine_spare_sinks(const spk_engine *engine, uint32_t start, uint32_t end) {
    const spk_model *model = engine->model;
    bool cuts = start == 0 && end > SPK_SHORT_PIECE_TOKENS && !model->traits.experts &&
                !model->pooling.is_encoder && spk_device_set_narrows_prompts(&engine->devices);
    return cuts ? SPK_PAGE_TOKENS : end;
}

/* A view whose tokens attend to each other is not cut: the chunk ends before it, or else with it.
 */
static uint32_t spare_view(const spk_stream *stream, uint32_t start, uint32_t end) {
    spk_views views = stream->pictures.views;
    uint32_t index = spk_views_find(views, end);
    if (!stream->engine->model->tower.both_ways || index == views.count ||
        views.items[index].first >= end) {
        return end;
    }
    return views.items[index].first > start ? views.items[index].first
                                            : spk_view_end(&views.items[index]);
}

/* A chunk's end follows from its start alone, since another cut could round differently. */
static uint32_t chunk_end(const spk_stream *stream, uint32_t start) {
    uint32_t chunk = spk_engine_chunk_size(stream->engine, start);
    uint32_t end = SPK_MIN((start / chunk + 1) * chunk, stream->info.prompt_tokens);
    end = spare_view(stream, start, spk_engine_spare_sinks(stream->engine, start, end));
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

/* Chunks that were halved are so deep that several would hold the replies up. */
bool spk_stream_can_share(const spk_stream *stream, uint32_t start) {
    const spk_engine *engine = stream->engine;
    uint32_t unread = stream->info.prompt_tokens - start;
    uint32_t size = spk_engine_chunk_size(engine, start);
    return unread <= size / 2 && (size == engine->chunk || unread < SPK_PAGE_TOKENS) &&
           chunk_end(stream, start) == stream->info.prompt_tokens && !scores_prompt(stream) &&
           spk_views_find(stream->pictures.views, start) == stream->pictures.views.count &&
           spk_device_set_has_feature(&engine->devices, SPK_FEATURE_PIECES);
}

spk_piece_limits spk_engine_piece_limits(const spk_engine *engine) {
    const spk_capacity *capacity = &engine->networks[SPK_TARGET].capacity;
    uint32_t most = SPK_MIN(engine->chunk, capacity->tokens);
    uint32_t unsliced =
        SPK_MIN(spk_is_encoder_on_gpus(engine->model) ? capacity->generation_tokens
                                                      : spk_unsliced_tokens(engine->chunk),
                most);
    bool has_slices = spk_runner_has_slices(&engine->runners[SPK_TARGET]);
    return (spk_piece_limits){.short_pieces = SPK_MIN(unsliced, capacity->generation_tokens),
                              .long_pieces = most,
                              .without_track = has_slices ? unsliced : most};
}

static uint32_t chunk_tokens(const spk_stream *stream) {
    return chunk_end(stream, stream->position) - stream->position;
}

/* `tokens` are in the step already. The scheduler saw a waiting stream's prefix before others took
 * their slots, and without the disk, so its choice is checked again. */
static bool can_join(const spk_pieces *pieces, uint32_t tokens, const spk_stream *stream) {
    const spk_engine *engine = stream->engine;
    const spk_stream *first = pieces->streams[0];
    bool is_long = chunk_tokens(stream) >= SPK_PAGE_TOKENS;
    spk_piece_limits limits = spk_engine_piece_limits(engine);
    uint32_t most = !is_long                                           ? limits.short_pieces
                    : spk_engine_find_track(engine, NULL) < SPK_TRACKS ? limits.long_pieces
                                                                       : limits.without_track;
    return spk_stream_can_share(first, first->position) &&
           spk_stream_can_share(stream, stream->position) &&
           spk_piece_class_of(chunk_tokens(stream)) == spk_piece_class_of(chunk_tokens(first)) &&
           tokens + chunk_tokens(stream) <= most && pieces->count < SPK_MOST_PIECES;
}

static bool awaits_chunk(const spk_stream *stream) {
    return stream->slot != SPK_NO_SLOT && stream->position < stream->info.prompt_tokens &&
           spk_engine_find_track(stream->engine, stream) == SPK_TRACKS;
}

/* Streams that are busy with the disk or the tower sit the step out, and if the first is, all do.
 */
static spk_status gather_pieces(spk_stream *const *streams, uint32_t count, spk_pieces *pieces,
                                bool *sliced, spk_error *error) {
    uint32_t tokens = 0;
    for (uint32_t i = 0; i < count && (i == 0 || pieces->count > 0); i++) {
        bool busy = false;
        if (i > 0 && !(awaits_chunk(streams[i]) && can_join(pieces, tokens, streams[i]))) {
            continue;
        }
        SPK_TRY(spk_stream_restore(streams[i], &busy, error));
        SPK_TRY(busy ? SPK_OK
                     : spk_stream_encode(streams[i], chunk_end(streams[i], streams[i]->position),
                                         &busy, error));
        if (!busy) {
            pieces->streams[pieces->count++] = streams[i];
            tokens += chunk_tokens(streams[i]);
        }
    }
    *sliced = pieces->count > 1 ? tokens > spk_engine_piece_limits(streams[0]->engine).without_track
                                : spk_stream_chunk_is_sliced(streams[0], streams[0]->position);
    return SPK_OK;
}

static spk_run chunk_run(spk_stream *stream) {
    spk_run run = spk_stream_run(stream, stream->position, chunk_tokens(stream));
    run.outputs =
        scores_prompt(stream) ? run.count : run.position + run.count == stream->tokens.count;
    return run;
}

static void begin_step(const spk_pieces *pieces, bool pipelined) {
    spk_runner *target = &pieces->streams[0]->engine->runners[SPK_TARGET];
    spk_runner_begin(target, SPK_PHASE_PROMPT);
    for (uint32_t i = 0; i < pieces->count; i++) {
        spk_stream *stream = pieces->streams[i];
        uint32_t end = chunk_end(stream, stream->position);
        spk_stream_plan_prompt_snapshots(stream, end);
        spk_run run = chunk_run(stream);
        spk_runner_add(target, &run);
        stream->has_shared_step |= pieces->count > 1;
        pipelined = pipelined && run.outputs == 0 && end < stream->info.prompt_tokens &&
                    end != stream->pause;
        stream->chunk_is_biased =
            end == stream->tokens.count && spk_stream_bias(stream, target->counts.output_count - 1);
    }
    target->pipelined = pipelined;
}

/* `before` counts the rows and the outputs of the step's earlier pieces, and then this one's too.
 */
static spk_status commit_chunk(spk_stream *stream, spk_submit *before, spk_error *error) {
    spk_run run = chunk_run(stream);
    SPK_TRY(scores_prompt(stream) ? spk_prompt_scores_keep(stream, &run, error) : SPK_OK);
    SPK_TRY(spk_drafter_read_prompt(stream, &run, before->token_count, error));
    if (stream->pooled.sums) {
        spk_stream_pool(stream, &run, before);
    }
    before->token_count += run.count;
    before->sequence_count++;
    before->output_count += run.outputs;
    stream->position += run.count;
    spk_stream_release_views(stream, stream->position);
    stream->info.prompt_done = SPK_MAX(stream->info.prompt_done, stream->position);
    spk_stream_publish(stream);
    if (stream->position == stream->tokens.count &&
        (stream->max_tokens == 0 || stream->pooled.sums)) {
        stream->info.state = SPK_STREAM_LENGTH;
    } else if (stream->position == stream->tokens.count && !stream->is_closed) {
        SPK_TRY(spk_stream_emit(stream, before->output_count - 1, stream->chunk_is_biased, error));
    }
    if (stream->info.state != SPK_STREAM_RUNNING) {
        spk_stream_leave_slot(stream);
    }
    return SPK_OK;
}

static spk_status commit_step(const spk_pieces *pieces, spk_error *error) {
    spk_status status = SPK_OK;
    spk_submit before = {0};
    for (uint32_t i = 0; i < pieces->count; i++) {
        spk_stream *stream = pieces->streams[i];
        status = status == SPK_OK ? commit_chunk(stream, &before, error) : status;
        if (stream->is_closed) {
            spk_stream_destroy(stream);
        }
    }
    return status;
}

static spk_status run_slice(spk_engine *engine, uint32_t track, spk_error *error) {
    bool done = false;
    SPK_TRY(spk_runner_run_slice(&engine->runners[SPK_TARGET], track, &done, error));
    if (!done) {
        return SPK_OK;
    }
    spk_pieces pieces = engine->tracks[track];
    engine->tracks[track].count = 0;
    return commit_step(&pieces, error);
}

/* While the step's device is at work. */
static spk_status index_prompts(const spk_pieces *pieces, spk_error *error) {
    for (uint32_t i = 0; i < pieces->count; i++) {
        SPK_TRY(spk_drafter_index(pieces->streams[i], error));
    }
    return SPK_OK;
}

spk_status spk_streams_prefill(spk_stream *const *streams, uint32_t count, bool pipelined,
                               spk_error *error) {
    spk_engine *engine = streams[0]->engine;
    spk_runner *target = &engine->runners[SPK_TARGET];
    SPK_TRY(spk_hidden_keep(engine, error));
    uint32_t track = spk_engine_find_track(engine, streams[0]);
    if (track < SPK_TRACKS) {
        return run_slice(engine, track, error);
    }
    spk_pieces pieces = {0};
    bool sliced = false;
    SPK_TRY(gather_pieces(streams, count, &pieces, &sliced, error));
    if (pieces.count == 0) {
        return SPK_OK;
    }
    begin_step(&pieces, pipelined && !sliced && !spk_engine_passes_hidden(engine) &&
                            !engine->model->pooling.kind);
    if (!sliced) {
        spk_engine_collect(engine); /* which must not wait for a step that may be long */
        SPK_TRY(spk_runner_start(target, error));
        SPK_TRY(index_prompts(&pieces, error));
        SPK_TRY(spk_runner_settle(target, error));
        return commit_step(&pieces, error);
    }
    track = spk_engine_find_track(engine, NULL);
    engine->tracks[track] = pieces;
    SPK_TRY(spk_runner_put_on_track(target, track, error));
    SPK_TRY(run_slice(engine, track, error));
    return index_prompts(&engine->tracks[track], error);
}

spk_status spk_stream_prefill(spk_stream *stream, bool pipelined, spk_error *error) {
    return spk_streams_prefill(&stream, 1, pipelined, error);
}
