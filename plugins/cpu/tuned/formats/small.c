/* Unpacks the formats whose spans are short. */
#include "cpu/tuned/formats/body.h"

enum {
    FP4_BIAS = 12
};

static const int8_t iq4_values[16] = {SPK_IQ4_VALUES};
static const int8_t fp4_values[16] = {SPK_FP4_VALUES};

#define DEFINE_FORMAT_OF_32(name, ...)                                                             \
    SPK_DEFINE_FORMAT(name, 32, 1, 1, .span = 32, .part = 32, __VA_ARGS__)

/* Sixteen bytes, from word `first` on, hold the block's first half in their low nibbles. */
SPK_INLINE spk_words four_bits(const uint8_t *block, unsigned first, unsigned word) {
    return spk_nibbles(spk_word(block, first + word % 4), word / 4);
}

/* The fifth bits are the word before those. */
SPK_INLINE spk_words five_bits(const uint8_t *block, unsigned first, unsigned word) {
    return spk_set_fifth_bits(four_bits(block, first, word),
                              spk_byte_of_nibble(spk_word(block, first - 1), word),
                              spk_bits_of_nibble(word));
}

SPK_CODES(q4_0) {
    *codes = four_bits(block, 0, word);
}

SPK_FACTORS(q4_0) {
    factors->scale = spk_lone_scale(block, 4);
}

DEFINE_FORMAT_OF_32(q4_0, .bits = 4, .bias = 8)

SPK_CODES(q4_1) {
    *codes = four_bits(block, 1, word);
}

SPK_FACTORS(q4_1) {
    factors->scale = spk_low_f16(spk_word(block, 0));
    factors->offset = spk_low_f16(spk_word(block, 0) >> 16);
}

DEFINE_FORMAT_OF_32(q4_1, .bits = 4, .offsets = true)

SPK_CODES(q5_0) {
    *codes = five_bits(block, 1, word);
}

SPK_FACTORS(q5_0) {
    factors->scale = spk_lone_scale(block, 5);
}

DEFINE_FORMAT_OF_32(q5_0, .bits = 5, .bias = 16)

SPK_CODES(q5_1) {
    *codes = five_bits(block, 2, word);
}

SPK_FACTORS(q5_1) {
    q4_1_factors(block, number, factors);
}

DEFINE_FORMAT_OF_32(q5_1, .bits = 5, .offsets = true)

SPK_CODES(q8_0) {
    *codes = spk_word(block, word);
}

SPK_FACTORS(q8_0) {
    factors->scale = spk_lone_scale(block, 8);
}

SPK_DEFINE_COMMON_FORMAT(q8_0, 32, 1, 1, .span = 32, .part = 32, .bits = 8)

SPK_CODES(iq4_nl) {
    *codes = spk_look_up(iq4_values, 0, four_bits(block, 0, word));
}

SPK_FACTORS(iq4_nl) {
    factors->scale = spk_lone_scale(block, 4);
}

DEFINE_FORMAT_OF_32(iq4_nl, .bits = 8)

SPK_CODES(mxfp4) {
    *codes = spk_look_up(fp4_values, FP4_BIAS, four_bits(block, 0, word));
}

SPK_FACTORS(mxfp4) {
    spk_ints exponent = spk_load_i8(spk_word_address(block, 4)) & 255;
    factors->scale = spk_select(exponent < 2, (spk_floats)((exponent + 1) << 21),
                                (spk_floats)((spk_words)(exponent - 1) << 23));
}

DEFINE_FORMAT_OF_32(mxfp4, .bits = 5, .bias = FP4_BIAS)

SPK_CODES(nvfp4) {
    spk_words indices = spk_nibbles(spk_word(block, 1 + 2 * run + word % 2), word / 2);
    *codes = spk_look_up(fp4_values, FP4_BIAS, indices);
}

SPK_FACTORS(nvfp4) {
    spk_words code = spk_field(spk_word(block, 0), 8 * number, 8);
    spk_ints magnitude = (spk_ints)code & 0x7F;
    spk_floats scale = spk_select(magnitude < 8, spk_to_floats(magnitude) * (1.0F / 1024),
                                  (spk_floats)((magnitude << 20) + (119 << 23)));
    factors->scale = spk_select(code == 0x7F, spk_splat(0.0F), scale);
}

SPK_DEFINE_FORMAT(nvfp4, 64, 1, 4, .span = 16, .part = 16, .bits = 5, .bias = FP4_BIAS)

/* Its words are transposed as they are packed (tiles.h). */
SPK_CODES(q2_0) {
    *codes = spk_byte_fields(spk_word(block, 2 * run + word / 4), word % 4 * 2, 2, 0);
}

SPK_FACTORS(q2_0) {
    factors->scale = spk_lone_scale(block, 4);
}

SPK_DEFINE_FORMAT(q2_0, 64, 1, 2, .span = 32, .part = 32, .bits = 2, .bias = 1)
