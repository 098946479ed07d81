/* An engine's step: describes the streams to the scheduler, and carries out its batches. */
#include "core/generate/stream.h"

#include "loader/base/array.h"
#include "support/fail.h"

/* Of the streams that wait, the scheduler sees the oldest so many. */
#define MOST_WAITING 256U
/* A prompt waits for another that will cache at least so many more of its tokens. */
#define LEAST_FOLLOWED (2U * SPK_PAGE_TOKENS)
/* In nanoseconds. After a longer slice, the device's wait for the host is under 2% of its time. */
#define SHORT_SLICE 2000000U

typedef struct view {
    spk_schedule_state state;
    spk_demand demands[SPK_MAX_PARALLEL + MOST_WAITING];
    spk_stream *streams[SPK_MAX_PARALLEL + MOST_WAITING];
} view;

static bool follows_another(const spk_stream *stream, uint32_t cached) {
    const spk_engine *engine = stream->engine;
    for (uint32_t slot = 0; spk_stream_uses_cache(stream) && slot < engine->parallel; slot++) {
        const spk_stream *other = engine->slots[slot];
        if (!other || !spk_stream_uses_cache(other)) {
            continue;
        }
        uint32_t end = SPK_MAX(cached, other->position) + LEAST_FOLLOWED;
        if (end < SPK_MIN(stream->info.prompt_tokens, other->info.prompt_tokens) &&
            memcmp(spk_salt_of_page(spk_stream_salts(stream), (end - 1) / SPK_PAGE_TOKENS),
                   spk_salt_of_page(spk_stream_salts(other), (end - 1) / SPK_PAGE_TOKENS),
                   sizeof(spk_salt)) == 0 &&
            memcmp(stream->tokens.ids, other->tokens.ids, end * sizeof(int32_t)) == 0) {
            return true;
        }
    }
    return false;
}

static spk_demand describe_waiting(const spk_stream *stream) {
    spk_prefix prefix = spk_stream_find_prefix(stream);
    uint32_t cached = prefix.count * SPK_PAGE_TOKENS;
    return (spk_demand){.stage = SPK_STAGE_WAITING,
                        .unread = stream->info.prompt_tokens - cached,
                        .wanted_pages = spk_pages_for(stream->tokens.count) - prefix.held,
                        .sliced = spk_stream_chunk_is_sliced(stream, cached),
                        .shares = spk_stream_can_share(stream, cached),
                        .follows = follows_another(stream, cached)};
}

static spk_demand describe_running(const spk_stream *stream) {
    if (stream->position >= stream->info.prompt_tokens) {
        return (spk_demand){.stage = SPK_STAGE_DECODE,
                            .held_pages = stream->page_count,
                            .wanted_pages =
                                spk_pages_for(stream->position + 1) > stream->page_count};
    }
    uint32_t track = spk_engine_find_track(stream->engine, stream);
    return (spk_demand){.stage = SPK_STAGE_PREFILL,
                        .unread = stream->info.prompt_tokens - stream->position,
                        .held_pages = stream->page_count,
                        .sliced = spk_stream_chunk_is_sliced(stream, stream->position),
                        .track = track < SPK_TRACKS ? track + 1 : 0,
                        .shares = track < SPK_TRACKS
                                      ? spk_stream_shares_track(stream)
                                      : spk_stream_can_share(stream, stream->position)};
}

static void describe(const spk_engine *engine, view *seen) {
    spk_schedule_state *state = &seen->state;
    *state = (spk_schedule_state){.streams = seen->demands,
                                  .free_pages = engine->pages.available,
                                  .tracks = SPK_TRACKS,
                                  .shares = engine->shares,
                                  .limits = spk_engine_piece_limits(engine)};
    for (uint32_t slot = 0; slot < engine->parallel; slot++) {
        state->free_slots += engine->slots[slot] == NULL;
    }
    uint32_t room_for_waiting = state->free_slots > 0 ? MOST_WAITING : 0;
    for (spk_stream *stream = engine->streams; stream; stream = stream->next) {
        if (stream->slot != SPK_NO_SLOT) {
            seen->demands[state->count] = describe_running(stream);
        } else if (stream->info.state == SPK_STREAM_RUNNING && room_for_waiting > 0) {
            seen->demands[state->count] = describe_waiting(stream);
            room_for_waiting--;
        } else {
            continue;
        }
        seen->streams[state->count++] = stream;
    }
}

static spk_status execute(spk_engine *engine, const view *seen, const spk_batch *batch,
                          spk_error *error) {
    if (batch->kind == SPK_BATCH_DECODE) {
        return spk_engine_decode(engine, error);
    }
    spk_stream *stream = seen->streams[batch->streams[0]];
    if (batch->kind == SPK_BATCH_PREEMPT) {
        spk_stream_leave_slot(stream);
        return SPK_OK;
    }
    if (stream->slot == SPK_NO_SLOT && !spk_stream_take_slot(stream)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the scheduler chose a stream that has no room. Please report this.");
    }
    spk_stream *streams[SPK_MOST_PIECES] = {stream};
    for (uint32_t i = 1; i < batch->count; i++) {
        streams[i] = seen->streams[batch->streams[i]];
        /* It may begin like one that has only now taken its slot. */
        if (streams[i]->slot == SPK_NO_SLOT && !describe_waiting(streams[i]).follows) {
            spk_stream_take_slot(streams[i]);
        }
    }
    /* A reply's step would have to wait for the whole pipeline to drain. */
    return spk_streams_prefill(streams, batch->count, !batch->contends[SPK_PARTY_REPLIES], error);
}

void spk_engine_collect(spk_engine *engine) {
    spk_collector *collector = &engine->collector;
    if (collector->is_due && collector->collect) {
        collector->collect(collector->context);
    }
    collector->is_due = false;
}

/* The slice that was running as this batch began has ended. Gives when the batch's own time began.
 */
static uint64_t charge_slice(spk_engine *engine, const spk_batch *batch, uint64_t start,
                             uint64_t end) {
    engine->slice.took = end - engine->slice.began_at;
    if (!spk_batch_is_contended(batch) || engine->slice.party == batch->party) {
        return start;
    }
    spk_batch earlier = {.kind = SPK_BATCH_PREFILL, .party = engine->slice.party};
    memcpy(earlier.contends, batch->contends, sizeof earlier.contends);
    engine->shares = spk_shares_charge(engine->shares, &earlier, (double)(end - start));
    return end;
}

/* A slice runs on while the host prepares the next batch, so that the device never rests. Its time
 * is then charged a batch late, so where parties contend, only a short one does. */
static spk_status run_batch(spk_engine *engine, const view *seen, const spk_batch *batch,
                            spk_error *error) {
    spk_runner *target = &engine->runners[SPK_TARGET];
    spk_program *program = &target->program;
    bool follows_slice = program->is_running;
    bool must_wait = spk_batch_is_contended(batch) && !spk_runner_overlaps(target);
    uint64_t start = spk_clock();
    program->settled_at = 0;
    SPK_TRY(must_wait ? spk_runner_settle(target, error) : SPK_OK);
    SPK_TRY(execute(engine, seen, batch, error));
    spk_engine_collect(engine);
    if (!follows_slice) {
        engine->slice = (spk_slice_timing){batch->party, start, engine->slice.took};
    } else if (program->settled_at) {
        start = charge_slice(engine, batch, start, program->settled_at);
        engine->slice = (spk_slice_timing){batch->party, program->settled_at, engine->slice.took};
    }
    must_wait |= spk_batch_is_contended(batch) && engine->slice.took > SHORT_SLICE;
    if (must_wait && program->is_running) {
        SPK_TRY(spk_runner_settle(target, error));
        engine->slice.took = spk_clock() - engine->slice.began_at;
    }
    engine->shares = spk_shares_charge(engine->shares, batch, (double)(spk_clock() - start));
    return SPK_OK;
}

/* A step ends with the replies' batch, or if there are none, after one of a prompt. */
static spk_status run_batches(spk_engine *engine, spk_error *error) {
    view seen;
    spk_batch batch;
    engine->collector.is_due = true;
    do {
        engine->collector.is_due |= engine->collector.has_news;
        engine->collector.has_news = false;
        describe(engine, &seen);
        batch = spk_schedule(&seen.state);
        SPK_TRY(batch.kind == SPK_BATCH_NONE ? SPK_OK : run_batch(engine, &seen, &batch, error));
    } while (batch.kind != SPK_BATCH_DECODE && batch.contends[SPK_PARTY_REPLIES]);
    return SPK_OK;
}

spk_status spk_engine_step(spk_engine *engine, spk_error *error) {
    spk_status status = run_batches(engine, error);
    spk_engine_collect(engine);
    for (spk_stream *stream = engine->streams; status != SPK_OK && stream; stream = stream->next) {
        if (stream->info.state == SPK_STREAM_RUNNING) {
            stream->info.state = SPK_STREAM_FAILED;
        }
        spk_stream_leave_slot(stream);
    }
    return status;
}
