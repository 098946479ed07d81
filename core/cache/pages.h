/* The pool of KV pages that all sequences share, and the prefix cache over it.
 *
 * A full page may be published: it then hangs in a tree under the page before it, outlives its
 * sequence, and serves any prompt that begins alike, until its memory is needed. Recurrent state
 * cannot be cut back to a prefix, so for a hybrid model a prefix counts only up to a page that also
 * has a snapshot: one of a few slots that keep the state as it was after that page. For a model
 * with sliding layers it counts only if the pages of its last window are still in their pool. */
#ifndef SPK_CORE_PAGES_H
#define SPK_CORE_PAGES_H

#include "core/cache/windows.h"

/* A zeroed struct is empty. */
typedef struct spk_pages {
    struct spk_page *pages; /* and one more, the tree's root */
    uint32_t count;
    uint32_t available; /* those that no sequence holds */
    int32_t *free;      /* those of them that are not published; the last is taken first */
    uint32_t free_count;
    struct spk_snapshot *snapshots;
    uint32_t snapshot_count;
    uint64_t clock;
    spk_windows windows; /* created by the owner, after the pool */
} spk_pages;

/* With snapshots, every match needs one. Free the pool even if this fails. */
spk_status spk_pages_create(spk_pages *pool, uint32_t count, uint32_t snapshots, spk_error *error);
void spk_pages_free(spk_pages *pool);

/* SPK_NO_PAGE if none is available. It gives up the least recently used prefix if it must. */
int32_t spk_pages_take(spk_pages *pool);
/* A sequence's pages, in its order. */
void spk_pages_release(spk_pages *pool, const int32_t *pages, uint32_t count);

/* Takes the published pages, `most` at most, that hold the beginning of these tokens, and gives
 * their count. *snapshot is the last one's, or -1. */
uint32_t spk_pages_match(spk_pages *pool, const int32_t *tokens, uint32_t most, int32_t *pages,
                         int32_t *snapshot);
/* The published pages that these tokens share with another sequence before the two part ways,
 * whether or not they have a snapshot; 0 if nothing published goes another way. */
uint32_t spk_pages_find_fork(const spk_pages *pool, const int32_t *tokens, uint32_t most);
/* `previous` is the sequence's page before it, or SPK_NO_PAGE. If that is no longer published,
 * nothing happens. A page that was published with the same tokens gives up its place. */
void spk_pages_publish(spk_pages *pool, int32_t previous, int32_t page, const int32_t *tokens);

/* The snapshot that is least likely to be missed, emptied; then, once it holds a page's state, its
 * attachment. A conversation's new snapshot supersedes its last one, which goes first: so one busy
 * conversation does not push out the others. A `shared` one, at a fork, is never superseded. */
int32_t spk_pages_claim_snapshot(spk_pages *pool);
void spk_pages_attach_snapshot(spk_pages *pool, int32_t snapshot, int32_t page, bool shared);

#endif
