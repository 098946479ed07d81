/* The pool of KV pages that all sequences share, and the prefix cache over it.
 *
 * A full page may be published: it then hangs in a tree under the page before it, outlives its
 * sequence, and serves any prompt that begins alike, until its memory is needed. Recurrent state
 * cannot be cut back to a prefix, so for a hybrid model a prefix counts only up to a page that also
 * has a snapshot (snapshots.h). For a model with sliding layers it counts only if the pages of its
 * last window are still in their pool. */
#ifndef SPK_CORE_PAGES_H
#define SPK_CORE_PAGES_H

#include "core/cache/windows.h"

#include <sparkplug/tensor.h>

#include <stddef.h>

#define SPK_NO_SNAPSHOT (-1)

/* Sequences share pages only if this is the same, so that none can learn of another's tokens. */
typedef struct spk_salt {
    uint8_t bytes[32];
} spk_salt;

/* A sequence's, for each page, as a picture changes it. The last is also that of all later pages.
 */
typedef struct spk_salts {
    const spk_salt *items;
    uint32_t count;
} spk_salts;

static inline const spk_salt *spk_salt_of_page(spk_salts salts, size_t page) {
    return &salts.items[page < salts.count ? page : salts.count - 1];
}

typedef struct spk_page {
    uint32_t holders;
    int32_t parent; /* SPK_NO_PAGE unless it is published */
    int32_t child;
    int32_t sibling;
    uint32_t depth; /* the pages up to it, itself included */
    int32_t snapshot;
    uint64_t released_at;
    spk_salt salt;
    int32_t tokens[SPK_PAGE_TOKENS];
} spk_page;

typedef struct spk_snapshot {
    int32_t page; /* SPK_NO_PAGE unless it is attached to one */
    uint32_t holders;
    uint32_t kind;
    uint64_t used_at; /* by the count of prompts */
} spk_snapshot;

/* A zeroed struct is empty. */
typedef struct spk_pages {
    spk_page *pages; /* and one more, the tree's root */
    uint32_t count;
    uint32_t available; /* those that no sequence holds */
    int32_t *free;      /* those of them that are not published; the last is taken first */
    uint32_t free_count;
    spk_snapshot *snapshots;
    uint32_t snapshot_count;
    uint64_t prompts; /* that have begun */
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

/* What the cache has of some tokens' beginning. It holds until the pool next changes. */
typedef struct spk_prefix {
    uint32_t count; /* of pages that a sequence can go on from */
    uint32_t held;  /* those of them that some sequence holds */
    int32_t last;
    int32_t snapshot; /* the last one's, or SPK_NO_SNAPSHOT */
    /* The published pages that the tokens share with another sequence before the two part ways,
     * whether or not they have a snapshot; 0 if nothing published goes another way. */
    uint32_t fork;
} spk_prefix;

/* Looks at `most` pages of the tokens. */
spk_prefix spk_pages_find(const spk_pages *pool, spk_salts salts, const int32_t *tokens,
                          uint32_t most);
/* Takes the prefix's pages, and lists them. */
void spk_pages_hold(spk_pages *pool, const spk_prefix *prefix, int32_t *pages);
/* `previous` is the sequence's page before it, or SPK_NO_PAGE. If that is no longer published,
 * nothing happens. A page that was published with the same tokens gives up its place. */
void spk_pages_publish(spk_pages *pool, int32_t previous, int32_t page, const spk_salt *salt,
                       const int32_t *tokens);
/* Empties the page's snapshot, if it has one. */
void spk_pages_drop_snapshot(spk_pages *pool, int32_t page);

#endif
