/* Window pages by reference count, reused in the order of their worth. */
#include "core/cache/windows.h"

#include "core/graph/network.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

/* Beside its window a sequence holds a partial page at each end, one for the positions that a
 * drafter lags behind, and one for its drafts. */
#define SPARE_PAGES 4U

typedef struct spk_window_page {
    int32_t owner; /* a full page, or SPK_NO_PAGE */
    uint32_t holders;
    bool valued;
    uint64_t released_at; /* 0 without an owner */
} spk_window_page;

uint32_t spk_windows_needed(uint32_t window, uint32_t sequences, uint32_t tokens,
                            uint32_t resting) {
    return (sequences + resting) * (spk_pages_for(window) + SPARE_PAGES) + spk_pages_for(tokens);
}

spk_status spk_windows_create(spk_windows *pool, uint32_t window, uint32_t count,
                              uint32_t full_pages, spk_error *error) {
    pool->of_page = calloc(full_pages, sizeof *pool->of_page);
    pool->pages = calloc(count, sizeof *pool->pages);
    if (!pool->of_page || !pool->pages) {
        return spk_fail_memory(error, "the list of KV pages");
    }
    pool->count = count;
    pool->window = window;
    for (uint32_t i = 0; i < full_pages; i++) {
        pool->of_page[i] = SPK_NO_PAGE;
    }
    for (uint32_t i = 0; i < count; i++) {
        pool->pages[i].owner = SPK_NO_PAGE;
    }
    return SPK_OK;
}

void spk_windows_free(spk_windows *pool) {
    free(pool->of_page);
    free(pool->pages);
    memset(pool, 0, sizeof *pool);
}

uint32_t spk_windows_first_page(const spk_windows *pool, uint32_t position) {
    return (position + 1 - SPK_MIN(pool->window, position + 1)) / SPK_PAGE_TOKENS;
}

static bool goes_before(const spk_window_page *one, const spk_window_page *other) {
    if ((one->holders == 0) != (other->holders == 0)) {
        return one->holders == 0;
    }
    return one->valued == other->valued ? one->released_at < other->released_at : other->valued;
}

static int32_t take(spk_windows *pool) {
    uint32_t best = 0;
    for (uint32_t i = 1; i < pool->count; i++) {
        best = goes_before(&pool->pages[i], &pool->pages[best]) ? i : best;
    }
    if (pool->pages[best].owner != SPK_NO_PAGE) {
        spk_windows_forget(pool, pool->pages[best].owner);
    }
    return (int32_t)best;
}

void spk_windows_hold(spk_windows *pool, int32_t page) {
    if (pool->of_page[page] == SPK_NO_PAGE) {
        pool->of_page[page] = take(pool);
    }
    spk_window_page *held = &pool->pages[pool->of_page[page]];
    held->owner = page;
    held->valued = held->holders++ > 0 && held->valued;
}

void spk_windows_release(spk_windows *pool, int32_t page, bool valued) {
    spk_window_page *held = &pool->pages[pool->of_page[page]];
    held->holders--;
    held->valued |= valued;
    held->released_at = ++pool->clock;
}

void spk_windows_forget(spk_windows *pool, int32_t page) {
    if (pool->count > 0 && pool->of_page[page] != SPK_NO_PAGE) {
        pool->pages[pool->of_page[page]] = (spk_window_page){.owner = SPK_NO_PAGE};
        pool->of_page[page] = SPK_NO_PAGE;
    }
}
