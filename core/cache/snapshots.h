/* The pool of a hybrid model's snapshots. Each keeps the recurrent state as it was after a
 * published page, so that a later prompt can go on from there.
 *
 * A snapshot's worth is the work that it saves: the pages since the snapshot before it, times how
 * likely a prompt is to go on from it. That follows from its kind, and falls as other prompts come
 * and go. The one that is worth least gives way. */
#ifndef SPK_CORE_SNAPSHOTS_H
#define SPK_CORE_SNAPSHOTS_H

#include "core/cache/pages.h"

/* As a conversation goes on, each of the middle three makes the earlier snapshots of its own kind,
 * and of those listed before it, into waypoints. */
typedef enum spk_snapshot_kind {
    SPK_SNAPSHOT_WAYPOINT, /* of use if something after it is edited */
    SPK_SNAPSHOT_REPLY,    /* as far as a reply has come */
    SPK_SNAPSHOT_PROMPT,   /* as far as a prompt has come */
    /* The end of a user's turn. Templates drop the reasoning after it once the user speaks again,
     * however many tool calls came between. */
    SPK_SNAPSHOT_TURN,
    SPK_SNAPSHOT_FORK, /* where prompts have parted, as after a system prompt */
} spk_snapshot_kind;

/* Holds an emptied snapshot, to be filled with a state that saves so many pages. It gives
 * SPK_NO_SNAPSHOT if all are held, or are worth more. */
int32_t spk_snapshots_claim(spk_pages *pool, spk_snapshot_kind kind, uint32_t saved_pages);
/* It now has the state after that page. If the page is not published, nothing happens. */
void spk_snapshots_attach(spk_pages *pool, int32_t snapshot, int32_t page, spk_snapshot_kind kind);
/* Gives that kind to the last snapshot up to a page, unless its own is listed later. */
void spk_snapshots_mark(spk_pages *pool, int32_t page, spk_snapshot_kind kind);
/* A prompt begins. Holds the snapshot that it goes on from, unless that is SPK_NO_SNAPSHOT. */
void spk_snapshots_resume(spk_pages *pool, int32_t snapshot);
/* While one is held, its content stays, even if its page leaves the cache. */
void spk_snapshots_release(spk_pages *pool, int32_t snapshot);

#endif
