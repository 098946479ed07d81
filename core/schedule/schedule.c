/* Who may start, which prompt each party reads, and whose turn it is. */
#include "core/schedule/schedule.h"

#include "loader/base/array.h"
#include "support/validate.h"

#include <sparkplug/tensor.h>

#include <math.h>

/* One batch may be held up for long, as by a disk. Its party sits out no more than this for it. */
#define MOST_PASSED_OVER 128U
/* Reading the weights for a prompt holds up every reply for about a step. So beside many replies,
 * batches of long pieces are some steps apart, and the pieces that arrive meanwhile share one. */
#define REPLIES_A_STEP_APART 4U
#define MOST_STEPS_APART 8U

/* The oldest prompt gets over half of what it shares with one other party. The replies get 4/9 of
 * the time beside one prompt, and a third beside several. */
static double weight_of(const spk_batch *batch) {
    static const double weights[SPK_PARTIES] = {
        [SPK_PARTY_SHORTEST] = 9, [SPK_PARTY_REPLIES] = 8, [SPK_PARTY_OLDEST] = 10};
    if (batch->party == SPK_PARTY_REPLIES && batch->contends[SPK_PARTY_SHORTEST]) {
        return (weights[SPK_PARTY_SHORTEST] + weights[SPK_PARTY_OLDEST]) / 2;
    }
    return weights[batch->party];
}

/* What waiting streams may take. */
typedef struct room {
    uint32_t slots;
    uint64_t pages;
    const spk_demand *due; /* the one for which the others must leave enough; or NULL */
} room;

/* The oldest stream that waits is due once only younger ones stand in its way. Until then it loses
 * nothing by being passed, and from then on nobody takes what it needs. */
static const spk_demand *find_due(const spk_schedule_state *state, uint64_t pages) {
    const spk_demand *first = NULL;
    for (const spk_demand *each = state->streams; each < state->streams + state->count; each++) {
        if (first) {
            pages += each->held_pages;
        } else if (each->stage == SPK_STAGE_PREFILL) {
            return NULL;
        } else if (each->stage == SPK_STAGE_WAITING) {
            first = each;
        }
    }
    return first && first->wanted_pages <= pages ? first : NULL;
}

static bool can_prefill(const spk_demand *stream, const room *left) {
    if (stream->stage != SPK_STAGE_WAITING) {
        return stream->stage == SPK_STAGE_PREFILL;
    }
    bool yields = left->due && left->due != stream;
    uint64_t pages = (uint64_t)stream->wanted_pages + (yields ? left->due->wanted_pages : 0);
    return !stream->follows && left->slots > (yields ? 1 : 0) && pages <= left->pages;
}

static void admit(const spk_demand *stream, room *left) {
    if (stream->stage == SPK_STAGE_WAITING) {
        left->slots--;
        left->pages -= stream->wanted_pages;
        left->due = left->due == stream ? NULL : left->due;
    }
}

static bool is_piece(const spk_demand *stream) {
    return stream->shares && !stream->track;
}

static bool is_long_piece(const spk_demand *stream) {
    return is_piece(stream) && stream->unread >= SPK_PAGE_TOKENS;
}

/* Long pieces wait for company, unless they would fill half a batch already. */
static bool holds_pieces(const spk_schedule_state *state, uint32_t replies, room left) {
    if (state->shares.steps_since_pieces >=
        SPK_MIN(replies / REPLIES_A_STEP_APART, MOST_STEPS_APART)) {
        return false;
    }
    uint64_t tokens = 0;
    for (const spk_demand *each = state->streams; each < state->streams + state->count; each++) {
        if (is_long_piece(each) && can_prefill(each, &left)) {
            admit(each, &left);
            tokens += each->unread;
        }
    }
    return tokens < state->limits.long_pieces / 2;
}

/* One track is kept for the oldest prompt. Gives NULL if the chosen one could take a track, and
 * otherwise a prompt that is in its way. */
static const spk_demand *find_in_the_way(const spk_schedule_state *state, const spk_demand *chosen,
                                         const spk_demand *oldest) {
    const spk_demand *holder = oldest;
    uint32_t taken = chosen != oldest; /* a bit for each track, and the first for the oldest's */
    for (const spk_demand *each = state->streams; each < state->streams + state->count; each++) {
        if (each->track && each->track != oldest->track) {
            holder = each;
            taken |= 1U << each->track;
        }
    }
    return (uint32_t)__builtin_popcount(taken) < state->tracks ? NULL : holder;
}

/* Adds the pieces of the same class as the batch's first, the oldest first. */
static void add_pieces(const spk_schedule_state *state, room left, bool has_track,
                       spk_batch *batch) {
    const spk_demand *first = &state->streams[batch->streams[0]];
    bool is_long = is_long_piece(first);
    uint32_t most = !is_long    ? state->limits.short_pieces
                    : has_track ? state->limits.long_pieces
                                : state->limits.without_track;
    uint32_t tokens = first->unread;
    admit(first, &left);
    for (const spk_demand *each = state->streams; each < state->streams + state->count; each++) {
        if (each == first || !is_piece(each) ||
            spk_piece_class_of(each->unread) != spk_piece_class_of(first->unread) ||
            !can_prefill(each, &left)) {
            continue;
        }
        if (batch->count == SPK_MOST_PIECES || tokens + each->unread > most) {
            batch->leaves_pieces = is_long;
            continue;
        }
        admit(each, &left);
        tokens += each->unread;
        batch->streams[batch->count++] = (size_t)(each - state->streams);
    }
    batch->ends_pieces = is_long && !batch->leaves_pieces;
}

/* A prompt that finds no track gives its turn to one that is in the way. */
static void choose_prefill(const spk_schedule_state *state, const room *left,
                           const spk_demand *chosen, const spk_demand *oldest, spk_batch *batch) {
    const spk_demand *in_the_way = find_in_the_way(state, chosen, oldest);
    if (chosen->sliced && !chosen->track && in_the_way) {
        chosen = in_the_way;
    }
    batch->kind = SPK_BATCH_PREFILL;
    batch->streams[batch->count++] = (size_t)(chosen - state->streams);
    if (is_piece(chosen)) {
        add_pieces(state, *left, !in_the_way, batch);
    }
}

static size_t youngest_with_slot(const spk_schedule_state *state) {
    size_t index = state->count - 1;
    while (state->streams[index].stage == SPK_STAGE_WAITING) {
        index--;
    }
    return index;
}

/* A piece cannot leave a batch that has begun, so that batch is first run to its end. */
static void choose_preemption(const spk_schedule_state *state, spk_batch *batch) {
    size_t youngest = youngest_with_slot(state);
    const spk_demand *stream = &state->streams[youngest];
    batch->kind = stream->shares && stream->track ? SPK_BATCH_PREFILL : SPK_BATCH_PREEMPT;
    batch->streams[batch->count++] = youngest;
}

/* SPK_PARTIES if none has work. */
static spk_party furthest_behind(const spk_shares *shares, const bool *contends) {
    spk_party best = SPK_PARTIES;
    for (spk_party party = 0; party < SPK_PARTIES; party++) {
        if (contends[party] &&
            (best == SPK_PARTIES || shares->ahead[party] < shares->ahead[best])) {
            best = party;
        }
    }
    return best;
}

spk_batch spk_schedule(const spk_schedule_state *state) {
    const spk_demand *end = state->streams + state->count;
    spk_batch batch = {0};
    uint32_t replies = 0;
    uint64_t reply_pages = 0;
    for (const spk_demand *each = state->streams; each < end; each++) {
        replies += each->stage == SPK_STAGE_DECODE;
        reply_pages += each->stage == SPK_STAGE_DECODE ? each->wanted_pages : 0;
    }
    batch.contends[SPK_PARTY_REPLIES] = replies > 0;
    bool short_of_pages = reply_pages > state->free_pages;
    room left = {state->free_slots, short_of_pages ? 0 : state->free_pages - reply_pages, NULL};
    left.due = find_due(state, left.pages);

    bool holds = holds_pieces(state, replies, left);
    const spk_demand *oldest = NULL;
    const spk_demand *shortest = NULL;
    for (const spk_demand *each = state->streams; each < end; each++) {
        bool is_with_oldest = oldest && each->track && each->track == oldest->track;
        if (can_prefill(each, &left) && !(holds && is_long_piece(each)) && !is_with_oldest) {
            batch.contends[oldest ? SPK_PARTY_SHORTEST : SPK_PARTY_OLDEST] = true;
            oldest = oldest ? oldest : each;
            shortest = shortest && shortest->unread <= each->unread ? shortest : each;
        }
    }

    batch.party = furthest_behind(&state->shares, batch.contends);
    if (batch.party == SPK_PARTY_REPLIES && short_of_pages) {
        choose_preemption(state, &batch);
    } else if (batch.party == SPK_PARTY_REPLIES) {
        batch.kind = SPK_BATCH_DECODE;
    } else if (oldest) {
        const spk_demand *chosen = batch.party == SPK_PARTY_OLDEST ? oldest : shortest;
        choose_prefill(state, &left, chosen, oldest, &batch);
    }
    return batch;
}

bool spk_batch_is_contended(const spk_batch *batch) {
    const bool *contends = batch->contends;
    return contends[SPK_PARTY_OLDEST] &&
           (contends[SPK_PARTY_SHORTEST] || contends[SPK_PARTY_REPLIES]);
}

/* A party without work saves nothing up: it comes back level with the one furthest behind. But
 * a request may have arrived during a batch that had no rival, so the last such batch counts. */
spk_shares spk_shares_charge(spk_shares shares, const spk_batch *batch, double time) {
    double before = shares.ahead[batch->party];
    shares.ahead[batch->party] += time / weight_of(batch);
    double least = spk_batch_is_contended(batch)
                       ? shares.ahead[furthest_behind(&shares, batch->contends)]
                       : before;
    for (spk_party party = 0; party < SPK_PARTIES; party++) {
        bool waits = batch->contends[party] && party != batch->party;
        shares.passed_over[party] = waits ? shares.passed_over[party] + 1 : 0;
        bool forgiven = shares.passed_over[party] >= MOST_PASSED_OVER ||
                        (party != batch->party && !spk_batch_is_contended(batch));
        shares.ahead[party] = forgiven ? 0 : fmax(shares.ahead[party] - least, 0);
    }
    uint32_t steps = shares.steps_since_pieces + (batch->kind == SPK_BATCH_DECODE);
    shares.steps_since_pieces = batch->ends_pieces     ? 0
                                : batch->leaves_pieces ? MOST_STEPS_APART
                                                       : SPK_MIN(steps, MOST_STEPS_APART);
    return shares;
}
