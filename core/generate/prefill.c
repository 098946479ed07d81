/* Reads one chunk of one prompt. */
#include "core/generate/drafter.h"

#include "loader/base/array.h"
#include "support/fail.h"

/* The next turn of a conversation often differs in the last few tokens of this one's prompt. */
#define SNAPSHOT_MARGIN 16U
/* A fork gets a snapshot if that spares more than such a turn reads again anyway. */
#define LEAST_FORK_GAIN (3U * SPK_PAGE_TOKENS)

/* The stream whose prompt is being read, or else the oldest that waits, if there is room for it. */
static spk_stream *next_reader(spk_engine *engine, int32_t *snapshot) {
    spk_stream *waiting = NULL;
    *snapshot = -1;
    for (spk_stream *stream = engine->streams; stream; stream = stream->next) {
        bool running = stream->slot != SPK_NO_SLOT;
        if (running && stream->position < stream->info.prompt_tokens) {
            return stream;
        }
        if (!running && !waiting && stream->info.state == SPK_STREAM_RUNNING) {
            waiting = stream;
        }
    }
    return waiting && spk_stream_take_slot(waiting, snapshot) ? waiting : NULL;
}

/* The last page's end up to a position. It is never a chunk's end, whose state the next chunk needs
 * in the stream's own slot. */
static uint32_t snapshot_position(const spk_stream *stream, uint32_t latest) {
    uint32_t position = latest / SPK_PAGE_TOKENS * SPK_PAGE_TOKENS;
    return position > 0 && position % stream->engine->chunk == 0 ? position - SPK_PAGE_TOKENS
                                                                 : position;
}

/* Where the chunk keeps a snapshot, or 0: at a fork, such as the end of a system prompt that
 * conversations share, and near the prompt's end. A run keeps one, so it is cut between the two. */
static uint32_t plan_snapshot(const spk_stream *stream, uint32_t start, uint32_t *end,
                              bool *shared) {
    if (stream->engine->snapshots == 0 || !spk_stream_uses_cache(stream)) {
        return 0;
    }
    uint32_t count = stream->info.prompt_tokens;
    uint32_t last = snapshot_position(stream, count - SPK_MIN(count, SNAPSHOT_MARGIN));
    uint32_t fork = snapshot_position(stream, stream->fork);
    *shared = fork >= stream->resumed_at + LEAST_FORK_GAIN && fork > start && fork < *end;
    if (*shared && last > fork && last < *end) {
        *end = fork + 1;
    }
    return *shared ? fork : last > start && last < *end ? last : 0;
}

spk_status spk_engine_prefill(spk_engine *engine, spk_error *error) {
    int32_t snapshot = -1;
    spk_stream *stream = next_reader(engine, &snapshot);
    if (!stream) {
        return SPK_OK;
    }
    uint32_t start = stream->position;
    uint32_t end = SPK_MIN((start / engine->chunk + 1) * engine->chunk, stream->info.prompt_tokens);
    end = stream->pause > start ? SPK_MIN(end, stream->pause) : end;
    bool shared = false;
    uint32_t saved_position = plan_snapshot(stream, start, &end, &shared);
    int32_t first_snapshot = (int32_t)(engine->parallel * engine->ring);
    spk_run run = spk_stream_run(stream, start, end - start);
    run.outputs = end == stream->tokens.count;
    run.source_state = snapshot >= 0 ? first_snapshot + snapshot : -1;
    run.saved_position = saved_position;
    bool saves = saved_position > 0;
    if (saves) {
        run.saved_state = first_snapshot + spk_pages_claim_snapshot(&engine->pages);
    }

    spk_runner *target = &engine->runners[SPK_TARGET];
    spk_runner_begin(target, SPK_PHASE_PROMPT);
    spk_runner_add(target, &run);
    target->pipelined = end < stream->info.prompt_tokens && end != stream->pause;
    bool biased = run.outputs > 0 && spk_stream_bias(stream, 0);
    SPK_TRY(spk_runner_run(target, error));
    SPK_TRY(spk_drafter_read_prompt(stream, &run, error));
    stream->position = end;
    stream->info.prompt_done = SPK_MAX(stream->info.prompt_done, end);
    spk_stream_publish(stream);
    if (saves) {
        spk_pages_attach_snapshot(&engine->pages, run.saved_state - first_snapshot,
                                  stream->pages[run.saved_position / SPK_PAGE_TOKENS - 1], shared);
    }
    if (run.outputs > 0) {
        SPK_TRY(spk_stream_emit(stream, 0, biased, error));
    }
    if (stream->info.state != SPK_STREAM_RUNNING) {
        spk_stream_leave_slot(stream);
    }
    return SPK_OK;
}
