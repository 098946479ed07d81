/* KV pages by reference count, and the tree of those that are published. */
#include "core/cache/pages.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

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
        page->snapshot = SPK_NO_SNAPSHOT;
    }
    for (uint32_t i = 0; i < count; i++) {
        pool->free[i] = (int32_t)(count - 1 - i);
    }
    for (uint32_t i = 0; i < snapshots; i++) {
        pool->snapshots[i].page = SPK_NO_PAGE;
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

void spk_pages_drop_snapshot(spk_pages *pool, int32_t page) {
    int32_t *snapshot = &pool->pages[page].snapshot;
    if (*snapshot != SPK_NO_SNAPSHOT) {
        pool->snapshots[*snapshot].page = SPK_NO_PAGE;
        *snapshot = SPK_NO_SNAPSHOT;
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
    spk_pages_drop_snapshot(pool, id);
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

static int32_t find_child(const spk_pages *pool, int32_t parent, const spk_salt *salt,
                          const int32_t *tokens) {
    int32_t id = pool->pages[parent].child;
    while (id != SPK_NO_PAGE &&
           (memcmp(&pool->pages[id].salt, salt, sizeof *salt) != 0 ||
            memcmp(pool->pages[id].tokens, tokens, sizeof pool->pages[id].tokens) != 0)) {
        id = pool->pages[id].sibling;
    }
    return id;
}

spk_prefix spk_pages_find(const spk_pages *pool, spk_salts salts, const int32_t *tokens,
                          uint32_t most) {
    const spk_windows *windows = &pool->windows;
    spk_prefix found = {.last = SPK_NO_PAGE, .snapshot = SPK_NO_SNAPSHOT};
    uint32_t held = 0;
    uint32_t unbroken = 0; /* the pages from here on have their window pages */
    int32_t id = (int32_t)pool->count;
    for (uint32_t i = 0; i < most; i++) {
        int32_t first = pool->pages[id].child;
        id = find_child(pool, id, spk_salt_of_page(salts, i), tokens + (size_t)i * SPK_PAGE_TOKENS);
        if (first != id || (id != SPK_NO_PAGE && pool->pages[id].sibling != SPK_NO_PAGE)) {
            found.fork = i;
        }
        if (id == SPK_NO_PAGE) {
            break;
        }
        const spk_page *page = &pool->pages[id];
        held += page->holders > 0;
        unbroken = windows->count > 0 && windows->of_page[id] == SPK_NO_PAGE ? i + 1 : unbroken;
        if ((pool->snapshot_count == 0 || page->snapshot != SPK_NO_SNAPSHOT) &&
            unbroken <= spk_windows_first_page(windows, (i + 1) * SPK_PAGE_TOKENS)) {
            found = (spk_prefix){i + 1, held, id, page->snapshot, found.fork};
        }
    }
    return found;
}

void spk_pages_hold(spk_pages *pool, const spk_prefix *prefix, int32_t *pages) {
    int32_t id = prefix->last;
    for (uint32_t i = prefix->count; i-- > 0; id = pool->pages[id].parent) {
        pages[i] = id;
        hold(pool, id);
    }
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
    if (page->snapshot != SPK_NO_SNAPSHOT) {
        pool->snapshots[page->snapshot].page = id;
    }
    twin->child = SPK_NO_PAGE;
    twin->snapshot = SPK_NO_SNAPSHOT;
    withdraw_leaf(pool, twin_id);
}

void spk_pages_publish(spk_pages *pool, int32_t previous, int32_t page, const spk_salt *salt,
                       const int32_t *tokens) {
    if (previous != SPK_NO_PAGE && pool->pages[previous].parent == SPK_NO_PAGE) {
        return;
    }
    int32_t parent = previous == SPK_NO_PAGE ? (int32_t)pool->count : previous;
    int32_t twin = find_child(pool, parent, salt, tokens);
    if (twin != SPK_NO_PAGE) {
        replace_twin(pool, twin, page);
    }
    spk_page *published = &pool->pages[page];
    memcpy(published->tokens, tokens, sizeof published->tokens);
    published->salt = *salt;
    published->parent = parent;
    published->depth = pool->pages[parent].depth + 1;
    published->sibling = pool->pages[parent].child;
    pool->pages[parent].child = page;
}
