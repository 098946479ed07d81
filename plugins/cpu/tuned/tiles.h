/* Packed weights, and the kernels that multiply a tile of them.
 *
 * A quantized matrix is kept in strips of SPK_LANES rows. A strip's blocks are the file's blocks,
 * transposed: the first word of every row, then the second, and so on. So a lane is a row, nothing
 * is summed across lanes, and packing adds no byte. A block's lone scale, which does not fill a
 * word, comes after the words, again once for each row.
 *
 * Q2_0 keeps four neighbouring codes in one byte, where a dot product wants one in each. So the 4 x
 * 4 codes of each of its words are transposed too, and a shift and a mask then give four columns.
 * The INT4 types keep two neighbours in a byte, and each of their words is rearranged so that its
 * low nibbles are its first four columns. Their heads come as a strip's `top`s, and then its
 * `rest`s.
 *
 * A tile is SPK_STRIPS strips, one after another. They are read side by side, because a core draws
 * more from memory in two streams than in one.
 *
 * Float matrices have tiles of their own (float_tiles.h). Those in FP8 stay as the file has them.
 */
#ifndef SPK_CPU_TUNED_TILES_H
#define SPK_CPU_TUNED_TILES_H

#include "cpu/tuned/inputs.h"

enum {
    SPK_TILE_ROWS = SPK_LANES * SPK_STRIPS,
    SPK_TASK_ROWS = 32, /* weight rows in a task, and so the floats in a row of its results */
    SPK_PANEL_COLUMNS = SPK_LONG_SPAN,
    SPK_MOST_DIRECT = 4, /* inputs that may take the weights as they are unpacked */
    SPK_WIDENED_ROWS = 8,
};

/* The factors of a strip's span, of a native kind. */
typedef struct spk_span {
    spk_floats scale;
    spk_floats offset;
    spk_words steps[SPK_MOST_PARTS];
    spk_words offset_steps[SPK_MOST_PARTS / 4][2];
} spk_span;

/* The same for one part of a long span, with its steps multiplied in. */
typedef struct spk_part {
    spk_floats scale;
    spk_floats offset;
} spk_part;

/* Weights that will soon be needed: the first strip's, and the steps to the next strip and run. */
typedef struct spk_due {
    const uint8_t *start;
    size_t strip_bytes;
    size_t run_bytes;
} spk_due;

/* Some columns of a tile, unpacked, and the sums so far of the tokens that share them. */
typedef struct spk_panel {
    spk_words codes[SPK_STRIPS][SPK_PANEL_COLUMNS / 4];
    spk_span spans[SPK_MOST_PARTS][SPK_STRIPS];
    spk_part parts[SPK_MOST_PARTS][SPK_STRIPS];
    spk_floats totals[SPK_GROUP_TOKENS][SPK_STRIPS];
    spk_floats outlier_totals[SPK_GROUP_TOKENS][SPK_STRIPS];
    spk_due due;
} spk_panel;

/* `results` is [token][strip]. */
typedef void spk_direct_function(const uint8_t *tile, size_t strip_bytes, const int8_t *inputs,
                                 spk_floats *results);

typedef struct spk_tile_kernels {
    spk_span_kind kind;
    /* The products of a tile with one input, with two, and so on; NULL where a panel does as well.
     */
    spk_direct_function *multiply[SPK_MOST_DIRECT];
    /* Adds the products of the outliers, which those leave out. */
    void (*add_outliers)(const uint8_t *tile, size_t strip_bytes, const spk_outlier *outliers,
                         spk_floats *totals);
    /* Unpacks so many of its columns, from `first` on. */
    void (*unpack)(const uint8_t *tile, size_t strip_bytes, size_t first, size_t columns,
                   spk_panel *panel);
} spk_tile_kernels;

/* Fills the tables that the kernels derive from the formats' codebooks. */
void spk_prepare_grids(void);

/* NULL for a float type. */
const spk_tile_kernels *spk_tile_kernels_of(uint32_t type);

/* What the kernels need to know of a matrix. */
typedef struct spk_matrix {
    const spk_tile_kernels *kernels; /* NULL for a float type */
    uint32_t type;
    size_t columns;
    size_t row_bytes;        /* in the file */
    size_t float_tile_words; /* in a row of a float tile; 0 if it is not kept in those */
} spk_matrix;

spk_matrix spk_matrix_of(const spk_tensor *tensor);

/* Packs a tile from so many rows of the file. The last row stands in for any that are missing. */
void spk_pack_tile(const spk_matrix *matrix, const uint8_t *source, size_t rows, uint8_t *tile);
size_t spk_packed_row_bytes(const spk_matrix *matrix);
uint64_t spk_packed_plane_bytes(const spk_tensor *matrix);

/* The products of a tile with a group, as [token][SPK_TASK_ROWS]. They have the same bits however
 * many tokens there are. */
void spk_multiply_tile(const spk_matrix *matrix, const uint8_t *tile, const spk_rounded *inputs,
                       spk_panel *panel, float *results);

/* The same for at most SPK_TASK_ROWS rows of a float matrix in the file's layout. */
void spk_multiply_floats(const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                         const float *const *inputs, size_t count, float *results);

/* Likewise for a matrix in FP8. `space` has room for SPK_WIDENED_ROWS of its rows as floats. */
void spk_multiply_fp8(const spk_matrix *matrix, const uint8_t *weights, size_t rows,
                      const float *const *inputs, size_t count, float *space, float *results);

#endif
