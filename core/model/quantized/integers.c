/* Makes blocks of integers, however they were stored. */
#include "core/model/quantized/integers.h"

#include "core/model/quantized/nibbles.h"

#define RUN 32U

spk_status spk_integers_find_bits(spk_quantized *matrix, uint64_t words, spk_error *error) {
    uint64_t bits = words * 32 / matrix->columns;
    matrix->bits = bits > 4 ? 8 : 4;
    if (bits > 0 && bits < 8 && bits != 4 && bits * matrix->columns == words * 32) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "tensor %.200s has integers of %u bits, which are not "
                        "supported. " SPK_QUANTIZED_REMEDY,
                        matrix->tensors[SPK_CODES]->name, (unsigned)bits);
    }
    return SPK_OK;
}

spk_status spk_integers_describe(spk_quantized *matrix, uint64_t groups, spk_error *error) {
    SPK_TRY(spk_expect_floats(matrix, SPK_SCALES, error));
    SPK_TRY(spk_find_blocks(matrix, matrix->rows, groups, error));
    matrix->block_rows = 1;
    bool has_zeros = matrix->tensors[SPK_ZEROS] && (matrix->scheme->zeros & SPK_ZEROS_ASYMMETRIC);
    uint32_t type = matrix->bits == 8 ? SPK_TYPE_Q8_0 : has_zeros ? SPK_TYPE_Q5_0 : SPK_TYPE_Q4_0;
    SPK_TRY(spk_choose_type(matrix, type, RUN, error));
    return matrix->tensors[SPK_GROUPS]
               ? spk_expect(matrix, SPK_GROUPS, "I32", matrix->columns, 1, error)
               : SPK_OK;
}

static spk_status check_groups(spk_rows *rows) {
    const spk_quantized *matrix = rows->matrix;
    const int32_t *groups = NULL;
    SPK_TRY(
        spk_rows_fetch(rows, SPK_GROUPS, matrix->rows, matrix->columns * sizeof *groups, &groups));
    for (uint32_t column = 0; column < matrix->columns; column++) {
        if ((uint32_t)groups[column] != column / matrix->block_columns) {
            return spk_fail(rows->error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s puts the groups in activation order, which is not "
                            "supported. Use a checkpoint that was made without desc_act.",
                            matrix->tensors[SPK_GROUPS]->name);
        }
    }
    return SPK_OK;
}

static spk_status check_middle(const spk_rows *rows, const uint8_t *zeros) {
    const spk_quantized *matrix = rows->matrix;
    uint8_t others = 0;
    for (size_t i = 0, count = (size_t)rows->count * spk_group_count(matrix); i < count; i++) {
        others |= zeros[i] ^ 1U << (matrix->bits - 1);
    }
    return others == 0
               ? SPK_OK
               : spk_fail(rows->error, SPK_ERROR_UNSUPPORTED,
                          "tensor %.200s has zero points off the middle, %s. Use another "
                          "checkpoint of the model.",
                          matrix->tensors[SPK_ZEROS]->name,
                          matrix->bits == 8 ? "which in 8 bits are not supported"
                                            : "though config.json calls its weights symmetric");
}

/* Bit 4 of each byte. */
static inline uint32_t fifth_bits(spk_sixteen codes) {
    uint64_t words[2];
    memcpy(words, &codes, sizeof words);
    uint32_t bits = 0;
    for (size_t i = 0; i < 2; i++) {
        bits |= (uint32_t)((words[i] >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56)
                << 8 * i;
    }
    return bits;
}

/* What follows the block's scale. */
static inline void pack_run(uint32_t type, const uint8_t *codes, uint8_t zero, uint8_t *rest) {
    if (type == SPK_TYPE_Q4_0) {
        spk_pair_run_of_32(codes, rest);
    } else if (type == SPK_TYPE_Q8_0) {
        spk_sixteen both[] = {spk_load_sixteen(codes) ^ 0x80, spk_load_sixteen(codes + 16) ^ 0x80};
        memcpy(rest, both, sizeof both);
    } else {
        spk_sixteen halves[2];
        spk_spread_nibbles(codes, halves);
        halves[0] += (uint8_t)(16 - zero);
        halves[1] += (uint8_t)(16 - zero);
        uint32_t high = fifth_bits(halves[0]) | fifth_bits(halves[1]) << 16;
        memcpy(rest, &high, sizeof high);
        spk_store_nibbles(halves[0] & 15, halves[1] & 15, rest + sizeof high);
    }
}

static inline void pack_rows(const spk_rows *rows, uint32_t type, const spk_integers *integers,
                             uint8_t *blocks) {
    uint32_t columns = rows->matrix->columns;
    uint32_t size = rows->matrix->block_columns;
    size_t block_bytes = spk_format_of(type)->block_bytes;
    const uint8_t *codes = integers->codes;
    for (size_t group = 0, row = 0; row < rows->count; row++) {
        for (uint32_t start = 0; start < columns; start += size, group++) {
            uint16_t scale = spk_float_to_half(integers->scales[group]);
            uint8_t zero = type == SPK_TYPE_Q5_0 ? integers->zeros[group] : 0;
            for (uint32_t left = SPK_MIN(size, columns - start) / RUN; left > 0; left--) {
                memcpy(blocks, &scale, sizeof scale);
                pack_run(type, codes, zero, blocks + sizeof scale);
                codes += type == SPK_TYPE_Q8_0 ? RUN : RUN / 2;
                blocks += block_bytes;
            }
        }
    }
}

spk_status spk_integers_pack(spk_rows *rows, const spk_integers *integers, uint8_t *blocks) {
    uint32_t type = rows->matrix->type;
    SPK_TRY(rows->matrix->tensors[SPK_GROUPS] ? check_groups(rows) : SPK_OK);
    SPK_TRY(integers->zeros && type != SPK_TYPE_Q5_0 ? check_middle(rows, integers->zeros)
                                                     : SPK_OK);
    if (type == SPK_TYPE_Q4_0) {
        pack_rows(rows, SPK_TYPE_Q4_0, integers, blocks);
    } else if (type == SPK_TYPE_Q5_0) {
        pack_rows(rows, SPK_TYPE_Q5_0, integers, blocks);
    } else {
        pack_rows(rows, SPK_TYPE_Q8_0, integers, blocks);
    }
    return SPK_OK;
}
