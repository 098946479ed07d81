/* The operations of cpu/tuned/vector.h in Advanced SIMD, with the dot product extension. */
#ifndef SPK_CPU_ARMV8_ISA_H
#define SPK_CPU_ARMV8_ISA_H

#if !defined(__aarch64__) || !defined(__ARM_FEATURE_DOTPROD)
#error "the ARM plugins must be compiled for aarch64 with +dotprod"
#endif

#define SPK_LANES 4
#define SPK_REGISTERS 32
#define SPK_STRIPS 2
#define SPK_TOKENS 4

#include "cpu/tuned/types.h"

#include <arm_neon.h>

SPK_INLINE spk_floats spk_splat(float value) {
    return (spk_floats)vdupq_n_f32(value);
}

SPK_INLINE spk_floats spk_fma(spk_floats a, spk_floats b, spk_floats c) {
    return (spk_floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

SPK_INLINE spk_floats spk_max(spk_floats a, spk_floats b) {
    return (spk_floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

SPK_INLINE spk_ints spk_round(spk_floats value) {
    return (spk_ints)vcvtnq_s32_f32((float32x4_t)value);
}

SPK_INLINE float spk_sum_lanes(spk_floats value) {
    return vaddvq_f32((float32x4_t)value);
}

SPK_INLINE float spk_max_lane(spk_floats value) {
    return vmaxvq_f32((float32x4_t)value);
}

SPK_INLINE bool spk_any(spk_ints mask) {
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

SPK_INLINE uint32_t spk_lane_bits(spk_ints mask) {
    return vaddvq_u32((uint32x4_t)mask & (uint32x4_t){1, 2, 4, 8});
}

SPK_INLINE spk_floats spk_load_f16(const void *source) {
    return (spk_floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

SPK_INLINE spk_words spk_load_u16(const void *source) {
    return (spk_words)vmovl_u16(vreinterpret_u16_u8(vld1_u8(source)));
}

SPK_INLINE spk_ints spk_load_i8(const void *source) {
    int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(spk_word_at(source, 0)));
    return (spk_ints)vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

SPK_INLINE void spk_load_e4m3(const void *source, spk_floats values[8]) {
    SPK_UNROLL
    for (int eight = 0; eight < 4; eight++) {
        int8x16_t codes = vld1q_s8((const int8_t *)source + eight / 2 * 16);
        int16x8_t moved = eight % 2 ? vshll_high_n_s8(codes, 7) : vshll_n_s8(vget_low_s8(codes), 7);
        float16x8_t halves = vreinterpretq_f16_s16(moved & ~0x4000);
        values[2 * eight] = (spk_floats)vcvt_f32_f16(vget_low_f16(halves));
        values[2 * eight + 1] = (spk_floats)vcvt_high_f32_f16(halves);
    }
}

SPK_INLINE void spk_store_f16(void *target, spk_floats value) {
    vst1_u8(target, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)value)));
}

SPK_INLINE spk_floats spk_low_f16(spk_words words) {
    return (spk_floats)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words)));
}

SPK_INLINE void spk_store_codes(int8_t *codes, const spk_ints *values) {
    int16x8_t low = vuzp1q_s16((int16x8_t)values[0], (int16x8_t)values[1]);
    int16x8_t high = vuzp1q_s16((int16x8_t)values[2], (int16x8_t)values[3]);
    vst1q_s8(codes, vuzp1q_s8((int8x16_t)low, (int8x16_t)high));
}

SPK_INLINE void spk_turn_words(const uint8_t *const *rows, size_t at, spk_words words[4]) {
    uint32x4x2_t even =
        vzipq_u32((uint32x4_t)vld1q_u8(rows[0] + at), (uint32x4_t)vld1q_u8(rows[2] + at));
    uint32x4x2_t odd =
        vzipq_u32((uint32x4_t)vld1q_u8(rows[1] + at), (uint32x4_t)vld1q_u8(rows[3] + at));
    SPK_UNROLL
    for (int half = 0; half < 2; half++) {
        words[2 * half] = (spk_words)vzip1q_u32(even.val[half], odd.val[half]);
        words[2 * half + 1] = (spk_words)vzip2q_u32(even.val[half], odd.val[half]);
    }
}

SPK_INLINE spk_words spk_shuffle(spk_words table, spk_words indices) {
    return (spk_words)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

SPK_INLINE spk_words spk_set_fifth_bits(spk_words codes, spk_words bytes, uint32_t bits) {
    uint8x16_t set = vtstq_u8((uint8x16_t)bytes, (uint8x16_t)vdupq_n_u32(bits));
    return codes | ((spk_words)set & 0x10101010U);
}

SPK_INLINE spk_words spk_gather(const uint32_t *table, const uint8_t *words, unsigned byte) {
    const uint8_t *indices = words + byte;
    return (spk_words){table[indices[0]], table[indices[4]], table[indices[8]], table[indices[12]]};
}

SPK_INLINE void spk_gather_pairs(const uint64_t *table, spk_words indices, spk_words pair[2]) {
    uint64x2_t twos = (uint64x2_t)indices;
    uint64x2_t low = {table[(uint32_t)twos[0]], table[twos[0] >> 32]};
    uint64x2_t high = {table[(uint32_t)twos[1]], table[twos[1] >> 32]};
    pair[0] = (spk_words)vuzp1q_u32((uint32x4_t)low, (uint32x4_t)high);
    pair[1] = (spk_words)vuzp2q_u32((uint32x4_t)low, (uint32x4_t)high);
}

/* sdot takes signed weights, so a bias comes off the codes. */
SPK_INLINE spk_span_kind spk_native_kind(spk_span_kind kind) {
    return (spk_span_kind){kind.span, kind.part, 8, kind.offsets, 0};
}

/* clang-format off */
#define SPK_EACH_NATIVE_KIND(DO)                                                                   \
    DO(16, 16, 8, 0) DO(32, 32, 8, 0) DO(32, 32, 8, 1) DO(128, 128, 8, 1)                          \
    DO(256, 16, 8, 0) DO(256, 16, 8, 1) DO(256, 32, 8, 0) DO(256, 32, 8, 1)
/* clang-format on */

SPK_INLINE void spk_offset_steps(spk_words bytes, spk_words steps[2]) {
    steps[0] = bytes;
}

/* A sum is too great for a byte, so it goes in two: its low six bits, and the rest. */
SPK_INLINE void spk_store_sums(int8_t *target, const int32_t sums[4]) {
    for (int part = 0; part < 4; part++) {
        target[part] = (int8_t)(sums[part] & 63);
        target[4 + part] = (int8_t)(sums[part] >> 6);
    }
}

SPK_INLINE void spk_dot_sums(spk_dot *dot, const spk_words steps[2], const int8_t *sums) {
    int8x8_t both = vld1_s8(sums);
    dot->sum = (spk_ints)vdotq_lane_s32((int32x4_t)dot->sum, (int8x16_t)steps[0], both, 0);
    dot->pending = (spk_ints)vdotq_lane_s32((int32x4_t)dot->pending, (int8x16_t)steps[0], both, 1);
}

SPK_INLINE spk_ints spk_sums_total(const spk_dot *dot) {
    return dot->sum + dot->pending * 64;
}

SPK_INLINE spk_words spk_step(spk_words bytes, int which) {
    return (spk_words)((spk_ints)(bytes << (24 - 8 * which)) >> 24);
}

/* The core renames this away. The compiler would copy one shared zero, which takes a pipe. */
SPK_INLINE spk_ints spk_fresh_zero(void) {
    spk_ints zero;
    __asm__ volatile("movi %0.2d, #0" : "=w"(zero));
    return zero;
}

SPK_INLINE void spk_dot_word(spk_dot *dot, spk_words weights, const int8_t *input, int word,
                             const spk_words *step, spk_span_kind kind) {
    int depth = kind.part / 4;
    int32x4_t before = (int32x4_t)(spk_starts_part(word, kind) ? spk_fresh_zero() : dot->pending);
    int8x16_t codes = (int8x16_t)weights;
    int8x16_t x = vld1q_s8(input + word / 4 * 16);
    dot->pending = (spk_ints)(word % 4 == 0   ? vdotq_laneq_s32(before, codes, x, 0)
                              : word % 4 == 1 ? vdotq_laneq_s32(before, codes, x, 1)
                              : word % 4 == 2 ? vdotq_laneq_s32(before, codes, x, 2)
                                              : vdotq_laneq_s32(before, codes, x, 3));
    SPK_FINISH(dot->pending);
    if (kind.span == SPK_LONG_SPAN && (word + 1) % depth == 0) {
        dot->sum += dot->pending * (spk_ints)*step;
        SPK_FINISH(dot->sum);
    }
}

SPK_INLINE spk_floats spk_dot_total(const spk_dot *dot, spk_span_kind kind) {
    return (spk_floats)vcvtq_f32_s32(
        (int32x4_t)(kind.span == SPK_LONG_SPAN ? dot->sum : dot->pending));
}

#endif
