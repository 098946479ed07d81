/* What GPTQ and AWQ share. Each tensor has a line for a column or a group of columns, and that line
 * runs down all the rows. */
#ifndef SPK_CORE_QUANTIZED_TRANSPOSED_H
#define SPK_CORE_QUANTIZED_TRANSPOSED_H

#include "core/model/quantized/integers.h"

#define SPK_TURNED_ROWS 32U

/* How a layout has its codes and its zero points. */
typedef struct spk_turning {
    uint32_t row_bits;     /* that a row takes in a line of codes */
    uint32_t line_columns; /* that such a line holds */
    const uint8_t *places; /* of the rows that share a word of zero points, r has field places[r] */
    bool less_one;         /* the zero points are stored so */
    /* Makes SPK_TURNED_ROWS rows of so many bytes of codes, a multiple of 16, from lines that are
     * `pitch` apart. */
    void (*turn)(const uint8_t *lines, size_t pitch, uint8_t *rows, size_t bytes);
} spk_turning;

/* Checks all but the codes, given `bits`. */
spk_status spk_transposed_describe(spk_quantized *matrix, spk_error *error);
spk_status spk_transposed_read(spk_rows *rows, const spk_turning *turning, uint8_t *blocks);

#endif
