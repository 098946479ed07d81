/* Unpacks the K formats and IQ4_XS, whose blocks are eight runs under one scale. */
#include "cpu/tuned/formats/body.h"

/* The two low bits of Q2_K and Q3_K, whose 64 bytes start at word `first`. */
SPK_INLINE spk_words bit_pairs(const uint8_t *block, unsigned first, unsigned number,
                               unsigned word) {
    return spk_byte_fields(spk_word(block, first + number / 4 * 8 + word), number % 4 * 2, 2, 0);
}

SPK_INLINE void unpack_q2_k(const uint8_t *block, unsigned number, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = bit_pairs(block, 4, number, word);
    }
    spk_floats scale = spk_low_f16(spk_word(block, 20));
    spk_floats minimum = -spk_low_f16(spk_word(block, 20) >> 16);
    SPK_UNROLL
    for (unsigned half = 0; half < 2; half++) {
        unsigned shift = number % 2 * 16 + half * 8;
        run->scales[half] = spk_times(scale, spk_field(spk_word(block, number / 2), shift, 4));
        run->offsets[half] =
            spk_times(minimum, spk_field(spk_word(block, number / 2), shift + 4, 4));
    }
}
SPK_DEFINE_FORMAT(q2_k, 8, 4, .bits = 2, .halves = true, .offsets = true)

SPK_INLINE void unpack_q3_k(const uint8_t *block, unsigned number, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = bit_pairs(block, 8, number, word) |
                           spk_byte_fields(spk_word(block, word), number, 1, 2);
    }
    spk_words steps = spk_nibbles(spk_word(block, 24 + number / 2 % 2), number / 4) |
                      spk_byte_fields(spk_word(block, 26), number / 2 * 2, 2, 4);
    SPK_UNROLL
    for (unsigned half = 0; half < 2; half++) {
        run->scales[half] = spk_times(spk_lone_scale(block, 27),
                                      spk_field(steps, number % 2 * 16 + half * 8, 8) - 32);
    }
}
SPK_DEFINE_FORMAT(q3_k, 8, 8, .bits = 3, .bias = 4, .halves = true)

/* A run's six-bit scale (`which` is 0) or minimum (1) in Q4_K and Q5_K. */
SPK_INLINE spk_words six_bit_step(const uint8_t *block, unsigned number, unsigned which) {
    spk_words first_four = spk_word(block, 1 + which);
    if (number < 4) {
        return spk_field(first_four, 8 * number, 6);
    }
    spk_words last_four =
        spk_nibbles(spk_word(block, 3), which) | spk_byte_fields(first_four, 6, 2, 4);
    return spk_field(last_four, 8 * (number - 4), 8);
}

SPK_INLINE void take_low_bits(const uint8_t *block, unsigned first, unsigned number,
                              spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = spk_nibbles(spk_word(block, first + number / 2 * 8 + word), number % 2);
    }
    spk_words pair = spk_word(block, 0);
    run->scales[0] = spk_times(spk_low_f16(pair), six_bit_step(block, number, 0));
    run->offsets[0] = spk_times(-spk_low_f16(pair >> 16), six_bit_step(block, number, 1));
}

SPK_INLINE void unpack_q4_k(const uint8_t *block, unsigned number, spk_weight_run *run) {
    take_low_bits(block, 4, number, run);
}
SPK_DEFINE_FORMAT(q4_k, 8, 8, .bits = 4, .offsets = true)

SPK_INLINE void unpack_q5_k(const uint8_t *block, unsigned number, spk_weight_run *run) {
    take_low_bits(block, 12, number, run);
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] |= spk_byte_fields(spk_word(block, 4 + word), number, 1, 4);
    }
}
SPK_DEFINE_FORMAT(q5_k, 8, 8, .bits = 5, .offsets = true)

SPK_INLINE void unpack_q6_k(const uint8_t *block, unsigned number, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        spk_words low = spk_word(block, number / 4 * 16 + number % 2 * 8 + word);
        spk_words high = spk_word(block, 32 + number / 4 * 8 + word);
        run->codes[word] =
            spk_nibbles(low, number / 2 % 2) | spk_byte_fields(high, number % 4 * 2, 2, 4);
    }
    SPK_UNROLL
    for (unsigned half = 0; half < 2; half++) {
        spk_words on_top = spk_word(block, 48 + number / 2) << (24 - number % 2 * 16 - half * 8);
        run->scales[half] = spk_lone_scale(block, 52) * spk_to_floats((spk_ints)on_top >> 24);
    }
}
SPK_DEFINE_FORMAT(q6_k, 8, 4, .bits = 6, .bias = 32, .halves = true)

SPK_INLINE void unpack_iq4_xs(const uint8_t *block, unsigned number, spk_weight_run *run) {
    static const int8_t values[16] = {SPK_IQ4_VALUES};
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        spk_words indices = spk_nibbles(spk_word(block, 2 + 4 * number + word % 4), word / 4);
        run->codes[word] = spk_shuffle(spk_table(values), indices);
    }
    spk_words step = spk_field(spk_word(block, 1), 4 * number, 4) |
                     spk_field(spk_word(block, 0), 16 + 2 * number, 2) << 4;
    run->scales[0] = spk_times(spk_low_f16(spk_word(block, 0)), step - 32);
}
SPK_DEFINE_FORMAT(iq4_xs, 8, 8, .bits = 8)
