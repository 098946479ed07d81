/* FP8: E4M3 codes, with a float for the whole matrix, for each row or for each block; or with an
 * exponent for each 32, which is MXFP8, or for each block. */
#include "core/model/quantized/layout.h"

#define MX_RUN 32U

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    spk_stored_tensor *scales = matrix->tensors[SPK_SCALES];
    SPK_TRY(spk_expect(matrix, SPK_CODES, "F8_E4M3", matrix->rows, matrix->columns, error));
    bool exponents = spk_holds_exponents(scales);
    uint64_t each = spk_stored_elements(scales) / SPK_MAX(matrix->planes, 1);
    if (!exponents && each <= 1) {
        matrix->tensors[SPK_FACTOR] = scales;
        matrix->tensors[SPK_SCALES] = NULL;
        matrix->type = SPK_TYPE_F8_E4M3;
        return spk_expect_factor(matrix, error);
    }
    uint32_t outer = SPK_MIN(matrix->tensors[SPK_CODES]->rank > 2 ? 2 : 1, scales->rank);
    uint64_t down = SPK_MAX(scales->shape[scales->rank - outer], 1);
    uint64_t across = each / down;
    if (exponents && down == matrix->rows && across * MX_RUN == matrix->columns) {
        matrix->block_rows = 1;
        matrix->block_columns = MX_RUN;
    } else {
        SPK_TRY(spk_find_blocks(matrix, down, across, error));
    }
    SPK_TRY(spk_expect(matrix, SPK_SCALES, NULL, down, across, error));
    SPK_TRY(exponents ? SPK_OK : spk_expect_floats(matrix, SPK_SCALES, error));
    uint32_t type = spk_suits(matrix, SPK_TYPE_F8_G128) ? SPK_TYPE_F8_G128
                    : exponents                         ? SPK_TYPE_MXFP8
                                                        : SPK_TYPE_F8_BLOCK;
    return spk_choose_type(matrix, type, spk_format_of(type)->block_elements, error);
}

/* Puts each run of codes after the scale of the block that it lies in. */
static inline void join(const spk_rows *rows, const uint8_t *codes, size_t run,
                        const uint8_t *scales, size_t scale_bytes, uint8_t *blocks) {
    const spk_quantized *matrix = rows->matrix;
    size_t across = spk_parts_of(matrix->columns, matrix->block_columns);
    for (uint32_t row = 0; row < rows->count; row++) {
        const uint8_t *scale =
            scales + spk_line_of(rows, row, matrix->block_rows) * across * scale_bytes;
        for (size_t column = 0, end = matrix->block_columns; column < matrix->columns;
             column += run, codes += run, blocks += scale_bytes + run) {
            if (column == end) {
                end += matrix->block_columns;
                scale += scale_bytes;
            }
            memcpy(blocks, scale, scale_bytes);
            memcpy(blocks + scale_bytes, codes, run);
        }
    }
}

static spk_status fetch_scales(spk_rows *rows, float **scales) {
    const spk_quantized *matrix = rows->matrix;
    if (!spk_holds_exponents(matrix->tensors[SPK_SCALES])) {
        return spk_rows_fetch_scales(rows, scales);
    }
    size_t across = spk_parts_of(matrix->columns, matrix->block_columns);
    size_t count = (spk_line_of(rows, rows->count - 1, matrix->block_rows) + 1) * across;
    const uint8_t *exponents = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_SCALES, matrix->block_rows, across, &exponents));
    SPK_TRY(spk_rows_allocate(rows, count * sizeof **scales, scales));
    for (size_t i = 0; i < count; i++) {
        (*scales)[i] = spk_e8m0_to_float(exponents[i]);
    }
    return SPK_OK;
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    const spk_quantized *matrix = rows->matrix;
    if (matrix->type == SPK_TYPE_F8_E4M3) {
        const spk_stored_tensor *codes = matrix->tensors[SPK_CODES];
        uint64_t first = (uint64_t)rows->plane * matrix->rows + rows->first;
        return spk_model_file_read(codes->file, codes->offset + first * matrix->columns, blocks,
                                   (uint64_t)rows->count * matrix->columns, rows->error);
    }
    const uint8_t *codes = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_CODES, 1, matrix->columns, &codes));
    if (matrix->type == SPK_TYPE_MXFP8) {
        const uint8_t *exponents = NULL;
        SPK_TRY(spk_rows_fetch(rows, SPK_SCALES, matrix->block_rows,
                               spk_parts_of(matrix->columns, matrix->block_columns), &exponents));
        join(rows, codes, MX_RUN, exponents, 1, blocks);
        return SPK_OK;
    }
    float *scales = NULL;
    SPK_TRY(fetch_scales(rows, &scales));
    if (matrix->type == SPK_TYPE_F8_G128) {
        join(rows, codes, 128, (const uint8_t *)scales, sizeof *scales, blocks);
    } else {
        join(rows, codes, 64, (const uint8_t *)scales, sizeof *scales, blocks);
    }
    return SPK_OK;
}

const spk_layout spk_layout_fp8 = {"FP8", describe, read_rows};
