/* AWQ's GEMM packing: a line for each column, whose words have the codes of eight rows: first the
 * even ones, then the odd. */
#include "core/model/quantized/nibbles.h"
#include "core/model/quantized/transposed.h"

#define LINES 128U /* whose codes fill a cache line of each row */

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

/* Turns a word of each of 32 lines into 16 bytes of each of its eight rows. */
static inline void turn_run(const uint32_t *from, size_t pitch, spk_four_words words[8]) {
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) {
        words[i] = (spk_four_words){from[i * pitch], from[(i + 8) * pitch], from[(i + 16) * pitch],
                                    from[(i + 24) * pitch]};
    }
    transpose(words);
}

static void turn_strip(const spk_rows *rows, const spk_strip *strip, uint32_t lines,
                       uint8_t *codes) {
    size_t pitch = strip->pitch / sizeof(uint32_t);
    size_t row_bytes = rows->matrix->columns / 2;
    size_t skipped = rows->first % 8;
    size_t count = rows->count;
    for (size_t word = 0; word < strip->bytes / sizeof(uint32_t); word++) {
        for (size_t line = 0; line < lines; line += 32) {
            spk_four_words words[8];
            turn_run((const uint32_t *)(const void *)strip->data + line * pitch + word, pitch,
                     words);
#pragma GCC unroll 8
            for (size_t i = 0; i < 8; i++) {
                size_t row = 8 * word + i - skipped; /* which wraps before the first */
                if (row < count) {
                    memcpy(codes + row * row_bytes + line / 2, &words[places[i]], sizeof words[0]);
                }
            }
        }
    }
}

static spk_status read_rows(spk_rows *rows, uint8_t *blocks) {
    uint32_t columns = rows->matrix->columns;
    spk_integers integers;
    spk_strip strip;
    SPK_TRY(spk_transposed_begin(rows, places, false, &integers));
    SPK_TRY(spk_strip_open(rows, SPK_CODES, 4, LINES, &strip));
    for (uint32_t first = 0; first < columns; first += LINES) {
        uint32_t lines = SPK_MIN(LINES, columns - first);
        SPK_TRY(spk_strip_read(&strip, first, lines, rows->error));
        turn_strip(rows, &strip, lines, integers.codes + first / 2);
    }
    return spk_integers_pack(rows, &integers, blocks);
}

const spk_layout spk_layout_awq = {"AWQ", describe, read_rows, true};
