/* The operations of cpu/tuned/vector.h in AVX2, with FMA and F16C. */
#ifndef SPK_CPU_AVX2_ISA_H
#define SPK_CPU_AVX2_ISA_H

#if !defined(__AVX2__) || !defined(__FMA__) || !defined(__F16C__)
#error "cpu-avx2 must be compiled with -mavx2 -mfma -mf16c"
#endif

#define SPK_LANES 8
#define SPK_REGISTERS 16
#define SPK_STRIPS 1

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

SPK_INLINE spk_floats spk_load_f16(const void *source) {
    return _mm256_cvtph_ps(_mm_loadu_si128(source));
}

SPK_INLINE spk_words spk_load_u16(const void *source) {
    return (spk_words)_mm256_cvtepu16_epi32(_mm_loadu_si128(source));
}

SPK_INLINE spk_ints spk_load_i8(const void *source) {
    return (spk_ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(source));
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
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]),
                                       _mm256_packs_epi32((__m256i)values[2], (__m256i)values[3]));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((void *)codes, _mm256_permutevar8x32_epi32(bytes, order));
}

SPK_INLINE spk_words spk_shuffle(spk_words table, spk_words indices) {
    return (spk_words)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

/* The gather instructions are microcoded on AMD's cores, and on Intel's that are patched against
 * Downfall. Loads and blends are quicker there, with the indices passed through memory. */
#define SPK_SPILL(lanes, indices)                                                                  \
    uint32_t lanes[SPK_LANES];                                                                     \
    memcpy(lanes, &(indices), sizeof(lanes));                                                      \
    __asm__("" : "+m"(lanes))

SPK_INLINE spk_words spk_gather(const uint32_t *table, spk_words indices) {
    SPK_SPILL(lanes, indices);
    __m256i entries[SPK_LANES];
    SPK_UNROLL
    for (int lane = 0; lane < SPK_LANES; lane++) {
        entries[lane] = _mm256_set1_epi32((int32_t)table[lanes[lane]]);
    }
    SPK_UNROLL
    for (int lane = 0; lane < SPK_LANES; lane += 2) {
        entries[lane] = _mm256_blend_epi32(entries[lane], entries[lane + 1], 0xAA);
    }
    return (spk_words)_mm256_blend_epi32(_mm256_blend_epi32(entries[0], entries[2], 0xCC),
                                         _mm256_blend_epi32(entries[4], entries[6], 0xCC), 0xF0);
}

SPK_INLINE void spk_gather_pairs(const uint64_t *table, spk_words indices, spk_words pair[2]) {
    SPK_SPILL(lanes, indices);
    __m256i twos[SPK_LANES / 2];
    SPK_UNROLL
    for (int two = 0; two < SPK_LANES / 2; two++) {
        twos[two] =
            _mm256_blend_epi32(_mm256_set1_epi64x((int64_t)table[lanes[2 * two]]),
                               _mm256_set1_epi64x((int64_t)table[lanes[2 * two + 1]]), 0xCC);
    }
    __m256 even = (__m256)_mm256_blend_epi32(twos[0], twos[2], 0xF0);
    __m256 odd = (__m256)_mm256_blend_epi32(twos[1], twos[3], 0xF0);
    pair[0] = (spk_words)_mm256_shuffle_ps(even, odd, 0x88);
    pair[1] = (spk_words)_mm256_shuffle_ps(even, odd, 0xDD);
}

/* vpmaddubsw takes unsigned weights, so a bias goes into the offsets. */
SPK_INLINE spk_run_kind spk_native_kind(spk_run_kind kind) {
    return (spk_run_kind){kind.bits < 4 ? 4 : kind.bits, kind.bias, kind.halves,
                          kind.offsets || kind.bias};
}

#define SPK_EACH_NATIVE_KIND(DO)                                                                   \
    DO(4, 0, 1) DO(4, 1, 1) DO(5, 0, 1) DO(5, 1, 1) DO(6, 1, 1) DO(8, 0, 0) DO(8, 1, 0)

/* Products are summed in 16 bits for as long as they cannot overflow: eight pairs of four-bit
 * codes, four of five, two of six. Signed bytes hand their signs to the input. */
SPK_INLINE spk_ints spk_dot(const spk_words *weights, const int8_t *input, int first, int count,
                            spk_run_kind kind) {
    int depth = kind.bits == 8 ? 1 : 128 >> kind.bits;
    spk_ints total = {0};
    __m256i pairs = _mm256_setzero_si256();
    SPK_UNROLL
    for (int step = 0; step < count; step++) {
        __m256i codes = (__m256i)weights[first + step];
        __m256i x = _mm256_set1_epi32(spk_word_at(input, first + step));
        __m256i products = kind.bits == 8 ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes),
                                                                 _mm256_sign_epi8(x, codes))
                                          : _mm256_maddubs_epi16(codes, x);
        pairs = step % depth ? _mm256_add_epi16(pairs, products) : products;
        SPK_FINISH(pairs);
        if ((step + 1) % depth == 0 || step + 1 == count) {
            total += (spk_ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
            SPK_FINISH(total);
        }
    }
    return total;
}

#endif
