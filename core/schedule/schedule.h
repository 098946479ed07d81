/* The scheduler: a pure function that chooses the next batch from what the streams need.
 *
 * Three parties share the devices' time: the replies, which generate together; the oldest prompt,
 * so that none starves; and the shortest prompt, so that it passes long ones. The party that has
 * had the least of its share goes next. Time is measured and never predicted, so the shares hold on
 * any device. Where a prompt is cut is not decided here, as that would change its rounding.
 *
 * A short prompt is one piece, and takes others along in its batch, which then reads the weights
 * once for all. */
#ifndef SPK_CORE_SCHEDULE_H
#define SPK_CORE_SCHEDULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SPK_MOST_PIECES 128U /* in one batch */

typedef enum spk_stage {
    SPK_STAGE_WAITING, /* for a slot */
    SPK_STAGE_PREFILL,
    SPK_STAGE_DECODE,
} spk_stage;

/* One unfinished stream. */
typedef struct spk_demand {
    spk_stage stage;
    uint32_t unread; /* prompt tokens that are neither computed nor cached */
    uint32_t held_pages;
    uint32_t wanted_pages; /* free ones, to take a slot or to generate a token */
    uint32_t track;        /* from 1, once its next chunk has begun; otherwise 0 */
    bool sliced;           /* that chunk runs slice by slice, which takes a track */
    bool shares;           /* all that is unread is one piece, and may share a batch */
    bool follows;          /* another stream is about to put its next pages in the prefix cache */
} spk_demand;

/* In the order that settles a tie. */
typedef enum spk_party {
    SPK_PARTY_SHORTEST,
    SPK_PARTY_REPLIES,
    SPK_PARTY_OLDEST,
    SPK_PARTIES,
} spk_party;

/* How far each party is ahead of its share. A zeroed struct is even. */
typedef struct spk_shares {
    double ahead[SPK_PARTIES];
    uint32_t passed_over[SPK_PARTIES]; /* in so many batches, since its last one */
    uint32_t steps_since_pieces;       /* of the replies, since all long pieces were begun */
} spk_shares;

/* The most tokens in a batch of several pieces. A piece of a page or more is long, and the two
 * kinds do not mix. */
typedef struct spk_piece_limits {
    uint32_t short_pieces;
    uint32_t long_pieces;
    uint32_t without_track; /* of long ones */
} spk_piece_limits;

typedef struct spk_schedule_state {
    const spk_demand *streams; /* oldest first */
    size_t count;
    uint32_t free_slots;
    uint32_t free_pages;
    uint32_t tracks; /* chunks that may stand between two slices at once */
    spk_shares shares;
    spk_piece_limits limits;
} spk_schedule_state;

typedef enum spk_batch_kind {
    SPK_BATCH_NONE,
    SPK_BATCH_PREFILL, /* the streams' next slice or chunk; those that wait take a slot */
    SPK_BATCH_DECODE,  /* one step of every reply */
    SPK_BATCH_PREEMPT, /* a stream gives up its slot, as the replies lack pages for that step */
} spk_batch_kind;

typedef struct spk_batch {
    spk_batch_kind kind;
    size_t
        streams[SPK_MOST_PIECES]; /* to prefill, of which all but the first share; or to preempt */
    uint32_t count;
    bool leaves_pieces; /* it begins long pieces, and has no room for all that are ready; */
    bool ends_pieces;   /* or it has */
    spk_party party;
    bool contends[SPK_PARTIES]; /* those that had work */
} spk_batch;

spk_batch spk_schedule(const spk_schedule_state *state);
/* Whether any other party than its own had work. */
bool spk_batch_is_contended(const spk_batch *batch);
/* The shares after a batch has taken so much time, in any one unit. */
spk_shares spk_shares_charge(spk_shares shares, const spk_batch *batch, double time);

#endif
