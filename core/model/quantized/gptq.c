/* GPTQ, and AutoRound's own packing: a word has the codes of neighbouring columns, and a line has a
 * word for each row. */
#include "core/model/quantized/nibbles.h"
#include "core/model/quantized/transposed.h"

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    SPK_TRY(spk_integers_find_bits(matrix, matrix->tensors[SPK_CODES]->shape[1], error));
    SPK_TRY(spk_expect(matrix, SPK_CODES, "I32", spk_parts_of(matrix->columns, 32 / matrix->bits),
                       matrix->rows, error));
    return spk_transposed_describe(matrix, error);
}

static void turn(const uint8_t *lines, size_t pitch, uint8_t *rows, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(spk_four_words), lines += 4 * pitch) {
        for (size_t row = 0; row < SPK_TURNED_ROWS; row += 4) {
            const uint8_t *from = lines + row * sizeof(uint32_t);
            spk_four_words words[] = {spk_load_four_words(from), spk_load_four_words(from + pitch),
                                      spk_load_four_words(from + 2 * pitch),
                                      spk_load_four_words(from + 3 * pitch)};
            spk_store_transposed(words, rows + row * bytes + at, bytes);
        }
    }
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    static const uint8_t in_order[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const spk_quantized *matrix = rows->matrix;
    spk_turning turning = {32, 32 / matrix->bits, in_order,
                           matrix->scheme->zeros & SPK_ZEROS_LESS_ONE, turn};
    return spk_transposed_read(rows, &turning, blocks);
}

const spk_layout spk_layout_gptq = {"GPTQ", describe, read_rows};
