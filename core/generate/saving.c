/* Where a stream saves its recurrent state. None of it changes where a prompt is cut. */
#include "core/generate/stream.h"

#include "loader/base/array.h"

#include <string.h>

/* The next turn of a conversation often differs in the last few tokens of this one's prompt. */
#define PROMPT_MARGIN 16U
/* A fork gets a snapshot if that spares more than such a turn reads again anyway. */
#define LEAST_FORK_GAIN (2U * SPK_PAGE_TOKENS)
/* A prompt gets at most so many waypoints where messages begin, and so many inside messages. */
#define MOST_AT_MESSAGES 48U
#define MOST_INSIDE 24U
#define LEAST_GAP_INSIDE (4U * SPK_PAGE_TOKENS)
/* How the templates of the hybrid families end a tool's result, and how near the prompt's end. */
#define TOOL_RESULT_END "</tool_response>"
#define TAIL_BYTES 96U

static bool saves(const spk_stream *stream) {
    return stream->engine->snapshots > 0 && spk_stream_uses_cache(stream);
}

static int32_t first_state(const spk_engine *engine) {
    return (int32_t)(engine->parallel * engine->ring);
}

static uint32_t page_start(uint32_t position) {
    return position / SPK_PAGE_TOKENS * SPK_PAGE_TOKENS;
}

int32_t spk_state_of_snapshot(const spk_engine *engine, int32_t snapshot) {
    return first_state(engine) + snapshot;
}

uint32_t spk_stream_near_prompt_end(const spk_stream *stream) {
    uint32_t count = stream->info.prompt_tokens;
    return page_start(count - SPK_MIN(count, PROMPT_MARGIN));
}

static int32_t page_before(const spk_stream *stream, uint32_t position) {
    return stream->pages[position / SPK_PAGE_TOKENS - 1];
}

static bool holds(const spk_saving *saving, uint32_t position) {
    for (uint32_t i = 0; i < saving->count; i++) {
        if (saving->states[i].position == position) {
            return true;
        }
    }
    return false;
}

static void add(spk_stream *stream, uint32_t position, int32_t snapshot, spk_snapshot_kind kind) {
    spk_saving *saving = &stream->saving;
    saving->states[saving->count] =
        (spk_saved_state){position, spk_state_of_snapshot(stream->engine, snapshot)};
    saving->kinds[saving->count] = kind;
    saving->attached[saving->count++] = position == stream->position;
}

/* Without it, a later prompt would go on from `since`. */
static bool claim(spk_stream *stream, uint32_t position, uint32_t since, spk_snapshot_kind kind) {
    if (stream->saving.count == SPK_MOST_SAVED || holds(&stream->saving, position)) {
        return false;
    }
    int32_t snapshot =
        spk_snapshots_claim(&stream->engine->pages, kind, (position - since) / SPK_PAGE_TOKENS);
    if (snapshot != SPK_NO_SNAPSHOT) {
        add(stream, position, snapshot, kind);
    }
    return snapshot != SPK_NO_SNAPSHOT;
}

void spk_stream_resume_from(spk_stream *stream, int32_t snapshot) {
    if (saves(stream)) {
        spk_snapshots_resume(&stream->engine->pages, snapshot);
    }
    if (snapshot != SPK_NO_SNAPSHOT) {
        add(stream, stream->position, snapshot, SPK_SNAPSHOT_WAYPOINT);
    }
}

static bool ends_in_tool_result(const spk_stream *stream) {
    const spk_tokenizer *tokenizer = stream->engine->tokenizer;
    char tail[TAIL_BYTES];
    size_t first = sizeof tail;
    for (uint32_t i = stream->info.prompt_tokens; tokenizer && i-- > 0 && first > 0;) {
        spk_string piece = spk_tokenizer_piece(tokenizer, stream->tokens.ids[i]);
        while (piece.length > 0 && first > 0) {
            tail[--first] = piece.data[--piece.length];
        }
    }
    return memmem(tail + first, sizeof tail - first, TOOL_RESULT_END, strlen(TOOL_RESULT_END));
}

/* Templates begin and end messages with control tokens. */
static bool page_has_boundary(const spk_stream *stream, uint32_t start) {
    const spk_tokenizer *tokenizer = stream->engine->tokenizer;
    uint32_t end = SPK_MIN(start + SPK_PAGE_TOKENS, stream->info.prompt_tokens);
    for (uint32_t i = start; tokenizer && i < end; i++) {
        if (spk_tokenizer_is_control(tokenizer, stream->tokens.ids[i])) {
            return true;
        }
    }
    return false;
}

static void plan_waypoints(spk_stream *stream, uint32_t end) {
    uint32_t count = stream->info.prompt_tokens;
    uint32_t gap_inside = SPK_MAX(count / MOST_INSIDE, LEAST_GAP_INSIDE);
    uint32_t last = page_start(stream->position);
    for (uint32_t at = last + SPK_PAGE_TOKENS; at <= end; at += SPK_PAGE_TOKENS) {
        bool due = at - last >= gap_inside ||
                   (at - last >= count / MOST_AT_MESSAGES && page_has_boundary(stream, at));
        if (holds(&stream->saving, at) || (due && claim(stream, at, last, SPK_SNAPSHOT_WAYPOINT))) {
            last = at;
        }
    }
}

/* If the place near the prompt's end gets no snapshot, the last one before it stands in. */
static void plan_prompt_end(spk_stream *stream, uint32_t position) {
    spk_snapshot_kind kind = ends_in_tool_result(stream) ? SPK_SNAPSHOT_PROMPT : SPK_SNAPSHOT_TURN;
    if (position > stream->position && claim(stream, position, stream->resumed_at, kind)) {
        return;
    }
    uint32_t known = page_start(SPK_MIN(position, stream->position));
    if (known > 0) {
        spk_snapshots_mark(&stream->engine->pages, page_before(stream, known), kind);
    }
}

/* The likeliest places come first, as the pool may not have enough for all. */
void spk_stream_plan_prompt_snapshots(spk_stream *stream, uint32_t end) {
    if (!saves(stream)) {
        return;
    }
    uint32_t near_end = spk_stream_near_prompt_end(stream);
    uint32_t last = page_start(end);
    if (stream->fork >= stream->resumed_at + LEAST_FORK_GAIN && stream->fork > stream->position &&
        stream->fork <= end) {
        claim(stream, stream->fork, stream->resumed_at, SPK_SNAPSHOT_FORK);
    }
    if (near_end <= end) {
        plan_prompt_end(stream, near_end);
    }
    /* A prompt that is cancelled and sent again goes on from its last chunk's end. */
    if (last > stream->position && last < near_end) {
        claim(stream, last, stream->resumed_at, SPK_SNAPSHOT_PROMPT);
    } else if (last > stream->position) {
        claim(stream, last, near_end, SPK_SNAPSHOT_REPLY);
    }
    plan_waypoints(stream, end);
}

/* While a drafter lags behind one snapshot, the stream claims no other. */
void spk_stream_plan_reply_snapshot(spk_stream *stream, uint32_t rows) {
    const spk_saving *saving = &stream->saving;
    uint32_t next = page_start(stream->position) + SPK_PAGE_TOKENS;
    bool awaits = saving->count > 0 && !saving->attached[saving->count - 1];
    if (saves(stream) && !awaits && next <= stream->position + rows) {
        claim(stream, next, page_start(stream->info.prompt_tokens), SPK_SNAPSHOT_REPLY);
    }
}

/* Whether its next step replays drafts from that state. */
static bool replays_from(const spk_stream *stream, int32_t state) {
    for (size_t i = 0; i < stream->engine->network_count; i++) {
        if (spk_journal_needs_state(&stream->engine->runners[i].journal, stream->slot, state)) {
            return true;
        }
    }
    return false;
}

void spk_stream_publish_snapshots(spk_stream *stream, uint32_t position) {
    spk_pages *pool = &stream->engine->pages;
    spk_saving *saving = &stream->saving;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < saving->count; i++) {
        spk_saved_state saved = saving->states[i];
        int32_t snapshot = saved.state - first_state(stream->engine);
        if (saved.position <= position && !saving->attached[i]) {
            spk_snapshots_attach(pool, snapshot, page_before(stream, saved.position),
                                 saving->kinds[i]);
        }
        if (saved.position < position && !replays_from(stream, saved.state)) {
            spk_snapshots_release(pool, snapshot);
            continue;
        }
        saving->states[kept] = saved;
        saving->kinds[kept] = saving->kinds[i];
        saving->attached[kept++] = saved.position <= position;
    }
    saving->count = kept;
}

void spk_stream_release_snapshots(spk_stream *stream) {
    spk_saving *saving = &stream->saving;
    while (saving->count > 0) {
        spk_snapshots_release(&stream->engine->pages,
                              saving->states[--saving->count].state - first_state(stream->engine));
    }
}
