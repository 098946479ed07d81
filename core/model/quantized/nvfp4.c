/* NVFP4: E2M1 codes, an E4M3 scale for each 16, and a float for the whole matrix. ModelOpt's float
 * multiplies, and that of compressed-tensors divides. */
#include "core/model/quantized/layout.h"
#include "core/model/quantized/nibbles.h"

#define RUN 16U

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    matrix->block_columns = RUN;
    SPK_TRY(spk_choose_type(matrix, SPK_TYPE_NVFP4, RUN, error));
    SPK_TRY(spk_expect(matrix, SPK_CODES, "U8", matrix->rows, matrix->columns / 2, error));
    SPK_TRY(spk_expect(matrix, SPK_SCALES, "F8_E4M3", matrix->rows, matrix->columns / RUN, error));
    spk_stored_tensor *factor = spk_companion(matrix, "weight_scale_2");
    matrix->factor_divides = !factor;
    matrix->tensors[SPK_FACTOR] = factor ? factor : spk_companion(matrix, "weight_global_scale");
    return matrix->tensors[SPK_FACTOR]
               ? spk_expect_factor(matrix, error)
               : spk_companion_missing(matrix, "weight_scale_2 or weight_global_scale", error);
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    uint32_t columns = rows->matrix->columns;
    const uint8_t *codes = NULL;
    const uint8_t *scales = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_CODES, 1, columns / 2, &codes));
    SPK_TRY(spk_rows_fetch(rows, SPK_SCALES, 1, columns / RUN, &scales));
    spk_block_nvfp4 *block = (spk_block_nvfp4 *)blocks;
    for (size_t left = (size_t)rows->count * columns / (4 * RUN); left > 0; left--, block++) {
        memcpy(block->scales, scales, sizeof block->scales);
        spk_pair_two_runs_of_16(codes, block->quants);
        spk_pair_two_runs_of_16(codes + RUN, block->quants + RUN);
        scales += sizeof block->scales;
        codes += sizeof block->quants;
    }
    return SPK_OK;
}

const spk_layout spk_layout_nvfp4 = {"NVFP4", describe, read_rows};
