/* Tells a step which of its tokens are pictures, and where those lie. */
#include "core/execute/views.h"

#include "loader/base/array.h"

#include <string.h>

int32_t spk_view_shift_after(const spk_view *view) {
    spk_size grid = view->grid;
    return view->shift + (int32_t)SPK_MAX(grid.width, grid.height) -
           (int32_t)(grid.width * grid.height);
}

uint32_t spk_views_find(spk_views views, uint32_t position) {
    uint32_t low = 0;
    for (uint32_t high = views.count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (spk_view_end(&views.items[middle]) <= position) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* NULL for a position of text. */
static const spk_view *view_at(spk_views views, uint32_t position) {
    uint32_t index = spk_views_find(views, position);
    return index < views.count && views.items[index].first <= position ? &views.items[index] : NULL;
}

/* In a view, the three positions are its start, and that plus the token's row and its column. */
static void find_offsets(spk_views views, uint32_t position, int32_t *offsets) {
    const spk_view *view = view_at(views, position);
    if (!view) {
        uint32_t before = spk_views_find(views, position);
        offsets[0] = offsets[1] = offsets[2] =
            before > 0 ? spk_view_shift_after(&views.items[before - 1]) : 0;
        return;
    }
    uint32_t index = position - view->first;
    offsets[0] = view->shift - (int32_t)index;
    offsets[1] = offsets[0] + (int32_t)(index / view->grid.width);
    offsets[2] = offsets[0] + (int32_t)(index % view->grid.width);
}

void spk_views_fill(spk_views views, const spk_network *network, void *const *ports,
                    spk_range positions, uint32_t token, uint32_t *states) {
    const spk_model *model = network->model;
    int32_t *rows = ports[SPK_PORT_PICTURE_ROWS];
    int32_t *offsets = ports[SPK_PORT_OFFSETS];
    int32_t *block_offsets = ports[SPK_PORT_BLOCK_OFFSETS];
    int32_t *aheads = ports[SPK_PORT_AHEADS];
    size_t width = model->shape.width;
    for (size_t i = token; i < token + positions.count; i++) {
        uint32_t position = positions.first + (uint32_t)(i - token);
        const spk_view *view = view_at(views, position);
        rows[i] = view ? (int32_t)*states : -1;
        if (view) {
            memcpy((float *)ports[SPK_PORT_PICTURE_STATES] + (*states)++ * width,
                   view->states + (position - view->first) * width, width * sizeof(float));
        }
        if (view && model->tower.stand_in >= 0) {
            ((int32_t *)ports[SPK_PORT_IDS])[i] = model->tower.stand_in;
        }
        if (aheads) {
            aheads[i] = view ? (int32_t)(spk_view_end(view) - 1 - position) : 0;
        }
        if (offsets) {
            find_offsets(views, position, offsets + 3 * i);
        }
        if (block_offsets) {
            find_offsets(views, position / network->block * network->block, block_offsets + 3 * i);
        }
    }
}
