/* Packs float matrices into tiles (float_tiles.h), and reads single rows back. */
#include "cpu/tuned/float_tiles.h"

enum {
    TURNED_BYTES = 16 /* of each row, in one spk_turn_words */
};

typedef uint16_t halves __attribute__((vector_size(SPK_VECTOR_BYTES / 2)));

/* Puts four words of SPK_LANES rows into four lines, in which `lane` is the first row's place. */
SPK_INLINE void pack_words(const uint8_t *const *rows, size_t at, bool is_f16, uint8_t *line,
                           size_t lane) {
    spk_words turned[4];
    spk_turn_words(rows, at, turned);
    SPK_UNROLL
    for (size_t word = 0; word < 4; word++, line += SPK_CACHE_LINE) {
        if (is_f16) {
            halves first = __builtin_convertvector(turned[word], halves);
            halves second = __builtin_convertvector(turned[word] >> 16, halves);
            memcpy(line + 2 * lane, &first, sizeof first);
            memcpy(line + 2 * (SPK_FLOAT_STRIP_ROWS + lane), &second, sizeof second);
        } else {
            memcpy(line + 4 * lane, &turned[word], SPK_VECTOR_BYTES);
        }
    }
}

void spk_pack_float_tile(const spk_matrix *matrix, const uint8_t *source, size_t rows,
                         uint8_t *tile) {
    size_t row_bytes = matrix->row_bytes;
    size_t whole = row_bytes - row_bytes % TURNED_BYTES;
    bool is_f16 = matrix->type == SPK_TYPE_F16;
    for (size_t top = 0; top < SPK_TASK_ROWS; top += SPK_LANES) {
        size_t place = top % SPK_FLOAT_STRIP_ROWS;
        uint8_t *strip = tile + (top - place) * 4 * matrix->float_tile_words;
        const uint8_t *lanes[SPK_LANES];
        for (size_t lane = 0; lane < SPK_LANES; lane++) {
            lanes[lane] = source + spk_least(top + lane, rows - 1) * row_bytes;
        }
        for (size_t at = 0; at < whole; at += TURNED_BYTES) {
            spk_prefetch(source + (top + SPK_LANES) * row_bytes + at * SPK_LANES,
                         (size_t)SPK_LANES * TURNED_BYTES);
            pack_words(lanes, at, is_f16, strip + at * SPK_FLOAT_STRIP_ROWS, place);
        }
        if (whole < row_bytes) {
            uint8_t ends[SPK_LANES][TURNED_BYTES] = {0};
            for (size_t lane = 0; lane < SPK_LANES; lane++) {
                lanes[lane] = memcpy(ends[lane], lanes[lane] + whole, row_bytes - whole);
            }
            pack_words(lanes, 0, is_f16, strip + whole * SPK_FLOAT_STRIP_ROWS, place);
        }
    }
}

void spk_restore_float_row(const spk_matrix *matrix, const uint8_t *packed, size_t row,
                           uint8_t *elements) {
    size_t lane = row % SPK_FLOAT_STRIP_ROWS;
    const uint8_t *strip = packed + (row - lane) * 4 * matrix->float_tile_words;
    bool is_f16 = matrix->type == SPK_TYPE_F16;
    for (size_t at = 0; at < matrix->row_bytes; at += 2) {
        size_t within = is_f16 ? at % 4 * SPK_FLOAT_STRIP_ROWS + 2 * lane : at % 4 + 4 * lane;
        memcpy(elements + at, strip + at / 4 * SPK_CACHE_LINE + within, 2);
    }
}
