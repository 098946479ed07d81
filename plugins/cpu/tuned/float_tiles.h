/* F32, F16 and BF16 matrices, packed so that a lane is a row.
 *
 * A float tile is SPK_TASK_ROWS rows, as two strips of 16. A strip is a cache line for each word of
 * its rows, which are padded with zeros to four words. In F16, a line has the first column of all
 * its words, and then the second.
 *
 * A matrix with fewer rows than a tile would be mostly padding, and stays as the file has it. */
#ifndef SPK_CPU_TUNED_FLOAT_TILES_H
#define SPK_CPU_TUNED_FLOAT_TILES_H

#include "cpu/tuned/tiles.h"

enum {
    SPK_FLOAT_STRIP_ROWS = SPK_CACHE_LINE / 4
};

/* Packs a tile from so many rows of the file. The last row stands in for any that are missing. */
void spk_pack_float_tile(const spk_matrix *matrix, const uint8_t *source, size_t rows,
                         uint8_t *tile);

/* Gives a row back as the file has it. */
void spk_restore_float_row(const spk_matrix *matrix, const uint8_t *packed, size_t row,
                           uint8_t *elements);

/* Whether the instruction set multiplies this type in pairs, with the inputs rounded likewise. */
SPK_INLINE bool spk_takes_pairs(uint32_t type) {
#ifdef SPK_BF16_PAIRS
    return type == SPK_TYPE_BF16;
#else
    (void)type;
    return false;
#endif
}

/* A group's inputs are copied to lie as [panel][token][column]: rows that are a power of two apart
 * would push each other out of the cache. This is the room that each takes. */
SPK_INLINE size_t spk_copied_bytes(size_t columns) {
    return spk_round_up(columns, SPK_PANEL_COLUMNS) * sizeof(float);
}

/* Copies SPK_ROUNDED_TOGETHER of a group's inputs, from `first` on, or as many as are left. */
void spk_copy_inputs(const spk_matrix *matrix, const spk_rounded *copies,
                     const float *const *inputs, size_t first);

/* As spk_multiply_tile. */
void spk_multiply_float_tile(const spk_matrix *matrix, const uint8_t *tile,
                             const spk_rounded *copies, float *results);

#endif
