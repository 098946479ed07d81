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

static bool has_zeros(const spk_quantized *matrix) {
    return matrix->bits == 4 && matrix->tensors[SPK_ZEROS] &&
           (matrix->scheme->zeros & SPK_ZEROS_ASYMMETRIC);
}

static uint32_t type_of(const spk_quantized *matrix) {
    return matrix->bits == 8                       ? SPK_TYPE_Q8_0
           : spk_suits(matrix, SPK_TYPE_INT4_G128) ? SPK_TYPE_INT4_G128
           : spk_suits(matrix, SPK_TYPE_INT4_G64)  ? SPK_TYPE_INT4_G64
           : has_zeros(matrix)                     ? SPK_TYPE_INT4_G32
                                                   : SPK_TYPE_Q4_0;
}

spk_status spk_integers_describe(spk_quantized *matrix, uint64_t groups, spk_error *error) {
    SPK_TRY(spk_expect_floats(matrix, SPK_SCALES, error));
    SPK_TRY(spk_find_blocks(matrix, matrix->rows, groups, error));
    matrix->block_rows = 1;
    SPK_TRY(spk_choose_type(matrix, type_of(matrix), RUN, error));
    return matrix->tensors[SPK_GROUPS]
               ? spk_expect(matrix, SPK_GROUPS, "I32", matrix->columns, 1, error)
               : SPK_OK;
}

static spk_status check_groups(spk_rows *rows) {
    const spk_quantized *matrix = rows->matrix;
    const spk_stored_tensor *tensor = matrix->tensors[SPK_GROUPS];
    uint32_t *groups = NULL;
    size_t bytes = rows->columns * sizeof *groups;
    uint64_t start = (uint64_t)rows->plane * matrix->columns + rows->first_column;
    SPK_TRY(spk_rows_allocate(rows, bytes, &groups));
    SPK_TRY(spk_model_file_read(tensor->file, tensor->offset + start * sizeof *groups, groups,
                                bytes, rows->error));
    for (uint32_t i = 0; i < rows->columns; i++) {
        if (groups[i] != (rows->first_column + i) / matrix->block_columns) {
            return spk_fail(rows->error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s puts the groups in activation order, which is not "
                            "supported. Use a checkpoint that was made without desc_act.",
                            tensor->name);
        }
    }
    return SPK_OK;
}

static spk_status check_middle(const spk_rows *rows, const uint8_t *zeros, size_t count) {
    const spk_quantized *matrix = rows->matrix;
    uint8_t middle = (uint8_t)(1U << (matrix->bits - 1));
    uint8_t others = 0;
    for (size_t i = 0; i < count; i++) {
        others |= zeros[i] ^ middle;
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

spk_status spk_integers_check(spk_rows *rows, const uint8_t *zeros, size_t count) {
    const spk_quantized *matrix = rows->matrix;
    SPK_TRY(matrix->tensors[SPK_GROUPS] ? check_groups(rows) : SPK_OK);
    return matrix->tensors[SPK_ZEROS] && !has_zeros(matrix) ? check_middle(rows, zeros, count)
                                                            : SPK_OK;
}

/* Each call has a constant type, and so a constant size of its codes. */
__attribute__((always_inline)) static inline void
pack(uint32_t type, size_t code_bytes, spk_integers integers, uint8_t *blocks, size_t pitch) {
    const uint8_t *codes = integers.codes;
    for (uint32_t done = 0, group = 0; done < integers.count; group++) {
        uint16_t half = spk_float_to_half(integers.scales[group]);
        spk_int4_head head = spk_int4_head_of(integers.scales[group], integers.zeros[group]);
        for (uint32_t end = SPK_MIN(done + integers.each, integers.count); done < end; done++) {
            if (type == SPK_TYPE_Q4_0) {
                memcpy(blocks, &half, sizeof half);
                spk_pair_run_of_32(codes, blocks + sizeof half);
            } else if (type == SPK_TYPE_Q8_0) {
                spk_sixteen both[] = {spk_load_sixteen(codes) ^ 0x80,
                                      spk_load_sixteen(codes + 16) ^ 0x80};
                memcpy(blocks, &half, sizeof half);
                memcpy(blocks + sizeof half, both, sizeof both);
            } else {
                memcpy(blocks, &head, sizeof head);
                memcpy(blocks + sizeof head, codes, code_bytes);
            }
            codes += code_bytes;
            blocks += pitch;
        }
    }
}

void spk_integers_pack(uint32_t type, spk_integers integers, uint8_t *blocks, size_t pitch) {
    if (type == SPK_TYPE_INT4_G128) {
        pack(SPK_TYPE_INT4_G128, 64, integers, blocks, pitch);
    } else if (type == SPK_TYPE_INT4_G64) {
        pack(SPK_TYPE_INT4_G64, 32, integers, blocks, pitch);
    } else if (type == SPK_TYPE_INT4_G32) {
        pack(SPK_TYPE_INT4_G32, 16, integers, blocks, pitch);
    } else if (type == SPK_TYPE_Q4_0) {
        pack(SPK_TYPE_Q4_0, 16, integers, blocks, pitch);
    } else {
        pack(SPK_TYPE_Q8_0, 32, integers, blocks, pitch);
    }
}
