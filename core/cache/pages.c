/* KV pages by reference count, and the tree of those that are published. */
#include "core/cache/pages.h"

#include "support/fail.h"

#include <sparkplug/tensor.h>

#include <stdlib.h>
#include <string.h>

typedef struct spk_page {
    uint32_t holders;
    int32_t parent; /* SPK_NO_PAGE unless it is published */
    int32_t child;
    int32_t sibling;
    int32_t snapshot;
    uint64_t released_at;
    int32_t tokens[SPK_PAGE_TOKENS];
} spk_page;

typedef struct spk_snapshot {
    int32_t page;
    uint64_t used_at; /* 0 while it is empty */
    uint64_t users;   /* prompts that went on from it */
    bool superseded;
} spk_snapshot;

static const spk_snapshot empty_snapshot = {.page = SPK_NO_PAGE, .superseded = true};

spk_status spk_pages_create(spk_pages *pool, uint32_t count, uint32_t snapshots, spk_error *error) {
    pool->pages = calloc((size_t)count + 1, sizeof *pool->pages);
    pool->free = calloc(count, sizeof *pool->free);
    pool->snapshots = calloc((size_t)snapshots + 1, sizeof *pool->snapshots);
    if (!pool->pages || !pool->free || !pool->snapshots) {
        return spk_fail_memory(error, "the list of KV pages");
    }
    pool->count = pool->available = pool->free_count = count;
    pool->snapshot_count = snapshots;
    for (uint32_t i = 0; i <= count; i++) {
        spk_page *page = &pool->pages[i];
        page->parent = page->child = page->sibling = SPK_NO_PAGE;
        page->snapshot = -1;
    }
    for (uint32_t i = 0; i < count; i++) {
        pool->free[i] = (int32_t)(count - 1 - i);
    }
    for (uint32_t i = 0; i < snapshots; i++) {
        pool->snapshots[i] = empty_snapshot;
    }
    return SPK_OK;
}

void spk_pages_free(spk_pages *pool) {
    free(pool->pages);
    free(pool->free);
    free(pool->snapshots);
    spk_windows_free(&pool->windows);
    memset(pool, 0, sizeof *pool);
}

static void drop_snapshot(spk_pages *pool, spk_page *page) {
    if (page->snapshot >= 0) {
        pool->snapshots[page->snapshot] = empty_snapshot;
        page->snapshot = -1;
    }
}

static void set_free(spk_pages *pool, int32_t id) {
    spk_windows_forget(&pool->windows, id);
    pool->free[pool->free_count++] = id;
}

static void withdraw_leaf(spk_pages *pool, int32_t id) {
    spk_page *page = &pool->pages[id];
    int32_t *link = &pool->pages[page->parent].child;
    while (*link != id) {
        link = &pool->pages[*link].sibling;
    }
    *link = page->sibling;
    page->parent = page->sibling = SPK_NO_PAGE;
    drop_snapshot(pool, page);
    if (page->holders == 0) {
        set_free(pool, id);
    }
}

static void withdraw_tree(spk_pages *pool, int32_t top) {
    for (int32_t id = top; pool->pages[top].parent != SPK_NO_PAGE;) {
        while (pool->pages[id].child != SPK_NO_PAGE) {
            id = pool->pages[id].child;
        }
        int32_t parent = pool->pages[id].parent;
        withdraw_leaf(pool, id);
        id = parent;
    }
}

static void hold(spk_pages *pool, int32_t id) {
    pool->available -= pool->pages[id].holders++ == 0;
}

int32_t spk_pages_take(spk_pages *pool) {
    if (pool->available == 0) {
        return SPK_NO_PAGE;
    }
    if (pool->free_count == 0) {
        int32_t oldest = 0;
        uint64_t oldest_time = UINT64_MAX;
        for (uint32_t i = 0; i < pool->count; i++) {
            if (pool->pages[i].holders == 0 && pool->pages[i].released_at < oldest_time) {
                oldest = (int32_t)i;
                oldest_time = pool->pages[i].released_at;
            }
        }
        withdraw_tree(pool, oldest);
    }
    int32_t id = pool->free[--pool->free_count];
    hold(pool, id);
    return id;
}

/* Last first, so that a prefix is given up from its end. */
void spk_pages_release(spk_pages *pool, const int32_t *pages, uint32_t count) {
    for (uint32_t i = count; i-- > 0;) {
        spk_page *page = &pool->pages[pages[i]];
        page->released_at = ++pool->clock;
        if (--page->holders == 0) {
            pool->available++;
            if (page->parent == SPK_NO_PAGE) {
                set_free(pool, pages[i]);
            }
        }
    }
}

static int32_t find_child(const spk_pages *pool, int32_t parent, const int32_t *tokens) {
    int32_t id = pool->pages[parent].child;
    while (id != SPK_NO_PAGE &&
           memcmp(pool->pages[id].tokens, tokens, sizeof pool->pages[id].tokens) != 0) {
        id = pool->pages[id].sibling;
    }
    return id;
}

uint32_t spk_pages_match(spk_pages *pool, const int32_t *tokens, uint32_t most, int32_t *pages,
                         int32_t *snapshot) {
    const spk_windows *windows = &pool->windows;
    uint32_t usable = 0;
    uint32_t unbroken = 0; /* the pages from here on have their window pages */
    int32_t id = (int32_t)pool->count;
    *snapshot = -1;
    for (uint32_t i = 0; i < most; i++) {
        id = find_child(pool, id, tokens + (size_t)i * SPK_PAGE_TOKENS);
        if (id == SPK_NO_PAGE) {
            break;
        }
        pages[i] = id;
        unbroken = windows->count > 0 && windows->of_page[id] == SPK_NO_PAGE ? i + 1 : unbroken;
        if ((pool->snapshot_count == 0 || pool->pages[id].snapshot >= 0) &&
            unbroken <= spk_windows_first_page(windows, (i + 1) * SPK_PAGE_TOKENS)) {
            usable = i + 1;
            *snapshot = pool->pages[id].snapshot;
        }
    }
    for (uint32_t i = 0; i < usable; i++) {
        hold(pool, pages[i]);
    }
    if (*snapshot >= 0) {
        spk_snapshot *used = &pool->snapshots[*snapshot];
        used->used_at = ++pool->clock;
        used->users++;
        used->superseded = false;
    }
    return usable;
}

uint32_t spk_pages_find_fork(const spk_pages *pool, const int32_t *tokens, uint32_t most) {
    int32_t id = (int32_t)pool->count;
    uint32_t fork = 0;
    for (uint32_t i = 0; i < most && id != SPK_NO_PAGE; i++) {
        int32_t first = pool->pages[id].child;
        id = find_child(pool, id, tokens + (size_t)i * SPK_PAGE_TOKENS);
        if (first != id || (id != SPK_NO_PAGE && pool->pages[id].sibling != SPK_NO_PAGE)) {
            fork = i;
        }
    }
    return fork;
}

/* The page's own sequence keeps computing on it, so it is the older twin that leaves the tree. */
static void replace_twin(spk_pages *pool, int32_t twin_id, int32_t id) {
    spk_page *twin = &pool->pages[twin_id];
    spk_page *page = &pool->pages[id];
    page->child = twin->child;
    for (int32_t child = page->child; child != SPK_NO_PAGE; child = pool->pages[child].sibling) {
        pool->pages[child].parent = id;
    }
    page->snapshot = twin->snapshot;
    if (page->snapshot >= 0) {
        pool->snapshots[page->snapshot].page = id;
    }
    twin->child = SPK_NO_PAGE;
    twin->snapshot = -1;
    withdraw_leaf(pool, twin_id);
}

void spk_pages_publish(spk_pages *pool, int32_t previous, int32_t page, const int32_t *tokens) {
    if (previous != SPK_NO_PAGE && pool->pages[previous].parent == SPK_NO_PAGE) {
        return;
    }
    int32_t parent = previous == SPK_NO_PAGE ? (int32_t)pool->count : previous;
    int32_t twin = find_child(pool, parent, tokens);
    if (twin != SPK_NO_PAGE) {
        replace_twin(pool, twin, page);
    }
    spk_page *published = &pool->pages[page];
    memcpy(published->tokens, tokens, sizeof published->tokens);
    published->parent = parent;
    published->sibling = pool->pages[parent].child;
    pool->pages[parent].child = page;
}

int32_t spk_pages_claim_snapshot(spk_pages *pool) {
    uint32_t oldest = 0;
    for (uint32_t i = 1; i < pool->snapshot_count; i++) {
        const spk_snapshot *one = &pool->snapshots[i];
        const spk_snapshot *best = &pool->snapshots[oldest];
        if (one->superseded == best->superseded ? one->used_at < best->used_at : one->superseded) {
            oldest = i;
        }
    }
    if (pool->snapshots[oldest].page != SPK_NO_PAGE) {
        drop_snapshot(pool, &pool->pages[pool->snapshots[oldest].page]);
    }
    return (int32_t)oldest;
}

void spk_pages_attach_snapshot(spk_pages *pool, int32_t snapshot, int32_t page, bool shared) {
    int32_t above = pool->pages[page].parent;
    if (above == SPK_NO_PAGE) {
        return;
    }
    drop_snapshot(pool, &pool->pages[page]);
    pool->pages[page].snapshot = snapshot;
    pool->snapshots[snapshot] =
        (spk_snapshot){.page = page, .used_at = ++pool->clock, .users = shared ? 2 : 0};
    while (above != SPK_NO_PAGE && pool->pages[above].snapshot < 0) {
        above = pool->pages[above].parent;
    }
    if (above != SPK_NO_PAGE) {
        spk_snapshot *last = &pool->snapshots[pool->pages[above].snapshot];
        last->superseded = last->users == 1;
    }
}
