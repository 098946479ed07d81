/* Unpacks the K formats and IQ4_XS, whose blocks are one long span. */
#include "cpu/tuned/formats/body.h"

#define DEFINE_K_FORMAT(name, ...)                                                                 \
    SPK_DEFINE_FORMAT(name, 256, 1, 8, .span = SPK_LONG_SPAN, __VA_ARGS__)

/* The two low bits of Q2_K and Q3_K, whose 64 bytes start at word `first`. */
SPK_INLINE spk_words two_bits(const uint8_t *block, unsigned first, unsigned run, unsigned word) {
    return spk_byte_fields(spk_word(block, first + run / 4 * 8 + word), run % 4 * 2, 2, 0);
}

/* Likewise the four of Q4_K and Q5_K. */
SPK_INLINE spk_words four_bits(const uint8_t *block, unsigned first, unsigned run, unsigned word) {
    return spk_nibbles(spk_word(block, first + run / 2 * 8 + word), run % 2);
}

SPK_INLINE void take_scale_and_minimum(spk_words word, spk_factors *factors) {
    factors->scale = spk_low_f16(word);
    factors->offset = -spk_low_f16(word >> 16);
}

SPK_CODES(q2_k) {
    *codes = two_bits(block, 4, run, word);
}

SPK_FACTORS(q2_k) {
    take_scale_and_minimum(spk_word(block, 20), factors);
    SPK_UNROLL
    for (unsigned four = 0; four < 4; four++) {
        factors->steps[four] = spk_nibbles(spk_word(block, four), 0);
        factors->offset_steps[four] = spk_nibbles(spk_word(block, four), 1);
    }
}

DEFINE_K_FORMAT(q2_k, .part = 16, .bits = 2, .offsets = true)

SPK_CODES(q3_k) {
    *codes = two_bits(block, 8, run, word) | spk_byte_fields(spk_word(block, word), run, 1, 2);
}

SPK_FACTORS(q3_k) {
    factors->scale = spk_lone_scale(block, 27);
    SPK_UNROLL
    for (unsigned four = 0; four < 4; four++) {
        spk_words steps = spk_nibbles(spk_word(block, 24 + four % 2), four / 2) |
                          spk_byte_fields(spk_word(block, 26), 2 * four, 2, 4);
        factors->steps[four] = spk_take_from_bytes(steps, 32);
    }
}

DEFINE_K_FORMAT(q3_k, .part = 16, .bits = 3, .bias = 4)

/* The six-bit scales (`which` is 0) or minimums (1) of Q4_K and Q5_K. */
SPK_INLINE void take_six_bit_steps(const uint8_t *block, unsigned which, spk_words steps[2]) {
    spk_words first_four = spk_word(block, 1 + which);
    steps[0] = spk_byte_fields(first_four, 0, 6, 0);
    steps[1] = spk_nibbles(spk_word(block, 3), which) | spk_byte_fields(first_four, 6, 2, 4);
}

SPK_CODES(q4_k) {
    *codes = four_bits(block, 4, run, word);
}

SPK_FACTORS(q4_k) {
    take_scale_and_minimum(spk_word(block, 0), factors);
    take_six_bit_steps(block, 0, factors->steps);
    take_six_bit_steps(block, 1, factors->offset_steps);
}

SPK_DEFINE_COMMON_FORMAT(q4_k, 256, 8, 2, .span = SPK_LONG_SPAN, .part = 32, .bits = 4,
                         .offsets = true)

SPK_CODES(q5_k) {
    *codes =
        four_bits(block, 12, run, word) | spk_byte_fields(spk_word(block, 4 + word), run, 1, 4);
}

SPK_FACTORS(q5_k) {
    q4_k_factors(block, number, factors);
}

DEFINE_K_FORMAT(q5_k, .part = 32, .bits = 5, .offsets = true)

SPK_CODES(q6_k) {
    spk_words low = spk_word(block, run / 4 * 16 + run % 2 * 8 + word);
    spk_words high = spk_word(block, 32 + run / 4 * 8 + word);
    *codes = spk_nibbles(low, run / 2 % 2) | spk_byte_fields(high, run % 4 * 2, 2, 4);
}

SPK_FACTORS(q6_k) {
    factors->scale = spk_lone_scale(block, 52);
    SPK_UNROLL
    for (unsigned four = 0; four < 4; four++) {
        factors->steps[four] = spk_word(block, 48 + four);
    }
}

SPK_DEFINE_COMMON_FORMAT(q6_k, 256, 8, 4, .span = SPK_LONG_SPAN, .part = 16, .bits = 6, .bias = 32)

SPK_CODES(iq4_xs) {
    static const int8_t values[16] = {SPK_IQ4_VALUES};
    *codes = spk_look_up(values, 0, spk_nibbles(spk_word(block, 2 + 4 * run + word % 4), word / 4));
}

SPK_FACTORS(iq4_xs) {
    factors->scale = spk_low_f16(spk_word(block, 0));
    SPK_UNROLL
    for (unsigned four = 0; four < 2; four++) {
        spk_words steps = spk_spread_fields(spk_word(block, 1), 16 * four, 4) |
                          spk_spread_fields(spk_word(block, 0), 16 + 8 * four, 2) << 4;
        factors->steps[four] = spk_take_from_bytes(steps, 32);
    }
}

DEFINE_K_FORMAT(iq4_xs, .part = 32, .bits = 8)
