/* Integers with a scale and a zero point for each group of columns: scale * (code - zero). Four
 * bits take the widest INT4 type that suits them, or Q4_0 where that is smaller. Eight are Q8_0. */
#ifndef SPK_CORE_QUANTIZED_INTEGERS_H
#define SPK_CORE_QUANTIZED_INTEGERS_H

#include "core/model/quantized/layout.h"

/* Those of some blocks, one after another. */
typedef struct spk_integers {
    const uint8_t *codes; /* unsigned; of two in a byte, the first is in the low half */
    const float *scales;
    const uint8_t *zeros;
    uint32_t count;
    uint32_t each; /* blocks that share a scale and a zero point */
} spk_integers;

/* Sets `bits`, given how many 32-bit words the codes of a row take. */
spk_status spk_integers_find_bits(spk_quantized *matrix, uint64_t words, spk_error *error);
/* Sets the groups' size and the type, given how many groups a row has. */
spk_status spk_integers_describe(spk_quantized *matrix, uint64_t groups, spk_error *error);
/* Refuses groups that are out of order in the rows' columns, and any of so many zero points that
 * the matrix may not have. */
spk_status spk_integers_check(spk_rows *rows, const uint8_t *zeros, size_t count);
/* The blocks are put `pitch` bytes apart. */
void spk_integers_pack(uint32_t type, spk_integers integers, uint8_t *blocks, size_t pitch);

static inline uint32_t spk_group_count(const spk_quantized *matrix) {
    return spk_parts_of(matrix->columns, matrix->block_columns);
}

#endif
