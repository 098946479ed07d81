/* Who may start, which prompt each party reads, and whose turn it is. */
#include "core/schedule/schedule.h"

#include <math.h>

/* One batch may be held up for long, as by a disk. Its party sits out no more than this for it. */
#define MOST_PASSED_OVER 128U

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

/* One track is kept for the oldest prompt. A prompt that finds none gives its turn to one that is
 * in the way. */
static const spk_demand *clear_track(const spk_schedule_state *state, const spk_demand *chosen,
                                     const spk_demand *oldest) {
    if (!chosen->sliced || chosen->has_track) {
        return chosen;
    }
    const spk_demand *holder = oldest;
    uint32_t taken = chosen != oldest;
    for (const spk_demand *each = state->streams; each < state->streams + state->count; each++) {
        if (each->has_track && each != oldest) {
            holder = each;
            taken++;
        }
    }
    return taken < state->tracks ? chosen : holder;
}

static size_t youngest_with_slot(const spk_schedule_state *state) {
    size_t index = state->count - 1;
    while (state->streams[index].stage == SPK_STAGE_WAITING) {
        index--;
    }
    return index;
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
    uint64_t reply_pages = 0;
    for (const spk_demand *each = state->streams; each < end; each++) {
        batch.contends[SPK_PARTY_REPLIES] |= each->stage == SPK_STAGE_DECODE;
        reply_pages += each->stage == SPK_STAGE_DECODE ? each->wanted_pages : 0;
    }
    bool short_of_pages = reply_pages > state->free_pages;
    room left = {state->free_slots, short_of_pages ? 0 : state->free_pages - reply_pages, NULL};
    left.due = find_due(state, left.pages);

    const spk_demand *oldest = NULL;
    const spk_demand *shortest = NULL;
    for (const spk_demand *each = state->streams; each < end; each++) {
        if (can_prefill(each, &left)) {
            batch.contends[oldest ? SPK_PARTY_SHORTEST : SPK_PARTY_OLDEST] = true;
            oldest = oldest ? oldest : each;
            shortest = shortest && shortest->unread <= each->unread ? shortest : each;
        }
    }

    batch.party = furthest_behind(&state->shares, batch.contends);
    if (batch.party == SPK_PARTY_REPLIES) {
        batch.kind = short_of_pages ? SPK_BATCH_PREEMPT : SPK_BATCH_DECODE;
        batch.stream = short_of_pages ? youngest_with_slot(state) : 0;
    } else if (oldest) {
        const spk_demand *chosen = batch.party == SPK_PARTY_OLDEST ? oldest : shortest;
        batch.kind = SPK_BATCH_PREFILL;
        batch.stream = (size_t)(clear_track(state, chosen, oldest) - state->streams);
    }
    return batch;
}

bool spk_batch_is_contended(const spk_batch *batch) {
    const bool *contends = batch->contends;
    return contends[SPK_PARTY_OLDEST] &&
           (contends[SPK_PARTY_SHORTEST] || contends[SPK_PARTY_REPLIES]);
}

/* A party without work saves nothing up: it comes back level with the one furthest behind. */
spk_shares spk_shares_charge(spk_shares shares, const spk_batch *batch, double time) {
    shares.ahead[batch->party] += time / weight_of(batch);
    double least = shares.ahead[furthest_behind(&shares, batch->contends)];
    for (spk_party party = 0; party < SPK_PARTIES; party++) {
        bool waits = batch->contends[party] && party != batch->party;
        shares.passed_over[party] = waits ? shares.passed_over[party] + 1 : 0;
        bool forgiven = shares.passed_over[party] >= MOST_PASSED_OVER;
        shares.ahead[party] = forgiven ? 0 : fmax(shares.ahead[party] - least, 0);
    }
    return shares;
}
