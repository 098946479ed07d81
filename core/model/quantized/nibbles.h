/* Checkpoints keep neighbouring four-bit codes in one byte, the first in its low half. GGUF's types
 * pair each code with the one half a run further on. */
#ifndef SPK_CORE_QUANTIZED_NIBBLES_H
#define SPK_CORE_QUANTIZED_NIBBLES_H

#include <stdint.h>
#include <string.h>

typedef uint8_t spk_sixteen __attribute__((vector_size(16)));
typedef uint32_t spk_four_words __attribute__((vector_size(16)));

static inline spk_sixteen spk_load_sixteen(const uint8_t *bytes) {
    spk_sixteen loaded;
    memcpy(&loaded, bytes, sizeof loaded);
    return loaded;
}

/* The first eight bytes of each, in turns; and the last eight. */
static inline spk_sixteen spk_zip_low(spk_sixteen a, spk_sixteen b) {
    return __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

static inline spk_sixteen spk_zip_high(spk_sixteen a, spk_sixteen b) {
    return __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                   31);
}

static inline spk_four_words spk_load_four_words(const uint8_t *bytes) {
    return (spk_four_words)spk_load_sixteen(bytes);
}

/* Word i of vector j goes to `to + i * pitch`, as its word j. */
static inline void spk_store_transposed(const spk_four_words words[4], uint8_t *to, size_t pitch) {
    spk_four_words low[] = {__builtin_shufflevector(words[0], words[1], 0, 4, 1, 5),
                            __builtin_shufflevector(words[2], words[3], 0, 4, 1, 5)};
    spk_four_words high[] = {__builtin_shufflevector(words[0], words[1], 2, 6, 3, 7),
                             __builtin_shufflevector(words[2], words[3], 2, 6, 3, 7)};
    spk_four_words turned[] = {__builtin_shufflevector(low[0], low[1], 0, 1, 4, 5),
                               __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7),
                               __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5),
                               __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7)};
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        memcpy(to + i * pitch, &turned[i], sizeof turned[i]);
    }
}

/* 32 codes, as a byte each. */
static inline void spk_spread_nibbles(const uint8_t *codes, spk_sixteen halves[2]) {
    spk_sixteen bytes = spk_load_sixteen(codes);
    halves[0] = spk_zip_low(bytes & 15, bytes >> 4);
    halves[1] = spk_zip_high(bytes & 15, bytes >> 4);
}

/* The first go in the low halves of 16 bytes, and the second in the high. */
static inline void spk_store_nibbles(spk_sixteen low, spk_sixteen high, uint8_t *quants) {
    spk_sixteen both = low | (spk_sixteen)((spk_four_words)high << 4);
    memcpy(quants, &both, sizeof both);
}

static inline void spk_pair_run_of_32(const uint8_t *codes, uint8_t *quants) {
    spk_sixteen halves[2];
    spk_spread_nibbles(codes, halves);
    spk_store_nibbles(halves[0], halves[1], quants);
}

static inline void spk_pair_two_runs_of_16(const uint8_t *codes, uint8_t *quants) {
    spk_sixteen runs[2];
    spk_spread_nibbles(codes, runs);
    spk_four_words first = (spk_four_words)runs[0];
    spk_four_words second = (spk_four_words)runs[1];
    spk_store_nibbles((spk_sixteen)__builtin_shufflevector(first, second, 0, 1, 4, 5),
                      (spk_sixteen)__builtin_shufflevector(first, second, 2, 3, 6, 7), quants);
}

#endif
