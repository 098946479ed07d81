/* Unpacks the formats whose blocks are one or two runs. */
#include "cpu/tuned/formats/body.h"

enum {
    FP4_BIAS = 12
};

/* Sixteen bytes, from word `first` on, hold the run's first half in their low nibbles. */
SPK_INLINE void take_nibbles(const uint8_t *block, unsigned first, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = spk_nibbles(spk_word(block, first + word % 4), word / 4);
    }
}

SPK_INLINE void add_fifth_bits(spk_words high, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] |= spk_spread_bits(high, word) & 0x10101010U;
    }
}

SPK_INLINE void take_scale_and_offset(spk_words word, spk_weight_run *run) {
    run->scales[0] = spk_low_f16(word);
    run->offsets[0] = spk_low_f16(word >> 16);
}

SPK_INLINE void look_up(spk_words table, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = spk_shuffle(table, run->codes[word]);
    }
}

SPK_INLINE void unpack_q4_0(const uint8_t *block, unsigned number, spk_weight_run *run) {
    (void)number;
    take_nibbles(block, 0, run);
    run->scales[0] = spk_lone_scale(block, 4);
}
SPK_DEFINE_FORMAT(q4_0, 1, 1, .bits = 4, .bias = 8)

SPK_INLINE void unpack_q4_1(const uint8_t *block, unsigned number, spk_weight_run *run) {
    (void)number;
    take_nibbles(block, 1, run);
    take_scale_and_offset(spk_word(block, 0), run);
}
SPK_DEFINE_FORMAT(q4_1, 1, 1, .bits = 4, .offsets = true)

SPK_INLINE void unpack_q5_0(const uint8_t *block, unsigned number, spk_weight_run *run) {
    (void)number;
    take_nibbles(block, 1, run);
    add_fifth_bits(spk_word(block, 0), run);
    run->scales[0] = spk_lone_scale(block, 5);
}
SPK_DEFINE_FORMAT(q5_0, 1, 1, .bits = 5, .bias = 16)

SPK_INLINE void unpack_q5_1(const uint8_t *block, unsigned number, spk_weight_run *run) {
    (void)number;
    take_nibbles(block, 2, run);
    add_fifth_bits(spk_word(block, 1), run);
    take_scale_and_offset(spk_word(block, 0), run);
}
SPK_DEFINE_FORMAT(q5_1, 1, 1, .bits = 5, .offsets = true)

SPK_INLINE void unpack_q8_0(const uint8_t *block, unsigned number, spk_weight_run *run) {
    (void)number;
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = spk_word(block, word);
    }
    run->scales[0] = spk_lone_scale(block, 8);
}
SPK_DEFINE_FORMAT(q8_0, 1, 1, .bits = 8)

SPK_INLINE void unpack_iq4_nl(const uint8_t *block, unsigned number, spk_weight_run *run) {
    static const int8_t values[16] = {SPK_IQ4_VALUES};
    unpack_q4_0(block, number, run);
    look_up(spk_table(values), run);
}
SPK_DEFINE_FORMAT(iq4_nl, 1, 1, .bits = 8)

SPK_INLINE spk_words fp4_table(void) {
    static const int8_t values[16] = {SPK_FP4_VALUES};
    return spk_add_to_bytes(spk_table(values), FP4_BIAS);
}

SPK_INLINE void unpack_mxfp4(const uint8_t *block, unsigned number, spk_weight_run *run) {
    (void)number;
    take_nibbles(block, 0, run);
    look_up(fp4_table(), run);
    spk_ints exponent = spk_load_i8(block + (size_t)4 * SPK_VECTOR_BYTES) & 255;
    run->scales[0] = spk_select(exponent < 2, (spk_floats)((exponent + 1) << 21),
                                (spk_floats)((spk_words)(exponent - 1) << 23));
}
SPK_DEFINE_FORMAT(mxfp4, 1, 1, .bits = 5, .bias = FP4_BIAS)

SPK_INLINE spk_floats nvfp4_scale(spk_words code) {
    spk_ints magnitude = (spk_ints)code & 0x7F;
    spk_floats scale = spk_select(magnitude < 8, spk_to_floats(magnitude) * (1.0F / 1024),
                                  (spk_floats)((magnitude << 20) + (119 << 23)));
    return spk_select(code == 0x7F, spk_splat(0.0F), scale);
}

SPK_INLINE void unpack_nvfp4(const uint8_t *block, unsigned number, spk_weight_run *run) {
    SPK_UNROLL
    for (unsigned word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] =
            spk_nibbles(spk_word(block, 1 + 4 * number + word / 4 * 2 + word % 2), word / 2 % 2);
    }
    look_up(fp4_table(), run);
    run->scales[0] = nvfp4_scale(spk_field(spk_word(block, 0), 16 * number, 8));
    run->scales[1] = nvfp4_scale(spk_field(spk_word(block, 0), 16 * number + 8, 8));
}
SPK_DEFINE_FORMAT(nvfp4, 2, 2, .bits = 5, .bias = FP4_BIAS, .halves = true)
