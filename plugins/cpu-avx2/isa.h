/* The operations of cpu/tuned/vector.h in AVX2, with FMA and F16C. */
#ifndef SPK_CPU_AVX2_ISA_H
#define SPK_CPU_AVX2_ISA_H

#if !defined(__AVX2__) || !defined(__FMA__) || !defined(__F16C__)
#error "cpu-avx2 must be compiled with -mavx2 -mfma -mf16c"
#endif

#define SPK_LANES 8
#define SPK_REGISTERS 16
#define SPK_STRIPS 2
#define SPK_TOKENS 4

#include "cpu/tuned/types.h"

#include <immintrin.h>

SPK_INLINE spk_floats spk_splat(float value) {
    return _mm256_set1_ps(value);
}

SPK_INLINE spk_floats spk_fma(spk_floats a, spk_floats b, spk_floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

SPK_INLINE spk_floats spk_max(spk_floats a, spk_floats b) {
    return _mm256_max_ps(a, b);
}

SPK_INLINE spk_ints spk_round(spk_floats value) {
    return (spk_ints)_mm256_cvtps_epi32(value);
}

SPK_INLINE float spk_sum_lanes(spk_floats value) {
    __m128 sum = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

SPK_INLINE float spk_max_lane(spk_floats value) {
    __m128 most = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    most = _mm_max_ps(most, _mm_movehl_ps(most, most));
    return _mm_max_ss(most, _mm_movehdup_ps(most))[0];
}

SPK_INLINE bool spk_any(spk_ints mask) {
    return _mm256_movemask_ps((__m256)mask) != 0;
}

SPK_INLINE uint32_t spk_lane_bits(spk_ints mask) {
    return (uint32_t)_mm256_movemask_ps((__m256)mask);
}

SPK_INLINE spk_floats spk_load_f16(const void *source) {
    return _mm256_cvtph_ps(_mm_loadu_si128(source));
}

SPK_INLINE spk_words spk_load_u16(const void *source) {
    return (spk_words)_mm256_cvtepu16_epi32(_mm_loadu_si128(source));
}

SPK_INLINE spk_ints spk_load_i8(const void *source) {
    return (spk_ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(source));
}

/* Shifts, widenings and conversions share a pipe, so a multiplication moves half of the codes. */
SPK_INLINE void spk_load_e4m3(const void *source, spk_floats values[4]) {
    const spk_words eights_zipped = {0x09010800, 0x0B030A02, 0x0D050C04, 0x0F070E06,
                                     0x09010800, 0x0B030A02, 0x0D050C04, 0x0F070E06};
    __m256i codes = _mm256_shuffle_epi8(_mm256_loadu_si256(source), (__m256i)eights_zipped);
    __m256i moved[] = {_mm256_maddubs_epi16(_mm256_set1_epi16(128), codes),
                       _mm256_srai_epi16(codes, 1)};
    SPK_UNROLL
    for (int eight = 0; eight < 2; eight++) {
        __m256i halves = moved[eight] & _mm256_set1_epi16(~0x407F);
        values[eight] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
        values[2 + eight] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    }
}

SPK_INLINE void spk_store_f16(void *target, spk_floats value) {
    _mm_storeu_si128(target, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

SPK_INLINE spk_floats spk_low_f16(spk_words words) {
    __m256i low = (__m256i)(words & 0xFFFF);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

SPK_INLINE void spk_store_codes(int8_t *codes, const spk_ints *values) {
    __m256i shorts = _mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]);
    __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    _mm_storeu_si128((void *)codes, _mm_shuffle_epi32(bytes, 0xD8));
}

SPK_INLINE void spk_turn_words(const uint8_t *const *rows, size_t at, spk_words words[4]) {
    __m256i fours[4];
    SPK_UNROLL
    for (int row = 0; row < 4; row++) {
        fours[row] =
            _mm256_loadu2_m128i((const void *)(rows[row + 4] + at), (const void *)(rows[row] + at));
    }
    SPK_UNROLL
    for (int half = 0; half < 2; half++) {
        __m256i first = half ? _mm256_unpackhi_epi32(fours[0], fours[1])
                             : _mm256_unpacklo_epi32(fours[0], fours[1]);
        __m256i second = half ? _mm256_unpackhi_epi32(fours[2], fours[3])
                              : _mm256_unpacklo_epi32(fours[2], fours[3]);
        words[2 * half] = (spk_words)_mm256_unpacklo_epi64(first, second);
        words[2 * half + 1] = (spk_words)_mm256_unpackhi_epi64(first, second);
    }
}

SPK_INLINE spk_words spk_shuffle(spk_words table, spk_words indices) {
    return (spk_words)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

/* `bits` lie all in low nibbles or all in high ones. Either way one instruction makes them 16. */
SPK_INLINE spk_words spk_set_fifth_bits(spk_words codes, spk_words bytes, uint32_t bits) {
    __m256i set = (__m256i)(bytes & bits);
    __m256i sixteen = _mm256_set1_epi8(16);
    return codes |
           (spk_words)(bits & 15 ? _mm256_sign_epi8(sixteen, set) : _mm256_min_epu8(sixteen, set));
}

/* The gather instructions are microcoded on AMD's cores, and on Intel's that are patched against
 * Downfall, so these two load lane by lane. */
SPK_INLINE __m128i spk_gather_four(const uint32_t *table, const uint8_t *indices) {
    __m128i four = _mm_cvtsi32_si128((int32_t)table[indices[0]]);
    four = _mm_insert_epi32(four, (int32_t)table[indices[4]], 1);
    four = _mm_insert_epi32(four, (int32_t)table[indices[8]], 2);
    return _mm_insert_epi32(four, (int32_t)table[indices[12]], 3);
}

SPK_INLINE spk_words spk_gather(const uint32_t *table, const uint8_t *words, unsigned byte) {
    return (spk_words)_mm256_set_m128i(spk_gather_four(table, words + 16 + byte),
                                       spk_gather_four(table, words + byte));
}

SPK_INLINE void spk_gather_pairs(const uint64_t *table, spk_words indices, spk_words pair[2]) {
    union {
        spk_words vector;
        uint32_t lanes[SPK_LANES];
    } spilled = {indices};
    __asm__("" : "+m"(spilled)); /* loads are cheaper than extractions */
    __m256i twos[SPK_LANES / 2];
    SPK_UNROLL
    for (int two = 0; two < SPK_LANES / 2; two++) {
        twos[two] = _mm256_blend_epi32(
            _mm256_set1_epi64x((int64_t)table[spilled.lanes[2 * two]]),
            _mm256_set1_epi64x((int64_t)table[spilled.lanes[2 * two + 1]]), 0xCC);
    }
    __m256 even = (__m256)_mm256_blend_epi32(twos[0], twos[2], 0xF0);
    __m256 odd = (__m256)_mm256_blend_epi32(twos[1], twos[3], 0xF0);
    pair[0] = (spk_words)_mm256_shuffle_ps(even, odd, 0x88);
    pair[1] = (spk_words)_mm256_shuffle_ps(even, odd, 0xDD);
}

/* vpmaddubsw takes unsigned weights, so a bias goes into the offsets. */
SPK_INLINE spk_span_kind spk_native_kind(spk_span_kind kind) {
    int least_bits = kind.part == 16 ? 5 : 4; /* narrower codes are summed no differently */
    kind.bits = kind.bits < least_bits ? least_bits : kind.bits;
    kind.offsets = kind.offsets || kind.bias;
    return kind;
}

/* clang-format off */
#define SPK_EACH_NATIVE_KIND(DO)                                                                   \
    DO(16, 16, 5, 1) DO(32, 32, 4, 1) DO(32, 32, 5, 1) DO(32, 32, 8, 0) DO(128, 128, 4, 1)         \
    DO(256, 16, 5, 1) DO(256, 16, 6, 1) DO(256, 16, 8, 0)                                          \
    DO(256, 32, 4, 1) DO(256, 32, 5, 1) DO(256, 32, 8, 0)
/* clang-format on */

SPK_INLINE void spk_offset_steps(spk_words bytes, spk_words steps[2]) {
    steps[0] = (spk_words)_mm256_srai_epi16(_mm256_slli_epi16((__m256i)bytes, 8), 8);
    steps[1] = (spk_words)_mm256_srai_epi16((__m256i)bytes, 8);
}

SPK_INLINE void spk_store_sums(int8_t *target, const int32_t sums[4]) {
    int16_t pairs[4] = {(int16_t)sums[0], (int16_t)sums[2], (int16_t)sums[1], (int16_t)sums[3]};
    memcpy(target, pairs, sizeof pairs);
}

SPK_INLINE void spk_dot_sums(spk_dot *dot, const spk_words steps[2], const int8_t *sums) {
    SPK_UNROLL
    for (int pair = 0; pair < 2; pair++) {
        __m256i two = _mm256_set1_epi32(spk_word_at(sums, pair));
        dot->sum += (spk_ints)_mm256_madd_epi16((__m256i)steps[pair], two);
    }
}

SPK_INLINE spk_ints spk_sums_total(const spk_dot *dot) {
    return dot->sum;
}

/* The step, in both halves of each word. */
SPK_INLINE spk_words spk_step(spk_words bytes, int which) {
    spk_words pairs[2];
    spk_offset_steps(bytes, pairs);
    const spk_words low_halves = {0x01000100, 0x05040504, 0x09080908, 0x0D0C0D0C,
                                  0x01000100, 0x05040504, 0x09080908, 0x0D0C0D0C};
    return spk_shuffle(pairs[which % 2], low_halves + (which < 2 ? 0U : 0x02020202U));
}

/* Products are summed in 16 bits for as long as they cannot overflow: eight pairs of four-bit
 * codes, four of five, two of six. Signed bytes hand their signs to the input. */
SPK_INLINE void spk_dot_word(spk_dot *dot, spk_words weights, const int8_t *input, int word,
                             const spk_words *step, spk_span_kind kind) {
    int depth = kind.bits == 8 ? 1 : 128 >> kind.bits;
    __m256i codes = (__m256i)weights;
    __m256i x = _mm256_set1_epi32(spk_word_at(input, word));
    __m256i pairs = kind.bits == 8
                        ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes))
                        : _mm256_maddubs_epi16(codes, x);
    if (word % depth) {
        pairs = _mm256_add_epi16(pairs, (__m256i)dot->pending);
    }
    if ((word + 1) % depth) {
        dot->pending = (spk_ints)pairs;
        SPK_FINISH(dot->pending);
        return;
    }
    __m256i factor = kind.span == SPK_LONG_SPAN ? (__m256i)*step : _mm256_set1_epi16(1);
    dot->sum += (spk_ints)_mm256_madd_epi16(pairs, factor);
    SPK_FINISH(dot->sum);
}

SPK_INLINE spk_floats spk_dot_total(const spk_dot *dot, spk_span_kind kind) {
    (void)kind;
    return _mm256_cvtepi32_ps((__m256i)dot->sum);
}

#endif
