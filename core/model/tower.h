/* A model's vision tower: its sizes, and how a picture is prepared for it. */
#ifndef SPK_CORE_TOWER_H
#define SPK_CORE_TOWER_H

#include "core/image/image.h"

#include <stdbool.h>

#define SPK_MAX_PATCHES 65535U /* in one view */
#define SPK_MAX_PLACES 4U      /* rows of the table of positions that a patch takes */

/* A tower takes a view at a time: a whole picture, or one tile of it. It cuts that into square
 * patches, and each square of `merge` by `merge` patches becomes one token. */
typedef struct spk_tower {
    const struct spk_tower_kind *kind; /* NULL if the model has no tower */
    const char *root;                  /* what the names of a checkpoint's tensors begin with */
    uint32_t layers;
    uint32_t width;
    uint32_t heads;
    uint32_t head_width;
    uint32_t intermediate;
    double epsilon;
    double rope_base; /* 0 without RoPE */
    uint32_t places;  /* along each side of the table of positions */

    uint32_t patch; /* pixels along its side */
    uint32_t merge;
    uint32_t tiles; /* the most along a picture's side; 0 if pictures stay whole */
    uint32_t least_tokens;
    uint32_t view_tokens;    /* at most */
    uint32_t picture_tokens; /* likewise */
    spk_resample resample;
    float mean[3];
    float deviation[3];
    bool by_pixel; /* a patch has each pixel's colours together, and not each colour's pixels */

    /* What the text model does with a view's tokens. */
    uint32_t sections[2]; /* see SPK_OP_ROPE; 0 if they are numbered as text is */
    bool both_ways;       /* in sliding layers they attend to each other, later ones too */
    int32_t stand_in;     /* the id that its tables are asked for; -1 for the placeholder's own */
} spk_tower;

typedef struct spk_size {
    uint32_t width;
    uint32_t height;
} spk_size;

/* How one picture becomes views. If it has tiles, those come row by row, and then all of it. */
typedef struct spk_picture_layout {
    spk_size first; /* it is resized to this first; or 0 */
    spk_size whole; /* and then to this */
    spk_size view;
    spk_size tiles; /* their counts; or 0 */
} spk_picture_layout;

static inline uint32_t spk_layout_views(const spk_picture_layout *layout) {
    return layout->tiles.width * layout->tiles.height + 1;
}

/* A view's tokens, across and down. */
static inline spk_size spk_layout_grid(const spk_tower *tower, const spk_picture_layout *layout) {
    uint32_t side = tower->patch * tower->merge;
    return (spk_size){layout->view.width / side, layout->view.height / side};
}

#endif
