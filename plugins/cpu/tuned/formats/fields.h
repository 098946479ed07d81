/* Takes fields out of a strip's block (tiles.h), for every row at once. */
#ifndef SPK_CPU_TUNED_FORMATS_FIELDS_H
#define SPK_CPU_TUNED_FORMATS_FIELDS_H

#include "cpu/tuned/vector.h"

/* Word `index` of each row's block, not counting a lone scale. */
SPK_INLINE const uint8_t *spk_word_address(const uint8_t *block, unsigned index) {
    return block + (size_t)index * SPK_VECTOR_BYTES;
}

SPK_INLINE spk_words spk_word(const uint8_t *block, unsigned index) {
    return spk_load_words(spk_word_address(block, index));
}

/* The lone F16 scale, which follows so many words. */
SPK_INLINE spk_floats spk_lone_scale(const uint8_t *block, unsigned words) {
    return spk_load_f16(spk_word_address(block, words));
}

/* `width` bits of each word, from bit `shift` on. */
SPK_INLINE spk_words spk_field(spk_words word, unsigned shift, unsigned width) {
    return (word >> shift) & ((1U << width) - 1);
}

/* The same of each byte, moved to its bit `place`. */
SPK_INLINE spk_words spk_byte_fields(spk_words word, unsigned shift, unsigned width,
                                     unsigned place) {
    spk_words moved = shift >= place ? word >> (shift - place) : word << (place - shift);
    return moved & ((((1U << width) - 1) << place) * 0x01010101U);
}

/* The low (`which` is 0) or high nibble of each byte. Either takes x86 straight from memory. */
SPK_INLINE spk_words spk_nibbles(spk_words word, unsigned which) {
#ifdef __aarch64__
    return which ? (spk_words)((spk_bytes)word >> 4) : word & 0x0F0F0F0FU;
#else
    return which ? (word & 0xF0F0F0F0U) >> 4 : word & 0x0F0F0F0FU;
#endif
}

/* Fills each word with the byte that holds its nibble `number`. */
SPK_INLINE spk_words spk_byte_of_nibble(spk_words word, unsigned number) {
    spk_words first_bytes = (spk_words)spk_lane_numbers() % 4 * 0x04040404U;
    return spk_shuffle(word, first_bytes + number / 2 * 0x01010101U);
}

/* A bit of that nibble for each byte. */
SPK_INLINE uint32_t spk_bits_of_nibble(unsigned number) {
    return 0x08040201U << (number % 2 * 4);
}

/* Spreads four bits of each word, its nibble `number`, into bytes of all ones or all zeros. */
SPK_INLINE spk_words spk_spread_bits(spk_words word, unsigned number) {
    spk_words bits = (spk_words){0} + spk_bits_of_nibble(number);
    return (spk_words)((spk_bytes)(spk_byte_of_nibble(word, number) & bits) == (spk_bytes)bits);
}

/* Spreads four adjacent fields of each word, from bit `shift` on, into a byte each. */
SPK_INLINE spk_words spk_spread_fields(spk_words word, unsigned shift, unsigned width) {
    spk_words twos =
        spk_field(word, shift, 2 * width) | spk_field(word, shift + 2 * width, 2 * width) << 16;
    uint32_t firsts = ((1U << width) - 1) * 0x00010001U;
    return (twos & firsts) | (twos << (8 - width) & firsts << 8);
}

SPK_INLINE spk_words spk_take_from_bytes(spk_words word, uint8_t value) {
    return (spk_words)((spk_bytes)word - value);
}

/* Entries of a table of 16 bytes, each with `bias` added. */
SPK_INLINE spk_words spk_look_up(const int8_t values[16], uint8_t bias, spk_words indices) {
    int8_t repeated[SPK_VECTOR_BYTES];
    SPK_UNROLL
    for (int start = 0; start < SPK_VECTOR_BYTES; start += 16) {
        memcpy(repeated + start, values, 16);
    }
    return spk_shuffle((spk_words)((spk_bytes)spk_load_words(repeated) + bias), indices);
}

#endif
