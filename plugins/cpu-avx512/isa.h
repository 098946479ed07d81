/* The operations of cpu/tuned/vector.h in AVX-512, with VNNI. */
#ifndef SPK_CPU_AVX512_ISA_H
#define SPK_CPU_AVX512_ISA_H

#if !defined(__AVX512BW__) || !defined(__AVX512DQ__) || !defined(__AVX512VNNI__)
#error "cpu-avx512 must be compiled with AVX-512 F, BW, VL, DQ and VNNI"
#endif

#define SPK_LANES 16
#define SPK_REGISTERS 32
#define SPK_STRIPS 2
#define SPK_TOKENS 6

#include "cpu/tuned/types.h"

#include <immintrin.h>

SPK_INLINE spk_floats spk_splat(float value) {
    return _mm512_set1_ps(value);
}

SPK_INLINE spk_floats spk_fma(spk_floats a, spk_floats b, spk_floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

SPK_INLINE spk_floats spk_max(spk_floats a, spk_floats b) {
    return _mm512_max_ps(a, b);
}

SPK_INLINE spk_ints spk_round(spk_floats value) {
    return (spk_ints)_mm512_cvtps_epi32(value);
}

SPK_INLINE float spk_sum_lanes(spk_floats value) {
    return _mm512_reduce_add_ps(value);
}

SPK_INLINE float spk_max_lane(spk_floats value) {
    return _mm512_reduce_max_ps(value);
}

SPK_INLINE bool spk_any(spk_ints mask) {
    return _mm512_movepi32_mask((__m512i)mask) != 0;
}

SPK_INLINE uint32_t spk_lane_bits(spk_ints mask) {
    return _mm512_movepi32_mask((__m512i)mask);
}

SPK_INLINE spk_floats spk_load_f16(const void *source) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(source));
}

SPK_INLINE spk_words spk_load_u16(const void *source) {
    return (spk_words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(source));
}

SPK_INLINE spk_ints spk_load_i8(const void *source) {
    return (spk_ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(source));
}

SPK_INLINE void spk_load_e4m3(const void *source, spk_floats values[2]) {
    __m512i halves = _mm512_slli_epi16(_mm512_cvtepi8_epi16(_mm256_loadu_si256(source)), 7) &
                     _mm512_set1_epi16(~0x4000);
    values[0] = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
    values[1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
}

SPK_INLINE void spk_store_f16(void *target, spk_floats value) {
    _mm256_storeu_si256(target, _mm512_maskz_cvtps_ph(0xFFFF, value, _MM_FROUND_TO_NEAREST_INT));
}

SPK_INLINE spk_floats spk_low_f16(spk_words words) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
}

SPK_INLINE void spk_store_codes(int8_t *codes, const spk_ints *values) {
    _mm_storeu_si128((void *)codes, _mm512_cvtsepi32_epi8((__m512i)values[0]));
}

SPK_INLINE void spk_turn_words(const uint8_t *const *rows, size_t at, spk_words words[4]) {
    __m512i fours[4];
    SPK_UNROLL
    for (int row = 0; row < 4; row++) {
        __m256i low =
            _mm256_loadu2_m128i((const void *)(rows[row + 4] + at), (const void *)(rows[row] + at));
        __m256i high = _mm256_loadu2_m128i((const void *)(rows[row + 12] + at),
                                           (const void *)(rows[row + 8] + at));
        fours[row] = _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
    }
    SPK_UNROLL
    for (int half = 0; half < 2; half++) {
        __m512i first = half ? _mm512_unpackhi_epi32(fours[0], fours[1])
                             : _mm512_unpacklo_epi32(fours[0], fours[1]);
        __m512i second = half ? _mm512_unpackhi_epi32(fours[2], fours[3])
                              : _mm512_unpacklo_epi32(fours[2], fours[3]);
        words[2 * half] = (spk_words)_mm512_unpacklo_epi64(first, second);
        words[2 * half + 1] = (spk_words)_mm512_unpackhi_epi64(first, second);
    }
}

SPK_INLINE spk_words spk_shuffle(spk_words table, spk_words indices) {
    return (spk_words)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

SPK_INLINE spk_words spk_set_fifth_bits(spk_words codes, spk_words bytes, uint32_t bits) {
    __mmask64 set = _mm512_test_epi8_mask((__m512i)bytes, _mm512_set1_epi32((int32_t)bits));
    return (spk_words)_mm512_mask_add_epi8((__m512i)codes, set, (__m512i)codes,
                                           _mm512_set1_epi8(16));
}

SPK_INLINE spk_words spk_gather(const uint32_t *table, const uint8_t *words, unsigned byte) {
    spk_words indices = (spk_words)_mm512_loadu_si512(words) >> (8 * byte) & 255;
    return (spk_words)_mm512_i32gather_epi32((__m512i)indices, table, 4);
}

SPK_INLINE void spk_gather_pairs(const uint64_t *table, spk_words indices, spk_words pair[2]) {
    __m512i low = _mm512_i32gather_epi64(_mm512_castsi512_si256((__m512i)indices), table, 8);
    __m512i high = _mm512_i32gather_epi64(_mm512_extracti64x4_epi64((__m512i)indices, 1), table, 8);
    const spk_words even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    pair[0] = (spk_words)_mm512_permutex2var_epi32(low, (__m512i)even, high);
    pair[1] = (spk_words)_mm512_permutex2var_epi32(low, (__m512i)(even + 1), high);
}

/* vpdpbusd takes unsigned weights, so signed ones get a bias, and a bias goes into the offsets. */
SPK_INLINE spk_span_kind spk_native_kind(spk_span_kind kind) {
    return (spk_span_kind){kind.span, kind.part, 8, true, kind.bits == 8 ? 128 : kind.bias};
}

#define SPK_EACH_NATIVE_KIND(DO)                                                                   \
    DO(16, 16, 8, 1) DO(32, 32, 8, 1) DO(128, 128, 8, 1) DO(256, 16, 8, 1) DO(256, 32, 8, 1)

SPK_INLINE void spk_offset_steps(spk_words bytes, spk_words steps[2]) {
    steps[0] = (spk_words)_mm512_srai_epi16(_mm512_slli_epi16((__m512i)bytes, 8), 8);
    steps[1] = (spk_words)_mm512_srai_epi16((__m512i)bytes, 8);
}

SPK_INLINE void spk_store_sums(int8_t *target, const int32_t sums[4]) {
    int16_t pairs[4] = {(int16_t)sums[0], (int16_t)sums[2], (int16_t)sums[1], (int16_t)sums[3]};
    memcpy(target, pairs, sizeof pairs);
}

SPK_INLINE void spk_dot_sums(spk_dot *dot, const spk_words steps[2], const int8_t *sums) {
    SPK_UNROLL
    for (int pair = 0; pair < 2; pair++) {
        __m512i two = _mm512_set1_epi32(spk_word_at(sums, pair));
        dot->sum = (spk_ints)_mm512_dpwssd_epi32((__m512i)dot->sum, (__m512i)steps[pair], two);
    }
}

SPK_INLINE spk_ints spk_sums_total(const spk_dot *dot) {
    return dot->sum;
}

/* Steps, and the sum of a long span, are floats: converting is cheaper than vpmulld. */
SPK_INLINE spk_words spk_step(spk_words bytes, int which) {
    return (spk_words)_mm512_cvtepi32_ps((__m512i)((spk_ints)(bytes << (24 - 8 * which)) >> 24));
}

SPK_INLINE void spk_dot_word(spk_dot *dot, spk_words weights, const int8_t *input, int word,
                             const spk_words *step, spk_span_kind kind) {
    int depth = kind.part / 4;
    __m512i before = spk_starts_part(word, kind) ? _mm512_setzero_si512() : (__m512i)dot->pending;
    __m512i x = _mm512_set1_epi32(spk_word_at(input, word));
    dot->pending = (spk_ints)_mm512_dpbusd_epi32(before, (__m512i)weights, x);
    SPK_FINISH(dot->pending);
    if (kind.span == SPK_LONG_SPAN && (word + 1) % depth == 0) {
        dot->sum = (spk_ints)spk_fma(_mm512_cvtepi32_ps((__m512i)dot->pending), (spk_floats)*step,
                                     (spk_floats)dot->sum);
        SPK_FINISH(dot->sum);
    }
}

SPK_INLINE spk_floats spk_dot_total(const spk_dot *dot, spk_span_kind kind) {
    return kind.span == SPK_LONG_SPAN ? (spk_floats)dot->sum
                                      : (spk_floats)_mm512_cvtepi32_ps((__m512i)dot->pending);
}

#endif
