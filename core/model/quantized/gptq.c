/* GPTQ, and AutoRound's own packing: a word has the codes of neighbouring columns, and a line has a
 * word for each row. */
#include "core/model/quantized/transposed.h"

#define LINES 16U /* whose words fill a cache line of each row */

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    SPK_TRY(spk_integers_find_bits(matrix, matrix->tensors[SPK_CODES]->shape[1], error));
    SPK_TRY(spk_expect(matrix, SPK_CODES, "I32", spk_parts_of(matrix->columns, 32 / matrix->bits),
                       matrix->rows, error));
    return spk_transposed_describe(matrix, error);
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    static const uint8_t in_order[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const spk_quantized *matrix = rows->matrix;
    spk_integers integers;
    spk_strip strip;
    SPK_TRY(spk_transposed_begin(rows, in_order, matrix->scheme->zeros & SPK_ZEROS_LESS_ONE,
                                 &integers));
    SPK_TRY(spk_strip_open(rows, SPK_CODES, 32, LINES, &strip));
    uint32_t words = matrix->columns / (32 / matrix->bits);
    size_t pitch = strip.pitch / sizeof(uint32_t);
    for (uint32_t first = 0; first < words; first += LINES) {
        uint32_t lines = SPK_MIN(LINES, words - first);
        SPK_TRY(spk_strip_read(&strip, first, lines, rows->error));
        const uint32_t *from = (const void *)strip.data;
        uint32_t *to = (uint32_t *)(void *)integers.codes + first;
        for (size_t row = 0, count = rows->count; row < count; row++, to += words) {
            for (size_t line = 0; line < lines; line++) {
                to[line] = from[line * pitch + row];
            }
        }
    }
    return spk_integers_pack(rows, &integers, blocks);
}

const spk_layout spk_layout_gptq = {"GPTQ", describe, read_rows, true};
