/* Unpacks IQ1, IQ2 and IQ3, whose codes come four or eight at a time from a grid of points. */
#include "cpu/tuned/formats/body.h"

#include <pthread.h>

enum {
    IQ1_BIAS = 16
}; /* makes five unsigned bits of its codes */

#define DEFINE_GRID_FORMAT(name, words, ...)                                                       \
    SPK_DEFINE_FORMAT(name, 256, words, 1, .span = SPK_LONG_SPAN, __VA_ARGS__)

/* IQ3_S's elements are odd, from -15 to 15, so each is 2 * code - 15 for a four-bit code, and
 * flipping that code's bits negates it. An entry holds the codes of a point in its low nibbles,
 * and those of the point 256 further on in its high ones, so that a plain byte can index it. */
static uint32_t iq3_s_codes_by_byte[256];

static void fill_grids(void) {
    for (size_t index = 0; index < 512; index++) {
        uint32_t codes = (spk_iq3_s_grid[index] + 0x0F0F0F0FU) >> 1;
        iq3_s_codes_by_byte[index % 256] |= codes << (index / 256 * 4);
    }
}

void spk_prepare_grids(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_grids);
}

/* `signs` has a bit for each column of the run. */
SPK_INLINE spk_words with_signs(spk_words magnitudes, spk_words signs, unsigned word) {
    spk_bytes negative = (spk_bytes)spk_spread_bits(signs, word);
    return (spk_words)(((spk_bytes)magnitudes ^ negative) - negative);
}

SPK_INLINE void take_signed_point(const uint64_t *grid, spk_words index, spk_words signs,
                                  unsigned word, spk_words codes[2]) {
    spk_gather_pairs(grid, index, codes);
    codes[0] = with_signs(codes[0], signs, word);
    codes[1] = with_signs(codes[1], signs, word + 1);
}

/* Each byte holds seven signs. The eighth makes their count even. */
SPK_INLINE spk_words complete_signs(spk_words sevens) {
    spk_words parity = sevens ^ sevens << 4;
    parity = (parity & 0xF0F0F0F0U) ^ (parity & 0x30303030U) << 2;
    return sevens | ((parity ^ parity << 1) & 0x80808080U);
}

SPK_INLINE spk_words signs_of_word(spk_words word) {
    return complete_signs(spk_spread_fields(word, 0, 7));
}

SPK_INLINE spk_words odd_steps(spk_words bytes) {
    return bytes + bytes + 0x01010101U;
}

/* Steps from the nibbles of the words from `first` on. */
SPK_INLINE void take_nibble_steps(const uint8_t *block, unsigned first, unsigned fours,
                                  spk_words *steps) {
    SPK_UNROLL
    for (unsigned four = 0; four < fours; four++) {
        steps[four] =
            odd_steps(spk_spread_fields(spk_word(block, first + four / 2), four % 2 * 16, 4));
    }
}

/* Steps from the top nibbles of eight words, `stride` apart. */
SPK_INLINE void take_top_steps(const uint8_t *block, unsigned first, unsigned stride,
                               spk_words *steps) {
    spk_words tops[2] = {0};
    SPK_UNROLL
    for (unsigned run = 0; run < 8; run++) {
        tops[run / 4] |= spk_word(block, first + run * stride) >> 28 << (run % 4 * 8);
    }
    steps[0] = odd_steps(tops[0]);
    steps[1] = odd_steps(tops[1]);
}

/* A run's share of the bits that start at word `first`, moved to the bottom of the word. */
SPK_INLINE spk_words bits_of_run(const uint8_t *block, unsigned first, unsigned run,
                                 unsigned bits) {
    return spk_word(block, first + run * bits / 32) >> (run * bits % 32);
}

SPK_CODES(iq2_xxs) {
    take_signed_point(spk_iq2_xxs_grid, spk_field(spk_word(block, 2 * run), 4 * word, 8),
                      signs_of_word(spk_word(block, 2 * run + 1)), word, codes);
}

SPK_FACTORS(iq2_xxs) {
    factors->scale = spk_lone_scale(block, 16) * 0.125F;
    take_top_steps(block, 1, 2, factors->steps);
}

DEFINE_GRID_FORMAT(iq2_xxs, 2, .part = 32, .bits = 8)

SPK_CODES(iq2_xs) {
    spk_words two_points = spk_word(block, 2 * run + word / 4);
    spk_words signs = complete_signs(two_points >> 9 & 0x007F007FU); /* in bytes 0 and 2 */
    take_signed_point(spk_iq2_xs_grid, spk_field(two_points, word % 4 * 8, 9), signs, word % 4 * 2,
                      codes);
}

SPK_FACTORS(iq2_xs) {
    factors->scale = spk_lone_scale(block, 18) * 0.125F;
    take_nibble_steps(block, 16, 4, factors->steps);
}

DEFINE_GRID_FORMAT(iq2_xs, 2, .part = 16, .bits = 8)

SPK_CODES(iq2_s) {
    spk_words index = spk_field(spk_word(block, run), 4 * word, 8) |
                      (bits_of_run(block, 16, run, 8) << (8 - word) & 0x300);
    take_signed_point(spk_iq2_s_grid, index, spk_word(block, 8 + run), word, codes);
}

SPK_FACTORS(iq2_s) {
    factors->scale = spk_lone_scale(block, 20) * 0.125F;
    take_nibble_steps(block, 18, 4, factors->steps);
}

DEFINE_GRID_FORMAT(iq2_s, 2, .part = 16, .bits = 8)

SPK_INLINE spk_words iq3_point(const uint32_t *grid, const uint8_t *block, unsigned run,
                               unsigned word) {
    const uint8_t *points = spk_word_address(block, 2 * run);
    return spk_gather(grid, spk_word_address(points, word / 4), word % 4);
}

SPK_CODES(iq3_xxs) {
    *codes = with_signs(iq3_point(spk_iq3_xxs_grid, block, run, word),
                        signs_of_word(spk_word(block, 16 + run)), word);
}

SPK_FACTORS(iq3_xxs) {
    factors->scale = spk_lone_scale(block, 24) * 0.25F;
    take_top_steps(block, 16, 1, factors->steps);
}

DEFINE_GRID_FORMAT(iq3_xxs, 1, .part = 32, .bits = 8)

SPK_CODES(iq3_s) {
    spk_words high = bits_of_run(block, 16, run, 8);
    spk_words shift = (word < 2 ? high << (2 - word) : high >> (word - 2)) & 4;
    spk_words positive = iq3_point(iq3_s_codes_by_byte, block, run, word) >> shift;
    *codes = (positive ^ spk_spread_bits(spk_word(block, 18 + run), word)) & 0x0F0F0F0FU;
}

SPK_FACTORS(iq3_s) {
    factors->scale = spk_lone_scale(block, 27) * 2.0F;
    factors->offset = spk_lone_scale(block, 27) * -15.0F;
    take_nibble_steps(block, 26, 2, factors->steps);
    take_nibble_steps(block, 26, 2, factors->offset_steps);
}

DEFINE_GRID_FORMAT(iq3_s, 1, .part = 32, .bits = 4, .offsets = true)

/* In eighths, a point and its delta are whole numbers. `negative` is 0 or 1. */
SPK_INLINE void take_iq1_point(spk_words low, spk_words top, spk_words negative,
                               spk_words codes[2]) {
    spk_gather_pairs(spk_iq1_grid, low | top << 8, codes);
    spk_words shift = (IQ1_BIAS + 1) * 0x01010101U - (-negative & 0x02020202U);
    codes[0] = (spk_words)((spk_bytes)(codes[0] << 3 & 0xF8F8F8F8U) + (spk_bytes)shift);
    codes[1] = (spk_words)((spk_bytes)(codes[1] << 3 & 0xF8F8F8F8U) + (spk_bytes)shift);
}

SPK_CODES(iq1_s) {
    spk_words high = bits_of_run(block, 8, run, 16);
    take_iq1_point(spk_field(spk_word(block, run), 4 * word, 8), spk_field(high, word / 2 * 3, 3),
                   spk_field(high, 15, 1), codes);
}

SPK_FACTORS(iq1_s) {
    factors->scale = spk_lone_scale(block, 12) * SPK_IQ1_DELTA;
    spk_words steps[2] = {0};
    SPK_UNROLL
    for (unsigned run = 0; run < 8; run++) {
        steps[run / 4] |= spk_field(bits_of_run(block, 8, run, 16), 12, 3) << (run % 4 * 8);
    }
    factors->steps[0] = odd_steps(steps[0]);
    factors->steps[1] = odd_steps(steps[1]);
}

DEFINE_GRID_FORMAT(iq1_s, 2, .part = 32, .bits = 5, .bias = IQ1_BIAS)

SPK_CODES(iq1_m) {
    spk_words high = bits_of_run(block, 8, run, 16);
    take_iq1_point(spk_field(spk_word(block, run), 4 * word, 8), spk_field(high, 2 * word, 3),
                   spk_field(high, 2 * word + 3, 1), codes);
}

SPK_FACTORS(iq1_m) {
    spk_words scale = {0};
    SPK_UNROLL
    for (unsigned four = 0; four < 4; four++) {
        spk_words fields = bits_of_run(block, 12, four, 16);
        scale |= spk_field(fields, 12, 4) << (4 * four);
        factors->steps[four] = odd_steps(spk_spread_fields(fields, 0, 3));
    }
    factors->scale = spk_low_f16(scale) * SPK_IQ1_DELTA;
}

DEFINE_GRID_FORMAT(iq1_m, 2, .part = 16, .bits = 5, .bias = IQ1_BIAS)
