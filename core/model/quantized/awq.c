/* AWQ's GEMM packing: a line for each column, whose words have the codes of eight rows: first the
 * even ones, then the odd. */
#include "core/model/quantized/nibbles.h"
#include "core/model/quantized/transposed.h"

static const uint8_t places[] = {0, 4, 1, 5, 2, 6, 3, 7};

static spk_status describe(spk_quantized *matrix, spk_error *error) {
    matrix->bits = 4;
    SPK_TRY(spk_expect(matrix, SPK_CODES, "I32", matrix->columns, spk_parts_of(matrix->rows, 8),
                       error));
    return spk_transposed_describe(matrix, error);
}

/* In each lane, code i of word j becomes code j of word i. */
static inline void transpose(spk_four_words words[8]) {
    static const uint32_t masks[] = {0x0F0F0F0F, 0x00FF00FF, 0x0000FFFF};
#pragma GCC unroll 3
    for (uint32_t level = 0; level < 3; level++) {
        uint32_t apart = 1U << level;
#pragma GCC unroll 8
        for (uint32_t i = 0; i < 8; i++) {
            if (!(i & apart)) {
                spk_four_words changes = (words[i] >> 4 * apart ^ words[i + apart]) & masks[level];
                words[i + apart] ^= changes;
                words[i] ^= changes << 4 * apart;
            }
        }
    }
}

/* A vector of a line has four words, and so 32 rows. Eight lines make a word of each of those. */
static void turn(const uint8_t *lines, size_t pitch, uint8_t *rows, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(spk_four_words)) {
        spk_four_words eights[4][8];
#pragma GCC unroll 4
        for (size_t eight = 0; eight < 4; eight++) {
#pragma GCC unroll 8
            for (size_t line = 0; line < 8; line++, lines += pitch) {
                eights[eight][line] = spk_load_four_words(lines);
            }
            transpose(eights[eight]);
        }
#pragma GCC unroll 8
        for (size_t row = 0; row < 8; row++) {
            size_t place = places[row];
            spk_four_words words[] = {eights[0][place], eights[1][place], eights[2][place],
                                      eights[3][place]};
            spk_store_transposed(words, rows + row * bytes + at, 8 * bytes);
        }
    }
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    static const spk_turning turning = {4, 1, places, false, turn};
    return spk_transposed_read(rows, &turning, blocks);
}

const spk_layout spk_layout_awq = {"AWQ", describe, read_rows};
