/* What snapshots are worth, and which one gives way. */
#include "core/cache/snapshots.h"

#include "loader/base/array.h"

/* How many times likelier a prompt is to go on from any other kind than from a waypoint. */
#define ODDS_OVER_WAYPOINT 16.0
/* After so many other prompts, a snapshot that went unused is worth a quarter. */
#define FADING_PROMPTS 32.0

static double worth(spk_snapshot_kind kind, uint32_t saved_pages, uint64_t age) {
    double fading = 1 + (double)age / FADING_PROMPTS;
    return saved_pages * (kind == SPK_SNAPSHOT_WAYPOINT ? 1 : ODDS_OVER_WAYPOINT) /
           (fading * fading);
}

/* The last one up to a page, or NULL. */
static spk_snapshot *last_up_to(const spk_pages *pool, int32_t page) {
    while (page != SPK_NO_PAGE && pool->pages[page].snapshot == SPK_NO_SNAPSHOT) {
        page = pool->pages[page].parent;
    }
    return page == SPK_NO_PAGE ? NULL : &pool->snapshots[pool->pages[page].snapshot];
}

static spk_snapshot *before(const spk_pages *pool, const spk_snapshot *snapshot) {
    return last_up_to(pool, pool->pages[snapshot->page].parent);
}

static double worth_of(const spk_pages *pool, const spk_snapshot *snapshot) {
    const spk_snapshot *earlier = before(pool, snapshot);
    uint32_t saved_pages =
        pool->pages[snapshot->page].depth - (earlier ? pool->pages[earlier->page].depth : 0);
    return worth(snapshot->kind, saved_pages, pool->prompts - snapshot->used_at);
}

/* The prompts that would have gone on from it now need the one before. */
static void evict(spk_pages *pool, const spk_snapshot *snapshot) {
    spk_snapshot *heir = before(pool, snapshot);
    if (heir && heir->kind == SPK_SNAPSHOT_WAYPOINT) {
        heir->kind = snapshot->kind;
    }
    spk_pages_drop_snapshot(pool, snapshot->page);
}

static spk_snapshot *find_empty(const spk_pages *pool) {
    for (uint32_t i = 0; i < pool->snapshot_count; i++) {
        if (pool->snapshots[i].holders == 0 && pool->snapshots[i].page == SPK_NO_PAGE) {
            return &pool->snapshots[i];
        }
    }
    return NULL;
}

static spk_snapshot *evict_one(spk_pages *pool, double most_worth) {
    spk_snapshot *least = NULL;
    for (uint32_t i = 0; i < pool->snapshot_count; i++) {
        spk_snapshot *each = &pool->snapshots[i];
        if (each->holders > 0) {
            continue;
        }
        double own = worth_of(pool, each);
        if (own < most_worth) {
            most_worth = own;
            least = each;
        }
    }
    if (least) {
        evict(pool, least);
    }
    return least;
}

int32_t spk_snapshots_claim(spk_pages *pool, spk_snapshot_kind kind, uint32_t saved_pages) {
    spk_snapshot *claimed = find_empty(pool);
    claimed = claimed ? claimed : evict_one(pool, worth(kind, saved_pages, 0));
    if (!claimed) {
        return SPK_NO_SNAPSHOT;
    }
    claimed->holders = 1;
    return (int32_t)(claimed - pool->snapshots);
}

void spk_snapshots_mark(spk_pages *pool, int32_t page, spk_snapshot_kind kind) {
    spk_snapshot *marked = last_up_to(pool, page);
    if (!marked) {
        return;
    }
    marked->kind = SPK_MAX(marked->kind, kind);
    marked->used_at = pool->prompts;
    for (spk_snapshot *each = before(pool, marked), *next = NULL; each; each = next) {
        next = before(pool, each);
        each->used_at = pool->prompts;
        if (kind == SPK_SNAPSHOT_REPLY && each->kind == kind) {
            spk_pages_drop_snapshot(pool, each->page); /* nobody edits the middle of a reply */
        } else if (kind != SPK_SNAPSHOT_FORK && each->kind <= kind) {
            each->kind = SPK_SNAPSHOT_WAYPOINT;
        }
    }
}

void spk_snapshots_attach(spk_pages *pool, int32_t snapshot, int32_t page, spk_snapshot_kind kind) {
    if (pool->pages[page].parent == SPK_NO_PAGE) {
        return;
    }
    int32_t former = pool->pages[page].snapshot;
    spk_snapshot *attached = &pool->snapshots[snapshot];
    attached->kind = former == SPK_NO_SNAPSHOT ? kind : pool->snapshots[former].kind;
    attached->page = page;
    spk_pages_drop_snapshot(pool, page);
    pool->pages[page].snapshot = snapshot;
    spk_snapshots_mark(pool, page, kind);
}

/* The conversation has gone on without the reply that followed this snapshot. */
static void pass_over_replies(spk_pages *pool, const spk_snapshot *resumed) {
    for (uint32_t i = 0; i < pool->snapshot_count; i++) {
        spk_snapshot *each = &pool->snapshots[i];
        if (each->page != SPK_NO_PAGE && each->kind == SPK_SNAPSHOT_REPLY &&
            before(pool, each) == resumed) {
            each->kind = SPK_SNAPSHOT_WAYPOINT;
        }
    }
}

void spk_snapshots_resume(spk_pages *pool, int32_t snapshot) {
    pool->prompts++;
    if (snapshot == SPK_NO_SNAPSHOT) {
        return;
    }
    spk_snapshot *resumed = &pool->snapshots[snapshot];
    resumed->holders++;
    if (resumed->kind == SPK_SNAPSHOT_PROMPT || resumed->kind == SPK_SNAPSHOT_TURN) {
        pass_over_replies(pool, resumed);
    }
    bool parts = resumed->kind == SPK_SNAPSHOT_WAYPOINT;
    spk_snapshots_mark(pool, resumed->page, parts ? SPK_SNAPSHOT_FORK : SPK_SNAPSHOT_WAYPOINT);
}

void spk_snapshots_release(spk_pages *pool, int32_t snapshot) {
    pool->snapshots[snapshot].holders--;
}
