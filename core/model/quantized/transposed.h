/* What GPTQ and AWQ share. Each tensor has a line for a column or a group of columns, and that line
 * runs down all the rows. */
#ifndef SPK_CORE_QUANTIZED_TRANSPOSED_H
#define SPK_CORE_QUANTIZED_TRANSPOSED_H

#include "core/model/quantized/integers.h"

/* The same part of several lines. */
typedef struct spk_strip {
    const spk_stored_tensor *tensor;
    uint64_t start; /* in each line, in bytes */
    size_t bytes;
    size_t pitch; /* from one line's part to the next, in `data` */
    uint8_t *data;
} spk_strip;

/* Makes room for so many lines' parts that hold the rows, whose elements have so many bits. A part
 * of packed integers begins with the word that has the first row. */
spk_status spk_strip_open(spk_rows *rows, size_t which, uint32_t bits, uint32_t lines,
                          spk_strip *strip);
spk_status spk_strip_read(const spk_strip *strip, uint32_t first_line, uint32_t lines,
                          spk_error *error);

/* Checks all but the codes, given `bits`. */
spk_status spk_transposed_describe(spk_quantized *matrix, spk_error *error);
/* Reads the scales and the zero points, and makes room for the codes. Of the rows that share a
 * word, row r has field `places[r]`. */
spk_status spk_transposed_begin(spk_rows *rows, const uint8_t places[8], bool less_one,
                                spk_integers *integers);

#endif
