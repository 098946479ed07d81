/* Integers with a scale and a zero point for each group of columns: scale * (code - zero). Around
 * the middle code they are Q4_0 or Q8_0. Four bits with any other zero point are Q5_0. */
#ifndef SPK_CORE_QUANTIZED_INTEGERS_H
#define SPK_CORE_QUANTIZED_INTEGERS_H

#include "core/model/quantized/layout.h"

/* Each lies row after row. */
typedef struct spk_integers {
    uint8_t *codes; /* unsigned; of two in a byte, the first is in the low half */
    float *scales;
    uint8_t *zeros; /* NULL for the middle code */
} spk_integers;

/* Sets `bits`, given how many 32-bit words the codes of a row take. */
spk_status spk_integers_find_bits(spk_quantized *matrix, uint64_t words, spk_error *error);
/* Sets the groups' size and the type, given how many groups a row has. */
spk_status spk_integers_describe(spk_quantized *matrix, uint64_t groups, spk_error *error);
spk_status spk_integers_pack(spk_rows *rows, const spk_integers *integers, uint8_t *blocks);

static inline uint32_t spk_group_count(const spk_quantized *matrix) {
    return spk_parts_of(matrix->columns, matrix->block_columns);
}

#endif
