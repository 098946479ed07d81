/* Gathers a weight's rows from its files, in the type that they are stored in. */
#ifndef SPK_CORE_STORED_ROWS_H
#define SPK_CORE_STORED_ROWS_H

#include "core/model/weight.h"

/* A plane of a weight, as its files have it. */
typedef struct spk_stored_plane {
    const spk_weight *weight;
    const spk_stored_tensor *part;
    uint32_t index; /* within the part */
    uint32_t type;
    spk_quantized quantized; /* for SPK_STORED_QUANTIZED */
} spk_stored_plane;

spk_status spk_stored_plane_find(const spk_weight *weight, uint32_t plane, spk_stored_plane *found,
                                 spk_error *error);
spk_status spk_stored_rows_read(const spk_stored_plane *plane, uint32_t first, uint32_t count,
                                char *data, spk_error *error);
/* For a weight that lies by columns. */
spk_status spk_stored_window_read(const spk_stored_plane *plane, spk_window window, char *data,
                                  spk_error *error);

#endif
