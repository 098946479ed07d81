/* Integers as compressed-tensors stores them, row by row: packed into words from their low bits up,
 * or as signed bytes. Zero points are packed likewise, but down the rows. */
#include "core/model/quantized/integers.h"

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    spk_stored_tensor **tensors = matrix->tensors;
    matrix->bits = 8;
    if (spk_stored_is(tensors[SPK_CODES], "I8")) {
        SPK_TRY(spk_expect(matrix, SPK_CODES, "I8", matrix->rows, matrix->columns, error));
    } else {
        SPK_TRY(spk_integers_find_bits(matrix, tensors[SPK_CODES]->shape[0], error));
        SPK_TRY(spk_expect(matrix, SPK_CODES, "I32", matrix->rows,
                           spk_parts_of(matrix->columns, 32 / matrix->bits), error));
    }
    tensors[SPK_ZEROS] = spk_companion(matrix, "weight_zero_point");
    tensors[SPK_GROUPS] = spk_companion(matrix, "weight_g_idx");
    tensors[SPK_SHAPE] = spk_companion(matrix, "weight_shape");
    uint64_t groups = tensors[SPK_SCALES]->rank > 1 ? tensors[SPK_SCALES]->shape[0] : 1;
    SPK_TRY(spk_integers_describe(matrix, groups, error));
    SPK_TRY(spk_expect(matrix, SPK_SCALES, NULL, matrix->rows, groups, error));
    if (tensors[SPK_ZEROS]) {
        return spk_expect(matrix, SPK_ZEROS, "I32", spk_parts_of(matrix->rows, 32 / matrix->bits),
                          groups, error);
    }
    return matrix->scheme->zeros == SPK_ZEROS_ASYMMETRIC
               ? spk_companion_missing(matrix, "weight_zero_point", error)
               : SPK_OK;
}

static spk_status read_zeros(spk_rows *rows, uint8_t *restrict zeros) {
    uint32_t bits = rows->matrix->bits;
    uint32_t each = 32 / bits;
    size_t groups = spk_group_count(rows->matrix);
    if (!rows->matrix->tensors[SPK_ZEROS]) {
        memset(zeros, 1 << (bits - 1), rows->count * groups);
        return SPK_OK;
    }
    const uint32_t *words = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_ZEROS, each, groups * sizeof *words, &words));
    for (uint32_t row = 0; row < rows->count; row++) {
        const uint32_t *line = words + spk_line_of(rows, row, each) * groups;
        uint32_t shift = (rows->first + row) % each * bits;
        for (size_t group = 0; group < groups; group++) {
            zeros[row * groups + group] = (uint8_t)(line[group] >> shift & ((1U << bits) - 1));
        }
    }
    return SPK_OK;
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    const spk_quantized *matrix = rows->matrix;
    const spk_format *format = spk_format_of(matrix->type);
    size_t row_bytes = (size_t)matrix->columns * matrix->bits / 8;
    size_t groups = spk_group_count(matrix);
    uint8_t *codes = NULL;
    uint8_t *zeros = NULL;
    float *scales = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_CODES, 1, row_bytes, &codes));
    SPK_TRY(spk_rows_fetch_scales(rows, &scales));
    SPK_TRY(spk_rows_allocate(rows, rows->count * groups, &zeros));
    SPK_TRY(read_zeros(rows, zeros));
    SPK_TRY(spk_integers_check(rows, zeros, rows->count * groups));
    size_t signed_bytes =
        spk_stored_is(matrix->tensors[SPK_CODES], "I8") ? rows->count * row_bytes : 0;
    for (uint8_t *code = codes, *end = codes + signed_bytes; code < end; code++) {
        *code ^= 0x80;
    }
    for (size_t row = 0; row < rows->count; row++) {
        spk_integers integers = {codes + row * row_bytes, scales + row * groups,
                                 zeros + row * groups, matrix->columns / format->block_elements,
                                 matrix->block_columns / format->block_elements};
        spk_integers_pack(matrix->type, integers, blocks + row * rows->pitch, format->block_bytes);
    }
    return SPK_OK;
}

const spk_layout spk_layout_integers = {"integers", describe, read_rows};
