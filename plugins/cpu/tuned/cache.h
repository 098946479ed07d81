/* The tuned KV cache, and the arithmetic on one page of it.
 *
 * For each page and KV head it holds keys, then values, both in strips of SPK_STRIP_WIDTH lanes,
 * so that one kernel streams through either and never sums across lanes:
 *
 *   keys     [positions / width][element][position % width]
 *   values   [elements / width][position][element % width], padded with zeros
 *
 * An I8 cache then has a float scale for every 32 elements: the keys' as [run][position], and the
 * values' likewise. A latent cache has only the values, which are transposed to be scored. */
#ifndef SPK_CPU_TUNED_CACHE_H
#define SPK_CPU_TUNED_CACHE_H

#include "cpu/tuned/tuned.h"

enum {
    SPK_STRIP_VECTORS = 4,
    SPK_STRIP_WIDTH = SPK_STRIP_VECTORS * SPK_LANES
};

/* Offsets are in bytes, within one head's part of a page. */
typedef struct spk_page_layout {
    bool bytes; /* I8, not F16 */
    bool latent;
    size_t width;
    size_t padded_width;
    size_t values;
    size_t key_scales;
    size_t value_scales;
    size_t size;
} spk_page_layout;

spk_page_layout spk_page_layout_of(const spk_tensor *cache);

void spk_store_position(const spk_page_layout *layout, uint8_t *page, size_t position,
                        const float *key, const float *value);

/* Copies `count` positions, a power of two that divides both `from` and `to`, to another page. */
void spk_copy_positions(const spk_page_layout *layout, const uint8_t *source, size_t from,
                        uint8_t *target, size_t to, size_t count);

/* Queries that attend to the same pages, and their softmax so far. */
typedef struct spk_queries {
    size_t count;
    float scale;
    const float **rows;
    int32_t *firsts;    /* the first position that each may see, */
    int32_t *positions; /* and the last */
    float *greatest;    /* of its scores */
    spk_floats *totals; /* of exp(score - greatest), still spread over the lanes */
    float *sums;        /* [query][padded_width]: the values, weighted likewise */
    float *weights;     /* [query][SPK_PAGE_TOKENS], for the page in hand */
    float *shrinks;     /* what that page makes of the earlier sums */
    float *widened;     /* room for a strip as floats */
} spk_queries;

/* The room for what so many point to, and a struct that points there, with its sums at zero. */
size_t spk_queries_floats(const spk_page_layout *layout, size_t queries);
spk_queries spk_queries_place(const spk_page_layout *layout, size_t count, float *space);

static inline size_t spk_first_position(int32_t position, uint32_t window) {
    return window && window <= (uint32_t)position ? (uint32_t)position - window + 1 : 0;
}

/* Takes in the page that starts at position `start`; `next` is the one after, to fetch early.
 * What a query gets does not depend on the other queries. */
void spk_attend_page(const spk_page_layout *layout, const uint8_t *page, const uint8_t *next,
                     int32_t start, const spk_queries *queries);

#endif
