/* Unpacks IQ1, IQ2 and IQ3, whose codes come four or eight at a time from a grid of points. */
#include "cpu/tuned/formats/body.h"

enum {
    NARROW_BIAS = 16
}; /* makes five unsigned bits of IQ1's and IQ3_S's codes */

/* `signs` has a bit for each code. */
SPK_INLINE void apply_signs(spk_words signs, uint8_t bias, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        spk_bytes negative = (spk_bytes)spk_spread_bits(signs, word);
        run->codes[word] = (spk_words)(((spk_bytes)run->codes[word] ^ negative) - negative + bias);
    }
}

/* Each byte holds seven signs. The eighth makes their count even. */
SPK_INLINE spk_words complete_signs(spk_words sevens) {
    spk_words parity = sevens ^ sevens << 4;
    parity = (parity & 0xF0F0F0F0U) ^ (parity & 0x30303030U) << 2;
    return sevens | ((parity ^ parity << 1) & 0x80808080U);
}

SPK_INLINE spk_words signs_of_word(spk_words word) {
    return complete_signs((word & 0x7F) | (word << 1 & 0x7F00) | (word << 2 & 0x7F0000) |
                          (word << 3 & 0x7F000000));
}

SPK_INLINE spk_floats odd_scale(spk_floats scale, spk_words step) {
    return spk_times(scale, step + step + 1);
}

SPK_INLINE void unpack_iq2_xxs(const uint8_t *block, unsigned number, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned point = 0; point < 4; point++) {
        spk_gather_pairs(spk_iq2_xxs_grid, spk_field(spk_word(block, 2 * number), 8 * point, 8),
                         &run->codes[2 * point]);
    }
    spk_words word = spk_word(block, 2 * number + 1);
    apply_signs(signs_of_word(word), 0, run);
    run->scales[0] = odd_scale(spk_lone_scale(block, 16) * 0.125F, word >> 28);
}
SPK_DEFINE_FORMAT(iq2_xxs, 8, 1, .bits = 8)

/* The scales of IQ2_XS and IQ2_S, which start at word `first` and end the block. */
SPK_INLINE void take_iq2_scales(const uint8_t *block, unsigned first, unsigned number,
                                spk_weight_run *run) {
    spk_floats scale = spk_lone_scale(block, first + 2) * 0.125F;
    spk_words steps = spk_word(block, first + number / 4) >> (number % 4 * 8);
    run->scales[0] = odd_scale(scale, spk_field(steps, 0, 4));
    run->scales[1] = odd_scale(scale, spk_field(steps, 4, 4));
}

SPK_INLINE void unpack_iq2_xs(const uint8_t *block, unsigned number, spk_weight_run *run) {
    spk_words sevens = {0};
    SPK_UNROLL
    for (unsigned point = 0; point < 4; point++) {
        spk_words code = spk_word(block, 2 * number + point / 2) >> (point % 2 * 16);
        spk_gather_pairs(spk_iq2_xs_grid, code & 511, &run->codes[2 * point]);
        sevens |= spk_field(code, 9, 7) << (8 * point);
    }
    apply_signs(complete_signs(sevens), 0, run);
    take_iq2_scales(block, 16, number, run);
}
SPK_DEFINE_FORMAT(iq2_xs, 8, 1, .bits = 8, .halves = true)

SPK_INLINE void unpack_iq2_s(const uint8_t *block, unsigned number, spk_weight_run *run) {
    spk_words high = spk_word(block, 16 + number / 4) >> (number % 4 * 8);
    SPK_UNROLL
    for (unsigned point = 0; point < 4; point++) {
        spk_words index =
            spk_field(spk_word(block, number), 8 * point, 8) | (high << (8 - 2 * point) & 0x300);
        spk_gather_pairs(spk_iq2_s_grid, index, &run->codes[2 * point]);
    }
    apply_signs(spk_word(block, 8 + number), 0, run);
    take_iq2_scales(block, 18, number, run);
}
SPK_DEFINE_FORMAT(iq2_s, 8, 1, .bits = 8, .halves = true)

SPK_INLINE spk_words iq3_index(const uint8_t *block, unsigned number, unsigned point) {
    return spk_field(spk_word(block, 2 * number + point / 4), point % 4 * 8, 8);
}

SPK_INLINE void unpack_iq3_xxs(const uint8_t *block, unsigned number, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned point = 0; point < SPK_RUN_WORDS; point++) {
        run->codes[point] = spk_gather(spk_iq3_xxs_grid, iq3_index(block, number, point));
    }
    spk_words word = spk_word(block, 16 + number);
    apply_signs(signs_of_word(word), 0, run);
    run->scales[0] = odd_scale(spk_lone_scale(block, 24) * 0.25F, word >> 28);
}
SPK_DEFINE_FORMAT(iq3_xxs, 8, 1, .bits = 8)

SPK_INLINE void unpack_iq3_s(const uint8_t *block, unsigned number, spk_weight_run *run) {
    spk_words high = spk_word(block, 16 + number / 4) >> (number % 4 * 8);
    SPK_UNROLL
    for (unsigned point = 0; point < SPK_RUN_WORDS; point++) {
        spk_words index = iq3_index(block, number, point) | (high << (8 - point) & 0x100);
        run->codes[point] = spk_gather(spk_iq3_s_grid, index);
    }
    apply_signs(spk_word(block, 18 + number), NARROW_BIAS, run);
    run->scales[0] =
        odd_scale(spk_lone_scale(block, 27), spk_field(spk_word(block, 26), 4 * number, 4));
}
SPK_DEFINE_FORMAT(iq3_s, 8, 1, .bits = 5, .bias = NARROW_BIAS)

/* In eighths, a point and its delta are whole numbers. `negative` is 0 or 1. */
SPK_INLINE void take_iq1_point(spk_words index, spk_words negative, spk_words codes[2]) {
    spk_gather_pairs(spk_iq1_grid, index, codes);
    spk_words shift = (NARROW_BIAS + 1) * 0x01010101U - (-negative & 0x02020202U);
    codes[0] = (spk_words)((spk_bytes)(codes[0] << 3 & 0xF8F8F8F8U) + (spk_bytes)shift);
    codes[1] = (spk_words)((spk_bytes)(codes[1] << 3 & 0xF8F8F8F8U) + (spk_bytes)shift);
}

SPK_INLINE void unpack_iq1_s(const uint8_t *block, unsigned number, spk_weight_run *run) {
    spk_words high = spk_word(block, 8 + number / 2) >> (number % 2 * 16);
    SPK_UNROLL
    for (unsigned point = 0; point < 4; point++) {
        spk_words index =
            spk_field(spk_word(block, number), 8 * point, 8) | spk_field(high, 3 * point, 3) << 8;
        take_iq1_point(index, spk_field(high, 15, 1), &run->codes[2 * point]);
    }
    run->scales[0] = odd_scale(spk_lone_scale(block, 12) * SPK_IQ1_DELTA, spk_field(high, 12, 3));
}
SPK_DEFINE_FORMAT(iq1_s, 8, 1, .bits = 5, .bias = NARROW_BIAS)

SPK_INLINE void unpack_iq1_m(const uint8_t *block, unsigned number, spk_weight_run *run) {
    spk_words high = spk_word(block, 8 + number / 2) >> (number % 2 * 16);
    SPK_UNROLL
    for (unsigned point = 0; point < 4; point++) {
        spk_words index =
            spk_field(spk_word(block, number), 8 * point, 8) | spk_field(high, 4 * point, 3) << 8;
        take_iq1_point(index, spk_field(high, 4 * point + 3, 1), &run->codes[2 * point]);
    }
    spk_words first = spk_word(block, 12);
    spk_words second = spk_word(block, 13);
    spk_floats scale = spk_low_f16(spk_field(first, 12, 4) | first >> 28 << 4 |
                                   spk_field(second, 12, 4) << 8 | second >> 28 << 12);
    spk_words steps = spk_word(block, 12 + number / 4) >> (number / 2 % 2 * 16 + number % 2 * 6);
    run->scales[0] = odd_scale(scale * SPK_IQ1_DELTA, spk_field(steps, 0, 3));
    run->scales[1] = odd_scale(scale * SPK_IQ1_DELTA, spk_field(steps, 3, 3));
}
SPK_DEFINE_FORMAT(iq1_m, 8, 1, .bits = 5, .bias = NARROW_BIAS, .halves = true)
