/* MXFP4: E2M1 codes, and an exponent for each 32. */
#include "core/model/quantized/layout.h"
#include "core/model/quantized/nibbles.h"

#define RUN 32U

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    matrix->block_columns = RUN;
    SPK_TRY(spk_choose_type(matrix, SPK_TYPE_MXFP4, RUN, error));
    SPK_TRY(spk_expect(matrix, SPK_CODES, NULL, matrix->rows, matrix->columns / 2, error));
    return spk_expect(matrix, SPK_SCALES, NULL, matrix->rows, matrix->columns / RUN, error);
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    uint32_t columns = rows->matrix->columns;
    const uint8_t *codes = NULL;
    const uint8_t *exponents = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_CODES, 1, columns / 2, &codes));
    SPK_TRY(spk_rows_fetch(rows, SPK_SCALES, 1, columns / RUN, &exponents));
    spk_block_mxfp4 *block = (spk_block_mxfp4 *)blocks;
    for (size_t left = (size_t)rows->count * columns / RUN; left > 0; left--, block++) {
        block->exponent = *exponents++;
        spk_pair_run_of_32(codes, block->quants);
        codes += sizeof block->quants;
    }
    return SPK_OK;
}

const spk_layout spk_layout_mxfp4 = {"MXFP4", describe, read_rows};
