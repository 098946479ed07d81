/* Unpacks the four-bit integers of checkpoints. Their words are rearranged as they are packed
 * (tiles.h). */
#include "cpu/tuned/formats/body.h"

SPK_INLINE void take_factors(const uint8_t *block, unsigned words, spk_factors *factors) {
    const uint8_t *heads = spk_word_address(block, words);
    spk_words rest = (spk_words)spk_load_i8(heads + sizeof(uint16_t) * SPK_LANES);
    factors->scale =
        (spk_floats)(spk_load_u16(heads) << 16 | (rest & (255 & ~SPK_INT4_ZERO_MASK)) << 8);
    factors->offset = factors->scale * spk_to_floats(-(spk_ints)(rest & SPK_INT4_ZERO_MASK));
}

#define DEFINE_FIELDS(name, columns)                                                               \
    SPK_CODES(name) {                                                                              \
        *codes = spk_nibbles(spk_word(block, 4 * run + word / 2), word % 2);                       \
    }                                                                                              \
    SPK_FACTORS(name) {                                                                            \
        take_factors(block, (columns) / 8, factors);                                               \
    }

DEFINE_FIELDS(int4_g128, 128)
DEFINE_FIELDS(int4_g64, 64)
DEFINE_FIELDS(int4_g32, 32)

SPK_DEFINE_COMMON_FORMAT(int4_g128, 128, 4, 1, .span = 128, .part = 128, .bits = 4, .offsets = true)
SPK_DEFINE_FORMAT(int4_g64, 64, 1, 2, .span = 32, .part = 32, .bits = 4, .offsets = true)
SPK_DEFINE_FORMAT(int4_g32, 32, 1, 1, .span = 32, .part = 32, .bits = 4, .offsets = true)
