/* The pictures in a sequence, as a step of the text model needs to know them. */
#ifndef SPK_CORE_VIEWS_H
#define SPK_CORE_VIEWS_H

#include "core/graph/network.h"

/* The tokens that stand for a picture, or for one tile of it. */
typedef struct spk_view {
    uint32_t first; /* its position */
    spk_size grid;
    int32_t shift;       /* what earlier views have added to RoPE's positions */
    const float *states; /* a row for each token; NULL while no step needs them */
} spk_view;

/* A sequence's, in order. */
typedef struct spk_views {
    spk_view *items;
    uint32_t count;
} spk_views;

static inline uint32_t spk_view_end(const spk_view *view) {
    return view->first + view->grid.width * view->grid.height;
}

/* What RoPE's positions have gained after it: a view takes as many as its longer side has. */
int32_t spk_view_shift_after(const spk_view *view);
/* The index of the first view that ends after a position; or their count. */
uint32_t spk_views_find(spk_views views, uint32_t position);

/* Fills a step's ports for pictures, for consecutive positions that begin at token `token`. Their
 * states go to the rows from *states on, which it moves past them. */
void spk_views_fill(spk_views views, const spk_network *network, void *const *ports,
                    spk_range positions, uint32_t token, uint32_t *states);

#endif
